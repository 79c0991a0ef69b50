//! Keeping an eye on each primary, so that even an idle client notices a restart within the settle.
//!
//! It looks at an idle connection without sending anything. It reads INFO only when that connection has
//! closed, or else once a minute. A primary with replicas is read every second.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::admission::{check_in, examine, needs_check_in};
use super::continuity::history::Known;
use super::continuity::life::Life;
use super::request::Via;
use super::router::Router;
use super::server::Server;
use crate::Result;
use crate::rt::clock::Moment;
use crate::rt::executor::Lane;
use crate::rt::times::MONITOR_TICK;

const READ_EVERY: Duration = Duration::from_secs(60);
const WITH_REPLICAS: Duration = Duration::from_millis(900);

/// While a replica is missing, a write counts only if the primary was confirmed this recently. The
/// monitor asks more often than that, so that no write has to.
pub(super) const CONFIRMED_FOR: Duration = Duration::from_secs(2);

pub(super) fn start(router: &Arc<Router>) {
    let weak = Arc::downgrade(router);
    (router.pooling.runtime.timer).every(MONITOR_TICK, move || {
        weak.upgrade().map_or((), |it| tick(&it))
    });
}

fn tick(router: &Arc<Router>) {
    if router.history.is_empty() {
        return;
    }
    for server in router.known_primaries() {
        let mut visit = server.visited_since.lock();
        match *visit {
            // A primary that hangs may have been replaced.
            Some(since) if since.elapsed() > MONITOR_TICK * 2 => router.doubt(),
            None if is_due(router, &server) => {
                let executor = &router.pooling.runtime.executor;
                let (router, its_own) = (Arc::clone(router), Arc::clone(&server));
                let run = move || {
                    if self::visit(&router, &its_own).is_err() {
                        router.doubt();
                    }
                    *its_own.visited_since.lock() = None;
                };
                *visit = executor
                    .try_spawn([(Lane::Ask(server.id), run)])
                    .ok()
                    .map(|()| Instant::now());
            }
            _ => {}
        }
    }
}

fn is_due(router: &Router, server: &Server) -> bool {
    match server.connections.peer.known() {
        Known::Nothing | Known::Replica => true,
        Known::Unreadable => false,
        Known::Primary(life) => {
            let has_replicas = life
                .replicas(|it| it.most_online)
                .max(router.listed_replicas())
                > 0;
            life.last_seen().0.elapsed()
                >= if has_replicas {
                    WITH_REPLICAS
                } else {
                    READ_EVERY
                }
                || needs_check_in(router, server, &life)
                // A look takes a link out of the pool, so a busy caller would open another connection.
                || (life.last_answered().elapsed() >= MONITOR_TICK && !server.connections.is_connected())
        }
    }
}

fn visit(router: &Arc<Router>, server: &Server) -> Result<()> {
    let deadline = Instant::now() + router.pooling.timeout;
    examine(server, Via::Pool, Moment::now(), deadline)?;
    let Some(life) = server.connections.peer.life() else {
        router.doubt();
        return Ok(());
    };
    if needs_check_in(router, server, &life) {
        check_in(router, server, &life, Via::Pool, deadline)?;
    }
    let written = life.last_seen();
    confirm(router, server, &life, WITH_REPLICAS / 2, deadline)?;
    life.replicas(|it| it.note_written(written));
    Ok(())
}

/// If a replica is missing, makes sure that the server was still the primary within `age`.
pub(super) fn confirm(
    router: &Router,
    server: &Server,
    life: &Life,
    age: Duration,
    deadline: Instant,
) -> Result<()> {
    let asked = Moment::now();
    if life.replicas(|it| it.needs_confirming(router.listed_replicas(), age, asked)) {
        router.confirm(server, deadline)?;
        life.replicas(|it| it.note_confirmed(asked));
    }
    Ok(())
}
