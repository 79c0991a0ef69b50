//! Keeping this client's entries in its locks' lists of waiters, and warning of slow waits.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::detector::Detector;
use super::long_wait::LongWait;
use super::round::{Round, TICK};
use super::waiter::Waiter;
use crate::Mode;
use crate::backend::board::Entry;
use crate::base::Name;
use crate::rt::times::SLOWEST_ENTRY_REFRESH;
use crate::wire::Claim;
use crate::wire::stamp::ClaimId;

/// How many entries are set each second, unless there are too many for [`SLOWEST_ENTRY_REFRESH`]. Each takes
/// five commands.
const PER_SECOND: u32 = 60;

const FASTEST_REFRESH: Duration = Duration::from_secs(5);

/// A local line: a lock, and a way to hold it.
type Key = (Arc<Name>, Mode);

#[derive(Default)]
pub(super) struct Listing {
    lines: HashMap<Key, Line>,
    /// The waits that have been warned of.
    warned: BTreeSet<ClaimId>,
}

struct Line {
    /// That of the line's first long wait. Its id stays the entry's.
    claim: Claim,
    /// When the line last had its turn, or else began.
    served: Instant,
    /// What the store was last sent, and when that expires.
    sent: Option<(Summary, Instant)>,
}

/// The longest wait, how many there are, and any deadlock.
type Summary = (ClaimId, usize, Option<Arc<str>>);

impl Listing {
    pub(super) fn is_empty(&self) -> bool {
        self.lines.is_empty()
    }

    pub(super) fn update(
        &mut self,
        round: &mut Round<'_>,
        waits: &[Arc<LongWait>],
        detector: &Detector,
    ) {
        let (now, mut by_line) = (Instant::now(), HashMap::<Key, Vec<&LongWait>>::new());
        for wait in waits {
            let key = (Arc::clone(&wait.claim.name), wait.claim.mode.line());
            self.lines.entry(key.clone()).or_insert_with(|| Line {
                claim: wait.claim.clone(),
                served: wait.traits.started,
                sent: None,
            });
            by_line.entry(key).or_default().push(wait);
        }
        (self.warned).retain(|id| waits.binary_search_by_key(id, |it| it.claim.id).is_ok());
        self.lines.retain(|key, line| {
            by_line.contains_key(key) || line.sent.as_ref().is_some_and(|(_, expiry)| *expiry > now)
        });

        let count = self.lines.len() as u32;
        let refresh = (Duration::from_secs(1) * count / PER_SECOND)
            .clamp(FASTEST_REFRESH, SLOWEST_ENTRY_REFRESH);
        let budget = (TICK * PER_SECOND)
            .as_secs()
            .max((TICK * count).div_duration_f32(refresh) as u64 + 1);
        let mut due = Vec::new();
        for (key, line) in &mut self.lines {
            let waits = by_line.remove(key).unwrap_or_default();
            let longest = waits.iter().copied().min_by_key(|wait| wait.traits.started);
            let deadlock = waits.iter().find_map(|wait| detector.cycle_of(wait));
            let summary = longest.map(|wait| (wait.claim.id, waits.len(), deadlock));
            let is_slow = |wait: &&LongWait| {
                !wait.traits.stands_by
                    && now - wait.traits.started >= round.settings.warn_after
                    && !self.warned.contains(&wait.claim.id)
            };
            let slow = Vec::from_iter(waits.iter().copied().filter(is_slow));
            let has_changed = summary.as_ref() != line.sent.as_ref().map(|(sent, _)| sent);
            if has_changed || !slow.is_empty() || now - line.served >= refresh {
                due.push((line, longest.zip(summary), slow));
            }
        }
        due.sort_by_key(|(line, ..)| line.served);
        for (line, present, slow) in due.into_iter().take(budget as usize) {
            line.served = now;
            line.publish(round, present, refresh * 2);
            warn(round, &slow);
            self.warned.extend(slow.iter().map(|wait| wait.claim.id));
        }
    }
}

impl Line {
    /// Sets the line's entry, or removes it if nobody waits. After a failure it soon expires, or is set again.
    fn publish(
        &mut self,
        round: &mut Round<'_>,
        present: Option<(&LongWait, Summary)>,
        ttl: Duration,
    ) {
        let (store, id) = (&*round.core.store, self.claim.id);
        let entry = present.as_ref().map(|(wait, (_, count, deadlock))| Entry {
            text: Waiter::write(
                &Claim {
                    id,
                    ..wait.claim.clone()
                },
                count - 1,
                deadlock.as_deref(),
            ),
            waited: wait.traits.started.elapsed(),
            ttl,
        });
        if let Some(board) = store.board() {
            let set = |by| board.set_entry(&self.claim.name, id, entry.as_ref(), by);
            round.request(store.lane_of(&self.claim), set);
        }
        self.sent = present.map(|(_, summary)| (summary, Instant::now() + ttl));
    }
}

/// Logs a warning for each of one line's `slow` waits.
fn warn(round: &mut Round<'_>, slow: &[&LongWait]) {
    let (Some(LongWait { claim, .. }), core) = (slow.first(), round.core) else {
        return;
    };
    let holders = round.request(core.store.lane_of(claim), |by| {
        core.store.holders(claim, by)
    });
    let held = match holders.as_deref() {
        None => "its holder could not be looked up".into(),
        Some([]) => "nobody holds it just now".into(),
        Some([only]) => format!("it is held by {only}"),
        Some([first, rest @ ..]) => format!("it is held by {first} and {} more", rest.len()),
    };
    let ids = holders
        .iter()
        .flatten()
        .filter_map(|it| Some(it.stamp.as_ref()?.id));
    // A waiter that has just been granted the lock would name itself.
    for wait in slow
        .iter()
        .filter(|wait| !ids.clone().any(|id| id == *wait.asking.lock()))
    {
        let (name, seconds) = (claim.name.as_str(), wait.traits.started.elapsed().as_secs());
        let who = wait.claim.describe_owner();
        core.reporter.warn(format_args!(
            "lock {name:?}: {who} has waited for {seconds} s, and {held}"
        ));
    }
}
