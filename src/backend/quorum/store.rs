//! What the quorum back end keeps.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::member::{Member, Members};
use super::poll::Poll;
use super::presence::{Debts, Presence};
use super::roster::Roster;
use crate::Result;
use crate::backend::Release;
use crate::backend::redis::RedisStore;
use crate::rt::Runtime;
use crate::rt::backoff::Backoff;
use crate::rt::executor::{Executor, Lane};
use crate::rt::times::{GRACE, THREAD_LINGER, TOPOLOGY_REFRESH};
use crate::wire::Claim;
use crate::wire::stamp::ClaimId;

/// How long a name counts as contended after a caller last had to wait for it.
const CONTENDED_FOR: Duration = Duration::from_secs(1);

const BETWEEN_LOOKS: Duration = Duration::from_millis(50);

pub(crate) struct Quorum {
    pub(super) members: Arc<Members>,
    pub(super) roster: Roster,
    pub(super) debts: Arc<Debts>,
    /// It has a thread for each member, so that nothing can starve a renewal (invariant 7).
    pub(super) renewers: Executor,
    /// The claims that this client has been granted.
    pub(super) held: Mutex<HashMap<ClaimId, Arc<Presence>>>,
    /// By the digest of a contended name: the first member that its callers may queue at, and since when.
    queues: Mutex<HashMap<u64, (usize, Instant)>>,
    /// Spaces the waiters' looks at the other members, so that a crowd costs no more than a few waiters.
    pub(super) looks: Mutex<Backoff>,
}

impl Quorum {
    /// Nothing is sent. `is_durable` says that a member which restarts loses nothing.
    pub(crate) fn start(
        stores: Vec<Arc<RedisStore>>,
        is_durable: bool,
        timeout: Duration,
        runtime: &Arc<Runtime>,
    ) -> Result<Arc<Self>> {
        let members = Arc::new(Members::new(stores, runtime, timeout));
        let renewers = Executor::new("leasehold-work", THREAD_LINGER, &runtime.timer);
        let this = Arc::new(Self {
            roster: Roster::new(&members, is_durable),
            debts: Debts::new(&members),
            renewers: (members.all.iter()).try_fold(renewers, |it, _| it.with_standing_thread())?,
            held: Mutex::default(),
            queues: Mutex::default(),
            looks: Mutex::new(Backoff::new(BETWEEN_LOOKS, BETWEEN_LOOKS)),
            members,
        });
        let weak = Arc::downgrade(&this);
        (runtime.timer).every(TOPOLOGY_REFRESH, move || {
            weak.upgrade().map_or((), Self::tidy)
        });
        Ok(this)
    }

    /// Connects now, so that a wrong address, password or list shows at once.
    pub(crate) fn connect(&self) -> Result<()> {
        self.roster.connect(Instant::now() + self.members.timeout)?;
        // This waits out the settle of servers that have only just started.
        let deadline = Instant::now() + self.members.timeout * 2;
        let settle = move |member: &Member| member.store.connect();
        let _ = Poll::of_all((&self.members, Lane::Ask), deadline, settle).finish();
        Ok(())
    }

    fn tidy(self: Arc<Self>) {
        // A lease that is left to expire is never released.
        (self.held.lock()).retain(|_, presence| presence.lasts_on(1).is_some());
        (self.queues.lock()).retain(|_, (_, since)| since.elapsed() < CONTENDED_FOR);
        self.debts.pay(&self.members);
        let runtime = Arc::clone(&self.members.runtime);
        if !runtime.executor.is_full(Lane::Topology) {
            (runtime.executor).spawn(Lane::Topology, move || self.roster.refresh());
        }
    }

    pub(super) fn presence_of(&self, claim: &Claim) -> Option<Arc<Presence>> {
        self.held.lock().get(&claim.id).cloned()
    }

    /// Gives back whatever a claim has got. It waits only for prompt members, and at most until `deadline`.
    pub(super) fn abandon(&self, presence: &Arc<Presence>, deadline: Instant) {
        let release = Release::abandoning(&presence.claim, Instant::now() + self.members.timeout);
        let mut poll = presence.give_back((&self.members, &self.debts), &release, false);
        let until = deadline.min(Instant::now() + GRACE.max(self.members.patience()));
        poll.wait_until(until, |it| {
            !(it.members.all.iter()).any(|member| it.is_awaited(member))
        });
    }

    /// The first member at which a caller may queue for the claim's name, if that is contended.
    pub(super) fn queue_of(&self, claim: &Claim) -> Option<usize> {
        Some(self.queues.lock().get(&claim.name.digest())?.0)
    }

    pub(super) fn set_queue(&self, claim: &Claim, member: Option<usize>) {
        let (mut queues, name) = (self.queues.lock(), claim.name.digest());
        match member {
            Some(member) => queues.insert(name, (member, Instant::now())),
            None => queues.remove(&name),
        };
    }
}

/// What the `leasehold` command shows.
#[cfg(feature = "cli")]
impl Quorum {
    pub(crate) fn stores(&self) -> Vec<&RedisStore> {
        self.members.all.iter().map(|it| &*it.store).collect()
    }

    pub(crate) fn first(&self) -> &RedisStore {
        &self.members.first().store
    }

    pub(crate) fn ensure_votes(&self, deadline: Instant) -> Result<()> {
        self.roster.ensure_votes(deadline)
    }

    /// Why each member has no vote, if it has none.
    pub(crate) fn votes(&self, deadline: Instant) -> Vec<Result<()>> {
        self.roster.hear_all(deadline);
        let vote = |it: &Arc<Member>| it.ensure_vote().map(drop);
        self.members.all.iter().map(vote).collect()
    }
}
