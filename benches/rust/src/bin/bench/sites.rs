//! The servers that a workload runs on.

use std::time::Duration;

use fixture::{Sentinel, Server, Setup};

use crate::delay::Delay;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Site {
    /// One server on loopback.
    Near,
    /// One server behind a proxy that makes a round trip 1 ms.
    Far,
    /// Three such servers.
    Quorum,
    /// A primary, a replica and three sentinels, on loopback.
    Sentinel,
    /// One server on loopback, with a memory limit and `volatile-lru`.
    Evicting,
}

pub enum Servers {
    Direct(Box<Server>),
    /// In the order in which a quorum's clients prefer them.
    Delayed(Vec<(Server, Delay)>),
    Sentinel(Sentinel),
}

pub fn delayed(count: usize) -> Vec<(Server, Delay)> {
    let mut all = Vec::from_iter((0..count).map(|_| {
        let server = Server::start();
        let delay = Delay::start(server.port(), Duration::from_millis(1));
        (server, delay)
    }));
    all.sort_by_key(|(_, delay)| delay.port);
    all
}

impl Site {
    pub fn start(self) -> Servers {
        let evicting = ["--maxmemory", "1gb", "--maxmemory-policy", "volatile-lru"];
        match self {
            Self::Near => Servers::Direct(Server::start().into()),
            Self::Evicting => Servers::Direct(Server::start_with(&evicting).into()),
            Self::Far => Servers::Delayed(delayed(1)),
            Self::Quorum => Servers::Delayed(delayed(3)),
            Self::Sentinel => Servers::Sentinel(Sentinel::launch(&Setup {
                failure_timeout: Duration::from_secs(30),
                ..Setup::default()
            })),
        }
    }
}

impl Servers {
    /// What clients connect to.
    pub fn ports(&self) -> Vec<u16> {
        match self {
            Self::Direct(server) => vec![server.port()],
            Self::Delayed(all) => all.iter().map(|(_, delay)| delay.port).collect(),
            Self::Sentinel(it) => it.sentinels().iter().map(Server::port).collect(),
        }
    }

    /// The process ids of the servers that hold data.
    pub fn processes(&self) -> Vec<u32> {
        let id = |server: &Server| {
            let info: fixture::redis::InfoDict = server.query(&["INFO", "server"]);
            info.get("process_id").unwrap()
        };
        match self {
            Self::Direct(server) => vec![id(server)],
            Self::Delayed(all) => all.iter().map(|(server, _)| id(server)).collect(),
            Self::Sentinel(it) => it.servers().iter().map(id).collect(),
        }
    }

    /// How many writes clients have made through the proxies.
    pub fn requests(&self) -> u64 {
        match self {
            Self::Delayed(all) => all.iter().map(|(_, delay)| delay.requests()).sum(),
            _ => 0,
        }
    }
}
