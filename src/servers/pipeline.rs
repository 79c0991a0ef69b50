//! Sending several requests on one connection.

use std::time::Instant;

use redis::{Cmd, RedisResult, Value, cmd};

use super::connection::Connection;
use super::failure::is_error;
use super::request::Request;

pub(super) fn replicas_wanted(requests: &[&Request]) -> u32 {
    requests
        .iter()
        .map(|request| request.replicas)
        .max()
        .unwrap_or(0)
}

/// One round trip, and a second for any scripts that the server lacks. Also gives WAIT's reply.
pub(super) fn converse(
    connection: &mut Connection,
    requests: &[&Request],
    asking: bool,
    deadline: Instant,
) -> RedisResult<(Vec<Value>, Option<Value>)> {
    let replicas = replicas_wanted(requests);
    let mut round = |commands: &mut dyn ExactSizeIterator<Item = &Cmd>| -> RedisResult<_> {
        let count = commands.len();
        let mut packed = Vec::new();
        for command in commands {
            if asking {
                cmd("ASKING").write_packed_command(&mut packed);
            }
            command.write_packed_command(&mut packed);
        }
        if replicas > 0 {
            // WAIT covers only its own connection. It must give up in time for its reply to arrive.
            let patience = ((deadline - Instant::now()) / 2).as_millis().max(1) as u64;
            cmd("WAIT")
                .arg(replicas)
                .arg(patience)
                .write_packed_command(&mut packed);
        }
        connection.send(&packed, deadline)?;
        let mut replies = Vec::with_capacity(count);
        for _ in 0..count {
            let refusal = asking.then(|| connection.receive(deadline)).transpose()?;
            let reply = connection.receive(deadline)?;
            replies.push(
                refusal
                    .filter(|reply| *reply != Value::Okay)
                    .unwrap_or(reply),
            );
        }
        Ok((
            replies,
            (replicas > 0)
                .then(|| connection.receive(deadline))
                .transpose()?,
        ))
    };

    let (mut replies, acknowledged) = round(&mut requests.iter().map(|request| &request.command))?;
    let (missing, sources): (Vec<_>, Vec<_>) = (replies.iter_mut().zip(requests))
        .filter(|(reply, _)| is_error(reply, "NOSCRIPT"))
        .map(|(reply, request)| (reply, request.with_source()))
        .unzip();
    if missing.is_empty() {
        return Ok((replies, acknowledged));
    }
    let (again, acknowledged) = round(&mut sources.iter())?;
    for (reply, value) in missing.into_iter().zip(again) {
        *reply = value;
    }
    Ok((replies, acknowledged))
}
