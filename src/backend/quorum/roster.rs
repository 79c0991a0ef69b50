//! Deciding which members have a vote (invariant 1).
//!
//! Each member stores the list of members and until when that is in use, as a shard does. No lease counts
//! unless a majority has the list *recorded* for as long. So the other members can tell one that has lost its
//! data when the last lease that it knew of ends, even if that lease's holder is cut off. It is then
//! *enrolled* with that time, and gets its vote back once the time has passed and it has caught up.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::catch_up::CatchUp;
use super::member::{Member, Members};
use super::poll::{Poll, shortfall};
use crate::backend::redis::{Change, Roll, RollCall, Standing};
use crate::rt::clock::{Moment, trusted};
use crate::rt::executor::Lane;
use crate::rt::times::TOPOLOGY_REFRESH;
use crate::{Error, ErrorKind, Result};

/// How much longer than a lease the list is recorded for, so that it outlasts a refresh that is late.
const MARGIN: Duration = TOPOLOGY_REFRESH.saturating_mul(3);

/// The refreshing keeps leases of up to this length covered. A longer one records the list for itself.
const LONGEST_REFRESHED: Duration = Duration::from_secs(60);

/// If a majority has lost its data at once, the rest may have missed a lease. It is taken to be this long.
const USUAL_LEASE: Duration = Duration::from_secs(30);

pub(super) struct Roster {
    members: Arc<Members>,
    call: Arc<RollCall>,
    catch_up: Arc<CatchUp>,
    /// Until when the list is recorded, and the longest lease that the refreshing covers.
    recorded: Mutex<Option<(Moment, Duration)>>,
    /// Held by the one caller that is asking the members.
    asking: Mutex<()>,
}

fn is_enrolled(roll: &Roll) -> bool {
    matches!(roll.standing, Standing::Learning(_) | Standing::Voting)
}

impl Roster {
    pub(super) fn new(members: &Arc<Members>, is_durable: bool) -> Self {
        let call = RollCall::new(members.all.iter().map(|it| &*it.address), is_durable);
        let call = Arc::new(call);
        Self {
            catch_up: CatchUp::new(members, &call),
            members: Arc::clone(members),
            call,
            recorded: Mutex::default(),
            asking: Mutex::default(),
        }
    }

    /// Fails if the list is no quorum, or is not the one that its members are in use with.
    pub(super) fn connect(&self, deadline: Instant) -> Result<()> {
        let poll = self.review(Duration::ZERO, deadline)?;
        self.help(deadline);
        if let Some(error) = poll.errors().find(|it| !it.is_unavailable()) {
            return Err(error.clone());
        }
        for error in poll.errors() {
            let warning = format_args!("the quorum goes on without one of its members: {error}");
            self.members.runtime.reporter.warn(warning);
        }
        // A command that soon exits must help too, as it may be the only kind of client.
        self.catch_up.wait(deadline);
        Ok(())
    }

    /// Brings what is known of every member up to date, however slow it is.
    #[cfg(feature = "cli")]
    pub(super) fn hear_all(&self, deadline: Instant) {
        self.ask(Duration::ZERO, deadline).wait_for(|_| false);
        let _ = self.connect(Instant::now() + self.members.timeout);
    }

    /// The work of each second.
    pub(super) fn refresh(&self) {
        // Nothing is sent before the client's first use.
        if (self.members.all.iter()).any(|it| it.last_roll().is_some()) {
            let lease = self.recorded.lock().map(|(_, lease)| lease);
            let deadline = Instant::now() + self.members.timeout;
            let _ = match lease {
                Some(lease) => self.record(lease, deadline),
                None => self.review(Duration::ZERO, deadline).map(drop),
            };
            self.help(Instant::now() + self.members.timeout);
        }
    }

    /// Fails unless a majority has a vote.
    pub(super) fn ensure_votes(&self, deadline: Instant) -> Result<()> {
        let check = || {
            let errors = (self.members.all.iter()).filter_map(|it| it.ensure_vote().err());
            match Vec::from_iter(errors) {
                errors if errors.len() < self.members.blocking() => self.ensure_sound(),
                errors => Err(shortfall(&self.members, errors)),
            }
        };
        self.unless(check, deadline, || {
            let (mut poll, majority) = (
                self.review(Duration::ZERO, deadline)?,
                self.members.majority(),
            );
            poll.wait_for(|it| {
                let voters = it.count(|roll| matches!(roll.standing, Standing::Voting));
                voters >= majority || voters + it.pending() < majority
            });
            self.help(deadline);
            self.catch_up.wait(deadline);
            check()
        })
    }

    /// Makes sure that no member which loses its data votes before `end`.
    pub(super) fn cover(&self, end: Moment, deadline: Instant) -> Result<()> {
        let check = || match *self.recorded.lock() {
            Some((until, _)) if until >= end => self.ensure_sound(),
            _ => Err(Error::unavailable("")),
        };
        self.unless(check, deadline, || self.record(end.left(), deadline))
    }

    /// Runs `ask` unless `check` passes, perhaps thanks to another thread that was asking.
    fn unless(
        &self,
        check: impl Fn() -> Result<()>,
        deadline: Instant,
        ask: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        if check().is_ok() {
            return Ok(());
        }
        let halfway = Instant::now() + (deadline - Instant::now()) / 2;
        let _asking = self.asking.try_lock_until(halfway);
        (check().or_else(|_| ask())).map_err(|error| error.in_doubt(false))
    }

