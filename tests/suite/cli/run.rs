//! `leasehold run`.

use std::os::unix::process::ExitStatusExt;

use crossbeam_channel::RecvTimeoutError;
use fixture::Child;

use super::{call, leasehold};
use crate::support::*;

/// Runs a shell script under the lock `a`, and returns once it has printed `ready`.
fn running(url: &str, lease: &str, script: &str) -> Child {
    let arguments = ["run", "--lease", lease, "a", "--", "sh", "-c", script];
    let child = Child::spawn(&mut leasehold(url, &arguments));
    child.expect_line("ready");
    child
}

/// A command with a child of its own, neither of which obeys SIGTERM.
const STUBBORN: &str = "trap '' TERM; sleep 600 & echo ready; wait";

/// The output closes only when every process that inherited it has gone.
#[track_caller]
fn await_all_gone(child: &Child) {
    let closed = child.lines().recv_timeout(PATIENCE);
    assert_eq!(closed, Err(RecvTimeoutError::Disconnected));
}

fn signal(child: &Child, signal: libc::c_int) {
    // SAFETY: this only sends a signal, to a child that has not been waited for.
    assert_eq!(unsafe { libc::kill(child.id() as i32, signal) }, 0);
}

#[test]
fn arguments_reach_the_command_untouched() {
    let server = Server::start();
    let odd = ["a b", "$HOME", "*", "", "--url", "-n", "'\"", "中"];
    let arguments = [&["run", "a", "--", "printf", "[%s]"], &odd[..]].concat();
    let ran = call(&server.url(), &arguments).is(0, "");
    assert_eq!(ran.out, odd.map(|odd| format!("[{odd}]")).concat());
    assert_eq!((ran.err, lock_keys(&server).len()), (String::new(), 0));
}

#[test]
fn the_commands_status_is_passed_on_and_its_token_rises() {
    let server = Server::start();
    let shell = |script| call(&server.url(), &["run", "a", "--", "sh", "-c", script]);
    let token = || shell("printf $LEASEHOLD_TOKEN; exit 3").is(3, "").out;
    assert!(token().parse::<u64>().unwrap() < token().parse().unwrap());
    shell("kill -USR1 $$").is(128 + libc::SIGUSR1, "");
    call(&server.url(), &["run", "a", "--", "no-such-program"]).is(127, "no-such-program");
    call(&server.url(), &["run", "a", "--", "/"]).is(126, "cannot run");
    assert!(lock_keys(&server).is_empty());
}

#[test]
fn a_busy_lock_is_skipped_quietly_or_waited_for() -> Result<()> {
    let server = Server::start();
    let rival = rival(&direct(&server).mutex("a"));
    let run = |options: &[&str]| {
        let arguments = [&["run"], options, &["a", "--", "echo", "ran"]].concat();
        leasehold(&server.url(), &arguments)
    };
    for options in [&["-n"][..], &["-w", "0"], &["-w", "0.05"], &["-w", "50ms"]] {
        let ran = super::finish(&mut run(options)).is(75, "");
        assert_eq!(ran.out + &ran.err, "");
    }
    super::finish(&mut run(&["-n", "-E", "0"])).is(0, "");
    for bad in ["soon", "-1", "nan", "1e400"] {
        super::finish(&mut run(&[&format!("--wait={bad}")])).is(64, "such as 30s");
    }
    let waiters = [&[][..], &["-w", "1m30s"], &["-w", "1m 30s"]];
    let waiters = waiters.map(|options| Child::spawn(&mut run(options)));
    await_blocked(&server, 3);
    rival.release()?;
    assert!((waiters.iter()).all(|it| it.line() == "ran" && it.wait().success()));
    Ok(())
}

#[test]
fn min_hold_outlasts_the_command() {
    let server = Server::start();
    let arguments = ["run", "-n", "--min-hold", "1m", "a", "--", "true"];
    call(&server.url(), &arguments).is(0, "");
    call(&server.url(), &arguments).is(75, "");
    assert!(time_left(&server, "a") > secs(50));
}

#[test]
fn the_lock_is_renewed_while_the_command_runs() {
    let server = Server::start();
    let child = running(
        &server.url(),
        "1.5",
        "echo ready; read line; echo got $line",
    );
    let lock = direct(&server).mutex("a");
    assert_eq!(kind(lock.try_lock_for(secs(4))), Busy);
    child.send("input");
    assert_eq!(child.line(), "got input");
    assert!(child.wait().success() && !is_busy(&lock));
}

