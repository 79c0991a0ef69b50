//! Servers that are silent, gone or full. Every call ends.

use crate::support::*;

#[test]
fn a_refused_connection_fails_at_once_unless_the_client_is_lazy() -> Result<()> {
    let server = Server::start();
    server.kill();
    let error = within(SLACK, || error(Client::connect(server.url())));
    let cause = error.underlying().unwrap().to_string();
    assert!(error.kind() == Unavailable && cause.contains("refused"));
    // The first lock after the restart waits out the settle.
    let builder = Client::builder(server.url()).request_timeout(PATIENCE);
    let lock = builder.lazy().build()?.mutex("a");
    assert_eq!(kind(lock.try_lock()), Unavailable);
    server.restart();
    lock.try_lock()?.unlock()
}

#[test]
fn timed_calls_end_on_time_against_a_silent_server() {
    let server = Server::start();
    let client = Client::builder(server.url())
        .request_timeout(PATIENCE)
        .build()
        .unwrap();
    server.freeze();
    let (wait, limit) = (ms(200), ms(200) + SLACK);
    assert_eq!(
        within(limit, || kind(client.mutex("a").try_lock_for(wait))),
        Unavailable
    );
    assert_eq!(
        within(limit, || kind(client.rw_lock("b").try_read_for(wait))),
        Unavailable
    );
    assert_eq!(
        within(limit, || kind(client.multi(["c", "d"]).try_lock_for(wait))),
        Unavailable
    );
    assert_eq!(
        within(limit, || kind(
            client.once("e", limit).wait(wait).run(|_| Ok(""))
        )),
        Unavailable
    );
}

#[test]
fn a_drop_is_bounded_on_a_stalled_server() -> Result<()> {
    let server = Server::start();
    let names = (0..20).map(|name| name.to_string());
    let guard = direct(&server).multi(names).lease(secs(600)).lock()?;
    server.freeze();
    within(secs(2) + SLACK, || drop(guard));
    server.thaw();
    eventually("the keys to go", || lock_keys(&server).is_empty());
    Ok(())
}

#[test]
fn renewal_stops_at_a_drop_whose_release_keeps_failing() -> Result<()> {
    let server = Server::start();
    let client = proxied(&server, usual);
    let (dropped, kept) = (client.mutex("dropped"), client.mutex("kept"));
    let (dropped, kept) = (dropped.lease(SHORT).lock()?, kept.lease(SHORT).lock()?);
    // A renewal needs no DEL, so only the release is refused.
    server.query::<()>(&["ACL", "SETUSER", "default", "-del"]);
    assert_eq!(kind(dropped.unlock()), Denied);
    eventually("the key to expire", || !exists(&server, "dropped"));
    kept.ensure_held()
}

#[test]
#[ignore = "slow: run scripts/test --all"]
fn a_silent_server_is_given_up_on_at_the_outage_timeout() {
    // If the first request, or one that outlasts the limit, were not counted, each would add 6 s.
    let (server, request, limit) = (Server::start(), secs(6), secs(7));
    let builder = Client::builder(server.url()).request_timeout(request);
    let client = builder.outage_timeout(limit).build().unwrap();
    server.freeze();
    in_parallel(4, |index| {
        let started = Instant::now();
        let outcome = match index {
            0 => client.once("k", limit).run(|_| Ok("")).map(drop),
            1 => client.rw_lock("b").write().map(drop),
            _ => client.mutex("a").lock().map(drop),
        };
        assert_eq!(kind(outcome), Unavailable);
        assert!((limit..limit + SLACK).contains(&started.elapsed()));
    });
}

#[test]
fn a_black_holed_holder_knows_before_a_rival_enters() -> Result<()> {
    for direction in [Direction::Both, Direction::Requests, Direction::Replies] {
        let server = Server::start();
        let guard = proxied(&server, usual).mutex("a").lease(SHORT).lock()?;
        server.proxy().black_hole(direction);
        let successor = rival(&direct(&server).mutex("a"));
        assert!(!guard.is_held() && successor.fencing_token() > guard.fencing_token());
        await_end(&guard.watch());
        server.proxy().heal();
        assert_eq!(kind(guard.unlock()), Lost);
        successor.release()?;
    }
    Ok(())
}

