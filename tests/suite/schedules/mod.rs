//! Schedules: in real processes, through faults, and in simulated time.

#[cfg(feature = "cron")]
mod deploying;
mod mishaps;
mod scheduler;

use std::collections::BTreeSet;

use crossbeam_channel::{Receiver, Select};
use fixture::{Child, contains};
use leasehold::{Period, RunState, Schedule};

use crate::support::puppet::puppet;
use crate::support::*;

const HOUR: Duration = secs(3600);
const DAY: Duration = secs(24 * 3600);

fn machine(server: &Server, order: &str) -> Child {
    let machine = puppet(&server.url());
    machine.send(&format!("schedule {order}"));
    machine
}

/// The next period that any of the machines runs, and which machine that is.
fn next_run(machines: &[Child]) -> (u64, usize) {
    let mut select = Select::new();
    machines.iter().for_each(|it| _ = select.recv(it.lines()));
    let index = select.ready_timeout(PATIENCE).unwrap();
    (
        machines[index]
            .line()
            .strip_prefix("ran ")
            .unwrap()
            .parse()
            .unwrap(),
        index,
    )
}

#[test]
#[ignore = "slow: run scripts/test --all"]
fn six_periods_on_three_skewed_machines_have_six_runs() {
    // The clocks are 3.2 s fast, 0.1 s fast and 2.1 s slow.
    let fleets = [
        (["loop"; 3], "works"),
        (["loop"; 3], "fails"),
        (["3200", "100", "-2100"], "fails"),
    ];
    in_parallel(fleets.len(), |index| {
        let (server, (clocks, job)) = (Server::start(), fleets[index]);
        let machines = clocks.map(|clock| machine(&server, &format!("{clock} 1000 {job}")));
        // A period is rightly skipped while the machines start, or if they stall for all of it.
        let mut runs = BTreeSet::new();
        while !runs.iter().any(|it| runs.range(it..&(it + 6)).count() == 6) {
            assert!(
                runs.insert(next_run(&machines).0),
                "fleet {index}: {runs:?}"
            );
            assert!(runs.len() < 20, "fleet {index}: {runs:?}");
        }
    });
}

#[test]
#[ignore = "slow: run scripts/test --all"]
fn no_period_runs_twice_when_machines_are_killed_and_frozen_in_their_runs() {
    let (server, order) = (Server::start(), "loop 100 works");
    let mut machines = [(); 3].map(|()| machine(&server, order));
    let (mut runs, mut frozen) = (Vec::new(), None::<usize>);
    for round in 0..40 {
        let (period, index) = next_run(&machines);
        runs.push(period);
        match round % 20 {
            3 => {
                machines[index].kill();
                let last_words = machines[index].lines().iter();
                runs.extend(last_words.map(|line| line[4..].parse::<u64>().unwrap()));
                machines[index] = machine(&server, order);
            }
            8 => machines[*frozen.insert(index)].freeze(),
            12 => machines[frozen.unwrap()].thaw(),
            _ => {}
        }
    }
    let count = runs.len();
    runs.sort();
    runs.dedup();
    assert_eq!(runs.len(), count);
}

/// Runs the schedule's loop, and gives each period that it runs. The job fails if it is to.
fn looping(schedule: Schedule, fails: bool) -> (Task<Result<()>>, Receiver<Period>) {
    let (send, periods) = crossbeam_channel::unbounded();
    let job = move |period: &Period, _: &Guard| {
        send.send(period.clone()).unwrap();
        if fails { Err("it failed") } else { Ok(()) }
    };
    (task(move || schedule.run(job)), periods)
}

/// An in-memory client whose clock has just passed midnight.
pub fn after_midnight() -> Client {
    let client = Client::in_memory();
    let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs();
    client
        .simulator()
        .unwrap()
        .advance(DAY - secs(now % DAY.as_secs()));
    client
}

