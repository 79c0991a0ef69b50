//! Commands that locks cannot do without: missing for good, denied, or failing for now.

use fixture::Rule;
use leasehold::{Credentials, Format};

use crate::restrictions::{add_user, as_user, documented_acl};
use crate::support::*;

const FORMATS: [Format; 3] = [Format::Plain, Format::Redisson, Format::Timestamp];

#[test]
fn a_command_that_scripts_lack_is_named_at_once() {
    for command in ["TIME", "EXISTS", "SET", "GET", "ZADD"] {
        let server = Server::start();
        (server.proxy()).add(Rule::refuse_in_scripts(command, "ERR no such thing here"));
        let client = Client::connect(server.proxy().url()).unwrap();
        let named = format!("locks need {command} inside");
        within(SLACK, || {
            fails(client.rw_lock("a").write(), Unsupported, &named)
        });
    }
}

#[test]
fn trouble_that_may_pass_is_waited_out() -> Result<()> {
    for rule in [
        Rule::refuse("EVALSHA", "LOADING Redis is loading the dataset in memory"),
        Rule::refuse("EVALSHA", "BUSY Redis is busy running a script"),
        Rule::refuse("EVALSHA", "OOM command not allowed"),
        Rule::hang_up("EVALSHA"),
        Rule::refuse("", "ERR no upstream host"),
        Rule::refuse("EVALSHA", "ERR no primary for writes"),
        Rule::in_scripts(
            "if command == 'SET' or command == 'RPUSH' then return {err = 'ERR disk full'} end",
        ),
    ] {
        let server = Server::start();
        let lock = proxied(&server, usual).mutex("a");
        let rule = server.proxy().add(rule);
        assert_eq!(kind(lock.try_lock()), Unavailable);
        let waiter = waiter(&lock).blocked();
        server.proxy().remove(rule);
        waiter.join()?;
    }
    Ok(())
}

#[test]
fn one_unexplained_error_is_no_missing_command() -> Result<()> {
    let server = Server::start();
    let lock = proxied(&server, usual).mutex("a");
    for count in 1..=3 {
        server
            .proxy()
            .add(Rule::refuse("EVALSHA", "ERR timeout").times(count));
        lock.lock()?.unlock()?;
    }
    Ok(())
}

#[test]
#[ignore = "slow: run scripts/test --all"]
fn a_server_that_turns_every_connection_away_gets_ten_a_second() {
    for rule in [
        Rule::hang_up("EVALSHA"),
        Rule::refuse(
            "EVALSHA",
            "READONLY You can't write against a read only replica.",
        ),
        Rule::refuse("AUTH", "ERR service is not available"),
    ] {
        let (server, threads) = (Server::start(), 16);
        server.proxy().add(rule);
        let builder = Client::builder(server.proxy().url()).lazy();
        let client = builder
            .credentials(Credentials::user("default", "any"))
            .build()
            .unwrap();
        let started = Instant::now();
        in_parallel(threads, |name| {
            assert_eq!(
                kind(client.mutex(name.to_string()).try_lock_for(secs(2))),
                Unavailable
            );
        });
        let accepted = server.proxy().accepted() as usize;
        let allowed = 2 * threads + started.elapsed().as_millis() as usize / 100;
        assert!(accepted <= allowed, "{accepted} connections");
    }
}

#[test]
fn a_login_that_fails_for_another_reason_is_tried_again_within_the_wait() -> Result<()> {
    let server = Server::start_with(&["--requirepass", "hunter2"]);
    let builder =
        Client::builder(server.proxy().url()).credentials(Credentials::password("hunter2"));
    for rule in [
        Rule::refuse("AUTH", "ERR service is not available for hunter2"),
        Rule::hang_up("AUTH"),
    ] {
        server.proxy().add(rule.times(3));
        let error = error(builder.clone().build());
        assert!(error.kind() == Unavailable && !format!("{error:?}").contains("hunter2"));
        builder
            .clone()
            .lazy()
            .build()?
            .mutex("a")
            .lock()?
            .unlock()?;
    }
    Ok(())
}

#[test]
fn a_database_is_never_done_without() {
    for (rule, expected) in [
        (Rule::refuse("SELECT", "nope"), Unsupported),
        (Rule::refuse("SELECT", "LOADING wait"), Unavailable),
        (Rule::refuse("SELECT", "NOPERM no select"), Denied),
        (Rule::hang_up("SELECT"), Unavailable),
    ] {
        let server = Server::start();
        server.proxy().add(rule);
        let client = Client::builder(server.proxy().url() + "/2")
            .lazy()
            .build()
            .unwrap();
        assert_eq!(kind(client.mutex("a").try_lock()), expected);
        assert_eq!(server.proxy().seen("EVALSHA"), 0);
    }
}