#[test]
fn lock_waits_through_an_outage_for_the_stated_time() -> Result<()> {
    let server = Server::start();
    // After a restart it waits for its own lease.
    let patient = direct(&server).mutex("a").lease(SHORT);
    let hasty = Client::builder(server.url())
        .outage_timeout(ms(300))
        .build()?
        .mutex("a");
    server.kill();
    let (started, patient) = (Instant::now(), waiter(&patient));
    assert_eq!(in_parallel(8, |_| kind(hasty.lock())), [Unavailable; 8]);
    assert!((ms(300)..ms(300) + SLACK).contains(&started.elapsed()));
    server.restart();
    within(SHORT + SLACK, || patient.join()).map(drop)
}

#[test]
fn the_first_call_after_a_restart_works_with_a_pool_of_dead_connections() -> Result<()> {
    let server = Server::start();
    let client = Client::builder(server.url()).trust_persistence().build()?;
    in_parallel(8, |name| {
        (0..20).for_each(|_| drop(client.mutex(name.to_string()).lock().unwrap()))
    });
    server.restart();
    client.mutex("a").try_lock()?.unlock()
}

#[test]
fn a_full_server_refuses_new_locks_but_renews_and_releases() -> Result<()> {
    let server = Server::start();
    let client = direct(&server);
    let (guard, reading) = (
        client.mutex("a").lease(SHORT).lock()?,
        client.rw_lock("b").lease(SHORT).read()?,
    );
    server.query::<()>(&["CONFIG", "SET", "maxmemory", "1"]);
    fails(client.mutex("c").try_lock(), Unavailable, "memory");
    fails(client.rw_lock("d").try_read(), Unavailable, "memory");
    outlasts(&guard.watch(), SHORT * 2);
    guard.unlock().and(reading.unlock())?;
    assert!(lock_keys(&server).is_empty());
    Ok(())
}

#[test]
fn a_simulated_outage_outlasts_a_lease_and_then_ends() -> Result<()> {
    let client = Client::in_memory();
    let lock = client.mutex("a").lease(SHORT);
    let (guard, outage) = (lock.lock()?, client.simulator()?.outage());
    await_end(&guard.watch());
    let waiter = waiter(&lock).blocked();
    drop(outage);
    assert!(waiter.join()? > guard.fencing_token());
    Ok(())
}

#[test]
#[ignore = "slow: run scripts/test --all"]
fn many_lost_holds_wait_out_one_timeout_at_a_drop_or_a_threads_end() -> Result<()> {
    for forget in [false, true] {
        let server = Server::start();
        let client = direct(&server);
        let ending = elsewhere(|| {
            let names = (0..20).map(|name| name.to_string());
            let guard = client.multi(names).fixed_lease(SHORT).lock().unwrap();
            server.freeze();
            await_end(&guard.watch());
            let ending = Instant::now();
            if forget {
                std::mem::forget(guard);
            }
            ending
        });
        assert!(ending.elapsed() < secs(2) + SLACK);
    }
    Ok(())
}

#[test]
fn a_lock_that_was_flushed_is_reported_at_unlock() -> Result<()> {
    let server = Server::start();
    let guard = direct(&server).mutex("a").lock()?;
    server.query::<()>(&["FLUSHALL"]);
    fails(guard.unlock(), Lost, "key is gone");
    Ok(())
}

#[test]
#[ignore = "slow: run scripts/test --all"]
fn renewal_needs_no_new_connection() -> Result<()> {
    let server = Server::start();
    let client = proxied(&server, usual);
    server.proxy().refuse();
    outlasts(&client.mutex("a").lease(SHORT).lock()?.watch(), SHORT * 2);

    server.proxy().heal();
    let client = proxied(&server, usual);
    let guard = client.mutex("a").lease(SHORT).lock()?;
    outlasts(&guard.watch(), SHORT);
    server.proxy().refuse();
    server.proxy().on(wire::acquire, Action::CutBeforeRequest);
    assert_eq!(kind(client.mutex("b").try_lock()), Unavailable);
    outlasts(&guard.watch(), SHORT * 2);
    Ok(())
}

