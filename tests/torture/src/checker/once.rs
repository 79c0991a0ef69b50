//! Once a run has returned its result, the work never starts again and every duplicate gets that result.

use std::collections::HashMap;

use super::residual::Circumstances;
use super::{Rule, Verdict};
use crate::history::{Answer, Event, Hold, Time};

pub fn check(history: &[Event], holds: &[Hold], around: &Circumstances, verdict: &mut Verdict) {
    let mut jobs = HashMap::<_, Vec<_>>::new();
    for event in history {
        if let Event::Answered(answer) = event {
            jobs.entry(&answer.name).or_default().push(answer);
        }
    }
    for (name, answers) in jobs {
        let first = holds.partition_point(|hold| hold.name < *name);
        let holds = holds[first..].iter().take_while(|hold| hold.name == *name);
        check_job(&answers, holds, around, verdict);
    }
}

fn check_job<'a>(
    answers: &[&Answer],
    holds: impl Iterator<Item = &'a Hold>,
    around: &Circumstances,
    verdict: &mut Verdict,
) {
    let runs = || answers.iter().filter(|answer| !answer.replayed);
    // The results of the runs that were set apart, and of those that they repeated.
    let mut rival_results = Vec::new();
    for hold in holds.filter(|hold| hold.is_valid()) {
        // Tokens order the holds, even if the earlier run was slow to return.
        for run in runs().filter(|run| run.value < hold.token) {
            let same = answers.iter().filter(|it| it.value == run.value);
            let knew = |it: &&Answer| {
                (
                    it.worker,
                    if it.replayed { it.returned } else { Time::ZERO },
                )
            };
            let case = around.of_second_run(
                (run.worker, run.asked),
                &Vec::from_iter(same.map(knew)),
                (hold.owner.0, hold.entered),
            );
            rival_results.extend(case.iter().flat_map(|_| [run.value, hold.token]));
            verdict.judge(case, Rule::RunOnce, || format!("{run:?} and then {hold:?}"));
        }
    }
    for answer in answers {
        let differs = |run: &&&Answer| {
            let are_rivals = [run.value, answer.value].map(|it| rival_results.contains(&it));
            run.returned <= answer.asked && run.value != answer.value && are_rivals != [true; 2]
        };
        if let Some(run) = runs().find(differs) {
            verdict.judge(None, Rule::RunOnce, || {
                format!("{run:?} and then {answer:?}")
            });
        }
    }
}
