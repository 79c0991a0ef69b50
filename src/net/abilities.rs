//! What a server can do, learnt by trying it.
//!
//! A server's name and version say little about that, and each proxy refuses a command in its own
//! words. So any refusal of an optional command is taken at face value, and tested again now and then.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use log::Level;
use parking_lot::Mutex;
use redis::{Cmd, ServerError, Value, cmd};

use super::address::Address;
use super::connection::Connection;
use super::failure;
use crate::rt::backoff::Backoff;
use crate::rt::clock::Moment;
use crate::rt::report::Reporter;
use crate::{Error, ErrorKind, Result};

/// How long a refused command is done without.
const RETRIES: Backoff = Backoff::new(Duration::from_secs(5), Duration::from_secs(300));

/// A command that locks work without.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ability {
    Info,
    Blocking,
    Listing,
    Role,
    ClusterSlots,
    SentinelEpoch,
    Tracking,
    Wait,
}

impl Ability {
    const ALL: [Self; 8] = [
        Self::Info,
        Self::Blocking,
        Self::Listing,
        Self::Role,
        Self::ClusterSlots,
        Self::SentinelEpoch,
        Self::Tracking,
        Self::Wait,
    ];

    pub(crate) fn command(self) -> &'static str {
        match self {
            Self::Info => "INFO",
            Self::Blocking => "BLPOP",
            Self::Listing => "SCAN",
            Self::Role => "ROLE",
            Self::ClusterSlots => "CLUSTER SLOTS",
            Self::SentinelEpoch => "SENTINEL MASTER",
            Self::Tracking => "CLIENT TRACKING",
            Self::Wait => "WAIT",
        }
    }

    /// The ACL rules that allow it.
    #[cfg(feature = "cli")]
    pub(crate) fn rights(self) -> String {
        match self {
            Self::Tracking => "+client|tracking +client|caching".into(),
            _ => format!("+{}", self.command().to_lowercase().replace(' ', "|")),
        }
    }

    /// What doing without it costs.
    pub(crate) fn cost(self) -> &'static str {
        match self {
            Self::Info => {
                "a restart, a failover, a step of the clock or eviction can let a second holder in"
            }
            Self::Wait => "a failover of a busy primary holds new locks back for a lease",
            Self::Blocking => "waiters will poll, which is slower and less fair",
            Self::Listing => "locks cannot be listed",
            Self::Role => "a primary that was demoted is noticed only when it refuses a write",
            Self::ClusterSlots => {
                "other nodes are found only through redirects, and their locks cannot be listed"
            }
            Self::SentinelEpoch => {
                "the sentinels' majority is followed, though it may be out of date"
            }
            Self::Tracking => {
                "removed keys and foreign releases are noticed later, and waiting costs more"
            }
        }
    }
}

enum Support {
    Untried,
    Works,
    /// One try was cut off, at this time. That happens to healthy servers too.
    Doubted(Moment),
    Refused {
        why: Error,
        since: Moment,
        retries: Backoff,
    },
}

struct Entry {
    state: Support,
    has_warned: bool,
}

/// What is known of one server.
pub(crate) struct Abilities {
    address: Address,
    reporter: Arc<Reporter>,
    entries: [Mutex<Entry>; Ability::ALL.len()],
}

impl Abilities {
    pub(super) fn new(address: &Address, reporter: &Arc<Reporter>) -> Self {
        let untried = |_| {
            Mutex::new(Entry {
                state: Support::Untried,
                has_warned: false,
            })
        };
        Self {
            address: address.clone(),
            reporter: Arc::clone(reporter),
            entries: Ability::ALL.map(untried),
        }
    }

    pub(super) fn is_known_to_work(&self, ability: Ability) -> bool {
        matches!(self.entries[ability as usize].lock().state, Support::Works)
    }

    pub(super) fn has_tried(&self, ability: Ability) -> bool {
        !matches!(
            self.entries[ability as usize].lock().state,
            Support::Untried
        )
    }

    /// Whether the server has the command, and its ACL forbids it.
    pub(super) fn is_denied(&self, ability: Ability) -> bool {
        let state = &self.entries[ability as usize].lock().state;
        matches!(state, Support::Refused { why, .. } if why.kind() == ErrorKind::Denied)
    }

    /// Each ability that has been tried, and its refusal if it is being done without.
    #[cfg(feature = "cli")]
    pub(crate) fn tried(&self) -> impl Iterator<Item = (Ability, Result<()>)> {
        (Ability::ALL.into_iter()).filter_map(|it| match &self.entries[it as usize].lock().state {
            Support::Untried | Support::Doubted(_) => None,
            Support::Works => Some((it, Ok(()))),
            Support::Refused { why, .. } => Some((it, Err(why.clone()))),
        })
    }

    /// When a command that is being done without may next be tried.
    pub(super) fn next_try(&self, ability: Ability) -> Option<Instant> {
        match &self.entries[ability as usize].lock().state {
            Support::Refused { retries, .. } => retries.next_try(),
            _ => None,
        }
    }

    /// Gives the last refusal, unless the command should be sent. Only one caller gets each retry.
    pub(super) fn permit(&self, ability: Ability) -> Result<()> {
        match &mut self.entries[ability as usize].lock().state {
            Support::Refused { why, retries, .. } => {
                retries.admit(Instant::now()).map_err(|_| why.clone())
            }
            _ => Ok(()),
        }
    }

