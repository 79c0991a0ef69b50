use std::time::Instant;

use super::*;
use crate::Error;
use crate::rt::wakers::{self, Bell};

/// `waker` is that of the second, and is also woken when the lock comes to be wanted.
fn line_of_two(lines: &Arc<Lines>, waker: &Waker) -> (Place, Queued) {
    let newcomer = Newcomer {
        claim: &Claim::new("a", Mode::Mutex).unwrap(),
        waker: Some(waker),
        accepts: None,
        has_tried: false,
    };
    match [(); 2].map(|()| lines.enter(&newcomer, || waker.wake_by_ref())) {
        [Arrival::Placed(place), Arrival::Queued(queued)] => (place, queued),
        _ => panic!("a mutex has one place"),
    }
}

fn outage() -> Outage {
    let now = Instant::now();
    Outage::new(now, now, &Error::unavailable("down"))
}

/// A future that missed the end of an outage would later fail with it.
#[test]
fn the_start_and_the_end_of_an_outage_each_wake_the_line_once() {
    let (bell, waker) = Bell::new();
    let (place, _queued) = line_of_two(&Lines::new(), &waker);
    let has_rung = || bell.sleep(Some(Instant::now()));
    assert!(has_rung());
    for outage in [Some(outage()), None] {
        for wakes in [true, false] {
            place.set_outage(outage.clone());
            assert_eq!(has_rung(), wakes);
        }
    }
}

#[test]
fn nothing_is_woken_under_the_mutex() {
    let (lines, (tell, was_locked)) = (Lines::new(), crossbeam_channel::unbounded());
    let seen = Arc::clone(&lines);
    let waker = wakers::calling(move || tell.send(seen.0.is_locked()).unwrap());
    let (place, _queued) = line_of_two(&lines, &waker);
    place.set_outage(Some(outage()));
    drop(place);
    assert_eq!(Vec::from_iter(was_locked.try_iter()), [false; 3]);
}
