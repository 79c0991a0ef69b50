//! The store behind `Client::in_memory`.

mod board;
mod contents;
mod ledger;
mod slot;

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use parking_lot::{Mutex, MutexGuard};

use self::slot::{Slot, Tenant, Waiting};
use super::board::Board;
use super::ledger::Ledger;
use super::{Acquire, Acquired, Backend, Grant, Release, Renew, Renewal};
use crate::base::Name;
use crate::rt::clock::Moment;
use crate::rt::simulated::SimulatedTime;
use crate::wire::Claim;
use crate::{Error, Holder, Mode, Result};

const RIVAL_LEASE: Duration = Duration::from_secs(365 * 24 * 3600);

#[derive(Clone, Default)]
pub(crate) struct MemoryStore(Arc<Mutex<Database>>);

#[derive(Default)]
struct Database {
    slots: HashMap<String, Slot>,
    records: HashMap<String, (Vec<u8>, Instant)>,
    board: contents::BoardContents,
    ledger: contents::LedgerContents,
    time: Arc<SimulatedTime>,
    last_token: u64,
    outages: usize,
    /// Expired entries are swept when there are this many entries, which keeps the cost constant.
    sweep_at: usize,
}

impl Database {
    fn ensure_up(&self) -> Result<()> {
        match self.outages {
            0 => Ok(()),
            _ => Err(Error::unavailable("a simulated outage is under way").in_doubt(false)),
        }
    }

    /// Runs `change` on an up-to-date slot, and lets waiters in afterwards.
    fn update<T>(&mut self, key: &str, change: impl FnOnce(&mut Slot) -> T) -> T {
        let slot = self.slots.entry(key.into()).or_default();
        slot.settle();
        let result = change(slot);
        slot.settle();
        if slot.is_unused() {
            self.slots.remove(key);
        }
        result
    }

    fn sweep(&mut self) {
        if self.slots.len() + self.records.len() >= self.sweep_at {
            let now = Instant::now();
            self.records.retain(|_, (_, expiry)| *expiry > now);
            self.slots.retain(|_, slot| {
                slot.settle();
                !slot.is_unused()
            });
            self.sweep_at = 64 + 2 * (self.slots.len() + self.records.len());
        }
    }

    fn grant(&mut self, since: Instant) -> Grant {
        let clock = SystemTime::UNIX_EPOCH
            .elapsed()
            .unwrap_or_default()
            .as_micros() as u64;
        self.last_token = clock.max(self.last_token + 1);
        Grant {
            sent: Some(Moment::now() - since.elapsed()),
            token_is_clock: self.last_token == clock,
            in_doubt: false,
            ..Grant::new(self.last_token)
        }
    }
}

impl MemoryStore {
    fn reach(&self) -> Result<MutexGuard<'_, Database>> {
        let state = self.0.lock();
        state.ensure_up()?;
        Ok(state)
    }

    pub(crate) fn begin_outage(&self) {
        let mut state = self.0.lock();
        state.outages += 1;
        for slot in state.slots.values_mut() {
            slot.wake_line();
            slot.line.clear();
        }
    }

    pub(crate) fn end_outage(&self) {
        self.0.lock().outages -= 1;
    }

    /// Removes the key's holders, and gives it to a foreign one with the id `rival` if there is one.
    pub(crate) fn seize(&self, key: &str, rival: Option<&str>) -> bool {
        self.0.lock().update(key, |slot| {
            let was_held = !slot.holders.is_empty();
            slot.holders.clear();
            if let Some(rival) = rival {
                let since = Instant::now();
                let tenant = Tenant {
                    mode: Mode::Mutex,
                    stamp: String::new(),
                    since,
                    expiry: since + RIVAL_LEASE,
                };
                slot.holders.insert(rival.into(), tenant);
            }
            was_held
        })
    }

    pub(crate) fn dismiss(&self, key: &str, rival: &str) {
        self.0.lock().update(key, |slot| slot.holders.remove(rival));
    }
}

impl Backend for MemoryStore {
    fn ledger(&self) -> Option<&dyn Ledger> {
        Some(self)
    }

    fn simulated_time(&self) -> Option<Arc<SimulatedTime>> {
        Some(Arc::clone(&self.0.lock().time))
    }

    fn board(&self) -> Option<&dyn Board> {
        Some(self)
    }