#[test]
fn thirty_periods_on_three_looping_machines_have_thirty_runs() -> Result<()> {
    let (client, cancel) = (after_midnight(), Cancel::new());
    let (simulator, (send, runs)) = (client.simulator()?, crossbeam_channel::unbounded());
    let mut machines = Vec::new();
    for fails in [false, true, true] {
        let schedule = simulator.another_process().build()?.schedule("a");
        let (schedule, send) = (schedule.every(DAY).cancel_on(&cancel), send.clone());
        let job = move |period: &Period, _: &Guard| {
            send.send(period.start()).unwrap();
            if fails { Err("it failed") } else { Ok(()) }
        };
        machines.push(task(move || schedule.run(job)));
    }
    let first = runs.recv_timeout(PATIENCE).unwrap();
    for day in 1..30 {
        simulator.advance(DAY);
        assert_eq!(runs.recv_timeout(PATIENCE), Ok(first + DAY * day));
    }
    cancel.cancel();
    machines.into_iter().try_for_each(Task::join)?;
    assert!(runs.is_empty());
    Ok(())
}

#[test]
fn the_loop_skips_what_an_outage_made_it_miss_and_ends_on_shutdown() -> Result<()> {
    let client = after_midnight();
    let (simulator, schedule) = (client.simulator()?, client.schedule("a").every(DAY));
    let (running, periods) = looping(schedule.clone(), false);
    let next = || periods.recv_timeout(PATIENCE).unwrap();
    let first = next();
    simulator.advance(DAY);
    assert_eq!((next().start(), first.skipped()), (first.end(), 0));
    eventually("the run to end", || !client.mutex("a").is_locked().unwrap());

    let outage = simulator.outage();
    (0..3).for_each(|_| simulator.advance(DAY));
    drop(outage);
    let later = next();
    assert_eq!(
        (later.start(), later.skipped()),
        (first.start() + DAY * 4, 2)
    );
    client.shutdown(PATIENCE);
    running.join()?;
    assert!(periods.is_empty() && schedule.last_run()?.unwrap().skipped() == 2);
    Ok(())
}

#[test]
fn a_failing_job_is_retried_a_bounded_number_of_times() -> Result<()> {
    let (client, cancel) = (after_midnight(), Cancel::new());
    let schedule = client
        .schedule("a")
        .every(DAY)
        .retries(1)
        .cancel_on(&cancel);
    let (running, periods) = looping(schedule, true);
    let attempt = || periods.recv_timeout(PATIENCE).unwrap().attempt();
    assert_eq!([attempt(), attempt()], [1, 2]);
    assert!(periods.recv_timeout(secs(3)).is_err());
    client.simulator()?.advance(DAY);
    assert_eq!(attempt(), 1);
    cancel.cancel();
    running.join()
}

fn runs(schedule: &Schedule) -> bool {
    schedule
        .run_if_due(|_, _| Ok::<_, Error>(()))
        .unwrap()
        .is_some()
}

#[test]
fn a_changed_period_runs_once_one_of_its_periods_begins_after_the_last() -> Result<()> {
    let client = after_midnight();
    let (simulator, every) = (client.simulator()?, |period| {
        client.schedule("a").every(period)
    });
    assert!(runs(&every(DAY)));
    simulator.advance(HOUR * 5);
    assert!(!runs(&every(HOUR * 4).start_within(HOUR / 2)));
    assert!(runs(&every(HOUR)) && !runs(&every(DAY)));
    simulator.advance(DAY);
    assert!(runs(&every(DAY)));
    Ok(())
}

#[test]
fn a_trigger_just_before_the_edge_waits_for_its_period() -> Result<()> {
    let client = after_midnight();
    let (simulator, schedule) = (client.simulator()?, client.schedule("a").every(DAY));
    assert!(runs(&schedule));
    simulator.advance(DAY - secs(29));
    let early = task(move || runs(&schedule));
    early.stays_blocked_for(ms(200));
    simulator.advance(secs(29));
    assert!(early.join());
    Ok(())
}

