//! A proxy that lengthens the round trip and counts requests.
//!
//! The fixture's fault proxy does far more for each message, which on few cores would be measured
//! too. All of the delay is on the way to the server. No client can tell, as every chain of messages
//! from one client to another passes the server.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::Sender;

pub struct Delay {
    pub port: u16,
    shared: Arc<Shared>,
}

struct Shared {
    nanos: AtomicU64,
    requests: AtomicU64,
    /// No bytes means that the client has closed.
    due: Sender<(Instant, Arc<TcpStream>, Vec<u8>)>,
}

impl Delay {
    pub fn start(server: u16, wanted: Duration) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (due, queue) = crossbeam_channel::unbounded();
        let this = Self {
            port: listener.local_addr().unwrap().port(),
            shared: Arc::new(Shared {
                nanos: (wanted.as_nanos() as u64).into(),
                requests: 0.into(),
                due,
            }),
        };
        thread::spawn(move || {
            for (time, server, bytes) in queue {
                thread::sleep(time - Instant::now());
                if bytes.is_empty() || (&*server).write_all(&bytes).is_err() {
                    let _ = server.shutdown(Shutdown::Both);
                }
            }
        });
        let shared = this.shared.clone();
        thread::spawn(move || {
            listener
                .incoming()
                .for_each(|client| link(client.unwrap(), server, shared.clone()))
        });
        // The hops and the timer add a delay of their own.
        let excess = round_trip(this.port) - wanted;
        this.shared
            .nanos
            .store(wanted.saturating_sub(excess).as_nanos() as u64, Relaxed);
        this
    }

    pub fn lengthen(&self, more: Duration) {
        (self.shared.nanos).fetch_add(more.as_nanos() as u64, Relaxed);
    }

    /// How many writes clients have made. A pipeline is one.
    pub fn requests(&self) -> u64 {
        self.shared.requests.load(Relaxed)
    }
}

fn connect(port: u16) -> TcpStream {
    let stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
    stream.set_nodelay(true).unwrap();
    stream
}

fn link(mut client: TcpStream, server: u16, shared: Arc<Shared>) {
    client.set_nodelay(true).unwrap();
    // The client of a server that has been killed is hung up on.
    let Ok(server) = TcpStream::connect(("127.0.0.1", server)).map(Arc::new) else {
        return;
    };
    server.set_nodelay(true).unwrap();
    let (replies, mut back) = (server.clone(), client.try_clone().unwrap());
    thread::spawn(move || {
        let _ = io::copy(&mut &*replies, &mut back);
        back.shutdown(Shutdown::Both)
    });
    thread::spawn(move || {
        let (mut buffer, mut length) = ([0; 16384], 1);
        while length > 0 {
            length = client.read(&mut buffer).unwrap_or(0);
            shared.requests.fetch_add(length.min(1) as u64, Relaxed);
            let due = Instant::now() + Duration::from_nanos(shared.nanos.load(Relaxed));
            shared
                .due
                .send((due, server.clone(), buffer[..length].to_vec()))
                .unwrap();
        }
    });
}

/// The median time of a PING.
pub fn round_trip(port: u16) -> Duration {
    let mut stream = connect(port);
    let times = (0..300).map(|_| {
        let started = Instant::now();
        stream.write_all(b"PING\r\n").unwrap();
        stream.read_exact(&mut [0; b"+PONG\r\n".len()]).unwrap();
        started.elapsed().as_secs_f64()
    });
    Duration::from_secs_f64(crate::figures::median(times))
}