    fn acquire(&self, request: &Acquire<'_>) -> Result<Acquired> {
        let (claim, mut state) = (request.claim, self.reach()?);
        state.sweep();
        let since = state.update(claim.key(), |slot| {
            slot.ensure_same_primitive(claim.mode)?;
            if (slot.line.is_empty() || request.joins) && slot.has_room(claim.mode) {
                slot.line.retain(|it| it.claim.id != claim.id);
                slot.holders
                    .entry(claim.id().into())
                    .or_insert_with(|| Tenant::new(claim, request.ttl));
            }
            if let Some(tenant) = slot.holders.get(claim.id()) {
                return Ok(ControlFlow::Continue(tenant.since));
            }
            let Some(waker) = request.waker.cloned() else {
                return Ok(ControlFlow::Break(Acquired::Busy));
            };
            if !slot.line.iter().any(|it| it.claim.id == claim.id) {
                let (claim, ttl) = (claim.clone(), request.ttl);
                slot.line.push_back(Waiting { claim, ttl, waker });
            }
            Ok(ControlFlow::Break(Acquired::InLine(slot.free_in())))
        })?;
        Ok(match since {
            ControlFlow::Continue(since) => Acquired::Granted(state.grant(since)),
            ControlFlow::Break(refusal) => refusal,
        })
    }

    fn renew(&self, request: &Renew<'_>) -> Result<Renewal> {
        Ok(self.reach()?.update(request.claim.key(), |slot| {
            let Some(tenant) = slot.holders.get_mut(request.claim.id()) else {
                return Renewal::Lost;
            };
            tenant.expiry = tenant.expiry.max(Instant::now() + request.ttl);
            if request.restamp {
                tenant.stamp = request.claim.stamp();
            }
            Renewal::Held
        }))
    }

    fn release(&self, request: &Release<'_>) -> Result<bool> {
        let mut state = self.reach()?;
        state.last_token = state.last_token.max(request.last_token.unwrap_or(0));
        Ok(state.update(request.claim.key(), |slot| {
            slot.line.retain(|it| it.claim.id != request.claim.id);
            let Some(tenant) = slot.holders.get_mut(request.claim.id()) else {
                return false;
            };
            if !request.keep.is_zero() {
                tenant.expiry = Instant::now() + request.keep;
                tenant.stamp += " finished=1";
                slot.wake_line();
            } else if let Some(tenant) = slot.holders.remove(request.claim.id())
                && tenant.mode == Mode::Write
            {
                slot.admit_readers();
            }
            true
        }))
    }

    fn downgrade(&self, claim: &Claim, _: Instant) -> Result<()> {
        self.reach()?.update(claim.key(), |slot| {
            if let Some(tenant) = slot.holders.get_mut(claim.id()) {
                tenant.mode = Mode::Read;
                slot.admit_readers();
            }
        });
        Ok(())
    }

    fn holders(&self, claim: &Claim, _: Instant) -> Result<Vec<Holder>> {
        self.reach()?.update(claim.key(), |slot| {
            slot.ensure_same_primitive(claim.mode)?;
            Ok(slot.describe(claim.key()))
        })
    }

    fn list(&self, prefix: &str, _: Duration) -> Result<Vec<Holder>> {
        let mut state = self.reach()?;
        let slots = state
            .slots
            .iter_mut()
            .filter(|(key, _)| key.starts_with(prefix));
        let holders = slots.flat_map(|(key, slot)| {
            slot.settle();
            slot.describe(key)
        });
        // A simulated rival is shown once, though it also has the run-once key of its name.
        let is_twin = |holder: &Holder| holder.is_foreign() && holder.name.contains(Name::ONCE);
        Ok(holders.filter(|holder| !is_twin(holder)).collect())
    }

    fn force_unlock(&self, claim: &Claim, deadline: Instant) -> Result<bool> {
        self.holders(claim, deadline)?;
        Ok(self.seize(claim.key(), None))
    }

    fn read_record(&self, claim: &Claim, _: Instant) -> Result<Option<Vec<u8>>> {
        let state = self.reach()?;
        let record = state.records.get(claim.key());
        let live = record.filter(|(_, expiry)| *expiry > Instant::now());
        Ok(live.map(|(record, _)| record.clone()))
    }

    fn remove_record(&self, claim: &Claim, _: Instant) -> Result<bool> {
        let mut state = self.reach()?;
        let held = state.update(claim.key(), |slot| slot.holders.contains_key(claim.id()));
        let removed = held.then(|| state.records.remove(claim.key())).flatten();
        Ok(removed.is_some_and(|(_, expiry)| expiry > Instant::now()))
    }

    fn write_record(
        &self,
        claim: &Claim,
        record: &[u8],
        window: Duration,
        _: Instant,
    ) -> Result<bool> {
        let mut state = self.reach()?;
        let held = state.update(claim.key(), |slot| slot.holders.contains_key(claim.id()));
        if held {
            let entry = (record.to_vec(), Instant::now() + window);
            state.records.insert(claim.key().into(), entry);
        }
        Ok(held)
    }
}
