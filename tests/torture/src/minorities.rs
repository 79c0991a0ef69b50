//! Faults on a quorum. Each strikes any minority of its members at once.
//!
//! No loss of data is recorded, so the checker excuses nothing for it.

use std::thread;

use fastrand::Rng;
use fixture::{Server, eventually};

use crate::faults::{self, Fault};
use crate::history::ms;
use crate::losses::{self, Striker};

pub const STANDING: &str = "leasehold:{shards}:standing";

pub fn strike(fault: Fault, rng: &mut Rng, striker: &Striker<'_>) {
    let members = striker.stage.deployment.servers();
    let restarts = fault == Fault::Restart || fault.loses_data();
    if restarts {
        eventually("every member to vote", || members.iter().all(has_vote));
    }
    let count = rng.usize(1..=members.len() / 2);
    thread::scope(|scope| {
        for member in rng.choose_multiple(members, count) {
            let mut rng = rng.fork();
            scope.spawn(move || match fault {
                Fault::RestartEmpty => drop(losses::restart(member, None)),
                Fault::RestartStale => drop(losses::restart(member, Some(ms(rng.u64(100..1500))))),
                _ => faults::hit(fault, &mut rng, striker, Some(member)),
            });
        }
    });
}

/// A standing that came back from a disk names an earlier process.
fn has_vote(member: &Server) -> bool {
    let Ok(Some(standing)) = member.try_query::<Option<String>>(&["GET", STANDING]) else {
        return false;
    };
    let words = Vec::from_iter(standing.split(' '));
    words[0] == "voting"
        && member
            .query::<String>(&["INFO", "server"])
            .contains(words[2])
}