#[test]
fn max_hold_frees_a_hung_run_for_a_retry_whose_record_then_stands() -> Result<()> {
    let server = Server::start();
    let schedule = || {
        direct(&server)
            .schedule("a")
            .every(DAY * 365)
            .retries(1)
            .max_hold(SHORT)
    };
    let hung = schedule().run_if_due(|_, guard| {
        await_end(&guard.watch());
        eventually("the retry", || elsewhere(|| runs(&schedule())));
        Err::<(), _>(Error::new(Denied, "too late"))
    });
    assert_eq!(kind(hung), Denied);
    let last = schedule().last_run()?.unwrap();
    assert_eq!((last.attempt(), last.state()), (2, RunState::Succeeded));
    let record = server.keys().into_iter().find(|key| key.contains(":run:"));
    assert!(time_left(&server, &record.unwrap()) > DAY * 365 * 2);

    let once = direct(&server).once("k", DAY).max_hold(SHORT);
    let hung = once.run(|guard| {
        await_end(&guard.watch());
        elsewhere(|| once.run(|_| Ok::<_, Error>("second"))).map(|_| "first")
    });
    assert_eq!(
        (kind(hung), once.peek()?.unwrap()),
        (Lost, b"second".to_vec())
    );
    Ok(())
}

#[test]
fn a_claim_to_a_period_is_safe_to_send_twice_or_late() -> Result<()> {
    for action in [Action::DropReply, Action::HoldRequest] {
        let server = Server::start();
        let client = proxied(&server, usual);
        assert!(runs(&client.schedule("warm-up").every(DAY * 365)));
        let (schedule, claim) = (
            client.schedule("a").every(DAY * 365),
            server.proxy().on(contains("attempt=1"), action),
        );
        assert!(runs(&schedule));
        claim.release();
        claim.wait_for_reply();
        assert_eq!(schedule.last_run()?.unwrap().state(), RunState::Succeeded);
    }
    Ok(())
}

#[test]
#[ignore = "slow: run scripts/test --all"]
fn a_job_never_starts_on_a_claim_that_no_replica_has() {
    let server = Server::start();
    let replica = server.start_replica();
    let builder = Client::builder(server.proxy().url())
        .replica_acks(1)
        .outage_timeout(Duration::ZERO);
    let schedule = builder.build().unwrap().schedule("a").every(DAY * 365);
    let claim = server
        .proxy()
        .on(contains("attempt=1"), Action::HoldRequest);
    let running = task(move || schedule.run_if_due(|_, _| -> Result<()> { panic!("it ran") }));
    claim.wait();
    replica.kill();
    claim.release();
    assert_eq!(kind(running.join()), Unavailable);
}

#[test]
fn bad_settings_are_named() {
    let schedule = Client::in_memory().schedule("a");
    let run = |schedule: Schedule| schedule.run(|_, _| Ok::<_, Error>(()));
    fails(run(schedule.clone()), Invalid, "call `every`");
    fails(
        run(schedule.clone().every(Duration::ZERO)),
        Invalid,
        "the period",
    );
    fails(
        run(schedule.clone().every(DAY).retries(u32::MAX)),
        Invalid,
        "retries",
    );
    fails(
        run(schedule.every(DAY).start_within(Duration::ZERO)),
        Invalid,
        "start_within",
    );
}

#[cfg(feature = "cron")]
#[test]
fn a_cron_schedule_skips_the_weekend() -> Result<()> {
    let client = after_midnight();
    let (simulator, schedule) = (
        client.simulator()?,
        client.schedule("a").cron("0 9 * * MON-FRI", "Asia/Tokyo"),
    );
    // A new expression waits for its first match, which is three days away at most.
    assert!((0..3).any(|day| {
        simulator.advance(DAY * day.min(1));
        runs(&schedule)
    }));
    let days = (0..14).map(|_| simulator.advance(DAY));
    assert_eq!(days.filter(|()| runs(&schedule)).count(), 10);
    Ok(())
}

fn helper_key(server: &Server, part: &str) -> String {
    server
        .keys()
        .into_iter()
        .find(|key| key.contains(part))
        .unwrap()
}

/// A run record as version 0.2.0 writes it.
fn old_record(period: std::time::SystemTime, skipped: u64, end: &str) -> String {
    let millis = period
        .duration_since(std::time::UNIX_EPOCH)
        .unwrap()
        .as_millis();
    format!(
        "1 {millis} 3 leasehold/1 id={:032} host=web-1 pid=42 thread=7 attempt=1 skipped={skipped} started={millis}{end}",
        1
    )
}
