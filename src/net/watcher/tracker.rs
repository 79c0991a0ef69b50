//! The watcher's own connection, on which the server tells of changes to the keys that were read on it.
//!
//! The watcher writes to it. A second thread reads it, because notices come unasked.

use std::io;
use std::sync::Arc;
use std::time::Instant;

use crossbeam_channel::{Receiver, Sender};
use parking_lot::Mutex;
use redis::{Cmd, PushKind, Value, cmd};

use super::agenda::LARGEST_BATCH;
use crate::net::abilities::Ability;
use crate::net::connection::Connection;
use crate::net::connections::Connections;
use crate::net::dial::Dials;
use crate::net::pool::Link;
use crate::net::request::{ReplySize, Request};
use crate::net::socket::Socket;
use crate::rt::channels;

pub(super) struct Tracker {
    socket: Arc<Socket>,
    connection: Mutex<Connection>,
    replies: Receiver<Value>,
}

impl Tracker {
    /// Also gives the sender that [`read`](Self::read) needs. `None` if the server is out of reach,
    /// or refuses to track.
    pub(super) fn open(server: &Connections, dials: &Dials) -> Option<(Arc<Self>, Sender<Value>)> {
        let deadline = Instant::now() + server.pooling.timeout;
        let dial = || server.dial(&Link::new(dials), deadline);
        let mut connection = dial().ok()?;
        // Only RESP3 can carry notices and replies on one connection.
        let (hello, track) = (
            cmd("HELLO").arg(3).take(),
            cmd("CLIENT").arg(("TRACKING", "ON", "OPTOUT")).take(),
        );
        // CLIENT CACHING is sent to see that the ACL allows it. It affects the next command, so a
        // second HELLO follows.
        let handshake = [&hello, &track, &skip_next(), &hello];
        (server.peer.abilities)
            .attempt(
                Ability::Tracking,
                &handshake,
                &mut connection,
                &dial,
                deadline,
            )
            .ok()?
            .ok()?;
        let (sender, replies) = crossbeam_channel::bounded(4 * LARGEST_BATCH);
        let tracker = Self {
            socket: Arc::clone(connection.socket()),
            connection: Mutex::new(connection),
            replies,
        };
        Some((Arc::new(tracker), sender))
    }

    /// Sends a pipeline, and gives a reply for each request. After `None` the connection must be closed.
    pub(super) fn exchange(&self, requests: &[&Request], deadline: Instant) -> Option<Vec<Value>> {
        let mut packed = Vec::new();
        for request in requests {
            if request.is_script() {
                skip_next().write_packed_command(&mut packed);
            }
            request.command.write_packed_command(&mut packed);
        }
        (self
            .connection
            .lock()
            .send(&[&packed], ReplySize::Small, deadline))
        .ok()?;
        let receive = || channels::receive(&self.replies, deadline).ok();
        let reply = |request: &&Request| {
            if request.is_script() {
                receive()?;
            }
            receive()
        };
        requests.iter().map(reply).collect()
    }

    /// Reads until the connection ends. `on_notice` gets each changed key, or `None` for all keys.
    pub(super) fn read(&self, replies: Sender<Value>, on_notice: impl Fn(Option<&str>)) {
        let pass_on = || {
            let values = self.connection.lock().receive_arrived()?;
            if values.is_empty() {
                self.socket.await_data()?;
            }
            for value in values {
                match value {
                    Value::Push {
                        kind: PushKind::Invalidate,
                        data,
                    } => match data.first().and_then(Value::as_sequence) {
                        Some(keys) if !keys.is_empty() => keys.iter().for_each(|key| {
                            if let Value::BulkString(key) = key {
                                on_notice(Some(&String::from_utf8_lossy(key)));
                            }
                        }),
                        _ => on_notice(None),
                    },
                    Value::Push { .. } => {}
                    // The channel fills only if the server sends replies that nobody asked for.
                    reply => replies
                        .try_send(reply)
                        .map_err(|_| io::ErrorKind::InvalidData)?,
                }
            }
            io::Result::Ok(())
        };
        while pass_on().is_ok() {}
    }

    pub(super) fn close(&self) {
        self.socket.abandon();
        self.socket.hang_up();
    }
}

/// Keeps the next command's keys from being tracked. The server remembers a tracked key until it is
/// written, and a script reads helper keys that never will be (invariant 6).
fn skip_next() -> Cmd {
    cmd("CLIENT").arg(("CACHING", "NO")).take()
}
