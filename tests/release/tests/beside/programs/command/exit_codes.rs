//! Both commands exit alike, in cases that reach every code in the released help.

use std::fs::File;

use fixture::{Server, Setup};
use serde_json::json;

use super::help::Help;
use super::{bare, exit, leasehold, run};
use crate::builds::BOTH_WAYS;
use crate::builds::Build::{self, Released};
use crate::locks::{FORMATS, mutex};
use crate::peer::{KEY_PREFIX, Peer, with};
use crate::programs::breaks;

#[test]
fn every_documented_code_has_the_same_cause() {
    let server = Server::start();
    server.query::<()>(&["SET", "taken", "by another library", "EX", "600"]);
    server.query::<()>(&["SET", "data", "with no expiry"]);
    let guarded = Server::launch(&Setup {
        password: Some("secret".into()),
        ..Setup::default()
    });
    let evicting = Server::start_with(&["--maxmemory", "1gb", "--maxmemory-policy", "allkeys-lru"]);
    server.proxy().refuse();
    // These words stand for text that changes from run to run.
    let stand_ins = [
        ("UNREACHABLE", server.proxy().url()),
        ("DENIED", guarded.url()),
        ("EVICTING", evicting.url()),
        (
            "RELEASED",
            Released.program("leasehold").display().to_string(),
        ),
    ];

    let calls: &[&[&str]] = &[
        &[],
        &["--no-such-flag"],
        &["status", "job", "--url", "not a URL"],
        &["status", ""],
        &["status", "job", "--ca", "/dev/null/missing"],
        &["run", "job"],
        &["run", "-w", "soon", "job", "--", "true"],
        &["unlock", "taken"],
        &["unlock", "--force", "data"],
        &["unlock", "--force", "free"],
        &["status", "job", "--url", "UNREACHABLE"],
        &["run", "-n", "job", "--url", "UNREACHABLE", "--", "true"],
        &["status", "job", "--url", "DENIED"],
        &["run", "job", "--url", "DENIED", "--", "true"],
        &["run", "-n", "taken", "--", "true"],
        &["run", "-w", "0", "taken", "--", "true"],
        &["run", "-w", "1s", "taken", "--", "true"],
        &["run", "-n", "-E", "0", "taken", "--", "false"],
        &["run", "-w", "1s", "-E", "9", "taken", "--", "true"],
        &["run", "job", "--", "RELEASED", "unlock", "--force", "job"],
        &["run", "job", "--", "/dev/null"],
        &["run", "job", "--", "no-such-program-anywhere"],
        &["run", "job", "--", "sh", "-c", "exit 3"],
        &["run", "job", "--", "sh", "-c", "kill -s TERM $$"],
        &["run", "--max-hold", "2s", "job", "--", "sleep", "600"],
        &[
            "run",
            "--max-hold",
            "1m",
            "--kill-after",
            "31s",
            "job",
            "--",
            "true",
        ],
        &["run", "--read", "--write", "job", "--", "true"],
        &["run", "--permits", "0", "job", "--", "true"],
        &["run", "--once-per", "366d", "taken", "--", "true"],
        &[
            "run",
            "--once-per",
            "366d",
            "-E",
            "0",
            "taken",
            "--",
            "false",
        ],
        &["status", "taken"],
        &["status", "--exit-code", "taken"],
        &["status", "--exit-code", "free"],
        &["status", "--json", "--json-full", "free"],
        &["peek", "free"],
        &["forget", "free"],
        &["doctor"],
        &["doctor", "--json", "--url", "EVICTING"],
        &["doctor", "--url", "EVICTING"],
        &["doctor", "--url", "UNREACHABLE"],
    ];
    let mut ends = Vec::new();
    breaks::compare(|cases| {
        for call in calls {
            let arguments = Vec::from_iter(call.iter().map(|word| {
                let stand_in = stand_ins.iter().find(|(name, _)| name == word);
                stand_in.map_or(*word, |(_, text)| text)
            }));
            let case = format!("command {}", call.join(" "));
            ends.push(cases.both(case, |build| {
                exit(&run(&mut leasehold(build, &server, &arguments)))
            }));
        }
        ends.push(cases.both("command list, with no URL", |build| {
            exit(&run(bare(build).arg("list")))
        }));
        ends.push(cases.both("command list, to a full disk", |build| {
            let full = File::options().write(true).open("/dev/full").unwrap();
            exit(&run(leasehold(build, &server, &["list"]).stdout(full)))
        }));
    });

    let documented = Help::of(Released, None).exit_codes();
    assert!(!documented.is_empty());
    for code in documented {
        let is_reached = ends.contains(&format!("exit {code}"));
        assert!(is_reached, "add a case that exits with {code}");
    }
}

#[test]
fn a_lock_that_one_command_keeps_is_busy_for_the_other_until_it_is_unlocked() {
    let server = Server::start();
    let succeeds = |build: Build, format, arguments: &[&str]| {
        let mut command = leasehold(build, &server, &["--format", format]);
        command.args(arguments).output().unwrap().status.success()
    };
    for (first, second) in BOTH_WAYS {
        for format in FORMATS {
            assert!(succeeds(
                first,
                format,
                &["run", "--min-hold", "10m", format, "--", "true"]
            ));
            assert!(!succeeds(
                second,
                format,
                &["run", "-n", format, "--", "true"]
            ));
            assert!(succeeds(second, format, &["unlock", "--force", format]));
            assert!(succeeds(
                second,
                format,
                &["run", "-w", "30", format, "--", "true"]
            ));
        }
    }
}

#[test]
fn the_command_and_the_other_builds_library_take_the_same_lock() {
    let server = Server::start();
    let lock = with(&mutex("plain"), json!({ "name": "job" }));
    let arguments = [
        "--key-prefix",
        KEY_PREFIX,
        "run",
        "-nE9",
        "job",
        "--",
        "true",
    ];
    for (library, command) in BOTH_WAYS {
        let peer = Peer::start(library, &server);
        peer.take(&lock);
        let status = leasehold(command, &server, &arguments).status().unwrap();
        assert_eq!(status.code(), Some(9));
        peer.release();
    }
}
