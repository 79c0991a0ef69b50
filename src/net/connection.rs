//! One connection: `redis` encodes and parses, over a socket that keeps deadlines.
//!
//! `redis::Connection` is not used because a read on it cannot be resumed after a timeout or ended
//! from another thread, and a waiter needs both.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::sync::Arc;
use std::time::Instant;

use redis::{Cmd, Value};

use super::inbox::Inbox;
use super::receipt::Receipt;
use super::request::ReplySize;
use super::socket::{Socket, Timed};
use crate::Error;

/// A server that sends without end must not fill the memory.
const ARRIVED_AT_ONCE: usize = 64;

trait Stream: Read + Write {}
impl<T: Read + Write> Stream for T {}

pub(crate) struct Connection {
    socket: Arc<Socket>,
    #[cfg(feature = "tls")]
    pub(super) tls: Option<Box<rustls::ClientConnection>>,
    inbox: Inbox,
    /// Who gets the replies to posted requests, which come before any others.
    owed: VecDeque<Receipt>,
    /// A clone of the value by which its pool counts its open connections.
    pub(super) counted: Option<Arc<()>>,
}

impl Connection {
    pub(super) fn new(socket: Socket) -> Self {
        Self {
            socket: Arc::new(socket),
            #[cfg(feature = "tls")]
            tls: None,
            inbox: Inbox::new(),
            owed: VecDeque::new(),
            counted: None,
        }
    }

    pub(super) fn socket(&self) -> &Arc<Socket> {
        &self.socket
    }

    /// Writes packed commands, whose replies may then have the size `expected` in all. After an error
    /// the connection is out of step and must be dropped.
    pub(super) fn send(
        &mut self,
        packed: &[&[u8]],
        expected: ReplySize,
        deadline: Instant,
    ) -> io::Result<()> {
        self.inbox.allow(expected.limit());
        self.with_stream(deadline, |stream, _| {
            packed.iter().try_for_each(|part| stream.write_all(part))?;
            stream.flush()
        })
        .map_err(|error| self.last_alert(&error, deadline).unwrap_or(error))
    }

    /// Leaves the next reply that is not yet owed to `receipt`, so that nobody need wait for it now.
    pub(super) fn owe(&mut self, receipt: Receipt) {
        self.owed.push_back(receipt);
    }

    /// How many posted requests have yet to be answered.
    pub(super) fn owed(&self) -> usize {
        self.owed.len()
    }

    /// Reads the replies to posted requests. After a timeout it can be called again.
    pub(super) fn settle_owed(&mut self, deadline: Instant) -> io::Result<()> {
        while !self.owed.is_empty() {
            let value = self.with_stream(deadline, |stream, inbox| inbox.next(stream))?;
            if let Some(receipt) = self.owed.pop_front() {
                receipt.settle(Ok(value));
            }
        }
        Ok(())
    }

    /// Closes a connection that has failed, and tells those whom it owes replies.
    pub(super) fn fail(mut self, error: &Error) {
        self.socket.abandon();
        (self.owed.drain(..)).for_each(|receipt| receipt.settle(Err(error.clone())));
    }

    /// A server that refuses our certificate says why and hangs up, which a write may notice first.
    #[cfg(feature = "tls")]
    fn last_alert(&mut self, error: &io::Error, deadline: Instant) -> Option<io::Error> {
        use io::ErrorKind::{BrokenPipe, ConnectionReset};

        let hung_up = matches!(error.kind(), BrokenPipe | ConnectionReset);
        let tls = self.tls.as_mut().filter(|_| hung_up)?;
        let mut timed = Timed::new(&self.socket, deadline);
        while tls.read_tls(&mut timed).ok()? > 0 {
            if let Err(alert) = tls.process_new_packets() {
                return Some(io::Error::other(alert));
            }
        }
        None
    }

    #[cfg(not(feature = "tls"))]
    fn last_alert(&mut self, _: &io::Error, _: Instant) -> Option<io::Error> {
        None
    }

    /// Reads one reply. After a timeout it can be called again, and goes on where it stopped.
    pub(super) fn receive(&mut self, deadline: Instant) -> io::Result<Value> {
        self.settle_owed(deadline)?;
        self.with_stream(deadline, |stream, inbox| inbox.next(stream))
    }

    /// Like [`receive`](Self::receive), but a reply that has begun by `deadline` has until `end`.
    pub(super) fn receive_long(&mut self, deadline: Instant, end: Instant) -> io::Result<Value> {
        match self.receive(deadline) {
            Err(error) if error.kind() == io::ErrorKind::TimedOut && self.inbox.has_begun() => {
                self.receive(end)
            }
            outcome => outcome,
        }
    }

    /// Gives some of the values that have arrived, asked for or not, and does not block.
    pub(super) fn receive_arrived(&mut self) -> io::Result<Vec<Value>> {
        let mut values = Vec::new();
        while values.len() < ARRIVED_AT_ONCE {
            match self.receive(Instant::now()) {
                Ok(value) => values.push(value),
                Err(error) if error.kind() == io::ErrorKind::TimedOut => break,
                Err(error) => return Err(error),
            }
            self.inbox.allow(ReplySize::Small.limit());
        }
        Ok(values)
    }

    pub(super) fn ask(&mut self, command: &Cmd, deadline: Instant) -> io::Result<Value> {
        self.send(
            &[&command.get_packed_command()],
            ReplySize::Listing,
            deadline,
        )?;
        self.receive(deadline)
    }

    fn with_stream<T>(
        &mut self,
        deadline: Instant,
        io: impl FnOnce(&mut dyn Stream, &mut Inbox) -> T,
    ) -> T {
        let mut timed = Timed::new(&self.socket, deadline);
        #[cfg(feature = "tls")]
        if let Some(tls) = &mut self.tls {
            return io(
                &mut rustls::Stream::new(&mut **tls, &mut timed),
                &mut self.inbox,
            );
        }
        io(&mut timed, &mut self.inbox)
    }
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};
    use std::time::Duration;

    use super::*;

    /// Parking depends on this.
    #[test]
    fn a_reply_survives_a_timeout_at_any_byte() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let mut connection = Connection::new(Socket::tcp(client).unwrap());
        let (mut server, _) = listener.accept().unwrap();
        server.set_nodelay(true).unwrap();
        connection.inbox.allow(ReplySize::Small.limit());
        let reply = b"*2\r\n$3\r\nkey\r\n:17\r\n";
        for split in 0..reply.len() {
            server.write_all(&reply[..split]).unwrap();
            let soon = Instant::now() + Duration::from_millis(3);
            assert_eq!(
                connection.receive(soon).unwrap_err().kind(),
                io::ErrorKind::TimedOut
            );
            server.write_all(&reply[split..]).unwrap();
            let value = connection.receive(Instant::now() + Duration::from_secs(30));
            assert_eq!(
                value.ok(),
                redis::parse_redis_value(reply).ok(),
                "split at {split}"
            );
        }
    }
}
