use std::thread;

use crossbeam_channel::{Sender, unbounded};
use fixture::{PATIENCE, eventually};

use super::*;

const LANE: Lane = Lane::Post(0);

fn executor() -> Executor {
    Executor::new("test", PATIENCE, &Timer::start().unwrap())
}

/// Fills [`LANE`] until the result is dropped.
fn block(executor: &Executor) -> Sender<()> {
    let (unblock, blocked) = unbounded();
    executor.spawn(LANE, move || _ = blocked.recv());
    unblock
}

#[test]
fn a_full_lane_holds_up_no_other_and_its_urgent_and_ordinary_jobs_take_turns() {
    let (executor, (tell, order)) = (executor(), unbounded());
    let job = |lane, number| {
        let tell = tell.clone();
        Job {
            is_urgent: number > 2,
            ..Job::new(lane, move || tell.send(number).unwrap())
        }
    };
    let blocker = block(&executor);
    (1..=6).for_each(|number| executor.submit(job(LANE, number)));
    executor.submit(job(Lane::Post(1), 0));
    assert_eq!(order.recv_timeout(PATIENCE), Ok(0));
    drop((blocker, tell, executor));
    assert_eq!(Vec::from_iter(order), [1, 3, 2, 4, 5, 6]);
}

#[test]
fn a_thread_outlives_a_panic_and_serves_the_next_lane() {
    let (executor, (tell, threads)) = (executor(), unbounded());
    for lane in [LANE, Lane::Topology] {
        let tell = tell.clone();
        executor.spawn(lane, move || {
            tell.send(thread::current().id()).unwrap();
            std::panic::resume_unwind(Box::new(()));
        });
        eventually("the job", || executor.0.state.lock().lanes.is_empty());
    }
    assert_eq!(threads.recv(), threads.recv());
}
