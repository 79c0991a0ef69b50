//! The connection options, as flags and as variables.

use std::fs;

use fixture::{Child, Deployment, Rule, Setup, Tls, Topology};

use super::{Scratch, call, finish, leasehold};
use crate::restrictions::add_user;
use crate::support::*;

const RUN: [&str; 4] = ["run", "a", "--", "true"];

fn with(url: &str, options: &[&str]) -> super::Ran {
    call(url, &[options, &RUN].concat())
}

#[test]
fn every_builder_setting_has_a_flag_and_a_variable() {
    let help = call("", &["run", "--help"]).is(0, "").out;
    let source = include_str!("../../../src/api/builder.rs");
    let setters = source.split("    pub fn ").skip(1);
    let setters = setters.filter(|rest| rest.split('{').next().unwrap().contains("mut self"));
    let names = Vec::from_iter(setters.map(|rest| rest.split(['(', '<']).next().unwrap()));
    assert!(names.len() > 15);
    for name in names {
        let flags = match name {
            "credentials" => vec!["user", "password"],
            "credentials_with" => vec!["password_file"],
            "sentinel_credentials" => vec!["sentinel_user", "sentinel_password"],
            "tls" => vec!["ca", "cert", "key", "server_name", "insecure"],
            "observer" => vec!["verbose"],
            // The command reports a loss, so it always waits for its release.
            "release_in_background" => vec![],
            // It takes only one lock.
            "break_deadlocks" => vec![],
            name => vec![name],
        };
        for flag in flags {
            let variable = format!("[env: LEASEHOLD_{}", flag.to_uppercase());
            let flag = format!("--{}", flag.replace('_', "-"));
            assert!(help.contains(&flag) && help.contains(&variable), "{flag}");
        }
    }
}

#[test]
fn a_variable_counts_unless_it_is_empty_or_a_flag_replaces_it() -> Result<()> {
    let server = Server::start();
    let _guard = direct(&server).mutex("app:a").lock()?;
    let status = |prefix, arguments: &[&str]| {
        let mut command = leasehold(&server.url(), arguments);
        let empty = ["CA", "FORMAT", "INSECURE", "POOL_SIZE", "PASSWORD"];
        command.envs(empty.map(|name| (format!("LEASEHOLD_{name}"), "")));
        finish(command.env("LEASEHOLD_KEY_PREFIX", prefix))
    };
    status("app:", &["status", "a"]).is(0, " pid ");
    status("app:", &["run", "-n", "a", "--", "true"]).is(75, "");
    status("", &["status", "a"]).is(0, "a is free");
    status("app:", &["--key-prefix", "", "status", "a"]).is(0, "a is free");
    status("other:", &["status", "a", "--key-prefix", "app:"]).is(0, " pid ");
    Ok(())
}

#[test]
fn tuning_reaches_the_client() -> Result<()> {
    let server = Server::start();
    for (flag, value, setting) in [
        ("--pool-size", "0", "pool_size"),
        (
            "--max-waiting-connections",
            "5000",
            "max_waiting_connections",
        ),
        ("--request-timeout", "0", "request_timeout"),
        ("--poll-every", "0", "poll_every"),
        ("--yield-to-pollers", "1h", "yield_to_pollers"),
        ("--turn", "1h", "turn"),
    ] {
        with(&server.url(), &[flag, value]).is(64, setting);
    }
    assert_eq!(with(&server.url(), &[]).err, "");
    with(&server.url(), &["-v"]).is(0, "acquired");
    server.kill();
    within(PATIENCE / 2, || {
        with(&server.url(), &["--lazy", "--outage-timeout", "1"]).is(69, "refused")
    });
    let loading = server.proxy().add(Rule::refuse("", "LOADING wait"));
    server.restart();
    let job = Child::spawn(&mut leasehold(
        &server.proxy().url(),
        &[&["--lazy"], &RUN[..]].concat(),
    ));
    eventually("two tries", || server.proxy().seen("INFO") > 1);
    server.proxy().remove(loading);
    assert!(job.wait().success());
    Ok(())
}

