//! Running a request once, and replaying its result.

use std::time::Duration;

use sha2::{Digest, Sha256};

use super::record::Record;
use super::setters::waiting_setters;
use crate::acquire::{Patience, Target, Wait};
use crate::base::Name;
use crate::lease::{LONGEST, check_duration};
use crate::wire::Interop;
use crate::wire::stamp::ClaimId;
use crate::{Cancel, Client, Error, ErrorKind, Guard, Holder, Mode, OnceFailure, Result};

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
            interop: Interop::default(),
            ..client.target(client.once_name(key))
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

    /// Frees the lock this long after the work began, so that a duplicate can run in place of work that
    /// hangs. By default there is no limit.
    ///
    /// It cannot stop the closure. So the two runs can overlap, and the work can be done twice.
    pub fn max_hold(mut self, limit: Duration) -> Self {
        self.target.terms.max_hold = Some(limit);
        self
    }

    /// Makes it an *invalid* error to reuse the key with another request. Only a hash is stored.
    pub fn fingerprint(mut self, request: impl AsRef<[u8]>) -> Self {
        self.fingerprint = Some(Sha256::digest(request).into());
        self
    }

    /// The largest result to store: 1 MiB by default, and at most 256 MiB. A larger one is an *invalid*
    /// error, for the run and for its duplicates, which still do not run.
    ///
    /// Storing a result gets one more `request_timeout` for each 8 MiB of it. Reading one back gets as
    /// long as storing one of this size would, once the server has shown that it has a result.
    pub fn max_result_size(mut self, bytes: usize) -> Self {
        self.max_result_size = bytes;
        self
    }

    /// Runs `work` and stores its bytes, or returns the stored bytes of an earlier run.
    ///
    /// # Errors
    /// The closure's own error, untouched, and those of [`Mutex::lock`](crate::Mutex::lock). If the work
    /// ran but its result was not stored, the error is *lost*. [`Error::once_failure`] tells the
    /// *invalid* errors apart.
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
        let unfit = |failure, message, cause| {
            Error::invalid(message)
                .because(failure)
                .with_source(cause)
                .about(self.target.name.as_str())
        };
        let Outcome { value, replayed } = self.execute(|guard| {
            let json = serde_json::to_vec(&work(guard)?);
            let message = "the work ran, but its result is not JSON";
            Ok::<_, E>(json.map_err(|cause| unfit(OnceFailure::ResultNotKept, message, cause)))
        })?;
        let message = "the stored result is not of the expected type";
        let value = serde_json::from_slice(&value)
            .map_err(|cause| unfit(OnceFailure::ResultUndecodable, message, cause))?;
        Ok(Outcome { value, replayed })
    }

    /// The result that a duplicate would get now, if there is one. Nothing runs, and nothing is waited for.
    ///
    /// # Errors
    /// Those that a duplicate would get from the record: another fingerprint, or a result that was not kept.
    pub fn peek(&self) -> Result<Option<Vec<u8>>> {
        self.target.named(|| self.validate())?;
        let outcome = self.replay(&self.target.wait(Patience::None))?;
        Ok(outcome.map(|outcome| outcome.value))
    }

    /// Who is running the work now, if anyone.
    pub fn holder(&self) -> Result<Option<Holder>> {
        self.target.named(|| self.validate())?;
        Ok(self.target.holders(Mode::Mutex)?.pop())
    }

    /// Removes the stored result, so that the next call runs the work again. Returns whether there was one.
    ///
    /// ```
    /// let job = leasehold::Client::in_memory().once("import:7", std::time::Duration::from_secs(60));
    /// job.run(|_| Ok::<_, leasehold::Error>("bad data"))?;
    /// assert_eq!(job.peek()?.unwrap(), b"bad data");
    /// assert!(job.forget()?);
    /// assert!(!job.run(|_| Ok::<_, leasehold::Error>("good data"))?.replayed);
    /// # Ok::<(), leasehold::Error>(())
    /// ```
    ///
    /// # Errors
    /// *Busy*, with nothing removed, while the work is running.
    pub fn forget(&self) -> Result<bool> {
        self.target.named(|| self.validate())?;
        self.target
            .guard(Mode::Mutex, Patience::None)?
            .run(|guard| {
                guard.view().stop_turns();
                let id = guard.view().claim().id;
                (self.target).ask(Mode::Mutex, id, |store, claim, by| {
                    store.remove_record(claim, by)
                })
            })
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
        let wait = self.target.wait(patience);
        if let Some(outcome) = wait.through_outage(|| true, || self.replay(&wait))? {
            return Ok(outcome);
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
        let outcome = self.run_and_store(&guard, work);
        // Once the result is stored a loss is harmless, and a failed release is retried.
        let _ = guard.unlock();
        outcome
    }

    fn run_and_store<E: From<Error>>(
        &self,
        guard: &Guard,
        work: impl FnOnce(&Guard) -> Result<Result<Vec<u8>>, E>,
    ) -> Result<Outcome<Vec<u8>>, E> {
        let result = work(guard)?.and_then(|bytes| self.target.named(|| self.check_size(bytes)));
        let header = Record {
            fingerprint: self.fingerprint.as_ref(),
            result: result.as_deref().ok(),
        }
        .header();
        // A result can be large, so the header goes on and comes off in place.
        let (mut record, kept) = match result {
            Ok(bytes) => (bytes, Ok(())),
            Err(error) => (Vec::new(), Err(error)),
        };
        record.reserve_exact(header.len());
        record.splice(..0, header.iter().copied());
        self.store(guard, &record).and(kept)?;
        record.drain(..header.len());
        Ok(Outcome {
            value: record,
            replayed: false,
        })
    }

    fn validate(&self) -> Result<()> {
        let name = &self.target.name;
        (name.validate())
            .and_then(|()| Name::validate_text("key", &name.as_str()[Name::ONCE.len()..]))
            .map_err(|error| error.because(OnceFailure::BadKey))?;
        self.validate_settings()
            .map_err(|error| error.because(OnceFailure::BadSetting))
    }

    fn validate_settings(&self) -> Result<()> {
        self.target.validate()?;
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
            ))
            .because(OnceFailure::ResultNotKept));
        }
        Ok(result)
    }

    /// The time for a request that carries `bytes` of result.
    fn timeout_for(&self, bytes: usize) -> Duration {
        let core = &self.target.engine.core;
        core.settings.request_timeout * core.store.timeouts_for(bytes)
    }

    fn replay(&self, wait: &Wait) -> Result<Option<Outcome<Vec<u8>>>> {
        self.target
            .ask(Mode::Mutex, ClaimId::NONE, |store, claim, _| {
                let deadline = wait.deadline_after(self.timeout_for(self.max_result_size));
                (store.read_record(claim, deadline))
                    .or_else(|error| wait.interrupts.ensure_none().and(Err(error)))?
                    .map(|record| self.outcome_of(record))
                    .transpose()
            })
    }

    fn outcome_of(&self, mut bytes: Vec<u8>) -> Result<Outcome<Vec<u8>>> {
        let record = Record::decode(&bytes)?;
        if (record.fingerprint.zip(self.fingerprint)).is_some_and(|(theirs, ours)| *theirs != ours)
        {
            let error = Error::invalid("the key was already used for a different request");
            return Err(error.because(OnceFailure::DifferentRequest));
        }
        if record.result.is_none() {
            let error = Error::invalid("the work already ran, but its result could not be stored");
            return Err(error.because(OnceFailure::ResultNotKept));
        }
        bytes.drain(..record.header().len());
        Ok(Outcome {
            value: bytes,
            replayed: true,
        })
    }

    /// The work is done, so this outlasts an outage for as long as the lock does, and neither a
    /// cancellation nor a shutdown stops it.
    fn store(&self, guard: &Guard, record: &[u8]) -> Result<()> {
        let (never, timeout) = (Cancel::new(), self.timeout_for(record.len()));
        let timeouts = (timeout, self.target.engine.core.outage_timeout());
        let wait = Wait::new(Patience::Forever, timeouts, None, never);
        guard.view().stop_turns();
        // The store checks the owner, and the key may be ours even if the guard has given up.
        let write = || {
            (self.target).ask(Mode::Mutex, guard.view().claim().id, |store, claim, _| {
                store.write_record(claim, record, self.window, wait.request_deadline())
            })
        };
        let cause = match wait.through_outage(|| guard.is_held(), write) {
            Ok(true) => return Ok(()),
            Ok(false) => Error::new(ErrorKind::Lost, "the lock's key is gone"),
            Err(error) => error,
        };
        let context = "the work ran, but its result was not stored";
        (self.target).named(|| Err(cause.within(ErrorKind::Lost, context)))
    }
}
