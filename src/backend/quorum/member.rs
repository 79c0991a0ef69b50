//! One server of a quorum: whether it has a vote, and whether it is worth waiting for.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::backend::Bid;
use crate::backend::redis::{RedisStore, Roll, Standing};
use crate::rt::Runtime;
use crate::rt::clock::Moment;
use crate::{Error, Mode, Result};

/// A member's speed is the best of this many round trips, which leaves out the client's own pauses.
const SAMPLES: usize = 8;

/// How many tokens after a mutex's own are stored with it, for its turns. Tokens run ahead of the clock only
/// in a slot whose grants come more often than every so many microseconds.
const TURNS: u64 = 100;

/// Invariant 1: a member may have lost a vote that it gave to a rival. So a holder that writes its key there begins
/// to count it only while its majority lasts this much longer, and a rival's votes must be closer in time.
pub(super) const OVERLAP: Duration = Duration::from_millis(100);

pub(super) struct Member {
    pub(super) index: usize,
    /// Its number in the executor's lanes.
    pub(super) id: u64,
    pub(super) address: String,
    pub(super) store: Arc<RedisStore>,
    /// Its latest answer to a roll call, or why it refused one.
    roll: Mutex<Option<Result<Roll>>>,
    pulse: Mutex<Pulse>,
}

#[derive(Default)]
struct Pulse {
    round_trips: VecDeque<Duration>,
    unanswered: usize,
    /// Since when it has owed an answer and given none.
    quiet_since: Option<Instant>,
    has_failed: bool,
}

impl Member {
    /// Runs one round trip, and notes how it went.
    pub(super) fn timed<T>(&self, request: impl FnOnce(&RedisStore) -> Result<T>) -> Result<T> {
        let began = Instant::now();
        let answer = self.awaited(|| request(&self.store))?;
        let round_trips = &mut self.pulse.lock().round_trips;
        round_trips.truncate(SAMPLES - 1);
        round_trips.push_front(began.elapsed());
        Ok(answer)
    }

    /// The same for work that takes more or less than a round trip.
    pub(super) fn awaited<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let mut pulse = self.pulse.lock();
        pulse.unanswered += 1;
        pulse.quiet_since.get_or_insert_with(Instant::now);
        drop(pulse);
        let result = work();
        let mut pulse = self.pulse.lock();
        pulse.unanswered -= 1;
        pulse.quiet_since = (pulse.unanswered > 0).then(Instant::now);
        pulse.has_failed = result.as_ref().is_err_and(is_outage);
        result
    }

    /// Notes the failure of a request that was not [`awaited`](Self::awaited).
    pub(super) fn note_failure(&self, error: &Error) {
        self.pulse.lock().has_failed |= is_outage(error);
    }

    /// The best of its latest round trips.
    pub(super) fn round_trip(&self) -> Duration {
        let best = self.pulse.lock().round_trips.iter().min().copied();
        best.unwrap_or_default()
    }

    /// `None` if its last request failed, or it has been quiet for longer than `patience`. Zero until it has
    /// been timed often enough.
    fn speed(&self, patience: Duration) -> Option<Duration> {
        let pulse = self.pulse.lock();
        let is_quiet = pulse.quiet_since.is_some_and(|it| it.elapsed() > patience);
        let best = pulse.round_trips.iter().min().copied();
        let best = best.filter(|_| pulse.round_trips.len() == SAMPLES);
        (!pulse.has_failed && !is_quiet).then(|| best.unwrap_or_default())
    }

    /// Keeps an answer to a roll call. A failure to answer changes nothing.
    pub(super) fn note_roll(&self, answer: &Result<Roll>) {
        let mut roll = self.roll.lock();
        match (&*roll, answer) {
            (Some(Ok(last)), Ok(new)) if last.sent > new.sent => {}
            (_, Err(error)) if error.is_unavailable() => {}
            _ => *roll = Some(answer.clone()),
        }
    }

    pub(super) fn last_roll(&self) -> Option<Result<Roll>> {
        self.roll.lock().clone()
    }

    /// Its time in microseconds, or a little later.
    pub(super) fn clock(&self) -> Option<u64> {
        let roll = self.last_roll()?.ok()?;
        Some(roll.clock + roll.sent.elapsed().as_micros() as u64)
    }

    pub(super) fn ensure_unchanged_since(&self, moment: Moment) -> Result<()> {
        match self.store.has_changed_after(moment) {
            true => Err(self.no_vote("it has just restarted")),
            false => Ok(()),
        }
    }

    fn no_vote(&self, why: &str) -> Error {
        Error::unavailable(format!("{} has no vote, as {why}", self.address)).in_doubt(false)
    }

    /// Fails unless it has a vote, and otherwise gives the number that its tokens must exceed. No connection
    /// outlives its server, so if this passes after a reply, it held for that reply.
    pub(super) fn ensure_vote(&self) -> Result<u64> {
        let roll = self.roll.lock();
        let roll = (roll.as_ref()).ok_or_else(|| self.no_vote("it has not answered yet"))?;
        let roll = roll.as_ref().map_err(|it| it.clone().in_doubt(false))?;
        self.ensure_unchanged_since(roll.sent)?;
        match roll.standing {
            Standing::Voting => Ok(roll.floor),
            Standing::Learning(end) if !end.left().is_zero() => {
                let left = end.left().as_secs_f32();
                let why = format!("it may have lost locks that last for another {left:.1} s");
                Err((self.no_vote(&why)).held_back_until(Instant::now() + end.left()))
            }
            _ => Err(self.no_vote("it has yet to catch up with the other members")),
        }
    }
}

