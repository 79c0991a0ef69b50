//! The local line: a client's threads that want one lock wait here, and only a few ask the store.
//!
//! A line has a number of places, and only a thread with a place may wait at the store. The others
//! sleep until they are called. A mutex has one place, which its holder keeps. A shared lock has
//! several, and each is given up as soon as its thread is granted the lock.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use parking_lot::Mutex;

use super::queue::{Entry, Queue};
use crate::base::Name;
use crate::lease::{LocalPlace, Tenure};
use crate::rt::promise::Promise;
use crate::wire::stamp::{self, ClaimId, Owner, Stamp};
use crate::wire::{Claim, Interop};
use crate::{Holder, Mode};

pub(super) type Outage = super::machine::outage::Outage<crate::Error>;

/// How far a shared lock's line widens while its threads are granted without waiting.
const MOST_PLACES: usize = 256;

/// All of a client's local lines.
///
/// Nothing is woken under this mutex. A woken thread can take the processor from the mutex's holder, and
/// every call of the client would then wait.
pub(crate) struct Lines(Mutex<Queue<Key, Sleeper, Shared>>);

/// Readers and writers have a line each, as they do at the store. A semaphore has one for all counts.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Key(Arc<Name>, Mode);

impl Key {
    fn of(claim: &Claim) -> Self {
        Self(Arc::clone(&claim.name), claim.mode.line())
    }

    /// How many threads may wait at the store while the lock is busy.
    fn places(&self) -> usize {
        match self.1 {
            Mode::Mutex => 1,
            Mode::Read | Mode::Write => 8,
            // One to take each permit that comes free, and one to follow it.
            Mode::Permits { total, .. } => (total as usize).clamp(4, 16) * 2,
        }
    }
}

/// A thread that comes to a line.
pub(super) struct Newcomer<'a> {
    pub(super) claim: &'a Claim,
    /// `None` if it will not wait.
    pub(super) waker: Option<&'a Waker>,
    /// The lease and format of a tenure that it could take over.
    pub(super) accepts: Option<(Duration, Interop)>,
    /// It has already made its single try.
    pub(super) has_tried: bool,
}

struct Sleeper {
    /// It is settled under the same mutex that takes the sleeper out of line. Nobody subscribes to it.
    call: Promise<Call>,
    waker: Waker,
    owner: Arc<Owner>,
    accepts: Option<(Duration, Interop)>,
}

/// What the threads in one line share.
#[derive(Default)]
struct Shared {
    /// What the threads with places are going through, so that the others need not each find out.
    outage: Option<Outage>,
    /// See [`LocalPlace::is_wanted_locally`].
    is_wanted_locally: bool,
    /// The places whose threads have been told that the lock is busy.
    waiting: Vec<u64>,
    /// Readers with numbers up to this one were in line when a waiting reader was let in.
    last_to_join: u64,
    /// The last turn that was given.
    turn: Option<Turn>,
}

/// Who has a claim now. After a turn, the store names an earlier thread until the next renewal.
#[derive(Clone)]
pub(crate) struct Turn(ClaimId, Arc<Owner>);

impl Turn {
    pub(crate) fn correct(&self, holder: &mut Holder) {
        if let Some(stamp) = holder.stamp.as_mut().filter(|stamp| stamp.id == self.0)
            && let Some(present) = Stamp::find(&stamp::write(self.0, &self.1, None))
        {
            *stamp = Stamp {
                since_micros: stamp.since_micros,
                ..present
            };
        }
    }
}

pub(super) enum Call {
    Place(Place),
    /// A tenure and a token from the thread before.
    Turn(Arc<Tenure>, u64),
}

pub(super) enum Arrival {
    Placed(Place),
    Queued(Queued),
    /// Every place is taken, but the lock may well have room. The thread may make a single try.
    Aside,
    /// Others are ahead of a thread that will not wait.
    Refused(Option<Outage>),
}

/// The right to wait at the store. It is vacated on drop.
pub(super) struct Place {
    position: Position,
    /// It is a reader's, who may enter beside present readers even if a writer is waiting.
    pub(super) joins: bool,
}

/// A position behind those who have places.
pub(super) struct Queued {
    position: Position,
    call: Promise<Call>,
}

#[derive(Clone)]
struct Position {
    lines: Arc<Lines>,
    key: Key,
    number: u64,
}

impl Lines {
    pub(crate) fn new() -> Arc<Self> {
        Arc::new(Self(Mutex::new(Queue::new())))
    }

    pub(crate) fn last_turn(&self, name: &Arc<Name>) -> Option<Turn> {
        let key = Key(Arc::clone(name), Mode::Mutex);
        self.0.lock().line(&key)?.1.turn.clone()
    }

