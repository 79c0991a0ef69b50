//! Judges a history by `docs/guarantees.md`.

mod cycles;
mod holds;
mod once;
mod periods;
mod residual;
#[cfg(test)]
mod residual_tests;
mod retention;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use clap::ValueEnum;

use self::residual::Circumstances;
pub use self::residual::Residual;
use crate::history::{Event, Hold, Time, ms};

/// How soon after the last fault every worker must have had every hot name.
pub const RESUME_WITHIN: Duration = ms(10_000);

/// Scheduling delays too short to be recorded as pauses, and the making of the record itself.
const JITTER: Duration = ms(100);

/// An idle client's pools and tables, however many names it has used.
const IDLE_BYTES: usize = 2 << 20;

/// What each of its connections may add to that.
const CONNECTION_BYTES: usize = 32 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Rule {
    Exclusion,
    TokenOrder,
    Retention,
    FencedUpdates,
    RunOnce,
    Periods,
    FalseDeadlock,
    Deadlines,
    Resumption,
    Leftovers,
    Surprises,
}

#[derive(Default)]
pub struct Verdict {
    pub violations: Vec<(Rule, String)>,
    /// How often a rule was broken in a case that the guarantees leave open.
    pub set_apart: BTreeMap<Residual, u64>,
    pub scheduled_runs: u64,
    pub deadlocks: u64,
    pub unfenced_losses: u64,
    pub resumed_after: Duration,
}

impl Verdict {
    /// Counts a broken rule as a violation, unless it is a residual `case`.
    fn judge(&mut self, case: Option<Residual>, rule: Rule, detail: impl FnOnce() -> String) {
        match case {
            Some(case) => *self.set_apart.entry(case).or_default() += 1,
            None => self.violations.push((rule, detail())),
        }
    }
}

pub fn check(history: &[Event]) -> Verdict {
    let mut verdict = Verdict::default();
    let holds = holds::collect(history);
    let around = Circumstances::of(history);
    holds::check(&holds, &around, &mut verdict);
    retention::check(history, &holds, &around, &mut verdict);
    once::check(history, &holds, &around, &mut verdict);
    periods::check(history, &around, &mut verdict);
    cycles::check(history, &mut verdict);
    let pauses = pauses(history);
    for event in history {
        let broken = match event {
            &Event::Call {
                worker,
                from,
                to,
                limit,
            } if to - from > limit + JITTER => {
                let shared =
                    |&(begin, end): &(Time, Time)| end.min(to).saturating_sub(begin.max(from));
                let paused: Duration = pauses.get(&worker).into_iter().flatten().map(shared).sum();
                (to - from > limit + JITTER + paused).then_some(Rule::Deadlines)
            }
            Event::Calm { at, workers, names } => {
                let pairs = workers
                    .iter()
                    .flat_map(|&worker| names.iter().map(move |name| (worker, name)));
                let after = pairs.map(|(worker, name)| first_entry(&holds, worker, name, *at));
                verdict.resumed_after = after.max().unwrap_or_default();
                (verdict.resumed_after > RESUME_WITHIN).then_some(Rule::Resumption)
            }
            &Event::LostUpdates { fenced, unfenced } => {
                verdict.unfenced_losses = unfenced;
                (fenced > 0).then_some(Rule::FencedUpdates)
            }
            &Event::Usage { base, idle, end } => (!end.is_back_to(base)
                || idle.bytes > base.bytes + IDLE_BYTES + CONNECTION_BYTES * idle.files)
                .then_some(Rule::Leftovers),
            Event::Leftover(_) => Some(Rule::Leftovers),
            Event::Surprise(_) => Some(Rule::Surprises),
            _ => None,
        };
        verdict
            .violations
            .extend(broken.map(|rule| (rule, format!("{event:?}"))));
    }
    verdict
}

fn pauses(history: &[Event]) -> HashMap<u32, Vec<(Time, Time)>> {
    let mut pauses = HashMap::<_, Vec<_>>::new();
    for event in history {
        if let &Event::Pause { worker, from, to } = event {
            pauses.entry(worker).or_default().push((from, to));
        }
    }
    pauses
}

/// How long after `since` the worker first had a valid hold on the name.
fn first_entry(holds: &[Hold], worker: u32, name: &str, since: Time) -> Duration {
    let valid = holds.iter().filter(|hold| hold.is_valid());
    let theirs = valid.filter(|hold| hold.owner.0 == worker && hold.name == name);
    let after = theirs.filter_map(|hold| hold.entered.checked_sub(since));
    after.min().unwrap_or(Duration::MAX)
}
