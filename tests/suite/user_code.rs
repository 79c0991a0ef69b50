//! Loggers, observers, callbacks and stores that block, panic or call back in.

use std::panic::resume_unwind;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::thread;

use leasehold::{Credentials, EventKind};

use crate::support::process::alone;
use crate::support::*;

/// Panics with no call of the panic hook, whose backtrace can take seconds.
fn panic() -> ! {
    resume_unwind(Box::new(()))
}

fn hang() -> ! {
    loop {
        thread::park();
    }
}

fn set_logger(log: impl Fn(&str) + Send + Sync + 'static) {
    struct Logger<F>(F);
    impl<F: Fn(&str) + Send + Sync> log::Log for Logger<F> {
        fn enabled(&self, _: &log::Metadata<'_>) -> bool {
            true
        }
        fn log(&self, record: &log::Record<'_>) {
            self.0(&record.args().to_string());
        }
        fn flush(&self) {}
    }
    log::set_logger(Box::leak(Box::new(Logger(log)))).unwrap();
    log::set_max_level(log::LevelFilter::Trace);
}

/// A client warns of it when it connects.
fn server_without_info() -> Server {
    let server = Server::start();
    server.query::<()>(&["ACL", "SETUSER", "default", "-info"]);
    server
}

#[test]
fn a_logger_that_takes_the_lock_being_logged_gets_an_error() {
    alone(|| {
        let server = Server::start();
        let (client, (tell, outcomes)) = (direct(&server), crossbeam_channel::unbounded());
        let (lock, other) = (client.mutex("a"), direct(&server).mutex("a"));
        let (inner, log_file) = (lock.clone(), client.mutex("log file"));
        set_logger(move |_| {
            drop(log_file.try_lock().unwrap());
            tell.send(kind(inner.try_lock_for(PATIENCE))).unwrap();
        });
        lock.lock().unwrap().unlock().unwrap();
        let lease = other.acquire_as("id").unwrap();
        assert_eq!(kind(lock.try_lock_for(secs(1))), Busy);
        drop(lease);
        assert_eq!(Vec::from_iter(outcomes.try_iter()), [Reentered; 5]);
    });
}

#[test]
fn a_logger_that_panics_disturbs_no_lock() {
    alone(|| {
        set_logger(|_| panic());
        let server = server_without_info();
        server.query::<()>(&["ACL", "SETUSER", "default", "-blpop"]);
        let lock = direct(&server).mutex("a");
        elsewhere(|| lock.lock().unwrap().detach());
        let _guard = lock.try_lock_for(PATIENCE).unwrap();
        let other = direct(&server).mutex("a");
        assert_eq!(elsewhere(|| kind(other.try_lock_for(secs(1)))), Busy);
    });
}

#[test]
fn a_logger_that_hangs_on_a_warning_stops_no_connection_or_renewal() {
    alone(|| {
        set_logger(|line| {
            if line.contains("INFO") || line.contains("renewal") {
                hang();
            }
        });
        let server = server_without_info();
        let client = proxied(&server, usual);
        let guard = client.mutex("a").lease(SHORT * 2).lock().unwrap();
        (0..2).for_each(|_| drop(server.proxy().on(wire::renew, Action::CutBeforeRequest)));
        outlasts(&guard.watch(), SHORT * 2);
        assert!(client.stats().renewals_failed > 0);
    });
}

#[test]
fn an_observer_that_panics_or_hangs_stalls_no_renewal() -> Result<()> {
    let observer = |event: &leasehold::Event| match event.kind() {
        EventKind::Acquired => panic(),
        _ => hang(),
    };
    let client = ClientBuilder::in_memory().observer(observer).build()?;
    let guard = client.mutex("held").lease(SHORT).lock()?;
    (0..6000).try_for_each(|_| client.mutex("a").lock()?.unlock())?;
    outlasts(&guard.watch(), SHORT * 3 / 2);
    assert!(client.stats().reports_dropped > 0);
    Ok(())
}

#[test]
fn an_observer_can_take_the_lock_that_it_is_told_of_and_shut_the_client_down() -> Result<()> {
    let (shared, (tell, outcomes)) = (
        Arc::new(OnceLock::<Client>::new()),
        crossbeam_channel::unbounded(),
    );
    let weak = Arc::downgrade(&shared);
    let observer = move |_: &_| {
        if let Some(client) = weak.upgrade().as_deref().and_then(OnceLock::get) {
            let outcome = client.mutex("a").lock().map(drop);
            client.shutdown(PATIENCE);
            let _ = tell.send(outcome);
        }
    };
    let client = ClientBuilder::in_memory().observer(observer).build()?;
    shared.get_or_init(|| client).mutex("a").lock()?.unlock()?;
    outcomes.recv_timeout(PATIENCE).unwrap()
}

#[test]
fn a_stores_panic_in_renewal_costs_only_the_lock_that_it_keeps_panicking_for() -> Result<()> {
    let is_first = AtomicBool::new(true);
    let client = store::agreeable(move |method, key| {
        if method == "renew" && (key == "doomed" || is_first.swap(false, SeqCst)) {
            panic();
        }
    });
    let [doomed, spared] = ["doomed", "spared"].map(|name| client.mutex(name).lease(SHORT).lock());
    outlasts(&spared?.watch(), SHORT * 3 / 2);
    await_end(&doomed?.watch());
    Ok(())
}

