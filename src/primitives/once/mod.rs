//! Running a request once, and replaying its result.

#[cfg(feature = "async")]
mod future;
#[cfg(feature = "serde")]
mod json;
mod record;
mod steps;

use std::time::Duration;

use sha2::{Digest, Sha256};

use super::setters::waiting_setters;
use crate::acquire::{Patience, Target};
use crate::base::Name;
use crate::lease::{LONGEST, check_duration};
use crate::wire::Interop;
use crate::{Error, Guard, Holder, Mode, OnceFailure, Result};

#[cfg(feature = "async")]
pub use future::Attempt;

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
/// # Unfinished attempts
///
/// An error or a panic stores no result, so the next duplicate runs. The same goes for a crash or a lost
/// lock between the work's effect and the storing of its result: no library can close that gap. But the
/// next run is told, by [`Guard::unfinished_attempts`], and can look for the effect before it repeats it.
/// With [`at_most_once`](Self::at_most_once) it does not run at all.
///
/// An attempt that returned an error is remembered for the window. One that crashed is remembered from its
/// start, for the window and its [`max_hold`](Self::max_hold), or a day if it has none.
#[derive(Clone, Debug)]
#[must_use = "nothing runs until `run` is called"]
pub struct Once {
    target: Target,
    window: Duration,
    wait: Option<Duration>,
    fingerprint: Option<Result<[u8; 32]>>,
    at_most_once: bool,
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

/// What the store has for a key.
enum Found {
    Result(Outcome<Vec<u8>>),
    /// No result, after this many attempts. The last may still be running, if the lock is held.
    Attempts(u32),
}

impl Found {
    /// What a call gives that met a `refusal`, and then read the record again. A busy lock's holder may have
    /// been only another duplicate on its way to the record. A mark is refused if the record has been put back.
    fn despite(found: Result<Self>, refusal: Error) -> Result<Outcome<Vec<u8>>> {
        match found {
            Err(error) if error.is_unavailable() => Err(refusal),
            found => found?.outcome().ok_or(refusal),
        }
    }

    fn outcome(self) -> Option<Outcome<Vec<u8>>> {
        match self {
            Self::Result(outcome) => Some(outcome),
            Self::Attempts(_) => None,
        }
    }
}

impl Once {
    pub(crate) fn new(target: Target, window: Duration) -> Self {
        let target = Target {
            reentrant: false,
            interop: Interop::default(),
            ..target
        };
        Self {
            target,
            window,
            wait: None,
            fingerprint: None,
            at_most_once: false,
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
        self.fingerprint = Some(Ok(Sha256::digest(request).into()));
        self
    }

    /// Refuses to run after an [unfinished attempt](Self#unfinished-attempts), for as long as that is
    /// remembered or until [`forget`](Self::forget). The error is [`OnceFailure::Unfinished`].
    ///
    /// The work's own error counts too, since a charge that timed out may have been made. Return a
    /// definite refusal, such as a declined card, as a result.
    ///
    /// ```
    /// use leasehold::{Client, Error, ErrorKind, OnceFailure};
    ///
    /// let charge = Client::in_memory().once("charge:7f3a", std::time::Duration::from_secs(60));
    /// let charge = charge.at_most_once();
    /// let timeout = Error::new(ErrorKind::Unavailable, "the bank did not answer");
    /// charge.run(|_| Err::<&str, _>(timeout)).unwrap_err();
    /// let retry = charge.run(|_| Ok::<_, Error>("paid"));
    /// assert_eq!(retry.unwrap_err().once_failure(), Some(OnceFailure::Unfinished));
    ///
    /// charge.forget()?; // Someone has checked that nothing was charged.
    /// charge.run(|_| Ok::<_, Error>("paid"))?;
    /// # Ok::<(), Error>(())
    /// ```
    pub fn at_most_once(mut self) -> Self {
        self.at_most_once = true;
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

    /// The result that a duplicate would get now, if there is one. Nothing runs, and nothing is waited for.
    ///
    /// # Errors
    /// Those that a duplicate would get from the record: another fingerprint, or a result that was not kept.
    pub fn peek(&self) -> Result<Option<Vec<u8>>> {
        self.target.named(|| self.validate())?;
        let found = self.read(&self.target.wait(Patience::None))?;
        Ok(found.outcome().map(|outcome| outcome.value))
    }

    /// Who is running the work now, if anyone.
    pub fn holder(&self) -> Result<Option<Holder>> {
        self.target.named(|| self.validate())?;
        Ok(self.target.holders(Mode::Mutex)?.pop())
    }

    /// Removes the stored result or unfinished attempts, so that the next call runs the work as new. Returns
    /// whether there were any.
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
        let wait = self.target.wait(self.patience());
        if let Found::Result(outcome) = wait.through_outage(|| true, || self.read(&wait))? {
            return Ok(outcome);
        }
        let mut guard = match self.target.guard(Mode::Mutex, wait.patience()) {
            Err(busy) if busy.is_busy() => return Ok(Found::despite(self.read(&wait), busy)?),
            other => other?,
        };
        let unfinished = match self.read_as_holder(guard.view(), &wait) {
            Ok(Found::Attempts(unfinished)) => unfinished,
            Ok(Found::Result(outcome)) => {
                guard.entry.abort(wait.request_deadline());
                return Ok(outcome);
            }
            Err(error) => {
                guard.entry.abort(wait.request_deadline());
                return Err(error.into());
            }
        };
        guard.unfinished_attempts = unfinished;
        let view = guard.view();
        let marked = (self.write(view, self.opening_mark(unfinished)))
            .and_then(|_| view.ensure_held())
            .inspect_err(|_| self.settle(view, unfinished));
        match marked {
            Err(lost) if lost.is_lost() => return Ok(Found::despite(self.read(&wait), lost)?),
            other => other?,
        }
        let outcome = work(&guard)
            .inspect_err(|_| self.settle(view, unfinished.saturating_add(1)))
            .and_then(|result| {
                let (record, kept) = self.record(result);
                Ok(self.outcome(self.write(view, record), kept)?)
            });
        // Once the result is stored a loss is harmless, and a failed release is retried.
        let _ = guard.unlock();
        outcome
    }

    fn patience(&self) -> Patience {
        match self.wait {
            Some(Duration::ZERO) => Patience::None,
            wait => Patience::lasting(wait.unwrap_or(Duration::MAX)),
        }
    }

    fn hash(&self) -> Option<&[u8; 32]> {
        self.fingerprint.as_ref()?.as_ref().ok()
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
        self.fingerprint.clone().transpose()?;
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
}
