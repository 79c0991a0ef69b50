//! Which members have one claim's key, and giving it back to all of them.
//!
//! A request is decided by a majority, while the other members' copies are still on their way. So each
//! member gets a claim's requests one at a time, and a release never overtakes its acquire (invariant 6).

use std::collections::VecDeque;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};

use super::member::{Member, Members, OVERLAP};
use super::poll::{Poll, ensure_time};
use crate::backend::redis::Follower;
use crate::backend::{Backend, Bid, Release, Title};
use crate::rt::clock::Moment;
use crate::rt::executor::Lane;
use crate::wire::Claim;
use crate::{Error, Mode, Result};

pub(super) struct Presence {
    pub(super) claim: Claim,
    pub(super) bid: Bid,
    /// Its token, and the last that is reserved for its turns.
    pub(super) tokens: OnceLock<(u64, u64)>,
    /// The claim's mode, until a writer becomes a reader.
    pub(super) mode: Mutex<Mode>,
    pub(super) job: Mutex<Job>,
    /// The member at which it has parked for a mutex. On the others, the next waiter may follow it.
    pub(super) queue: OnceLock<usize>,
    /// The lease that it first asked for.
    ttl: Duration,
    /// Once it is being given back, nothing may write its key again.
    is_over: AtomicBool,
    shares: Vec<Mutex<Share>>,
}

/// What the holder has read or written of its run-once job.
#[derive(Default)]
pub(super) struct Job {
    /// The latest that any member may keep one of its versions.
    pub(super) kept_until: Option<Moment>,
    pub(super) has_result: bool,
}

/// What is known of the key on one member.
#[derive(Default)]
pub(super) struct Share {
    pub(super) copy: Option<Found>,
    /// A request that writes the key may have run unseen, or may yet.
    pub(super) in_doubt: bool,
    pub(super) phase: Phase,
    pub(super) follower: Option<Follower>,
    /// `None` while no thread is sending this claim's requests.
    unsent: Option<VecDeque<Box<dyn FnOnce() + Send>>>,
}

/// Whether a vote that a follower gets there is given back.
#[derive(Default, PartialEq, Eq)]
pub(super) enum Phase {
    #[default]
    Queued,
    /// The release of such a vote has been sent, and may yet land.
    Returning,
    /// The claim's turn has come, so it keeps every vote.
    Contending,
}

/// A request that was `sent` then found the key, which lasts at least `until` then.
#[derive(Clone, Copy)]
pub(super) struct Found {
    pub(super) sent: Moment,
    pub(super) until: Moment,
}

/// What a member said to a release.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Released {
    Had,
    /// It never had the key, or has since restarted or let it expire.
    Lacked,
    /// Someone has removed the key.
    Removed,
}

/// A release that one member has yet to get.
struct Debt {
    claim: Claim,
    keep_until: Moment,
    pointless_after: Moment,
}

/// Each member's debts, oldest first.
pub(super) struct Debts(Vec<Mutex<VecDeque<Debt>>>);

impl Presence {
    pub(super) fn new(members: &Members, claim: &Claim, ttl: Duration) -> Arc<Self> {
        Arc::new(Self {
            claim: claim.clone(),
            bid: members.bid(claim.mode),
            tokens: OnceLock::new(),
            mode: Mutex::new(claim.mode),
            job: Mutex::default(),
            queue: OnceLock::new(),
            ttl,
            is_over: AtomicBool::new(false),
            shares: members.all.iter().map(|_| Mutex::default()).collect(),
        })
    }

