//! Renewing and releasing on a majority.
//!
//! A renewal also writes the key to members that lack it, so a lock outlives any number of restarts. But a
//! key that was removed on purpose must stay lost. So each member's answer is read in the light of whether
//! it ought to have the key.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::member::Member;
use super::poll::{Poll, shortfall};
use super::presence::{Presence, Released};
use super::store::Quorum;
use crate::backend::{Backend, Release, Renew, Renewal, Title};
use crate::net::Via;
use crate::rt::clock::{Moment, trusted};
use crate::rt::executor::Lane;
use crate::wire::Claim;
use crate::{Error, Mode, Result};

/// How long a batch of renewals waits for the other members, if the first majority to answer disagrees.
const TIE_BREAK: Duration = Duration::from_millis(250);

/// How long a release is tried for, if another client took the lock and its lease is not known.
const UNKNOWN_LEASE: Duration = Duration::from_secs(30);

/// A [`Renew`] for other threads to send.
struct Item {
    claim: Claim,
    ttl: Duration,
    restamp: bool,
    title: Option<Title>,
    /// `None` if this client was not granted the claim, and so cannot write it back.
    presence: Option<Arc<Presence>>,
}

/// What one member said to one renewal.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Kept {
    Held,
    Written,
    Removed,
    /// It lacks the key for a good reason and has another's, or its copy does not count.
    Taken,
}

type Answers<'a> = Poll<'a, Vec<Result<Kept>>>;

