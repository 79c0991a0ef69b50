//! No attempt at a period is made twice.

use std::collections::HashMap;

use super::residual::Circumstances;
use super::{Rule, Verdict};
use crate::history::{Event, Time};
use crate::workload::LEASE;

pub fn check(history: &[Event], around: &Circumstances, verdict: &mut Verdict) {
    let mut begun = HashMap::new();
    for event in history {
        let &Event::Scheduled {
            period,
            attempt,
            at,
            worker,
        } = event
        else {
            continue;
        };
        verdict.scheduled_runs += 1;
        let detail = || format!("{event:?}");
        if attempt > 2 {
            verdict.judge(None, Rule::Periods, detail);
        } else if let Some(other) = begun.insert((period, attempt), (worker, at)) {
            // A job can start up to a lease after its claim, so either claim may have been the first.
            let latest = at.max(other.1);
            let case = |(first, started): (u32, Time), second| {
                let claim = (first, started.saturating_sub(LEASE));
                around.of_second_run(claim, &[(first, Time::ZERO)], (second, latest))
            };
            let case = case(other, worker).or_else(|| case((worker, at), other.0));
            verdict.judge(case, Rule::Periods, detail);
        }
    }
}
