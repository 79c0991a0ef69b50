//! Seeded expressions, zones and times for the comparisons.

use std::collections::BTreeSet;

use fastrand::Rng;
use jiff::Timestamp;
use jiff::tz::TimeZone;

pub const MONTHS: &[&str] = &[
    "Jan", "FEB", "mar", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC",
];
pub const DAYS: &[&str] = &["SUN", "Mon", "tue", "WED", "THU", "FRI", "SAT"];

/// Santiago's clocks change at midnight, and Lord Howe's by half an hour.
const ZONES: [&str; 8] = [
    "UTC",
    "Asia/Kolkata",
    "Europe/Berlin",
    "Europe/London",
    "America/New_York",
    "America/Santiago",
    "Australia/Sydney",
    "Australia/Lord_Howe",
];

/// A zone, and a second that is often just before its clocks change. Every database agrees on these years.
pub fn place_and_time(rng: &mut Rng) -> (&'static str, TimeZone, i64) {
    let name = ZONES[rng.usize(..ZONES.len())];
    let (zone, time) = (
        TimeZone::get(name).unwrap(),
        rng.i64(1_680_000_000..1_780_000_000),
    );
    let change = zone.following(Timestamp::from_second(time).unwrap()).next();
    let time = match change.filter(|_| rng.u8(..4) > 0) {
        Some(change) => change.timestamp().as_second() - rng.i64(-1800..4 * 3600),
        None => time,
    };
    (name, zone, time)
}

/// A field's text, and the values that it stands for. `names` start at `least`.
pub fn field(rng: &mut Rng, least: u8, greatest: u8, names: &[&str]) -> (String, BTreeSet<u8>) {
    let (mut items, mut values) = (Vec::new(), BTreeSet::new());
    for _ in 0..rng.usize(1..4).min(rng.usize(1..4)) {
        // Clocks change in the small hours.
        let most = if greatest == 23 && rng.bool() {
            3
        } else {
            greatest
        };
        let (low, step) = (rng.u8(least..=most), rng.u8(1..=greatest / 2));
        let high = rng.u8(low..=greatest);
        let [from, to] = [low, high].map(|value| match names.get(usize::from(value - least)) {
            Some(name) if rng.bool() && high > 0 => name.to_string(),
            _ => value.to_string(),
        });
        let (text, range, step) = match rng.u8(..7) {
            0 => ("*".into(), least..=greatest, 1),
            1 => (format!("*/{step}"), least..=greatest, step),
            2 if low < high => (format!("{from}-{to}"), low..=high, 1),
            3 if low < high => (format!("{from}-{to}/{step}"), low..=high, step),
            _ => (from, low..=low, 1),
        };
        items.push(text);
        values.extend(range.step_by(step.into()));
    }
    (items.join(","), values)
}

/// Like [`field`], but `*` more often than not, so that the day on which the clocks change matches.
pub fn date_field(
    rng: &mut Rng,
    least: u8,
    greatest: u8,
    names: &[&str],
) -> (String, BTreeSet<u8>) {
    match rng.u8(..5) {
        0..3 => ("*".into(), (least..=greatest).collect()),
        _ => field(rng, least, greatest, names),
    }
}
