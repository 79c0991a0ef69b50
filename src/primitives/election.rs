//! One leader among many processes.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use crossbeam_channel::Receiver;

use super::setters::lease_setter;
use crate::acquire::{Patience, Target};
use crate::backend::Caller;
use crate::rt::{channels, wakers};
use crate::wire::stamp::ClaimId;
use crate::{Cancel, ErrorKind, Holder, Mode, Result, Watch};

/// The pause before another campaign, so that a closure that returns at once does not spin.
const REST: Duration = Duration::from_millis(100);

/// How often [`Election::wait_for_change`] looks.
const LOOK_EVERY: Duration = Duration::from_millis(200);

/// Makes one process at a time the leader, and the others stand by.
///
/// ```
/// use std::time::Duration;
///
/// let (client, stop) = (leasehold::Client::in_memory(), leasehold::Cancel::new());
/// let election = client.election("indexer").value("10.0.0.7:8080").cancel_on(&stop);
/// election.run(|term| {
///     while !term.wait_for_end(Duration::from_millis(10)) {
///         // One round of the leader's work, which sends `term.fencing_token()` with its writes.
///         assert_eq!(election.leader().unwrap().unwrap().value(), "10.0.0.7:8080");
///         stop.cancel();
///     }
/// })?;
/// assert!(election.leader()?.is_none());
/// # Ok::<(), leasehold::Error>(())
/// ```
///
/// The leader holds the [`Mutex`](crate::Mutex) of the election's name, and has its guarantees: two terms
/// never both say [`is_leader`](Term::is_leader). If a leader dies, a standby leads within a lease.
#[derive(Clone, Debug)]
#[must_use = "nothing happens until `run` is called"]
pub struct Election {
    target: Target,
}

impl Election {
    pub(crate) fn new(target: Target) -> Self {
        let target = Target {
            reentrant: false,
            stands_by: true,
            ..target
        };
        Self { target }
    }

    super::setters::name_getter!();
    lease_setter!();

    /// Publishes this text, such as an address, for as long as this process leads. It is the hold's
    /// [label](crate::Mutex::label), and so can have up to 256 bytes.
    pub fn value(mut self, value: impl AsRef<str>) -> Self {
        self.target.label = Some(value.as_ref().into());
        self
    }

    /// Lets another thread end the campaign, the present term or a wait for a change.
    pub fn cancel_on(mut self, cancel: &Cancel) -> Self {
        self.target.cancel = Some(cancel.clone());
        self
    }

    /// Campaigns, and calls `lead` each time that this process becomes the leader, until it is cancelled or
    /// the client is shut down. It outlasts outages.
    ///
    /// `lead` should return soon after its [`Term`] ends. Returning sooner resigns, and so does a
    /// panic. The next standby then leads at once, and this process goes to the back of the line.
    ///
    /// # Errors
    /// Only those that retrying cannot fix, such as *invalid* or *denied*. Cancellation gives `Ok`.
    pub fn run(&self, mut lead: impl FnMut(&Term)) -> Result<()> {
        let wait = self.target.wait(Patience::Forever);
        loop {
            match self.target.guard(Mode::Mutex, Patience::Forever) {
                Ok(guard) => {
                    let term = Term(Watch::of_all([guard.view()].into_iter()));
                    let its_own = term.clone();
                    let end = wakers::calling(move || its_own.resign());
                    let _subscriptions = wait.interrupts.subscribe(&end);
                    if wait.interrupts.ensure_none().is_ok() && term.is_leader() {
                        self.lead_once(|| lead(&term));
                    }
                    // A loss or a failure has been logged, and a failed release is retried.
                    let _ = guard.unlock();
                }
                Err(error) if error.kind() == ErrorKind::Cancelled => return Ok(()),
                Err(error) if error.is_unavailable() => {
                    let message = format_args!("the campaign goes on through an outage: {error}");
                    self.target.engine.core.reporter.warn(message);
                }
                Err(error) => return Err(error),
            }
            wait.pause(REST, None);
        }
    }

