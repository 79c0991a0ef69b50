//! A steady holder that can reach the server keeps its lock.

use super::residual::Circumstances;
use super::{Rule, Verdict};
use crate::history::{Event, Hold};

pub fn check(history: &[Event], holds: &[Hold], around: &Circumstances, verdict: &mut Verdict) {
    for event in history {
        let &Event::Lost { id, promised, at } = event else {
            continue;
        };
        let hold = holds.iter().find(|hold| hold.id == id).unwrap();
        let detail = || format!("{hold:?} and then {event:?}");
        if at < promised {
            verdict.judge(around.of_lost_key(hold, at), Rule::Retention, detail);
        } else if around.could_renew(hold, promised) {
            verdict.judge(None, Rule::Retention, detail);
        }
    }
}
