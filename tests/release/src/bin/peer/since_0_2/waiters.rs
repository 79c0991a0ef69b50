//! Threads that wait, and what this build sees of a lock's waiters.

use std::thread;
use std::time::{Duration, Instant};

use leasehold::{Client, Result};
use serde_json::{Value, json};

use super::labels;
use crate::request::Request;

/// Starts `threads` threads that each take the lock and release it at once.
pub fn queue(client: &Client, request: &Request) -> Value {
    for _ in 0..request.number("threads").unwrap() {
        let (client, request) = (client.clone(), Request(request.0.clone()));
        let thread = thread::Builder::new().name(request.text("thread_name").into());
        (thread.spawn(move || labels::hold(&client, &request, drop).unwrap())).unwrap();
    }
    Value::Null
}

pub fn of_lock(client: &Client, request: &Request) -> Result<Value> {
    let waiters = match request.text("kind") {
        "read" | "write" => client.rw_lock(request.text("name")).waiters()?,
        "permits" => request.semaphore(client).waiters()?,
        _ => request.mutex(client).waiters()?,
    };
    Ok(Value::from_iter(waiters.iter().map(|waiter| {
        json!({
            "name": waiter.name(),
            "mode": format!("{:?}", waiter.mode()),
            "host": waiter.host(),
            "pid": waiter.pid(),
            "thread": waiter.thread(),
            "thread_name": waiter.thread_name(),
            "label": waiter.label(),
            "waited_ms": waiter.waited().as_millis() as u64,
            "behind": waiter.behind(),
            "deadlock": waiter.deadlock(),
        })
    })))
}

/// Whether a timed wait ends early when the simulator moves the clock past its deadline.
pub fn is_ended_by_a_skip() -> Result<bool> {
    let (client, wait) = (Client::in_memory(), Duration::from_secs(5));
    let (simulator, lock, started) = (client.simulator()?, client.mutex("a"), Instant::now());
    let _rival = simulator.rival("a")?;
    let waiter = thread::spawn(move || lock.try_lock_for(wait).map(drop));
    while client.stats().waiting == 0 && !waiter.is_finished() {
        thread::yield_now();
    }
    simulator.advance(wait);
    Ok(waiter.join().unwrap().is_err() && started.elapsed() < wait)
}
