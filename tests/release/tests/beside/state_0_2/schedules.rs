//! Each period is run once between the builds, and each reads the other's last run.

use fixture::{Server, eventually};
use serde_json::{Value, json};

use crate::locks::{LABEL, yearly};
use crate::peer::{KEY_PREFIX, Peer, both_ways, with};

fn number(value: &Value) -> u64 {
    (value.as_u64()).unwrap_or_else(|| panic!("{value} is no number"))
}

fn now_ms(server: &Server) -> u64 {
    let (seconds, micros) = server.query::<(u64, u64)>(&["TIME"]);
    seconds * 1000 + micros / 1000
}

/// Starts the run that is due, and gives its period. The run lasts until the peer's release.
#[track_caller]
fn begin(peer: &Peer, schedule: &Value) -> Value {
    let period = peer.ask("run_if_due", schedule);
    assert!(period.is_object(), "no run of {schedule} was due");
    period
}

#[track_caller]
fn assert_not_due(peer: &Peer, schedule: &Value) {
    assert_eq!(peer.ask("run_if_due", schedule), Value::Null);
}

/// Asserts that both peers read the same last run, and that it is the runner's run of `period`.
#[track_caller]
fn assert_last_run([runner, reader]: [&Peer; 2], period: &Value, state: &str) {
    let seen = reader.ask("last_run", &yearly());
    assert_eq!(seen, runner.ask("last_run", &yearly()));
    for field in ["start_ms", "attempt", "skipped"] {
        assert_eq!(seen[field], period[field], "{field} of {seen}");
    }
    assert_eq!(seen["state"], state, "{seen}");
    assert_eq!(seen["pid"], runner.process.id(), "{seen}");
    assert_eq!(seen["label"], LABEL, "{seen}");
    assert_eq!(seen["took_ms"].is_u64(), state != "Running", "{seen}");
    assert!(number(&seen["started_ms"]) >= number(&period["start_ms"]));
}

fn retrying(retries: u32) -> Value {
    with(&yearly(), json!({ "retries": retries }))
}

#[test]
fn a_period_that_is_running_or_has_succeeded_is_not_run_again() {
    both_ways(|_, first, second| {
        assert_eq!(second.ask("last_run", &yearly()), Value::Null);
        let period = begin(first, &yearly());
        assert_last_run([first, second], &period, "Running");
        assert_not_due(second, &retrying(5));
        first.release();
        assert_last_run([first, second], &period, "Succeeded");
        assert_not_due(second, &retrying(5));
    });
}

#[test]
fn attempts_at_a_failed_period_add_up() {
    both_ways(|_, first, second| {
        let mut token = 0;
        for (retries, peers) in (0..).zip([[first, second], [second, first], [first, second]]) {
            let [runner, other] = peers;
            let period = begin(runner, &with(&retrying(retries), json!({ "fails": true })));
            assert_eq!(period["attempt"], retries + 1);
            assert!(number(&period["token"]) > token);
            token = number(&period["token"]);
            runner.release();
            assert_last_run(peers, &period, "Failed");
            assert_not_due(other, &retrying(retries));
        }
        let period = begin(second, &retrying(3));
        second.release();
        assert_last_run([second, first], &period, "Succeeded");
        assert_not_due(first, &retrying(5));
    });
}

#[test]
fn a_run_that_crashed_is_abandoned_and_has_used_its_attempt() {
    both_ways(|server, first, second| {
        let period = begin(first, &yearly());
        let running = first.ask("last_run", &yearly());
        first.process.kill();
        // This stands for the end of its lease.
        assert!(server.query::<bool>(&["DEL", &format!("{KEY_PREFIX}report")]));
        let abandoned = with(&running, json!({ "state": "Abandoned" }));
        assert_eq!(second.ask("last_run", &yearly()), abandoned);
        assert_not_due(second, &yearly());
        let retry = begin(second, &retrying(1));
        assert_eq!(retry["start_ms"], period["start_ms"]);
        assert_eq!(retry["attempt"], 2);
    });
}

/// The builds take turns at a calendar whose periods are `length` ms long. Each asks as soon as the
/// other's run has ended, except that two periods pass before each of the last two runs.
fn take_turns(calendar: Value, length: u64) {
    let schedule = with(&calendar, json!({ "name": "report", "label": LABEL }));
    both_ways(|server, first, second| {
        let mut last = None;
        for (turn, pause) in [0, 0, 0, 2, 2].into_iter().enumerate() {
            let mut peers = [first, second];
            peers.rotate_left(turn % 2);
            if let Some(last) = last.filter(|_| pause > 0) {
                eventually("periods to pass", || {
                    now_ms(server) >= last + (pause + 1) * length
                });
            }
            let mut period = Value::Null;
            eventually("a period to be due", || {
                period = peers[0].ask("run_if_due", &schedule);
                period.is_object()
            });
            peers[0].release();
            let start = number(&period["start_ms"]);
            assert_eq!(start % length, 0, "{period}");
            assert_eq!(period["end_ms"], start + length);
            assert_eq!(period["attempt"], 1);
            if let Some(last) = last {
                assert!(start > last, "{period} came after the run for {last}");
                assert_eq!(period["skipped"], (start - last) / length - 1);
            }
            assert_last_run(peers, &period, "Succeeded");
            last = Some(start);
        }
    });
}

#[test]
fn each_period_of_every_is_run_once_or_counted_as_skipped() {
    take_turns(json!({ "every_ms": 300 }), 300);
}

#[test]
fn each_period_of_cron_is_run_once_or_counted_as_skipped() {
    take_turns(json!({ "cron": "* * * * * *", "zone": "UTC" }), 1000);
}
