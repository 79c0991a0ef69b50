//! Writing requests to one connection, and reading their replies. Every request is written by
//! [`Pipeline::write`].

use std::io;
use std::time::{Duration, Instant};

use redis::{Value, cmd};

use super::connection::Connection;
use super::failure::is_error;
use super::receipt::Receipt;
use super::request::{ReplySize, Request, Via};

/// Most requests take fewer bytes than this.
const USUAL_SIZE: usize = 640;

/// How long a write waits for a replica that it can do without.
pub(super) const PROMPTLY: Duration = Duration::from_millis(100);

/// How long a script that must be sent again waits for the WAIT before it.
const WAIT_BEFORE_RESENDING: Duration = Duration::from_millis(20);

/// Requests that travel together.
#[derive(Clone, Copy)]
pub(super) struct Pipeline<'a> {
    pub(super) requests: &'a [&'a Request<'a>],
    pub(super) via: Via,
    /// Each follows an ASK redirect.
    pub(super) is_asking: bool,
    /// Each script goes with its source.
    pub(super) has_sources: bool,
    pub(super) deadline: Instant,
}

/// A pipeline's last command, which all of its requests share. It covers only its own connection.
#[derive(Clone, Copy)]
pub(super) struct Wait {
    pub(super) replicas: u32,
    pub(super) patience: Duration,
}

pub(super) enum Answers {
    /// A reply for each request, and WAIT's if any of them depends on it.
    Whole(Vec<Value>, Option<Value>),
    /// The server lacks a script, and a WAIT blocks the connection. Another must carry the sources.
    Blocked(Vec<Value>),
    /// A reply for each request. None depends on the WAIT, which blocks the connection.
    Last(Vec<Value>),
}

impl<'a> Pipeline<'a> {
    pub(super) fn new(via: Via, requests: &'a [&'a Request<'a>], deadline: Instant) -> Self {
        Self {
            requests,
            via,
            is_asking: false,
            has_sources: false,
            deadline,
        }
    }

    /// One round trip, and a second for any scripts that the server lacks.
    pub(super) fn converse(
        &self,
        connection: &mut Connection,
        wait: Option<Wait>,
    ) -> io::Result<Answers> {
        let (began, mut deadline) = (Instant::now(), self.deadline);
        let mut replies = self.round(connection, wait)?;
        let (missing, requests): (Vec<_>, Vec<_>) = (replies.iter_mut().zip(self.requests))
            .filter(|(reply, _)| is_error(reply, "NOSCRIPT"))
            .map(|(reply, request)| (reply, *request))
            .unzip();
        if !missing.is_empty() && !self.has_sources {
            let soon = deadline.min(Instant::now() + WAIT_BEFORE_RESENDING);
            if wait.is_some() && is_blocked(connection, soon)? {
                return Ok(Answers::Blocked(replies));
            }
            // A renewal has no caller with a bound, and giving up on a server that answers could lose a lock.
            if self.via == Via::Reserved {
                deadline += began.elapsed();
            }
            let again = Pipeline {
                requests: &requests,
                has_sources: true,
                deadline,
                ..*self
            };
            for (reply, value) in missing.into_iter().zip(again.round(connection, wait)?) {
                *reply = value;
            }
        }
        let mut answered = self.requests.iter().zip(&replies);
        let is_needed = answered.any(|(request, reply)| request.awaits_replicas(reply));
        let acknowledged = match wait {
            Some(_) if is_needed => Some(connection.receive(deadline)?),
            // A renewal that found its key gone goes on to ask why, and other renewals follow (invariant 7).
            Some(wait) if self.via == Via::Reserved && wait.patience > PROMPTLY => {
                match is_blocked(connection, deadline.min(Instant::now() + PROMPTLY))? {
                    true => return Ok(Answers::Last(replies)),
                    false => None,
                }
            }
            Some(_) => {
                connection.owe(Receipt::new(drop));
                None
            }
            None => None,
        };
        Ok(Answers::Whole(replies, acknowledged))
    }

    fn round(&self, connection: &mut Connection, wait: Option<Wait>) -> io::Result<Vec<Value>> {
        let deadline = self.deadline;
        self.write(connection, wait)?;
        let receive = |request: &&Request| {
            let refusal = (self.is_asking.then(|| connection.receive(deadline))).transpose()?;
            let reply = match request.expected {
                ReplySize::Record { until } => connection.receive_long(deadline, until)?,
                ReplySize::Small | ReplySize::Listing => connection.receive(deadline)?,
            };
            Ok(refusal.filter(|it| *it != Value::Okay).unwrap_or(reply))
        };
        self.requests.iter().map(receive).collect()
    }

    /// After an error the connection is out of step, and must be dropped.
    pub(super) fn write(&self, connection: &mut Connection, wait: Option<Wait>) -> io::Result<()> {
        let expected = self.requests.iter().map(|request| request.expected).max();
        let expected = expected.unwrap_or(ReplySize::Small);
        let mut packed = Vec::with_capacity(self.requests.len() * USUAL_SIZE);
        for request in self.requests {
            if self.is_asking {
                cmd("ASKING").write_packed_command(&mut packed);
            }
            let sourced = self.has_sources.then(|| request.with_source());
            let command = sourced.as_ref().map_or(&request.command, |it| &it.command);
            command.write_packed_command(&mut packed);
            if let Some(payload) = request.payload {
                packed.truncate(packed.len() - b"$0\r\n\r\n".len());
                packed.extend(format!("${}\r\n", payload.len()).bytes());
                connection.send(&[&packed, payload], expected, self.deadline)?;
                packed = b"\r\n".into();
            }
        }
        if let Some(Wait { replicas, patience }) = wait {
            // Zero would mean for ever.
            let patience = patience.as_millis().max(1) as u64;
            (cmd("WAIT").arg(replicas).arg(patience)).write_packed_command(&mut packed);
        }
        connection.send(&[&packed], expected, self.deadline)
    }
}

/// Reads the reply to a WAIT that nobody needs, and says whether it has yet to come by `soon`.
fn is_blocked(connection: &mut Connection, soon: Instant) -> io::Result<bool> {
    match connection.receive(soon) {
        Err(error) if error.kind() == io::ErrorKind::TimedOut => Ok(true),
        outcome => outcome.map(|_| false),
    }
}
