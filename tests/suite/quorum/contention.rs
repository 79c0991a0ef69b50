//! Many clients that want one lock, among them other libraries'.

use std::sync::Barrier;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::mpsc::{Receiver, channel};

use fixture::Rule;
use leasehold::Lease;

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
                // A client that stalls between its release and its next wait would miss its turns.
                (grants.fetch_add(1, SeqCst) < GRANTS)
                    .then(|| await_blocked(&quorum.members()[0], locks.len() - 1))
            };
            std::iter::from_fn(turn).count() as u64
        });
        (shares, opener.join().unwrap())
    });
    assert!(shares.iter().all(|it| *it >= GRANTS / 10), "{shares:?}");
    // A grant takes seven scripts, and a second round or a split vote some more. Each client also has a few a second.
    let (used, idle) = (
        scripts(&quorum) - before.0,
        80 * (before.1.elapsed().as_secs() + 1),
    );
    assert!(used < GRANTS * 16 + idle, "{used}");
    eventually("every copy to go", || quorum.copies_of("a") == 0);
}

/// Each of `count` clients queues for "a" behind the one before it, and sends its number once it is inside.
fn queue_up(quorum: &Quorum, count: usize) -> (Vec<Task<Result<()>>>, Receiver<usize>) {
    let (sender, receiver) = channel();
    let join = |number| {
        let (lock, sender) = (quorum.client().mutex("a"), sender.clone());
        let waiter = task(move || lock.lock().map(|_guard| sender.send(number).unwrap()));
        await_blocked(&quorum.members()[0], number + 1);
        waiter
    };
    ((0..count).map(join).collect(), receiver)
}

#[test]
fn a_waiter_follows_the_one_ahead_on_the_members_at_which_it_does_not_queue() -> Result<()> {
    let quorum = Quorum::of(3);
    let (holder, others) = (rival(&quorum.client().mutex("a")), &quorum.members()[1..]);
    let (waiters, entries) = queue_up(&quorum, 2);
    eventually("the second to follow", || {
        others.iter().all(|it| it.calls("blpop") == 1)
    });
    holder.release()?;
    waiters.into_iter().try_for_each(Task::join)?;
    assert_eq!(Vec::from_iter(entries), [0, 1]);
    // Each holder had the key on one of them at least, and its release there woke whoever follows it.
    assert!(others.iter().map(|it| it.calls("rpush")).sum::<u64>() >= 2);
    eventually("every copy to go", || quorum.copies_of("a") == 0);
    Ok(())
}

/// The key of the line of "a", and the id of the claim that last began to wait there.
fn line_and_tail(queue: &Server) -> (String, String) {
    let line = queue.keys().into_iter().find(|it| it.ends_with(":line:a"));
    let line = line.unwrap();
    let tail = queue.query(&["HGET", &line, "tail"]);
    (line, tail)
}

/// Behind a holder that the last member lacks, queues a waiter. The next one's follower there is woken at once.
fn wake_the_next_follower_early(quorum: &Quorum) -> (Lease, Task<Result<u64>>, Vec<Proxy>) {
    let [queue, _, free] = [0, 1, 2].map(|it| &quorum.members()[it]);
    // So a follower's try is never too late, however slow the machine is.
    let in_time = "if ARGV[5] == 'follow' then ARGV[6] = '9e15' end";
    free.proxy().add(Rule::in_scripts(in_time));
    quorum.use_every_member();
    let (client, proxies) = quorum.client_apart();
    cut_off(&proxies[2]);
    let holder = rival(&client.mutex("a").lease(PATIENCE * 6));
    let first = waiter(&quorum.client().mutex("a"));
    await_blocked(queue, 1);
    let (line, ahead) = line_and_tail(queue);
    free.query::<()>(&[
        "RPUSH",
        &line.replace("line:a", &format!("after:{ahead}")),
        "go",
    ]);
    (holder, first, proxies)
}

/// Its sender may be frozen, and its grant would keep the next waiter out.
#[test]
fn a_follower_whose_try_runs_late_gets_no_vote() -> Result<()> {
    let quorum = Quorum::of(3);
    let (holder, first, _proxies) = wake_the_next_follower_early(&quorum);
    let ((client, proxies), free) = (quorum.client_apart(), &quorum.members()[2]);
    // Its time is up, and it says whether it goes on to write the key.
    let late = "if ARGV[5] == 'follow' then
                  ARGV[6] = '1'
                  redis.call('SET', command == 'SET' and 'granted' or 'tried', 1)
                end";
    proxies[2].add(Rule::in_scripts(late));
    let loads_scripts = client.mutex("b").lock()?;
    eventually("every member to have it", || quorum.copies_of("b") == 3);
    drop(loads_scripts);
    let second = waiter(&client.mutex("a"));
    eventually("the follower's try", || exists(free, "tried"));
    assert!(!exists(free, "granted"));
    holder.release()?;
    assert!(first.join()? < second.join()?);
    Ok(())
}

/// Matches the first release after a follower's pipeline.
fn returned_vote() -> impl FnMut(&[u8]) -> bool + Send {
    let mut has_followed = false;
    move |request| {
        has_followed |= wire::park(request);
        has_followed && wire::release(request)
    }
}

#[test]
fn a_vote_that_comes_out_of_turn_is_given_back_and_its_waiter_keeps_its_place() -> Result<()> {
    let quorum = Quorum::of(3);
    let (holder, first, _proxies) = wake_the_next_follower_early(&quorum);
    let returned = quorum.members()[2]
        .proxy()
        .on(returned_vote(), Action::HoldReply);
    let second = waiter(&quorum.client().mutex("a"));
    returned.wait();
    returned.release();
    let third = waiter(&quorum.client().mutex("a"));
    await_blocked(&quorum.members()[0], 3);
    holder.release()?;
    assert!([first.join()?, second.join()?, third.join()?].is_sorted());
    Ok(())
}

/// That release could remove a key that the holder counts on.
#[test]
fn a_claim_never_holds_while_the_return_of_its_vote_may_yet_land() -> Result<()> {
    let quorum = Quorum::of(3);
    let (holder, first, _proxies) = wake_the_next_follower_early(&quorum);
    let ([queue, _, free], lock) = (
        [0, 1, 2].map(|it| &quorum.members()[it]),
        quorum.client().mutex("a"),
    );
    let returned = free.proxy().on(returned_vote(), Action::HoldRequest);
    let second = task(move || rival(&lock));
    returned.wait();
    let (_, claim) = line_and_tail(queue);
    holder.release().and(first.join())?;
    let _second = second.join();
    assert!(!queue.query::<String>(&["GET", "a"]).contains(&claim));
    returned.release();
    Ok(())
}

#[test]
fn a_waiter_that_gives_up_leaves_no_follower() -> Result<()> {
    let quorum = Quorum::of(3);
    let holder = rival(&quorum.client().mutex("a"));
    let (first, cancel) = (queue_up(&quorum, 1), Cancel::new());
    let lock = quorum.client().mutex("a").cancel_on(&cancel);
    let second = task(move || kind(lock.lock()));
    let others = &quorum.members()[1..];
    eventually("it to follow", || {
        others.iter().all(|it| it.calls("blpop") == 1)
    });
    cancel.cancel();
    assert_eq!(second.join(), Cancelled);
    eventually("its followers to go", || {
        others.iter().all(|it| it.blocked_clients() == 0)
    });
    holder.release()?;
    first.0.into_iter().try_for_each(Task::join)?;
    quorum.client().mutex("a").try_lock()?.unlock()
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
