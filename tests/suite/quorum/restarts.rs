//! Members that lose their data, and members whose clocks differ.

use fixture::Action;

use super::*;
use crate::data_loss::shift_clock;
use crate::support::knot::strand;

const HOUR: i64 = 3600;

/// Its own requests make an emptied member wait as little as they can.
fn brief(quorum: &Quorum) -> Client {
    quorum.builder().request_timeout(SHORT).build().unwrap()
}

#[test]
#[ignore = "slow: run scripts/test --all"]
fn a_holder_keeps_its_lock_while_every_member_in_turn_restarts_empty() -> Result<()> {
    let quorum = Quorum::of(3);
    let (client, lease) = (quorum.client(), SHORT * 2);
    let held = (
        client.mutex("a").lease(lease).lock()?,
        client.rw_lock("b").lease(lease).read()?,
    );
    let other = brief(&quorum).mutex("a").lease(SHORT);
    for member in quorum.members() {
        member.restart();
        eventually("the locks to be back", || {
            exists(member, "a") && exists(member, "b")
        });
        await_standing(member, |_| true);
        assert!(matches!(
            elsewhere(|| kind(other.try_lock())),
            Busy | Unavailable
        ));
    }
    eventually("the pause to be explained", || {
        let error = elsewhere(|| error(other.try_lock()));
        error.kind() == Unavailable && error.message().contains("new locks are held back for")
    });
    assert!(matches!(client.ready(), Err(NotReady::HoldingBack(_))));
    let (waiter, token) = (waiter(&other), held.0.fencing_token());
    outlasts(&held.0.watch(), lease);
    held.0.unlock().and(held.1.unlock())?;
    assert!(waiter.join()? > token);
    Ok(())
}

#[test]
#[ignore = "slow: run scripts/test --all"]
fn no_rival_enters_while_a_holder_is_cut_off_though_nobody_knew_the_members() -> Result<()> {
    let quorum = Quorum::of(3);
    let (holder, proxies) = quorum.client_apart();
    let guard = holder.mutex("a").lease(SHORT * 3).lock()?;
    proxies.iter().for_each(cut_off);
    for member in &quorum.members()[..2] {
        member.restart();
        let _passer_by = quorum.client();
        await_standing(member, |_| true);
    }
    let (watch, lock) = (guard.watch(), brief(&quorum).mutex("a").lease(SHORT));
    assert!(!task(move || lock.lock().map(|_guard| watch.is_held())).join()?);
    Ok(())
}

#[test]
fn an_emptied_member_has_no_vote_while_the_one_that_knows_of_the_lock_is_away() -> Result<()> {
    let quorum = Quorum::of(3);
    let (holder, proxies) = quorum.client_apart();
    cut_off(&proxies[2]);
    let guard = holder.mutex("a").lease(PATIENCE * 2).lock()?;
    proxies.iter().for_each(cut_off);
    quorum.members()[0].restart();
    quorum.members()[1].kill();
    let lock = quorum.builder().lazy().build()?.mutex("a").lease(SHORT);
    elsewhere(|| {
        assert_eq!(kind(lock.try_lock_for(SHORT)), Unavailable);
        fails(lock.try_lock(), Unavailable, "has yet to catch up");
    });
    assert!(guard.is_held());
    Ok(())
}

#[test]
fn a_flushed_member_neither_grants_a_lock_nor_answers_for_a_record() -> Result<()> {
    let quorum = Quorum::of(3);
    let [(holder, its_proxies), (other, proxies)] = [(); 2].map(|()| quorum.client_apart());
    cut_off(&its_proxies[2]);
    let guard = holder.mutex("a").lease(PATIENCE * 2).lock()?;
    holder.once("job", PATIENCE).run(|_| Result::Ok("paid"))?;
    its_proxies.iter().for_each(cut_off);
    cut_off(&proxies[0]);
    other.mutex("b").lock()?.unlock()?;
    quorum.members()[1].query::<()>(&["FLUSHALL"]);
    let outcomes = elsewhere(|| {
        let record = other.once("job", PATIENCE).peek().map(drop);
        [record, other.mutex("a").try_lock().map(drop)].map(|it| it.map_err(|it| it.kind()))
    });
    assert_eq!(outcomes, [Err(Unavailable); 2]);
    assert!(guard.is_held());
    Ok(())
}

#[test]
fn a_write_that_reaches_a_member_after_its_flush_does_not_count() {
    let quorum = Quorum::of(3);
    let (client, proxies) = quorum.client_apart();
    cut_off(&proxies[0]);
    let write = proxies[1].on(fixture::contains("\nwrite\r"), Action::HoldRequest);
    let pausing = task(move || client.schedule("job").pause());
    write.wait();
    quorum.members()[1].query::<()>(&["FLUSHALL"]);
    write.release();
    fails(pausing.join(), Unavailable, "it has lost its data");
}

