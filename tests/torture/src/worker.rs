//! A worker process: its threads, and how they record what they do.

use std::sync::Barrier;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;
use std::{io, panic, thread};

use leasehold::{BreakDeadlocks, Cancel, Client, Tls};
use parking_lot::{Condvar, Mutex};
use serde::{Deserialize, Serialize};

use crate::broken::{self, Flaw};
use crate::history::{Event, Hold, HoldId, Mode, Owner, Time, ms, now};
use crate::resource::Resource;
use crate::usage::Usage;
use crate::workload::{self, LEASE, REQUEST_TIMEOUT};
use crate::{jobs, steady, tangle};

/// The environment variable that makes this program a worker.
pub const BRIEF: &str = "TORTURE_WORKER";

const THREADS: u32 = 8;

/// The threads of a crowd: more than a shared lock's local line has places for.
const CROWD_THREADS: u32 = 20;

/// Enough waiters with no connection that the rest give up their places in the server's lines.
const IDLE_WAITERS: u32 = 140;

/// For a server that evicts, each script is built once more, and stays.
const SCRIPTS_WITH_COPIES: usize = 384 << 10;

/// Released workers read this too, so see [`crate::builds`] before changing it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Brief {
    pub worker: u32,
    pub seed: u64,
    pub url: String,
    pub ca: Option<String>,
    pub acks: bool,
    pub resource: String,
    pub flaw: Option<Flaw>,
    /// Which worker of each four is the crowd.
    #[serde(default)]
    pub crowd: u32,
    #[serde(default)]
    pub tangles: bool,
    /// It only takes the steady names, and asks for the same few jobs.
    #[serde(default)]
    pub is_quiet: bool,
    #[serde(default)]
    pub evicts: bool,
}

impl Brief {
    fn is_on_quorum(&self) -> bool {
        self.url.contains("-quorum://")
    }

    fn is_full(&self) -> bool {
        self.flaw.is_none() && !self.is_quiet
    }
}

/// Works until a line arrives on standard input.
pub fn main(brief: &Brief) {
    let worker = brief.worker;
    // Its exit status would not show a panic if it were killed first.
    panic::set_hook(Box::new(|panic| Event::Surprise(panic.to_string()).emit()));
    thread::spawn(move || record_pauses(worker));
    make_room_for(match brief.is_quiet {
        true => THREADS * 3,
        false => IDLE_WAITERS + CROWD_THREADS * 3,
    });
    let mut base = Usage::now();
    base.bytes += if brief.evicts { SCRIPTS_WITH_COPIES } else { 0 };
    let client = connect(brief);
    let (stop, dismissal) = (AtomicBool::new(false), Cancel::new());
    thread::scope(|scope| {
        let is_crowd = is_crowd(brief);
        if is_crowd {
            // An emptied member of a quorum has no vote for as long as the longest lease.
            let lease = if brief.is_on_quorum() {
                steady::LEASE
            } else {
                LEASE * 30
            };
            for index in 0..IDLE_WAITERS {
                let (client, cancel) = (&client, &dismissal);
                scope.spawn(move || workload::stand_idle(client, (worker, index), lease, cancel));
            }
        }
        let threads = match (brief.is_quiet, is_crowd) {
            (true, _) => 1,
            (_, true) => CROWD_THREADS,
            _ => THREADS,
        };
        for index in 0..threads + u32::from(brief.tangles) {
            let (client, stop) = (&client, &stop);
            scope.spawn(move || {
                let mut actor = Actor::new(brief, index);
                while !stop.load(Relaxed) {
                    match brief.flaw {
                        Some(flaw) => broken::operate(&mut actor, &brief.url, flaw),
                        None if brief.is_quiet => {
                            let number = actor.rng.u128(..3);
                            workload::expect(workload::run_job(&mut actor, client, number));
                            thread::sleep(ms(30));
                        }
                        None if index == threads => tangle::operate(&mut actor, client),
                        None => workload::operate(&mut actor, client),
                    }
                }
            });
        }
        for (index, job) in [
            (62, jobs::keep_schedule as fn(&mut _, &_, &_)),
            (63, jobs::campaign),
        ] {
            let (client, cancel) = (&client, &dismissal);
            if brief.is_full() {
                scope.spawn(move || job(&mut Actor::new(brief, index), client, cancel));
            }
        }
        for index in (0..steady::NAMES.len()).filter(|_| brief.flaw.is_none()) {
            let (client, cancel) = (&client, &dismissal);
            let mut actor = Actor::new(brief, 50 + index as u32);
            scope.spawn(move || steady::keep_taking(&mut actor, client, index, cancel));
        }
        io::stdin().lines().next();
        if brief.is_full()
            && let Err(error) = workload::outlast_a_lease(&client, worker)
        {
            Event::Surprise(format!("after the faults: {error}")).emit();
        }
        stop.store(true, Relaxed);
        dismissal.cancel();
    });
    client.shutdown(LEASE * 10);
    let idle = Usage::now();
    drop(client);
    let patience = now() + ms(10_000);
    while !Usage::now().is_back_to(base) && now() < patience {
        thread::sleep(ms(10));
    }
    let end = Usage::now();
    Event::Usage { base, idle, end }.emit();
}

/// One worker in four has far more waiters than connections.
fn is_crowd(brief: &Brief) -> bool {
    brief.is_full() && brief.worker % 4 == brief.crowd
}