#[test]
fn signals_are_forwarded() {
    let server = Server::start();
    for (name, number) in [("TERM", libc::SIGTERM), ("USR2", libc::SIGUSR2)] {
        let script = format!("trap 'exit 9' {name}; echo ready; while :; do sleep 0.1; done 2>&-");
        let child = running(&server.url(), "30", &script);
        signal(&child, number);
        assert_eq!(child.wait().code(), Some(9));
        assert!(lock_keys(&server).is_empty());
    }
}

#[test]
fn a_signal_ends_a_wait() {
    let server = Server::start();
    let _rival = rival(&direct(&server).mutex("a"));
    let child = Child::spawn(&mut leasehold(&server.url(), &["run", "a", "--", "true"]));
    await_blocked(&server, 1);
    signal(&child, libc::SIGTERM);
    assert_eq!(child.wait().signal(), Some(libc::SIGTERM));
}

#[test]
fn a_taken_lock_stops_the_command_with_sigterm() {
    let server = Server::start();
    let script = "trap 'echo term; exit' TERM; sleep 600 & echo ready; wait";
    let child = running(&server.url(), "3", script);
    server.query::<()>(&["SET", "a", "someone else"]);
    assert_eq!(child.line(), "term");
    assert_eq!(child.wait().code(), Some(76));
    assert_eq!(server.query::<String>(&["GET", "a"]), "someone else");
}

#[test]
fn a_cut_off_command_is_dead_before_its_lease_ends() {
    let server = Server::start();
    let child = running(&server.proxy().url(), "3", STUBBORN);
    server.proxy().black_hole(Direction::Both);
    assert_eq!(child.wait().code(), Some(76));
    await_all_gone(&child);

    server.proxy().heal();
    let script = "trap '' TERM; echo ready; while echo alive; do sleep 0.01; done";
    let child = running(&server.proxy().url(), "3", script);
    server.proxy().black_hole(Direction::Both);
    let _next = direct(&server).mutex("a").lock().unwrap();
    // What it printed before may still be on its way, but ten more lines would take it 100 ms.
    child.lines().try_iter().for_each(drop);
    assert!(child.lines().iter().take(10).count() < 10);
}

#[test]
fn the_command_does_not_outlive_a_killed_leasehold() {
    let server = Server::start();
    let child = running(&server.url(), "10m", STUBBORN);
    child.kill();
    await_all_gone(&child);
}

#[test]
fn the_command_does_not_outlive_the_lease_of_a_frozen_leasehold() {
    let server = Server::start();
    let script = "echo ready; while echo alive; do sleep 0.01; done";
    let child = running(&server.url(), "1.5", script);
    child.freeze();
    let _next = direct(&server).mutex("a").lock().unwrap();
    eventually("the command to stop", || {
        child.lines().try_iter().for_each(drop);
        child.lines().recv_timeout(ms(300)).is_err()
    });
    child.thaw();
    assert_eq!(child.wait().code(), Some(76));
}

#[test]
fn a_command_that_makes_its_own_group_is_stopped_all_the_same() {
    let server = Server::start();
    let script = "exec perl -e 'setpgrp; $| = 1; print qq(ready\\n); sleep 600'";
    let child = running(&server.url(), "3", script);
    server.query::<()>(&["DEL", "a"]);
    await_all_gone(&child);
    assert_eq!(child.wait().code(), Some(76));
}

#[test]
fn a_stop_from_the_terminal_does_not_stop_renewal() {
    let server = Server::start();
    let child = running(&server.url(), "1.5", "echo ready; read line");
    signal(&child, libc::SIGTSTP);
    assert_eq!(kind(direct(&server).mutex("a").try_lock_for(secs(3))), Busy);
    child.send("");
    assert!(child.wait().success());
}

#[test]
fn a_signalled_commands_children_finish_under_the_lock() {
    let server = Server::start();
    let worker =
        "trap 'sleep 1; echo finished; exit' TERM; echo ready; while :; do sleep 0.1; done";
    let child = running(
        &server.url(),
        "12",
        &format!("sh -c \"{worker}\" 2>&-; true"),
    );
    signal(&child, libc::SIGTERM);
    let _next = direct(&server).mutex("a").lock().unwrap();
    assert_eq!(child.lines().recv_timeout(ms(300)).unwrap(), "finished");
}
