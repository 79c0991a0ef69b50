//! Panics, crashes, wrong clocks, daylight saving, outages and late requests.

use std::panic::resume_unwind;

use fixture::contains;
use leasehold::RunState;
use log::Level::Warn;

use super::{DAY, HOUR, after_midnight, helper_key, old_record, runs};
use crate::support::logs::Logs;
use crate::support::process::alone;
use crate::support::*;

const YEAR: Duration = secs(365 * 24 * 3600);

#[test]
fn a_panic_is_a_failed_run_and_the_loop_goes_on() -> Result<()> {
    let (client, cancel, mut before) = (after_midnight(), Cancel::new(), Vec::new());
    let schedule = client.schedule("a").every(ms(50)).cancel_on(&cancel);
    schedule.run(|period, _| -> Result<()> {
        before.push(period.start());
        if before.len() == 3 {
            cancel.cancel();
        }
        resume_unwind(Box::new(()))
    })?;
    assert_eq!(
        (before.len(), schedule.last_run()?.unwrap().state()),
        (3, RunState::Failed)
    );
    Ok(())
}

#[test]
fn runs_go_on_with_a_warning_after_a_run_on_a_clock_that_was_far_ahead() {
    alone(|| {
        let (server, logs) = (Server::start(), Logs::capture());
        let schedule = || direct(&server).schedule("a").every(YEAR);
        let start = schedule()
            .run_now(|period, _| Ok::<_, Error>(period.start()))
            .unwrap();
        let key = helper_key(&server, ":run:");
        // With two skipped, the run before it was for the present period. A run for the next period
        // costs no run, and so stands.
        for (ahead, skipped, expected) in [(3, 0, true), (3, 5, true), (3, 2, false), (1, 0, false)]
        {
            let record = old_record(start + YEAR * ahead, skipped, " took=1 ok=1");
            server.query::<()>(&["SET", &key, &record]);
            let schedule = schedule();
            assert_eq!(
                (runs(&schedule), runs(&schedule)),
                (expected, false),
                "{record}"
            );
        }
        assert_eq!(logs.count(Warn, "clock has gone back"), 4);
    });
}

#[test]
fn the_next_machine_to_see_a_crashed_run_warns_once() {
    alone(|| {
        let (server, logs) = (Server::start(), Logs::capture());
        let schedule = || direct(&server).schedule("a").every(YEAR);
        let start = schedule().run_if_due(|period, _| {
            assert!(!elsewhere(|| runs(&schedule())));
            Ok::<_, Error>(period.start())
        });
        assert_eq!(logs.count(Warn, "abandoned"), 0);
        let record = old_record(start.unwrap().unwrap(), 0, "");
        server.query::<()>(&["SET", &helper_key(&server, ":run:"), &record]);
        assert!(!runs(&schedule()) && !runs(&schedule()));
        assert_eq!(
            logs.count(Warn, "on web-1 pid 42 thread 7, was abandoned"),
            1
        );
    });
}

#[test]
fn a_trigger_at_a_local_time_runs_every_time_through_daylight_saving() -> Result<()> {
    for length in [HOUR * 12, DAY] {
        let client = after_midnight();
        let (simulator, schedule) = (client.simulator()?, client.schedule("a").every(length));
        simulator.advance(HOUR / 2);
        let mut next = None;
        for turn in 0..12 {
            let period = schedule.run_if_due(|period, _| Ok::<_, Error>(period.clone()))?;
            let period = period.unwrap_or_else(|| panic!("trigger {turn} had no run"));
            assert!(
                next.replace(period.end())
                    .is_none_or(|it| it == period.start())
            );
            assert!(!runs(&schedule));
            simulator.advance(match turn {
                2 => length - HOUR,
                8 => length + HOUR,
                _ => length,
            });
        }
    }
    Ok(())
}

#[test]
fn hourly_triggers_never_run_a_day_early() -> Result<()> {
    let client = after_midnight();
    let (simulator, schedule) = (client.simulator()?, client.schedule("a").every(DAY));
    for hour in 0..72 {
        assert_eq!(runs(&schedule), hour % 24 == 0, "hour {hour}");
        simulator.advance(HOUR);
    }
    Ok(())
}

#[test]
fn a_trigger_waits_through_an_outage_for_as_long_as_it_may() -> Result<()> {
    let (client, cancel) = (after_midnight(), Cancel::new());
    let (schedule, outage) = (
        client.schedule("a").every(DAY),
        client.simulator()?.outage(),
    );
    let trigger = |schedule: leasehold::Schedule| {
        task(move || schedule.run_if_due(|_, _| Ok::<_, Error>(())))
    };
    for limit in [Duration::ZERO, ms(50)] {
        let outcome = within(SLACK, || trigger(schedule.clone().wait(limit)).join());
        assert_eq!(kind(outcome), Unavailable);
    }
    let (cancelled, waiting) = (
        trigger(schedule.clone().cancel_on(&cancel)),
        trigger(schedule),
    );
    waiting.stays_blocked_for(ms(200));
    cancel.cancel();
    assert_eq!(kind(cancelled.join()), Cancelled);
    drop(outage);
    assert_eq!(waiting.join()?, Some(()));
    Ok(())
}

