//! The `leasehold` command.

#[cfg(target_os = "linux")]
mod container;
mod doctor;
mod durations;
#[cfg(target_os = "linux")]
mod inherited;
mod inspect;
mod jobs;
#[cfg(target_os = "linux")]
mod limits;
mod options;
mod run;
mod schedules;
#[cfg(target_os = "linux")]
mod surroundings;
mod terminal;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crossbeam_channel::RecvTimeoutError;
use fixture::Child;

use crate::support::*;

pub const PROGRAM: &str = env!("CARGO_BIN_EXE_leasehold");

pub fn leasehold(url: &str, arguments: &[&str]) -> Command {
    let mut command = Command::new(PROGRAM);
    command.env("REDIS_URL", url).args(arguments);
    command
}

/// `leasehold`, started by a program that ends in an exec, such as `env` or `unshare`.
pub fn under(wrapper: &[&str], url: &str, arguments: &[&str]) -> Command {
    let mut command = Command::new(wrapper[0]);
    command.args(&wrapper[1..]).arg(PROGRAM).args(arguments);
    command.env("REDIS_URL", url);
    command
}

/// The arguments that run a shell script under the lock `a`.
pub fn script(text: &str) -> [&str; 8] {
    ["run", "--lease", LONG, "a", "--", "sh", "-c", text]
}

/// A lease that outlasts any test.
pub const LONG: &str = "10m";

/// Runs a shell script under the lock `a`, and returns once it has printed `ready`.
pub fn running(url: &str, lease: &str, script: &str) -> Child {
    let arguments = ["run", "--lease", lease, "a", "--", "sh", "-c", script];
    let child = Child::spawn(&mut leasehold(url, &arguments));
    child.expect_line("ready");
    child
}

/// A command with a child of its own, neither of which obeys SIGTERM.
pub const STUBBORN: &str = "trap '' TERM; sleep 600 & echo ready; wait";

/// The output closes only when every process that inherited it has gone.
#[track_caller]
pub fn await_all_gone(child: &Child) {
    let closed = child.lines().recv_timeout(PATIENCE);
    assert_eq!(closed, Err(RecvTimeoutError::Disconnected));
}

pub fn signal(child: &Child, signal: libc::c_int) {
    signal_id(child.id(), signal);
}

pub fn signal_id(id: u32, signal: libc::c_int) {
    // SAFETY: this only sends a signal, to a process of the test's that has not been waited for.
    assert_eq!(unsafe { libc::kill(id as i32, signal) }, 0);
}

/// The children of a process, zombies included.
#[cfg(target_os = "linux")]
pub fn children(parent: u32) -> Vec<u32> {
    let line = format!("\nPPid:\t{parent}\n");
    let entries = fs::read_dir("/proc").unwrap().flatten();
    let ids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let status = |id: &u32| fs::read_to_string(format!("/proc/{id}/status"));
    ids.filter(|id| status(id).is_ok_and(|status| status.contains(&line)))
        .collect()
}

/// A directory beside the built program, which is removed on drop.
pub struct Scratch(PathBuf);

impl Scratch {
    pub fn new() -> Self {
        let name = format!("cli-{:x}", fastrand::u64(..));
        let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
        fs::create_dir_all(&path).unwrap();
        Self(path)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}

#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub out: String,
    pub err: String,
}

pub fn finish(command: &mut Command) -> Ran {
    let output = command.output().unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
    let code = output.status.code().unwrap();
    Ran { code, out, err }
}

pub fn call(url: &str, arguments: &[&str]) -> Ran {
    finish(&mut leasehold(url, arguments))
}

impl Ran {
    /// Asserts the exit code, and that what was printed has `words` in it.
    #[track_caller]
    pub fn is(self, code: i32, words: &str) -> Self {
        let said = self.out.contains(words) || self.err.contains(words);
        assert!(self.code == code && said, "{self:#?}");
        self
    }
}

#[test]
fn failures_have_distinct_codes_and_show_no_password() {
    let server = Server::start_with(&["--requirepass", "right"]);
    let url = |password| format!("redis://:{password}@127.0.0.1:{}", server.port());
    let run = ["run", "a", "--", "true"];
    let denied = call(&url("hunter2"), &run).is(77, "leasehold: ");
    let help = call(&url("hunter2"), &["--help"]).is(0, "75  the lock is busy");
    call(&url("right"), &["run", "", "--", "true"]).is(64, "empty");
    call(&url("right"), &["run", "a"]).is(64, "<COMMAND>");
    call("http://x", &run).is(64, "URL");
    finish(leasehold("", &run).env_remove("REDIS_URL")).is(64, "REDIS_URL");
    call("junk", &["--url", &url("right"), "status", "a"]).is(0, "a is free");
    server.kill();
    let down = call(&url("hunter2"), &run).is(69, "refused");
    assert!(!format!("{denied:?}{help:?}{down:?}").contains("hunter2"));
}

#[test]
fn no_error_or_help_echoes_an_escape_sequence() {
    let (bad, shown) = (
        "\x1b]0;title\x07\r\u{9b}2J",
        r"\u{1b}]0;title\u{7}\r\u{9b}2J",
    );
    let (url, flag) = ("redis://127.0.0.1:1", format!("--{bad}"));
    // Off a terminal, clap would strip some sequences and so hide the fault.
    let call = |arguments: &[&str]| {
        let mut command = leasehold(url, arguments);
        let ran = finish(
            command
                .env("CLICOLOR_FORCE", "1")
                .env("LEASEHOLD_USER", bad),
        );
        let all = format!("{}{}", ran.out, ran.err);
        let is_raw = all.contains("\x1b]") || all.contains(['\x07', '\r', '\u{9b}']);
        assert!(!is_raw, "{arguments:?}: {ran:?}");
        ran
    };
    for arguments in [
        &[bad][..],
        &["status", &flag],
        &["status", "a", bad],
        &["status", "a", "--format", bad],
        &["status", "a", "--pool-size", bad],
        &["status", "a", &format!("--exit-code={bad}")],
        &["status", "a", "--ca", bad],
        &["run", "--lease", bad, "a", "--", "true"],
    ] {
        call(arguments).is(64, shown);
    }
    call(&["--help"]).is(0, "LEASEHOLD_USER");
}