#[test]
fn a_login_comes_from_flags_variables_or_a_file_and_is_never_shown() {
    let (server, scratch) = (
        Server::start_with(&["--requirepass", "-hunter2"]),
        Scratch::new(),
    );
    add_user(&server, &["~*", "+@all"]);
    let (url, file) = (server.url(), scratch.path("password").display().to_string());
    with(&url, &["--password", "-hunter2"]).is(0, "");
    with(&url, &["--user", "app"]).is(64, "--password");
    with(&url, &["--password-file", &file]).is(64, "cannot read");
    fs::write(&file, "p@ss/#\n").unwrap();
    with(&url, &["--user", "app", "--password-file", &file]).is(0, "");
    with(&url, &["--password-file", &file]).is(77, "");
    with(&url, &["--password-file", &file, "--password", "x"]).is(64, "not both");
    with(&url, &["--password-file", "/dev/zero"]).is(64, "4 MiB");
    let secrets =
        ["PASSWORD", "SENTINEL_PASSWORD"].map(|it| (format!("LEASEHOLD_{it}"), "-hunter2"));
    for arguments in [&RUN[..], &["--help"], &["-v", "doctor"]] {
        let ran = finish(leasehold(&url, arguments).envs(secrets.clone())).is(0, "");
        assert!(!format!("{ran:?}").contains("hunter2"));
    }
}

#[test]
fn a_password_file_can_change_during_a_wait() -> Result<()> {
    let (server, scratch) = (Server::start(), Scratch::new());
    let (theirs, file) = (rival(&direct(&server).mutex("a")), scratch.path("password"));
    add_user(&server, &["~*", "+@all", ">new"]);
    fs::write(&file, "p@ss/#").unwrap();
    let mut command = leasehold(&server.url(), &RUN);
    let job = Child::spawn(
        command
            .env("LEASEHOLD_USER", "app")
            .env("LEASEHOLD_PASSWORD_FILE", &file),
    );
    await_blocked(&server, 1);
    fs::write(&file, "new").unwrap();
    add_user(&server, &["<p@ss/#"]);
    server.query::<()>(&["CLIENT", "KILL", "USER", "app"]);
    theirs.release()?;
    assert!(job.wait().success());
    Ok(())
}

#[test]
fn tls_takes_a_server_name_or_an_opt_out_that_warns() {
    let (certificates, scratch) = (Tls::self_signed(&["cache.invalid"]), Scratch::new());
    let (server, ca) = (Server::start_tls(&certificates), scratch.path("ca"));
    fs::write(&ca, certificates.ca_pem()).unwrap();
    let (url, ca) = (server.url(), ca.to_str().unwrap());
    with(&url, &[]).is(77, "certificate");
    with(&url, &["--ca", ca]).is(77, "not valid for name");
    assert_eq!(
        with(&url, &["--ca", ca, "--server-name", "cache.invalid"])
            .is(0, "")
            .err,
        ""
    );
    with(&url, &["--insecure"]).is(0, "warning: the server's certificate is not verified");
    with(&format!("{url}/#insecure"), &[]).is(0, "not verified");
    call(&url, &["doctor", "--insecure"]).is(0, "warn  tls: ");
    for (value, code) in [
        ("1", 0),
        ("true", 0),
        ("0", 77),
        ("false", 77),
        ("perhaps", 64),
    ] {
        finish(leasehold(&url, &RUN).env("LEASEHOLD_INSECURE", value)).is(code, "");
    }
}

#[test]
fn sentinels_take_their_own_password_and_an_address_map() {
    let deployment = Deployment::launch(
        Topology::Sentinel,
        &Setup {
            sentinel_password: Some("theirs".into()),
            failure_timeout: PATIENCE,
            ..Setup::behind_nat()
        },
    );
    let pairs = deployment.address_map().into_iter();
    let map = Vec::from_iter(pairs.map(|(from, to)| format!("{from}={to}"))).join(", ");
    let url = deployment.url();
    with(&url, &["--map-address", &map]).is(77, "");
    with(&url, &["--sentinel-password", "theirs"]).is(69, "cannot connect");
    with(
        &url,
        &["--sentinel-password", "theirs", "--map-address", &map],
    )
    .is(0, "");
    with(&url, &["--map-address", "a:1"]).is(64, "FROM=TO");
}
