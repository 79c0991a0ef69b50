//! Which looks are due when. This is only bookkeeping: it never blocks, and is told the time.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use redis::Value;

use super::look::{Look, SeatRank, Verdict};
use crate::net::pool::PooledLink;
use crate::net::request::Request;

/// The budget is one command in this time: 5,000 a second.
const SPACING: Duration = Duration::from_micros(200);

/// Unused budget is saved up for this long. Many keys are often renewed at once, and a release must
/// not wait behind their notices.
const SAVINGS: Duration = Duration::from_secs(1);

/// Routine looks take 4,000 a second of the budget, which leaves some for new and changing keys.
const ROUTINE_SPACING: Duration = Duration::from_micros(250);

/// With notices, routine looks only make up for a lost one. They take 200 a second.
const BACKSTOP_SPACING: Duration = Duration::from_millis(5);
const SHORTEST_BACKSTOP: Duration = Duration::from_millis(750);

/// A key that is new, or has just begun to change, is looked at this often. The pause then grows.
const SHORTEST_PAUSE: Duration = Duration::from_millis(2);
const USUAL_PAUSE: Duration = Look::USUAL_PAUSE;

/// A tracking connection can die with no sign, so it is never left unused for longer than this.
const HEARTBEAT: Duration = Duration::from_secs(10);

/// The least `timeout` of a server, after which it closes a connection that is unused.
const SHORTEST_IDLE_LIMIT: Duration = Duration::from_secs(1);

/// A batch is closed once it has this many commands.
pub(super) const LARGEST_BATCH: usize = 250;