fn is_outage(error: &Error) -> bool {
    error.is_unavailable() && error.held_back().is_none()
}

/// All members, in the order of their addresses, which is the same for every client.
pub(super) struct Members {
    pub(super) all: Vec<Arc<Member>>,
    pub(super) runtime: Arc<Runtime>,
    /// The client's `request_timeout`.
    pub(super) timeout: Duration,
}

impl Members {
    pub(super) fn new(
        stores: Vec<Arc<RedisStore>>,
        runtime: &Arc<Runtime>,
        timeout: Duration,
    ) -> Self {
        let member = |(index, store): (usize, Arc<RedisStore>)| {
            let server = store.servers().member();
            Arc::new(Member {
                index,
                id: server.id,
                address: server.address.to_string(),
                roll: Mutex::default(),
                pulse: Mutex::default(),
                store: Arc::clone(&store),
            })
        };
        Self {
            all: stores.into_iter().enumerate().map(member).collect(),
            runtime: Arc::clone(runtime),
            timeout,
        }
    }

    pub(super) fn majority(&self) -> usize {
        self.all.len() / 2 + 1
    }

    /// Any set of this many members has one of every majority.
    pub(super) fn blocking(&self) -> usize {
        self.all.len() - self.majority() + 1
    }

    /// How long a member that seemed well is waited for once a majority has answered: 50 ms by default.
    pub(super) fn patience(&self) -> Duration {
        self.timeout / 40
    }

    /// Whether it answers at all, however slowly.
    pub(super) fn answers(&self, member: &Member) -> bool {
        member.speed(self.timeout / 2).is_some()
    }

    /// Whether it answers about as soon as a majority does. No request waits for any other member,
    /// unless there is no majority without it.
    pub(super) fn is_prompt(&self, member: &Member) -> bool {
        let speed = |it: &Member| it.speed(self.patience());
        speed(member).is_some_and(|own| {
            let far_less = own.saturating_sub(self.patience() / 50) * 2 / 3;
            let faster = (self.all.iter())
                .filter(|it| speed(it).is_some_and(|it| !it.is_zero() && it < far_less));
            faster.count() < self.majority()
        })
    }

    /// The members that are prompt and have a vote.
    pub(super) fn present(&self) -> impl Iterator<Item = &Arc<Member>> {
        (self.all.iter()).filter(|it| it.ensure_vote().is_ok() && self.is_prompt(it))
    }

    /// With a member away, the votes must be for about the same token, or it takes a second round to store one.
    /// So a claim then asks for a token that is just ahead of every clock.
    pub(super) fn bid(&self, mode: Mode) -> Bid {
        let ahead = |it: &Arc<Member>| Some(it.clock()? + OVERLAP.as_micros() as u64);
        let is_one_away = self.present().count() < self.all.len();
        Bid {
            spare: TURNS * u64::from(mode == Mode::Mutex),
            least: is_one_away
                .then(|| self.present().filter_map(ahead).max())
                .flatten(),
        }
    }

    /// The first member from `start` on that is present. Clients mostly agree on it, and
    /// only fairness depends on that.
    pub(super) fn first_from(&self, start: usize) -> Option<&Arc<Member>> {
        self.present().find(|it| it.index >= start)
    }

    /// The member that keeps what needs no majority, such as the lists of waiters.
    pub(super) fn first(&self) -> &Arc<Member> {
        let first = self.all.iter().find(|it| self.answers(it));
        first.unwrap_or(&self.all[0])
    }
}
