//! A schedule and an election, which every worker of this build joins.

use std::time::UNIX_EPOCH;

use leasehold::{Cancel, Client};

use crate::history::{Event, Mode, ms, now};
use crate::worker::Actor;
use crate::workload::{self, LEASE};

pub fn keep_schedule(actor: &mut Actor, client: &Client, cancel: &Cancel) {
    let schedule = client
        .schedule("schedule")
        .every(ms(100))
        .lease(LEASE)
        .retries(1);
    let mut asked = now();
    workload::expect(schedule.cancel_on(cancel).run(|period, guard| {
        let start = period.start().duration_since(UNIX_EPOCH).unwrap();
        Event::Scheduled {
            period: start,
            attempt: period.attempt(),
            at: now(),
            worker: actor.owner.0,
        }
        .emit();
        workload::work(actor, "schedule", Mode::Mutex, asked, guard);
        asked = now();
        if actor.rng.u8(..4) == 0 {
            Err("it failed")
        } else {
            Ok::<_, &str>(())
        }
    }));
}

pub fn campaign(actor: &mut Actor, client: &Client, cancel: &Cancel) {
    let (election, mut asked) = (client.election("leader").lease(LEASE), now());
    workload::expect(election.cancel_on(cancel).run(|term| {
        let token = term.fencing_token();
        let mut recording = actor.enter("leader", Mode::Mutex, token, asked, || term.remaining());
        for _ in 0..actor.rng.u8(1..150) {
            if term.wait_for_end(ms(10)) {
                break;
            }
            recording.observe();
        }
        asked = now();
    }));
}
