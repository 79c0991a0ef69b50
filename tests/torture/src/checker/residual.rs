//! The cases that `docs/guarantees.md` leaves open after a loss of data, each by its conditions.
//!
//! They depend on which workers *could* act, and never on what the workers did.

use std::collections::{HashMap, HashSet};
use std::ops::RangeInclusive;
use std::time::Duration;

use clap::ValueEnum;

use crate::builds::Build;
use crate::history::{Event, Hold, HoldId, Loss, LossKind, Time, ms};
use crate::steady;
use crate::workload::{self, REQUEST_TIMEOUT};

/// A worker that runs and can reach the server for this long has noticed a change, and acted on it.
const ENOUGH: Duration = ms(1000);

/// A client reads a primary's offset this often, and so learns what a replica must have.
const READS_EVERY: Duration = ms(1200);

/// While a replica is missing, writes count for this long after the primary was last confirmed.
const CONFIRMED_FOR: Duration = ms(2000);

/// A shorter pause hinders nothing.
const BRIEF_PAUSE: Duration = ms(200);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Residual {
    /// The holder was away for the whole wait, and no client that knew the old server could speak up.
    NobodySpoke,
    /// The holder was away, the new primary lacked its last write, and nobody who could speak up knew.
    NobodyKnew,
    /// The holder was away through the settle, and is told of its loss as a rival may have been in.
    LateReclaim,
    /// No process that remembered the record could put it back before the next run.
    RecordNotPutBack,
    /// A released worker ignores the marker and the register, and protects nothing of its own.
    ReleasedWorker,
}

struct Worker {
    is_released: bool,
    started: Time,
    /// When it had yet to start, was dead or paused, or could not count on reaching a server.
    hindered: Vec<RangeInclusive<Time>>,
}

#[derive(Default)]
pub struct Circumstances {
    losses: Vec<Loss>,
    without_replica: Vec<RangeInclusive<Time>>,
    workers: HashMap<u32, Worker>,
    /// Until when each hold was last promised, whether or not it stayed so long.
    promises: HashMap<HoldId, Time>,
    renewed: HashSet<HoldId>,
}

impl Circumstances {
    pub fn of(history: &[Event]) -> Self {
        let (mut this, mut exposed, mut cut_offs) = (Self::default(), Vec::new(), Vec::new());
        for event in history {
            let mut hinder = |worker, span| {
                (this.workers.get_mut(worker).into_iter().zip([span]))
                    .for_each(|(it, span)| it.hindered.push(span));
            };
            match event {
                &Event::Started {
                    worker,
                    build,
                    at,
                    is_spared,
                } => {
                    let new = Worker {
                        is_released: build == Build::Released,
                        started: at,
                        hindered: vec![Time::ZERO..=at],
                    };
                    this.workers.insert(worker, new);
                    exposed.extend((!is_spared).then_some(worker));
                }
                Event::Killed { worker, at } => hinder(worker, *at..=Time::MAX),
                Event::Pause { worker, from, to } if *to - *from > BRIEF_PAUSE => {
                    hinder(worker, *from..=*to);
                }
                Event::Fault { kind, from, to } if kind.hits_the_network() => {
                    cut_offs.push(*from..=*to + REQUEST_TIMEOUT);
                }
                Event::CutOff(span) => cut_offs.push(span.clone()),
                Event::NoReplica(span) => this.without_replica.push(span.clone()),
                Event::Entered(hold) => drop(this.promises.insert(hold.id, hold.until)),
                Event::Renewed { id, until } => {
                    this.promises.insert(*id, *until);
                    this.renewed.insert(*id);
                }
                Event::Loss(loss) => this.losses.push(loss.clone()),
                _ => {}
            }
        }
        for worker in exposed {
            (this.workers.get_mut(&worker).unwrap().hindered).extend(cut_offs.iter().cloned());
        }
        this
    }

    pub fn is_released(&self, worker: u32) -> bool {
        self.workers.get(&worker).is_some_and(|it| it.is_released)
    }

    /// Whether the worker was of this build, and unhindered for `length` on end within `span`, while
    /// the servers answered.
    fn could_act(&self, worker: u32, span: RangeInclusive<Time>, length: Duration) -> bool {
        let Some(worker) = self.workers.get(&worker).filter(|it| !it.is_released) else {
            return false;
        };
        let outages = (self.losses.iter())
            .filter(|loss| loss.kind != LossKind::Eviction)
            .map(|loss| *loss.ended.start()..=*loss.back.end());
        let mut gaps = Vec::from_iter(worker.hindered.iter().cloned().chain(outages));
        gaps.sort_by_key(|gap| *gap.start());
        let mut from = *span.start();
        for gap in gaps {
            if *gap.start() >= from.saturating_add(length) {
                break;
            }
            from = from.max(*gap.end());
        }
        from.saturating_add(length) <= *span.end()
    }

    /// Whether nothing hindered the worker from when the new primary first answered until it had had time to speak.
    fn was_present(&self, worker: u32, loss: &Loss) -> bool {
        let (from, to) = (*loss.back.start(), *loss.back.end() + ENOUGH);
        let is_apart = |gap: &RangeInclusive<Time>| *gap.end() < from || *gap.start() > to;
        let worker = &self.workers[&worker];
        !worker.is_released && worker.hindered.iter().all(is_apart)
    }

