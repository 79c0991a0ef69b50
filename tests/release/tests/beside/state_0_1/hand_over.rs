//! A release by one build reaches a waiter of the other.

use fixture::{Server, eventually};
use serde_json::json;

use crate::builds::BOTH_WAYS;
use crate::locks::{conflicts, mutex, permits, token_counters, write};
use crate::peer::{Peer, both_ways, with};

fn last_token(server: &Server) -> u64 {
    let counters = token_counters(server).into_iter();
    let tokens = counters.map(|counter| server.query(&["GET", &counter]));
    tokens.max().unwrap()
}

/// The waiter is frozen, so its periodic check cannot find the lock free. Only the release can end
/// its `BLPOP`, and nothing here is timed.
#[test]
fn a_release_wakes_the_other_builds_waiter() {
    both_ways(|server, holder, waiter| {
        for (held, wanted) in conflicts() {
            // A release that leaves a gap for other libraries' pollers wakes nobody.
            let [held, wanted] = [held, wanted].map(|lock| with(&lock, json!({ "gap_ms": 0 })));
            let earlier = holder.take(&held);
            waiter.wait_for(&wanted);
            eventually("the waiter to block", || server.blocked_clients() == 1);
            waiter.process.freeze();
            let before = last_token(server);
            holder.release();
            eventually("the release to wake it", || server.blocked_clients() == 0);
            // In the Redisson format, no acquire is queued behind the BLPOP.
            if wanted["format"] != "redisson" {
                eventually("its queued acquire to win", || last_token(server) > before);
            }
            waiter.process.thaw();
            assert!(waiter.token() > earlier);
            waiter.release();
        }
    });
}

#[test]
fn waiters_of_both_builds_are_served_in_order_of_arrival() {
    for (first, second) in BOTH_WAYS {
        let server = Server::start();
        let [holder, waiters @ ..] =
            [first, second, first, second].map(|build| Peer::start(build, &server));
        for lock in [mutex("plain"), write(), permits(2)] {
            let mut last = holder.take(&lock);
            for (ahead, waiter) in waiters.iter().enumerate() {
                waiter.wait_for(&lock);
                eventually("it to block", || server.blocked_clients() == ahead + 1);
            }
            holder.release();
            for waiter in &waiters {
                let token = waiter.token();
                assert!(token > last);
                last = token;
                waiter.release();
            }
        }
    }
}

#[test]
fn a_waiter_that_polls_follows_the_other_builds_holder() {
    for (first, second) in BOTH_WAYS {
        let server = Server::start();
        let holder = Peer::start(first, &server);
        let waiter = Peer::start_polling(second, &server);
        for (lock, line) in [(mutex("plain"), "}:line:"), (write(), "}:tickets-")] {
            let earlier = holder.take(&lock);
            waiter.wait_for(&lock);
            eventually("the waiter to join the line", || {
                server.keys().iter().any(|key| key.contains(line))
            });
            holder.release();
            assert!(waiter.token() > earlier);
            waiter.release();
        }
    }
}
