//! Finding out why a script failed. This costs a request, but only on the way to an error.
//!
//! A server that will never run a script says ERR, and so does one that cannot run it just now. The words
//! after that differ from one server or proxy to the next, so the client tries what else works.

use std::time::Instant;

use redis::from_redis_value_ref;

use super::calls;
use crate::base::Name;
use crate::net::{Request, Servers, Via, unexplained};
use crate::wire::keys;
use crate::{Error, ErrorKind};

/// How many times a script and a plain command take turns, so that a flapping server is not misread.
const ROUNDS: usize = 3;

/// Makes the error *unsupported* if the server lacks something, and names what that is.
pub(super) fn explain(
    servers: &Servers,
    name: &Name,
    error: Error,
    has_run_scripts: bool,
    deadline: Instant,
) -> Error {
    match unexplained(&error)
        .and_then(|words| lack(servers, name, words, has_run_scripts, deadline))
    {
        Some(lack) => error.within(ErrorKind::Unsupported, &lack),
        None => error,
    }
}

/// Names the helper key of `request` that has the wrong type, if that is what `error` is about.
pub(super) fn misused_key(
    servers: &Servers,
    name: &Name,
    request: &Request,
    error: &Error,
    deadline: Instant,
) -> Option<Error> {
    let used = error
        .message()
        .contains("WRONGTYPE")
        .then(|| request.keys())?;
    let reply = servers.call(name.key(), &calls::types(&used), || None, deadline);
    let types: Vec<String> = from_redis_value_ref(&reply.ok()?.value).ok()?;
    used.into_iter().zip(types).find_map(|(key, found)| {
        let wanted = keys::type_of(name.prefix(), key)?;
        let fault = format!("has the wrong type: it is a {found:?}, and must be a {wanted:?}");
        (found != wanted && found != "none").then(|| calls::damaged(key, &fault))
    })
}

fn lack(
    servers: &Servers,
    name: &Name,
    words: &str,
    has_run_scripts: bool,
    deadline: Instant,
) -> Option<String> {
    let round = |_| [calls::exists(name), calls::probe(name)].map(|call| (name.key(), call));
    let batch: Vec<_> = (0..ROUNDS).flat_map(round).collect();
    let replies = servers.call_batch(Via::Pool, &batch, deadline).ok()?;
    // A server puts the script's hash and line before the cause, or after it.
    let is_same = |other: &str| {
        let cause = other.rsplit(": ").next().unwrap_or(other);
        words.contains(cause.trim_start_matches("ERR "))
    };
    let mut verdicts = replies.chunks(2).map(|round| match round {
        [Ok(_), Err(error)] if is_same(unexplained(error)?) => {
            let lack = "locks need Lua scripts, by EVAL and EVALSHA";
            (!has_run_scripts).then(|| lack.to_owned())
        }
        [Ok(_), Ok(refused)] => {
            let mut refused: Vec<(String, String)> = from_redis_value_ref(refused).ok()?;
            refused.retain(|(_, error)| is_same(error));
            let has = |command| refused.iter().any(|(it, _)| it == command);
            // A server that takes no writes at all is in trouble that may pass.
            let (command, _) = refused.first().filter(|_| !(has("SET") && has("RPUSH")))?;
            Some(format!(
                "locks need {} inside Lua scripts",
                command.escape_debug()
            ))
        }
        _ => None,
    });
    let first = verdicts.next()??;
    verdicts
        .all(|it| it.as_ref() == Some(&first))
        .then_some(first)
}
