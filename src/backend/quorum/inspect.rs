//! Reading who holds a lock, and removing it by force. A holder counts if a majority may have its key.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::member::Member;
use super::poll::Poll;
use super::store::Quorum;
use crate::backend::redis::RedisStore;
use crate::backend::{Backend, Release};
use crate::rt::executor::Lane;
use crate::wire::Claim;
use crate::{Holder, Mode, Result};

/// A listing ends when a majority has finished its own, each step of which has a deadline.
const LONGEST_LISTING: Duration = Duration::from_secs(24 * 3600);

impl Quorum {
    /// Sends one request to each member.
    pub(super) fn ask_all<T: Send + 'static>(
        &self,
        deadline: Instant,
        ask: impl Fn(&RedisStore) -> Result<T> + Clone + Send + 'static,
    ) -> Poll<'_, T> {
        Poll::of_all((&self.members, Lane::Member), deadline, move |member| {
            member.timed(&ask)
        })
    }

    /// The holders that the members' answers to `read` agree on.
    pub(crate) fn holders_by(
        &self,
        deadline: Instant,
        read: impl Fn(&RedisStore) -> Result<Vec<Holder>> + Clone + Send + 'static,
    ) -> Result<Vec<Holder>> {
        merge(self.ask_all(deadline, read))
    }

    pub(super) fn list_all(&self, prefix: &str, timeout: Duration) -> Result<Vec<Holder>> {
        let (prefix, deadline) = (prefix.to_owned(), Instant::now() + LONGEST_LISTING);
        let is_wanted = Arc::new(());
        let wanted = Arc::downgrade(&is_wanted);
        let list = move |member: &Member| match wanted.strong_count() {
            0 => Ok(Vec::new()),
            _ => member.store.list(&prefix, timeout),
        };
        merge(Poll::of_all((&self.members, Lane::Listing), deadline, list))
    }

    /// It also buries the holders' claims, so that none writes its key back to a member that lacked it.
    pub(super) fn force(&self, claim: &Claim, deadline: Instant) -> Result<bool> {
        let holders = self.holders(claim, deadline)?;
        let ids = Vec::from_iter(holders.iter().filter_map(|it| Some(it.stamp.as_ref()?.id)));
        let claim = claim.clone();
        let mut poll = self.ask_all(deadline, move |store| {
            let was_held = store.force_unlock(&claim, deadline)?;
            for id in ids.iter().copied() {
                store.release(&Release::abandoning(
                    &Claim {
                        id,
                        ..claim.clone()
                    },
                    deadline,
                ))?;
            }
            Ok(was_held)
        });
        poll.finish()?;
        Ok(poll.count(|it| *it) + poll.unheard() >= self.members.majority())
    }

    /// Whether a majority has room for the claim, while `member` has only keys that were left behind.
    pub(super) fn is_free_but_for(
        &self,
        member: &Member,
        claim: &Claim,
        deadline: Instant,
    ) -> bool {
        let its_own = claim.clone();
        let mut poll = self.ask_all(deadline, move |store| store.holders(&its_own, deadline));
        let is_obstacle = |it: &&Holder| (claim.mode, it.mode) != (Mode::Read, Mode::Read);
        let is_free = |holders: &Vec<Holder>| !holders.iter().any(|it| is_obstacle(&it));
        let is_stale = |(it, holders): (&Arc<Member>, &Vec<Holder>)| {
            let mut obstacles = holders.iter().filter(is_obstacle);
            it.index == member.index
                && !is_free(holders)
                && obstacles.all(|it| self.is_left_behind(it))
        };
        poll.finish().is_ok()
            && poll.count(is_free) >= self.members.majority()
            && poll.answers().any(is_stale)
    }
}

fn merge(mut poll: Poll<'_, Vec<Holder>>) -> Result<Vec<Holder>> {
    poll.finish()?;
    let mut copies = BTreeMap::<_, Vec<&Holder>>::new();
    for holder in poll.answers().flat_map(|(_, holders)| holders) {
        let id = holder.stamp.as_ref().map(|it| it.id.as_str());
        copies.entry((&holder.name, id)).or_default().push(holder);
    }
    let needed = poll.members.majority() - poll.unheard();
    let holders = copies.into_values().filter_map(|mut copies| {
        copies.sort_by_key(|it| std::cmp::Reverse(it.time_left.unwrap_or(Duration::MAX)));
        Some(Holder {
            age: copies.iter().map(|it| it.age).max()?,
            // It lasts for as long as a majority has it.
            ..Holder::clone(copies.get(needed - 1)?)
        })
    });
    Ok(holders.collect())
}
