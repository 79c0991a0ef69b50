//! Each example checks its own result, so it is enough to run them.

use std::process::Command;
use std::{env, fs};

use crate::support::*;

/// Gives what it printed.
fn run(example: &str, variables: &[(&str, &str)]) -> String {
    let (server, this) = (Server::start(), env::current_exe().unwrap());
    let program = this.parent().unwrap().with_file_name("examples");
    let output = (Command::new(program.join(example)).env("REDIS_URL", server.url()))
        .envs(variables.iter().copied())
        .output()
        .expect("`cargo test` builds the examples, unless `--test` picks one target");
    assert!(output.status.success(), "{output:?}");
    String::from_utf8_lossy(&output.stdout).into()
}

macro_rules! examples {
    ($($(#[$condition:meta])? $name:ident)*) => {
        const ALL: &[&str] = &["fenced_postgres", $(stringify!($name)),*];
        $(
            $(#[$condition])?
            #[test]
            fn $name() {
                run(stringify!($name), &[]);
            }
        )*
    };
}

examples! {
    #[cfg(feature = "async")] async_handler
    capped_calls custom_store deadlock feed_metrics fenced_resource idempotent_endpoint
    leader
    #[cfg(feature = "macros")] locked_method
    once_per_period quick_start rayon_batch
    #[cfg(feature = "macros")] request_id
    #[cfg(feature = "macros")] scheduled_job
    stock
    #[cfg(feature = "macros")] transfer
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test --all"]
fn fenced_postgres() {
    let database = fixture::Postgres::start();
    let report = run("fenced_postgres", &[("DATABASE_URL", &database.url())]);
    let counts = Vec::from_iter(report.lines().map(|line| &line[..3]));
    assert_eq!(
        counts,
        ["495", "495", "495", "495", "500", "500"],
        "{report}"
    );
}

#[test]
fn none_is_left_out() {
    assert_eq!(fs::read_dir("examples").unwrap().count(), ALL.len());
}