impl Quorum {
    pub(super) fn renew_all(&self, renewals: &[Renew<'_>], via: Via) -> Vec<Result<Renewal>> {
        let (members, sent) = (&*self.members, Moment::now());
        let Some(longest) = renewals.iter().max_by_key(|it| it.ttl) else {
            return Vec::new();
        };
        let (deadline, majority) = (longest.deadline, members.majority());
        if let Err(error) = self.roster.cover(sent + longest.ttl, deadline) {
            return vec![Err(error); renewals.len()];
        }
        let items = Arc::<[_]>::from_iter(renewals.iter().map(|renew| Item {
            claim: renew.claim.clone(),
            ttl: renew.ttl,
            restamp: renew.restamp,
            title: renew.title,
            presence: self.presence_of(renew.claim),
        }));
        let mut poll = Poll::new(members, deadline);
        for member in &members.all {
            let items = Arc::clone(&items);
            let renew = move |it: &Member| renew_on(it, &items, majority, (via, sent, deadline));
            let job = poll.job(member, renew);
            match via {
                Via::Reserved => self.renewers.spawn(Lane::Renew(member.id), job),
                Via::Pool => (members.runtime.executor).spawn(Lane::Member(member.id), job),
            }
        }
        let mut all = 0..items.len();
        let is_decided = |it: &Answers<'_>| (all.clone()).all(|index| verdict(it, index).is_some());
        poll.wait_for(|it| is_decided(it) || it.answers().count() >= majority);
        // A member that hangs must not hold up other locks' renewals for one that it would decide (invariant 7).
        poll.wait_until(
            Instant::now()
                + if via == Via::Reserved {
                    TIE_BREAK
                } else {
                    deadline - Instant::now()
                },
            is_decided,
        );
        // A key that had to be written may have been removed, which only the other members can show.
        poll.linger(|it| (all.clone()).all(|index| count(it, index, Kept::Held) >= majority));
        let conclude = |index| verdict(&poll, index).ok_or_else(|| failure(&poll, index));
        all.by_ref().map(conclude).collect()
    }

    /// It waits for every prompt member, so that a process which exits next leaves no key behind.
    pub(super) fn give_up(&self, release: &Release<'_>) -> Result<bool> {
        let (members, majority) = (&*self.members, self.members.majority());
        let known = self.held.lock().remove(&release.claim.id);
        let is_valid = (known.as_ref()).is_some_and(|it| it.lasts_on(majority).is_some());
        let blindly = known.is_none();
        let presence =
            known.unwrap_or_else(|| Presence::new(members, release.claim, UNKNOWN_LEASE));
        let mut poll = presence.give_back((members, &self.debts), release, blindly);
        poll.finish()?;
        let count = |answer| poll.count(|it| *it == answer);
        Ok((is_valid && count(Released::Removed) == 0)
            || count(Released::Had) + poll.unheard() >= majority)
    }

    /// A member that misses this learns of it from the next renewal.
    pub(super) fn become_reader(&self, claim: &Claim, deadline: Instant) -> Result<()> {
        let presence = self.presence_of(claim);
        let presence =
            presence.unwrap_or_else(|| Presence::new(&self.members, claim, UNKNOWN_LEASE));
        *presence.mode.lock() = Mode::Read;
        let mut poll = Poll::new(&self.members, deadline);
        for member in &self.members.all {
            presence.ask(&mut poll, member, move |presence, member| {
                member.timed(|store| store.downgrade(&presence.claim, deadline))
            });
        }
        poll.finish()
    }
}

/// Renews each item on one member, and writes those that it may write.
fn renew_on(
    member: &Member,
    items: &[Item],
    majority: usize,
    (via, sent, deadline): (Via, Moment, Instant),
) -> Result<Vec<Result<Kept>>> {
    let renewals = Vec::from_iter(items.iter().map(|it| Renew {
        restamp: it.restamp,
        title: it.title,
        ..Renew::new(&it.claim, it.ttl, deadline)
    }));
    // Another renewal may write the key after this one has found it missing.
    let is_expected =
        |it: &Item| (it.presence.as_ref()).is_some_and(|it| it.is_expected_on(member));
    let expected = Vec::from_iter(items.iter().map(is_expected));
    let found = member.timed(|store| store.renew_copies(&renewals, via, deadline))?;
    let (mut answers, mut writes) = (Vec::new(), Vec::new());
    for ((item, was_expected), found) in items.iter().zip(expected).zip(found) {
        let until = sent + trusted(item.ttl);
        answers.push(found.map(|is_held| match &item.presence {
            Some(presence) if is_held => match presence.note_found(member, sent, until) {
                true => Kept::Held,
                false => Kept::Taken,
            },
            None if is_held => Kept::Held,
            // Invariant 1: only a claim that has never been without a majority may write its key.
            Some(presence)
                if !(was_expected && presence.is_expected_on(member))
                    && let Some(until) = presence.lasts_on(majority).map(|it| it.max(until))
                    && let Some(title) = presence.title(until) =>
            {
                // A release that comes after this leaves a tombstone, in case it overtakes the write.
                presence.share(member).in_doubt = true;
                if !presence.is_over() {
                    writes.push((answers.len(), presence, until, (&item.claim, title)));
                }
                Kept::Taken
            }
            _ => Kept::Removed,
        }));
    }
    let copies = Vec::from_iter(writes.iter().map(|it| it.3));
    let (sent, written) = (
        Moment::now(),
        member.store.write_copies(&copies, via, deadline),
    );
    for ((index, presence, until, _), written) in writes.into_iter().zip(written) {
        answers[index] = written.map(|is_written| {
            match is_written && presence.note_found(member, sent, until) {
                true => Kept::Written,
                false => Kept::Taken,
            }
        });
    }
    Ok(answers)
}

fn count(poll: &Answers<'_>, index: usize, answer: Kept) -> usize {
    poll.count(|all| all[index].as_ref().is_ok_and(|it| *it == answer))
}

/// `None` if the answers so far do not settle it.
fn verdict(poll: &Answers<'_>, index: usize) -> Option<Renewal> {
    let (majority, blocking) = (poll.members.majority(), poll.members.blocking());
    let [held, written, removed, taken] =
        [Kept::Held, Kept::Written, Kept::Removed, Kept::Taken].map(|it| count(poll, index, it));
    if held >= majority {
        Some(Renewal::Held)
    } else if removed == 0 && held + written >= majority {
        Some(Renewal::Reclaimed)
    } else {
        let is_gone = removed > 0 && removed + written + taken >= blocking;
        // A member that has no vote may have a rival's key only from a stale snapshot.
        let against = (poll.answers()).filter(|(member, all)| {
            matches!(all[index], Ok(Kept::Taken)) && member.ensure_vote().is_ok()
        });
        (is_gone || against.count() >= majority).then_some(Renewal::Lost)
    }
}

fn failure(poll: &Answers<'_>, index: usize) -> Error {
    let errors = poll
        .answers()
        .filter_map(|(_, all)| all[index].clone().err());
    match Vec::from_iter(errors) {
        errors if errors.is_empty() => poll.shortfall(),
        errors => shortfall(poll.members, errors),
    }
}
