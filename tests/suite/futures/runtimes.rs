//! Many tasks, on tokio with one thread and with several.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use pollster::block_on;
use tokio::runtime::{Builder, Runtime};
use tokio::task::{JoinSet, yield_now};

use super::*;

fn runtimes() -> [Runtime; 2] {
    [Builder::new_current_thread(), Builder::new_multi_thread()]
        .map(|mut builder| builder.worker_threads(4).enable_time().build().unwrap())
}

/// Stays inside across an await, and asserts that at most `room` are.
async fn visit(inside: &AtomicU32, room: u32) {
    assert!(inside.fetch_add(1, SeqCst) < room);
    yield_now().await;
    inside.fetch_sub(1, SeqCst);
}

#[test]
fn futures_in_one_join_are_inside_one_at_a_time() {
    let (server, inside) = (Server::start(), AtomicU32::new(0));
    let lock = direct(&server).mutex("a");
    let enter = async || {
        let _lease = lock.lock_async().await.unwrap();
        visit(&inside, 1).await;
    };
    for runtime in runtimes() {
        runtime.block_on(async { tokio::join!(enter(), enter(), enter()) });
    }
}

#[test]
fn tasks_that_time_out_at_any_moment_never_overlap_and_leave_nothing() {
    for runtime in runtimes() {
        let (server, inside) = (Server::start(), Arc::new([0, 0].map(AtomicU32::new)));
        let (clients, mut tasks) = ([direct(&server), direct(&server)], JoinSet::new());
        for number in 0..40 {
            let (client, inside) = (clients[number % 2].clone(), Arc::clone(&inside));
            let rounds = async move {
                for round in 0..30 {
                    let (lock, pool) = (
                        client.mutex("m").lease(secs(600)),
                        client.semaphore("s", 3).lease(secs(600)),
                    );
                    let (kind, room) = [(0, 1), (1, 3)][number / 2 % 2];
                    let acquire = async {
                        if kind == 0 {
                            lock.lock_async().await
                        } else {
                            pool.acquire_async().await
                        }
                    };
                    // The last round must get in, whatever the others have left behind.
                    let patience = if round == 29 {
                        PATIENCE
                    } else {
                        ms(round % 7 * 3)
                    };
                    match tokio::time::timeout(patience, acquire).await {
                        Ok(lease) => {
                            let lease = lease.unwrap();
                            visit(&inside[kind], room).await;
                            if round % 2 == 0 {
                                let _ = tokio::time::timeout(ms(round % 3), lease.release_async())
                                    .await;
                            }
                        }
                        Err(_) => assert!(round < 29),
                    }
                }
            };
            tasks.spawn_on(rounds, runtime.handle());
        }
        runtime.block_on(tasks.join_all());
        for client in &clients {
            within(PATIENCE, || client.shutdown(PATIENCE));
            assert_eq!(
                (
                    client.stats().held,
                    client.stats().waiting,
                    client.stats().lost
                ),
                (0, 0, 0)
            );
        }
        eventually("the keys to go", || lock_keys(&server).is_empty());
    }
}

#[cfg(target_os = "linux")]
#[test]
#[ignore = "slow: run scripts/test --all"]
fn ten_thousand_waiting_tasks_need_few_threads() {
    process::alone(|| {
        let (server, [runtime, _]) = (Server::start(), runtimes());
        let (client, mut tasks) = (direct(&server), JoinSet::new());
        // Half wait for one name, and half for 500.
        let name = |task: u32| (task % 1000).saturating_sub(499).to_string();
        let rivals = direct(&server)
            .multi((0..1000).map(name))
            .lease(secs(600))
            .lock()
            .unwrap();
        let inside = Arc::new(AtomicU32::new(0));
        for task in 0..10_000 {
            let (lock, inside) = (client.mutex(name(task)), Arc::clone(&inside));
            let enter = async move {
                let lease = lock.lock_async().await.unwrap();
                if lease.name() == "0" {
                    visit(&inside, 1).await;
                }
            };
            tasks.spawn_on(enter, runtime.handle());
        }
        let all = task(move || runtime.block_on(tasks.join_all()).len());
        await_waiting(&client, 10_000);
        // Each client has four threads, a watcher, and at most four more for tracking, long waits and its
        // renewals' connection. The futures have one for wakers, and 12 that may each be opening a connection.
        let threads = process::library_threads();
        assert!(threads.len() <= 2 * 9 + 1 + 2 * 12, "{threads:?}");
        drop(rivals);
        // That many hand-overs take long on a busy machine, but none may stall.
        for done in 1..=10_000 {
            within(SLACK * 3, || {
                eventually("the next", || client.stats().acquired >= done)
            });
        }
        assert_eq!(all.join(), 10_000);
        drop(client);
        eventually("the threads to end", || {
            process::library_threads().is_empty()
        });
    });
}

#[test]
fn tasks_and_threads_stand_in_one_line() -> Result<()> {
    let server = Server::start();
    let (client, held) = (direct(&server), rival(&direct(&server).mutex("a")));
    let lock = client.mutex("a");
    let in_task = |lock: Mutex| task(move || Ok(block_on(lock.lock_async())?.fencing_token()));
    let mut line = Vec::new();
    for count in 1..=6 {
        line.push(if count % 2 == 0 {
            waiter(&lock)
        } else {
            in_task(lock.clone())
        });
        await_waiting(&client, count);
    }
    await_blocked(&server, 1);
    drop(held);
    let tokens = line
        .into_iter()
        .map(Task::join)
        .collect::<Result<Vec<_>>>()?;
    assert!(tokens.is_sorted(), "{tokens:?}");
    Ok(())
}

#[test]
fn a_future_ignores_its_threads_guard() -> Result<()> {
    let lock = Client::in_memory().mutex("a");
    let guard = lock.lock()?;
    assert_eq!(kind(block_on(lock.try_lock_async())), Busy);
    let next = begun(lock.lock_async());
    drop(guard);
    let _lease = block_on(next)?;
    assert!(!lock.is_held_by_current_thread());
    Ok(())
}

#[test]
fn bad_input_is_an_error_that_names_the_lock() {
    let client = Client::in_memory();
    fails(
        block_on(client.mutex("a").lease(ms(1)).lock_async()),
        Invalid,
        "lock \"a\": the lease",
    );
    fails(
        block_on(client.semaphore("s", 1).many(2).acquire_async()),
        Invalid,
        "lock \"s\": 2 permits",
    );
}

#[test]
fn a_burst_of_futures_on_a_full_semaphore_is_no_burst_of_requests() -> Result<()> {
    let server = Server::start();
    let (client, pool) = (
        proxied(&server, |it| it.request_timeout(PATIENCE)),
        direct(&server).semaphore("s", 1),
    );
    let _taken = pool.acquire()?;
    server.freeze();
    let _futures =
        Vec::from_iter((0..2000).map(|_| begun(client.semaphore("s", 1).acquire_async())));
    server.thaw();
    await_waiting(&client, 2000);
    assert!(server.proxy().seen("EVALSHA") < 1000);
    Ok(())
}
