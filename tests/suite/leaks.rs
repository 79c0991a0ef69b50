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
        let threads = process::library_threads();
        assert_eq!(
            threads,
            ["hear", "io", "note", "pool", "renew", "watch"]
                .map(|job| format!("leasehold-{job}\n"))
        );
        drop(guard);
        eventually("the threads to end", || {
            process::library_threads().is_empty()
        });
        eventually("the connections to close", || {
            server.connected_clients() == 0
        });
    });
}
