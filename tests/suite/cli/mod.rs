//! The `leasehold` command.

mod doctor;
mod inspect;
mod run;
mod terminal;

use std::process::Command;

use crate::support::*;

pub const PROGRAM: &str = env!("CARGO_BIN_EXE_leasehold");

pub fn leasehold(url: &str, arguments: &[&str]) -> Command {
    let mut command = Command::new(PROGRAM);
    command.env("REDIS_URL", url).args(arguments);
    command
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