#[test]
#[ignore = "slow: run scripts/test --all"]
fn a_flushed_member_gets_its_vote_and_its_records_back() -> Result<()> {
    let quorum = Quorum::of(3);
    let (client, flushed) = (brief(&quorum), &quorum.members()[1]);
    let (lock, job) = (client.mutex("a"), client.once("job", PATIENCE * 4));
    job.clone().lease(SHORT).run(|_| Result::Ok("paid"))?;
    let before = lock.clone().lease(SHORT).lock()?.fencing_token();
    flushed.query::<()>(&["FLUSHALL"]);
    await_vote(flushed);
    quorum.members()[0].kill();
    assert!(lock.lock()?.fencing_token() > before);
    assert_eq!(job.peek()?.unwrap(), b"paid");
    Ok(())
}

/// The tokens of a hold and of its turns, through a new client that cannot reach that member, if there is one.
fn tokens_without(quorum: &Quorum, absent: usize) -> Vec<u64> {
    let absent = quorum.members().get(absent).map(Server::proxy);
    absent.inspect(|it| cut_off(it));
    let lock = quorum
        .builder()
        .turn(secs(1))
        .build()
        .unwrap()
        .mutex("a")
        .lease(SHORT);
    let guard = lock.lock().unwrap();
    let (next, first) = (waiter(&lock).blocked(), guard.fencing_token());
    drop(guard);
    let tokens = vec![first, next.join().unwrap()];
    absent.inspect(|it| it.heal());
    tokens
}

#[test]
fn tokens_rise_while_the_majority_changes_among_clocks_that_are_hours_apart() {
    let quorum = Quorum::of(3);
    shift_clock(&quorum.members()[0], 5 * HOUR);
    shift_clock(&quorum.members()[2], -3 * HOUR);
    let tokens = [3, 0, 3, 2, 0, 3, 1, 0, 2, 0].map(|absent| tokens_without(&quorum, absent));
    assert!(tokens.concat().is_sorted_by(|a, b| a < b), "{tokens:?}");
}

#[test]
fn a_token_that_is_ahead_of_the_clocks_still_counts_when_only_one_member_has_it() -> Result<()> {
    let quorum = Quorum::of(3);
    let (lock, first) = (quorum.client().mutex("a"), &quorum.members()[0]);
    let others = first.keys();
    let ahead = lock.lock()?.fencing_token() + 3_600_000_000;
    let is_its_counter = |it: &String| it.ends_with(":token") && !others.contains(it);
    let counter = first.keys().into_iter().find(is_its_counter).unwrap();
    first.query::<()>(&["SET", &counter, &ahead.to_string()]);
    // The other votes come later, and together.
    (quorum.members()[1..].iter()).for_each(|it| it.proxy().delay(Direction::Both, ms(50)));
    assert!(lock.lock()?.fencing_token() > ahead);
    Ok(())
}

#[test]
#[ignore = "slow: run scripts/test --all"]
fn an_emptied_member_learns_how_great_tokens_were_before_it_votes() {
    let quorum = Quorum::of(3);
    let [ahead, emptied] = [0, 1].map(|it| &quorum.members()[it]);
    shift_clock(ahead, 5 * HOUR);
    let before = tokens_without(&quorum, 2);
    // A counter expires once its own server's clock has passed it.
    for counter in ahead.keys().iter().filter(|it| it.ends_with(":token")) {
        ahead.query::<()>(&["DEL", counter]);
    }
    emptied.restart();
    let helper = quorum.client();
    await_vote(emptied);
    drop(helper);
    assert!(tokens_without(&quorum, 0)[0] > before[1]);
}

#[test]
#[ignore = "slow: run scripts/test --all"]
fn records_outlive_a_restart_of_every_member_and_of_every_client() -> Result<()> {
    let (quorum, day) = (Quorum::of(3), secs(24 * 3600));
    let large = vec![7; 200_000];
    let run = |key: &str, result: &[u8]| {
        let once = brief(&quorum).once(key, day).lease(SHORT);
        once.run(|_| Result::Ok(result.to_vec())).map(|it| it.value)
    };
    run("small:{a}", b"first").and(run("large", &large))?;
    brief(&quorum).schedule("job").pause()?;
    for member in quorum.members() {
        member.restart();
        let _helper = quorum.client();
        await_vote(member);
    }
    assert_eq!(run("small:{a}", b"second")?, b"first");
    assert_eq!(run("large", b"second")?, large);
    assert!(quorum.client().schedule("job").paused()?.is_some());
    Ok(())
}