#[test]
fn a_trigger_waits_for_a_busy_lock_only_if_it_is_told_to() -> Result<()> {
    let client = after_midnight();
    let (schedule, rival) = (
        client.schedule("a").every(DAY),
        client.simulator()?.rival("a")?,
    );
    assert!(!runs(&schedule) && !runs(&schedule.clone().wait(ms(20))));
    let waiting = task(move || runs(&schedule.wait(Duration::MAX))).blocked();
    drop(rival);
    assert!(waiting.join());
    Ok(())
}

#[test]
fn a_pause_ends_by_itself_only_if_it_was_given_an_end() -> Result<()> {
    let client = after_midnight();
    let (simulator, schedule) = (client.simulator()?, client.schedule("a").every(DAY));
    schedule.pause()?;
    simulator.advance(YEAR * 10);
    assert!(!runs(&schedule));
    schedule.pause_for(HOUR * 30)?;
    let until = schedule.paused()?.unwrap().until().unwrap();
    assert_eq!(schedule.next_runs(1)?, schedule.starts_after(until, 1)?);
    simulator.advance(HOUR * 29);
    assert!(!runs(&schedule));
    simulator.advance(HOUR);
    assert!(runs(&schedule) && schedule.paused()?.is_none());
    fails(schedule.pause_for(Duration::ZERO), Invalid, "the pause");
    fails(schedule.next_runs(usize::MAX), Invalid, "count");
    Ok(())
}

#[test]
fn only_a_pause_with_no_end_never_expires_and_a_full_server_takes_one() -> Result<()> {
    let server = Server::start();
    let schedule = direct(&server).schedule("a").every(YEAR);
    let lasting = || {
        server
            .keys()
            .iter()
            .filter(|key| server.query::<i64>(&["PTTL", key]) == -1)
            .count()
    };
    assert!(runs(&schedule));
    server.query::<()>(&["CONFIG", "SET", "maxmemory", "1"]);
    schedule.pause_for(HOUR)?;
    assert_eq!(lasting(), 0);
    schedule.pause()?;
    assert_eq!(lasting(), 1);
    assert!(schedule.resume()?);
    assert_eq!(lasting(), 0);
    Ok(())
}

#[test]
fn a_late_copy_of_a_pause_does_not_undo_the_resume() -> Result<()> {
    let server = Server::start();
    let schedule = proxied(&server, |it| it.request_timeout(SLACK)).schedule("a");
    let operator = direct(&server).schedule("a");
    operator.pause_for(HOUR)?;
    let late = server
        .proxy()
        .on(contains("label=late"), Action::HoldRequest);
    let pausing = task(move || schedule.label("late").pause());
    late.wait();
    // Whether it gives up or sends another copy, the first is still on its way.
    let _ = pausing.join();
    assert!(operator.resume()?);
    late.release();
    late.wait_for_reply();
    assert!(operator.paused()?.is_none());
    Ok(())
}

#[test]
fn reset_removes_a_damaged_record_and_retry_leaves_a_period_that_is_over() -> Result<()> {
    let server = Server::start();
    let schedule = direct(&server).schedule("a").every(YEAR);
    assert!(runs(&schedule));
    server.query::<()>(&["SET", &helper_key(&server, ":run:"), "junk"]);
    fails(schedule.last_run(), Unsupported, "damaged");
    assert!(schedule.reset()? && runs(&schedule));

    let client = after_midnight();
    let schedule = client.schedule("a").every(DAY);
    assert_eq!(
        kind(schedule.run_now(|_, _| Err::<(), _>(Error::new(Denied, "")))),
        Denied
    );
    client.simulator()?.advance(DAY);
    assert!(!schedule.retry()?);
    Ok(())
}

#[test]
fn a_late_copy_of_a_runs_record_does_not_undo_a_reset_by_the_next_thread() -> Result<()> {
    use std::io::{Read, Write};

    let server = Server::start();
    let client = proxied(&server, |it| it.turn(secs(1)).request_timeout(PATIENCE));
    let schedule = client.schedule("a").every(YEAR).wait(PATIENCE);
    schedule.reset()?;
    let (keep, late) = crossbeam_channel::unbounded();
    let is_record = move |it: &[u8]| contains("attempt=")(it) && keep.send(it.to_vec()).is_ok();
    let record = server.proxy().on(is_record, Action::HoldReply);
    let (runner, operator) = (schedule.clone(), schedule.clone());
    let running = task(move || runner.run_now(|_, _| Ok::<_, Error>(())));
    record.wait();
    let resetting = task(move || operator.reset().map(drop)).blocked();
    // A third thread keeps the grant, if it is passed on, until the copy has landed.
    let (lock, port) = (client.mutex("a"), server.port());
    let landing = task(move || {
        lock.lock()?.run(|_| {
            let mut stream = std::net::TcpStream::connect(("127.0.0.1", port)).unwrap();
            stream.write_all(&late.recv().unwrap()).unwrap();
            stream.read_exact(&mut [0]).unwrap();
            Result::Ok(())
        })
    });
    let landing = landing.blocked();
    record.release();
    running.join().and(resetting.join()).and(landing.join())?;
    assert!(schedule.last_run()?.is_none());
    Ok(())
}