    /// `on_wanted` is called if this changes the answer of [`LocalPlace::is_wanted_locally`].
    pub(super) fn enter(
        self: &Arc<Self>,
        newcomer: &Newcomer<'_>,
        on_wanted: impl FnOnce(),
    ) -> Arrival {
        let (key, mut queue, mut call) = (Key::of(newcomer.claim), self.0.lock(), None);
        let steps_aside = key.1 != Mode::Mutex
            && queue
                .line(&key)
                .is_some_and(|(sleepers, shared)| match newcomer.waker {
                    Some(_) => {
                        !newcomer.has_tried && sleepers.is_empty() && shared.waiting.is_empty()
                    }
                    // One reader is never in another's way.
                    None => sleepers.is_empty() || key.1 == Mode::Read,
                });
        let entry = queue.enter(&key, key.places(), || {
            let waker = newcomer.waker.filter(|_| !steps_aside)?.clone();
            Some(Sleeper {
                call: call.insert(Promise::new()).clone(),
                waker,
                owner: Arc::clone(&newcomer.claim.owner),
                accepts: newcomer.accepts,
            })
        });
        let position = |number| Position {
            lines: Arc::clone(self),
            key: key.clone(),
            number,
        };
        if let Entry::Placed(number) = entry {
            return Arrival::Placed(Place {
                position: position(number),
                joins: false,
            });
        }
        let shared = queue.line(&key).map(|(_, shared)| shared);
        let (outage, is_newly_wanted) = shared.map_or((None, false), |shared| {
            let is_news =
                key.1 == Mode::Mutex && !mem::replace(&mut shared.is_wanted_locally, true);
            (shared.outage.clone(), is_news)
        });
        drop(queue);
        if is_newly_wanted {
            on_wanted();
        }
        match (entry, call) {
            (Entry::Queued(number), Some(call)) => Arrival::Queued(Queued {
                position: position(number),
                call,
            }),
            _ if steps_aside => Arrival::Aside,
            _ => Arrival::Refused(outage),
        }
    }
}

impl Position {
    /// Runs `action` on the line's sleepers and shared state, unless the line is gone.
    fn with<T>(&self, action: impl FnOnce(&BTreeMap<u64, Sleeper>, &mut Shared) -> T) -> Option<T> {
        (self.lines.0.lock().line(&self.key)).map(|(sleepers, shared)| action(sleepers, shared))
    }

    fn outage(&self) -> Option<Outage> {
        self.with(|_, shared| shared.outage.clone())?
    }
}

impl Queued {
    pub(super) fn call(&self) -> Option<Call> {
        self.call.take()
    }

    pub(super) fn outage(&self) -> Option<Outage> {
        self.position.outage()
    }

    /// Leaves the line, unless it has just been called. Then this gives the call.
    pub(super) fn withdraw(&self) -> Option<Call> {
        let Position { lines, key, number } = &self.position;
        lines.0.lock().withdraw(key, *number);
        self.call()
    }
}

impl Place {
    pub(super) fn outage(&self) -> Option<Outage> {
        self.position.outage()
    }

    /// Tells the line of an outage or its end. Either wakes each thread to set its own time limit.
    pub(super) fn set_outage(&self, mut outage: Option<Outage>) {
        let sleepers = self.position.with(|sleepers, shared| {
            let is_news = match (&mut outage, &shared.outage) {
                (Some(new), Some(old)) if old.since <= new.since => {
                    new.since = old.since;
                    false
                }
                (new, old) => new.is_some() || old.is_some(),
            };
            // The old outage is dropped outside the mutex, as its error may hold the user's code.
            mem::swap(&mut shared.outage, &mut outage);
            let wakers = || Vec::from_iter(sleepers.values().map(|it| it.waker.clone()));
            is_news.then(wakers)
        });
        sleepers
            .flatten()
            .into_iter()
            .flatten()
            .for_each(Waker::wake);
    }

    /// Notes that the store has said busy.
    pub(super) fn begin_waiting(&self) {
        (self.position).with(|_, shared| shared.waiting.push(self.position.number));
    }

    /// Notes a grant. A shared lock's place is given up at once.
    pub(super) fn granted(&self) {
        let Position { key, number, .. } = &self.position;
        if key.1 == Mode::Mutex {
            return;
        }
        let has_waited = self.position.with(|sleepers, shared| {
            let has_waited = shared.waiting.contains(number);
            // The readers in line would have been let in with this one, had they been at the store.
            if let Some((last, _)) =
                (sleepers.last_key_value()).filter(|_| has_waited && key.1 == Mode::Read)
            {
                shared.last_to_join = *last;
            }
            has_waited
        });
        // A grant with no wait frees its place and adds another, so a lock with room is not held back.
        self.vacate_to(|places| match has_waited {
            Some(false) => (places + 1).min(MOST_PLACES),
            _ => key.places(),
        });
    }

    /// See [`Queue::vacate`].
    fn vacate_to(&self, places: impl FnOnce(usize) -> usize) {
        let Position { lines, key, number } = &self.position;
        let mut queue = lines.0.lock();
        let last_to_join = queue.line(key).map_or(0, |(_, shared)| {
            shared.waiting.retain(|waiting| waiting != number);
            shared.last_to_join
        });
        let called = queue.vacate(key, *number, places);
        for &(number, ref next) in &called {
            next.call.settle(Call::Place(Self {
                position: Position {
                    number,
                    ..self.position.clone()
                },
                joins: number <= last_to_join,
            }));
        }
        drop(queue);
        called.into_iter().for_each(|(_, next)| next.waker.wake());
    }
}

impl LocalPlace for Place {
    fn pass(&self, tenure: &Arc<Tenure>, token: u64) -> bool {
        let Position { lines, key, number } = &self.position;
        let offer = Some((tenure.terms.lease, tenure.claim.interop));
        let mut queue = lines.0.lock();
        let Some(next) = queue.next_for_turn(key, *number, |next| next.accepts == offer) else {
            return false;
        };
        next.call.settle(Call::Turn(Arc::clone(tenure), token));
        if let Some((_, shared)) = queue.line(key) {
            shared.turn = Some(Turn(tenure.claim.id, next.owner));
        }
        drop(queue);
        next.waker.wake();
        true
    }

    fn is_wanted_locally(&self) -> bool {
        let take = |sleepers: &BTreeMap<_, _>, shared: &mut Shared| {
            mem::replace(&mut shared.is_wanted_locally, !sleepers.is_empty())
        };
        self.position.with(take) == Some(true)
    }

    fn vacate(&self) {
        self.vacate_to(|_| self.position.key.places());
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.vacate();
    }
}
