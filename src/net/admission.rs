//! Agreeing with other clients, through a *marker* key on each primary, on when new grants may begin.

use std::thread;
use std::time::{Duration, Instant};

use redis::{Value, cmd, from_redis_value_ref};

use super::continuity::gate::{Admission, Past};
use super::continuity::history::Known;
use super::continuity::life::{Life, Marked};
use super::failure::{self, is_error};
use super::pipeline::Pipeline;
use super::request::{Request, Via};
use super::router::Router;
use super::server::Server;
use crate::rt::clock::Moment;
use crate::rt::times::SETTLE;
use crate::{Error, ErrorKind, Result};

/// Returns once a grant of this lease may be asked of the server, or once the server is known to be a
/// replica. It waits out a settle if there is time.
pub(super) fn admit(
    router: &Router,
    server: &Server,
    lease: Duration,
    deadline: Instant,
) -> Result<()> {
    let address = &server.address;
    if let Known::Replica = server.connections.peer.known() {
        examine(server, Via::Pool, Moment::now(), deadline)?;
    }
    while let Some(life) = server.connections.peer.life() {
        if let Some(policy) = life
            .unsafe_policy()
            .filter(|_| !router.pooling.accepts_eviction)
        {
            return Err(Error::new(
                ErrorKind::Unsupported,
                format!(
                    "{address} may evict any key, held locks included, as its maxmemory-policy is {policy}. \
                 Set that to noeviction or volatile-lru, or take the risk with accept_eviction"
                ),
            ));
        }
        let (end, why) = match life.admission(lease) {
            Admission::Open => break,
            Admission::AskMarker => {
                check_in(router, server, &life, Via::Pool, deadline)?;
                continue;
            }
            Admission::Settling(end) | Admission::HeldBack(end)
                if end.left() <= SETTLE && Instant::now() + end.left() < deadline =>
            {
                thread::sleep(end.left());
                continue;
            }
            Admission::Settling(end) => (end, "has only just become the primary"),
            Admission::HeldBack(end) => (end, "may have lost locks that are still in use"),
        };
        let message = format!(
            "new locks are held back for {:.1} s, as {address} {why}",
            end.left().as_secs_f32()
        );
        return Err(Error::unavailable(message).held_back_until(Instant::now() + end.left()));
    }
    Ok(())
}

/// Reads INFO if the server may have been promoted unseen. A cluster closes no connection for that, and
/// the monitor reads a node only while requests go to it.
pub(super) fn reacquaint(
    router: &Router,
    server: &Server,
    via: Via,
    deadline: Instant,
) -> Result<()> {
    let may_be_new = router.can_change()
        && match server.connections.peer.known() {
            Known::Nothing | Known::Unreadable => false,
            Known::Replica => true,
            // No other primary can have come and gone, and granted anything, within a settle.
            Known::Primary(life) => {
                life.replicas(|it| it.most_online) > 0 && life.last_seen().0.elapsed() > SETTLE
            }
        };
    match may_be_new {
        true => examine(server, via, Moment::now(), deadline).map_err(|it| it.in_doubt(false)),
        false => Ok(()),
    }
}

/// Reads INFO, unless that has been done since `since`, or is refused.
pub(super) fn examine(server: &Server, via: Via, since: Moment, deadline: Instant) -> Result<()> {
    let peer = &server.connections.peer;
    if via == Via::Pool {
        server.connections.greet(deadline)?;
    }
    match peer.known() {
        Known::Unreadable => return Ok(()),
        Known::Primary(life) if life.last_seen().0 >= since => return Ok(()),
        _ => {}
    }
    let (request, sent) = (Request::plain(cmd("INFO")), Moment::now());
    let reply = server
        .submit(&Pipeline::new(via, &[&request], deadline))?
        .remove(0);
    match server
        .accept(reply.value)
        .map(|it| from_redis_value_ref(&it))
    {
        Ok(Ok(info)) => peer.observe(&info, sent),
        Err(error) if error.is_unavailable() && failure::unexplained(&error).is_none() => {
            return Err(error);
        }
        _ => peer.note_unreadable(),
    }
    Ok(())
}

/// Whether a check-in is due. A node's marker is in its first slot, which a client can have had wrong, and which
/// can move.
pub(super) fn needs_check_in(router: &Router, server: &Server, life: &Life) -> bool {
    life.admission(SETTLE) == Admission::AskMarker
        || (life.told()).is_some_and(|slot| slot != router.first_slot(server))
}

/// Writes what this client knows into the marker, and reads what others have written.
pub(super) fn check_in(
    router: &Router,
    server: &Server,
    life: &Life,
    via: Via,
    deadline: Instant,
) -> Result<()> {
    let (sent, slot, mut marked) = (Moment::now(), router.first_slot(server), None);
    if let Some(marker) = &router.pooling.marker {
        let mut request = Request::script(marker.script, 1);
        (request.command.arg((marker.key)(slot))).arg(life.report(slot));
        let reply = server
            .submit(&Pipeline::new(via, &[&request], deadline))?
            .remove(0)
            .value;
        // If its slot is elsewhere or the key is forbidden, this client has only its own knowledge.
        let is_elsewhere = is_error(&reply, "MOVED") || is_error(&reply, "ASK");
        marked = match server.accept(reply) {
            Ok(reply) => Some(parse(&reply)?),
            Err(error) if error.is_unavailable() && !is_elsewhere => return Err(error),
            Err(_) => None,
        };
    }
    if life.check_in(slot, sent, marked) {
        router.pooling.runtime.reporter.warn(format_args!(
            "{} may have lost locks that are still in use, so each new lock waits for its own lease",
            server.address
        ));
    }
    Ok(())
}

fn parse(reply: &Value) -> Result<Marked> {
    let (began, seen, loss): (u64, u64, i64) =
        from_redis_value_ref(reply).map_err(|_| failure::unexpected(reply))?;
    let past = |millis| Past {
        noted: Moment::now(),
        ago: Duration::from_millis(millis),
    };
    Ok(Marked {
        began: began.saturating_mul(1000),
        seen: past(seen),
        loss: loss.try_into().ok().map(past),
    })
}
