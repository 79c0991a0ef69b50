//! `run` with a calendar, and the commands that steer a scheduled job.

use fixture::Child;
use serde_json::{Value, json};

use super::{Ran, call, finish, leasehold};
use crate::support::*;

fn run(server: &Server, options: &[&str], script: &str) -> Ran {
    call(
        &server.url(),
        &[&["run"], options, &["a", "--", "sh", "-c", script]].concat(),
    )
}

fn json(ran: Ran) -> Value {
    serde_json::from_str(&ran.out).unwrap()
}

#[test]
fn cron_runs_a_due_period_and_otherwise_exits_as_once_per_does() {
    let server = Server::start();
    // The present period began twelve hours ago, give or take one.
    let hour = (server.query::<(u64, u64)>(&["TIME"]).0 / 3600 + 12) % 24;
    let cron = format!("0 {hour} * * *");
    let run = |more: &[&str], script| {
        run(
            &server,
            &[&["--cron", &cron, "--zone", "UTC"], more].concat(),
            script,
        )
    };
    let first_deploy = run(&[], "echo ran").is(75, "");
    assert_eq!(first_deploy.out + &first_deploy.err, "");
    run(&["--extra"], "echo ran").is(0, "ran");
    let late = ["--start-within", "20h", "--retries", "1"];
    run(&late, "echo $((LEASEHOLD_PERIOD % 86400 / 3600)); exit 3").is(3, &hour.to_string());
    run(&[], "true").is(75, "");
    run(&late, "exit 4").is(4, "");
    run(&late, "true").is(75, "");
    call(&server.url(), &["retry", "a"]).is(0, "a will be tried again");
    run(&[], "true").is(0, "");
    call(&server.url(), &["retry", "a"]).is(1, "no failed run");

    let next = call(&server.url(), &["next", "a", "--count", "3", "--json"])
        .is(0, &format!("T{hour:02}:00:00Z"));
    let status = json(call(&server.url(), &["status", "a", "--json-full"]));
    assert_eq!(
        (&status["next_runs"], &status["last_run"]["attempt"]),
        (&json(next), &json!(3))
    );
    call(&server.url(), &["status", "a"]).is(0, "next runs: ");
}

#[test]
fn a_pause_says_who_and_when_and_stops_all_but_a_run_by_hand() {
    let server = Server::start();
    let steer =
        |arguments: &[&str]| finish(leasehold(&server.url(), arguments).env("SUDO_USER", "ann"));
    let run = |more: &[&str]| run(&server, &[&["--once-per", "365d"], more].concat(), "true");
    steer(&["pause", "a", "--label", "move\x1b"])
        .is(0, "a is paused")
        .is(0, "no job named");
    run(&[]).is(75, "");
    steer(&["status", "a"])
        .is(0, "until it is resumed")
        .is(0, r"[ann: move\u{1b}]");
    steer(&["next", "a"]).is(0, "is paused");
    run(&["--now"]).is(0, "");
    let pause = &json(steer(&["pause", "a", "--for", "1h", "--json"]))["pause"];
    assert!(pause["label"] == "ann" && pause["since"].as_str() < pause["until"].as_str());
    for changed in [true, false] {
        let resumed = json(steer(&["resume", "a", "--json"]));
        assert_eq!(
            (&resumed["changed"], &resumed["pause"]),
            (&json!(changed), &Value::Null)
        );
    }
    run(&[]).is(75, "");
    let held = rival(&direct(&server).mutex("a"));
    steer(&["reset", "a"]).is(75, "");
    run(&["--now"]).is(75, "leasehold: ");
    held.release().unwrap();
    steer(&["reset", "a"]).is(0, "a is reset");
    run(&[]).is(0, "");
}

#[test]
fn an_expression_is_checked_and_tried_with_no_server_and_no_zone_database() {
    let empty = super::Scratch::new();
    // A folder with no zones would be passed over for the system's.
    std::fs::copy("/usr/share/zoneinfo/Asia/Tokyo", empty.path("Only")).unwrap();
    let call = |arguments: &[&str]| finish(leasehold("", arguments).env("TZDIR", empty.path("")));
    let next = |cron, zone| call(&["next", "--cron", cron, "--zone", zone]);
    next("0 3 * * *", "Europe/Berlin").is(64, "no time zone");
    assert_eq!(
        next("0 3 * * *", "UTC")
            .is(0, "T03:00:00Z\n")
            .out
            .lines()
            .count(),
        5
    );
    next("0 3 * * *", "GMT+8").is(0, "T19:00:00Z\n");
    next("0 25 * * *", "UTC").is(64, "hour field");
    call(&["next"]).is(64, "NAME");

    let server = Server::start();
    server.kill();
    for (options, words) in [
        (
            &["--cron", "*/90 * * * *", "--zone", "UTC"][..],
            "minute field",
        ),
        (&["--cron", "@daily"], "--zone"),
        (&["--once-per", "1d", "--zone", "UTC"], "--zone"),
        (
            &["--once-per", "1d", "--cron", "@daily", "--zone", "UTC"],
            "--cron",
        ),
        (&["--retries", "1"], "--once-per"),
        (&["--now"], "--once-per"),
    ] {
        run(&server, options, "true").is(64, words);
    }
}

#[test]
fn once_per_waits_for_a_server_that_is_down_unless_told_not_to() {
    let server = Server::start();
    let (proxy, url) = (server.proxy(), server.proxy().url());
    let outage = proxy.on(fixture::contains(":plan:"), Action::HoldRequest);
    let arguments = |more: &[&'static str]| {
        [
            &["run", "--lazy", "--once-per", "365d"],
            more,
            &["a", "--", "echo", "ran"],
        ]
        .concat()
    };
    let child = Child::spawn(&mut leasehold(&url, &arguments(&["-w", "60"])));
    outage.wait();
    proxy.refuse();
    proxy.cut();
    within(SLACK, || call(&url, &arguments(&["-n"])).is(69, ""));
    within(SLACK, || call(&url, &arguments(&["-w", "0.3"])).is(69, ""));
    proxy.heal();
    child.expect_line("ran");
    assert!(child.wait().success());
}

#[test]
fn a_crashed_run_is_mailed_once_and_a_lost_lock_shows_in_status() {
    let server = Server::start();
    let (yearly, program) = (["--once-per", "365d"], super::PROGRAM);
    run(
        &server,
        &yearly,
        &format!("exec '{program}' unlock --force a"),
    );
    call(&server.url(), &["status", "a"]).is(0, "last run: lost its lock");

    let key = server
        .keys()
        .into_iter()
        .find(|key| key.contains(":run:"))
        .unwrap();
    let record = server.query::<String>(&["GET", &key]);
    server.query::<()>(&["SET", &key, record.split(" took=").next().unwrap()]);
    run(&server, &yearly, "true").is(75, "was abandoned");
    assert_eq!(run(&server, &yearly, "true").is(75, "").err, "");
}

#[test]
fn a_damaged_record_hides_no_holder_from_status() {
    let server = Server::start();
    run(&server, &["--once-per", "365d"], "true").is(0, "");
    let record = server.keys().into_iter().find(|it| it.ends_with(":run:a"));
    server.query::<()>(&["SET", &record.unwrap(), "9 from a later version"]);
    let _holder = rival(&direct(&server).mutex("a"));
    let status = call(&server.url(), &["status", "a", "--exit-code"]).is(75, "");
    assert!(status.out.contains("rival") && status.err.contains("warning"));
}
