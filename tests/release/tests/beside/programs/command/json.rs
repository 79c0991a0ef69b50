//! Every field of the released JSON has the same value today. There may be more.

use fixture::{Server, eventually};
use serde_json::{Value, json};

use super::{leasehold, run, text};
use crate::builds::Build::{self, Current, Released};
use crate::locks::{self, labelled, mutex, yearly};
use crate::peer::{KEY_PREFIX, Peer, with};
use crate::programs::breaks::{self, Cases};

fn json_of(build: Build, server: &Server, call: &[&str]) -> Value {
    let output = run(leasehold(build, server, call).args(["--key-prefix", KEY_PREFIX]));
    serde_json::from_str(text(&output)).unwrap_or_else(|_| panic!("{build:?}: {output:?}"))
}

/// Compares today's value with two readings by the release, from before and after it.
fn compare_value(cases: &mut Cases, case: &str, [before, today, after]: [&Value; 3]) {
    match (before, today) {
        (Value::Object(fields), Value::Object(todays)) => {
            for (field, value) in fields {
                let case = format!("{case}.{field}");
                match todays.get(field) {
                    Some(today) => compare_value(cases, &case, [value, today, &after[field]]),
                    None => cases.same(case, "there", "missing"),
                }
            }
        }
        (Value::Array(items), Value::Array(todays)) if items.len() == todays.len() => {
            for (index, (item, today)) in items.iter().zip(todays).enumerate() {
                compare_value(cases, &format!("{case}[]"), [item, today, &after[index]]);
            }
        }
        _ => {
            // A time moves on, so it must lie between the two readings.
            let times = [before, today, after].map(Value::as_u64);
            let is_between = times.iter().all(Option::is_some)
                && (times.is_sorted() || times.iter().rev().is_sorted());
            if !(case.ends_with("_ms") && is_between) {
                cases.same(case, &before.to_string(), &today.to_string());
            }
        }
    }
}

/// Compares both forms of JSON for a call, and gives the release's full one.
fn compare(cases: &mut Cases, server: &Server, scene: &str, call: &[&str]) -> Value {
    let [_, full] = ["--json", "--json-full"].map(|flag| {
        let call = [call, &[flag]].concat();
        let mut looks = [Released, Current, Released].map(|build| json_of(build, server, &call));
        // Each refresh of a waiter's entry moves its start by the time that the request took.
        for waiters in looks
            .iter_mut()
            .filter_map(|it| it.get_mut("waiters")?.as_array_mut())
        {
            for waited in waiters.iter_mut().filter_map(|it| it.get_mut("waited_ms")) {
                *waited = (waited
                    .as_u64()
                    .is_some_and(|ms| (900..600_000).contains(&ms)))
                .into();
            }
        }
        let case = format!("json of {} {flag} for {scene}: ", call[0]);
        compare_value(cases, &case, looks.each_ref());
        looks[0].take()
    });
    full
}

fn count(list: &Value) -> usize {
    list.as_array().unwrap().len()
}

#[test]
fn for_every_kind_of_holder() {
    let server = Server::start();
    let peer = Peer::start(Released, &server);
    let mut all = locks::all();
    all.push(with(
        &labelled(&mutex("plain")),
        json!({ "name": "labelled" }),
    ));
    breaks::compare(|cases| {
        for lock in all {
            let [kind, name] = ["kind", "name"].map(|field| lock[field].as_str().unwrap());
            let scene = format!("the {kind} {name:?}");
            peer.take(&lock);
            assert!(count(&compare(cases, &server, &scene, &["list"])["holders"]) > 0);
            assert_eq!(
                count(&compare(cases, &server, &scene, &["status", name])["holders"]),
                1
            );
            peer.release();
        }
        assert_eq!(
            count(&compare(cases, &server, "no lock", &["list"])["holders"]),
            0
        );
        assert_eq!(
            count(&compare(cases, &server, "no lock", &["status", "job"])["holders"]),
            0
        );

        peer.take(&with(
            &labelled(&mutex("plain")),
            json!({ "name": "job", "min_hold": true }),
        ));
        peer.release();
        let seen = compare(cases, &server, "a finished holder", &["list", "j"]);
        assert_eq!(seen["holders"][0]["state"], "min-hold");
        assert_eq!(
            count(&compare(cases, &server, "another prefix", &["list", "k"])["holders"]),
            0
        );

        let key = format!("{KEY_PREFIX}job");
        server.query::<()>(&["SET", &key, "another library's", "EX", "600"]);
        let seen = compare(cases, &server, "a foreign holder", &["status", "job"]);
        assert_eq!(seen["holders"][0]["foreign"], true);
        compare(cases, &server, "a foreign holder", &["list"]);
    });
}

