//! What a run records. Every time is read from one clock, which all processes share.

use std::io::{self, Write};
use std::ops::RangeInclusive;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use crate::builds::Build;
use crate::faults::Fault;
use crate::usage::Usage;

/// Time since the machine started.
pub type Time = Duration;

pub fn now() -> Time {
    clock_gettime(ClockId::Monotonic).try_into().unwrap()
}

pub const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// A worker, counted from the start of the run, and one of its threads.
pub type Owner = (u32, u32);

/// A worker, and its count of holds.
pub type HoldId = (u32, u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mode {
    Mutex,
    /// A mutex that was taken by a multi-lock.
    Multi,
    /// A mutex that was taken under a request id.
    RequestId,
    /// The mutex under which a run-once does its work.
    Once,
    Read,
    Write,
    Permits {
        count: u32,
        total: u32,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hold {
    pub id: HoldId,
    pub owner: Owner,
    pub name: String,
    pub mode: Mode,
    pub token: u64,
    pub asked: Time,
    pub entered: Time,
    /// The lock promised that it is valid until then, which stands if its worker is killed.
    pub until: Time,
}

impl Hold {
    /// False if the grant had run out by the time its thread saw it.
    pub fn is_valid(&self) -> bool {
        self.until > self.entered
    }
}

/// What a run-once returned.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Answer {
    pub name: String,
    /// Each run returns the token of its hold.
    pub value: u64,
    pub replayed: bool,
    pub asked: Time,
    pub returned: Time,
    /// The rig fills this in.
    #[serde(default)]
    pub worker: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum LossKind {
    Restart,
    /// The primary was killed.
    Failover,
    /// The old primary still answered after the promotion.
    Split,
    /// The same, but its clients could reach nothing else.
    Partition,
    Eviction,
}

/// A server has forgotten what it had acknowledged, or may have.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Loss {
    pub kind: LossKind,
    /// It kept what was written before this.
    pub lacks_from: Time,
    /// When the old primary ceased to be the one whose writes count.
    pub ended: RangeInclusive<Time>,
    /// From just before the new one first answered, until every node named it.
    pub back: RangeInclusive<Time>,
}

/// Released workers write these too, so see [`crate::builds`] before changing one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Event {
    /// The rig has started a worker.
    Started {
        worker: u32,
        build: Build,
        at: Time,
        /// No fault of the network strikes it.
        is_spared: bool,
    },
    Killed {
        worker: u32,
        at: Time,
    },
    Entered(Hold),
    /// The lock has promised more, which stands if its worker is killed.
    Renewed {
        id: HoldId,
        until: Time,
    },
    /// Written before the release, so that a hold with no such record was never released.
    Left {
        id: HoldId,
        until: Time,
    },
    /// A steady hold has ended before its holder was done.
    Lost {
        id: HoldId,
        promised: Time,
        at: Time,
    },
    Answered(Answer),
    /// A scheduled job has begun. Its period is on the server's clock.
    Scheduled {
        period: Duration,
        attempt: u32,
        at: Time,
        /// The rig fills this in.
        #[serde(default)]
        worker: u32,
    },
    /// A thread that takes locks in any order has begun to wait for its second.
    Crossing {
        owner: Owner,
        holds: String,
        wants: String,
        /// Whichever of the two is the read-write lock, it reads.
        reads: bool,
        from: Time,
    },
    /// That wait has ended.
    Crossed {
        owner: Owner,
        at: Time,
        in_deadlock: bool,
    },
    /// A call that had to return within `limit`, its grace included.
    Call {
        worker: u32,
        from: Time,
        to: Time,
        limit: Duration,
    },
    /// A worker did not run, as it was frozen or the machine was busy.
    Pause {
        worker: u32,
        from: Time,
        to: Time,
    },
    /// An error or answer that no fault explains.
    Surprise(String),
    Fault {
        kind: Fault,
        from: Time,
        to: Time,
    },
    Loss(Loss),
    /// A primary may have had no replica, and so refused every worker that requires one.
    NoReplica(RangeInclusive<Time>),
    /// Only the spared workers could reach the primary.
    CutOff(RangeInclusive<Time>),
    /// The faults have stopped, and each of these workers must get each of these names.
    Calm {
        at: Time,
        workers: Vec<u32>,
        names: Vec<String>,
    },
    /// What a worker used before its client existed, while it was idle, and once it was dropped.
    Usage {
        base: Usage,
        idle: Usage,
        end: Usage,
    },
    /// A lock key, or a key with no expiry, once all workers have stopped.
    Leftover(String),
    /// Increments that the resource accepted and that are missing from its counters.
    LostUpdates {
        fenced: u64,
        unfenced: u64,
    },
}

impl Event {
    /// Sends it from a worker to the rig, in one write.
    pub fn emit(&self) {
        let line = serde_json::to_string(self).unwrap() + "\n";
        io::stdout().write_all(line.as_bytes()).unwrap();
    }
}
