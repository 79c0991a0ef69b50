//! What cron expressions and time zones mean. `peers::spring` compares six fields with Spring itself.

mod crontab;
pub mod random;

use std::time::UNIX_EPOCH;

use jiff::Timestamp;

use crate::support::*;

/// The seconds of the next matches.
pub fn matches(
    client: &Client,
    expression: &str,
    zone: &str,
    after: i64,
    count: usize,
) -> Result<Vec<i64>> {
    let schedule = client.schedule("a").cron(expression, zone);
    let times = schedule.starts_after(UNIX_EPOCH + secs(after as u64), count)?;
    let second =
        |time: &std::time::SystemTime| time.duration_since(UNIX_EPOCH).unwrap().as_secs() as i64;
    Ok(times.iter().map(second).collect())
}

/// `after` and `expected` are in UTC, and the latter leaves out the year and the seconds.
#[track_caller]
fn check(expression: &str, zone: &str, after: &str, expected: &str) {
    let after = format!("{after}Z")
        .parse::<Timestamp>()
        .unwrap()
        .as_second();
    let count = expected.split(' ').count();
    let times = matches(&Client::in_memory(), expression, zone, after, count).unwrap();
    let text = |time: &i64| Timestamp::from_second(*time).unwrap().to_string()[5..16].to_owned();
    assert_eq!(
        Vec::from_iter(times.iter().map(text)).join(" "),
        expected,
        "{expression} in {zone}"
    );
}

#[test]
fn each_dialect_has_its_own_meaning() {
    // That year starts on a Friday.
    for (expression, expected) in [
        ("0 0 8 1-7 * SAT", "01-02T08:00 02-06T08:00 03-06T08:00"),
        ("0 8 5 * SAT", "01-02T08:00 01-05T08:00 01-09T08:00"),
        ("0 8 */2 * SAT", "01-09T08:00 01-23T08:00 02-13T08:00"),
        ("0 8 1-7 * */7", "01-03T08:00 02-07T08:00"),
        ("0 0 * * */2", "01-02T00:00 01-03T00:00 01-05T00:00"),
        ("0 0 0 * * */2", "01-03T00:00 01-04T00:00 01-06T00:00"),
        ("0 0/5 8-20 * * *", "01-01T08:00 01-01T08:05"),
        (
            "0 0 1 Nov-Mar *",
            "02-01T00:00 03-01T00:00 11-01T00:00 12-01T00:00",
        ),
        (
            "0 0 23-1 * * FRI-MON",
            "01-01T01:00 01-01T23:00 01-02T00:00",
        ),
        ("0 0 0 * * 7-1", "01-03T00:00 01-04T00:00 01-10T00:00"),
        (
            "0 0 0 L-3 * *",
            "01-28T00:00 02-25T00:00 03-28T00:00 04-27T00:00",
        ),
        (
            "0 0 0 L-1,28 * *",
            "01-28T00:00 01-30T00:00 02-27T00:00 02-28T00:00",
        ),
        ("0 0 0 LW * ?", "01-29T00:00 02-26T00:00"),
        ("0 0 0 31W * ?", "01-29T00:00 03-31T00:00"),
        ("0 0 0 ? * FRI#2,SUNL", "01-08T00:00 01-31T00:00"),
        ("*/60 */24 * * *", "01-02T00:00 01-03T00:00"),
        (" 0\t 0 * * sun ", "01-03T00:00"),
        ("@Weekly", "01-03T00:00"),
    ] {
        check(expression, "UTC", "2027-01-01T00:00", expected);
    }
}

