//! Six fields against Spring's own `CronExpression`.

use std::path::Path;
use std::process::Command;

use fastrand::Rng;
use fixture::Child;
use jiff::Timestamp;
use jiff::tz::{AmbiguousOffset, TimeZone};

use crate::calendars::matches;
use crate::calendars::random::{DAYS, MONTHS, date_field, field, place_and_time};
use crate::support::*;

const COUNT: usize = 20;

struct Spring(Child);

impl Spring {
    fn start() -> Self {
        let built = Path::new(env!("CARGO_MANIFEST_DIR")).join("target/peers");
        assert!(built.exists(), "run scripts/build-peers first");
        let classes = format!("{0}:{0}/*", built.join("redisson-4.8.0").display());
        let mut java = Command::new(built.join("bin/java"));
        Self(Child::spawn(java.args(["-cp", &classes, "SpringCron"])))
    }

    fn matches(&self, expression: &str, zone: &str, after: i64, count: usize) -> Option<Vec<i64>> {
        self.0.send(&format!("{expression}|{zone}|{after}|{count}"));
        let line = self.0.line();
        let times = line.strip_prefix("times")?.split_whitespace();
        Some(times.map(|time| time.parse().unwrap()).collect())
    }
}

/// `nW` stops at 27, as a later one can leave its month in Spring.
fn fields(rng: &mut Rng) -> [String; 6] {
    let mut fields = [
        if rng.u8(..4) > 0 {
            "0".into()
        } else {
            field(rng, 0, 59, &[]).0
        },
        field(rng, 0, 59, &[]).0,
        field(rng, 0, 23, &[]).0,
        date_field(rng, 1, 31, &[]).0,
        date_field(rng, 1, 12, MONTHS).0,
        date_field(rng, 0, 7, DAYS).0,
    ];
    let (day, weekday, step) = (rng.u8(1..28), rng.u8(0..8), rng.u8(1..6));
    let (index, text) = match rng.u8(..30) {
        0 => (3, "L".into()),
        1 => (3, "LW".into()),
        2 => (3, format!("L-{day}")),
        3 => (3, format!("L-{day},{},L", rng.u8(1..32))),
        4 => (3, format!("{day}W")),
        5 => (3, format!("{day}/{step}")),
        6 => (3 + 2 * rng.usize(..2), "?".into()),
        7 => (5, format!("{weekday}L")),
        8 => (5, format!("{weekday}#{step}")),
        9 => (5, format!("{}#{step}", DAYS[usize::from(weekday % 7)])),
        10 => (5, format!("{}/{step}", weekday % 7)),
        11 => (5, format!("{}-SUN", DAYS[rng.usize(1..7)])),
        12 => (5, format!("7-{step}")),
        13 => (4, format!("{}/{step}", MONTHS[rng.usize(..12)])),
        14..17 => (rng.usize(..3), format!("{}/{step}", day % 4)),
        _ => return fields,
    };
    fields[index] = text;
    fields
}

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

/// The instants of a time on the wall clock. A listed time comes once, as in a crontab.
fn instants(zone: &TimeZone, wall: i64, is_listed: bool) -> Vec<i64> {
    let by = |offset: jiff::tz::Offset| wall - i64::from(offset.seconds());
    match zone
        .to_ambiguous_timestamp(TimeZone::UTC.to_datetime(at(wall)))
        .offset()
    {
        AmbiguousOffset::Unambiguous { offset } => vec![by(offset)],
        AmbiguousOffset::Fold { before, .. } if is_listed => vec![by(before)],
        AmbiguousOffset::Fold { before, after } => vec![by(before), by(after)],
        AmbiguousOffset::Gap { after, .. } if is_listed => {
            vec![
                zone.following(at(by(after)))
                    .next()
                    .unwrap()
                    .timestamp()
                    .as_second(),
            ]
        }
        AmbiguousOffset::Gap { .. } => vec![],
    }
}

