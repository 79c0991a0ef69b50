//! Which cycles are broken, which are only reported, and what is no cycle.

use fixture::{Deployment, Topology};
use leasehold::{BreakDeadlocks, EventKind};
use log::Level;

use crate::restrictions::{add_user, as_user, documented_acl};
use crate::support::knot::*;
use crate::support::logs::Logs;
use crate::support::process::alone;
use crate::support::puppet::holding;
use crate::support::*;

/// By then a deadlock has been broken, unless the machine is busy.
const PROMISED: Duration = secs(5);

/// Two threads that wait for each other. `change` applies to the locks of the first to wait.
fn knot(client: &Client, name: &str, change: impl Fn(Mutex) -> Mutex) -> [Task<Result<()>>; 2] {
    let [a, b] = ["a", "b"].map(|end| client.mutex(format!("{name}-{end}")));
    let (first, second) = (
        crossing(change(a.clone()), change(b.clone())),
        crossing(b.clone(), a),
    );
    let first = first.pull();
    await_listed(&b);
    [first, second.pull()]
}

#[test]
#[ignore = "slow: run scripts/test --all"]
fn a_cycle_of_ten_processes_on_a_cluster_ends_with_one_error() {
    let cluster = Deployment::start(Topology::Cluster);
    let client = Client::connect(cluster.url()).unwrap();
    let names = ["a", "b", "c", "d", "e", "f", "g", "h", "i", "j"];
    let puppet = |name| holding(&cluster.url(), &format!("lock {name} 30000"));
    let puppets = Vec::from_iter(names[..9].iter().map(puppet));
    let last = crossing(client.mutex("j"), client.mutex("a"));
    for (puppet, next) in puppets.iter().zip(&names[1..]) {
        puppet.send(&format!("lock {next} 30000"));
        puppet.send("drop");
    }
    for name in &names[1..] {
        await_listed(&client.mutex(*name));
    }
    let error = within(PROMISED + SLACK, || error(last.pull().join()));
    assert_eq!(error.kind(), Deadlock);
    for puppet in &puppets {
        assert!(
            error.message().contains(&format!("pid {} ", puppet.id())),
            "{error}"
        );
        (0..2).for_each(|_| drop(puppet.expect_line("done")));
    }
}

#[test]
fn a_cycle_that_can_end_by_itself_is_reported_once_and_left() {
    alone(|| {
        let (logs, server, cancel) = (Logs::capture(), Server::start(), Cancel::new());
        let (send, events) = crossbeam_channel::unbounded();
        let observer = move |event: &leasehold::Event| {
            if event.kind() == EventKind::Deadlock {
                send.send(event.clone()).unwrap();
            }
        };
        let builder = Client::builder(server.url()).observer(observer);
        let (client, never) = (
            builder.clone().build().unwrap(),
            builder.break_deadlocks(BreakDeadlocks::Never),
        );
        let never = never.build().unwrap();
        let knots = in_parallel(4, |index| match index {
            0 => knot(&client, "cancel", |it| it.cancel_on(&cancel)),
            1 => knot(&client, "max", |it| it.max_hold(secs(600))),
            2 => knot(&client, "fixed", |it| it.fixed_lease(secs(600))),
            _ => knot(&never, "never", |it| it),
        });
        for _ in &knots {
            let event = events.recv_timeout(PATIENCE).unwrap();
            assert!(event.name().ends_with("-a") && event.cycle().unwrap().contains(event.name()));
        }
        let shown = |name| {
            client
                .mutex(name)
                .waiters()
                .unwrap()
                .pop()?
                .deadlock()
                .map(String::from)
        };
        eventually("both waiters to show the cycle", || {
            shown("max-a").is_some() && shown("max-a") == shown("max-b")
        });
        assert!(events.recv_timeout(secs(2)).is_err());
        assert_eq!(logs.count(Level::Error, "deadlock, waiting on"), 4);
        knots
            .iter()
            .flatten()
            .for_each(|it| it.stays_blocked_for(Duration::ZERO));
    });
}

#[test]
fn a_waiter_that_loses_its_only_hold_shows_no_deadlock_any_more() -> Result<()> {
    let builder = ClientBuilder::in_memory().break_deadlocks(BreakDeadlocks::Never);
    let client = builder.build()?;
    let (a, b) = (client.mutex("a"), client.mutex("b"));
    let (first, kept) = (crossing(a.clone(), b.clone()), b.clone());
    let (finish, finished) = crossbeam_channel::bounded::<()>(0);
    let second = strand(
        move || kept.lock(),
        move || Ok((a.lock()?, finished.recv())),
    );
    let tasks = [first.pull(), second.pull()];
    let is_shown = || b.waiters().unwrap().pop().map(|it| it.deadlock().is_some());
    eventually("the cycle to show", || is_shown() == Some(true));
    client.simulator()?.lose("a");
    eventually("the cycle to go", || is_shown() == Some(false));
    drop(finish);
    tasks.into_iter().try_for_each(Task::join)
}

#[test]
fn every_cycle_can_be_broken_and_the_acl_of_a_mutex_is_enough() -> Result<()> {
    let (server, mut rules) = (Server::start(), documented_acl());
    rules.retain(|rule| !rule.starts_with("+z"));
    add_user(&server, &rules);
    let client = as_user(Client::builder(server.url()))
        .break_deadlocks(BreakDeadlocks::Always)
        .build()?;
    let [first, second] = knot(&client, "k", |it| it.max_hold(secs(600)));
    assert_eq!(kind(second.join()), Deadlock);
    first.join()?;
    assert!(
        server
            .keys()
            .iter()
            .all(|key| server.query::<i64>(&["PTTL", key]) != -1)
    );
    Ok(())
}

