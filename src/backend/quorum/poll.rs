//! Asking the members at once, and collecting their answers only for as long as they matter.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};

use super::member::{Member, Members};
use crate::rt::channels;
use crate::rt::executor::Lane;
use crate::{Error, ErrorKind, Result};

pub(super) struct Poll<'a, T> {
    pub(super) members: &'a Members,
    /// By member. `None` until it has answered or failed.
    answers: Vec<Option<Result<T>>>,
    sender: Sender<(usize, Result<T>)>,
    receiver: Receiver<(usize, Result<T>)>,
    deadline: Instant,
}

/// The error for a request whose time ran out before it was sent.
pub(super) fn ensure_time(member: &Member, deadline: Instant) -> Result<()> {
    (Instant::now() < deadline)
        .then_some(())
        .ok_or_else(|| silence(member).in_doubt(false))
}

pub(super) fn silence(member: &Member) -> Error {
    Error::unavailable(format!("{} did not answer in time", member.address))
}

impl<'a, T: Send + 'static> Poll<'a, T> {
    /// A poll in which nobody has been asked yet.
    pub(super) fn new(members: &'a Members, deadline: Instant) -> Self {
        let (sender, receiver) = crossbeam_channel::unbounded();
        Self {
            members,
            answers: members.all.iter().map(|_| None).collect(),
            sender,
            receiver,
            deadline,
        }
    }

    /// Asks every member, each in its own lane.
    pub(super) fn of_all(
        (members, lane): (&'a Members, fn(u64) -> Lane),
        deadline: Instant,
        ask: impl Fn(&Member) -> Result<T> + Clone + Send + 'static,
    ) -> Self {
        let mut poll = Self::new(members, deadline);
        for member in &members.all {
            (members.runtime.executor).spawn(lane(member.id), poll.job(member, ask.clone()));
        }
        poll
    }

    /// The job that gets a member's answer, in place of any earlier one.
    pub(super) fn job<F: FnOnce(&Member) -> Result<T> + Send + 'static>(
        &mut self,
        member: &Arc<Member>,
        ask: F,
    ) -> impl FnOnce() + Send + use<T, F> {
        let (member, deadline, tell) = (Arc::clone(member), self.deadline, self.expect(member));
        move || tell(ensure_time(&member, deadline).and_then(|()| ask(&member)))
    }

    /// The function that takes a member's answer, in place of any earlier one.
    pub(super) fn expect(&mut self, member: &Member) -> impl FnOnce(Result<T>) + Send + use<T> {
        let (index, sender) = (member.index, self.sender.clone());
        self.answers[index] = None;
        move |answer| drop(sender.send((index, answer)))
    }

    pub(super) fn set(&mut self, member: &Member, answer: Result<T>) {
        self.answers[member.index] = Some(answer);
    }

    /// Takes in answers until `is_enough`, or none is to come, or the time is `until` or the deadline.
    pub(super) fn wait_until(&mut self, until: Instant, is_enough: impl Fn(&Self) -> bool) {
        while !is_enough(self)
            && self.pending() > 0
            && let Ok((index, answer)) = channels::receive(&self.receiver, until.min(self.deadline))
        {
            self.answers[index] = Some(answer);
        }
    }

    pub(super) fn wait_for(&mut self, is_enough: impl Fn(&Self) -> bool) {
        self.wait_until(self.deadline, is_enough);
    }

    /// Waits until a majority has given an answer that `counts`, and fails once none can.
    pub(super) fn majority(&mut self, counts: impl Fn(&T) -> bool) -> Result<()> {
        let majority = self.members.majority();
        self.wait_for(|it| {
            let count = it.count(&counts);
            count >= majority || count + it.pending() < majority
        });
        (self.count(&counts) >= majority)
            .then_some(())
            .ok_or_else(|| self.shortfall())
    }

    /// Waits briefly for the members that are prompt, unless the answers so far are enough.
    pub(super) fn linger(&mut self, is_enough: impl Fn(&Self) -> bool) {
        self.linger_for(Duration::MAX, is_enough);
    }

    pub(super) fn linger_for(&mut self, at_most: Duration, is_enough: impl Fn(&Self) -> bool) {
        let until = Instant::now() + self.members.patience().min(at_most);
        self.wait_until(until, |it| {
            is_enough(it) || !(it.members.all.iter()).any(|member| it.is_awaited(member))
        });
    }

    /// Waits for a majority, and then for the other members that are prompt.
    pub(super) fn finish(&mut self) -> Result<()> {
        self.majority(|_| true)?;
        self.linger(|_| false);
        Ok(())
    }

    pub(super) fn is_awaited(&self, member: &Member) -> bool {
        self.answers[member.index].is_none() && self.members.is_prompt(member)
    }

    pub(super) fn answers(&self) -> impl Iterator<Item = (&'a Arc<Member>, &T)> {
        let all = self.members.all.iter().zip(&self.answers);
        all.filter_map(|(member, answer)| Some((member, answer.as_ref()?.as_ref().ok()?)))
    }

    pub(super) fn errors(&self) -> impl Iterator<Item = &Error> {
        (self.answers.iter()).filter_map(|answer| answer.as_ref()?.as_ref().err())
    }

    pub(super) fn count(&self, counts: impl Fn(&T) -> bool) -> usize {
        self.answers().filter(|(_, it)| counts(it)).count()
    }

    pub(super) fn pending(&self) -> usize {
        self.answers.iter().filter(|it| it.is_none()).count()
    }

    /// How many have failed, or have yet to answer.
    pub(super) fn unheard(&self) -> usize {
        self.answers.len() - self.count(|_| true)
    }

    /// Why there is no majority.
    pub(super) fn shortfall(&self) -> Error {
        let is_late = Instant::now() >= self.deadline;
        let all = self.members.all.iter().zip(&self.answers);
        let errors = all.filter_map(|(member, answer)| match answer {
            Some(answer) => answer.as_ref().err().cloned(),
            None => is_late.then(|| silence(member)),
        });
        shortfall(self.members, errors.collect())
    }
}

/// One error for those of several members, which names each of them.
pub(super) fn shortfall(members: &Members, errors: Vec<Error>) -> Error {
    if let Some(error) = errors.iter().find(|it| !it.is_unavailable()) {
        return error.clone();
    }
    let causes = Vec::from_iter(errors.iter().map(Error::message)).join("; ");
    let mut ends = Vec::from_iter(errors.iter().filter_map(Error::held_back));
    ends.sort();
    // A majority is there once so many of the members that are held back have their votes.
    let lacking = errors.len().checked_sub(members.blocking());
    let (majority, all) = (members.majority(), members.all.len());
    match lacking.and_then(|index| ends.get(index)) {
        Some(end) => {
            let left = (*end - Instant::now()).as_secs_f32();
            Error::unavailable(format!("new locks are held back for {left:.1} s: {causes}"))
                .held_back_until(*end)
        }
        None => Error::new(
            ErrorKind::Unavailable,
            format!("the quorum needs {majority} of its {all} members: {causes}"),
        ),
    }
}
