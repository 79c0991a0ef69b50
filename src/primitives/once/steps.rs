//! The requests of a run: reading the record, marking that the work has begun, and storing its result.

use std::time::Duration;

use super::record::{Mark, Record};
use super::{Found, Once, Outcome};
use crate::acquire::{Patience, Wait};
use crate::lease::View;
use crate::wire::stamp::ClaimId;
use crate::{Cancel, Error, ErrorKind, Mode, OnceFailure, Result};

/// A mark must outlast its work. Without a `max_hold`, that is taken to last this long at most.
const LONGEST_WORK: Duration = Duration::from_secs(24 * 3600);

/// A mark or a record, on its way to the store.
pub(super) struct Write {
    pub(super) bytes: Vec<u8>,
    ttl: Duration,
    /// It is tried again in an outage, while the lock lasts.
    pub(super) may_repeat: bool,
}

impl Once {
    pub(super) fn read(&self, wait: &Wait) -> Result<Found> {
        self.read_as(ClaimId::NONE, wait)
    }

    fn read_as(&self, reader: ClaimId, wait: &Wait) -> Result<Found> {
        self.target.ask(Mode::Mutex, reader, |store, claim, _| {
            let deadline = wait.deadline_after(self.timeout_for(self.max_result_size));
            (store.read_record(claim, deadline))
                .or_else(|error| wait.interrupts.ensure_none().and(Err(error)))?
                .map_or(Ok(Found::Attempts(0)), |record| self.decode(record))
        })
    }

    /// Reads the record under the lock, and fails unless it has a result or the work may begin.
    pub(super) fn read_as_holder(&self, view: &View, wait: &Wait) -> Result<Found> {
        let found = self.read_as(view.claim().id, wait)?;
        if let Found::Attempts(unfinished) = found {
            view.ensure_held()?;
            if unfinished > 0 && self.at_most_once {
                let message = "an earlier attempt began and stored no result, so the work may have \
                               been done; check its effect, and forget the key to run it again";
                let error = Error::invalid(message).because(OnceFailure::Unfinished);
                return self.target.named(|| Err(error));
            }
        }
        Ok(found)
    }

    fn decode(&self, mut bytes: Vec<u8>) -> Result<Found> {
        if let Some(Mark { attempts }) = Mark::decode(&bytes) {
            return Ok(Found::Attempts(attempts));
        }
        let record = Record::decode(&bytes)?;
        if (record.fingerprint.zip(self.hash())).is_some_and(|(theirs, ours)| theirs != ours) {
            let error = Error::invalid("the key was already used for a different request");
            return Err(error.because(OnceFailure::DifferentRequest));
        }
        if record.result.is_none() {
            let error = Error::invalid("the work already ran, but its result could not be stored");
            return Err(error.because(OnceFailure::ResultNotKept));
        }
        bytes.drain(..record.header().len());
        Ok(Found::Result(Outcome {
            value: bytes,
            replayed: true,
        }))
    }

    /// Counts one more attempt, after `unfinished` others. The work may begin only once this is stored.
    pub(super) fn opening_mark(&self, unfinished: u32) -> Write {
        let attempts = unfinished.saturating_add(1);
        Write {
            bytes: Mark { attempts }.encode(),
            ttl: self.window + self.target.terms.max_hold.unwrap_or(LONGEST_WORK),
            may_repeat: self.target.engine.core.store.keeps_marks_apart(),
        }
    }

    /// Leaves the count of attempts that stored no result, for one window from now. If this fails, the
    /// opening mark stays, which errs on the safe side.
    pub(super) fn settle(&self, view: &View, attempts: u32) {
        let mark = Write {
            bytes: Mark { attempts }.encode(),
            ttl: match attempts {
                0 => Duration::from_millis(1),
                _ => self.window,
            },
            may_repeat: false,
        };
        let _ = self.write(view, mark);
    }

    /// The record of what the work gave, and the length of its header. An error in `result` or in that
    /// length means that the work ran, but has no result to store.
    pub(super) fn record(&self, result: Result<Vec<u8>>) -> (Write, Result<usize>) {
        let result = result.and_then(|bytes| self.check_size(bytes));
        let header = Record {
            fingerprint: self.hash(),
            result: result.as_deref().ok(),
        }
        .header();
        // A result can be large, so the header goes on and comes off in place.
        let (mut bytes, kept) = match result {
            Ok(bytes) => (bytes, Ok(header.len())),
            Err(error) => (Vec::new(), Err(error)),
        };
        bytes.reserve_exact(header.len());
        bytes.splice(..0, header);
        let record = Write {
            bytes,
            ttl: self.window,
            may_repeat: true,
        };
        (record, kept)
    }

    /// What the call gives, once its [`record`](Self::record) has been `written`.
    pub(super) fn outcome(
        &self,
        written: Result<Vec<u8>>,
        header: Result<usize>,
    ) -> Result<Outcome<Vec<u8>>> {
        let context = "the work ran, but its result was not stored";
        let mut value = written.map_err(|cause| cause.within(ErrorKind::Lost, context))?;
        value.drain(..self.target.named(|| header)?);
        let replayed = false;
        Ok(Outcome { value, replayed })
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

    /// Gives back the bytes that it has written.
    pub(super) fn write(&self, view: &View, write: Write) -> Result<Vec<u8>> {
        let (wait, worthwhile) = (self.wait_for(&write), || write.may_repeat && view.is_held());
        wait.through_outage(worthwhile, || self.try_write(view, &write, &wait))?;
        Ok(write.bytes)
    }

    /// A write is part of the work, so no deadline, cancellation or shutdown stops it.
    pub(super) fn wait_for(&self, write: &Write) -> Wait {
        let (never, timeout) = (Cancel::new(), self.timeout_for(write.bytes.len()));
        // Giving up on a mark runs nothing twice, and giving up on a result would.
        let timeouts = match Mark::decode(&write.bytes) {
            Some(_) => (timeout, self.target.engine.core.outage_timeout()),
            None => (timeout, self.target.holders_patience()),
        };
        Wait::new(Patience::Forever, timeouts, None, never)
    }

    /// The store checks the owner, and the key may be ours even if the hold has given up.
    pub(super) fn try_write(&self, view: &View, write: &Write, wait: &Wait) -> Result<()> {
        view.stop_turns();
        (self.target).ask(Mode::Mutex, view.claim().id, |store, claim, _| {
            (store.write_record(claim, &write.bytes, write.ttl, wait.request_deadline())?)
                .then_some(())
                .ok_or_else(|| Error::new(ErrorKind::Lost, "the lock's key is gone"))
        })
    }

    /// The time for a request that carries `bytes` of result.
    fn timeout_for(&self, bytes: usize) -> Duration {
        let core = &self.target.engine.core;
        core.settings.request_timeout * core.store.timeouts_for(bytes)
    }
}
