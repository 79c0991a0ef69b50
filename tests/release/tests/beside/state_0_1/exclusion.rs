//! The builds keep each other out, and their tokens rise together.

use serde_json::json;

use crate::locks::{self, FORMATS, conflicts, permits, read, token_counters, write};
use crate::peer::{both_ways, with};

#[test]
fn a_holder_keeps_the_other_build_out_until_it_releases() {
    both_ways(|_, first, second| {
        for (held, wanted) in conflicts() {
            let earlier = first.take(&held);
            second.fails("take", &wanted, "Busy");
            first.release();
            second.wait_for(&wanted);
            assert!(second.token() > earlier);
            second.release();
        }
    });
}

#[test]
fn a_multi_lock_holds_its_last_name_too() {
    both_ways(|_, first, second| {
        for multi in FORMATS.map(locks::multi) {
            let last = with(&multi, json!({ "kind": "mutex", "name": multi["second"] }));
            for (held, wanted) in [(&multi, &last), (&last, &multi)] {
                first.wait_for(held);
                first.token();
                second.fails("take", wanted, "Busy");
                first.release();
            }
        }
    });
}

#[test]
fn readers_share_and_the_last_one_keeps_a_writer_out() {
    both_ways(|_, first, second| {
        assert!(first.take(&read()) < second.take(&read()));
        first.release();
        first.fails("take", &write(), "Busy");
        second.release();
        first.take(&write());
    });
}

#[test]
fn permits_add_up() {
    both_ways(|_, first, second| {
        assert!(first.take(&permits(2)) < second.take(&permits(1)));
        first.fails("take", &permits(1), "Busy");
        second.fails("take", &permits(1), "Busy");
        first.release();
        first.fails("take", &permits(3), "Busy");
        second.take(&permits(2));
    });
}

/// Tokens follow the server's clock, and would rise even if each build had a counter of its own.
#[test]
fn tokens_rise_when_the_servers_clock_is_behind_them() {
    const DAY_IN_MICROS: &str = "86400000000";
    both_ways(|server, first, second| {
        for lock in locks::all() {
            server.query::<()>(&["FLUSHALL"]);
            first.take(&lock);
            first.release();
            for counter in token_counters(server) {
                server.query::<()>(&["INCRBY", &counter, DAY_IN_MICROS]);
            }
            let now = server.query::<(u64, u64)>(&["TIME"]).0 * 1_000_000;
            let mut last = now + DAY_IN_MICROS.parse::<u64>().unwrap() / 2;
            for peer in [second, first, second] {
                peer.wait_for(&lock);
                let token = peer.token();
                assert!(token > last, "{token} came after {last}");
                last = token;
                peer.release();
            }
        }
    });
}

#[test]
fn a_forced_unlock_frees_the_other_builds_hold() {
    both_ways(|_, first, second| {
        for lock in (FORMATS.map(locks::mutex).into_iter()).chain([write(), permits(3)]) {
            let earlier = first.take(&lock);
            assert_eq!(second.ask("force_unlock", &lock), true);
            second.wait_for(&lock);
            assert!(second.token() > earlier);
            first.fails("release", &lock, "Lost");
            second.release();
        }
    });
}
