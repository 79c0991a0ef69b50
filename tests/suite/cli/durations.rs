//! Times on the command line.

use super::{Ran, call};
use crate::support::*;

fn hold(server: &Server, time: &str) -> Ran {
    server.query::<()>(&["DEL", "a"]);
    let option = format!("--min-hold={time}");
    call(&server.url(), &["run", &option, "a", "--", "true"])
}

#[track_caller]
fn assert_held_for(server: &Server, time: Duration) {
    let left = time_left(server, "a");
    assert!(left > time - PATIENCE && left <= time + secs(1), "{left:?}");
}

#[test]
#[ignore = "slow: run scripts/test --all"]
fn every_clear_spelling_means_the_same() {
    let server = Server::start();
    for time in [
        "5400",
        " 5400.0 ",
        "\"5400\"",
        "90m",
        "'90m'",
        "1.5h",
        "1.5H",
        "1h 30min",
        "90 Minutes",
        "5400S",
        "5400000MS",
        "5400000 milliseconds",
        "PT90M",
        "pt1h30m",
        "P0DT1.5H",
        ".0625d",
    ] {
        assert_eq!(hold(&server, time).is(0, "").err, "", "{time}");
        assert_held_for(&server, secs(5400));
    }
}

#[test]
fn a_capital_m_is_refused_with_both_clear_spellings() {
    let server = Server::start();
    for (time, words) in [
        ("1M", r#""1min" or "1month""#),
        ("1h 2M", r#""1h 2min" or "1h 2month""#),
        ("P1M", r#""1min" or "1month""#),
        ("p1m", r#""1min" or "1month""#),
    ] {
        hold(&server, time).is(64, words);
        assert!(!exists(&server, "a"));
    }
    assert_eq!(hold(&server, "1month").is(0, "").err, "");
    assert_held_for(&server, secs(2_630_016));
}

#[test]
fn an_unclear_spelling_is_refused_with_its_readings() {
    let server = Server::start();
    for (time, words) in [
        ("1,5", "comma"),
        ("1,500ms", "comma"),
        ("1:30", "1h30m"),
        ("1H30M", "minutes or months"),
        ("1m30", "such as 30s"),
        ("PT", "such as 30s"),
        ("", "such as 30s"),
    ] {
        hold(&server, time).is(64, words);
    }
}

/// The two crates are packaged apart, and a macro crate can export no function.
#[test]
fn the_macro_reads_times_with_the_same_code() {
    assert_eq!(
        include_str!("../../../src/bin/leasehold/duration.rs"),
        include_str!("../../../macros/src/duration.rs")
    );
}
