//! Logs, counters and the observer.

use leasehold::EventKind;
use log::Level;

use crate::support::logs::Logs;
use crate::support::process::alone;
use crate::support::*;

#[test]
fn logs_have_the_right_levels_escape_names_and_hold_no_secret() {
    alone(|| {
        let (logs, server) = (
            Logs::capture(),
            Server::start_with(&["--requirepass", "hunter2"]),
        );
        let builder = Client::builder(server.proxy().url().replace("//", "//:hunter2@"));
        let client = builder.clone().build().unwrap();
        let lock = client.mutex("a\n\x1b[2Jb").lease(SHORT);
        lock.lock().unwrap().unlock().unwrap();
        assert!(logs.count(Level::Debug, "acquired") == 1 && logs.count(Level::Warn, "") == 0);

        let guard = lock.lock().unwrap();
        server.proxy().refuse();
        server.proxy().cut();
        eventually("the loss to be logged", || {
            logs.count(Level::Error, "lost") == 1
        });
        assert!(logs.count(Level::Warn, "a renewal failed") == 1);
        let debug = format!("{builder:?} {client:?} {lock:?} {guard:?}");
        drop(guard);
        assert_eq!(logs.count(Level::Warn, "a release failed"), 1);
        for line in logs.lines().into_iter().map(|line| line.1).chain([debug]) {
            assert!(
                !line.contains(char::is_control) && !line.contains("hunter2"),
                "{line:?}"
            );
        }
    });
}

#[test]
fn the_observer_and_the_counters_see_every_kind_of_event() -> Result<()> {
    use EventKind::{Acquired, Released, RenewalFailed, Waited};
    let (send, events) = crossbeam_channel::unbounded();
    let client = ClientBuilder::in_memory()
        .observer(move |event| drop(send.send(event.clone())))
        .build()?;
    let (simulator, lock) = (client.simulator()?, client.mutex("a").lease(SHORT));
    let rival = simulator.rival("a")?;
    assert_eq!(kind(lock.try_lock_for(ms(500))), Busy);
    drop(rival);
    let (guard, _outage) = (lock.lock()?, simulator.outage());
    assert_eq!(client.stats().held, 1);

    let mut seen = Vec::new();
    let mut read_until = |last| {
        while seen.last() != Some(&last) {
            let event = events.recv_timeout(PATIENCE).unwrap();
            assert!(event.name() == "a" && (event.kind() != Waited || event.duration() >= ms(400)));
            seen.push(event.kind());
        }
    };
    read_until(EventKind::Lost);
    assert_eq!(client.stats().lost, 1);
    drop(guard);
    read_until(Released);
    seen.dedup();
    assert_eq!(
        seen,
        [Waited, Acquired, RenewalFailed, EventKind::Lost, Released]
    );
    let stats = client.stats();
    assert_eq!(
        [stats.held, stats.acquired, stats.waited, stats.released],
        [0, 1, 1, 1]
    );
    Ok(())
}

#[test]
fn an_outage_is_one_warning_when_it_begins_and_one_when_it_ends() {
    alone(|| {
        let (logs, server) = (Logs::capture(), Server::start());
        let client = proxied(&server, usual);
        let [kept, dropped] = ["kept", "dropped"].map(|name| {
            let names = (0..5).map(|index| format!("{name}{index}"));
            client.multi(names).lease(SHORT * 4).lock().unwrap()
        });
        server.proxy().refuse();
        server.proxy().cut();
        drop(dropped);
        eventually("renewals to fail", || client.stats().renewals_failed >= 15);
        server.proxy().heal();
        eventually("the end", || logs.count(Level::Warn, "work again") == 2);
        kept.unlock().unwrap();
        for words in [
            "a renewal failed",
            "renewals work",
            "a release failed",
            "releases work",
        ] {
            assert_eq!(logs.count(Level::Warn, words), 1, "{:#?}", logs.lines());
        }
        assert_eq!(logs.count(Level::Warn, ""), 4);
    });
}

#[test]
fn a_chain_of_causes_names_the_cause_once() -> Result<()> {
    #[track_caller]
    fn check(error: Error, cause: &str) {
        let first: &dyn std::error::Error = &error;
        let chain = std::iter::successors(Some(first), |error| error.source());
        let counts = chain.map(|link| link.to_string().matches(cause).count());
        assert_eq!(Vec::from_iter(counts), [1], "{error}");
        assert!(error.underlying().unwrap().to_string().contains(cause));
    }
    let of_a_store = |message| Error::new(Unavailable, message).with_source("disk full");
    check(of_a_store("cannot write: disk full"), "disk full");
    assert!(std::error::Error::source(&of_a_store("cannot write")).is_some());

    let server = Server::start();
    let client = proxied(&server, |builder| builder.outage_timeout(Duration::ZERO));
    let once = client.once("k", secs(60)).lease(SHORT);
    let refuse_writes = |guard: &Guard| {
        // Storing the result is tried for one lease, and the key must outlast that.
        guard.extend_to(secs(600))?;
        server.query::<()>(&["CONFIG", "SET", "min-replicas-to-write", "1"]);
        Ok("")
    };
    check(error(once.run(refuse_writes)), "NOREPLICAS");
    check(error(client.mutex("a").try_lock()), "NOREPLICAS");
    server.freeze();
    check(error(client.mutex("b").is_locked()), "timed out");
    server.kill();
    check(error(Client::connect(server.url())), "refused");
    Ok(())
}
