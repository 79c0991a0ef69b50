//! A lease that one build took by request id is extended and released by the other.

use serde_json::json;

use crate::locks::{FORMATS, mutex, request};
use crate::peer::{both_ways, with};

#[test]
fn the_other_build_extends_and_releases_it_only_under_its_id() {
    both_ways(|_, taker, other| {
        for format in FORMATS {
            let lock = request(format);
            let wrong = with(&lock, json!({ "id": "another" }));
            let left = || {
                taker.ask("holders", &lock)[0]["time_left_ms"]
                    .as_u64()
                    .unwrap()
            };
            let earlier = taker.ask("leave_as", &lock).as_u64().unwrap();
            let at_first = left();

            other.fails("extend_as", &wrong, "Lost");
            other.fails("release_as", &wrong, "Lost");
            assert!(left() <= at_first);
            other.ask("extend_as", &lock);
            assert!(left() > at_first);
            other.fails("take", &mutex(format), "Busy");

            other.ask("release_as", &lock);
            taker.fails("release_as", &lock, "Lost");
            taker.wait_for(&mutex(format));
            assert!(taker.token() > earlier);
            taker.release();
        }
    });
}