    /// The losses that can have taken what was asked for at `asked`, by `time`.
    fn losses_between(&self, asked: Time, time: Time) -> impl Iterator<Item = &Loss> {
        (self.losses.iter()).filter(move |loss| {
            // The small side of a partition goes on for as long as it lasts.
            let end = match loss.kind {
                LossKind::Partition => *loss.ended.end() + steady::LEASE * 2,
                _ => *loss.ended.end(),
            };
            asked <= end && *loss.ended.start() <= time
        })
    }

    /// Why `rival` could be granted a name while `holder` had it, if that is a case that is left open.
    pub fn of_overlap(&self, holder: &Hold, rival: &Hold) -> Option<Residual> {
        let (worker, entered) = (holder.owner.0, rival.entered);
        let lease = match steady::NAMES.contains(&holder.name.as_str()) {
            true => steady::LEASE,
            false => workload::LEASE,
        };
        // Its last grant or renewal that counted was asked for about then. A steady hold is extended,
        // which promises the whole lease.
        let promise = self.promises[&holder.id];
        let is_extended = lease == steady::LEASE && self.renewed.contains(&holder.id);
        let promised_for = if is_extended {
            lease
        } else {
            lease - lease / 50
        };
        let mut last_write = promise.saturating_sub(promised_for).max(holder.asked);
        if !self.renewed.contains(&holder.id) {
            last_write = last_write.min(holder.entered);
        }
        self.losses_between(holder.asked, entered).find_map(|loss| {
            if self.is_released(worker) || self.is_released(rival.owner.0) {
                // After a crash, a current rival outwaits a released holder like any other.
                let is_outwaited = !self.is_released(rival.owner.0)
                    && matches!(loss.kind, LossKind::Restart | LossKind::Failover);
                let is_recent = loss.kind == LossKind::Partition
                    || entered <= *loss.ended.end().max(loss.back.end()) + lease;
                return (is_recent && !is_outwaited).then_some(Residual::ReleasedWorker);
            }
            let counted_until = match loss.kind {
                LossKind::Eviction => return None,
                LossKind::Partition => *loss.ended.end() + CONFIRMED_FOR,
                _ => *loss.ended.end(),
            };
            if last_write > counted_until
                || self.could_act(worker, *loss.back.end()..=entered, ENOUGH)
            {
                return None;
            }
            // The rival needs nobody to tell it what it knows itself.
            let mut speakers = (self.workers.keys().copied())
                .filter(|&it| it == rival.owner.0 || self.was_present(it, loss));
            if loss.kind == LossKind::Restart {
                let knew = |it| self.workers[&it].started + ENOUGH <= *loss.ended.start();
                return (!speakers.any(knew)).then_some(Residual::NobodySpoke);
            }
            let lag = loss.lacks_from..=*loss.ended.start();
            let is_known = speakers.any(|it| self.could_act(it, lag.clone(), READS_EVERY));
            let is_lacking = holder.until + READS_EVERY > loss.lacks_from;
            (is_lacking && !is_known).then_some(Residual::NobodyKnew)
        })
    }

    /// Why a holder that was `promised` more was told `at` that time that its key is gone.
    pub fn of_lost_key(&self, hold: &Hold, at: Time) -> Option<Residual> {
        let has_released = self.workers.values().any(|it| it.is_released);
        let recent = hold.asked.max(at.saturating_sub(steady::LEASE));
        (self.losses_between(recent, at)).find_map(|loss| match loss.kind {
            LossKind::Eviction => None,
            _ if !self.was_present(hold.owner.0, loss) => Some(Residual::LateReclaim),
            // Its grant of any name in the slot comes at once, and refuses the reclaim.
            _ => has_released.then_some(Residual::ReleasedWorker),
        })
    }

    /// Whether a hold that ran out at `until` could have been renewed in the second half of its lease.
    pub fn could_renew(&self, hold: &Hold, until: Time) -> bool {
        let span = hold.entered.max(until.saturating_sub(steady::LEASE / 2))..=until;
        let is_apart =
            |it: &RangeInclusive<Time>| it.end() < span.start() || it.start() > span.end();
        self.without_replica.iter().all(is_apart) && self.could_act(hold.owner.0, span, ENOUGH * 2)
    }

    /// Why a record that `writer` wrote after `asked` could be missing when `runner` ran its job again at
    /// `time`. Each of `knowers` had written it, or had read it by the given time.
    pub fn of_second_run(
        &self,
        (writer, asked): (u32, Time),
        knowers: &[(u32, Time)],
        (runner, time): (u32, Time),
    ) -> Option<Residual> {
        self.losses_between(asked, time).find_map(|loss| {
            let is_split = matches!(loss.kind, LossKind::Split | LossKind::Partition);
            if self.is_released(runner)
                || (self.is_released(writer) && (is_split || loss.kind == LossKind::Eviction))
            {
                return Some(Residual::ReleasedWorker);
            }
            let can_put_back = |&(worker, since): &(u32, Time)| {
                let span = *loss.back.end()..=time;
                since <= *loss.ended.start()
                    && (worker == runner || self.could_act(worker, span, ENOUGH))
            };
            (loss.kind != LossKind::Eviction && !knowers.iter().any(can_put_back))
                .then_some(Residual::RecordNotPutBack)
        })
    }
}
