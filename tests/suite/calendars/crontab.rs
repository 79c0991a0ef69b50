//! Five fields against a model of the Vixie cron daemon, which wakes each minute and reads the wall clock.

use std::collections::BTreeSet;

use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::matches;
use super::random::{DAYS, MONTHS, date_field, field, place_and_time};
use crate::support::*;

/// The minute, hour, day of the month, month and day of the week.
struct Entry([(String, BTreeSet<u8>); 5]);

impl Entry {
    fn has_star(&self, index: usize) -> bool {
        self.0[index].0.starts_with('*')
    }

    /// `minute` counts from 1970 on the wall clock.
    fn matches(&self, minute: i64) -> bool {
        let time = TimeZone::UTC.to_datetime(Timestamp::from_second(minute * 60).unwrap());
        let has = |index: usize, value: i8| self.0[index].1.contains(&(value as u8));
        let (day, weekday) = (has(2, time.day()), time.weekday().to_sunday_zero_offset());
        let weekday = has(4, weekday) || (weekday == 0 && has(4, 7));
        let date = if self.has_star(2) || self.has_star(4) {
            day && weekday
        } else {
            day || weekday
        };
        has(0, time.minute()) && has(1, time.hour()) && has(3, time.month()) && date
    }

    /// The seconds at which the daemon starts the job. It makes up a fixed-time job for each minute that
    /// the clock skips, and holds one back until the clock has passed the latest minute that it has seen.
    fn starts(&self, zone: &TimeZone, minutes: std::ops::Range<i64>) -> Vec<i64> {
        let wall = |minute: i64| {
            let offset = zone.to_offset(Timestamp::from_second(minute * 60).unwrap());
            minute + i64::from(offset.seconds()) / 60
        };
        let mut latest = wall(minutes.start - 1);
        let starts = minutes.filter(|minute| {
            let (now, unseen) = (wall(*minute), latest + 1);
            latest = latest.max(now);
            if self.has_star(0) || self.has_star(1) {
                self.matches(now)
            } else {
                (unseen..=now).any(|minute| self.matches(minute))
            }
        });
        starts.map(|minute| minute * 60).collect()
    }
}

#[test]
#[ignore = "slow: run scripts/test --all"]
fn five_fields_run_when_the_daemon_would() -> Result<()> {
    let (client, mut rng, mut compared) = (Client::in_memory(), fastrand::Rng::with_seed(1), 0);
    for case in 0..500 {
        let entry = Entry([
            field(&mut rng, 0, 59, &[]),
            field(&mut rng, 0, 23, &[]),
            date_field(&mut rng, 1, 31, &[]),
            date_field(&mut rng, 1, 12, MONTHS),
            date_field(&mut rng, 0, 7, DAYS),
        ]);
        let expression = entry.0.each_ref().map(|field| &*field.0).join(" ");
        let (name, zone, after) = place_and_time(&mut rng);
        let end = after / 60 + if case % 20 == 0 { 14 * 1440 } else { 1440 };
        // The daemon has been up since before any change of the clocks.
        let mut expected = entry.starts(&zone, after / 60 - 120..end);
        expected.retain(|time| *time > after);
        let is_cut = expected.len() > 100;
        expected.truncate(100);
        let mut ours = matches(
            &client,
            &expression,
            name,
            after,
            expected.len() + usize::from(!is_cut),
        )?;
        ours.retain(|time| *time < end * 60);
        assert_eq!(ours, expected, "{expression} in {name} after {after}");
        compared += expected.len();
    }
    println!("{compared} times compared");
    assert!(compared > 10_000);
    Ok(())
}
