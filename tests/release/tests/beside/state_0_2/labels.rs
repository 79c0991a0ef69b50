//! Each build reads the other's labels, and sees when its holder has finished.

use serde_json::{Value, json};

use crate::locks::{FORMATS, LABEL, labelled, mutex, once, permits, read, write};
use crate::peer::{both_ways, with};

fn locks() -> impl Iterator<Item = Value> {
    let locks = FORMATS.map(mutex).into_iter();
    locks.chain([read(), write(), permits(2)])
}

#[test]
fn a_holders_label_is_seen() {
    both_ways(|_, holder, reader| {
        for lock in locks().chain([once()]) {
            holder.take(&labelled(&lock));
            let expected = json!([{ "label": LABEL, "finished": false }]);
            assert_eq!(reader.ask("labels", &lock), expected, "{lock}");
            holder.release();
            assert_eq!(reader.ask("labels", &lock), json!([]), "{lock}");
        }
    });
}

#[test]
fn a_hold_that_waits_out_its_min_hold_is_seen_as_finished_and_still_excludes() {
    both_ways(|server, holder, reader| {
        for lock in locks() {
            server.query::<()>(&["FLUSHALL"]);
            holder.take(&with(&labelled(&lock), json!({ "min_hold": true })));
            holder.release();
            let expected = json!([{ "label": LABEL, "finished": true }]);
            assert_eq!(reader.ask("labels", &lock), expected, "{lock}");
            let rival = if lock == read() { write() } else { lock };
            reader.fails("take", &rival, "Busy");
        }
    });
}
