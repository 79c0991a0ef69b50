//! The in-memory store's records of schedules, and the clock that a simulator can move.

use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::MemoryStore;
use crate::backend::ledger::{Ledger, Part, position};
use crate::base::Name;
use crate::wire::Claim;
use crate::{Cancel, Result};

/// Far from any overflow of a clock.
const FARTHEST: Duration = Duration::from_secs(1000 * 365 * 24 * 3600);

impl MemoryStore {
    /// Moves the clock of schedules, run-once records and timed waits.
    pub(crate) fn advance(&self, time: Duration) {
        let (mut state, now) = (self.0.lock(), Instant::now());
        state.ledger.ahead = state.ledger.ahead.saturating_add(time).min(FARTHEST);
        for (_, expiry) in state.records.values_mut() {
            *expiry = now + (*expiry - now).saturating_sub(time);
        }
        state.time.skip(time);
        mem::take(&mut state.ledger.next_jump).cancel();
    }
}

impl Ledger for MemoryStore {
    fn read(
        &self,
        lock: &Arc<Name>,
        parts: &[Part],
        _: Instant,
    ) -> Result<(Duration, Vec<String>)> {
        let ledger = &self.reach()?.ledger;
        let texts = parts
            .iter()
            .map(|part| ledger.get(lock.key(), *part).into());
        // Redis gives its time in whole milliseconds too.
        Ok((
            Duration::from_millis(ledger.now().as_millis() as u64),
            texts.collect(),
        ))
    }

    fn write_run(
        &self,
        claim: &Claim,
        [old, new]: [&str; 2],
        ttl: Duration,
        _: Instant,
    ) -> Result<bool> {
        let mut state = self.reach()?;
        let is_held = state.update(claim.key(), |slot| slot.holders.contains_key(claim.id()));
        let stored = state.ledger.get(claim.key(), Part::Run);
        let may_write = (is_held || stored.contains(claim.id()))
            && (stored == new || (is_held && stored == old) || position(stored) < position(new));
        if may_write {
            let mark = if is_held || stored == new {
                ""
            } else {
                " lost=1"
            };
            (state.ledger).set(claim.key(), Part::Run, format!("{new}{mark}"), ttl);
        }
        Ok(may_write)
    }

    fn swap(
        &self,
        lock: &Arc<Name>,
        part: Part,
        change: [&str; 2],
        ttl: Option<Duration>,
        _: Instant,
    ) -> Result<bool> {
        let ledger = &mut self.reach()?.ledger;
        let may_write = change.contains(&ledger.get(lock.key(), part));
        if may_write {
            ledger.set(
                lock.key(),
                part,
                change[1].into(),
                ttl.unwrap_or(Duration::MAX),
            );
        }
        Ok(may_write)
    }

    fn next_jump(&self) -> Option<Cancel> {
        Some(self.0.lock().ledger.next_jump.clone())
    }
}
