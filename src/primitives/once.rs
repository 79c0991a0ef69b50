//! Running a request once, and replaying its result.

use std::thread;
use std::time::{Duration, Instant};

use sha2::{Digest, Sha256};

use super::record::Record;
use super::setters::waiting_setters;
use super::target::Target;
use crate::holding::{LONGEST, check_duration};
use crate::store::stamp::ClaimId;
use crate::store::wait::{Backoff, Patience, Wait};
use crate::store::{Name, Sharing};
use crate::{Client, Error, ErrorKind, Guard, Mode, Result};

/// Keeps the lock apart from any mutex that the caller has of the same name.
const NAMESPACE: &str = "leasehold:once:";

/// Redis refuses a string of 512 MiB.
const LARGEST_RESULT: usize = 256 << 20;

/// Among duplicates of a request, concurrent or later and from any process, one runs and the rest get
/// its result.
///
/// ```
/// use std::time::Duration;
///
/// let client = leasehold::Client::in_memory();
/// let charge = client.once("charge:7f3a", Duration::from_secs(86_400)).fingerprint("100 EUR");
/// let first = charge.run(|_| Ok::<_, leasehold::Error>("receipt 1"))?;
/// let second = charge.run(|_| Ok::<_, leasehold::Error>("receipt 2"))?;
/// assert!(!first.replayed && second.replayed);
/// assert_eq!(second.value, b"receipt 1");
/// # Ok::<(), leasehold::Error>(())
/// ```
///
/// An error or a panic stores nothing, so the next duplicate runs. The same goes for a crash or a lost
/// lock between the work's effect and the storing of its result: no library can close that gap. Where
/// it matters, pass the key on to the system that has the effect.
#[derive(Clone, Debug)]
#[must_use = "nothing runs until `run` is called"]
pub struct Once {
    target: Target,
    window: Duration,
    wait: Option<Duration>,
    fingerprint: Option<[u8; 32]>,
    max_result_size: usize,
}

/// The result of a [`Once`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Outcome<T> {
    /// What the one run returned.
    pub value: T,
    /// True if that run was another call's.
    pub replayed: bool,
}

impl Once {
    pub(crate) fn new(client: &Client, key: &str, window: Duration) -> Self {
        let target = Target {
            reentrant: false,
            sharing: Sharing::default(),
            ..Target::new(client, &format!("{NAMESPACE}{key}"))
        };
        Self {
            target,
            window,
            wait: None,
            fingerprint: None,
            max_result_size: 1 << 20,
        }
    }

    waiting_setters!();

    /// How long a duplicate waits for the run that is under way before it returns *busy*. Zero refuses
    /// it at once. By default it waits for ever.
    pub fn wait(mut self, wait: Duration) -> Self {
        self.wait = Some(wait);
        self
    }

    /// Makes it an *invalid* error to reuse the key with another request. Only a hash is stored.
    pub fn fingerprint(mut self, request: impl AsRef<[u8]>) -> Self {
        self.fingerprint = Some(Sha256::digest(request).into());
        self
    }

    /// The largest result to store: 1 MiB by default, and at most 256 MiB. A larger one is an *invalid*
    /// error, for the run and for its duplicates, which still do not run.
    pub fn max_result_size(mut self, bytes: usize) -> Self {
        self.max_result_size = bytes;
        self
    }

    /// Runs `work` and stores its bytes, or returns the stored bytes of an earlier run.
    ///
    /// # Errors
    /// The closure's own error, untouched, and those of [`Mutex::lock`](crate::Mutex::lock). If the work
    /// ran but its result was not stored, the error is *lost*.
    pub fn run<B: Into<Vec<u8>>, E: From<Error>>(
        &self,
        work: impl FnOnce(&Guard) -> Result<B, E>,
    ) -> Result<Outcome<Vec<u8>>, E> {
        self.execute(|guard| Ok(Ok(work(guard)?.into())))
    }

    /// Like [`run`](Self::run), for a result that is stored as JSON. Needs the feature `serde`.
    ///
    /// The first caller also gets the result as read back, so all callers see the same value.
    #[cfg(feature = "serde")]
    pub fn run_json<T, E>(&self, work: impl FnOnce(&Guard) -> Result<T, E>) -> Result<Outcome<T>, E>
    where
        T: serde::Serialize + serde::de::DeserializeOwned,
        E: From<Error>,
    {
        // The cause may quote the result, so it stays out of the message.
        let unfit = |message, cause| {
            Error::invalid(message)
                .with_source(cause)
                .about(self.target.name.as_str())
        };
        let Outcome { value, replayed } = self.execute(|guard| {
            let json = serde_json::to_vec(&work(guard)?);
            Ok::<_, E>(
                json.map_err(|cause| unfit("the work ran, but its result is not JSON", cause)),
            )
        })?;
        let value = serde_json::from_slice(&value)
            .map_err(|cause| unfit("the stored result is not of the expected type", cause))?;
        Ok(Outcome { value, replayed })
    }