#[test]
fn renewal_finds_the_one_open_connection_beneath_an_empty_link() -> Result<()> {
    let server = Server::start();
    let (asked, questions) = crossbeam_channel::unbounded();
    let (answer, answers) = crossbeam_channel::unbounded();
    answer.send(()).unwrap();
    let client = proxied(&server, |builder| {
        builder.credentials_with(move |_| {
            let _ = asked.send(());
            let granted = answers.recv();
            granted.map(|()| leasehold::Credentials::user("default", "any"))
        })
    });
    questions.recv().unwrap();
    // The other call takes an empty link while the open one is in use, and gives it back later.
    let (reply, other) = (
        server.proxy().on(wire::acquire, Action::HoldReply),
        client.mutex("b"),
    );
    let overlap = task(move || {
        reply.wait();
        let call = task(move || other.is_locked());
        questions.recv().unwrap();
        reply.release();
        call
    });
    let guard = client.mutex("a").lease(SHORT * 2).lock()?;
    drop(answer);
    assert!(!overlap.join().join()?);
    outlasts(&guard.watch(), SHORT * 2);
    Ok(())
}

#[test]
#[ignore = "slow: run scripts/test --all"]
fn a_login_that_another_connection_lacks_does_not_stop_renewal() -> Result<()> {
    let server = Server::start();
    let client = proxied(&server, usual);
    let guard = client.mutex("a").lease(SHORT).lock()?;
    outlasts(&guard.watch(), SHORT);
    server.query::<()>(&["CONFIG", "SET", "requirepass", "new"]);
    (server.proxy()).on(fixture::contains("other"), Action::CutBeforeRequest);
    fails(client.mutex("other").is_locked(), Denied, "NOAUTH");
    outlasts(&guard.watch(), SHORT * 2);
    // Before a login, the server does not even parse a command with many arguments.
    assert_eq!(kind(client.mutex("other").try_lock()), Denied);
    Ok(())
}

#[test]
fn a_login_that_the_renewal_connection_lacks_does_not_stop_renewal() -> Result<()> {
    let server = Server::start();
    let client = Client::builder(server.url()).pool_size(1).build()?;
    let lock = client.mutex("a").lease(SHORT);
    server.query::<()>(&["CONFIG", "SET", "requirepass", "new"]);
    let guard = lock.lock()?;
    outlasts(&guard.watch(), SHORT * 2);
    guard.unlock()
}

#[test]
fn a_server_at_its_connection_limit_still_renews_and_releases() -> Result<()> {
    let server = Server::start();
    let guard = direct(&server).mutex("a").lease(SHORT).lock()?;
    server.query::<()>(&["CONFIG", "SET", "maxclients", "1"]);
    outlasts(&guard.watch(), SHORT * 2);
    guard.unlock()
}

#[test]
#[ignore = "slow: run scripts/test --all"]
fn renewal_connects_anew_once_its_server_is_found_demoted() -> Result<()> {
    let (server, primary) = (Server::start(), Server::start());
    let client = proxied(&server, usual);
    outlasts(&client.mutex("a").lease(SHORT).lock()?.watch(), SHORT);
    primary.kill();
    server.query::<()>(&["REPLICAOF", "127.0.0.1", &primary.port().to_string()]);
    assert_eq!(kind(client.mutex("a").try_lock()), Unavailable);
    server.query::<()>(&["REPLICAOF", "NO", "ONE"]);
    // Behind a name that has moved, only a new connection would reach the new primary.
    let mut admin = server.connection();
    let newest: u64 = fixture::redis::cmd("CLIENT")
        .arg("ID")
        .query(&mut admin)
        .unwrap();
    outlasts(&client.mutex("a").lease(SHORT).lock()?.watch(), SHORT);
    let clients: String = server.query(&["CLIENT", "LIST"]);
    let id = |line: &str| line[3..line.find(' ').unwrap()].parse::<u64>().unwrap();
    let mut scripted = clients.lines().filter(|line| line.contains("cmd=eval"));
    assert!(scripted.all(|line| id(line) > newest), "{clients}");
    Ok(())
}

