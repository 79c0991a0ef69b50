//! New, edited and rival calendars, and the records of version 0.2.0.

use super::{DAY, HOUR, after_midnight, runs};
use crate::support::*;

/// A job's calendars on a clock that starts at midnight.
struct Fleet {
    client: Client,
    hour: u32,
}

impl Fleet {
    fn new() -> Self {
        Self {
            client: after_midnight(),
            hour: 0,
        }
    }

    /// Triggers the calendars in each of these hours, and gives the hours that had a run.
    fn trigger(&mut self, calendars: &[&str], hours: impl IntoIterator<Item = u32>) -> Vec<u32> {
        let mut ran = Vec::new();
        for hour in hours {
            (self.client.simulator().unwrap()).advance(HOUR * (hour - self.hour));
            self.hour = hour;
            for calendar in calendars {
                let schedule = match *calendar {
                    "1d" => self.client.schedule("a").every(DAY),
                    cron => self.client.schedule("a").cron(cron, "UTC"),
                };
                ran.extend(runs(&schedule).then_some(hour));
            }
        }
        ran
    }
}

const NIGHTLY: &str = "0 3 * * *";
const AFTERNOON: &str = "0 15 * * *";

#[test]
fn a_first_deploy_waits_for_the_next_match() {
    assert_eq!(Fleet::new().trigger(&[NIGHTLY], 9..60), [27, 51]);
    assert_eq!(Fleet::new().trigger(&["1d"], [9]), [9]);
    for (late, start_within, expected) in
        [(4, None, true), (6, None, false), (50, Some(HOUR), true)]
    {
        let client = after_midnight();
        client
            .simulator()
            .unwrap()
            .advance(HOUR * 3 + secs(late * 60));
        let schedule = client.schedule("a").cron(NIGHTLY, "UTC");
        let schedule = start_within
            .into_iter()
            .fold(schedule, |it, limit| it.start_within(limit));
        assert_eq!(runs(&schedule), expected, "{late} minutes late");
    }
}

#[test]
fn a_fleet_that_was_down_across_the_match_catches_up_even_before_its_first_run() {
    assert_eq!(Fleet::new().trigger(&[NIGHTLY], [3, 33, 34]), [3, 33]);
    assert_eq!(Fleet::new().trigger(&[NIGHTLY], [9, 33, 34]), [33]);
}

#[test]
fn an_edited_expression_waits_for_its_next_match_and_a_respelled_one_catches_up() {
    for (edited, expected) in [
        ("0 5 * * *", [29]),
        ("0 3,5 1-31 * *", [27]),
        (AFTERNOON, [15]),
    ] {
        let mut fleet = Fleet::new();
        assert_eq!(fleet.trigger(&[NIGHTLY], [3]), [3]);
        assert_eq!(fleet.trigger(&[edited], 9..=expected[0]), expected);
    }
    let mut fleet = Fleet::new();
    fleet.trigger(&[NIGHTLY], [3]);
    assert_eq!(fleet.trigger(&["0 0 3 * * ?"], [33]), [33]);
}

#[test]
fn two_calendars_on_one_name_settle_on_one_run_a_day() {
    for crontab_hour in [1, 5] {
        let (mut fleet, mut ran) = (Fleet::new(), Vec::new());
        for hour in 0..24 * 6 {
            ran.extend(fleet.trigger(&[NIGHTLY], [hour]));
            ran.extend(fleet.trigger(&["1d"], (hour % 24 == crontab_hour).then_some(hour)));
        }
        ran.retain(|hour| *hour >= 24);
        assert_eq!(ran, [27, 51, 75, 99, 123]);
    }
}

#[test]
fn a_rolling_change_goes_to_the_new_calendar_and_can_be_rolled_back() {
    for both in [[NIGHTLY, AFTERNOON], [AFTERNOON, NIGHTLY]] {
        let mut fleet = Fleet::new();
        assert_eq!(fleet.trigger(&[NIGHTLY], 0..9), [3]);
        assert_eq!(fleet.trigger(&both, 9..60), [15, 39]);
        assert_eq!(fleet.trigger(&[AFTERNOON], 60..70), [63]);
        assert_eq!(fleet.trigger(&[NIGHTLY], 70..110), [75, 99]);
    }
}

#[test]
fn a_record_of_version_0_2_0_is_neither_repeated_nor_an_excuse_to_skip() -> Result<()> {
    let server = Server::start();
    // The present period began twelve hours ago, give or take one.
    let hour = (server.query::<(u64, u64)>(&["TIME"]).0 / 3600 + 12) % 24;
    let schedule = direct(&server)
        .schedule("a")
        .cron(format!("0 {hour} * * *"), "UTC");
    let start = schedule.run_now(|period, _| Ok::<_, Error>(period.start()))?;
    let key = super::helper_key(&server, ":run:");
    for (period, expected) in [(start, false), (start - DAY, true), (start - HOUR, false)] {
        server.query::<()>(&["FLUSHALL"]);
        server.query::<()>(&["SET", &key, &super::old_record(period, 0, " took=1 ok=1")]);
        assert_eq!(runs(&schedule), expected);
    }
    Ok(())
}
