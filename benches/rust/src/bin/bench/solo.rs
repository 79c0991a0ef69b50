//! What is measured of leasehold alone.

use std::alloc::System;
use std::hint::black_box;
use std::thread;
use std::time::{Duration, Instant};

use fixture::{Server, eventually};
use leasehold::{Client, Format};
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};

use crate::cpu::cpu;
use crate::workloads::{ALONE, Workload};
use crate::{contenders, delay, figures};

#[global_allocator]
static HEAP: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

pub type Part = (&'static str, fn(&Server));

pub const PARTS: [Part; 4] = [
    ("re-entry", reentry),
    ("takeover", takeover),
    ("removal", removal),
    ("many-held", many_held),
];

/// Two rows' labels and URLs: a user who may track keys, and one who may not.
pub fn users(server: &Server) -> [(&'static str, String); 2] {
    server.query::<()>(&[
        "ACL", "SETUSER", "plain", "on", ">plain", "~*", "&*", "+@all", "-client",
    ]);
    let plain = server.url().replace("//", "//plain:plain@");
    [("yes", server.url()), ("no", plain)]
}

/// The median and the worst of some times, as two cells in ms.
pub fn spread(times: impl IntoIterator<Item = Duration>) -> String {
    let millis: Vec<_> = times
        .into_iter()
        .map(|time| time.as_secs_f64() * 1e3)
        .collect();
    let worst = millis.iter().copied().fold(0.0, f64::max);
    format!("{:.1} | {worst:.1}", figures::median(millis))
}

fn reentry(server: &Server) {
    const TIMES: u32 = 1_000_000;
    let lock = Client::connect(server.url()).unwrap().mutex("re-entry");
    let _outer = lock.lock().unwrap();
    // The renewal thread allocates when it first hears of the lock.
    thread::sleep(Duration::from_millis(100));
    let round_trip = delay::round_trip(server.port());
    let (heap, started) = (Region::new(HEAP), Instant::now());
    (0..TIMES).for_each(|_| drop(black_box(lock.lock().unwrap())));
    let (each, allocations) = (started.elapsed() / TIMES, heap.change().allocations);
    println!(
        "A re-entry and its drop took {each:?}, or 1/{:.0} of a loopback round trip of {round_trip:.1?}.\n\
         {TIMES} of them made {allocations} allocations.",
        round_trip.div_duration_f64(each)
    );
}

fn takeover(server: &Server) {
    println!(
        "| A waiter enters after | tracking | median, ms | worst of 10, ms | requests a second meanwhile |"
    );
    println!("|---|---|--:|--:|--:|");
    for (tracking, url) in users(server) {
        takeover_by(server, tracking, &url);
    }
}

fn takeover_by(server: &Server, tracking: &str, url: &str) {
    let port = server.proxy().port().to_string();
    let client = Client::connect(url).unwrap();
    let counted = Client::connect(url.replace(&server.port().to_string(), &port)).unwrap();
    // `take` has the lock taken, and returns what frees it and says when it is free.
    type Free<'a> = Box<dyn FnOnce() -> Instant + 'a>;
    let row = |what: &str, format, take: &dyn Fn() -> Free<'static>| {
        let once = |_| {
            let (free, lock) = (take(), client.mutex("takeover-0").format(format));
            let waiter = thread::spawn(move || lock.lock().map(|_| Instant::now()).unwrap());
            thread::sleep(Duration::from_millis(fastrand::u64(100..900)));
            let freed = free();
            waiter.join().unwrap() - freed
        };
        let times = spread((0..10).map(once));
        // Requests are counted in a longer wait of its own, through a proxy.
        let (free, lock) = (take(), counted.mutex("takeover-0").format(format));
        let waiter = thread::spawn(move || drop(lock.lock().unwrap()));
        thread::sleep(Duration::from_secs(1));
        let before = server.proxy().requests();
        thread::sleep(Duration::from_secs(6));
        let rate = (server.proxy().requests() - before) as f64 / 6.0;
        free();
        waiter.join().unwrap();
        println!("| {what} | {tracking} | {times} | {rate:.1} |");
    };
    let command = |words: &[&str]| fixture::redis::cmd(words[0]).arg(&words[1..]).take();
    let deleted = |set: &[&str]| -> Free<'static> {
        let (mut connection, delete) = (server.connection(), command(&["DEL", "takeover-0"]));
        server.query::<()>(set);
        Box::new(move || {
            let now = Instant::now();
            delete.exec(&mut connection).unwrap();
            now
        })
    };
    row(
        "the lease of a killed holder runs out",
        Format::Plain,
        &|| {
            let workload = Workload {
                hold: Duration::from_secs(600),
                ..ALONE
            };
            let mut order = contenders::order(
                "leasehold-short",
                &workload,
                &[server.port()],
                workload.hold,
            );
            order.prefix = "takeover-".into();
            let (holder, mut connection) = (contenders::start("leasehold"), server.connection());
            holder.send(&order.to_string());
            eventually("the holder to lock", || {
                server.query(&["EXISTS", "takeover-0"])
            });
            let time_left = command(&["PTTL", "takeover-0"]);
            Box::new(move || {
                holder.kill();
                Instant::now() + Duration::from_millis(time_left.query(&mut connection).unwrap())
            })
        },
    );
    let ours = ["SET", "takeover-0", "leasehold/1 id=0", "PX", "30000"];
    row("a DEL of our holder's key", Format::Plain, &|| {
        deleted(&ours)
    });
    row("a foreign SET NX holder releases", Format::Plain, &|| {
        deleted(&["SET", "takeover-0", "theirs"])
    });
    row("a Redisson hash is released", Format::Redisson, &|| {
        deleted(&["HSET", "takeover-0", "uuid:1", "1"])
    });
}