#[test]
fn a_simulated_outage_counts_from_its_start_however_long_the_wait_has_been() -> Result<()> {
    let limit = secs(2);
    let client = ClientBuilder::in_memory().outage_timeout(limit).build()?;
    let _theirs = rival(&client.mutex("a"));
    let waiter = waiter(&client.mutex("a")).blocked();
    waiter.stays_blocked_for(limit);
    let (began, _outage) = (Instant::now(), client.simulator()?.outage());
    assert_eq!(kind(waiter.join()), Unavailable);
    assert!(began.elapsed() >= limit);
    Ok(())
}

#[test]
fn a_server_gets_more_time_to_begin_sending_a_large_record() -> Result<()> {
    let server = Server::start();
    let client = proxied(&server, usual);
    let once = client.once("k", PATIENCE * 2).max_result_size(256 << 20);
    let run = move || once.run(|_| Ok::<_, Error>(vec![7; 2 << 20]));
    run()?;
    let is_get = fixture::contains("*2\r\n$3\r\nGET\r\n");
    let slow = server.proxy().on(is_get, Action::HoldReply);
    let duplicate = task(run);
    slow.wait();
    duplicate.stays_blocked_for(secs(3));
    slow.release();
    assert!(duplicate.join()?.replayed);
    assert_eq!(server.proxy().seen("GET"), 1);
    Ok(())
}

#[test]
fn room_for_a_large_record_gives_a_silent_server_no_more_time() {
    let server = Server::start();
    let once = direct(&server).once("k", PATIENCE).wait(Duration::ZERO);
    server.freeze();
    let outcome = within(secs(2) + SLACK, || {
        once.max_result_size(256 << 20).run(|_| Ok(""))
    });
    assert_eq!(kind(outcome), Unavailable);
}

#[test]
fn a_full_server_still_records_work_that_has_been_done() -> Result<()> {
    let server = Server::start();
    let builder = Client::builder(server.url()).outage_timeout(Duration::ZERO);
    let (client, year) = (builder.build()?, secs(365 * 24 * 3600));
    let limit = |bytes| server.query::<()>(&["CONFIG", "SET", "maxmemory", bytes]);
    let fill = || {
        limit("1");
        Ok::<_, Error>("done")
    };
    let schedule = client.schedule("a").every(year);
    schedule.run_if_due(|_, _| fill())?;
    let state = schedule.last_run()?.unwrap().state();
    assert_eq!(state, leasehold::RunState::Succeeded);

    limit("0");
    let once = client.once("k", year);
    once.run(|_| fill())?;
    assert_eq!(once.peek()?.unwrap(), b"done");
    Ok(())
}

#[test]
fn a_last_try_that_runs_out_of_time_does_not_hide_the_cause() {
    let calls: [fn(&Client) -> Result<()>; 3] = [
        |client| client.mutex("wanted").try_lock_for(SHORT).map(drop),
        |client| client.mutex("wanted").lock().map(drop),
        |client| client.once("wanted", SLACK).run(|_| Ok("")).map(drop),
    ];
    in_parallel(calls.len(), |index| {
        let server = Server::start();
        let client = proxied(&server, |builder| builder.outage_timeout(SHORT));
        let is_wanted = |words: &[String]| words.iter().any(|it| it.ends_with("wanted"));
        let refusal = fixture::Rule::refuse("EVALSHA", "LOADING wait").when(is_wanted);
        server.proxy().add(refusal.times(1));
        let mut tries = 0;
        let is_second = move |request: &[u8]| {
            tries += usize::from(fixture::contains("wanted")(request));
            tries == 2
        };
        let _unanswered = server.proxy().on(is_second, Action::HoldRequest);
        fails(calls[index](&client), Unavailable, "LOADING");
    });
}
