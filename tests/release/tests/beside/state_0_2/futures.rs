//! A future's lease is the same lock as the other build's, blocking or not.

use fixture::eventually;
use serde_json::{Value, json};

use crate::locks::{conflicts, permits, read};
use crate::peer::{both_ways, with};

fn awaited(lock: &Value, is_async: bool) -> Value {
    with(lock, json!({ "async": is_async, "gap_ms": 0 }))
}

fn has_a_future(lock: &Value) -> bool {
    ["mutex", "read", "write", "permits"].contains(&lock["kind"].as_str().unwrap())
}

#[test]
fn a_lease_excludes_the_other_build_and_is_handed_over() {
    both_ways(|server, holder, waiter| {
        let mut pairs = conflicts();
        pairs.retain(|(held, wanted)| has_a_future(held) && has_a_future(wanted));
        assert!(!pairs.is_empty());
        for (held, wanted) in &pairs {
            for (holds_async, waits_async) in [(true, false), (false, true), (true, true)] {
                let (held, wanted) = (awaited(held, holds_async), awaited(wanted, waits_async));
                holder.wait_for(&held);
                let earlier = holder.token();
                waiter.fails("take", &wanted, "Busy");
                waiter.wait_for(&wanted);
                eventually("the waiter to block", || server.blocked_clients() == 1);
                holder.release();
                assert!(waiter.token() > earlier);
                waiter.release();
            }
        }
    });
}

#[test]
fn a_lease_shares_with_the_other_builds_readers_and_permits() {
    both_ways(|_, first, second| {
        for (one, other) in [(read(), read()), (permits(2), permits(1))] {
            assert!(first.take(&awaited(&one, true)) < second.take(&other));
            assert_eq!(second.ask("holders", &one).as_array().unwrap().len(), 2);
        }
    });
}
