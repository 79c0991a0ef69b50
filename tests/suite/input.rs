//! Bad input gets a clear error before anything is sent.

use crate::support::*;

#[test]
fn bad_names_and_durations_send_nothing() {
    let server = Server::start();
    let client = proxied(&server, |builder| builder.request_timeout(PATIENCE));
    let (lock, before) = (client.mutex("a"), server.proxy().requests());
    for (bad, words) in [
        (client.mutex(""), "the name is empty"),
        (client.mutex("n".repeat(4097)), "4097 bytes"),
        (client.mutex("leasehold:{1}:token"), "reserved"),
        (lock.clone().lease(Duration::ZERO), "the lease is 0ns"),
        (lock.clone().lease(Duration::MAX), "366 days"),
        (lock.clone().fixed_lease(Duration::MAX), "the lease"),
        (lock.clone().max_hold(Duration::ZERO), "max_hold"),
        (lock.clone().min_hold(Duration::MAX), "min_hold"),
        (
            lock.clone().yield_to_pollers(Duration::MAX),
            "yield_to_pollers",
        ),
    ] {
        fails(bad.lock(), Invalid, words);
        fails(bad.acquire_as("id"), Invalid, words);
        fails(bad.holder(), Invalid, words);
    }
    fails(lock.acquire_as(""), Invalid, "request id");
    fails(lock.extend_as("id", Duration::MAX), Invalid, "extension");
    fails(client.multi(["a", ""]).lock(), Invalid, "empty");
    fails(
        client.once("k", Duration::MAX).run(|_| Ok("")),
        Invalid,
        "window",
    );
    fails(client.once("", secs(1)).run(|_| Ok("")), Invalid, "empty");
    assert_eq!(server.proxy().requests(), before);
    fails(
        lock.lock().unwrap().extend_to(Duration::MAX),
        Invalid,
        "extension",
    );
}

#[test]
fn bad_settings_name_the_setting() {
    let server = Server::start();
    let builder = || Client::builder(server.proxy().url());
    for (bad, words) in [
        (builder().pool_size(0), "pool_size"),
        (builder().pool_size(u32::MAX), "pool_size"),
        (builder().request_timeout(Duration::ZERO), "request_timeout"),
        (builder().request_timeout(Duration::MAX), "request_timeout"),
        (builder().poll_every(Duration::ZERO), "poll_every"),
        (builder().turn(Duration::MAX), "turn"),
        (builder().key_prefix("a{"), "hash tag"),
    ] {
        fails(bad.build(), Invalid, words);
    }
    assert_eq!(server.proxy().peak_connections(), 0);
}

#[test]
fn a_key_of_the_wrong_type_is_named_and_left_alone() {
    let server = Server::start();
    server.query::<()>(&["RPUSH", "list", "data"]);
    server.query::<()>(&["ZADD", "zset", "1", "data"]);
    let client = direct(&server);
    for name in ["list", "zset"] {
        fails(client.mutex(name).lock(), Invalid, "wrong type");
        fails(client.mutex(name).force_unlock(), Invalid, "wrong type");
        fails(client.rw_lock(name).read(), Invalid, "wrong type");
        fails(
            client.semaphore(name, 2).force_unlock(),
            Invalid,
            "wrong type",
        );
    }
    assert_eq!(lock_keys(&server), ["list", "zset"]);
}

#[cfg(not(feature = "tls"))]
#[test]
fn tls_without_its_feature_names_the_feature() {
    fails(
        Client::builder("rediss://host").lazy().build(),
        Unsupported,
        "feature \"tls\"",
    );
}

#[test]
fn handles_cross_threads() {
    fn shared<T: Clone + Send + Sync + 'static>(_: &T) {}
    let client = Client::in_memory();
    let lease = client.mutex("a").acquire_as("id").unwrap();
    shared(&(
        client.clone(),
        client.mutex("a"),
        lease.watch(),
        Cancel::new(),
    ));
    shared(&(
        client.rw_lock("a"),
        client.semaphore("a", 1),
        client.multi(["a"]),
    ));
    let boxed: Box<dyn std::error::Error + Send + Sync> =
        error(client.mutex("a").try_lock()).into();
    assert_eq!(
        boxed.to_string(),
        "lock \"a\": busy: another owner holds it"
    );
}
