//! A socket whose every read and write ends by a deadline.
//!
//! It never blocks, and all waiting is done in `poll`. A socket's own timeouts are not portable: macOS
//! refuses to set one once the peer has hung up, and Winsock leaves a socket undefined after one fires.

use std::io::{self, ErrorKind, Read, Write};
use std::mem::MaybeUninit;
use std::net::{Shutdown, TcpStream, ToSocketAddrs};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use socket2::{SockRef, TcpKeepalive};

use super::address::Address;

#[cfg(unix)]
use std::os::unix::net::UnixStream;

/// A connect must have some time.
const SHORTEST_TIMEOUT: Duration = Duration::from_millis(1);

/// On Windows, shutting a socket down does not wake a thread that waits on it. So that thread looks
/// this often for a hang-up.
const LONGEST_POLL: Duration = match cfg!(any(windows, test)) {
    true => Duration::from_millis(50),
    false => Duration::from_secs(3600),
};

/// Shows soon that a server's machine has restarted, and keeps a parked connection known to NATs.
const KEEPALIVE: Duration = Duration::from_secs(1);

pub(crate) struct Socket {
    stream: Stream,
    is_hung_up: AtomicBool,
}

/// The standard library's streams never raise SIGPIPE.
enum Stream {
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
                Self::tcp(outcome?)
            }
            #[cfg(unix)]
            Address::Unix(path) => Self::new(Stream::Unix(UnixStream::connect(path)?)),
            #[cfg(not(unix))]
            Address::Unix(_) => Err(io::Error::new(
                ErrorKind::Unsupported,
                "this system has no Unix sockets",
            )),
        }
    }

    pub(super) fn tcp(stream: TcpStream) -> io::Result<Self> {
        // macOS refuses these if the peer has already hung up. The first read then says so, or gives
        // the server's last words.
        let _ = stream.set_nodelay(true);
        let _ = SockRef::from(&stream).set_tcp_keepalive(
            &TcpKeepalive::new()
                .with_time(KEEPALIVE)
                .with_interval(KEEPALIVE),
        );
        Self::new(Stream::Tcp(stream))
    }

    fn new(stream: Stream) -> io::Result<Self> {
        let is_hung_up = AtomicBool::new(false);
        let socket = Self { stream, is_hung_up };
        socket.options().set_nonblocking(true)?;
        Ok(socket)
    }

    /// Closes the connection, and ends a read that another thread is waiting in.
    pub(crate) fn hang_up(&self) {
        self.is_hung_up.store(true, Relaxed);
        let _ = self.options().shutdown(Shutdown::Both);
    }

    /// Whether the server has closed an idle connection. It sends nothing else unasked.
    pub(super) fn is_closed(&self) -> bool {
        let peeked = self.options().peek(&mut [MaybeUninit::uninit()]);
        !peeked.is_err_and(|error| is_early(&error))
    }

    /// Blocks until there may be something to read, or the connection has ended. It reads nothing, so
    /// another thread can write meanwhile, even through TLS.
    pub(super) fn await_data(&self) -> io::Result<()> {
        self.wait(PollFlags::IN, LONGEST_POLL)
    }

    /// Makes closing discard what has not arrived. TCP would go on sending an abandoned request for
    /// minutes, long after its tombstone has expired.
    pub(super) fn abandon(&self) {
        let _ = self.options().set_linger(Some(Duration::ZERO));
    }

    /// Waits for at most `limit` until the socket is `ready`. It can return early.
    fn wait(&self, ready: PollFlags, limit: Duration) -> io::Result<()> {
        if self.is_hung_up.load(Relaxed) {
            return Err(ErrorKind::ConnectionAborted.into());
        }
        let limit = Timespec::try_from(limit.min(LONGEST_POLL)).map_err(io::Error::other)?;
        match poll(&mut [PollFd::new(&*self.options(), ready)], Some(&limit)) {
            Ok(_) | Err(rustix::io::Errno::INTR) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    fn options(&self) -> SockRef<'_> {
        match &self.stream {
            Stream::Tcp(stream) => stream.into(),
            #[cfg(unix)]
            Stream::Unix(stream) => stream.into(),
        }
    }
}

/// Whether a read or write only found nothing to do yet.
fn is_early(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::Interrupted | ErrorKind::WouldBlock)
}

/// A socket and a deadline, for one message.
pub(super) struct Timed<'a> {
    socket: &'a Socket,
    deadline: Instant,
    /// The first try is made even past the deadline: after a pause, the reply may be waiting.
    tried: bool,
}

impl<'a> Timed<'a> {
    pub(super) fn new(socket: &'a Socket, deadline: Instant) -> Self {
        Self {
            socket,
            deadline,
            tried: false,
        }
    }

    fn attempt(
        &mut self,
        ready: PollFlags,
        mut io: impl FnMut(&Stream) -> io::Result<usize>,
    ) -> io::Result<usize> {
        // There is usually room to write at once, and nothing to read yet.
        let mut must_wait = ready == PollFlags::IN;
        loop {
            let left = self.deadline - Instant::now();
            if left.is_zero() && self.tried {
                return Err(ErrorKind::TimedOut.into());
            }
            self.tried = true;
            if must_wait && !left.is_zero() {
                self.socket.wait(ready, left)?;
            }
            match io(&self.socket.stream) {
                Err(error) if is_early(&error) => must_wait = true,
                done => return done,
            }
        }
    }
}

impl Read for Timed<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.attempt(PollFlags::IN, |stream| match stream {
            Stream::Tcp(stream) => (&*stream).read(buffer),
            #[cfg(unix)]
            Stream::Unix(stream) => (&*stream).read(buffer),
        })
    }
}

impl Write for Timed<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.attempt(PollFlags::OUT, |stream| match stream {
            Stream::Tcp(stream) => (&*stream).write(bytes),
            #[cfg(unix)]
            Stream::Unix(stream) => (&*stream).write(bytes),
        })
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;

    fn connected() -> (Socket, TcpStream) {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let socket = Socket::tcp(TcpStream::connect(listener.local_addr().unwrap()).unwrap());
        (socket.unwrap(), listener.accept().unwrap().0)
    }

    #[test]
    fn an_abandoned_connection_is_reset_and_not_flushed() {
        let (socket, mut server) = connected();
        socket.abandon();
        drop(socket);
        assert_eq!(
            server.read(&mut [0]).unwrap_err().kind(),
            ErrorKind::ConnectionReset
        );
    }

    #[test]
    fn a_hang_up_ends_a_read_even_if_the_system_does_not_wake_it() {
        let (socket, mut server) = connected();
        let mut timed = Timed::new(&socket, Instant::now() + Duration::from_secs(30));
        let error = thread::scope(|scope| {
            scope.spawn(|| {
                server.read_exact(&mut [0]).unwrap();
                socket.is_hung_up.store(true, Relaxed);
            });
            timed.write_all(b"?").unwrap();
            timed.read(&mut [0]).unwrap_err()
        });
        assert_eq!(error.kind(), ErrorKind::ConnectionAborted);
    }
}
