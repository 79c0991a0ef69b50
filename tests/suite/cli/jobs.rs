//! `run` with a period, with limits, and with the other kinds of lock.

use fixture::Child;

use super::{STUBBORN, await_all_gone, call, leasehold, signal};
use crate::support::*;

fn arguments<'a>(options: &[&'a str], script: &'a str) -> Vec<&'a str> {
    [&["run"], options, &["a", "--", "sh", "-c", script]].concat()
}

fn running(server: &Server, options: &[&str], script: &str) -> Child {
    let child = Child::spawn(&mut leasehold(&server.url(), &arguments(options, script)));
    child.expect_line("ready");
    child
}

#[test]
fn once_per_runs_a_period_once_even_if_the_command_fails() {
    let server = Server::start();
    let run = |more: &[&str]| {
        let options = [&["--once-per", "365d", "--label", "v2"], more].concat();
        call(
            &server.url(),
            &arguments(&options, "printf $LEASEHOLD_PERIOD; exit 3"),
        )
    };
    assert_eq!(
        run(&[]).is(3, "").out.parse::<u64>().unwrap() % (365 * 24 * 3600),
        0
    );
    let again = run(&[]).is(75, "");
    assert_eq!(again.out + &again.err, "");
    run(&["-n", "-E", "0"]).is(0, "");
    run(&["--read"]).is(64, "--once-per");
    call(&server.url(), &["status", "a"])
        .is(0, "last run: failed")
        .is(0, "[v2]");
    call(&server.url(), &["status", "a", "--json-full"]).is(0, r#""state":"failed""#);
}

#[test]
fn readers_and_permits_share_and_a_writer_does_not() {
    let ways: [(&[&str], &[&str]); 2] = [
        (&["--read"], &["--write"]),
        (&["--permits", "2"], &["--permits", "2"]),
    ];
    for (sharing, refused) in ways {
        let server = Server::start();
        let both = [(); 2].map(|()| running(&server, sharing, "echo ready; read line"));
        let attempt = || {
            call(
                &server.url(),
                &arguments(&[refused, &["-n"]].concat(), "true"),
            )
        };
        attempt().is(75, "");
        for child in both {
            child.send("end");
            assert!(child.wait().success());
        }
        attempt().is(0, "");
    }
}

#[test]
#[ignore = "slow: run scripts/test --all"]
fn max_hold_stops_the_command_while_it_still_has_the_lock() {
    let server = Server::start();
    let script = "trap 'echo told' TERM; echo ready; while :; do sleep 0.05; done 2>/dev/null";
    let child = running(&server, &["--max-hold", "8s", "--kill-after", "4s"], script);
    child.expect_line("told");
    assert!(exists(&server, "a"));
    assert_eq!(child.wait().code(), Some(76));
    assert!(!exists(&server, "a"));
    let too_long = arguments(&["--max-hold", "8s", "--kill-after", "5s"], "true");
    call(&server.url(), &too_long).is(64, "--kill-after");
    let too_long = arguments(&["--max-hold", "8s", "--min-hold", "9s"], "true");
    call(&server.url(), &too_long).is(64, "--min-hold");
}

#[test]
#[ignore = "slow: run scripts/test --all"]
fn kill_after_zero_spares_a_command_while_run_is_briefly_paused() {
    let (server, flags) = (Server::start(), ["--lease", "12s", "--kill-after", "0"]);
    let script = "echo ready; sleep 11; echo pause; sleep 2; echo resume; sleep 1";
    let child = running(&server, &flags, script);
    // The pause covers the end of the first lease, which has long been renewed.
    child.expect_line("pause");
    child.freeze();
    child.expect_line("resume");
    child.thaw();
    assert_eq!(child.wait().code(), Some(0));
}

#[test]
#[ignore = "slow: run scripts/test --all"]
fn kill_after_does_not_begin_again_when_a_wrapper_ends_before_its_child() {
    let script = "trap 'sleep 6; exit' TERM; (trap '' TERM; echo ready; exec sleep 600) & wait";
    let server = Server::start();
    let child = running(&server, &["--kill-after", "7s"], script);
    signal(&child, libc::SIGTERM);
    within(secs(7) + SLACK, || await_all_gone(&child));
}

#[test]
#[ignore = "slow: run scripts/test --all"]
fn kill_after_follows_a_signal_but_never_outlasts_a_lost_lease() {
    let server = Server::start();
    let child = running(&server, &["--kill-after", "300ms"], STUBBORN);
    signal(&child, libc::SIGTERM);
    assert_eq!(child.wait().code(), Some(128 + libc::SIGKILL));
    await_all_gone(&child);

    let child = running(&server, &["--lease", "4s", "--kill-after", "1h"], STUBBORN);
    server.kill();
    within(secs(4) + SLACK, || await_all_gone(&child));
}

#[test]
fn signals_are_forwarded_during_the_grace() {
    let server = Server::start();
    // The wrapper ends at the first signal, and its child is then in the grace.
    let script = r#"sh -c 'trap "" TERM; trap "echo heard; exit" USR1; echo ready
                    while kill -0 $PPID; do sleep 0.05; done 2>&-; echo orphaned
                    while :; do sleep 0.05; done' & wait"#;
    let child = running(&server, &["--lease", "10m", "--kill-after", "2m"], script);
    signal(&child, libc::SIGTERM);
    child.expect_line("orphaned");
    signal(&child, libc::SIGUSR1);
    child.expect_line("heard");
    assert_eq!(child.wait().code(), Some(128 + libc::SIGTERM));
}
