//! A server whose clock steps. The proxy shifts what scripts and INFO see of it.

use fixture::{Action, Rule};

use super::*;

const STEP: i64 = 120;

pub fn shift_clock(server: &Server, seconds: i64) {
    let hook = format!(
        "if command == 'TIME' then local time = redis.call('TIME') return {{tostring(time[1] + {seconds}), time[2]}} end"
    );
    server.proxy().add(Rule::in_scripts(&hook));
    server.proxy().add(Rule::edit("INFO", move |reply| {
        if let redis::Value::BulkString(text) = reply {
            let shift = |line: &str| match line.strip_prefix("server_time_usec:") {
                Some(micros) => format!(
                    "server_time_usec:{}",
                    micros.parse::<i64>().unwrap() + seconds * 1_000_000
                ),
                None => line.into(),
            };
            *text = Vec::from_iter(String::from_utf8_lossy(text).split("\r\n").map(shift))
                .join("\r\n")
                .into();
        }
    }));
}

/// A step forward also ends the lock `a`, as it would end any lease.
fn step(server: &Server, seconds: i64) {
    shift_clock(server, seconds);
    if seconds > 0 {
        server.query::<()>(&["DEL", "a"]);
    }
}

#[test]
fn a_rival_that_knew_the_server_gives_its_grant_back_after_a_step_forward() -> Result<()> {
    let server = Server::start();
    let cut_off = fixture::Proxy::start(server.port());
    let holder = rival(&Client::connect(cut_off.url())?.mutex("a").lease(LEASE));
    let lock = proxied(&server, usual).mutex("a").lease(LEASE);
    cut_off.refuse();
    step(&server, STEP);
    fails(lock.try_lock(), Unavailable, HELD_BACK);
    assert!(!rival_of(&holder, &lock).join()?);
    Ok(())
}

#[test]
fn a_step_forward_shows_in_a_token_if_info_has_no_time() -> Result<()> {
    let server = Server::start();
    (server.proxy()).add(Rule::info_field("server_time_usec", None));
    let lock = proxied(&server, usual).mutex("a").lease(secs(600));
    step(&server, STEP);
    fails(lock.try_lock(), Unavailable, HELD_BACK);
    Ok(())
}

#[test]
fn a_holder_reclaims_its_lock_after_a_step_forward() -> Result<()> {
    let server = Server::start();
    let client = proxied(&server, usual);
    let guard = client.mutex("a").lease(LEASE).lock()?;
    step(&server, STEP);
    await_reclaims(&client, 1);
    fails(client.mutex("b").try_lock(), Unavailable, HELD_BACK);
    guard.unlock()
}

#[test]
fn tokens_rise_after_a_step_back_even_if_the_counter_is_gone() -> Result<()> {
    let server = Server::start();
    let client = proxied(&server, usual);
    let tokens = || {
        Result::Ok([
            client.mutex("a").lock()?.fencing_token(),
            client.rw_lock("b").write()?.fencing_token(),
        ])
    };
    let before = tokens()?;
    step(&server, -STEP);
    server.query::<()>(&["FLUSHALL"]);
    let after = tokens()?;
    assert!(
        after.iter().all(|token| *token > before[1]),
        "{before:?} {after:?}"
    );
    // The counter has been raised, so a client that knew nothing is covered too.
    assert!(rival(&proxied(&server, usual).mutex("a")).fencing_token() > after[0]);
    Ok(())
}

#[test]
fn a_grant_that_lapses_before_its_token_is_raised_leaves_the_next_holder_alone() -> Result<()> {
    let server = Server::start();
    let patient = |builder: ClientBuilder| builder.request_timeout(PATIENCE);
    let [slow, next] = [(); 2].map(|()| proxied(&server, patient).mutex("a"));
    slow.lock()?.unlock().and(next.lock()?.unlock())?;
    step(&server, -STEP);
    server.query::<()>(&["FLUSHALL"]);
    let is_raise = |it: &[u8]| wire::acquire(it) && it.ends_with(b"$1\r\n0\r\n");
    let raise = server.proxy().on(is_raise, Action::HoldRequest);
    let attempt = task(move || slow.try_lock().map(drop));
    raise.wait();
    server.query::<()>(&["DEL", "a"]);
    let guard = next.lock()?;
    raise.release();
    assert!(attempt.join().is_err());
    guard.unlock()
}
