//! Thousands of waiting threads in one process, with the default settings.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::mpsc;
use std::thread::{self, Scope};
use std::time::{Duration, Instant};

use fixture::{Server, eventually};
use leasehold::{Cancel, Client, ErrorKind};

use crate::cpu::cpu;
use crate::figures::median;
use crate::solo::{Part, spread, users};

pub const PARTS: [Part; 3] = [
    ("crowd", crowd),
    ("idle-names", idle_names),
    ("idle-threads", idle_threads),
];

const HOLD: Duration = Duration::from_millis(1);

fn spawn<'a>(scope: &'a Scope<'a, '_>, work: impl FnOnce() + Send + 'a) {
    let thread = thread::Builder::new().stack_size(256 << 10);
    thread.spawn_scoped(scope, work).unwrap();
}

/// How many commands the server has run, with those inside scripts.
fn commands_run(server: &Server) -> u64 {
    let stats: String = server.query(&["INFO", "commandstats"]);
    let count = |line: &str| {
        line.split_once(":calls=")?
            .1
            .split(',')
            .next()?
            .parse::<u64>()
            .ok()
    };
    stats.lines().filter_map(count).sum()
}

/// The server's connections, once those of the last row's clients have had time to close.
fn others(server: &Server) -> usize {
    thread::sleep(Duration::from_millis(300));
    server.connected_clients()
}

/// Takes the lock, calls the closure, and releases.
type Visit = fn(&Client, &dyn Fn());

fn crowd(server: &Server) {
    let locks: [(&str, u64, Visit); 2] = [
        ("semaphore of 4", 4, |client, work| {
            let _permit = client.semaphore("crowd-permits", 4).acquire().unwrap();
            work();
        }),
        ("writers", 1, |client, work| {
            let _guard = client.rw_lock("crowd-writers").write().unwrap();
            work();
        }),
    ];
    println!(
        "| Lock | threads | grants/s | against 32 | least share | most overtaken | connections |"
    );
    println!("|---|--:|--:|--:|--:|--:|--:|");
    for (name, room, visit) in locks {
        let counts = [32, 200, 1000, 2000];
        let rounds = [(); 3].map(|()| counts.map(|threads| contend(server, threads, room, visit)));
        let of = |row: usize, column: usize| rounds.map(|round| round[row][column]);
        for (row, threads) in counts.into_iter().enumerate() {
            let (speed, least) = (
                median(of(row, 0)),
                of(row, 1).into_iter().fold(1.0, f64::min),
            );
            let [overtaken, connections] =
                [2, 3].map(|it| of(row, it).into_iter().fold(0.0, f64::max));
            let ratio = speed / median(of(0, 0));
            println!(
                "| {name} | {threads} | {speed:.0} | {ratio:.2} | {least:.2} | {overtaken} | {connections} |"
            );
        }
    }
}

/// Gives grants a second, the least that a thread got as a part of an even share, the most later
/// arrivals that one grant came after, and the connections.
fn contend(server: &Server, threads: usize, room: u64, visit: Visit) -> [f64; 4] {
    let (before, client) = (others(server), Client::connect(server.url()).unwrap());
    let ([arrivals, inside], stop) = ([0, 0].map(AtomicU64::new), AtomicBool::new(false));
    let (tell, grants) = mpsc::channel();
    let (window, connections) = thread::scope(|scope| {
        for thread in 0..threads {
            let (client, arrivals, inside, stop, tell) =
                (&client, &arrivals, &inside, &stop, &tell);
            spawn(scope, move || {
                while !stop.load(SeqCst) {
                    let arrival = arrivals.fetch_add(1, SeqCst);
                    visit(client, &|| {
                        assert!(inside.fetch_add(1, SeqCst) < room, "exclusion is broken");
                        tell.send((Instant::now(), thread, arrival)).unwrap();
                        thread::sleep(HOLD);
                        inside.fetch_sub(1, SeqCst);
                    });
                }
            });
        }
        thread::sleep(Duration::from_secs(1));
        let start = Instant::now();
        thread::sleep(Duration::from_secs(6));
        let measured = (
            start..Instant::now(),
            server.connected_clients().saturating_sub(before),
        );
        stop.store(true, SeqCst);
        measured
    });
    let grants: Vec<_> = grants
        .try_iter()
        .filter(|(time, ..)| window.contains(time))
        .collect();
    let (mut counts, mut served, mut overtaken) = (vec![0_u32; threads], Vec::new(), 0);
    for (_, thread, arrival) in &grants {
        counts[*thread] += 1;
        let place = served.partition_point(|earlier| earlier < arrival);
        overtaken = overtaken.max(served.len() - place);
        served.insert(place, *arrival);
    }
    let (total, least) = (
        grants.len() as f64,
        f64::from(*counts.iter().min().unwrap()),
    );
    let speed = total / (window.end - window.start).as_secs_f64();
    [
        speed,
        least * threads as f64 / total,
        overtaken as f64,
        connections as f64,
    ]
}