#[test]
fn a_stores_panic_is_an_error_and_the_claim_is_released() -> Result<()> {
    let (tell, releases) = crossbeam_channel::unbounded();
    let client = store::agreeable(move |method, key| {
        if method == "release" {
            tell.send(key.to_owned()).unwrap();
        }
        if method == key {
            panic();
        }
    });
    fails(
        client.mutex("acquire").lock(),
        Invalid,
        "panicked in `acquire`",
    );
    assert_eq!(releases.recv_timeout(PATIENCE).unwrap(), "acquire");
    fails(
        client.mutex("release").lock()?.unlock(),
        Invalid,
        "panicked in `release`",
    );
    drop(client.mutex("release").lock()?);
    thread::spawn(move || client.mutex("release").lock().map(Guard::detach))
        .join()
        .unwrap()
}

#[test]
fn a_stores_lane_is_asked_only_by_the_thread_that_acquires() -> Result<()> {
    for misbehave in [panic, hang] {
        let test = thread::current().id();
        let client = store::agreeable(move |method, _| {
            if method == "lane" && thread::current().id() != test {
                misbehave();
            }
        });
        outlasts(&client.mutex("a").lease(SHORT).lock()?.watch(), SHORT);
    }
    Ok(())
}

#[test]
fn a_renewal_that_hangs_in_a_store_holds_up_only_its_own_lane() -> Result<()> {
    let client = store::agreeable(|method, key| {
        if (method, key) == ("renew", "far") {
            hang();
        }
    });
    let [far, near] = ["far", "near"].map(|name| client.mutex(name).lease(SHORT).lock());
    outlasts(&near?.watch(), SHORT * 3 / 2);
    await_end(&far?.watch());
    Ok(())
}

#[test]
fn a_store_that_asks_for_the_lock_that_it_is_called_for_gets_an_error() -> Result<()> {
    static LOCK: OnceLock<Mutex> = OnceLock::new();
    let (tell, outcomes) = crossbeam_channel::unbounded();
    let client = store::agreeable(move |_, _| {
        tell.send(kind(LOCK.get().unwrap().try_lock_for(PATIENCE)))
            .unwrap();
    });
    LOCK.get_or_init(|| client.mutex("a")).lock()?.unlock()?;
    assert_eq!(Vec::from_iter(outcomes.try_iter()), [Reentered; 3]);
    Ok(())
}

#[test]
#[ignore = "slow: run scripts/test --all"]
fn a_credentials_callback_that_hangs_collects_few_threads_and_no_connections() -> Result<()> {
    let (server, calls) = (Server::start(), Arc::new(AtomicU32::new(0)));
    let ((unblock, blocked), counted) = (crossbeam_channel::bounded::<()>(0), calls.clone());
    let login = move |_: &str| {
        counted.fetch_add(1, SeqCst);
        let _ = blocked.recv();
        Ok::<_, Error>(Credentials::user("default", "any"))
    };
    let client = Client::builder(server.proxy().url().replace("redis:", "redis-sharded:"))
        .credentials_with(login)
        .lazy()
        .build()?;
    in_parallel(16, |name| {
        let lock = client.mutex(name.to_string());
        (0..8).for_each(|_| assert_eq!(kind(lock.try_lock_for(ms(100))), Unavailable));
    });
    eventually("the cap", || {
        error(client.mutex("a").try_lock())
            .message()
            .contains("are stuck")
    });
    assert!(calls.load(SeqCst) <= 16 + 4 && server.proxy().peak_connections() == 0);
    drop(unblock);
    client.mutex("a").lock()?.unlock()
}

#[test]
fn a_credentials_callback_that_panics_or_hangs_once_ends_no_client() -> Result<()> {
    for misbehave in [panic, hang] {
        let (server, is_first) = (Server::start(), AtomicBool::new(true));
        let login = move |_: &str| {
            if is_first.swap(false, SeqCst) {
                misbehave();
            }
            Ok::<_, Error>(Credentials::user("default", "any"))
        };
        let builder = Client::builder(server.url()).pool_size(1).lazy();
        let lock = builder.credentials_with(login).build()?.mutex("a");
        assert_eq!(kind(lock.try_lock()), Unavailable);
        lock.lock()?.unlock()?;
    }
    Ok(())
}

#[test]
fn an_errors_source_that_hangs_when_dropped_stops_no_other_renewal() -> Result<()> {
    #[derive(Debug)]
    struct Stubborn;
    impl std::fmt::Display for Stubborn {
        fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.write_str("stubborn")
        }
    }
    impl std::error::Error for Stubborn {}
    impl Drop for Stubborn {
        fn drop(&mut self) {
            hang();
        }
    }
    let client = store::fallible(|method, key| match (method, key) {
        ("renew", "far") => Err(Error::new(Unavailable, "down").with_source(Stubborn)),
        _ => Ok(()),
    });
    let [near, far] = ["near", "far"].map(|name| client.mutex(name).lease(SHORT).lock());
    await_end(&far?.watch());
    outlasts(&near?.watch(), SHORT);
    Ok(())
}