    /// Notes that a try which was `sent` then has worked. That outweighs only earlier failures.
    pub(super) fn worked(&self, ability: Ability, sent: Moment) {
        let state = &mut self.entries[ability as usize].lock().state;
        match *state {
            Support::Doubted(since) | Support::Refused { since, .. } if sent < since => {}
            _ => *state = Support::Works,
        }
    }

    /// Notes that a try which was `sent` then was cut off. Two in a row count as a refusal. Tries
    /// that overlap count as one, since a restart cuts them all.
    pub(super) fn cut_off(&self, ability: Ability, sent: Moment, error: Error) {
        let mut entry = self.entries[ability as usize].lock();
        match entry.state {
            Support::Untried | Support::Works => entry.state = Support::Doubted(Moment::now()),
            Support::Doubted(since) if sent >= since => {
                drop(entry);
                self.refused(ability, error);
            }
            Support::Doubted(_) | Support::Refused { .. } => {}
        }
    }

    /// Does without the command for a while, and returns the error for one who needs it.
    pub(super) fn refused(&self, ability: Ability, error: Error) -> Error {
        let kind = match error.kind() {
            ErrorKind::Denied => ErrorKind::Denied,
            _ => ErrorKind::Unsupported,
        };
        let why = error.within(kind, &format!("{} cannot be used", ability.command()));
        // Only a call to list sends SCAN, and whoever makes one may have just been given the right.
        if (ability, kind) == (Ability::Listing, ErrorKind::Denied) {
            return why;
        }
        let mut entry = self.entries[ability as usize].lock();
        if !matches!(entry.state, Support::Refused { .. }) {
            entry.state = Support::Refused {
                why: why.clone(),
                since: Moment::now(),
                retries: RETRIES.failed_at(Instant::now()),
            };
        }
        let has_warned = std::mem::replace(&mut entry.has_warned, true);
        drop(entry);
        if !has_warned {
            // Most ACLs and proxies refuse tracking, and no stated bound depends on it.
            let level = if ability == Ability::Tracking {
                Level::Info
            } else {
                Level::Warn
            };
            self.reporter
                .log(level, format_args!("{}: {why}", ability.cost()));
        }
        why
    }

    /// Sends optional commands in turn, and gives the last reply. The inner error is a refusal, after
    /// which `connection` is still fit for use. The outer one is a server that cannot serve at all.
    pub(super) fn attempt(
        &self,
        ability: Ability,
        commands: &[&Cmd],
        connection: &mut Connection,
        reconnect: &dyn Fn() -> Result<Connection>,
        deadline: Instant,
    ) -> Result<Result<Value>> {
        if let Err(why) = self.permit(ability) {
            return Ok(Err(why));
        }
        let address = &self.address;
        let try_on = |connection: &mut Connection| match ask_in_turn(connection, commands, deadline)
        {
            Ok(Value::ServerError(error)) if failure::is_about_the_server(&error) => {
                Err(failure::refused(address, error))
            }
            Ok(Value::ServerError(error)) => Ok(Err(failure::refused(address, error))),
            Ok(value) => Ok(Ok(value)),
            Err(error) if failure::is_hang_up(&error) => Ok(Err(failure::broken(address, error))),
            Err(error) => Err(failure::broken(address, error)),
        };
        // A server that is full or cut off from its data refuses everything alike. So a refusal
        // counts only on a connection that serves. Says whether that took a new connection.
        let prove = |connection: &mut Connection| {
            let mut proof = serves(connection, deadline);
            let is_new = proof.as_ref().is_err_and(failure::is_hang_up);
            if is_new {
                *connection = reconnect()?;
                proof = serves(connection, deadline);
            }
            let proof = proof.map_err(|error| failure::broken(address, error))?;
            proof
                .map(|()| is_new)
                .map_err(|it| failure::refused(address, it))
        };
        let mut outcome = try_on(connection)?;
        if outcome.is_err() && prove(connection)? {
            outcome = try_on(connection)?;
            if outcome.is_err() {
                prove(connection)?;
            }
        }
        if outcome.is_ok() {
            self.worked(ability, Moment::now());
        }
        Ok(outcome.map_err(|refusal| self.refused(ability, refusal)))
    }
}

/// Stops at the first error reply.
fn ask_in_turn(
    connection: &mut Connection,
    commands: &[&Cmd],
    deadline: Instant,
) -> io::Result<Value> {
    commands
        .iter()
        .try_fold(Value::Nil, |last, command| match last {
            Value::ServerError(_) => Ok(last),
            _ => connection.ask(command, deadline),
        })
}

/// Whether the server takes commands on this connection at all. It need not have PING.
fn serves(connection: &mut Connection, deadline: Instant) -> io::Result<Result<(), ServerError>> {
    let mut refusal = Ok(());
    for control in [cmd("PING"), cmd("EXISTS").arg("leasehold").take()] {
        match connection.ask(&control, deadline)? {
            Value::ServerError(error) if !matches!(error.code(), "NOPERM" | "MOVED") => {
                refusal = Err(error);
            }
            _ => return Ok(Ok(())),
        }
    }
    Ok(refusal)
}
