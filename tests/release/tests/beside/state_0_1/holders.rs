//! Each build reads all that the other stores about a holder.

use serde_json::Value;

use crate::locks::{self, permits, read};
use crate::peer::both_ways;

/// Replaces each time, which changes from one look to the next, with whether it is known.
fn timeless(mut holders: Value) -> Value {
    for holder in holders.as_array_mut().unwrap() {
        for time in ["age_ms", "time_left_ms"] {
            holder[time] = holder[time].is_u64().into();
        }
    }
    holders
}

#[test]
fn both_builds_see_the_same_holder() {
    both_ways(|_, holder, reader| {
        for lock in locks::all() {
            holder.take(&lock);
            for op in ["holders", "list"] {
                let [before, seen, after] = [holder, reader, holder].map(|it| it.ask(op, &lock));
                assert_eq!(seen[0]["pid"], holder.process.id(), "{seen}");
                assert_eq!(seen[0]["request_id"], lock["id"], "{seen}");
                let ages = [&before, &seen, &after].map(|look| look[0]["age_ms"].as_u64());
                assert!(ages.is_sorted(), "{ages:?}");
                assert_eq!(timeless(seen), timeless(before));
            }
            holder.release();
            assert_eq!(reader.ask("list", &lock), Value::Array(Vec::new()));
        }
    });
}

#[test]
fn both_builds_see_every_holder_of_a_shared_lock() {
    both_ways(|_, first, second| {
        for (one, other) in [(read(), read()), (permits(2), permits(1))] {
            first.take(&one);
            second.take(&other);
            let seen = [first, second].map(|peer| timeless(peer.ask("holders", &one)));
            assert_eq!(seen[0].as_array().unwrap().len(), 2);
            assert_eq!(seen[0], seen[1]);
        }
    });
}
