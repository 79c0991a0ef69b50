use std::sync::Arc;

use parking_lot::RwLock;
use redis::InfoDict;

use super::facts::Facts;
use super::history::{History, Known};
use super::life::Life;
use crate::net::address::Address;
use crate::rt::clock::Moment;

/// Shows the history a primary's INFO, and gives the life that it then knows at that port.
fn observe(history: &History, port: u16, info: &str) -> Arc<Life> {
    let known = RwLock::new(Known::Nothing);
    let facts = Facts::read(&InfoDict::new(&info.replace(' ', "\n")), Moment::now());
    history.observe(&Address::tcp("node", port), &known, facts);
    known.into_inner().life().unwrap()
}

#[test]
fn a_promoted_replica_is_known_to_follow_a_primary_that_has_since_restarted() {
    let history = History::new(false, false);
    let first = observe(&history, 1, "run_id:a master_replid:x uptime_in_seconds:99");
    first.note_token(77, Some(Moment::now()));
    observe(&history, 1, "run_id:b master_replid:y uptime_in_seconds:0");
    observe(&history, 1, "run_id:c master_replid:z uptime_in_seconds:0");
    let info = "run_id:d master_replid:w master_replid2:x uptime_in_seconds:99";
    let promoted = observe(&history, 2, info);
    assert_eq!((promoted.report(0).3, promoted.floor()), ("failover", 77));
}

#[test]
fn every_token_after_a_step_of_the_clock_shows_it_until_the_life_has_ended() {
    let history = History::new(false, false);
    let life = observe(&history, 1, "run_id:a server_time_usec:1000000");
    let shows_step = |token, sent| life.note_token(token, sent).is_some();
    assert!(shows_step(9_000_000_000, Some(Moment::now())));
    assert!(shows_step(9_000_000_001, Some(Moment::now())));
    assert!(shows_step(9_000_000_002, None));
}
