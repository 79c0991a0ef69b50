//! Records of runs that a server loses.

use super::*;

const WINDOW: Duration = Duration::from_secs(600);

fn run(client: &Client, key: &str, result: &str) -> Result<bool> {
    let outcome = client
        .once(key, WINDOW)
        .lease(SHORT)
        .run(|_| Result::Ok(result))?;
    Ok(outcome.replayed)
}

fn await_record(server: &Server, part: &str) {
    eventually("a record to be put back", || {
        server.keys().iter().any(|key| key.contains(part))
    });
}

#[test]
fn a_job_that_a_live_process_ran_or_replayed_does_not_run_again() -> Result<()> {
    let server = Server::start();
    let client = direct(&server);
    assert!(!run(&client, "own", "paid")? && !run(&direct(&server), "seen", "paid")?);
    assert!(run(&client, "seen", "again")?);
    run(&client, "large", &"x".repeat(5000))?;
    server.restart();
    assert!(run(&client, "own", "again")?);
    [":seen", ":large"]
        .into_iter()
        .for_each(|key| await_record(&server, key));
    let newcomer = direct(&server);
    assert_eq!(newcomer.once("seen", WINDOW).peek()?.unwrap(), b"paid");
    fails(run(&newcomer, "large", "again"), Invalid, "already ran");
    let record = server
        .keys()
        .into_iter()
        .find(|key| key.contains(":record:"))
        .unwrap();
    assert!((WINDOW / 2..=WINDOW).contains(&time_left(&server, &record)));
    Ok(())
}

#[test]
fn a_record_that_comes_back_just_before_the_work_would_begin_is_replayed() -> Result<()> {
    let calls: [fn(leasehold::Once) -> Result<bool>; _] = [
        |job| Ok(job.run(|_| Result::Ok("again"))?.replayed),
        #[cfg(feature = "async")]
        |job| Ok(pollster::block_on(job.run_async(|_| async { Result::Ok("again") }))?.replayed),
    ];
    for call in calls {
        let server = Server::start();
        run(&direct(&server), "a", "paid")?;
        let record = server.keys().into_iter().find(|it| it.contains(":record:"));
        let (record, job) = (record.unwrap(), proxied(&server, usual).once("a", WINDOW));
        server.query::<()>(&["RENAME", &record, "aside"]);
        let is_mark = fixture::contains("\r\n\0\0\0\0\u{1}\r\n");
        let mark = server.proxy().on(is_mark, Action::HoldRequest);
        let duplicate = task(move || call(job));
        mark.wait();
        server.query::<()>(&["RENAME", "aside", &record]);
        mark.release();
        assert!(duplicate.join()?);
    }
    Ok(())
}

#[test]
fn a_record_that_was_forgotten_or_flushed_stays_gone() -> Result<()> {
    let server = Server::start();
    let client = direct(&server);
    run(&client, "flushed", "paid")?;
    server.query::<()>(&["FLUSHALL"]);
    assert!(client.once("flushed", WINDOW).peek()?.is_none());
    run(&client, "forgotten", "paid")?;
    assert!(client.once("forgotten", WINDOW).forget()?);
    server.restart();
    assert!(!run(&client, "flushed", "again")? && !run(&client, "forgotten", "again")?);
    Ok(())
}

#[test]
fn a_job_whose_server_restarts_while_it_runs_stores_its_result() -> Result<()> {
    let server = Server::start();
    let job = direct(&server).once("a", WINDOW);
    job.run(|_| {
        server.restart();
        Result::Ok("paid")
    })?;
    assert_eq!(direct(&server).once("a", WINDOW).peek()?.unwrap(), b"paid");
    Ok(())
}