/// Looks, by their ids.
pub(super) type Batch = Vec<(u64, Arc<[Request<'static>]>)>;

pub(in crate::net) struct Agenda {
    entries: BTreeMap<u64, Entry>,
    last_id: u64,
    /// The looks that have not been stopped.
    by_key: BTreeSet<(Arc<str>, u64)>,
    timers: BTreeSet<(Instant, u64)>,
    /// The waiters that have not been offered a connection, longest first.
    seatless: BTreeSet<(SeatRank, u64)>,
    /// How many commands it takes to look once for every waiter that has no connection.
    round: u32,
    has_notices: bool,
    heartbeat: Duration,
    /// When the commands that have been sent are paid for.
    paid_up: Instant,
    epoch: Instant,
}

struct Entry {
    look: Look,
    due: Option<Instant>,
    looked: Instant,
    /// When it was added, or when its key began to change after a quiet time.
    active_since: Instant,
    /// How many of its looks have acted on the server, or are unanswered and so may.
    in_doubt: u32,
    link: Option<PooledLink>,
}

impl Agenda {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            entries: BTreeMap::new(),
            last_id: 0,
            by_key: BTreeSet::new(),
            timers: BTreeSet::new(),
            seatless: BTreeSet::new(),
            round: 0,
            has_notices: false,
            heartbeat: HEARTBEAT,
            paid_up: now,
            epoch: now,
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub(in crate::net) fn has_notices(&self) -> bool {
        self.has_notices
    }

    pub(in crate::net) fn seatless(&self) -> usize {
        self.seatless.len()
    }

    /// The longest pause before a key that has changed is looked at.
    pub(in crate::net) fn latency(&self) -> Duration {
        match self.has_notices {
            true => USUAL_PAUSE,
            false => USUAL_PAUSE.max(ROUTINE_SPACING * self.round),
        }
    }

    pub(super) fn add(&mut self, look: Look, now: Instant) -> u64 {
        self.last_id += 1;
        let id = self.last_id;
        self.by_key.insert((Arc::clone(&look.key), id));
        if let Some(rank) = look.seatless {
            self.seatless.insert((rank, id));
            self.round += look.requests.len() as u32;
        }
        let entry = Entry {
            look,
            due: None,
            looked: now,
            active_since: now,
            in_doubt: 0,
            link: None,
        };
        self.entries.insert(id, entry);
        self.set_due(id, Some(now));
        id
    }

    /// Makes no more looks for `id`, and says whether one of them is in doubt.
    pub(in crate::net) fn stop(&mut self, id: u64) -> bool {
        self.set_due(id, None);
        self.entries.get(&id).is_some_and(|entry| {
            self.by_key.remove(&(Arc::clone(&entry.look.key), id));
            entry.in_doubt > 0
        })
    }

    /// Gives back any connection that `id` was offered.
    pub(in crate::net) fn remove(&mut self, id: u64) -> Option<PooledLink> {
        self.stop(id);
        let entry = self.entries.remove(&id)?;
        if let Some(rank) = entry.look.seatless {
            self.seatless.remove(&(rank, id));
            self.round -= entry.look.requests.len() as u32;
        }
        entry.link
    }

    /// Keeps a connection for the longest waiter that has none, and gives that one's waker.
    pub(super) fn offer(&mut self, link: PooledLink) -> Option<Waker> {
        (self.seatless.first()).filter(|(rank, _)| *rank != SeatRank::NotInLine)?;
        let entry = self.entries.get_mut(&self.seatless.pop_first()?.1)?;
        entry.link = Some(link);
        Some(entry.look.waker.clone())
    }

    /// The waiter goes back to its old position among the seatless, in case it fails to park.
    pub(in crate::net) fn take_link(&mut self, id: u64) -> Option<PooledLink> {
        let entry = self.entries.get_mut(&id)?;
        self.seatless.insert((entry.look.seatless?, id));
        entry.link.take()
    }

    pub(super) fn seatless_wakers(&self) -> Vec<Waker> {
        let waker = |(_, id): &(_, u64)| self.entries[id].look.waker.clone();
        self.seatless.iter().map(waker).collect()
    }

    /// Notices begin or end. Either way, no earlier look will be followed by one.
    pub(super) fn set_notices(&mut self, has_notices: bool, now: Instant) {
        self.has_notices = has_notices;
        for id in self.ids_of(None) {
            self.set_due(id, Some(now));
        }
    }

    /// Notes that the server has closed the tracking connection, and says whether that may have been for
    /// lack of use. The next one is then used more often.
    pub(super) fn hung_up(&mut self, now: Instant) -> bool {
        let unused = now - self.paid_up;
        let was_idle = unused >= SHORTEST_IDLE_LIMIT;
        if was_idle {
            // A server counts in whole seconds, so its limit can be as little as half of this.
            self.heartbeat = self.heartbeat.min(unused / 3);
        }
        was_idle
    }

    /// Notes a change of a key, or with `None` of all keys. Says whether any look is about it.
    pub(super) fn notice(&mut self, key: Option<&str>, now: Instant) -> bool {
        let ids = self.ids_of(key);
        for id in &ids {
            let Some(entry) = self.entries.get_mut(id) else {
                continue;
            };
            if now - entry.looked > 2 * USUAL_PAUSE {
                entry.active_since = now;
            }
            let due = (entry.looked + entry.pause(entry.look.hot_pause)).max(now);
            let due = entry.due.map_or(due, |sooner| sooner.min(due));
            self.set_due(*id, Some(due));
        }
        !ids.is_empty()
    }

    pub(super) fn next_due(&self) -> Option<Instant> {
        let first = self.timers.first().map(|(due, _)| *due);
        let affordable = self.paid_up - SAVINGS.min(self.paid_up - self.epoch);
        Some(
            first
                .or(self.heartbeat().map(|(due, _)| due))?
                .max(affordable),
        )
    }

    /// When the connection has been unused for too long, and a look that will do to use it.
    fn heartbeat(&self) -> Option<(Instant, u64)> {
        let (_, id) = self.by_key.first().filter(|_| self.has_notices)?;
        Some((self.paid_up + self.heartbeat, *id))
    }

    /// Gives the looks to send now. Each one's next look is planned here and not at its answer, so a
    /// notice that overtakes the answer is not lost.
    pub(super) fn take_due(&mut self, now: Instant) -> Batch {
        let (mut batch, mut commands) = (Vec::new(), 0);
        if self.next_due().is_none_or(|due| due > now) {
            return batch;
        }
        if let Some((_, id)) = self.heartbeat().filter(|_| self.timers.is_empty()) {
            self.set_due(id, Some(now));
        }
        let (latency, backstop) = (
            self.latency(),
            SHORTEST_BACKSTOP.max(BACKSTOP_SPACING * self.round),
        );
        while let Some(&(due, id)) = self.timers.first()
            && (due <= now && commands < LARGEST_BATCH)
            && let Some(entry) = self.entries.get_mut(&id)
        {
            entry.looked = now;
            entry.in_doubt += 1;
            commands += entry.look.requests.len();
            batch.push((id, Arc::clone(&entry.look.requests)));
            let pause = if self.has_notices {
                backstop
            } else {
                entry.pause(latency)
            };
            let next = (entry.look.seatless).map(|_| self.on_grid(now, pause));
            self.set_due(id, next);
        }
        self.paid_up = self.paid_up.max(now) + SPACING * commands as u32;
        batch
    }

    /// Judges the replies to a batch, and gives the wakers to wake.
    pub(super) fn answer(
        &mut self,
        batch: &Batch,
        mut replies: &[Value],
        now: Instant,
    ) -> Vec<Waker> {
        let mut wakers = Vec::new();
        for (id, requests) in batch {
            let own = replies.split_off(..requests.len());
            let Some((entry, own)) = self.entries.get_mut(id).zip(own) else {
                continue;
            };
            entry.in_doubt -= 1;
            match (entry.look.judge)(own) {
                Verdict::Nothing => {}
                Verdict::Wake => wakers.push(entry.look.waker.clone()),
                Verdict::Acted => {
                    entry.in_doubt += 1;
                    self.stop(*id);
                }
                Verdict::Again(pause) => {
                    let due = now + pause.max(entry.pause(entry.look.hot_pause));
                    let due = entry.due.map_or(due, |sooner| sooner.min(due));
                    if self.by_key.contains(&(Arc::clone(&entry.look.key), *id)) {
                        self.set_due(*id, Some(due));
                    }
                }
                Verdict::Stop => drop(self.stop(*id)),
            }
        }
        wakers
    }

    fn ids_of(&self, key: Option<&str>) -> Vec<u64> {
        let id = |(_, id): &(_, u64)| *id;
        match key.map(Arc::<str>::from) {
            Some(key) => self
                .by_key
                .range((key.clone(), 0)..=(key, u64::MAX))
                .map(id)
                .collect(),
            None => self.by_key.iter().map(id).collect(),
        }
    }

    /// The end of a pause, moved up to a grid so that looks come due in batches.
    fn on_grid(&self, now: Instant, pause: Duration) -> Instant {
        let grid = (pause.as_nanos() / 16).next_power_of_two();
        now + pause - Duration::from_nanos(((now + pause - self.epoch).as_nanos() % grid) as u64)
    }

    fn set_due(&mut self, id: u64, due: Option<Instant>) {
        if let Some(entry) = self.entries.get_mut(&id) {
            if let Some(old) = entry.due {
                self.timers.remove(&(old, id));
            }
            entry.due = due.filter(|_| self.has_notices || entry.look.seatless.is_some());
            self.timers.extend(entry.due.map(|due| (due, id)));
        }
    }
}

impl Entry {
    fn pause(&self, longest: Duration) -> Duration {
        ((self.looked - self.active_since) / 4)
            .min(longest)
            .max(SHORTEST_PAUSE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn look(key: impl ToString, seatless_since: Option<Instant>) -> Look {
        Look {
            key: key.to_string().into(),
            requests: [Request::plain(redis::cmd("EXISTS"))].into(),
            judge: Box::new(|_| Verdict::Nothing),
            waker: Waker::noop().clone(),
            hot_pause: USUAL_PAUSE,
            seatless: seatless_since.map(SeatRank::InLineSince),
        }
    }

    /// Sends all that comes due from `now` until `end`, and gives the time and id of each look.
    fn run(agenda: &mut Agenda, mut now: Instant, end: Instant) -> Vec<(Instant, u64)> {
        let mut looks = Vec::new();
        while let Some(due) = agenda.next_due().filter(|due| *due < end) {
            now = now.max(due);
            looks.extend(agenda.take_due(now).iter().map(|(id, _)| (now, *id)));
        }
        looks
    }

    #[test]
    fn more_names_cost_latency_and_not_load() {
        for (names, has_notices, most_a_second, longest_gap) in [
            (1, false, 22, USUAL_PAUSE),
            (2000, false, 4300, SECOND * 6 / 10),
            (20_000, false, 5100, SECOND * 5),
            (1, true, 2, SHORTEST_BACKSTOP),
            (2000, true, 220, SECOND * 11),
        ] {
            let start = Instant::now();
            let mut agenda = Agenda::new(start);
            agenda.set_notices(has_notices, start);
            for name in 0..names {
                agenda.add(look(name, Some(start)), start);
            }
            let (settled, end) = (start + SECOND * 30, start + SECOND * 130);
            let early = run(&mut agenda, start, settled).len();
            assert!(early <= 31 * 5000 + LARGEST_BATCH, "{early}");
            let looks = run(&mut agenda, settled, end);
            assert!(
                looks.len() <= 100 * most_a_second,
                "{names}: {}",
                looks.len()
            );
            let mut last = vec![settled; names];
            for (time, id) in looks
                .into_iter()
                .chain((1..=names as u64).map(|id| (end, id)))
            {
                let gap = time - std::mem::replace(&mut last[id as usize - 1], time);
                assert!(gap <= longest_gap, "{names}: {gap:?}");
            }
        }
    }

    #[test]
    fn a_quiet_key_is_looked_at_on_its_notice_and_a_hot_one_twenty_times_a_second() {
        let start = Instant::now();
        let mut agenda = Agenda::new(start);
        let id = agenda.add(look("a", None), start);
        assert_eq!(agenda.next_due(), None);
        agenda.set_notices(true, start);
        assert_eq!(run(&mut agenda, start, start + SECOND), [(start, id)]);
        let mut looks = Vec::new();
        for now in (1000..3000).map(|millis| start + Duration::from_millis(millis)) {
            assert!(agenda.notice(Some("a"), now) && !agenda.notice(Some("ab"), now));
            looks.extend(agenda.take_due(now).iter().map(|_| now));
        }
        assert_eq!(looks[0], start + SECOND);
        assert_eq!(
            looks
                .iter()
                .filter(|time| **time >= start + SECOND * 2)
                .count(),
            20
        );
    }

    #[test]
    fn a_notice_that_overtakes_an_answer_still_causes_a_look() {
        let start = Instant::now();
        let mut agenda = Agenda::new(start);
        agenda.set_notices(true, start);
        let id = agenda.add(look("a", None), start);
        let batch = agenda.take_due(start);
        agenda.notice(None, start);
        agenda.answer(&batch, &[Value::Int(1)], start);
        assert_eq!(agenda.take_due(start + SHORTEST_PAUSE).len(), 1);
        assert!(agenda.stop(id), "the second look is unanswered");
        assert_eq!(agenda.next_due(), None);
    }

    #[test]
    fn an_idle_tracking_connection_is_used_every_ten_seconds() {
        let start = Instant::now();
        let mut agenda = Agenda::new(start);
        agenda.set_notices(true, start);
        agenda.add(look("a", None), start);
        assert_eq!(run(&mut agenda, start, start + SECOND * 35).len(), 4);
    }
}