    fn record(&self, lease: Duration, deadline: Instant) -> Result<()> {
        // A list that one member refuses must not be written to the others, where it would refuse the right one.
        let is_in_use = (*self.recorded.lock()).is_some_and(|(until, _)| until > Moment::now());
        if !is_in_use || self.ensure_sound().is_err() {
            // A new quorum's members get their votes before any of them knows the list.
            if self
                .review(Duration::ZERO, deadline)?
                .count(|it| it.knew_list)
                == 0
            {
                self.help(deadline);
            }
        }
        let (sent, time) = (Moment::now(), lease + lease / 50 + MARGIN);
        if self.review(time, deadline)?.count(is_enrolled) < self.members.majority() {
            self.help(deadline);
            self.ask(time, deadline)
                .majority(is_enrolled)
                .map_err(|_| {
                    let errors = self
                        .members
                        .all
                        .iter()
                        .filter_map(|it| it.ensure_vote().err());
                    shortfall(&self.members, errors.collect())
                })?;
        }
        let mut recorded = self.recorded.lock();
        let (until, longest) = recorded.unwrap_or((sent, Duration::ZERO));
        *recorded = Some((
            until.max(sent + trusted(time)),
            longest.max(lease.min(LONGEST_REFRESHED)),
        ));
        Ok(())
    }

    /// Calls the roll, which records the list for `time` unless that is zero.
    fn ask(&self, time: Duration, deadline: Instant) -> Poll<'_, Roll> {
        let call = Arc::clone(&self.call);
        Poll::of_all((&self.members, Lane::Ask), deadline, move |member| {
            let answer = member.timed(|it| it.call_roll(&call, Change::Record(time), deadline));
            member.note_roll(&answer);
            answer
        })
    }

    /// Calls the roll, and fails unless the answers allow this client to use the quorum.
    fn review(&self, time: Duration, deadline: Instant) -> Result<Poll<'_, Roll>> {
        let mut poll = self.ask(time, deadline);
        let reached = poll.finish();
        self.ensure_sound().and(reached)?;
        // A member that is down may be the only one that knows of another list, or of an earlier life.
        let is_known = |poll: &Poll<'_, Roll>| poll.count(|it| it.knew_list || is_enrolled(it)) > 0;
        if !is_known(&poll) {
            poll.wait_for(is_known);
            self.ensure_sound()?;
            if poll.unheard() > 0 && !is_known(&poll) {
                let error = poll.shortfall();
                let (kind, context) = (
                    error.kind(),
                    "every member must answer when a quorum is new",
                );
                return Err(error.within(kind, context));
            }
        }
        Ok(poll)
    }

    /// Helps each member that has no vote towards one.
    fn help(&self, deadline: Instant) {
        let newcomer = |member: &Arc<Member>| {
            let roll = member.last_roll()?.ok()?;
            (!is_enrolled(&roll) && self.members.answers(member)).then_some(roll)
        };
        let newcomers = Vec::from_iter(self.members.all.iter().map(newcomer));
        if newcomers.iter().any(Option::is_some) {
            self.enrol(newcomers, deadline);
        }
        self.catch_up.begin_if_due();
    }

    /// The others are asked afresh, as only what they say after a member's loss covers that loss.
    fn enrol(&self, newcomers: Vec<Option<Roll>>, deadline: Instant) {
        let mut poll = self.ask(Duration::ZERO, deadline);
        let is_enough = |it: &Poll<'_, Roll>| it.count(is_enrolled) >= self.members.blocking();
        poll.wait_for(is_enough);
        poll.linger(|_| false);
        if (!is_enough(&poll) && poll.unheard() > 0) || self.ensure_sound().is_err() {
            return;
        }
        let is_used = poll.count(|it| it.knew_list) > 0;
        let is_blank = |it: &Roll| matches!(it.standing, Standing::Blank | Standing::Voting);
        let in_use_for = poll.answers().map(|(_, it)| it.in_use_for).max();
        let mut changes = Poll::new(&self.members, deadline);
        for (member, roll) in self.members.all.iter().zip(newcomers) {
            let Some(roll) = roll else {
                changes.set(member, Ok(()));
                continue;
            };
            let change = match in_use_for.unwrap_or_default() {
                _ if !is_used && poll.count(is_blank) == self.members.all.len() => Change::Found,
                wait if is_enough(&poll) || !is_used => Change::Enrol(wait),
                wait => Change::Enrol(wait.max(USUAL_LEASE.saturating_sub(roll.age))),
            };
            let (call, catch_up) = (Arc::clone(&self.call), Arc::clone(&self.catch_up));
            let job = changes.job(member, move |member| {
                member.note_roll(&member.store.change_standing(&call, &roll, change, deadline));
                // The others may soon lose their data too, so it copies their records now as well.
                catch_up.begin(member.index);
                Ok(())
            });
            (self.members.runtime.executor).spawn(Lane::Ask(member.id), job);
        }
        changes.wait_for(|_| false);
    }

    /// Fails if a member is in use with another list, or is another member under a second name.
    fn ensure_sound(&self) -> Result<()> {
        let mut seen = Vec::<(&str, Arc<str>)>::new();
        for member in &self.members.all {
            let Some(Ok(roll)) = member.last_roll() else {
                continue;
            };
            if let Standing::Foreign(error, until) = &roll.standing
                && *until > Moment::now()
            {
                return Err(error.clone());
            }
            if let Some((other, _)) = seen.iter().find(|(_, it)| *it == roll.process) {
                let message = format!(
                    "{other} and {} are one server, and a quorum needs independent ones",
                    member.address
                );
                return Err(Error::new(ErrorKind::Invalid, message));
            }
            seen.push((&member.address, roll.process));
        }
        Ok(())
    }
}
