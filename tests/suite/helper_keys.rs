//! Helper keys that something else has written.

use crate::support::*;

/// The helper keys of the lock `a` start with this.
fn stem(server: &Server, client: &Client) -> String {
    client.mutex("a").lock().unwrap().unlock().unwrap();
    let keys = server.keys();
    keys.iter()
        .find_map(|key| key.strip_suffix("token"))
        .unwrap()
        .into()
}

/// Writes the key with no expiry, and asserts that `action` names it and leaves it as it is.
#[track_caller]
fn names_it<T>(server: &Server, write: &[&str], action: impl FnOnce() -> Result<T>) {
    let key = write[1];
    server.query::<()>(&["DEL", key]);
    server.query::<()>(write);
    let before: Vec<u8> = server.query(&["DUMP", key]);
    fails(action(), Invalid, &format!("{key:?}"));
    eventually("the lock to be free", || !exists(server, "a"));
    assert_eq!(server.query::<Vec<u8>>(&["DUMP", key]), before);
    assert_eq!(server.query::<i64>(&["TTL", key]), -1);
    server.query::<()>(&["DEL", key]);
}

#[test]
fn a_bad_counter_is_named_and_left_alone() {
    let server = Server::start();
    let client = direct(&server);
    let counter = stem(&server, &client) + "token";
    let values = ["junk", "-5", "9007199254740992", "1e300", "nan"];
    let writes = values.map(|value| ["SET", &counter, value]);
    for write in writes.iter().chain([&["RPUSH", &counter, "x"]]) {
        names_it(&server, write, || client.mutex("a").lock());
        names_it(&server, write, || client.rw_lock("a").read());
    }
}

#[test]
fn a_helper_key_of_the_wrong_type_is_named_and_left_alone() {
    let server = Server::start();
    let client = direct(&server);
    let stem = stem(&server, &client);
    let key = |part| format!("{stem}{part}:a");
    let lock = client.mutex("a");
    names_it(&server, &["SET", &key("line"), "x"], || lock.try_lock());
    names_it(&server, &["HSET", &key("line"), "gap", "1e18"], || {
        lock.lock()
    });
    names_it(&server, &["SET", &key("waiters"), "x"], || lock.waiters());
    let timestamp = lock.clone().format(leasehold::Format::Timestamp);
    names_it(&server, &["SADD", &key("owner"), "x"], || timestamp.lock());
    for part in ["queue-rw", "tickets-rw"] {
        names_it(&server, &["SET", &key(part), "x"], || {
            client.rw_lock("a").try_write()
        });
    }
    names_it(&server, &["SADD", &key("run"), "x"], || {
        client.schedule("a").last_run()
    });
    names_it(&server, &["SET", &key("signal"), "x"], || {
        server.query::<()>(&["SET", "a", "another library's"]);
        let (blocks, waiter) = (server.calls("blpop"), waiter(&lock));
        eventually("the waiter to try to block", || {
            server.calls("blpop") > blocks
        });
        server.query::<()>(&["DEL", "a"]);
        waiter.join()
    });
    for write in ["SET", "SADD"] {
        let write = [write, "leasehold:{shards}:list", "x"];
        names_it(&server, &write, || Client::connect(server.url()));
    }
}
