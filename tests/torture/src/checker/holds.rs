//! Exclusion and token order.

use std::collections::HashMap;

use super::residual::Circumstances;
use super::{Rule, Verdict};
use crate::history::{Event, Hold, Mode, Time};

/// Every hold with the true end of its validity, by name and then by time of entry.
pub fn collect(history: &[Event]) -> Vec<Hold> {
    let mut holds = HashMap::new();
    for event in history {
        match event {
            Event::Entered(hold) => drop(holds.insert(hold.id, hold.clone())),
            Event::Renewed { id, until } | Event::Left { id, until } => {
                holds.get_mut(id).unwrap().until = *until
            }
            _ => {}
        }
    }
    let mut holds: Vec<_> = holds.into_values().collect();
    holds.sort_by(|a, b| (&a.name, a.entered).cmp(&(&b.name, b.entered)));
    holds
}

pub fn check(holds: &[Hold], around: &Circumstances, verdict: &mut Verdict) {
    for holds in holds.chunk_by(|a, b| a.name == b.name) {
        check_exclusion(holds, around, verdict);
        check_tokens(holds, around, verdict);
    }
}

fn check_exclusion(holds: &[Hold], around: &Circumstances, verdict: &mut Verdict) {
    let mut inside: Vec<&Hold> = Vec::new();
    for hold in holds.iter().filter(|hold| hold.is_valid()) {
        inside.retain(|other| other.until > hold.entered);
        inside.push(hold);
        if !fits(hold, &inside) {
            // A worker that was paused can enter after one whose grant came later.
            let case = |other: &Hold| match other.token < hold.token {
                true => around.of_overlap(other, hold),
                false => (around.of_overlap(other, hold)).or(around.of_overlap(hold, other)),
            };
            let others = || inside.iter().filter(|other| other.id != hold.id);
            let rest = others().filter(|other| case(other).is_none());
            let rest = Vec::from_iter(rest.copied().chain([hold]));
            let case = others()
                .find_map(|it| case(it))
                .filter(|_| fits(hold, &rest));
            verdict.judge(case, Rule::Exclusion, || format!("{inside:?}"));
        }
    }
}

/// Whether the last to enter may be beside all that are `inside`, which include it.
fn fits(hold: &Hold, inside: &[&Hold]) -> bool {
    let permits = |hold: &&Hold| match hold.mode {
        Mode::Permits { count, .. } => count,
        _ => 0,
    };
    match hold.mode {
        Mode::Permits { total, .. } => inside.iter().map(permits).sum::<u32>() <= total,
        mode => (inside.iter()).all(|other| {
            other.owner == hold.owner || (mode, other.mode) == (Mode::Read, Mode::Read)
        }),
    }
}

/// Under any fault, a token is above those of all holds that began before it was asked for. A valid
/// hold's token is above those of all earlier holds, unless one was its second holder.
fn check_tokens(holds: &[Hold], around: &Circumstances, verdict: &mut Verdict) {
    let fenced = |hold: &&Hold| !matches!(hold.mode, Mode::Read | Mode::Permits { .. });
    // Each hold's time of entry, and the hold with the greatest token up to then.
    let mut greatest: Vec<(Time, &Hold)> = Vec::new();
    for hold in holds.iter().filter(fenced) {
        let before = |time| {
            let earlier = greatest[..greatest.partition_point(|(at, _)| *at < time)].last();
            (earlier.map(|(_, it)| *it)).filter(|earlier| earlier.token >= hold.token)
        };
        let detail = |earlier| move || format!("{earlier:?} and then {hold:?}");
        if let Some(earlier) = before(hold.asked) {
            verdict.judge(None, Rule::TokenOrder, detail(earlier));
        } else if let Some(earlier) = before(hold.entered).filter(|_| hold.is_valid()) {
            let case = around.of_overlap(hold, earlier);
            verdict.judge(case, Rule::TokenOrder, detail(earlier));
        }
        let top = greatest
            .last()
            .map(|(_, top)| *top)
            .filter(|top| top.token > hold.token);
        greatest.push((hold.entered, top.unwrap_or(hold)));
    }
}
