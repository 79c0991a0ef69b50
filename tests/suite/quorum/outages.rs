//! Members that are killed, frozen, slow or cut off.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use super::*;
use crate::data_loss::shift_clock;

fn goes_on_without_a_minority(fault: fn(&Server)) -> Result<()> {
    in_parallel(3, |case| {
        let (count, faulty) = [(3, 0..1), (3, 2..3), (5, 0..2)][case].clone();
        let quorum = Quorum::of(count);
        let early = quorum.client();
        let guard = early.mutex("held").lease(SLACK).lock()?;
        let expiry = Instant::now() + SLACK;
        quorum.members()[faulty].iter().for_each(fault);
        // One timeout takes twice as long as this, and the slow member's round trips take longer still.
        let late = within(PATIENCE, || quorum.client());
        for client in [&early, &late] {
            within(PATIENCE, || {
                (0..10).try_for_each(|_| client.mutex("a").try_lock()?.unlock())?;
                client.ready().map_err(|it| it.error().clone())?;
                client.rw_lock("b").write()?.unlock()
            })?;
        }
        let run =
            |client: &Client, result| client.once("job", PATIENCE).run(|_| Result::Ok(result));
        within(PATIENCE, || run(&early, "first"))?;
        assert_eq!(within(PATIENCE, || run(&late, "second"))?.value, b"first");

        let waiter = waiter(&late.mutex("held")).blocked();
        outlasts(&guard.watch(), expiry - Instant::now());
        let token = guard.fencing_token();
        within(PATIENCE, || guard.unlock().and(waiter.join())).map(|next| assert!(next > token))
    })
    .into_iter()
    .collect()
}

#[test]
fn a_killed_minority_costs_nothing() -> Result<()> {
    goes_on_without_a_minority(Server::kill)
}

#[test]
#[ignore = "slow: run scripts/test --all"]
fn a_frozen_minority_costs_nothing() -> Result<()> {
    goes_on_without_a_minority(Server::freeze)
}

#[test]
#[ignore = "slow: run scripts/test --all"]
fn a_slow_minority_costs_nothing() -> Result<()> {
    goes_on_without_a_minority(|it| it.proxy().delay(Direction::Both, SLACK))
}

#[test]
#[ignore = "slow: run scripts/test --all"]
fn a_minority_that_is_cut_off_costs_nothing() -> Result<()> {
    goes_on_without_a_minority(|it| it.proxy().black_hole(Direction::Both))
}

#[test]
fn a_new_quorum_needs_all_of_its_members_only_until_a_client_has_connected() -> Result<()> {
    let members = Shards::start();
    let client = Client::builder(members.quorum_url())
        .request_timeout(PATIENCE)
        .build()?;
    members.servers()[0].kill();
    client.mutex("a").try_lock()?.unlock()
}

#[test]
fn a_waiter_moves_on_when_the_member_that_it_queues_at_freezes() -> Result<()> {
    let quorum = Quorum::of(3);
    let holder = quorum.client();
    let guard = holder.mutex("a").lock()?;
    let waiter = waiter(
        &quorum
            .builder()
            .request_timeout(SLACK * 2)
            .build()?
            .mutex("a"),
    );
    let is_queue = |it: &&Server| it.blocked_clients() == 1;
    eventually("it to queue", || {
        quorum.members().iter().any(|it| is_queue(&it))
    });
    quorum.members().iter().find(is_queue).unwrap().freeze();
    guard.unlock()?;
    waiter.join().map(drop)
}

#[test]
fn a_lock_moves_to_the_member_that_lacked_it_when_one_of_its_own_dies() -> Result<()> {
    let quorum = Quorum::of(3);
    let ([first, _, last], client) = ([0, 1, 2].map(|it| &quorum.members()[it]), quorum.client());
    last.query::<()>(&["SET", "a", "another's"]);
    let guard = client.mutex("a").lock()?;
    first.kill();
    last.query::<()>(&["DEL", "a"]);
    guard.extend_to(PATIENCE * 2)?;
    assert!(time_left(last, "a") > PATIENCE);
    guard.unlock()
}

#[test]
fn a_removal_that_misses_one_member_is_not_undone() -> Result<()> {
    let quorum = Quorum::of(3);
    let (guard, (operator, proxies)) = (
        rival(&quorum.client().mutex("a").lease(SHORT)),
        quorum.client_apart(),
    );
    eventually("every member to have it", || quorum.copies_of("a") == 3);
    cut_off(&proxies[0]);
    assert!(operator.mutex("a").force_unlock()?);
    await_end(&guard.watch());
    eventually("the last copy to go", || quorum.copies_of("a") == 0);
    Ok(())
}

