//! Logs, counters and the observer.

use leasehold::EventKind;
use log::Level;

use crate::support::process::{Logs, alone};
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
        assert!(logs.count(Level::Warn, "a renewal failed") > 0);
        let debug = format!("{builder:?} {client:?} {lock:?} {guard:?}");
        drop(guard);
        assert_eq!(logs.count(Level::Warn, "the release failed"), 1);
        for line in logs.lines().into_iter().map(|line| line.1).chain([debug]) {
            assert!(
                !line.contains(char::is_control) && !line.contains("hunter2"),
                "{line:?}"
            );
        }
    });
}

#[test]
fn an_eviction_policy_is_warned_of_once() {
    alone(|| {
        let logs = Logs::capture();
        let server =
            Server::start_with(&["--maxmemory", "1gb", "--maxmemory-policy", "volatile-lru"]);
        let client = direct(&server);
        in_parallel(8, |name| {
            drop(client.mutex(name.to_string()).lock().unwrap())
        });
        assert_eq!(logs.count(Level::Warn, "volatile-lru"), 1);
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
    assert_eq!(kind(lock.try_lock_for(ms(30))), Busy);
    drop(rival);
    let (guard, _outage) = (lock.lock()?, simulator.outage());
    assert_eq!(client.stats().held, 1);
    eventually("the loss", || client.stats().lost == 1);
    drop(guard);

    let mut seen = Vec::new();
    while seen.last() != Some(&Released) {
        let event = events.recv_timeout(PATIENCE).unwrap();
        assert!(event.name() == "a" && (event.kind() != Waited || event.duration() >= ms(20)));
        seen.push(event.kind());
    }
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
fn an_observer_that_panics_or_hangs_stalls_no_renewal() -> Result<()> {
    let (_never, blocked) = crossbeam_channel::bounded::<()>(0);
    let observer = move |event: &leasehold::Event| match event.kind() {
        EventKind::Acquired => std::panic::resume_unwind(Box::new(())),
        _ => drop(blocked.recv()),
    };
    let client = ClientBuilder::in_memory().observer(observer).build()?;
    let guard = client.mutex("held").lease(SHORT).lock()?;
    (0..6000).try_for_each(|_| client.mutex("a").lock()?.unlock())?;
    outlasts(&guard.watch(), SHORT * 2);
    assert!(client.stats().reports_dropped > 0);
    Ok(())
}

#[test]
fn a_logger_that_panics_disturbs_no_lock() {
    struct Panicking;
    impl log::Log for Panicking {
        fn enabled(&self, _: &log::Metadata<'_>) -> bool {
            true
        }
        fn log(&self, _: &log::Record<'_>) {
            panic!("the log is closed");
        }
        fn flush(&self) {}
    }
    alone(|| {
        let lock = Client::in_memory().mutex("a");
        log::set_logger(&Panicking).unwrap();
        log::set_max_level(log::LevelFilter::Trace);
        elsewhere(|| lock.lock().unwrap().detach());
        lock.try_lock().unwrap().unlock().unwrap();
    });
}
