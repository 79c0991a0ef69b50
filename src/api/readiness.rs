//! Whether a client could take a lock now.

use std::collections::HashSet;
use std::fmt;
use std::time::Instant;

use crate::base::error::Obstacle;
use crate::wire::stamp::ClaimId;
use crate::{Client, Error, ErrorKind, Mode, Result};

/// This many names are tried for each server that has been found, which all but surely finds the rest.
const NAMES_PER_SERVER: usize = 64;

/// Why a client could not take a lock now. Each case has the error, which names the server.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum NotReady {
    /// A server does not answer.
    Unreachable(Error),
    /// A server takes no writes: it is a replica, lacks the replicas that it needs, or cannot save to disk.
    ReadOnly(Error),
    /// A server is out of memory.
    Full(Error),
    /// A password, certificate or ACL rule was refused.
    Denied(Error),
    /// A server may have lost its data, so new locks wait until the old holders have had their time.
    HoldingBack(Error),
    /// The client has been [shut down](Client::shutdown).
    ShutDown(Error),
    /// Any other refusal, as from a server that is loading its data or lacks a command.
    Refused(Error),
}

impl NotReady {
    fn of(error: Error) -> Self {
        match (error.obstacle(), error.kind()) {
            (Some(Obstacle::ReadOnly), _) => Self::ReadOnly(error),
            (Some(Obstacle::Full), _) => Self::Full(error),
            _ if error.held_back().is_some() => Self::HoldingBack(error),
            (_, ErrorKind::Denied) => Self::Denied(error),
            (_, ErrorKind::Cancelled) => Self::ShutDown(error),
            (None, ErrorKind::Unavailable) => Self::Unreachable(error),
            _ => Self::Refused(error),
        }
    }

    /// The error, whatever the case.
    pub fn error(&self) -> &Error {
        let (Self::Unreachable(error)
        | Self::ReadOnly(error)
        | Self::Full(error)
        | Self::Denied(error)
        | Self::HoldingBack(error)
        | Self::ShutDown(error)
        | Self::Refused(error)) = self;
        error
    }
}

impl Client {
    /// Says whether this client could take a free lock now, for a readiness probe.
    ///
    /// It tries a write on each primary, all within one `request_timeout`, and leaves no key of its own. One
    /// primary that fails is enough, though locks on the others would work. On a custom store it takes and releases
    /// a lock with a random name.
    ///
    /// ```
    /// use leasehold::{Client, NotReady};
    ///
    /// let client = Client::in_memory();
    /// assert!(client.ready().is_ok());
    /// let _outage = client.simulator()?.outage();
    /// assert!(matches!(client.ready(), Err(NotReady::Unreachable(_))));
    /// # Ok::<(), leasehold::Error>(())
    /// ```
    pub fn ready(&self) -> Result<(), NotReady> {
        (self.probe(self.0.engine.core.request_deadline())).map_err(NotReady::of)
    }

    /// [`ready`](Self::ready) for async code. Needs the feature `async`.
    #[cfg(feature = "async")]
    pub fn ready_async(&self) -> impl Future<Output = Result<(), NotReady>> + Send + use<> {
        use crate::acquire::Patience;
        use crate::acquire::request::{Sender, for_task};

        let client = self.clone();
        async move {
            let target = client.target(client.name("leasehold:ready"));
            let call = (Sender::Probe, target.wait(Patience::None));
            let deadline = target.engine.core.request_deadline();
            let probe = for_task(&target, call, || false, move |_| client.probe(deadline));
            probe.await.map_err(NotReady::of)
        }
    }

    fn probe(&self, deadline: Instant) -> Result<()> {
        let store = &self.0.engine.usable()?.store;
        if self.0.engine.shutdown.is_cancelled() {
            return Err(Error::new(ErrorKind::Cancelled, "the client is shut down"));
        }
        let (id, mut lanes, mut tried) = (ClaimId::random()?, HashSet::new(), 0);
        while tried <= NAMES_PER_SERVER * lanes.len() {
            let name = self.name(&format!("leasehold:ready:{}:{tried}", id.as_str()));
            if !lanes.contains(&store.lane(name.key())) {
                let claim = self.target(name).claim(Mode::Mutex, id);
                store.probe(&claim, deadline)?;
                // A lazy client has only now learnt where the key belongs.
                lanes.insert(store.lane(claim.key()));
            }
            tried += 1;
        }
        Ok(())
    }
}

impl fmt::Display for NotReady {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error().fmt(f)
    }
}

impl std::error::Error for NotReady {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.error().source()
    }
}