    /// The inner error of `work` means that it ran, but has no result to store.
    fn execute<E: From<Error>>(
        &self,
        work: impl FnOnce(&Guard) -> Result<Result<Vec<u8>>, E>,
    ) -> Result<Outcome<Vec<u8>>, E> {
        self.target.named(|| self.validate())?;
        let patience = match self.wait {
            Some(Duration::ZERO) => Patience::None,
            wait => Patience::lasting(wait.unwrap_or(Duration::MAX)),
        };
        let Target { client, cancel, .. } = &self.target;
        let wait = client.0.engine.wait(patience, cancel.as_ref());
        match self.replay(&wait) {
            Ok(Some(outcome)) => return Ok(outcome),
            // Taking the lock waits through an outage, and the record is read again under it.
            Err(error) if !error.is_unavailable() || patience.is_spent() => {
                return Err(error.into());
            }
            _ => {}
        }
        let guard = match self.target.guard(Mode::Mutex, patience) {
            // The holder may be only another duplicate on its way to the record.
            Err(busy) if busy.is_busy() => return Ok(self.replay(&wait)?.ok_or(busy)?),
            other => other?,
        };
        let replayed = self.replay(&wait).transpose();
        if let Some(outcome) = replayed.or_else(|| guard.ensure_held().err().map(Err)) {
            guard.entry.abort(wait.request_deadline());
            return Ok(outcome?);
        }

        let result = work(&guard)?.and_then(|bytes| self.target.named(|| self.check_size(bytes)));
        let record = Record {
            fingerprint: self.fingerprint.as_ref(),
            result: result.as_deref().ok(),
        };
        self.store(&guard, &record.encode())?;
        Ok(Outcome {
            value: result?,
            replayed: false,
        })
    }

    fn validate(&self) -> Result<()> {
        Name::validate_text("key", &self.target.name.as_str()[NAMESPACE.len()..])?;
        check_duration(
            "the window",
            self.window,
            Duration::from_millis(1)..=LONGEST,
        )?;
        if self.max_result_size > LARGEST_RESULT {
            return Err(Error::invalid(
                "max_result_size is over the limit of 256 MiB",
            ));
        }
        Ok(())
    }

    fn check_size(&self, result: Vec<u8>) -> Result<Vec<u8>> {
        let (size, limit) = (result.len(), self.max_result_size);
        if size > limit {
            return Err(Error::invalid(format!(
                "the work ran, but its result of {size} bytes is over the max_result_size of {limit}"
            )));
        }
        Ok(result)
    }

    fn replay(&self, wait: &Wait<'_>) -> Result<Option<Outcome<Vec<u8>>>> {
        self.target
            .ask(Mode::Mutex, ClaimId::NONE, |store, claim, _| {
                let read = store.read_record(claim, wait.request_deadline());
                let Some(bytes) =
                    read.or_else(|error| wait.ensure_uninterrupted().and(Err(error)))?
                else {
                    return Ok(None);
                };
                let record = Record::decode(&bytes)?;
                if record
                    .fingerprint
                    .zip(self.fingerprint)
                    .is_some_and(|(theirs, ours)| *theirs != ours)
                {
                    return Err(Error::invalid(
                        "the key was already used for a different request",
                    ));
                }
                let not_kept =
                    || Error::invalid("the work already ran, but its result could not be stored");
                Ok(Some(Outcome {
                    value: record.result.ok_or_else(not_kept)?.into(),
                    replayed: true,
                }))
            })
    }

    /// The work is done, so this outlasts an outage for as long as the lock does.
    fn store(&self, guard: &Guard, record: &[u8]) -> Result<()> {
        let outage_timeout = self.target.client.0.engine.settings().outage_timeout;
        let (started, mut backoff) = (Instant::now(), Backoff::new());
        let cause = loop {
            // The store checks the owner, and the key may be ours even if the guard has given up.
            let id = guard.view().claim().id;
            let stored = self.target.ask(Mode::Mutex, id, |store, claim, deadline| {
                store.write_record(claim, record, self.window, deadline)
            });
            let is_late = !guard.is_held() || started.elapsed() >= outage_timeout;
            match stored {
                Ok(true) => return Ok(()),
                Ok(false) => break Error::new(ErrorKind::Lost, "the lock's key is gone"),
                Err(error) if !error.is_unavailable() || is_late => break error,
                Err(_) => thread::sleep(backoff.next()),
            }
        };
        let message = format!(
            "the work ran, but its result was not stored: {}",
            cause.message()
        );
        self.target
            .named(|| Err(Error::new(ErrorKind::Lost, message).with_source(cause)))
    }
}
