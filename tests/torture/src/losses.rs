//! The faults in which a server loses what it had acknowledged, or may.

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;
use std::{fs, thread};

use fastrand::Rng;
use fixture::{Deployment, Direction, Rule, Sentinel, Server, eventually, redis};
use parking_lot::Mutex;

use crate::disabled::Part;
use crate::faults::Fault;
use crate::fleet::Journal;
use crate::history::{Event, Loss, LossKind, Time, ms, now};
use crate::stage::{MEMORY_LIMIT, Stage};
use crate::steady;

/// Longer than the settle, and shorter than a steady lease.
const CUT_OFF_FOR: Duration = ms(4500);

/// What each of these faults needs.
pub struct Striker<'a> {
    pub stage: &'a Stage,
    pub journal: &'a Mutex<Journal>,
    pub without: Option<Part>,
    /// Replaces a spared worker with one that knows nothing.
    pub bring_newcomer: &'a (dyn Fn() + Sync),
}

impl Striker<'_> {
    pub fn strike(&self, fault: Fault, rng: &mut Rng) {
        let (stage, key) = (self.stage, &self.await_steady_holder());
        stage.deployment.wait_until_settled();
        let (server, began) = (stage.server_of(key), now());
        match fault {
            Fault::RestartEmpty => {
                for _ in 0..rng.u8(1..=2) {
                    self.restart(server, None);
                    thread::sleep(ms(rng.u64(..500)));
                }
            }
            Fault::RestartStale => self.restart(server, Some(ms(rng.u64(100..1500)))),
            Fault::RestartUnseen => self.cut_off(|| {
                self.restart(server, None);
                thread::sleep(ms(1200));
                (self.bring_newcomer)();
            }),
            Fault::Failover => self.fail_over(key, server, now()),
            Fault::LaggingFailover => {
                let lags_from = now();
                forbid(server, &["-psync", "-sync"]);
                thread::sleep(ms(rng.u64(200..2500)));
                match rng.bool() {
                    true => self.cut_off(|| self.fail_over(key, server, lags_from)),
                    false => self.fail_over(key, server, lags_from),
                }
            }
            Fault::ManualFailover => self.fail_over_by_hand(key, server),
            Fault::Partition if stage.sentinels().is_empty() => {
                let from = now();
                server.freeze();
                let back = self.await_promotion(key, server);
                server.thaw();
                self.record(LossKind::Split, from, from..=now(), back);
            }
            Fault::Partition => self.partition(key, server),
            Fault::Eviction => self.cut_off(|| self.evict(|| fill(server))),
            _ => unreachable!("{fault:?} loses no data"),
        }
        stage.deployment.wait_until_settled();
        if stage.target.has_acks() {
            self.journal.lock().record(Event::NoReplica(began..=now()));
        }
    }

    /// A steady name that a worker who is not spared holds. After an earlier loss that can take a lease.
    fn await_steady_holder(&self) -> String {
        let patience = now() + steady::LEASE * 2;
        loop {
            match self.journal.lock().exposed_name() {
                Some(name) => return name,
                None if now() > patience => return steady::NAMES[0].into(),
                None => {}
            }
            thread::sleep(ms(20));
        }
    }

    fn record(
        &self,
        kind: LossKind,
        lacks_from: Time,
        ended: RangeInclusive<Time>,
        back: RangeInclusive<Time>,
    ) {
        self.journal.lock().record(Event::Loss(Loss {
            kind,
            lacks_from,
            ended,
            back,
        }));
    }

    /// Keeps all but the spared workers from every node, during `action` and for a while after it.
    fn cut_off(&self, action: impl FnOnce()) {
        let from = now();
        for proxy in self.stage.nodes().map(Server::proxy) {
            proxy.refuse();
            proxy.cut();
        }
        action();
        // A part that is switched off must show on a busy machine too.
        let length = self.without.map_or(CUT_OFF_FOR, |_| steady::LEASE);
        thread::sleep((from + length).saturating_sub(now()).max(ms(2500)));
        self.heal(from);
    }

    fn heal(&self, from: Time) {
        self.stage.proxies().for_each(fixture::Proxy::heal);
        let span = from..=now();
        self.journal.lock().record(Event::CutOff(span));
    }

    fn restart(&self, server: &Server, age: Option<Duration>) {
        self.journal
            .lock()
            .record(Event::Loss(restart(server, age)));
    }

    fn fail_over(&self, key: &str, old: &Server, lags_from: Time) {
        let ended = span_of(|| old.kill());
        let back = self.await_promotion(key, old);
        self.record(LossKind::Failover, lags_from, ended, back);
        self.stage.deployment.rejoin(old);
    }

    /// The old primary goes on taking writes, until it is restarted as a replica.
    fn fail_over_by_hand(&self, key: &str, old: &Server) {
        let (from, command) = (now(), ["SENTINEL", "FAILOVER", Sentinel::MASTER]);
        eventually("a sentinel to begin a failover", || {
            self.stage.sentinels()[0].try_query::<()>(&command).is_ok()
        });
        let back = self.await_promotion(key, old);
        thread::sleep(ms(2000));
        old.kill();
        self.record(LossKind::Split, from, from..=now(), from..=*back.end());
        self.stage.deployment.rejoin(old);
    }

    /// Leaves the workers that are not spared alone with the old primary, until the others have every steady name.
    fn partition(&self, key: &str, old: &Server) {
        let (stage, from) = (self.stage, now());
        // The primary of a real partition goes on listing its replica for a minute.
        let info: String = old.query(&["INFO", "replication"]);
        let listed = info.lines().find_map(|line| line.strip_prefix("slave0:"));
        let mut rules = vec![(old, old.proxy().add(Rule::info_field("slave0", listed)))];
        for node in stage.nodes().filter(|node| *node != old) {
            if self.without == Some(Part::Confirming) && stage.sentinels().contains(node) {
                let port = old.proxy().port().to_string();
                let address = format!("*2\r\n$9\r\n127.0.0.1\r\n${}\r\n{port}\r\n", port.len());
                let old_news = [
                    Rule::refuse("SENTINEL MASTER", "NOPERM no"),
                    Rule::raw("SENTINEL GET-MASTER-ADDR-BY-NAME", address.as_bytes()),
                ];
                rules.extend(old_news.map(|rule| (node, node.proxy().add(rule))));
            } else {
                node.proxy().black_hole(Direction::Both);
            }
        }
        stage.detour_to(old).black_hole(Direction::Both);
        // Nodes talk directly, so the old primary is made to refuse all that its peers need of it.
        forbid(
            old,
            &[
                "-psync",
                "-sync",
                "-ping",
                "-publish",
                "-multi",
                "-replicaof",
                "-slaveof",
            ],
        );
        let ended = from..=now();
        let back = self.await_promotion(key, old);
        let has_taken_over = || {
            let entries = &self.journal.lock().taken_over;
            (steady::NAMES.iter()).all(|name| entries.get(*name) > Some(back.start()))
        };
        while !has_taken_over() && now() < *back.end() + steady::LEASE * 2 {
            thread::sleep(ms(20));
        }
        old.kill();
        (rules.into_iter()).for_each(|(node, rule)| node.proxy().remove(rule));
        self.heal(from);
        self.record(LossKind::Partition, from, ended, back);
        stage.deployment.rejoin(old);
    }

    /// The time from just before a replica's promotion until all the nodes know of it.
    fn await_promotion(&self, key: &str, old: &Server) -> RangeInclusive<Time> {
        let deployment = &self.stage.deployment;
        let is_primary = |node: &&Server| {
            (node.try_query::<String>(&["INFO", "replication"]))
                .is_ok_and(|info| info.contains("role:master"))
        };
        let others = match deployment {
            Deployment::Cluster(_) => 2,
            _ => 0,
        };
        let mut before = now();
        eventually("a promotion", || {
            let asked = now();
            let rest = deployment.servers().iter().filter(|node| *node != old);
            let is_promoted = rest.filter(is_primary).count() > others;
            if !is_promoted {
                before = asked;
                thread::sleep(ms(30));
            }
            is_promoted
        });
        deployment.wait_for_new_primary(key, old);
        before..=now()
    }

    /// Records that any key with a TTL may go during `action`.
    pub fn evict(&self, action: impl FnOnce()) {
        let span = span_of(action);
        self.record(LossKind::Eviction, Time::ZERO, span.clone(), span);
    }
}

