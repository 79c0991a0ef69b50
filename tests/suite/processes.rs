//! Holders and waiters that are other processes, and that die or freeze.

use crate::support::puppet::{holding, puppet};
use crate::support::*;

#[test]
#[ignore = "slow: run scripts/test --all"]
fn four_processes_of_eight_threads_lose_no_update() {
    let server = Server::start();
    let workers = [(); 4].map(|()| puppet(&server.url()));
    workers.iter().for_each(|worker| worker.send("count 50"));
    // A busy machine may take long over them all, so only a lack of progress fails.
    for count in (100..=1600).step_by(100) {
        eventually("100 more updates", || {
            server.query::<u64>(&["LLEN", "tokens"]) >= count
        });
    }
    workers
        .iter()
        .for_each(|worker| drop(worker.expect_line("done")));
    assert_eq!(server.query::<u64>(&["GET", "counter"]), 1600);
    let tokens: Vec<u64> = server.query(&["LRANGE", "tokens", "0", "-1"]);
    assert!(tokens.len() == 1600 && tokens.is_sorted_by(|a, b| a < b));
}

#[test]
fn a_waiter_enters_when_a_killed_holders_lease_ends() {
    let server = Server::start();
    let holder = holding(&server.url(), "lock a 2000");
    let waiter = waiter(&direct(&server).mutex("a"));
    await_blocked(&server, 1);
    holder.kill();
    within(secs(2) + SLACK, || waiter.join()).unwrap();
}

#[test]
fn a_paused_holder_knows_on_resuming_and_spares_its_successor() -> Result<()> {
    let server = Server::start();
    let holder = holding(&server.url(), "lock a 2000");
    holder.freeze();
    let successor = direct(&server).mutex("a").lock()?;
    holder.send("held?");
    holder.send("drop");
    holder.thaw();
    assert_eq!(holder.expect_line("held"), "false");
    assert!(holder.wait().success());
    successor.unlock()
}

#[test]
fn ten_killed_waiters_cost_the_next_one_nothing() -> Result<()> {
    let server = Server::start();
    let guard = direct(&server).mutex("a").lock()?;
    let doomed = [(); 10].map(|()| puppet(&server.url()));
    doomed.iter().for_each(|waiter| waiter.send("lock a 30000"));
    await_blocked(&server, 10);
    let live = waiter(&direct(&server).mutex("a"));
    await_blocked(&server, 11);
    doomed.iter().for_each(|waiter| waiter.kill());
    await_blocked(&server, 1);
    drop(guard);
    within(SLACK, || live.join()).map(drop)
}

#[test]
fn a_frozen_waiter_is_granted_at_most_two_seconds() -> Result<()> {
    let server = Server::start();
    let lock = direct(&server).mutex("a");
    let (guard, frozen) = (lock.lock()?, puppet(&server.url()));
    frozen.send("lock a 30000");
    await_blocked(&server, 1);
    frozen.freeze();
    drop(guard);
    eventually("the frozen waiter's grant", || exists(&server, "a"));
    assert!(time_left(&server, "a") <= secs(2));

    // On waking it finds its grant gone, and waits again.
    let guard = lock.lock()?;
    frozen.thaw();
    await_blocked(&server, 1);
    assert!(frozen.lines().is_empty());
    guard.unlock()?;
    frozen.expect_line("done");
    Ok(())
}

#[test]
fn a_crashed_reader_expires_while_another_renews() -> Result<()> {
    let server = Server::start();
    let lock = direct(&server).rw_lock("a").lease(SHORT);
    let reading = lock.read()?;
    holding(&server.url(), "read a 2000").kill();
    eventually("the dead reader to expire", || {
        lock.holders().unwrap().len() == 1
    });
    reading.unlock()?;
    lock.try_write()?.unlock()
}

#[test]
fn a_dead_writer_in_line_stops_holding_readers_back() -> Result<()> {
    let server = Server::start();
    let lock = direct(&server).rw_lock("a");
    let (_reading, writer) = (lock.read()?, puppet(&server.url()));
    writer.send("write a 30000");
    await_blocked(&server, 1);
    writer.kill();
    elsewhere(|| lock.try_read_for(secs(2) + SLACK).map(drop))
}

#[test]
fn a_crashed_holders_permit_comes_back() -> Result<()> {
    let server = Server::start();
    holding(&server.url(), "permit a 2000 2").kill();
    direct(&server)
        .semaphore("a", 2)
        .many(2)
        .try_acquire_for(secs(2) + SLACK)?
        .release()
}
