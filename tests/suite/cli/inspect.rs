//! `status`, `list` and `unlock`.

use fixture::{Deployment, Topology};
use leasehold::Format;
use serde_json::{Value, json};

use super::call;
use crate::support::*;

#[test]
fn status_and_list_show_holders_on_a_cluster() -> Result<()> {
    let cluster = Deployment::start(Topology::Cluster);
    let (url, client) = (cluster.url(), Client::connect(cluster.url())?);
    let _mutex = client.mutex("job:a").acquire_as("request-1")?;
    let _reader = client.rw_lock("job:b").read()?;
    let _permits = client.semaphore("other", 5).many(2).acquire()?;

    let pid = format!("pid {}", std::process::id());
    call(&url, &["status", "job:a"])
        .is(0, &pid)
        .is(0, "request-1");
    call(&url, &["status", "other"]).is(0, "permits 2/5");
    call(&url, &["status", "job"]).is(0, "job is free");
    call(&url, &["status", "job", "--json"]).is(0, "[]");
    assert_eq!(call(&url, &["list"]).is(0, "NAME").out.lines().count(), 4);

    let listed: Value = call(&url, &["list", "job:", "--json"]).out.parse().unwrap();
    let column = |field| json!([listed[0][field], listed[1][field], listed[2][field]]);
    assert_eq!(column("name"), json!(["job:a", "job:b", null]));
    assert_eq!(column("mode"), json!(["mutex", "read", null]));
    assert_eq!(
        listed[1]["thread_name"],
        json!(std::thread::current().name())
    );
    assert!((1..=30_000).contains(&listed[0]["time_left_ms"].as_u64().unwrap()));
    Ok(())
}

#[test]
fn text_from_the_server_is_escaped() -> Result<()> {
    let server = Server::start();
    let hostile = "\x1b[2J\n\u{9b}\u{202e}\x7f";
    let _lease = direct(&server).mutex(hostile).acquire_as(hostile)?;
    let json = call(&server.url(), &["list", "--json"]).out;
    assert_eq!(json.parse::<Value>().unwrap()[0]["name"], hostile);
    let table = call(&server.url(), &["list"]).out;
    let unlocked = call(&server.url(), &["unlock", "--force", hostile]).out;
    let all = json + &table + &unlocked;
    assert_eq!(all.lines().count(), 4);
    assert!(
        all.lines()
            .flat_map(str::bytes)
            .all(|byte| (0x20..0x7f).contains(&byte))
    );
    Ok(())
}

#[test]
fn unlock_needs_force_and_frees_every_kind() -> Result<()> {
    let server = Server::start();
    let (url, client) = (server.url(), direct(&server));
    let _held = (
        client.mutex("a").lock()?,
        client.mutex("b").format(Format::Redisson).lock()?,
        client.rw_lock("c").write()?,
        client.semaphore("d", 3).acquire()?,
    );
    call(&url, &["unlock", "a"]).is(64, "--force");
    for name in ["a", "b", "c", "d"] {
        call(&url, &["unlock", "--force", name]).is(0, "is unlocked");
        call(&url, &["unlock", "--force", name]).is(0, "was free");
    }
    assert!(lock_keys(&server).is_empty());
    Ok(())
}

#[test]
fn unlock_spares_what_may_be_data() {
    let server = Server::start();
    server.query::<()>(&["SET", "stock", "7"]);
    server.query::<()>(&["RPUSH", "queue", "7"]);
    let unlock = |more: &[&str]| call(&server.url(), &[&["unlock", "--force"], more].concat());
    unlock(&["stock"]).is(64, "--foreign");
    unlock(&["--foreign", "queue"]).is(64, "list");
    assert_eq!(lock_keys(&server).len(), 2);
    unlock(&["--foreign", "stock"]).is(0, "is unlocked");
}
