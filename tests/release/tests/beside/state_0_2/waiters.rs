//! Each build reads all that the other stores about a waiter.

use fixture::{Server, eventually};
use serde_json::{Value, json};

use crate::builds::Build::{Current, Released};
use crate::locks::{LABEL, labelled, mutex, permits, read, write};
use crate::peer::{Peer, with};

const THREAD_NAME: &str = "worker 7/é";

/// The waiters by process, and apart from them how long each has waited.
fn look(peer: &Peer, lock: &Value) -> (Vec<Value>, Vec<u64>) {
    let mut waiters = peer.ask("waiters", lock).as_array().unwrap().clone();
    waiters.sort_by_key(|waiter| waiter["pid"].as_u64());
    let take_time = |waiter: &mut Value| waiter["waited_ms"].take().as_u64().unwrap();
    let times = waiters.iter_mut().map(take_time).collect();
    (waiters, times)
}

#[test]
fn both_builds_are_in_one_list_of_waiters_and_read_it_alike() {
    let server = Server::start();
    let holder = Peer::start(Released, &server);
    let peers = [Released, Current].map(|build| Peer::start(build, &server));
    let named = |lock: Value, name| with(&lock, json!({ "name": name }));
    let pairs = [
        (mutex("plain"), mutex("plain")),
        (mutex("redisson"), mutex("redisson")),
        (write(), read()),
        (named(read(), "draft"), named(write(), "draft")),
        (permits(3), permits(2)),
    ];
    for (held, wanted) in &pairs {
        holder.take(held);
        let threads = json!({ "threads": 3, "thread_name": THREAD_NAME });
        for peer in &peers {
            peer.ask("queue", &with(&labelled(wanted), threads.clone()));
        }
    }

    let [released, current] = &peers;
    for (_, wanted) in &pairs {
        eventually("each build to list its three threads", || {
            let (waiters, _) = look(released, wanted);
            waiters.len() == 2 && waiters.iter().all(|waiter| waiter["behind"] == 2)
        });
        let [(expected, _), (seen, _)] = [released, current].map(|peer| look(peer, wanted));
        assert_eq!(seen, expected);
        for peer in &peers {
            let is_its = |waiter: &&Value| waiter["pid"] == peer.process.id();
            let waiter = seen.iter().find(is_its).unwrap();
            assert_eq!(waiter["label"], LABEL);
            assert_eq!(waiter["thread_name"], THREAD_NAME);
            for field in ["name", "mode", "host"] {
                assert_eq!(waiter[field], seen[0][field], "{field}");
            }
        }
        // A wait is listed once it has lasted a second, and no check lasts ten minutes.
        for peer in &peers {
            let (_, times) = look(peer, wanted);
            assert!(
                times.iter().all(|ms| (900..600_000).contains(ms)),
                "{times:?}"
            );
        }
    }

    pairs.iter().for_each(|_| holder.release());
    for (_, wanted) in &pairs {
        eventually("the list to empty", || {
            peers.iter().all(|peer| look(peer, wanted).0.is_empty())
        });
    }
}