#[test]
fn listed_times_come_once_when_the_clocks_change_and_wildcards_follow_the_clock() {
    let (spring, autumn) = ("2027-03-14T05:45", "2027-11-07T04:45");
    for (expression, after, expected) in [
        ("30 1,13 * * *", autumn, "11-07T05:30 11-07T18:30"),
        ("0 30 1,13 * * *", autumn, "11-07T05:30 11-07T18:30"),
        ("30 1-13/12 * * *", autumn, "11-07T05:30 11-07T18:30"),
        ("30 2,14 * * *", spring, "03-14T07:00 03-14T18:30"),
        ("30 * * * *", autumn, "11-07T05:30 11-07T06:30 11-07T07:30"),
        (
            "0 30 0/1 * * *",
            autumn,
            "11-07T05:30 11-07T06:30 11-07T07:30",
        ),
        ("*/30 2 * * *", spring, "03-15T06:00"),
    ] {
        check(expression, "America/New_York", after, expected);
    }
}

#[test]
fn offsets_are_ahead_of_utc_as_in_java() {
    for (zones, expected) in [
        (
            &["UTC", "utc", "GMT", "Z", "Etc/UTC", "+00:00", "GMT-0"][..],
            "01-01T12:00",
        ),
        (
            &["GMT+8", "UTC+08:00", "+08:00", "+0800", " +8 ", "Etc/GMT-8"],
            "01-01T04:00",
        ),
        (&["GMT-3:30", "-03:30"], "01-01T15:30"),
    ] {
        (zones.iter()).for_each(|zone| check("0 12 * * *", zone, "2027-01-01T00:00", expected));
    }
}

#[test]
fn what_is_unclear_is_refused_with_its_field_and_the_clear_spelling() {
    let client = Client::in_memory();
    for (expression, words) in [
        (
            "*/90 * * * *",
            "minute field steps past the field's 60 values; for a fixed interval use `every`",
        ),
        ("0 0 0/36 * * *", "hour field steps past"),
        ("0 0 * * */14", "day-of-week field steps past"),
        ("0/5 * * * *", "write 0-59/5"),
        ("0 22-4/2 * * *", "list the values"),
        ("0 0 0 * * SUN-SUN", "write SUN or *"),
        ("0 0 0 * * SUN/2", "write SUN or 0-6/2"),
        ("0 0 8 ? * 2-6 *", r#""0 0 8 ? * MON-FRI""#),
        ("0 0 8 ? * 6#3 2030", r#""0 0 8 ? * FRI#3""#),
        ("60 * * * * *", "second field"),
        ("61 * * * *", "minute field"),
        ("0 24 * * *", "hour field"),
        ("0 0 0 * *", "day-of-month field"),
        ("0 0 0 L-30 * *", "day-of-month field"),
        ("0 0 * MON *", "month field"),
        ("0 0 * * 8", "day-of-week field"),
        ("0 0 * * 1,", "day-of-week field"),
        ("*/0 * * * *", "minute field"),
        ("0 0 30 2 *", "no date matches"),
        ("0 0 0 L-1 * MON#1", "no date matches"),
        ("@reboot", "nicknames"),
        ("* * * *", "five fields"),
        ("", "five fields"),
    ] {
        fails(matches(&client, expression, "UTC", 0, 0), Invalid, words);
    }
    for zone in ["Berlin", "", "GMT+", "+99", "+é", "UTC+8x"] {
        fails(
            matches(&client, "@daily", zone, 0, 0),
            Invalid,
            "no time zone",
        );
    }
}

#[test]
fn no_text_panics_or_reaches_a_message_raw() {
    const PIECES: [&str; 18] = [
        "*", "/", "-", ",", "L", "W", "#", "?", "+", "0", "7", "31", "65535", "SUN", "é", "\x1b",
        "@", "L-",
    ];
    let (client, mut rng) = (Client::in_memory(), fastrand::Rng::with_seed(1));
    for _ in 0..3000 {
        let mut fields = vec![String::from("*"); rng.usize(5..8)];
        let index = rng.usize(..fields.len());
        fields[index] = (0..rng.usize(1..5))
            .map(|_| PIECES[rng.usize(..18)])
            .collect();
        if let Err(error) = matches(&client, &fields.join(" "), "UTC", 1_800_000_000, 1) {
            assert!(
                error.kind() == Invalid && !error.to_string().contains('\x1b'),
                "{error:?}"
            );
        }
    }
}
