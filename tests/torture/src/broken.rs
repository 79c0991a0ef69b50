//! A SET NX lock with a chosen flaw, to show that the rig catches it.

use std::thread;
use std::time::Duration;

use clap::ValueEnum;
use fixture::redis::{self, RedisResult};
use serde::{Deserialize, Serialize};

use crate::history::{Mode, ms, now};
use crate::worker::Actor;
use crate::workload::HOT;

const LEASE: Duration = ms(200);

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
pub enum Flaw {
    /// The control, which must pass.
    None,
    /// Release is a bare DEL.
    UncheckedRelease,
    /// The lease is counted from the reply, and not from the request.
    LeaseFromReply,
}

pub fn operate(actor: &mut Actor, url: &str, flaw: Flaw) {
    // A thread for each name keeps every name busy.
    let name = HOT[actor.owner.1 as usize % HOT.len()];
    if hold(actor, url, name, flaw).is_err() {
        thread::sleep(ms(5));
    }
}

fn hold(actor: &mut Actor, url: &str, name: &str, flaw: Flaw) -> RedisResult<()> {
    const TAKE: &str = "if redis.call('SET', KEYS[1], ARGV[1], 'NX', 'PX', ARGV[2]) then
        local time = redis.call('TIME') return time[1] * 1e6 + time[2] end";
    const FREE: &str =
        "if redis.call('GET', KEYS[1]) == ARGV[1] then redis.call('DEL', KEYS[1]) end";

    let mut server = redis::Client::open(url)?.get_connection()?;
    let id = actor.rng.u64(..);
    let (asked, token) = loop {
        let asked = now();
        let mut take = redis::cmd("EVAL");
        take.arg((TAKE, 1, name, id, LEASE.as_millis() as u64));
        match take.query(&mut server)? {
            Some(token) => break (asked, token),
            None => thread::sleep(ms(5)),
        }
    };
    let from = if flaw == Flaw::LeaseFromReply {
        now()
    } else {
        asked
    };
    let remaining = || (from + LEASE - ms(3)).saturating_sub(now());
    let recording = actor.enter(name, Mode::Mutex, token, asked, remaining);
    actor
        .resource
        .increment(name, token, || thread::sleep(LEASE * 3 / 4));
    drop(recording);
    match flaw {
        Flaw::UncheckedRelease => redis::cmd("DEL").arg(name).exec(&mut server)?,
        _ => redis::cmd("EVAL")
            .arg((FREE, 1, name, id))
            .exec(&mut server)?,
    }
    // Leaves the lock to the others for longer than they take to ask again.
    thread::sleep(ms(10));
    Ok(())
}