fn removal(server: &Server) {
    println!(
        "| A holder learns of a DEL, with this many held | median, ms | worst of 10, ms |\n|--:|--:|--:|"
    );
    for count in [1, 1000] {
        let (client, mut connection) =
            (Client::connect(server.url()).unwrap(), server.connection());
        let lock = |name| client.mutex(format!("removal-{name}")).lock().unwrap();
        let _others: Vec<_> = (1..count).map(lock).collect();
        let once = |_| {
            let guard = lock(0);
            thread::sleep(Duration::from_millis(500));
            let removed = Instant::now();
            fixture::redis::cmd("DEL")
                .arg("removal-0")
                .exec(&mut connection)
                .unwrap();
            guard.watch().ended().recv().unwrap_err();
            removed.elapsed()
        };
        println!("| {count} | {} |", spread((0..10).map(once)));
    }
}

fn many_held(_: &Server) {
    const THREE_LEASES: Duration = Duration::from_secs(90);
    println!(
        "| Locks held for 90 s | client's share of a core | client's heap per lock | \
         all reclaimed after a restart, s | lost |\n|--:|--:|--:|--:|--:|"
    );
    for count in [10_000, 100_000] {
        let server = Server::start();
        let (client, heap) = (Client::connect(server.url()).unwrap(), Region::new(HEAP));
        let lock = |name| client.mutex(format!("many-{name}")).lock().unwrap();
        let guards: Vec<_> = (0..count).map(lock).collect();
        let before = cpu();
        thread::sleep(THREE_LEASES);
        let (busy, heap) = (
            (cpu() - before).div_duration_f64(THREE_LEASES),
            heap.change(),
        );
        let bytes = (heap.bytes_allocated - heap.bytes_deallocated) / count;
        let killed = Instant::now();
        server.restart();
        eventually("every lock to be reclaimed", || {
            client.stats().reclaimed >= count as u64
        });
        let reclaiming = killed.elapsed().as_secs_f64();
        let lost = guards
            .into_iter()
            .filter_map(|guard| guard.unlock().err())
            .count();
        println!(
            "| {count} | {:.2}% | {bytes} bytes | {reclaiming:.1} | {lost} |",
            busy * 100.0
        );
    }
}
