//! Many clients that want one lock, among them other libraries'.

use std::sync::Barrier;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use super::*;

fn scripts(quorum: &Quorum) -> u64 {
    quorum.members().iter().map(|it| it.calls("evalsha")).sum()
}

#[test]
#[ignore = "slow: run scripts/test --all"]
fn eight_clients_take_turns_without_polling_and_leave_nothing() {
    const GRANTS: u64 = 240;
    let quorum = Quorum::of(3);
    let locks = [(); 8].map(|()| quorum.client().mutex("a"));
    let (grants, last_token) = (AtomicU64::new(0), AtomicU64::new(0));
    let gate = rival(&quorum.client().mutex("a"));
    let (shares, before) = std::thread::scope(|scope| {
        let opener = scope.spawn(|| {
            await_blocked(&quorum.members()[0], locks.len());
            let before = (scripts(&quorum), Instant::now());
            gate.release().map(|()| before).unwrap()
        });
        let shares = in_parallel(locks.len(), |index| {
            let turn = || {
                let guard = locks[index].lock().unwrap();
                assert!(last_token.swap(guard.fencing_token(), SeqCst) < guard.fencing_token());
                (grants.fetch_add(1, SeqCst) < GRANTS).then_some(())
            };
            std::iter::from_fn(turn).count() as u64
        });
        (shares, opener.join().unwrap())
    });
    assert!(shares.iter().all(|it| *it >= GRANTS / 16), "{shares:?}");
    // A grant takes ten scripts, and a split vote some more. Each client also has a few a second.
    let (used, idle) = (
        scripts(&quorum) - before.0,
        80 * (before.1.elapsed().as_secs() + 1),
    );
    assert!(used < GRANTS * 16 + idle, "{used}");
    eventually("every copy to go", || quorum.copies_of("a") == 0);
}

#[test]
fn one_of_many_simultaneous_tries_always_wins() {
    let quorum = Quorum::of(3);
    let clients = [(); 4].map(|()| quorum.builder().request_timeout(PATIENCE).build().unwrap());
    // With two members left, any two callers can split the votes.
    quorum.members()[1].kill();
    let barrier = Barrier::new(clients.len());
    let wins = in_parallel(clients.len(), |index| {
        Vec::from_iter((0..60).map(|round| {
            barrier.wait();
            let guard = clients[index].mutex(round.to_string()).try_lock();
            barrier.wait();
            guard.map(drop).map_err(|error| error.kind())
        }))
    });
    for round in 0..wins[0].len() {
        let mut outcomes = Vec::from_iter(wins.iter().map(|it| it[round]));
        outcomes.sort_by_key(|it| it.is_err());
        assert_eq!(outcomes, [Ok(()), Err(Busy), Err(Busy), Err(Busy)]);
    }
}

/// redsync and rslock both take a lock with this command, on each server.
fn set_nx(member: &Server) -> bool {
    member.query(&["SET", "a", "theirs", "NX", "PX", "60000"])
}

#[test]
fn another_redlock_client_keeps_us_out_only_with_a_majority() -> Result<()> {
    let quorum = Quorum::of(3);
    let (lock, members) = (
        quorum.builder().request_timeout(SLACK).build()?.mutex("a"),
        quorum.members(),
    );
    for theirs in [[0, 1], [1, 2]] {
        let [first, second] = theirs.map(|it| &members[it]);
        assert!(set_nx(first) && set_nx(second) && is_busy(&lock));
        eventually("our vote to be given back", || quorum.copies_of("a") == 2);
        assert!(lock.holder()?.is_some_and(|it| it.is_foreign()));
        let waiter = waiter(&lock).blocked();
        second.query::<()>(&["DEL", "a"]);
        waiter.join()?;
        first.query::<()>(&["DEL", "a"]);
        eventually("every copy to go", || quorum.copies_of("a") == 0);
    }
    let guard = lock.lock()?;
    assert!(members.iter().filter(|it| set_nx(it)).count() < 2);
    guard.unlock()
}