fn span_of(action: impl FnOnce()) -> RangeInclusive<Time> {
    let from = now();
    action();
    from..=now()
}

/// Cuts a primary's replicas off, and refuses these commands until it restarts.
fn forbid(primary: &Server, commands: &[&str]) {
    primary.query::<()>(&[&["ACL", "SETUSER", "default"], commands].concat());
    primary.query::<()>(&["CLIENT", "KILL", "TYPE", "replica"]);
}

/// Caches twice the server's memory in values that outlast every other key, and then removes them.
fn fill(server: &Server) {
    const SIZE: usize = 1 << 18;
    let (mut connection, value) = (server.connection(), vec![b'x'; SIZE]);
    let keys = Vec::from_iter((0..2 * MEMORY_LIMIT / SIZE).map(|it| format!("cache-{it}")));
    for key in &keys {
        let set = redis::cmd("SET")
            .arg((key, &value, "EX", 100_000_000))
            .take();
        // A server that is behind with its evictions refuses a write.
        let _ = set.exec(&mut connection);
    }
    redis::cmd("DEL").arg(keys).exec(&mut connection).unwrap();
}

/// It comes back with what it had `age` before, or with nothing.
pub fn restart(server: &Server, age: Option<Duration>) -> Loss {
    let setting = |name| server.query::<(String, String)>(&["CONFIG", "GET", name]).1;
    let (dir, has_log) = (
        PathBuf::from(setting("dir")),
        setting("appendonly") == "yes",
    );
    let lacks_from = age.map_or(Time::ZERO, |age| {
        let saved = now();
        eventually("a snapshot", || server.try_query::<()>(&["SAVE"]).is_ok());
        thread::sleep(age);
        saved
    });
    let ended = span_of(|| server.kill());
    // Redis 6.2 keeps its log in a file, and later versions in a directory. All read a snapshot as that file.
    let _ = fs::remove_file(dir.join("appendonly.aof"));
    let _ = fs::remove_dir_all(dir.join("appendonlydir"));
    if has_log && age.is_some() {
        fs::copy(dir.join("dump.rdb"), dir.join("appendonly.aof")).unwrap();
    }
    let back = span_of(|| {
        match age {
            Some(_) => server.restart_from_snapshot(),
            None => server.restart(),
        }
        eventually("a cluster's node to take commands", || {
            let info = server.try_query::<String>(&["CLUSTER", "INFO"]);
            !info.is_ok_and(|it| it.contains("cluster_state:fail"))
        });
    });
    Loss {
        kind: LossKind::Restart,
        lacks_from,
        ended,
        back,
    }
}