#[test]
fn a_result_that_arrives_after_the_next_holder_has_read_the_record_is_refused() -> Result<()> {
    let quorum = Quorum::of(3);
    let ((slow, proxies), other) = (quorum.client_apart(), quorum.client());
    let hold_back = |it: &Proxy, text| it.on(fixture::contains(text), Action::HoldRequest);
    let results = Vec::from_iter(proxies.iter().map(|it| hold_back(it, "overtaken")));
    let first = task(move || slow.once("job", PATIENCE).run(|_| Result::Ok("overtaken")));
    results.iter().for_each(|it| it.wait());
    for member in quorum.members() {
        member.query::<()>(&["DEL", &lock_keys(member)[0]]);
    }
    let marks = Vec::from_iter(
        quorum
            .members()
            .iter()
            .map(|it| hold_back(it.proxy(), "\nwrite\r")),
    );
    let second = task(move || other.once("job", PATIENCE).run(|_| Result::Ok("second")));
    marks.iter().for_each(|it| it.wait());
    results.iter().for_each(|it| it.release());
    fails(first.join(), Lost, "its result was not stored");
    marks.iter().for_each(|it| it.release());
    assert_eq!(second.join()?.value, b"second");
    Ok(())
}

#[test]
fn a_member_that_missed_a_forget_or_a_resume_does_not_undo_it() -> Result<()> {
    let quorum = Quorum::of(3);
    let (client, [first, second]) = (
        quorum.client(),
        [0, 1].map(|it| quorum.members()[it].proxy()),
    );
    let run = |client: &Client, result| client.once("job", PATIENCE).run(|_| Result::Ok(result));
    run(&client, "first").and(client.schedule("nightly").pause())?;
    cut_off(first);
    assert!(client.once("job", PATIENCE).forget()? && client.schedule("nightly").resume()?);
    first.heal();
    cut_off(second);
    let client = quorum.client();
    assert_eq!(run(&client, "second")?.value, b"second");
    assert!(client.schedule("nightly").paused()?.is_none());
    Ok(())
}

#[test]
fn a_stale_key_on_a_member_with_no_vote_does_not_end_a_hold() -> Result<()> {
    let quorum = Quorum::of(3);
    let [taken, stale] = [0, 1].map(|it| &quorum.members()[it]);
    for member in [taken, stale] {
        member.query::<()>(&["SET", "a", "theirs"]);
    }
    stale.query::<()>(&["SAVE"]);
    stale.query::<()>(&["DEL", "a"]);
    let guard = quorum.client().mutex("a").lease(secs(600)).try_lock()?;
    stale.restart_from_snapshot();
    assert_eq!(kind(guard.extend_to(secs(600))), Unavailable);
    assert!(guard.is_held() && exists(&quorum.members()[2], "a"));
    Ok(())
}

/// Otherwise the caller may never have had a majority at one time.
#[test]
fn a_member_that_stores_the_token_but_had_not_voted_is_asked_again() -> Result<()> {
    let quorum = Quorum::of(3);
    let members = quorum.members();
    // Two votes that are so far apart need a second round. The first lock loads its script.
    shift_clock(&members[1], HOUR);
    members[2].query::<()>(&["SET", "b", "theirs"]);
    let client = quorum.client();
    client.mutex("b").lock()?.unlock()?;
    let lock = client.mutex("a");
    let nth = |number| {
        let mut seen = 0;
        move |request: &[u8]| {
            seen += usize::from(wire::acquire(request));
            wire::acquire(request) && seen == number
        }
    };
    let write = members[1].proxy().on(nth(2), Action::HoldRequest);
    let vote = members[2].proxy().on(nth(1), Action::HoldRequest);
    // A trap does not see the request that an earlier one has caught.
    let again = members[2].proxy().on(nth(2), Action::HoldRequest);
    let caller = task(move || lock.try_lock().map(|guard| guard.fencing_token()));
    write.wait();
    vote.release();
    again.wait();
    again.release();
    write.release();
    caller.join().map(drop)
}

#[test]
#[ignore = "slow: run scripts/test --all"]
fn a_deadlock_through_a_queued_writer_is_found_while_the_first_member_has_no_vote() -> Result<()> {
    let quorum = Quorum::of(3);
    let (client, [first, second]) = (quorum.client(), [0, 1].map(|it| &quorum.members()[it]));
    let _keeps_its_vote_away = client.mutex("long").lease(secs(600)).lock()?;
    first.restart();
    await_standing(first, |_| true);
    let [(prices, stock), (prices_too, stock_too)] =
        [(); 2].map(|()| (client.rw_lock("prices"), client.mutex("stock")));
    let first_reader = strand(move || prices.read(), move || stock.lock());
    let late_reader = strand(move || stock_too.lock(), move || prices_too.read());
    let prices = client.rw_lock("prices");
    let writer = task(move || prices.write().map(drop));
    await_blocked(second, 1);
    let late_reader = late_reader.pull();
    await_blocked(second, 2);
    let ends = [first_reader.pull(), late_reader, writer].map(Task::join);
    let errors = ends.into_iter().filter_map(|it| Some(it.err()?.kind()));
    assert_eq!(Vec::from_iter(errors), [Deadlock]);
    Ok(())
}
