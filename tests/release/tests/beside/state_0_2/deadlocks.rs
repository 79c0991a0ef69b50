//! Each build follows the other's notes, and so finds a deadlock that runs through both.

use fixture::{Server, eventually};
use serde_json::{Value, json};

use crate::builds::BOTH_WAYS;
use crate::locks::{labelled, mutex, read, write};
use crate::peer::{Peer, with};

fn named(name: &str) -> Value {
    with(&labelled(&mutex("plain")), json!({ "name": name }))
}

/// Each of two peers holds its first lock, and waits for its second. `check` gets the peer that
/// waited first, the one that closed the cycle, and an idle one of the first's build.
fn tangle(earlier: [Value; 2], later: [Value; 2], check: impl Fn([&Peer; 3])) {
    for (one, other) in BOTH_WAYS {
        println!("{other:?} closes the cycle");
        let server = Server::start();
        let [first, last, idle] = [one, other, one].map(|build| Peer::start(build, &server));
        first.take(&earlier[0]);
        last.take(&later[0]);
        first.send("take", &earlier[1]);
        eventually("the first wait to be listed", || {
            idle.ask("waiters", &earlier[1]) != json!([])
        });
        last.send("take", &later[1]);
        check([&first, &last, &idle]);
    }
}

fn assert_broken([first, last, _]: [&Peer; 3]) {
    let answer = last.answer();
    assert_eq!(answer["error"], "Deadlock", "{answer}");
    last.release();
    first.token();
}

/// The cycle is shown, and the last wait goes on until its lock `a` is freed.
fn assert_only_shown([_, last, idle]: [&Peer; 3]) {
    eventually("the deadlock to be shown", || {
        idle.ask("waiters", &named("a"))[0]["deadlock"].is_string()
    });
    assert_eq!(idle.ask("force_unlock", &named("a")), true);
    last.token();
}

#[test]
fn the_last_to_join_a_cycle_of_mutexes_gets_the_error() {
    let [a, b] = ["a é", "b %"].map(named);
    tangle([a.clone(), b.clone()], [b, a], assert_broken);
}

#[test]
fn the_last_to_join_a_cycle_through_a_read_write_lock_gets_the_error() {
    let [read, write] = [read(), write()].map(|lock| labelled(&lock));
    tangle([named("a"), write], [read, named("a")], assert_broken);
}

#[test]
fn a_cycle_is_not_broken_if_the_other_builds_wait_has_a_deadline() {
    let bounded = with(&named("b"), json!({ "bounded": true }));
    let later = [named("b"), named("a")];
    tangle([named("a"), bounded], later, assert_only_shown);
}

#[test]
fn a_cycle_is_not_broken_if_the_other_builds_hold_has_a_limit() {
    let limited = with(&named("a"), json!({ "max_hold": true }));
    let later = [named("b"), named("a")];
    tangle([limited, named("b")], later, assert_only_shown);
}