#[test]
fn a_record_whose_reply_comes_after_the_restart_was_noticed_is_put_back() -> Result<()> {
    let server = Server::start();
    let client = proxied(&server, |it| it.request_timeout(PATIENCE));
    run(&client, "early", "paid")?;
    let (arrive, arrived) = crossbeam_channel::unbounded();
    let (let_through, gate) = crossbeam_channel::unbounded::<()>();
    let keep_back = move |_: &mut _| _ = (arrive.send(()), gate.recv());
    let is_result = |words: &[String]| words.last().is_some_and(|it| it.ends_with("slowly"));
    (server.proxy()).add(
        fixture::Rule::edit("EVALSHA", keep_back)
            .when(is_result)
            .times(1),
    );
    let job = client.once("late", WINDOW);
    let job = task(move || job.run(|_| Result::Ok("slowly")).map(drop));
    arrived.recv_timeout(PATIENCE).unwrap();
    server.restart();
    let records = || {
        server
            .keys()
            .iter()
            .filter(|it| it.contains(":record:"))
            .count()
    };
    eventually("the first record to be put back", || records() == 1);
    drop(let_through);
    job.join()?;
    eventually("the second record to be put back", || records() == 2);
    Ok(())
}

#[test]
fn a_period_that_ran_and_a_pause_outlast_a_stale_snapshot() -> Result<()> {
    let server = Server::start();
    let client = direct(&server);
    let schedule =
        |client: &Client, name| client.schedule(name).lease(SHORT).every(secs(86_400 * 300));
    schedule(&client, "paused").pause()?;
    schedule(&client, "paused").resume()?;
    server.query::<()>(&["SAVE"]);
    assert!(
        schedule(&client, "daily")
            .run_if_due(|_, _| Result::Ok(()))?
            .is_some()
    );
    schedule(&client, "paused").pause()?;
    server.restart_from_snapshot();
    await_record(&server, ":run:daily");
    let newcomer = direct(&server);
    eventually("the pause to be put back", || {
        schedule(&newcomer, "paused").paused().unwrap().is_some()
    });
    for client in [client, newcomer] {
        assert!(
            schedule(&client, "daily")
                .run_if_due(|_, _| Result::Ok(()))?
                .is_none()
        );
    }
    Ok(())
}

#[test]
fn a_lock_that_waits_out_its_min_hold_is_put_back() -> Result<()> {
    let server = Server::start();
    let lock = direct(&server).mutex("a").min_hold(WINDOW);
    lock.lock()?.unlock()?;
    server.restart();
    eventually("the lock to be put back", || {
        lock.holder()
            .is_ok_and(|it| it.is_some_and(|it| it.is_finished()))
    });
    assert!(time_left(&server, "a") > WINDOW / 2);
    Ok(())
}

#[test]
fn a_result_is_replayed_only_once_the_replicas_have_it() -> Result<()> {
    let server = Server::start();
    let replica = server.start_replica();
    replica.freeze();
    run(
        &Client::builder(server.url()).replica_acks(0).build()?,
        "a",
        "paid",
    )?;
    let job = Client::builder(server.url())
        .replica_acks(1)
        .request_timeout(SLACK * 2)
        .build()?
        .once("a", WINDOW);
    fails(job.peek(), Unavailable, "0 of the 1 required replicas");
    replica.thaw();
    eventually("a replay", || job.peek().is_ok_and(|it| it.is_some()));
    Ok(())
}

#[test]
fn a_result_is_stored_after_an_outage_that_is_longer_than_the_outage_timeout() -> Result<()> {
    let server = Server::start();
    let job = proxied(&server, |it| it.outage_timeout(Duration::ZERO)).once("a", WINDOW);
    let refusal = fixture::Rule::refuse("EVALSHA", "LOADING wait")
        .when(|words| words.last().is_some_and(|it| it.ends_with("paid")));
    server.proxy().add(refusal.times(3));
    job.run(|_| Result::Ok("paid"))?;
    assert_eq!(job.peek()?.unwrap(), b"paid");
    Ok(())
}

#[test]
fn the_mark_of_a_job_that_has_since_finished_is_not_put_back() -> Result<()> {
    let server = Server::start();
    let witness = direct(&server);
    run(&witness, "earlier", "paid")?;
    direct(&server).once("a", WINDOW).run(|_| {
        assert!(witness.once("a", WINDOW).peek()?.is_none());
        Result::Ok("paid")
    })?;
    server.query::<()>(&[
        "DEL",
        server
            .keys()
            .iter()
            .find(|it| it.ends_with(":earlier"))
            .unwrap(),
    ]);
    server.query::<()>(&["SAVE"]);
    server.restart_from_snapshot();
    // The most recent are put back first.
    await_record(&server, ":earlier");
    assert!(!server.keys().iter().any(|key| key.contains(":begun:")));
    Ok(())
}
