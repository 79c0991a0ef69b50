//! `status`, `list` and `unlock`.

use fixture::{Deployment, Topology};
use leasehold::Format;
use serde_json::{Value, json};

use super::call;
use crate::support::*;

#[test]
#[ignore = "slow: run scripts/test --all"]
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

#[test]
#[ignore = "slow: run scripts/test --all"]
fn status_and_list_show_waiters_and_a_deadlock() -> Result<()> {
    let cluster = Deployment::start(Topology::Cluster);
    let builder = Client::builder(cluster.url()).break_deadlocks(leasehold::BreakDeadlocks::Never);
    let (url, client) = (cluster.url(), builder.build()?);
    let [a, b] = ["a", "b"].map(|name| client.mutex(name).label("job\x1b7"));
    let _knot = [
        knot::crossing(a.clone(), b.clone()),
        knot::crossing(b, a.clone()),
    ]
    .map(knot::Strand::pull);
    let _third = waiter(&a);
    let json = |arguments: &[&str]| call(&url, arguments).out.parse::<Value>().unwrap();
    eventually("the deadlock to show", || {
        let full = json(&["status", "a", "--json-full"]);
        full["deadlocks"][0].is_string() && full["waiters"][0]["behind"] == 1
    });
    let holders = json(&["status", "a", "--json"]);
    assert_eq!(
        json!([holders[0]["waiting"], holders[0]["label"], holders[1]]),
        json!([2, "job\x1b7", null])
    );
    let list = call(&url, &["list"])
        .is(0, "WAITS FOR")
        .is(0, "holds \"a\" and waits for \"b\"")
        .out;
    assert!(
        list.matches("deadlock: ").count() == 1 && !list.contains('\x1b'),
        "{list}"
    );
    client.shutdown(Duration::ZERO);
    Ok(())
}

#[test]
fn status_says_what_a_key_is_and_can_answer_by_exit_code() -> Result<()> {
    let server = Server::start();
    let (url, client) = (server.url(), direct(&server));
    let status = |name| call(&url, &["status", "--exit-code", name]);
    let guard = client.mutex("a").min_hold(secs(600)).lock()?;
    status("a").is(75, "running");
    drop(guard);
    status("a").is(75, "min-hold");

    client.once("k", secs(600)).run(|_| {
        status("k").is(75, "run-once");
        call(&url, &["status", "k", "--json"]).is(0, r#""state":"run-once""#);
        call(&url, &["forget", "k"]).is(75, "is running");
        Ok::<_, Error>("paid\n")
    })?;
    status("k").is(0, "k is free").is(0, "k has run once");
    assert_eq!(call(&url, &["status", "k", "--json"]).out, "[]\n");
    assert_eq!(call(&url, &["peek", "k"]).out, "paid\n");
    call(&url, &["forget", "k"]).is(0, "k is forgotten");
    call(&url, &["peek", "k"]).is(1, "no record");
    Ok(())
}

#[test]
fn a_user_who_may_read_only_the_locks_still_sees_their_holders() -> Result<()> {
    let server = Server::start();
    let _guard = direct(&server).mutex("job:a").lock()?;
    server.query::<()>(&["ACL", "SETUSER", "viewer", "on", ">pw", "~job:*", "+@all"]);
    let url = server.url().replace("//", "//viewer:pw@");
    for arguments in [["status", "job:a"], ["list", "job:"]] {
        call(&url, &arguments)
            .is(0, "running")
            .is(0, "waiters are not shown");
    }
    Ok(())
}
