//! Every connection setting in the released help has the same effect, as a flag and as a variable.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use fixture::{Deployment, Server, Setup, Tls, Topology};

use super::help::{Flag, Help};
use super::{bare, exit, run};
use crate::builds::Build::{self, Released};
use crate::programs::breaks::{self, Cases};

/// Each setting, and values for it. At least one of them must change the outcome of the scene's
/// call, or a setting that is ignored would pass. For most tuning, that is a value out of range.
/// A value in capitals stands for what the scene has under that name.
const ON_A_SERVER: &[(&str, &[&str])] = &[
    ("--url", &["URL", "not a URL"]),
    ("--key-prefix", &["app:"]),
    (
        "--format",
        &[
            "plain",
            "owner-json",
            "quoted-owner-json",
            "redisson",
            "timestamp",
        ],
    ),
    ("--replica-acks", &["0", "1"]),
    ("--ca", &["CA"]),
    ("--cert", &["CERT"]),
    ("--key", &["KEY"]),
    ("--server-name", &["localhost", "another.invalid"]),
    ("--insecure", &["true"]),
    ("--user", &["default", "nobody"]),
    ("--password", &["secret", "-wrong"]),
    ("--password-file", &["PASSWORD-FILE"]),
    ("--request-timeout", &["20s", "0"]),
    ("--poll-every", &["50ms", "0"]),
    ("--yield-to-pollers", &["50ms", "400d"]),
    ("--pool-size", &["1", "4096", "4097"]),
    ("--max-waiting-connections", &["0", "4096", "4097"]),
    ("--turn", &["0", "1s", "2s"]),
    ("--warn-after", &["1s", "0"]),
    ("--verbose", &["true"]),
];

const ON_SENTINEL: &[(&str, &[&str])] = &[
    ("--map-address", &["MAP"]),
    ("--sentinel-user", &["default", "nobody"]),
    ("--sentinel-password", &["watchword", "-wrong"]),
];

/// A lazy client finds the name invalid before it finds the server out of reach.
const WITH_NO_SERVER: &[(&str, &[&str])] = &[("--lazy", &["true"])];

/// Pairs of which the first is given in place of the second.
const IN_PLACE_OF: [(&str, &str); 2] = [("--insecure", "--ca"), ("--password-file", "--password")];

/// A call, and the settings that it needs.
struct Scene<'a> {
    call: &'a [&'a str],
    settings: &'a [(&'a str, &'a str)],
    stand_ins: Vec<(&'a str, String)>,
    /// The server whose keys are part of the outcome.
    server: Option<&'a Server>,
}