    fn lead_once(&self, lead: impl FnOnce()) {
        if catch_unwind(AssertUnwindSafe(lead)).is_err() {
            let message = format_args!("lock {:?}: its leader panicked, and resigns", self.name());
            self.target.engine.core.reporter.warn(message);
        }
    }

    /// Who leads, if anyone. This does not campaign.
    pub fn leader(&self) -> Result<Option<Leader>> {
        Ok(self.target.holders(Mode::Mutex)?.pop().map(Leader))
    }

    /// Waits until [`leader`](Self::leader) would give something other than `known`, and gives that. After
    /// `timeout` it gives the leader as it is. It looks five times a second, and does not campaign.
    ///
    /// # Errors
    /// *Cancelled*, or *unavailable* after an outage that lasts for the `timeout` or the client's
    /// `outage_timeout`.
    pub fn wait_for_change(
        &self,
        known: Option<&Leader>,
        timeout: Duration,
    ) -> Result<Option<Leader>> {
        let wait = self.target.wait(Patience::lasting(timeout));
        loop {
            let is_last_look = wait.is_over();
            self.target.named(|| wait.interrupts.ensure_none())?;
            let look = || self.target.holders_by(Mode::Mutex, wait.request_deadline());
            let found = wait.through_outage(|| true, look);
            self.target.named(|| wait.interrupts.ensure_none())?;
            let leader = found?.pop().map(Leader);
            if is_last_look || leader.as_ref() != known {
                return Ok(leader);
            }
            wait.pause(LOOK_EVERY, None);
        }
    }
}

/// One stretch of leadership. Clones can go to other threads.
///
/// It ends when the lock is lost, the election is cancelled, the client is shut down, or it is resigned.
#[derive(Clone)]
pub struct Term(Watch);

impl Term {
    /// A number that is greater for each term. See [`Guard::fencing_token`](crate::Guard::fencing_token).
    pub fn fencing_token(&self) -> u64 {
        self.0.fencing_token()
    }

    /// Whether the term goes on. It reads a local deadline, and once false it stays false.
    pub fn is_leader(&self) -> bool {
        self.0.is_held()
    }

    /// How long the term is safe if its lease is never renewed again. Zero once it has ended.
    pub fn remaining(&self) -> Duration {
        self.0.remaining()
    }

    /// A channel that never has a message, and disconnects when the term ends.
    pub fn ended(&self) -> Receiver<()> {
        self.0.ended()
    }

    /// Waits for at most `timeout`, and says whether the term has ended. `Duration::MAX` waits until it has.
    pub fn wait_for_end(&self, timeout: Duration) -> bool {
        let _ = channels::receive(&self.ended(), Instant::now().checked_add(timeout));
        !self.is_leader()
    }

    /// Ends the term. A standby can lead as soon as the leader's closure has returned, and has a head start.
    pub fn resign(&self) {
        self.0.end();
    }
}

impl fmt::Debug for Term {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Term").field(&self.0).finish()
    }
}

/// The leader, as the store saw it a moment ago. Two are equal if they are of the same term, or if another
/// library holds the key in both.
#[derive(Clone, Debug)]
pub struct Leader(Holder);

impl Leader {
    /// What it gave to [`Election::value`]. It is empty if it gave nothing.
    pub fn value(&self) -> &str {
        self.0.label().unwrap_or_default()
    }

    /// Its host and process, and how long it has led.
    pub fn holder(&self) -> &Holder {
        &self.0
    }

    fn term(&self) -> Option<(ClaimId, u64)> {
        self.0.stamp.as_ref().map(|stamp| (stamp.id, stamp.thread))
    }
}

impl PartialEq for Leader {
    fn eq(&self, other: &Self) -> bool {
        self.term() == other.term()
    }
}

impl Eq for Leader {}