#[test]
#[ignore = "needs a JDK: run scripts/test --all"]
fn six_fields_match_when_spring_does() {
    let (spring, client, mut rng) = (Spring::start(), Client::in_memory(), Rng::with_seed(1));
    let (mut same, mut by_our_rule, mut never) = (0, 0, 0);
    for _ in 0..3000 {
        let (fields, (name, zone, after)) = (fields(&mut rng), place_and_time(&mut rng));
        let expression = fields.join(" ");
        let case = format!("{expression} in {name} after {}", at(after));
        let theirs = spring
            .matches(&expression, name, after, COUNT)
            .expect(&case);
        let Ok(ours) = matches(&client, &expression, name, after, COUNT) else {
            assert!(theirs.is_empty(), "{case}");
            never += 1;
            continue;
        };
        // Databases differ about the distant future, in which Spring also gives up its search.
        let near = |times: Vec<i64>| {
            Vec::from_iter(times.into_iter().filter(|it| *it < after + 1461 * 86_400))
        };
        let (ours, theirs) = (near(ours), near(theirs));
        if ours == theirs {
            same += 1;
            continue;
        }

        // The first difference must come with a change of the clocks. Ours must then be the times that
        // Spring finds on a wall clock that never changes, placed by our rule.
        let index = (0..)
            .find(|index| ours.get(*index) != theirs.get(*index))
            .unwrap();
        let agreed = index.checked_sub(1).map_or(after, |it| ours[it]);
        let differs = *ours
            .get(index)
            .into_iter()
            .chain(theirs.get(index))
            .max()
            .unwrap();
        let change = zone
            .following(at(agreed - 3600))
            .next()
            .expect(&case)
            .timestamp()
            .as_second();
        assert!(change <= differs, "{case}: {ours:?} and {theirs:?}");
        let is_open = |it: &String| it.starts_with('*') || (it.contains('/') && !it.contains('-'));
        let (is_listed, mut expected) = (!fields[..3].iter().any(is_open), Vec::new());
        let wall = |time: i64| time + i64::from(zone.to_offset(at(time)).seconds());
        let (mut from, last) = (wall(after) - 3601, *ours.last().expect(&case));
        while from < wall(last) + 3600 {
            let times = spring.matches(&expression, "UTC", from, 100).unwrap();
            from = *times.last().expect(&case);
            expected.extend(
                times
                    .iter()
                    .flat_map(|time| instants(&zone, *time, is_listed)),
            );
        }
        expected.retain(|time| (after + 1..=last).contains(time));
        expected.sort();
        expected.dedup();
        assert_eq!(ours, expected, "{case}");
        by_our_rule += 1;
    }
    println!("{same} the same, {by_our_rule} by our rule for clock changes, {never} with no match");
    assert!(same > 2500 && by_our_rule > 0);
}

#[test]
#[ignore = "needs a JDK: run scripts/test --all"]
fn the_deliberate_differences_are_differences() {
    let (spring, client) = (Spring::start(), Client::in_memory());
    // 1 January 2027, and how many days later each finds its first match.
    let after = 1_798_761_600;
    for (expression, theirs, ours) in [
        ("0 0 0 1 NOV-MAR *", None, Some(31)),
        ("0 0 0 31W * *", Some(89), Some(28)),
        ("0 0 0 */40 * *", Some(31), None),
        ("0 0 0 * * SUN-SUN", Some(1), None),
        ("0 0 0 * * SUN/2", Some(2), None),
        ("0 0 0 L-28 * *", Some(2), None),
    ] {
        let days = |times: Vec<i64>| (times[0] - after) / 86_400;
        assert_eq!(
            spring.matches(expression, "UTC", after, 1).map(days),
            theirs,
            "{expression}"
        );
        assert_eq!(
            matches(&client, expression, "UTC", after, 1).ok().map(days),
            ours,
            "{expression}"
        );
    }
    for zone in ["GMT+8", "+08:00", "UTC-03:30", "Z"] {
        let ours = matches(&client, "0 0 0 * * *", zone, after, 1).ok();
        assert_eq!(
            ours,
            spring.matches("0 0 0 * * *", zone, after, 1),
            "{zone}"
        );
    }
}