    pub(super) fn share(&self, member: &Member) -> MutexGuard<'_, Share> {
        self.shares[member.index].lock()
    }

    pub(super) fn is_over(&self) -> bool {
        self.is_over.load(SeqCst)
    }

    /// Whether it has a follower, or a request that is under way may leave one.
    pub(super) fn is_following(&self) -> bool {
        let mut shares = self.shares.iter().map(Mutex::lock);
        shares.any(|it| it.follower.is_some() || it.unsent.is_some())
    }

    /// Notes that a request found or wrote the key, and says whether that copy counts. See [`OVERLAP`].
    pub(super) fn note_found(&self, member: &Member, sent: Moment, until: Moment) -> bool {
        let majority = self.shares.len() / 2 + 1;
        let has_overlap = self.lasts_on(majority) >= Some(Moment::now() + OVERLAP);
        self.note_copy(member, (sent, until), has_overlap)
    }

    /// The same for a copy on which the grant itself rests.
    pub(super) fn note_granted(&self, member: &Member, sent: Moment, until: Moment) {
        self.note_copy(member, (sent, until), member.ensure_vote().is_ok());
    }

    fn note_copy(&self, member: &Member, (sent, until): (Moment, Moment), may_join: bool) -> bool {
        let mut share = self.share(member);
        let last = share.copy.map(|it| it.until);
        let counts = may_join || last > Some(Moment::now());
        match counts {
            true => {
                share.copy = Some(Found {
                    sent,
                    until: until.max(last.unwrap_or(until)),
                })
            }
            false => share.in_doubt = true,
        }
        counts
    }

    /// Until when at least this many members have the key. `None` if that time has passed.
    pub(super) fn lasts_on(&self, count: usize) -> Option<Moment> {
        let ends = self.shares.iter().filter_map(|it| it.lock().copy);
        let mut ends = Vec::from_iter(ends.map(|it| it.until));
        ends.sort_by(|a, b| b.cmp(a));
        (ends.get(count - 1).copied()).filter(|end| *end > Moment::now())
    }

    /// Whether the member ought to have the key. If it does not, someone has removed it.
    pub(super) fn is_expected_on(&self, member: &Member) -> bool {
        let copy = self.share(member).copy;
        copy.is_some_and(|it| it.until > Moment::now() && !member.store.has_changed_after(it.sent))
    }

    /// What it takes to write the key so that it lasts `until` then, whatever the member's clock does.
    pub(super) fn title(&self, until: Moment) -> Option<Title> {
        let (&(token, last_token), left) = (self.tokens.get()?, until.left());
        Some(Title {
            token,
            last_token,
            mode: *self.mode.lock(),
            confirmed: Moment::now(),
            until: until + left / 50 + Duration::from_millis(2),
        })
    }

    /// Asks a member once it has answered this claim's earlier requests, unless the claim is over by then.
    pub(super) fn ask<T: Send + 'static>(
        self: &Arc<Self>,
        poll: &mut Poll<'_, T>,
        member: &Arc<Member>,
        ask: impl FnOnce(&Self, &Member) -> Result<T> + Send + 'static,
    ) {
        let this = Arc::clone(self);
        let job = poll.job(member, move |member| match this.is_over() {
            true => Err(Error::unavailable("the claim has been given up")),
            false => ask(&this, member).inspect_err(|error| {
                this.share(member).in_doubt |= error.is_in_doubt();
            }),
        });
        self.submit(poll.members, member, job);
    }

    fn submit(
        self: &Arc<Self>,
        members: &Members,
        member: &Member,
        job: impl FnOnce() + Send + 'static,
    ) {
        let mut share = self.share(member);
        if let Some(queue) = &mut share.unsent {
            return queue.push_back(Box::new(job));
        }
        share.unsent = Some(VecDeque::new());
        drop(share);
        let (this, index) = (Arc::clone(self), member.index);
        let next = move || {
            let queue = &mut this.shares[index].lock().unsent;
            queue
                .as_mut()?
                .pop_front()
                .or_else(|| queue.take().and(None))
        };
        (members.runtime.executor).spawn(Lane::Member(member.id), move || {
            job();
            std::iter::from_fn(next).for_each(|job| job());
        });
    }

    /// Ends the claim, and releases it on every member that may have its key, or with `blindly` on all.
    /// A release that fails becomes a debt.
    pub(super) fn give_back<'a>(
        self: &Arc<Self>,
        (members, debts): (&'a Members, &Arc<Debts>),
        release: &Release<'_>,
        blindly: bool,
    ) -> Poll<'a, Released> {
        self.is_over.store(true, SeqCst);
        let (keep_until, deadline) = (Moment::now() + release.keep, release.deadline);
        let (buries, was_held) = (blindly && release.in_doubt, self.tokens.get().is_some());
        let pointless_after = (self.lasts_on(1)).max(Some(Moment::now() + self.ttl));
        let pointless_after = pointless_after.unwrap_or(keep_until) + members.timeout;
        let mut poll = Poll::new(members, deadline);
        for member in &members.all {
            let (this, its_own, debts) = (Arc::clone(self), Arc::clone(member), Arc::clone(debts));
            let tell = poll.expect(member);
            self.submit(members, member, move || {
                let (member, mut share) = (&*its_own, this.share(&its_own));
                let (has_copy, follower) = (share.copy.is_some(), share.follower.take());
                let in_doubt = share.in_doubt || buries || follower.is_some();
                drop(share);
                if !(has_copy || in_doubt || blindly) {
                    return tell(Ok(Released::Lacked));
                }
                let release = Release {
                    in_doubt,
                    wakes_follower: was_held
                        && this.queue.get().is_some_and(|it| *it != member.index),
                    ..Release::new(&this.claim, keep_until.left(), deadline)
                };
                let had_key = ensure_time(member, deadline)
                    .and_then(|()| member.timed(|store| store.release(&release)));
                if had_key.as_ref().is_err_and(Error::is_unavailable) {
                    debts.0[member.index].lock().push_back(Debt {
                        claim: this.claim.clone(),
                        keep_until,
                        pointless_after,
                    });
                }
                let follower = follower.filter(|_| had_key.is_ok());
                tell(had_key.map(|had_key| match had_key {
                    true => Released::Had,
                    false if this.is_expected_on(member) => Released::Removed,
                    false => Released::Lacked,
                }));
                // The tombstone has ended it. Reading its replies only saves the connection.
                drop(follower.and_then(|it| it.reply(deadline)));
            });
        }
        poll
    }
}

impl Debts {
    pub(super) fn new(members: &Members) -> Arc<Self> {
        Arc::new(Self(members.all.iter().map(|_| Mutex::default()).collect()))
    }

    /// Sends each member the releases that it has missed, in the background.
    pub(super) fn pay(self: &Arc<Self>, members: &Members) {
        for member in &members.all {
            let (lane, mut debts) = (Lane::Release(member.id), self.0[member.index].lock());
            debts.retain(|it| it.pointless_after > Moment::now());
            if !debts.is_empty() && !members.runtime.executor.is_full(lane) {
                let (this, member, timeout) =
                    (Arc::clone(self), Arc::clone(member), members.timeout);
                (members.runtime.executor).spawn(lane, move || this.pay_to(&member, timeout));
            }
        }
    }

    fn pay_to(&self, member: &Member, timeout: Duration) {
        let debts = &self.0[member.index];
        for debt in std::iter::from_fn(|| debts.lock().pop_front()) {
            let release = Release {
                keep: debt.keep_until.left(),
                ..Release::abandoning(&debt.claim, Instant::now() + timeout)
            };
            if (member.store.release(&release)).is_err_and(|error| error.is_unavailable()) {
                return debts.lock().push_back(debt);
            }
        }
    }
}
