//! The handle that clients, primitives and guards keep. Background threads keep only the [`Core`],
//! so they end when the last of these is dropped.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::activity::Active;
use super::core::{Core, Settings};
use super::ending::{Ending, Parting};
use super::owner;
use super::renewal::{Mailbox, Message};
use super::tenure::{LocalPlace, Tenure};
use super::terms::Terms;
use crate::backend::Backend;
use crate::backend::Grant;
use crate::base::Name;
use crate::rt::Runtime;
use crate::rt::clock::Moment;
use crate::wire::Claim;
use crate::wire::stamp::{ClaimId, Owner};
use crate::{Cancel, Error, Result};

pub(crate) struct Engine {
    pub(crate) core: Arc<Core>,
    pub(crate) shutdown: Cancel,
    renewal: Mailbox,
    pid: u32,
}

impl Engine {
    pub(crate) fn start(
        store: Arc<dyn Backend>,
        settings: Settings,
        runtime: Arc<Runtime>,
    ) -> Result<Arc<Self>> {
        let core = Arc::new(Core::new(store, settings, runtime));
        Ok(Arc::new(Self {
            renewal: Mailbox::start_thread(&core)?,
            core,
            shutdown: Cancel::new(),
            pid: owner::pid(),
        }))
    }

    /// The core, for a call that does I/O. A forked child has none of the threads and shares the
    /// parent's sockets, so it gets an error.
    pub(crate) fn usable(&self) -> Result<&Core> {
        if self.pid == owner::pid() {
            Ok(&self.core)
        } else {
            Err(Error::invalid(
                "the client was made before a fork; fork first, or have the child exec",
            ))
        }
    }

    /// Makes a shutdown wait until the result is dropped.
    pub(crate) fn begin_activity(&self) -> Active {
        self.core.activity.begin()
    }

    /// Starts renewing a grant that was asked for at `sent`.
    pub(crate) fn begin_tenure(
        &self,
        asked: (Claim, Terms),
        granted: (&Grant, Moment),
        place: Option<Box<dyn LocalPlace>>,
    ) -> Arc<Tenure> {
        let tenure = Arc::new(Tenure::new(&self.core, asked, granted, place));
        self.renewal.track(&tenure);
        tenure
    }

    /// Schedules an update of the stored owner, so that `holder()` shows the thread that has taken a
    /// turn if it holds the lock for long.
    pub(crate) fn take_turn(&self, tenure: &Tenure, owner: Arc<Owner>) {
        if tenure.change_owner(owner) {
            self.reschedule(&tenure.claim.name);
        }
    }

    /// Has the renewal thread work out again when this client's holder of `name` is renewed.
    pub(crate) fn reschedule(&self, name: &Arc<Name>) {
        self.renewal.send(Message::Reschedule(Arc::clone(name)));
    }

    /// Stops renewing, and releases as `ending` says.
    pub(crate) fn retire(
        &self,
        tenure: &Arc<Tenure>,
        ending: Ending,
        parting: Parting,
    ) -> Result<()> {
        self.renewal.send(Message::Dropped(tenure.id));
        tenure.retire(&self.core, ending, parting)
    }

    /// Tells this client's holders of a name that their key was removed, without waiting for their
    /// next renewal. It spares those granted since `before`, and all but `only` if that is given.
    pub(crate) fn evict(&self, name: &Arc<Name>, only: Option<ClaimId>, before: Moment) {
        if self.usable().is_ok() {
            self.renewal.call(|done| Message::Evict {
                name: Arc::clone(name),
                only,
                before,
                done,
            });
        }
    }

    pub(crate) fn shut_down(&self, grace: Duration) {
        if let Ok(core) = self.usable() {
            self.shutdown.cancel();
            (core.activity).wait_until_idle(Instant::now().checked_add(grace));
            self.renewal.call(|done| Message::Abandon { done });
            core.reporter.flush();
        }
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        if self.usable().is_ok() {
            self.renewal.send_now(Message::Stop);
        }
    }
}
