//! Sharing a lock with the real clients of other languages. Their programs are in `tests/peers`.

mod any_format;
mod redisson;
#[cfg(feature = "cron")]
mod spring;

use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use fixture::Child;
use leasehold::Format;

use crate::support::*;

/// Long enough that no peer's lease runs out while it counts.
const LONG: Duration = secs(30);

#[derive(Clone, Copy, Debug)]
enum Peer {
    RedisPy,
    Redsync,
    RequestId,
    OwnerJson,
    QuotedOwnerJson,
    Timestamp,
    Redisson(&'static str),
}

impl Peer {
    /// The settings that `docs/other-languages.md` gives for it.
    fn lock(self, url: &str) -> Mutex {
        let lock = Client::connect(url).unwrap().mutex("lock");
        match self {
            Self::RedisPy | Self::RequestId => lock.yield_to_pollers(ms(100)),
            Self::Redsync => lock.yield_to_pollers(ms(250)),
            _ => lock.format(self.format()),
        }
    }

    fn format(self) -> Format {
        match self {
            Self::RedisPy | Self::Redsync | Self::RequestId => Format::Plain,
            Self::OwnerJson => Format::OwnerJson,
            Self::QuotedOwnerJson => Format::QuotedOwnerJson,
            Self::Timestamp => Format::Timestamp,
            Self::Redisson(_) => Format::Redisson,
        }
    }

    fn start(self, server: &Server, lease: Duration) -> Child {
        let built = Path::new(env!("CARGO_MANIFEST_DIR")).join("target/peers");
        assert!(built.exists(), "run scripts/build-peers first");
        let java = |version: &str, arguments: [&str; 2]| {
            let classes = built.join(format!("redisson-{version}"));
            let mut command = Command::new(built.join("bin/java"));
            command.args(["-XX:TieredStopAtLevel=1", "-cp"]);
            command.arg(format!("{0}:{0}/*", classes.display()));
            command.args(arguments);
            command
        };
        let jedis = |algorithm| java("4.8.0", ["JedisPeer", algorithm]);
        let mut command = match self {
            Self::RedisPy => {
                let mut command = Command::new(built.join("python/bin/python"));
                command.arg(built.join("../../tests/peers/python/peer.py"));
                command
            }
            Self::Redsync => Command::new(built.join("bin/peer")),
            Self::RequestId => jedis("request-id"),
            Self::OwnerJson => jedis("json"),
            Self::QuotedOwnerJson => jedis("quoted-json"),
            Self::Timestamp => jedis("timestamp"),
            Self::Redisson(version) => {
                let clustered = server.try_query::<String>(&["CLUSTER", "MYID"]).is_ok();
                let topology = if clustered { "cluster" } else { "single" };
                java(version, ["RedissonPeer", topology])
            }
        };
        let numbers = [server.port().to_string(), lease.as_millis().to_string()];
        let child = Child::spawn(command.args(numbers));
        child.expect_line("ready");
        child
    }
}

#[track_caller]
fn order(peer: &Child, order: &str) {
    peer.send(order);
    peer.expect_line("done");
}

/// Adds to the counter that only the lock protects, as the peers do.
fn count(lock: &Mutex, server: &Server, times: u32) -> Result<()> {
    let mut data = server.connection();
    for _ in 0..times {
        lock.lock()?.run(|_| {
            use fixture::redis::Commands;
            let value: u64 = data.incr("counter", 0).unwrap();
            std::thread::sleep(ms(1));
            let () = data.set("counter", value + 1).unwrap();
            Result::Ok(())
        })?;
    }
    Ok(())
}

/// Runs `body` while three of our clients keep the lock busy.
fn under_contention(peer: Peer, server: &Arc<Server>, body: impl FnOnce()) {
    let stop = Cancel::new();
    let hammers = [(); 3].map(|()| {
        let (lock, server) = (peer.lock(&server.url()).cancel_on(&stop), server.clone());
        task(move || count(&lock, &server, u32::MAX))
    });
    eventually("our clients to contend", || {
        server.query::<u64>(&["INCRBY", "counter", "0"]) > 10
    });
    body();
    stop.cancel();
    for hammer in hammers {
        assert_eq!(kind(hammer.join()), Cancelled);
    }
}

#[test]
#[ignore = "needs Go: run scripts/test --all"]
fn redsync_and_a_quorum_keep_each_other_out() -> Result<()> {
    let members = fixture::Shards::start();
    let ports = Vec::from_iter(members.servers().iter().map(|it| it.port().to_string()));
    let program = Path::new(env!("CARGO_MANIFEST_DIR")).join("target/peers/bin/peer");
    let peer = Child::spawn(Command::new(program).args([&ports.join(","), "30000"]));
    peer.expect_line("ready");
    let lock = Client::connect(members.quorum_url())?.mutex("lock");
    order(&peer, "lock");
    assert!(is_busy(&lock));
    let waiter = waiter(&lock).blocked();
    order(&peer, "unlock");
    waiter.join()?;

    let guard = lock.lock()?;
    peer.send("lock");
    assert!(peer.lines().recv_timeout(BRIEF).is_err());
    guard.unlock()?;
    peer.expect_line("done");
    Ok(())
}

macro_rules! suite {
    ($module:ident, $peer:expr, $($topic:ident: [$($test:ident),+]),+) => {
        mod $module {
            use super::*;
            $($(
                #[test]
                #[ignore = "needs a JDK, Go and Python: run scripts/test --all"]
                fn $test() {
                    $topic::$test($peer);
                }
            )+)+
        }
    };
}

macro_rules! peers {
    ($($module:ident: $peer:expr $(, $topic:ident: $tests:tt)?;)+) => {$(
        suite!($module, $peer, any_format: [
            no_update_is_lost_between_us,
            we_take_over_from_a_killed_peer,
            the_peer_takes_over_from_a_killed_holder,
            its_release_lets_our_waiter_in,
            it_waits_through_our_renewals,
            it_gets_turns_under_our_steady_contention
        ] $(, $topic: $tests)?);
    )+};
}

macro_rules! redisson {
    ($($module:ident: $version:literal;)+) => {$(
        peers!($module: Peer::Redisson($version), redisson: [
            our_release_wakes_it,
            our_release_wakes_its_readers_and_writers,
            every_kind_of_its_locks_and_ours_exclude_each_other,
            our_release_wakes_it_in_a_cluster,
            its_reentry_and_watchdog_keep_us_out,
            we_get_turns_under_its_steady_contention
        ];);
    )+};
}

peers! {
    redis_py: Peer::RedisPy, any_format: [a_holder_with_no_expiry_is_waited_for];
    redsync: Peer::Redsync;
    request_id: Peer::RequestId;
    owner_json: Peer::OwnerJson;
    quoted_owner_json: Peer::QuotedOwnerJson;
    timestamp: Peer::Timestamp;
}

redisson! {
    redisson_4: "4.8.0";
    redisson_3: "3.18.0";
}
