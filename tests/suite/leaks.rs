//! Nothing grows, and nothing outlives its client.

use crate::support::process::alone;
use crate::support::*;

#[test]
#[ignore = "slow: run scripts/test --all"]
fn a_hundred_thousand_names_leave_memory_flat_and_keys_bounded() {
    alone(|| {
        let server = Server::start();
        // Each connection has buffers, and a busy machine could open some only late.
        let client = Client::builder(server.url()).pool_size(2).build().unwrap();
        let held = client.mutex("held").lease(SHORT * 3).lock().unwrap();
        let visit = |names: std::ops::Range<u32>| {
            let cycle = |name: u32| drop(client.mutex(name.to_string()).lock().unwrap());
            in_parallel(32, |first| {
                names.clone().skip(first).step_by(32).for_each(cycle)
            });
        };
        visit(0..1000);
        let base = heap::bytes_in_use();
        visit(1000..100_000);
        // That is a byte for each name.
        eventually("memory to settle", || heap::bytes_in_use() < base + 99_000);
        assert!(server.query::<usize>(&["DBSIZE"]) <= 16_384 + 1);
        assert_eq!(lock_keys(&server), ["held"]);
        held.unlock().unwrap();
    });
}

#[cfg(target_os = "linux")]
#[test]
fn one_renewal_thread_serves_all_locks_and_ends_with_the_last_guard() {
    alone(|| {
        let server = Server::start();
        let client = direct(&server);
        let guard = client
            .multi((0..100).map(|name| name.to_string()))
            .lease(SHORT)
            .lock()
            .unwrap();
        let (watch, lock) = (guard.watch(), client.mutex("0"));
        assert!(is_busy(&lock));
        drop((client, lock));
        outlasts(&watch, SHORT * 2);
        // The one thread of the executor that lasts is reading the tracking connection.
        let kinds = ["io", "note", "renew", "time", "watch", "work"];
        let threads = process::library_threads();
        let count = |kind| threads.iter().filter(|it| it.contains(kind)).count();
        assert_eq!(count("renew") + count("io"), 2, "{threads:?}");
        eventually("the idle threads to end", || {
            process::library_threads() == kinds.map(|kind| format!("leasehold-{kind}\n"))
        });
        drop(guard);
        eventually("the threads to end", || {
            process::library_threads().is_empty()
        });
        eventually("the connections to close", || {
            server.connected_clients() == 0
        });
    });
}

#[test]
#[ignore = "slow: run scripts/test --all"]
fn an_idle_sentinel_client_starts_no_threads() {
    // Threads are numbered in order, so this also counts those that have ended.
    let number_of_next_thread = || {
        let id = format!("{:?}", elsewhere(|| std::thread::current().id()));
        (id.trim_matches(|it: char| !it.is_ascii_digit())
            .parse::<u64>())
        .unwrap()
    };
    alone(|| {
        let group = fixture::Sentinel::start();
        let _client = Client::builder(group.url())
            .request_timeout(PATIENCE)
            .build()
            .unwrap();
        // A survey that meets other work may need one more thread than any before it.
        eventually("a time in which no thread starts", || {
            let before = number_of_next_thread();
            // It asks its sentinels every second, and this outlasts an idle thread.
            std::thread::sleep(secs(4));
            number_of_next_thread() == before + 1
        });
    });
}
