//! Exclusion and token order.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use super::{Rule, Verdict};
use crate::history::{Event, Hold, Mode, Time};
use crate::workload::LEASE;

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

pub fn check(holds: &[Hold], data_losses: &[RangeInclusive<Time>], verdict: &mut Verdict) {
    // A hold that a server has forgotten cannot be renewed, so it ends within a lease.
    let is_excused = |hold: &Hold| {
        (data_losses.iter())
            .any(|loss| (*loss.start()..=*loss.end() + LEASE).contains(&hold.entered))
    };
    for holds in holds.chunk_by(|a, b| a.name == b.name) {
        check_exclusion(holds, is_excused, verdict);
        check_tokens(holds, is_excused, verdict);
    }
}

fn check_exclusion(holds: &[Hold], is_excused: impl Fn(&Hold) -> bool, verdict: &mut Verdict) {
    let mut inside: Vec<&Hold> = Vec::new();
    for hold in holds.iter().filter(|hold| hold.is_valid()) {
        inside.retain(|other| other.until > hold.entered);
        inside.push(hold);
        let permits = |hold: &&Hold| match hold.mode {
            Mode::Permits { count, .. } => count,
            _ => 0,
        };
        let fits = match hold.mode {
            Mode::Permits { total, .. } => inside.iter().map(permits).sum::<u32>() <= total,
            mode => (inside.iter()).all(|other| {
                other.owner == hold.owner || (mode, other.mode) == (Mode::Read, Mode::Read)
            }),
        };
        match (fits, is_excused(hold)) {
            (true, _) => {}
            (false, true) => verdict.excused_overlaps += 1,
            (false, false) => verdict
                .violations
                .push((Rule::Exclusion, format!("{inside:?}"))),
        }
    }
}

/// Under any fault, a token is above those of all holds that began before it was asked for. Where
/// exclusion is promised, a valid hold's token is above those of all earlier holds.
fn check_tokens(holds: &[Hold], is_excused: impl Fn(&Hold) -> bool, verdict: &mut Verdict) {
    let fenced = |hold: &&Hold| !matches!(hold.mode, Mode::Read | Mode::Permits { .. });
    // Each hold's time of entry, and the hold with the greatest token up to then.
    let mut greatest: Vec<(Time, &Hold)> = Vec::new();
    for hold in holds.iter().filter(fenced) {
        let is_latest = hold.is_valid() && !is_excused(hold);
        let before = if is_latest { hold.entered } else { hold.asked };
        let earlier = greatest[..greatest.partition_point(|(entered, _)| *entered < before)].last();
        if let Some((_, earlier)) = earlier.filter(|(_, earlier)| earlier.token >= hold.token) {
            verdict
                .violations
                .push((Rule::TokenOrder, format!("{earlier:?} and then {hold:?}")));
        }
        let top = greatest
            .last()
            .map(|(_, top)| *top)
            .filter(|top| top.token > hold.token);
        greatest.push((hold.entered, top.unwrap_or(hold)));
    }
}
