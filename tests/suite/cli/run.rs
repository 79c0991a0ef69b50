//! `leasehold run`.

use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use fixture::Child;

use super::{LONG, STUBBORN, Scratch, await_all_gone, call, leasehold, running, signal};
use crate::support::*;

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
    let rival = rival(&direct(&server).mutex("a").lease(secs(600)));
    let run = |options: &[&str]| {
        let arguments = [&["run"], options, &["a", "--", "echo", "ran"]].concat();
        leasehold(&server.url(), &arguments)
    };
    for options in [&["-n"][..], &["-w", "0"]] {
        let ran = super::finish(&mut run(options)).is(75, "");
        assert_eq!(ran.out + &ran.err, "");
    }
    for (options, code) in [(&["-w", "1"][..], 75), (&["-w", "1s", "-E", "0"], 0)] {
        let ran = super::finish(&mut run(options)).is(code, "leasehold: lock \"a\"");
        assert_eq!((ran.out.as_str(), ran.err.lines().count()), ("", 1));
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
    let arguments = ["run", "-n", "--min-hold", "10m", "a", "--", "true"];
    call(&server.url(), &arguments).is(0, "");
    call(&server.url(), &arguments).is(75, "");
    assert!(time_left(&server, "a") > secs(500));
}

#[test]
fn the_lock_is_renewed_while_the_command_runs() {
    let server = Server::start();
    let child = running(&server.url(), "4", "echo ready; read line; echo got $line");
    let lock = direct(&server).mutex("a");
    assert_eq!(kind(lock.try_lock_for(secs(6))), Busy);
    child.send("input");
    assert_eq!(child.line(), "got input");
    assert!(child.wait().success() && !is_busy(&lock));
}

#[test]
fn signals_are_forwarded() {
    let server = Server::start();
    for (name, number) in [("TERM", libc::SIGTERM), ("USR2", libc::SIGUSR2)] {
        let script = format!("trap 'exit 9' {name}; echo ready; while :; do sleep 0.1; done 2>&-");
        let child = running(&server.url(), LONG, &script);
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
    let child = running(&server.url(), "12", script);
    server.query::<()>(&["SET", "a", "someone else"]);
    assert_eq!(child.line(), "term");
    assert_eq!(child.wait().code(), Some(76));
    assert_eq!(server.query::<String>(&["GET", "a"]), "someone else");
}

#[test]
#[ignore = "slow: run scripts/test --all"]
fn a_cut_off_command_is_dead_before_its_lease_ends() {
    let server = Server::start();
    let child = running(&server.proxy().url(), "6", STUBBORN);
    server.proxy().black_hole(Direction::Both);
    assert_eq!(child.wait().code(), Some(76));
    await_all_gone(&child);

    server.proxy().heal();
    let scratch = Scratch::new();
    // The file is made once the next holder has the lock.
    let next = scratch.path("next");
    let script = format!(
        "trap '' TERM; echo ready; until [ -e {next:?} ]; do sleep 0.01; done; echo overlap"
    );
    let child = running(&server.proxy().url(), "6", &script);
    server.proxy().black_hole(Direction::Both);
    let _next = direct(&server).mutex("a").lock().unwrap();
    std::fs::write(next, "").unwrap();
    await_all_gone(&child);
}

#[test]
fn the_command_does_not_outlive_a_killed_leasehold() {
    let server = Server::start();
    let child = running(&server.url(), LONG, STUBBORN);
    child.kill();
    await_all_gone(&child);
}

#[test]
fn the_command_does_not_outlive_the_lease_of_a_frozen_leasehold() {
    let server = Server::start();
    // The command alone has the pipe open, so its end shows while `leasehold` is still frozen.
    let scratch = Scratch::new();
    let pipe = scratch.path("pipe");
    super::finish(Command::new("mkfifo").arg(&pipe)).is(0, "");
    let script = format!("exec 3>{pipe:?}; echo ready; exec sleep 600");
    let job = task(move || std::fs::read(pipe).unwrap());
    let child = running(&server.url(), "4", &script);
    child.freeze();
    let _next = direct(&server).mutex("a").lock().unwrap();
    job.join();
    child.thaw();
    assert_eq!(child.wait().code(), Some(76));
}

#[test]
fn a_command_that_makes_its_own_group_is_stopped_all_the_same() {
    let server = Server::start();
    let script = "exec perl -e 'setpgrp; $| = 1; print qq(ready\\n); sleep 600'";
    let child = running(&server.url(), "6", script);
    server.query::<()>(&["DEL", "a"]);
    await_all_gone(&child);
    assert_eq!(child.wait().code(), Some(76));
}

#[test]
#[ignore = "slow: run scripts/test --all"]
fn a_stop_from_the_terminal_does_not_stop_renewal() {
    let server = Server::start();
    let child = running(&server.url(), "4", "echo ready; read line");
    signal(&child, libc::SIGTSTP);
    assert_eq!(kind(direct(&server).mutex("a").try_lock_for(secs(6))), Busy);
    child.send("");
    assert!(child.wait().success());
}

#[test]
fn a_signalled_commands_children_finish_under_the_lock() {
    let server = Server::start();
    let scratch = Scratch::new();
    let done = scratch.path("done");
    let worker =
        r#"trap 'sleep 1; touch "$0"; exit' TERM; echo ready; while :; do sleep 0.1; done"#;
    let wrapper = ["sh", "-c", r#"sh -c "$0" "$1" 2>&-; true"#, worker];
    let arguments = [&["run", "--lease", LONG, "a", "--"], &wrapper[..]].concat();
    let child = Child::spawn(leasehold(&server.url(), &arguments).arg(&done));
    child.expect_line("ready");
    signal(&child, libc::SIGTERM);
    let _next = direct(&server).mutex("a").lock().unwrap();
    assert!(done.exists());
}