fn idle_names(server: &Server) {
    const NAMES: usize = 2000;
    // A whole lease, so that every renewal and every waiter's own timer is in it.
    const LEASE: Duration = Duration::from_secs(30);
    println!(
        "| Tracking | server commands/s | failed waits | unrelated lock, against usual | \
         a released name is taken, median ms | worst of 20, ms | connections |\n|---|--:|--:|--:|--:|--:|--:|"
    );
    for (tracking, url) in users(server) {
        let before = others(server);
        let [holder, client] = [(); 2].map(|()| Client::connect(&url).unwrap());
        let unrelated = || {
            let cycle = |_| {
                thread::sleep(Duration::from_millis(2));
                let started = Instant::now();
                drop(client.mutex("unrelated").try_lock().unwrap());
                started.elapsed().as_secs_f64()
            };
            median((0..1000).map(cycle))
        };
        let (usual, name) = (unrelated(), |index| format!("idle-{index}"));
        let mut held: Vec<_> = (0..NAMES)
            .map(|it| holder.mutex(name(it)).lock().unwrap())
            .collect();
        let (tell, entries) = mpsc::channel();
        thread::scope(|scope| {
            for index in 0..NAMES {
                let (lock, tell) = (client.mutex(name(index)), &tell);
                spawn(scope, move || {
                    tell.send(lock.lock().map(|_| Instant::now())).unwrap()
                });
            }
            thread::sleep(Duration::from_secs(3));
            let commands = commands_run(server);
            thread::sleep(LEASE);
            let rate = (commands_run(server) - commands) / LEASE.as_secs();
            let (slowdown, failed) = (unrelated() / usual, entries.try_iter().count());
            let connections = server.connected_clients().saturating_sub(before);
            let release = |_| {
                thread::sleep(Duration::from_millis(fastrand::u64(100..400)));
                let (guard, released) = (
                    held.swap_remove(fastrand::usize(..held.len())),
                    Instant::now(),
                );
                drop(guard);
                entries.recv().unwrap().unwrap() - released
            };
            let times = spread((0..20).map(release));
            println!(
                "| {tracking} | {rate} | {failed} | {slowdown:.2} | {times} | {connections} |"
            );
            held.clear();
        });
    }
}

fn idle_threads(server: &Server) {
    const THREADS: u64 = 4000;
    const TIME: Duration = Duration::from_secs(10);
    let (client, cancel) = (Client::connect(server.url()).unwrap(), Cancel::new());
    let _guard = Client::connect(server.url())
        .unwrap()
        .mutex("idle")
        .lock()
        .unwrap();
    let (lock, started) = (client.mutex("idle").cancel_on(&cancel), AtomicU64::new(0));
    thread::scope(|scope| {
        for _ in 0..THREADS {
            spawn(scope, || {
                started.fetch_add(1, SeqCst);
                assert_eq!(lock.lock().unwrap_err().kind(), ErrorKind::Cancelled);
            });
        }
        eventually("the threads to start", || started.load(SeqCst) == THREADS);
        thread::sleep(Duration::from_secs(1));
        let before = cpu();
        thread::sleep(TIME);
        let busy = (cpu() - before).div_duration_f64(TIME) * 100.0;
        println!("{THREADS} threads that waited for one mutex used {busy:.2}% of a core.");
        cancel.cancel();
    });
}