#[test]
fn replica_acks_is_never_done_without() {
    for (rule, expected) in [
        (Rule::refuse("WAIT", "nope"), Unsupported),
        (Rule::hang_up("WAIT"), Unavailable),
    ] {
        let server = Server::start();
        server.proxy().add(rule);
        let client = Client::builder(server.proxy().url())
            .replica_acks(1)
            .build()
            .unwrap();
        assert_eq!(kind(client.mutex("a").try_lock()), expected);
        eventually("the grant to be undone", || !exists(&server, "a"));
    }
}

#[test]
fn a_right_that_is_missing_inside_a_script_is_denied() -> Result<()> {
    let server = Server::start();
    add_user(&server, &documented_acl());
    let client = as_user(Client::builder(server.url())).build()?;
    let guard = client.mutex("held").lock()?;
    add_user(&server, &["-get"]);
    for name in ["free", "held"] {
        let other = as_user(Client::builder(server.url())).build()?;
        assert_eq!(elsewhere(|| kind(other.mutex(name).lock())), Denied);
    }
    assert_eq!(kind(guard.unlock()), Denied);
    Ok(())
}

#[test]
fn a_rival_that_gets_in_during_a_script_is_not_overridden() -> Result<()> {
    for format in FORMATS {
        let server = Server::start();
        let client = proxied(&server, usual);
        server.proxy().add(match format {
            Format::Redisson => Rule::in_scripts(
                "if command == 'HSET' and args[1] == 'a' then
                   redis.call('HSET', 'a', 'mode', 'write', 'rival', 1)
                 end",
            ),
            _ => Rule::rival_before_set_nx("1 rival", PATIENCE),
        });
        assert_eq!(
            kind(client.mutex("a").format(format).try_lock()),
            Busy,
            "{format:?}"
        );
    }
    Ok(())
}

#[test]
fn a_lock_that_expires_during_its_renewal_is_lost_and_not_revived() -> Result<()> {
    for format in FORMATS {
        let server = Server::start();
        let guard = proxied(&server, usual).mutex("a").format(format).lock()?;
        let hook = "if command == 'PEXPIRE' then redis.call('DEL', unpack(KEYS)) end";
        server.proxy().add(Rule::in_scripts(hook));
        assert_eq!(kind(guard.extend_to(secs(60))), Lost, "{format:?}");
        assert!(!exists(&server, "a"));
    }
    Ok(())
}

#[test]
fn the_first_call_after_the_primary_behind_an_endpoint_changed_works() -> Result<()> {
    let server = Server::start();
    let lock = proxied(&server, usual).mutex("a");
    let demoted = "READONLY You can't write against a read only replica.";
    server
        .proxy()
        .add(Rule::refuse("EVALSHA", demoted).times(1));
    lock.try_lock()?.unlock()?;
    // The monitor opens one too, if it looks while none is open.
    assert!((2..=3).contains(&server.proxy().accepted()));
    Ok(())
}

#[test]
fn a_login_is_denied_or_unsupported_in_the_servers_own_words() {
    for (words, expected) in [
        ("ERR Invalid Password", Denied),
        ("ERR invalid credentials", Denied),
        (
            "ERR unknown command 'AUTH', with args: 'password1'",
            Unsupported,
        ),
    ] {
        let server = Server::start();
        server.proxy().add(Rule::refuse("AUTH", words));
        let login = Credentials::password("password1");
        let error = error(
            Client::builder(server.proxy().url())
                .credentials(login)
                .build(),
        );
        assert!(error.kind() == expected && !format!("{error:?}").contains("password1"));
    }
}

#[test]
fn a_rival_that_comes_and_goes_during_a_script_has_the_lesser_token() -> Result<()> {
    const THEIRS: u64 = 9_000_000_000_000_000;
    let server = Server::start();
    let client = proxied(&server, usual);
    server.proxy().add(Rule::in_scripts(&format!(
        "if command == 'SET' and args[3] == 'NX' then redis.call('SET', KEYS[5], '{THEIRS}') end"
    )));
    assert!(client.mutex("a").lock()?.fencing_token() > THEIRS);
    Ok(())
}

#[test]
fn a_large_record_is_read_by_get_or_else_by_script() -> Result<()> {
    let server = Server::start();
    let (client, large) = (proxied(&server, usual), "x".repeat(2 << 20));
    let once = client.once("k", PATIENCE).max_result_size(large.len());
    let run = || once.run(|_| Ok::<_, Error>(&*large));
    assert!(!run()?.replayed && run()?.replayed);
    assert_eq!(server.proxy().seen("GET"), 1);
    server.proxy().add(Rule::raw("GET", b"$-1\r\n"));
    assert!(run()?.replayed);
    Ok(())
}
