//! Sending one pipeline on a link, and again on a new connection if the first was dead.

use std::io;
use std::time::Instant;

use redis::Value;

use super::connection::Connection;
use super::connections::{Age, Connections};
use super::failure::{self, is_error};
use super::pipeline::{Answers, Pipeline, Wait};
use super::pool::Link;
use super::request::{Replies, Reply, Request, Via};
use crate::{Error, ErrorKind, Result};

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
        let wait = wait_for(server, pipeline.requests, (deadline - Instant::now()) / 2);
        let error = match pipeline.converse(&mut connection, wait) {
            Ok(Answers::Whole(replies, acknowledged)) => {
                if !keep_if_useful(server, link, (connection, age), &replies) {
                    let shortfall = (wait.zip(acknowledged))
                        .and_then(|(wait, reply)| vouch(server, wait, reply).err());
                    let reply = |(request, value): (&&Request, Value)| Reply {
                        shortfall: shortfall
                            .clone()
                            .filter(|_| request.awaits_replicas(&value)),
                        value,
                        in_doubt,
                    };
                    return Ok(pipeline.requests.iter().zip(replies).map(reply).collect());
                }
                in_doubt |= !are_all_errors(&replies);
                continue;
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

/// The WAIT that must end a pipeline of these requests, if any.
pub(super) fn wait_for(
    server: &Connections,
    requests: &[&Request],
    patience: std::time::Duration,
) -> Option<Wait> {
    let replicas = server.pooling.replica_acks;
    (replicas > 0 && requests.iter().any(|it| it.is_replicated))
        .then_some(Wait { replicas, patience })
}

/// Reads the reply to a WAIT, and fails if the writes before it do not count.
pub(super) fn vouch(server: &Connections, wait: Wait, reply: Value) -> Result<()> {
    // The write just before it worked, so the server is in no trouble that would pass.
    let name_wait = |error: Error| match failure::unexplained(&error) {
        Some(_) => error.within(ErrorKind::Unsupported, "replica_acks needs WAIT"),
        None => error,
    };
    match server.accept(reply).map_err(name_wait)? {
        Value::Int(count) if count >= wait.replicas.into() => Ok(()),
        Value::Int(count) => Err(Error::unavailable(format!(
            "{count} of the {} required replicas of {} acknowledged in time",
            wait.replicas, server.address
        ))),
        other => Err(failure::unexpected(&other)),
    }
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
