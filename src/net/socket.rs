//! A socket whose every read and write ends by a deadline.

use std::io::{self, ErrorKind, Read, Write};
use std::mem::MaybeUninit;
use std::net::{Shutdown, TcpStream, ToSocketAddrs};
use std::time::{Duration, Instant};

use socket2::{SockRef, TcpKeepalive};

use super::address::Address;

#[cfg(unix)]
use std::os::unix::net::UnixStream;

/// Zero would mean no timeout at all.
const SHORTEST_TIMEOUT: Duration = Duration::from_millis(1);

/// Shows soon that a server's machine has restarted, and keeps a parked connection known to NATs.
const KEEPALIVE: Duration = Duration::from_secs(1);

pub(crate) enum Socket {
    Tcp(TcpStream),
    #[cfg(unix)]
    Unix(UnixStream),
}

impl Socket {
    /// The name look-up in this has no timeout, so callers run it on a thread that they can leave.
    pub(super) fn connect(address: &Address, deadline: Instant) -> io::Result<Self> {
        match address {
            Address::Tcp { host, port } => {
                let candidates: Vec<_> = (host.as_str(), *port).to_socket_addrs()?.collect();
                let mut outcome = Err(ErrorKind::NotFound.into());
                for (candidate, left) in candidates.iter().zip((1..=candidates.len()).rev()) {
                    let share = (deadline - Instant::now()) / left as u32;
                    outcome = TcpStream::connect_timeout(candidate, share.max(SHORTEST_TIMEOUT));
                    if outcome.is_ok() {
                        break;
                    }
                }
                let stream = outcome?;
                stream.set_nodelay(true)?;
                SockRef::from(&stream).set_tcp_keepalive(
                    &TcpKeepalive::new()
                        .with_time(KEEPALIVE)
                        .with_interval(KEEPALIVE),
                )?;
                Ok(Self::Tcp(stream))
            }
            #[cfg(unix)]
            Address::Unix(path) => UnixStream::connect(path).map(Self::Unix),
            #[cfg(not(unix))]
            Address::Unix(_) => Err(ErrorKind::Unsupported.into()),
        }
    }

    /// Closes the connection, and ends a read that another thread is blocked in.
    pub(crate) fn hang_up(&self) {
        let _ = self.options().shutdown(Shutdown::Both);
    }

    /// Whether the server has closed an idle connection. It sends nothing else unasked.
    pub(super) fn is_closed(&self) -> bool {
        let socket = self.options();
        let peeked =
            (socket.set_nonblocking(true)).and_then(|()| socket.peek(&mut [MaybeUninit::uninit()]));
        let is_quiet = peeked.is_err_and(|error| error.kind() == ErrorKind::WouldBlock);
        !is_quiet || socket.set_nonblocking(false).is_err()
    }

    pub(super) fn set_nonblocking(&self, is_on: bool) -> io::Result<()> {
        self.options().set_nonblocking(is_on)
    }

    /// Blocks until there may be something to read, or the connection has ended. It reads nothing, so
    /// another thread can write meanwhile, even through TLS.
    pub(super) fn await_data(&self) -> io::Result<()> {
        self.options().set_read_timeout(None)?;
        match self.options().peek(&mut [MaybeUninit::uninit()]) {
            Err(error) if !is_early(&error) => Err(error),
            _ => Ok(()),
        }
    }

    /// Makes closing discard what has not arrived. TCP would go on sending an abandoned request for
    /// minutes, long after its tombstone has expired.
    pub(super) fn abandon(&self) {
        let _ = self.options().set_linger(Some(Duration::ZERO));
    }

    fn options(&self) -> SockRef<'_> {
        match self {
            Self::Tcp(stream) => stream.into(),
            #[cfg(unix)]
            Self::Unix(stream) => stream.into(),
        }
    }
}

/// Whether a read or write only ended early. SIGSTOP and SIGCONT interrupt one that has a timeout.
fn is_early(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::Interrupted | ErrorKind::WouldBlock | ErrorKind::TimedOut
    )
}

/// A socket and a deadline, for one message.
pub(super) struct Timed<'a> {
    pub(super) socket: &'a Socket,
    pub(super) deadline: Instant,
    /// The timeout that the socket has now. Most messages can keep it, which saves two system calls.
    pub(super) timeout: &'a mut Duration,
    /// The first try is made even past the deadline: after a pause, the reply may be waiting.
    pub(super) tried: bool,
}

impl Timed<'_> {
    fn attempt(&mut self, mut io: impl FnMut(&Socket) -> io::Result<usize>) -> io::Result<usize> {
        loop {
            let left = self.deadline - Instant::now();
            if left.is_zero() && self.tried {
                return Err(ErrorKind::TimedOut.into());
            }
            self.tried = true;
            // Linux fires a long socket timeout up to an eighth late, so close in on the deadline.
            if !(left / 4..=left * 7 / 8).contains(self.timeout) {
                *self.timeout = (left * 3 / 4).max(SHORTEST_TIMEOUT);
                self.socket
                    .options()
                    .set_read_timeout(Some(*self.timeout))?;
                self.socket
                    .options()
                    .set_write_timeout(Some(*self.timeout))?;
            }
            match io(self.socket) {
                Err(error) if is_early(&error) => {}
                done => return done,
            }
        }
    }
}

impl Read for Timed<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.attempt(|socket| match socket {
            Socket::Tcp(stream) => (&*stream).read(buffer),
            #[cfg(unix)]
            Socket::Unix(stream) => (&*stream).read(buffer),
        })
    }
}

impl Write for Timed<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.attempt(|socket| match socket {
            Socket::Tcp(stream) => (&*stream).write(bytes),
            #[cfg(unix)]
            Socket::Unix(stream) => (&*stream).write(bytes),
        })
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_abandoned_connection_is_reset_and_not_flushed() {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let socket = Socket::Tcp(TcpStream::connect(listener.local_addr().unwrap()).unwrap());
        let (mut server, _) = listener.accept().unwrap();
        socket.abandon();
        drop(socket);
        assert_eq!(
            server.read(&mut [0]).unwrap_err().kind(),
            ErrorKind::ConnectionReset
        );
    }
}
