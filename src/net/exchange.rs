//! Sending one pipeline on a link, and again on a new connection if the first was dead.

use std::borrow::Cow;
use std::io;
use std::time::Instant;

use redis::Value;

use super::connection::Connection;
use super::connections::{Age, Connections};
use super::failure::{self, is_error};
use super::pipeline::{Answers, Pipeline};
use super::pool::Link;
use super::reply::{Replies, Reply};
use super::request::{Request, Via};
use super::witness::Witness;
use crate::Result;
use crate::rt::clock::Moment;

/// Gives a reply for each request, error replies included.
pub(super) fn exchange(
    server: &Connections,
    link: &mut Link,
    pipeline: &Pipeline<'_>,
) -> Result<Replies> {
    let (mut pipeline, mut in_doubt, health) = (*pipeline, false, &server.peer.health);
    let Pipeline { via, deadline, .. } = pipeline;
    loop {
        let taken = match via {
            Via::Pool => server.take_pooled(link, deadline),
            Via::Reserved => server.take(link, deadline),
        };
        let (mut connection, age) = taken.map_err(|error| error.in_doubt(in_doubt))?;
        // A short lease leaves no time to find a second dead connection, so any timeout counts.
        let had_time =
            via == Via::Reserved || deadline - Instant::now() >= server.pooling.fair_time;
        let all = pipeline.requests;
        let withheld = Vec::from_iter((0..all.len()).filter(|index| !server.admits(all[*index])));
        let mut admitted = Cow::Borrowed(all);
        for index in withheld.iter().rev() {
            admitted.to_mut().remove(*index);
        }
        let done = |answers, witness, in_doubt| {
            Ok(distribute(
                server,
                (all, &withheld),
                answers,
                witness,
                in_doubt,
            ))
        };
        if admitted.is_empty() {
            // It may owe replies to posted requests, which nobody else would read.
            match connection.settle_owed(deadline) {
                Ok(()) => server.put_back(link, connection),
                Err(error) => connection.fail(&failure::broken(&server.address, error)),
            }
            return done(Default::default(), None, in_doubt);
        }
        let (sent, requests) = (Moment::now(), &*admitted);
        let witness = Witness::before(server, requests, (deadline - Instant::now()) / 2);
        let wait = witness.as_ref().and_then(|it| it.wait);
        let error = match (Pipeline {
            requests,
            ..pipeline
        })
        .converse(&mut connection, wait)
        {
            Ok(Answers::Whole(replies, acknowledged)) => {
                server.peer.note_answer(sent);
                if !keep_if_useful(server, link, (connection, age), &replies) {
                    return done((replies, acknowledged), witness, in_doubt);
                }
                in_doubt |= !are_all_errors(&replies);
                continue;
            }
            Ok(Answers::Last(replies)) => {
                server.peer.note_answer(sent);
                return done((replies, None), witness, in_doubt);
            }
            Ok(Answers::Blocked(replies)) => {
                in_doubt |= !are_all_errors(&replies);
                pipeline.has_sources = true;
                continue;
            }
            Err(error) => error,
        };
        // A full server closes new connections, and serves the old ones.
        let timed_out = error.kind() == io::ErrorKind::TimedOut;
        if (timed_out && had_time) || (!timed_out && age == Age::Used) {
            health.distrust_idle_connections();
        }
        // A connection can be dead with no sign of it until it is used.
        let error = failure::broken(&server.address, error);
        connection.fail(&error);
        witness
            .filter(|_| !timed_out)
            .inspect(|it| it.broke(sent, &error));
        if age == Age::New && !timed_out {
            health.pace.turned_away(&error);
        } else if age == Age::New && had_time {
            health.pace.timed_out(&error);
        }
        if age == Age::New || timed_out || !error.is_unavailable() {
            return Err(error);
        }
        in_doubt = true;
    }
}

/// Gives each request its reply, and a withheld one the word that it was.
pub(super) fn distribute(
    server: &Connections,
    (requests, withheld): (&[&Request], &[usize]),
    (values, acknowledged): (Vec<Value>, Option<Value>),
    mut witness: Option<Witness>,
    in_doubt: bool,
) -> Replies {
    let shortfall =
        (witness.as_mut().zip(acknowledged)).and_then(|(it, reply)| it.count(server, reply).err());
    let mut values = values.into_iter();
    let reply = |(index, request): (usize, &&Request)| {
        let is_withheld = withheld.contains(&index);
        let value = (!is_withheld)
            .then(|| values.next())
            .flatten()
            .unwrap_or_default();
        let has_written = request.awaits_replicas(&value);
        Reply {
            shortfall: has_written.then(|| shortfall.clone()).flatten(),
            witness: has_written.then(|| witness.clone()).flatten(),
            value,
            in_doubt,
            is_withheld,
        }
    };
    requests.iter().enumerate().map(reply).collect()
}

fn are_all_errors(replies: &[Value]) -> bool {
    replies.iter().all(|it| matches!(it, Value::ServerError(_)))
}

/// Gives the connection back, unless its replies show that it is of no use. True if it was such an old
/// one, as a new one may then find the new primary, or log in with fresh credentials.
fn keep_if_useful(
    server: &Connections,
    link: &mut Link,
    (connection, age): (Connection, Age),
    replies: &[Value],
) -> bool {
    let (is_old, health) = (age == Age::Used, &server.peer.health);
    let find = |code| replies.iter().find(|reply| is_error(reply, code));
    let error_of = |reply: &Value| server.accept(reply.clone()).err();
    let demoted = find("READONLY");
    // A full server answers a new connection with a plain error, and closes it.
    let rebuffed = || {
        let refusal = replies
            .first()
            .filter(|_| !is_old && are_all_errors(replies));
        (refusal.and_then(error_of)).filter(|error| failure::unexplained(error).is_some())
    };
    let Some(error) = (demoted.or(find("NOAUTH")).and_then(error_of)).or_else(rebuffed) else {
        if !is_old {
            health.pace.admitted();
        }
        server.put_back(link, connection);
        return false;
    };
    // That a new one is not let in says nothing against the old ones.
    if demoted.is_some() {
        health.distrust_all_connections();
    } else if is_old {
        health.distrust_idle_connections();
    }
    if !is_old {
        health.pace.turned_away(&error);
    }
    is_old
}
