//! Once a run has returned its result, the work never starts again and every duplicate gets that result.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use super::{Rule, Verdict};
use crate::history::{Answer, Event, Hold, Time};

pub fn check(
    history: &[Event],
    holds: &[Hold],
    data_losses: &[RangeInclusive<Time>],
    verdict: &mut Verdict,
) {
    let answers = history.iter().filter_map(|event| match event {
        Event::Answered(answer) => Some(answer),
        _ => None,
    });
    let mut runs = HashMap::<_, Vec<_>>::new();
    for run in answers.clone().filter(|answer| !answer.replayed) {
        runs.entry(&run.name).or_default().push(run);
    }
    // The runs of this name whose result no server can have forgotten by `time`.
    let remembered = |name, time: Time| {
        let is_spared = move |run: &&&Answer| {
            (data_losses.iter()).all(|loss| *loss.end() < run.asked || *loss.start() > time)
        };
        runs.get(name).into_iter().flatten().filter(is_spared)
    };
    for hold in holds.iter().filter(|hold| hold.is_valid()) {
        // Tokens order the holds, even if the earlier run was slow to return.
        let mut runs = remembered(&hold.name, hold.entered);
        if let Some(run) = runs.find(|run| run.value < hold.token) {
            let detail = format!("{run:?} and then {hold:?}");
            verdict.violations.push((Rule::RunOnce, detail));
        }
    }
    for answer in answers {
        let mut runs = remembered(&answer.name, answer.returned);
        if let Some(run) =
            runs.find(|run| run.returned <= answer.asked && run.value != answer.value)
        {
            let detail = format!("{run:?} and then {answer:?}");
            verdict.violations.push((Rule::RunOnce, detail));
        }
    }
}