#[test]
#[ignore = "slow: run scripts/test --all"]
fn a_member_gets_the_release_that_it_missed_and_meanwhile_keeps_nobody_out() -> Result<()> {
    let quorum = Quorum::of(3);
    let ((holder, proxies), other) = (quorum.client_apart(), quorum.client());
    let guard = holder.mutex("a").lease(PATIENCE * 2).lock()?;
    eventually("every member to have it", || quorum.copies_of("a") == 3);
    let waiter = waiter(&other.mutex("a"));
    await_blocked(&quorum.members()[0], 1);
    cut_off(&proxies[0]);
    guard.unlock()?;
    waiter.join()?;
    other.mutex("a").try_lock()?.unlock()?;
    assert!(!other.mutex("a").is_locked()? && quorum.copies_of("a") == 1);
    proxies[0].heal();
    eventually("the release to arrive", || quorum.copies_of("a") == 0);
    Ok(())
}

#[test]
fn a_grant_that_comes_after_the_release_is_given_back() -> Result<()> {
    let quorum = Quorum::of(3);
    let (client, slow) = (quorum.client(), quorum.members()[2].proxy());
    let late = slow.on(wire::acquire, Action::HoldRequest);
    let guard = client.mutex("a").lease(PATIENCE * 2).lock()?;
    late.wait();
    guard.unlock()?;
    late.release();
    late.wait_for_reply();
    eventually("its release", || quorum.copies_of("a") == 0);
    Ok(())
}

#[test]
#[ignore = "slow: run scripts/test --all"]
fn without_a_majority_calls_name_the_members_and_a_holder_is_told() -> Result<()> {
    let quorum = Quorum::of(3);
    let builder = quorum
        .builder()
        .request_timeout(SHORT)
        .outage_timeout(ms(100));
    let (client, down) = (builder.clone().build()?, &quorum.members()[1..]);
    let guard = client.mutex("held").lease(SHORT).lock()?;
    down[0].freeze();
    down[1].kill();
    let errors = in_parallel(5, |call| {
        within(SHORT + SLACK, || match call {
            0 => error(client.mutex("a").try_lock()),
            1 => error(client.mutex("b").lock()),
            2 => error(client.once("c", SHORT).run(|_| Result::Ok(""))),
            3 => error(client.mutex("d").holder()),
            _ => error(builder.clone().build()),
        })
    });
    for error in errors {
        let names = |it: &Server| error.message().contains(&it.proxy().port().to_string());
        assert!(
            error.kind() == Unavailable && down.iter().all(names),
            "{error:?}"
        );
    }
    await_end(&guard.watch());
    assert!(matches!(client.ready(), Err(NotReady::Unreachable(_))));
    eventually("partial locks to go", || {
        lock_keys(&quorum.members()[0]).is_empty()
    });
    Ok(())
}

#[test]
fn a_lock_and_its_release_take_two_round_trips_also_with_a_member_away() -> Result<()> {
    let quorum = Quorum::of(3);
    shift_clock(&quorum.members()[1], 3600);
    let client = quorum.client();
    let counts = quorum.members().iter().map(|member| {
        let count = Arc::new(AtomicU32::new(0));
        let its_own = Arc::clone(&count);
        let note = move |bytes: &[u8]| {
            let is_script = fixture::contains("EVAL")(bytes) && fixture::contains("counted")(bytes);
            its_own.fetch_add(is_script.into(), SeqCst);
            false
        };
        (count, member.proxy().on(note, Action::DropRequest))
    });
    let counts = Vec::from_iter(counts);
    for round in ["all", "two"] {
        let mut sent = Vec::new();
        for index in 0..40 {
            client
                .mutex(format!("counted {round} {index}"))
                .lock()?
                .unlock()?;
            sent.push(counts[1].0.swap(0, SeqCst));
        }
        // On a busy machine, a vote can come too late to save the second round.
        assert!(
            sent.iter().filter(|it| **it == 2).count() >= 4,
            "{round}: {sent:?}"
        );
        cut_off(quorum.members()[0].proxy());
    }
    Ok(())
}

#[test]
#[ignore = "slow: run scripts/test --all"]
fn a_lock_that_only_a_frozen_member_could_decide_holds_up_no_other_renewal() -> Result<()> {
    let quorum = Quorum::of(3);
    let client = quorum.client();
    let _undecided = client.mutex("a").lease(secs(15)).lock()?;
    let guard = client.mutex("b").lease(secs(4)).lock()?;
    eventually("every member to have both", || {
        quorum.copies_of("a") + quorum.copies_of("b") == 6
    });
    quorum.members()[2].freeze();
    quorum.members()[1].query::<()>(&["SET", "a", "another library's"]);
    outlasts(&guard.watch(), secs(10));
    quorum.members()[2].thaw();
    Ok(())
}
