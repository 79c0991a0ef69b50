//! The `leasehold` command does what the released one does. It may do more.

mod connection;
mod exit_codes;
mod flags;
mod help;
mod jobs;
mod json;
mod times;
mod urls;
mod variables;

use std::process::{Command, Output};

use fixture::Server;

use crate::builds::{Build, assert_that_only_the_released_one_has_the_released_library};

/// The command, with nothing in its environment that could lead it to another server.
fn bare(build: Build) -> Command {
    let mut command = Command::new(build.program("leasehold"));
    command
        .env_clear()
        .env("PATH", std::env::var_os("PATH").unwrap());
    command
}

fn leasehold(build: Build, server: &Server, arguments: &[&str]) -> Command {
    let mut command = bare(build);
    command.env("REDIS_URL", server.url()).args(arguments);
    command
}

/// Runs it to its end. What it did shows if the test fails.
fn run(command: &mut Command) -> Output {
    let output = command.output().unwrap();
    println!("{command:?}\n    {output:?}");
    output
}

/// Such as `exit 75`.
fn exit(output: &Output) -> String {
    let status = output.status;
    (status.code()).map_or(status.to_string(), |code| format!("exit {code}"))
}

fn text(output: &Output) -> &str {
    str::from_utf8(&output.stdout).unwrap()
}

#[test]
fn the_commands_are_two_builds() {
    assert_that_only_the_released_one_has_the_released_library("leasehold");
}