/// How a setting is given.
#[derive(Clone, Copy)]
enum Way<'a> {
    /// Before the subcommand.
    Before(&'a str),
    After(&'a str),
    Variable(&'a str),
}

impl Scene<'_> {
    fn real<'a>(&'a self, value: &'a str) -> &'a str {
        let stand_in = self.stand_ins.iter().find(|(name, _)| *name == value);
        stand_in.map_or(value, |(_, text)| text)
    }

    fn command(&self, build: Build, flag: &Flag, given: Option<(Way, &str)>) -> Command {
        let mut command = bare(build);
        let words = |spelling: &str, value| {
            let value = flag.placeholder.as_ref().map(|_| self.real(value));
            Vec::from_iter([spelling].into_iter().chain(value).map(String::from))
        };
        if let Some((Way::Before(spelling), value)) = given {
            command.args(words(spelling, value));
        }
        command.arg(self.call[0]);
        match given {
            Some((Way::After(spelling), value)) => command.args(words(spelling, value)),
            Some((Way::Variable(name), value)) => command.env(name, self.real(value)),
            _ => &mut command,
        };
        for (name, value) in self.settings {
            if *name != flag.name() && !IN_PLACE_OF.contains(&(flag.name(), name)) {
                command.args([name, self.real(value)]);
            }
        }
        command.args(&self.call[1..]);
        command
    }

    fn outcome(&self, build: Build, flag: &Flag, given: Option<(Way, &str)>) -> String {
        let output = run(&mut self.command(build, flag, given));
        let mut outcome = exit(&output);
        if output.status.success() {
            outcome.extend((!output.stderr.is_empty()).then_some(", says something"));
            outcome.extend(self.server.map(stored));
        }
        if let Some(server) = self.server {
            server.query::<()>(&["FLUSHALL"]);
        }
        outcome
    }

    fn check(&self, cases: &mut Cases, settings: &[(&str, &[&str])]) {
        let flags = Help::of(Released, None).flags();
        for (name, values) in settings {
            let flag = flags.iter().find(|flag| flag.name() == *name).unwrap();
            let variable = flag.note("env").unwrap().trim_end_matches('=');
            let mut compare = |case: String, given| {
                cases.both(format!("setting {case}"), |it| {
                    self.outcome(it, flag, Some(given))
                })
            };
            // An empty variable counts as unset.
            let unset = compare(format!("{variable}="), (Way::Variable(variable), ""));
            let mut has_effect = false;
            for value in *values {
                let way = Way::Variable(variable);
                has_effect |= compare(format!("{variable}={value}"), (way, value)) != unset;
                compare(format!("{name} {value}"), (Way::After(name), value));
            }
            let (spelling, value) = (&flag.spellings[0], values.last().unwrap());
            let case = format!("{spelling} {value}, before the subcommand");
            compare(case, (Way::Before(spelling), value));
            assert!(has_effect, "add a value of {name} that changes {unset:?}");
        }
    }
}

/// The lock's key, and enough of its value to tell the format.
fn stored(server: &Server) -> String {
    let key = (server.keys().into_iter()).find(|key| !key.contains("leasehold:"));
    let key = key.unwrap_or_default();
    let start = match server.try_query::<String>(&["GETRANGE", &key, "0", "1"]) {
        Ok(start) if start.parse::<u8>().is_ok() => "a number".into(),
        Ok(start) => format!("text that starts with {start}"),
        Err(_) => server.query(&["TYPE", &key]),
    };
    format!(", leaves {key:?} as {start}")
}

const KEEP_A_LOCK: &[&str] = &["run", "-n", "--min-hold", "10m", "job", "--", "true"];

#[test]
fn on_a_server_with_tls_and_a_password() {
    let tls = Tls::generate().require_client_certificate();
    let server = Server::launch(&Setup {
        password: Some("secret".into()),
        ..Setup::with_tls(&tls)
    });
    let folder = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join("connection");
    fs::create_dir_all(&folder).unwrap();
    let files = [
        ("CA", tls.ca_pem()),
        ("CERT", tls.client_cert_pem()),
        ("KEY", tls.client_key_pem()),
        ("PASSWORD-FILE", "secret\n"),
    ];
    let files = files.map(|(name, text)| {
        fs::write(folder.join(name), text).unwrap();
        (name, folder.join(name).display().to_string())
    });
    let scene = Scene {
        call: KEEP_A_LOCK,
        settings: &[
            ("--url", "URL"),
            ("--ca", "CA"),
            ("--cert", "CERT"),
            ("--key", "KEY"),
            ("--password", "secret"),
        ],
        stand_ins: files.into_iter().chain([("URL", server.url())]).collect(),
        server: Some(&server),
    };
    breaks::compare(|cases| scene.check(cases, ON_A_SERVER));
}

#[test]
fn on_sentinel_behind_nat() {
    let setup = Setup {
        sentinel_password: Some("watchword".into()),
        ..Setup::behind_nat()
    };
    let sentinel = Deployment::launch(Topology::Sentinel, &setup);
    let pairs = sentinel.address_map().into_iter();
    let map = Vec::from_iter(pairs.map(|(from, to)| format!("{from}={to}"))).join(",");
    let scene = Scene {
        call: &["status", "job"],
        settings: &[
            ("--url", "URL"),
            ("--map-address", "MAP"),
            ("--sentinel-password", "watchword"),
        ],
        stand_ins: vec![("URL", sentinel.url()), ("MAP", map)],
        server: None,
    };
    breaks::compare(|cases| scene.check(cases, ON_SENTINEL));
}

#[test]
fn with_no_server() {
    let server = Server::start();
    server.kill();
    let scene = Scene {
        call: &["run", "-n", "", "--", "true"],
        settings: &[("--url", "URL")],
        stand_ins: vec![("URL", server.url())],
        server: None,
    };
    breaks::compare(|cases| scene.check(cases, WITH_NO_SERVER));
}

#[test]
fn no_setting_is_left_out() {
    let checked = [ON_A_SERVER, ON_SENTINEL, WITH_NO_SERVER].concat();
    let flags = Help::of(Released, None).flags();
    assert!(flags.len() > checked.len());
    // `jobs` has the outage timeout, and `flags` has the other two.
    let elsewhere = ["--outage-timeout", "--help", "--version"];
    for name in flags
        .iter()
        .map(Flag::name)
        .filter(|name| !elsewhere.contains(name))
    {
        assert!(
            checked.iter().any(|it| it.0 == name),
            "add values for {name}"
        );
    }
}