#[test]
#[ignore = "slow: run scripts/test --all"]
fn a_reader_with_no_ticket_is_behind_every_queued_writer() -> Result<()> {
    let server = Server::start();
    let (client, crowded) = (
        direct(&server),
        Client::builder(server.url())
            .max_waiting_connections(0)
            .build()?,
    );
    let names = || (0..140).map(|name| name.to_string());
    let _busy = client.multi(names()).lock()?;
    let _crowd = Vec::from_iter(names().map(|name| waiter(&crowded.mutex(name)).blocked()));

    let (prices, stock) = (client.rw_lock("prices"), client.mutex("stock"));
    let first_reader = strand(move || prices.read(), move || stock.lock());
    let (prices, stock) = (crowded.rw_lock("prices"), crowded.mutex("stock"));
    let late_reader = strand(move || stock.lock(), move || prices.read());
    let prices = client.rw_lock("prices");
    let writer = task(move || prices.write().map(drop)).blocked();
    let late_reader = late_reader.pull();
    // By the time that it is listed, its first ticket is about to lapse.
    eventually("the reader to be listed", || {
        client.rw_lock("prices").waiters().unwrap().len() == 2
    });
    late_reader.stays_blocked_for(secs(2));
    fails(first_reader.pull().join(), Deadlock, "waits to write");
    late_reader.join().and(writer.join())
}

#[test]
fn a_key_that_its_thread_no_longer_guards_closes_no_cycle() {
    type Way = fn(Mutex) -> Result<Option<Lease>>;
    let ways: [Way; 3] = [
        |lock| lock.acquire_as("anyone may release it").map(Some),
        |lock| lock.min_hold(secs(600)).lock().map(|_| None),
        |lock| {
            lock.lease(secs(600))
                .lock()?
                .leave_to_expire()
                .map(|()| None)
        },
    ];
    let client = Client::in_memory();
    in_parallel(ways.len(), |index| {
        let [a, b] = ["a", "b"].map(|end| client.mutex(format!("{end}{index}")));
        let (first, wanted) = (a.clone(), b.clone());
        // A thread that guards nothing would leave no note.
        let other = client.mutex(format!("other{index}"));
        let strands = [
            strand(
                move || Ok((ways[index](first)?, other.lock()?)),
                move || wanted.lock(),
            ),
            crossing(b, a.clone()),
        ];
        let tasks = strands.map(Strand::pull);
        tasks[1].stays_blocked_for(PROMISED);
        a.force_unlock().unwrap();
        tasks.into_iter().try_for_each(Task::join).unwrap();
    });
    assert_eq!(client.stats().deadlocks, 0);
}

#[test]
fn readers_that_renew_out_of_step_do_not_hide_their_cycle() {
    let server = Server::start();
    let client = || {
        Client::builder(server.url())
            .break_deadlocks(BreakDeadlocks::Always)
            .build()
            .unwrap()
    };
    let (writer, (stop, stopped)) = (client(), crossbeam_channel::bounded::<()>(0));
    let (m, x) = (writer.mutex("m"), writer.rw_lock("x"));
    let last = strand(move || m.lock(), move || x.write());
    let readers = [client(), client()].map(|client| {
        let x = client.rw_lock("x").lease(secs(600));
        strand(move || x.read(), move || client.mutex("m").lock()).pull()
    });
    eventually("both to be listed", || {
        writer.mutex("m").waiters().unwrap().len() == 2
    });
    // Each renewal moves a reader to the end of the set. This does so far more often.
    let shuffle = "local first = redis.call('ZRANGEBYSCORE', 'x', 0, '+inf', 'WITHSCORES') \
                   if first[4] then redis.call('ZADD', 'x', first[4] + 1, first[1]) end";
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while stopped
                .recv_timeout(ms(300))
                .is_err_and(|it| it.is_timeout())
            {
                server.query::<()>(&["EVAL", shuffle, "0"]);
            }
        });
        let _stop = stop;
        assert_eq!(
            within(PROMISED + SLACK, || kind(last.pull().join())),
            Deadlock
        );
    });
    readers.into_iter().try_for_each(Task::join).unwrap();
}

#[test]
#[ignore = "slow: run scripts/test --all"]
fn a_note_that_has_outlived_its_wait_closes_no_cycle() {
    let server = Server::start();
    let client = direct(&server);
    let (a, b) = (client.mutex("a"), client.mutex("b"));
    // The other thread's note is kept while that thread goes on to other work.
    let (cancel, (finish, finished)) = (Cancel::new(), crossbeam_channel::bounded::<()>(0));
    let wanted = b.clone().cancel_on(&cancel);
    let other = strand(
        move || a.lock(),
        move || Ok((wanted.lock().is_err(), finished.recv())),
    );
    let builder = Client::builder(server.url()).break_deadlocks(BreakDeadlocks::Always);
    let client = builder.build().unwrap();
    let own = crossing(client.mutex("b"), client.mutex("a"));
    let other = other.pull();
    let note = || server.keys().into_iter().find(|key| key.contains(":note:"));
    eventually("the note", || note().is_some());
    let key = note().unwrap();
    let text: String = server.query(&["GET", &key]);
    cancel.cancel();
    eventually("the wait to be taken off the list", || {
        b.waiters().unwrap().is_empty()
    });
    server.query::<()>(&["SET", &key, &text, "EX", "600"]);

    let own = own.pull();
    own.stays_blocked_for(PROMISED);
    drop(finish);
    other.join().and(own.join()).unwrap();
}