/// Half of the workers do, and half of either build's.
fn releases_in_background(brief: &Brief) -> bool {
    matches!(brief.worker % 4, 1 | 2)
}

/// One worker in four never blocks, so that all ways to wait meet in one line.
fn connect(brief: &Brief) -> Client {
    let mut builder = Client::builder(&brief.url)
        .lazy()
        // A quiet worker times no call, and must get through on a busy machine.
        .request_timeout(REQUEST_TIMEOUT * if brief.is_quiet { 5 } else { 1 })
        // The other workloads take locks in one order, so any cycle found in them is a surprise.
        .break_deadlocks(BreakDeadlocks::Always);
    if brief.acks {
        builder = builder.replica_acks(1);
    }
    if brief.worker % 4 == 1 {
        builder = builder.max_waiting_connections(0);
    }
    if is_crowd(brief) {
        builder = builder.max_waiting_connections(4);
    }
    if releases_in_background(brief) {
        builder = builder.release_in_background();
    }
    // Its threads often share a pipeline.
    if brief.worker % 4 == 1 || (brief.worker % 4 == 3 && !is_crowd(brief)) {
        builder = builder.pool_size(2);
    }
    if let Some(ca) = &brief.ca {
        builder = builder.tls(Tls::new().ca(ca.as_str()));
    }
    builder.build().unwrap()
}

/// parking_lot keeps a table for the most threads that have ever slept at once. That is no leak of the
/// lock's, so the table is grown before memory is first measured.
fn make_room_for(threads: u32) {
    let all = Barrier::new(threads as usize);
    thread::scope(|scope| {
        let sleep = || {
            Condvar::new().wait_for(&mut Mutex::new(()).lock(), ms(1));
            all.wait();
        };
        let threads: Vec<_> = (0..threads).map(|_| scope.spawn(sleep)).collect();
        threads.into_iter().for_each(|it| it.join().unwrap());
    });
}

fn record_pauses(worker: u32) {
    const BEAT: Duration = ms(5);
    let mut last = now();
    loop {
        thread::sleep(BEAT);
        let (from, to) = (last + BEAT, now());
        if to - from > BEAT * 2 {
            Event::Pause { worker, from, to }.emit();
        }
        last = to;
    }
}

/// One thread of a worker.
pub struct Actor {
    pub owner: Owner,
    pub rng: fastrand::Rng,
    pub resource: Resource,
    pub releases_in_background: bool,
    /// How many a semaphore has. A quorum allows only one.
    pub permits: u32,
}

impl Actor {
    fn new(brief: &Brief, index: u32) -> Self {
        Self {
            owner: (brief.worker, index),
            rng: fastrand::Rng::with_seed(brief.seed << 24 | u64::from(brief.worker << 6 | index)),
            resource: Resource::connect(&brief.resource),
            releases_in_background: releases_in_background(brief),
            permits: if brief.is_on_quorum() {
                1
            } else {
                workload::PERMITS
            },
        }
    }

    /// Ends a hold within `limit`: as often by dropping it as by `unlock`.
    pub fn end<T>(
        &mut self,
        limit: Duration,
        hold: T,
        unlock: fn(T) -> leasehold::Result<()>,
    ) -> leasehold::Result<()> {
        if self.rng.bool() {
            return self.timed(limit, || unlock(hold));
        }
        self.timed(limit, || drop(hold));
        Ok(())
    }

    /// Runs a call that must return within `limit`.
    pub fn timed<T>(&self, limit: Duration, call: impl FnOnce() -> T) -> T {
        let (worker, from) = (self.owner.0, now());
        let result = call();
        let to = now();
        Event::Call {
            worker,
            from,
            to,
            limit,
        }
        .emit();
        result
    }

    /// Records the start of a hold, which ends when the result is dropped.
    pub fn enter<F: Fn() -> Duration>(
        &self,
        name: &str,
        mode: Mode,
        token: u64,
        asked: Time,
        remaining: F,
    ) -> Recording<F> {
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        let (id, entered) = ((self.owner.0, SERIAL.fetch_add(1, Relaxed)), now());
        let until = entered + remaining();
        let (owner, name) = (self.owner, name.into());
        Event::Entered(Hold {
            id,
            owner,
            name,
            mode,
            token,
            asked,
            entered,
            until,
        })
        .emit();
        Recording {
            id,
            until,
            remaining,
        }
    }
}

pub struct Recording<F: Fn() -> Duration> {
    pub id: HoldId,
    pub until: Time,
    remaining: F,
}

impl<F: Fn() -> Duration> Recording<F> {
    /// Notes how long the lock now says that it is valid. The clock is read first, so a pause
    /// cannot make that look later than it is.
    pub fn observe(&mut self) {
        let (time, remaining) = (now(), (self.remaining)());
        if remaining.is_zero() {
            return;
        }
        let (id, until) = (self.id, time + remaining);
        if until > self.until + ms(1) {
            Event::Renewed { id, until }.emit();
        }
        self.until = self.until.max(until);
    }
}

impl<F: Fn() -> Duration> Drop for Recording<F> {
    fn drop(&mut self) {
        self.observe();
        let (id, until) = (self.id, self.until.min(now()));
        Event::Left { id, until }.emit();
    }
}
