//! A pipeline that starts with a blocking command, and whose replies are awaited in slices.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use redis::Value;

use super::abilities::Ability;
use super::connection::Connection;
use super::failure;
use super::pipeline::{PROMPTLY, Pipeline};
use super::pool::PooledLink;
use super::reply::Reply;
use super::request::{Request, Via};
use super::server::Server;
use super::socket::Socket;
use super::witness::Witness;
use crate::rt::clock::Moment;
use crate::{Error, Result};

/// A server that has kept a blocking command waiting for this long accepts it.
const ACCEPTED_AFTER: Duration = Duration::from_secs(1);

/// One of a server's `max_waiting_connections`. On drop it goes to the longest waiter that has none.
pub(crate) struct Seat {
    server: Arc<Server>,
    link: Option<PooledLink>,
}

impl Seat {
    pub(super) fn new(server: Arc<Server>, link: PooledLink) -> Self {
        let link = Some(link);
        Self { server, link }
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let may_block = self
            .server
            .abilities()
            .next_try(Ability::Blocking)
            .is_none();
        if let Some(link) = self.link.take().filter(|_| may_block) {
            self.server.watcher.offer(link);
        }
    }
}

/// Dropping this before its replies are read closes the connection, and the server forgets it.
pub(crate) struct Parked {
    // The connection closes before its seat is given away.
    connection: Connection,
    seat: Seat,
    replies: Vec<Value>,
    expected: usize,
    /// If it has a WAIT, that one's reply is the last.
    witness: Option<Witness>,
    pub(crate) sent: Moment,
}

impl Parked {
    /// `None` if no connection could be opened or the server admits no grant, and so nothing was sent.
    pub(crate) fn begin(mut seat: Seat, requests: &[&Request], deadline: Instant) -> Option<Self> {
        // If this fails the link is not offered on, as the next waiter would only fail too.
        let (mut link, began) = (seat.link.take()?, Moment::now());
        let (mut connection, _) = (seat.server.connections.take(&mut link, deadline))
            .inspect_err(|error| {
                // A full server is backed off from like one that cannot block.
                if Instant::now() < deadline {
                    (seat.server.abilities()).cut_off(Ability::Blocking, began, error.clone());
                }
            })
            .ok()?;
        let server = &seat.server.connections;
        if !requests.iter().all(|it| server.admits(it)) {
            server.put_back(&mut link, connection);
            return None;
        }
        // Whoever is woken has only a short grant, so the replicas get little time to vouch for it.
        let witness = Witness::before(server, requests, PROMPTLY);
        let wait = witness.as_ref().and_then(|it| it.wait);
        seat.link = Some(link);
        let (pipeline, sent) = (Pipeline::new(Via::Pool, requests, deadline), Moment::now());
        if pipeline.write(&mut connection, wait).is_err() {
            // Part of it may have gone out. The first read now fails, and says so.
            connection.socket().hang_up();
        }
        Some(Self {
            seat,
            connection,
            replies: Vec::new(),
            expected: requests.len() + wait.iter().len(),
            witness,
            sent,
        })
    }

    pub(crate) fn socket(&self) -> Arc<Socket> {
        Arc::clone(self.connection.socket())
    }

    pub(crate) fn server(&self) -> Arc<Server> {
        Arc::clone(&self.seat.server)
    }

    pub(crate) fn server_id(&self) -> u64 {
        self.seat.server.id
    }

    /// Reads until `wake`, and says whether every reply is in.
    pub(crate) fn poll(&mut self, wake: Instant) -> Result<bool> {
        while self.replies.len() < self.expected {
            match self.connection.receive(wake) {
                Ok(reply) => self.replies.push(reply),
                Err(error) if error.kind() == io::ErrorKind::TimedOut && Instant::now() >= wake => {
                    if self.sent.elapsed() >= ACCEPTED_AFTER {
                        self.seat
                            .server
                            .abilities()
                            .worked(Ability::Blocking, self.sent);
                    }
                    return Ok(false);
                }
                Err(error) => return Err(failure::broken(&self.seat.server.address, error)),
            }
        }
        Ok(true)
    }

    /// The reply to one of its requests, if that has been read.
    pub(crate) fn peek(&self, index: usize) -> Option<&Value> {
        self.replies.get(index)
    }

    /// Gives the replies once [`poll`](Self::poll) has said that they are in, and keeps the
    /// connection for the next waiter.
    pub(crate) fn finish(mut self) -> Vec<Result<Reply>> {
        let (server, first) = (&self.seat.server, self.replies.first());
        let is_sound = match first {
            Some(Value::ServerError(error)) => {
                if !failure::is_about_the_server(error) && !failure::has_code(error, "WRONGTYPE") {
                    let error = failure::refused(&server.address, error.clone());
                    server.abilities().refused(Ability::Blocking, error);
                }
                failure::is_passing(error) && !failure::has_code(error, "READONLY")
            }
            _ => {
                server.abilities().worked(Ability::Blocking, self.sent);
                server.connections.peer.health.pace.admitted();
                true
            }
        };
        if let Some(link) = self.seat.link.as_mut().filter(|_| is_sound) {
            server.connections.put_back(link, self.connection);
        }
        let waited = self.witness.as_mut().filter(|it| it.wait.is_some());
        let shortfall =
            waited.and_then(|it| it.count(&server.connections, self.replies.pop()?).err());
        let reply = |value| {
            Ok(Reply {
                shortfall: shortfall.clone(),
                witness: self.witness.clone(),
                ..Reply::new(server.accept(value)?)
            })
        };
        self.replies.into_iter().map(reply).collect()
    }

    /// Gives up a connection that broke. Some proxies close it on every blocking command.
    pub(crate) fn broke(self, error: Error) {
        if self.sent.elapsed() < ACCEPTED_AFTER {
            (self.seat.server.abilities()).cut_off(Ability::Blocking, self.sent, error);
        }
    }
}
