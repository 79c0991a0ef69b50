//! What is measured of leasehold alone.

use std::alloc::System;
use std::hint::black_box;
use std::thread;
use std::time::{Duration, Instant};

use fixture::{Server, eventually};
use leasehold::{Client, Format};
use rustix::time::{ClockId, clock_gettime};
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};

use crate::workloads::{ALONE, Workload};
use crate::{contenders, delay, figures};

#[global_allocator]
static HEAP: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

type Part = (&'static str, fn(&Server));

pub const PARTS: [Part; 3] = [
    ("re-entry", reentry),
    ("takeover", takeover),
    ("many-held", many_held),
];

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
    let client = Client::connect(server.url()).unwrap();
    println!("| A waiter enters after | median, ms | worst of 10, ms |\n|---|--:|--:|");
    // `take` has the lock taken, and returns what frees it and says when it is free.
    type Free<'a> = Box<dyn FnOnce() -> Instant + 'a>;
    let row = |what: &str, format, take: &dyn Fn() -> Free<'static>| {
        let once = |_| {
            let (free, lock) = (take(), client.mutex("takeover-0").format(format));
            let waiter = thread::spawn(move || lock.lock().map(|_| Instant::now()).unwrap());
            thread::sleep(Duration::from_millis(fastrand::u64(100..900)));
            let freed = free();
            (waiter.join().unwrap() - freed).as_secs_f64() * 1e3
        };
        let times: Vec<_> = (0..10).map(once).collect();
        let worst = times.iter().copied().fold(0.0, f64::max);
        println!("| {what} | {:.0} | {worst:.0} |", figures::median(times));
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
            let mut order =
                contenders::order("leasehold-short", &workload, server.port(), workload.hold);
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

fn many_held(server: &Server) {
    const THREE_LEASES: Duration = Duration::from_secs(90);
    let cpu = || Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap();
    println!(
        "| Locks held for 90 s | lost | client's share of a core | client's heap per lock |\n|--:|--:|--:|--:|"
    );
    for count in [10_000, 100_000] {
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
        let lost = guards
            .into_iter()
            .filter_map(|guard| guard.unlock().err())
            .count();
        println!(
            "| {count} | {lost} | {:.2}% | {bytes} bytes |",
            busy * 100.0
        );
    }
}
