//! Passwords, ACLs and servers that refuse commands.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use leasehold::{Credentials, Format};

use crate::support::*;

/// The rules exactly as the deployment page gives them.
pub fn documented_acl() -> Vec<&'static str> {
    let page = include_str!("../../docs/deployment.md");
    let (_, rules) = page.split_once("ACL SETUSER app on >password").unwrap();
    rules
        .split("```")
        .next()
        .unwrap()
        .split_whitespace()
        .collect()
}

pub fn add_user(server: &Server, rules: &[&str]) {
    server.query::<()>(&[&["ACL", "SETUSER", "app", "on", ">p@ss/#"], rules].concat());
}

pub fn as_user(builder: ClientBuilder) -> ClientBuilder {
    builder
        .credentials(Credentials::user("app", "p@ss/#"))
        .key_prefix("app:")
}

/// Waits, hands over, renews and releases with every primitive and format.
pub fn use_everything(builder: &ClientBuilder) -> Result<()> {
    let (client, other) = (builder.clone().build()?, builder.clone().build()?);
    for format in [
        Format::Plain,
        Format::OwnerJson,
        Format::Redisson,
        Format::Timestamp,
    ] {
        let guard = client.mutex("a").format(format).lock()?;
        assert_eq!(
            elsewhere(|| kind(other.mutex("a").format(format).try_lock_for(BRIEF))),
            Busy
        );
        let waiter = waiter(&other.mutex("a").format(format)).blocked();
        guard.extend_to(secs(60))?;
        assert_eq!(client.list("")?.len(), 1);
        guard.unlock()?;
        waiter.join()?;
    }
    let (lock, theirs) = (client.rw_lock("rw"), other.rw_lock("rw"));
    let (writing, reading) = (lock.write()?, lock.read()?);
    let reader = task(move || theirs.read()?.unlock()).blocked();
    writing.extend_to(secs(60))?;
    assert_eq!(lock.holders()?.len(), 1);
    writing.unlock().and(reader.join()).and(reading.unlock())?;
    client.once("k", secs(1)).run(|_| Ok::<_, Error>(""))?;
    client.semaphore("s", 2).acquire()?.release()
}

#[test]
fn the_documented_acl_is_enough() -> Result<()> {
    let server = Server::start();
    add_user(&server, &documented_acl());
    server.query::<()>(&["ACL", "SETUSER", "default", "off"]);
    use_everything(&as_user(Client::builder(server.url())))?;
    assert!(server.calls("blpop") > 0);
    Ok(())
}

#[test]
#[ignore = "slow: run scripts/test --all"]
fn a_denied_command_is_done_without_or_named() -> Result<()> {
    for (denied, needed) in [
        ("blpop", false),
        ("info", false),
        ("wait", false),
        ("eval", true),
        ("evalsha", true),
    ] {
        let server = Server::start();
        add_user(&server, &["~app:*", "+@all", &format!("-{denied}")]);
        let builder = as_user(Client::builder(server.url()));
        if needed {
            fails(builder.build()?.mutex("a").lock(), Denied, denied);
        } else {
            use_everything(&builder)?;
        }
        if denied == "wait" {
            fails(
                as_user(Client::builder(server.url()))
                    .replica_acks(1)
                    .build()?
                    .mutex("a")
                    .lock(),
                Denied,
                denied,
            );
        }
        assert_eq!(lock_keys(&server), [""; 0], "without {denied}");
    }
    Ok(())
}

#[test]
fn a_key_outside_the_acl_is_denied() -> Result<()> {
    let server = Server::start();
    add_user(&server, &documented_acl());
    let client = as_user(Client::builder(server.url()))
        .key_prefix("other:")
        .build()?;
    assert_eq!(within(SLACK, || kind(client.mutex("a").lock())), Denied);
    Ok(())
}

#[test]
fn a_wrong_or_missing_password_fails_at_once_and_is_not_shown() {
    let server = Server::start_with(&["--requirepass", "right"]);
    for login in ["//", "//:hunter2@", "//nobody:hunter2@"] {
        let error = within(SLACK, || {
            error(Client::connect(server.url().replace("//", login)))
        });
        assert!(
            error.kind() == Denied && !format!("{error:?}").contains("hunter2"),
            "{error:?}"
        );
    }
}

#[test]
fn urls_carry_the_user_password_and_database() -> Result<()> {
    let server = Server::start_with(&["--requirepass", "right"]);
    add_user(&server, &["~*", "+@all"]);
    let tcp = Client::connect(server.url().replace("//", "//app:p%40ss%2F%23@") + "/3")?;
    let unix = Client::connect(server.unix_url() + "?db=3&pass=right")?;
    let _guard = tcp.mutex("a").lock()?;
    assert!(unix.mutex("a").is_locked()? && server.keys().is_empty());
    fails(
        Client::connect(server.unix_url() + "?db=99&pass=right"),
        Invalid,
        "DB index",
    );
    Ok(())
}

#[test]
fn a_hold_survives_a_rotation_of_credentials() -> Result<()> {
    static GENERATION: AtomicU32 = AtomicU32::new(1);
    let server = Server::start_with(&["--requirepass", "secret-1"]);
    let current = |_: &str| {
        Ok::<_, Error>(Credentials::password(format!(
            "secret-{}",
            GENERATION.load(SeqCst)
        )))
    };
    let guard = Client::builder(server.url())
        .credentials_with(current)
        .build()?
        .mutex("a")
        .lease(SHORT)
        .lock()?;
    server.query::<()>(&["CONFIG", "SET", "requirepass", "secret-2"]);
    GENERATION.store(2, SeqCst);
    server.query::<()>(&["CLIENT", "KILL", "USER", "default"]);
    outlasts(&guard.watch(), SHORT * 2);
    guard.unlock()
}
