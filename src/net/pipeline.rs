//! Sending several requests on one connection.

use std::io;
use std::time::Instant;

use redis::{Value, cmd};

use super::connection::Connection;
use super::failure::is_error;
use super::request::{Receipt, ReplySize, Request, Via};

/// Most requests take fewer bytes than this.
const USUAL_SIZE: usize = 640;

/// One round trip, and a second for any scripts that the server lacks. Also gives WAIT's reply, if any
/// of the others depends on it.
pub(super) fn converse(
    connection: &mut Connection,
    via: Via,
    requests: &[&Request],
    asking: bool,
    deadline: Instant,
) -> io::Result<(Vec<Value>, Option<Value>)> {
    let replicas = requests.iter().map(|it| it.replicas).max().unwrap_or(0);
    let round = |connection: &mut Connection, requests: &[&Request], deadline| {
        send(connection, requests, asking, replicas, deadline)?;
        let mut replies = Vec::with_capacity(requests.len());
        for request in requests {
            let refusal = asking.then(|| connection.receive(deadline)).transpose()?;
            let reply = match request.expected {
                ReplySize::Record { until } => connection.receive_long(deadline, until)?,
                ReplySize::Small | ReplySize::Listing => connection.receive(deadline)?,
            };
            replies.push(refusal.filter(|it| *it != Value::Okay).unwrap_or(reply));
        }
        io::Result::Ok(replies)
    };

    let (began, mut deadline) = (Instant::now(), deadline);
    let mut replies = round(connection, requests, deadline)?;
    let (missing, sources): (Vec<_>, Vec<_>) = (replies.iter_mut().zip(requests))
        .filter(|(reply, _)| is_error(reply, "NOSCRIPT"))
        .map(|(reply, request)| (reply, request.with_source()))
        .unzip();
    if !missing.is_empty() {
        if replicas > 0 {
            connection.receive(deadline)?;
        }
        // A renewal has no caller with a bound, and giving up on a server that answers could lose a lock.
        if via == Via::Reserved {
            deadline += began.elapsed();
        }
        let again = round(connection, &Vec::from_iter(&sources), deadline)?;
        for (reply, value) in missing.into_iter().zip(again) {
            *reply = value;
        }
    }
    let mut answered = requests.iter().zip(&replies);
    if answered.any(|(request, reply)| request.awaits_replicas(reply)) {
        return Ok((replies, Some(connection.receive(deadline)?)));
    }
    if replicas > 0 {
        connection.owe(Receipt::new(drop));
    }
    Ok((replies, None))
}

fn send(
    connection: &mut Connection,
    requests: &[&Request],
    asking: bool,
    replicas: u32,
    deadline: Instant,
) -> io::Result<()> {
    let expected = requests.iter().map(|request| request.expected).max();
    let expected = expected.unwrap_or(ReplySize::Small);
    let mut packed = Vec::with_capacity(requests.len() * USUAL_SIZE);
    for request in requests {
        if asking {
            cmd("ASKING").write_packed_command(&mut packed);
        }
        request.command.write_packed_command(&mut packed);
        if let Some(payload) = request.payload {
            packed.truncate(packed.len() - b"$0\r\n\r\n".len());
            packed.extend(format!("${}\r\n", payload.len()).bytes());
            connection.send(&[&packed, payload], expected, deadline)?;
            packed = b"\r\n".into();
        }
    }
    if replicas > 0 {
        // WAIT covers only its own connection. It must give up in time for its reply to arrive.
        let patience = ((deadline - Instant::now()) / 2).as_millis().max(1) as u64;
        (cmd("WAIT").arg(replicas).arg(patience)).write_packed_command(&mut packed);
    }
    connection.send(&[&packed], expected, deadline)
}