#[test]
fn for_waiters_in_a_deadlock() {
    let server = Server::start();
    let [one, other] = [(); 2].map(|()| Peer::start(Released, &server));
    // The waits have deadlines, so the deadlock is not broken.
    let [a, b] = ["a", "b"].map(|name| {
        with(
            &labelled(&mutex("plain")),
            json!({ "name": name, "bounded": true }),
        )
    });
    one.take(&a);
    other.take(&b);
    one.send("take", &b);
    other.send("take", &a);
    let idle = Peer::start(Released, &server);
    eventually("both waiters to show the deadlock", || {
        [&a, &b]
            .iter()
            .all(|lock| idle.ask("waiters", lock)[0]["deadlock"].is_string())
    });
    breaks::compare(|cases| {
        for call in [&["status", "a"][..], &["list"]] {
            let seen = compare(cases, &server, "a deadlock", call);
            assert!(count(&seen["waiters"]) > 0 && count(&seen["deadlocks"]) > 0);
            assert_eq!(seen["holders"][0]["waiting"], 1);
        }
    });
}

#[test]
fn for_a_record_and_every_state_of_a_last_run() {
    let server = Server::start();
    let peer = Peer::start(Released, &server);
    breaks::compare(|cases| {
        peer.ask("once", &json!({ "name": "charge", "result": [1] }));
        let seen = compare(cases, &server, "a record", &["status", "charge"]);
        assert_eq!(seen["record"]["key"], "charge");

        let mut expect = |name, state| {
            let seen = compare(
                cases,
                &server,
                &format!("a run that is {state}"),
                &["status", name],
            );
            assert_eq!(seen["last_run"]["state"], state);
        };
        for (fails, state) in [(true, "failed"), (false, "succeeded")] {
            peer.ask(
                "run_if_due",
                &with(&yearly(), json!({ "fails": fails, "retries": 1 })),
            );
            expect("report", "running");
            peer.release();
            expect("report", state);
        }
        peer.ask("run_if_due", &with(&yearly(), json!({ "name": "crash" })));
        peer.process.kill();
        server.query::<()>(&["DEL", &format!("{KEY_PREFIX}crash")]);
        expect("crash", "abandoned");
    });
}

/// The findings whose trials need a waiter to come before a release. On a busy machine it may not,
/// and their verdict is then `unknown`.
const RACES: [&str; 3] = ["mutex", "read-write lock", "BLPOP"];

#[test]
fn for_the_doctors_findings() {
    let servers = [
        ("a stock server", Server::start()),
        (
            "a durable server",
            Server::start_with(&["--appendonly", "yes"]),
        ),
        (
            "a server that evicts",
            Server::start_with(&["--maxmemory", "1gb", "--maxmemory-policy", "allkeys-lru"]),
        ),
        ("a server without INFO", Server::start()),
    ];
    servers[3]
        .1
        .query::<()>(&["ACL", "SETUSER", "default", "-info"]);
    let mut verdicts = Vec::new();
    breaks::compare(|cases| {
        for (scene, server) in &servers {
            let [mut released, mut current] =
                [Released, Current].map(|build| json_of(build, server, &["doctor", "--json"]));
            let case = format!("json of doctor for {scene}: ");
            let [findings, todays] = [&mut released, &mut current].map(|it| it["findings"].take());
            compare_value(cases, &case, [&released, &current, &released]);
            for finding in findings.as_array().unwrap() {
                let check = finding["check"].as_str().unwrap();
                let case = format!("{case}{check}");
                let Some(today) =
                    (todays.as_array().unwrap().iter()).find(|it| it["check"] == check)
                else {
                    cases.same(case, "there", "missing");
                    continue;
                };
                verdicts.push(finding["verdict"].clone());
                let [finding, today] = [finding, today].map(|finding| {
                    let mut finding = finding.clone();
                    // The detail is for people.
                    finding["detail"] = finding["detail"].is_string().into();
                    if RACES.contains(&check) && finding["verdict"] == "unknown" {
                        finding["verdict"] = "ok".into();
                    }
                    finding
                });
                compare_value(cases, &case, [&finding, &today, &finding]);
            }
        }
    });
    for verdict in ["ok", "unknown", "warn", "fail"] {
        assert!(
            verdicts.contains(&verdict.into()),
            "add a server that gets {verdict}"
        );
    }
}
