//! Holds that have a label, and may have limits.

use leasehold::{Client, Result};
use serde_json::{Value, json};

use crate::locks::{under_guard, under_lease, under_once};
use crate::request::{LEASE, Request};

/// Gives a lock the request's `label`, and its `min_hold` and `max_hold` if it asks for them.
macro_rules! with_settings {
    ($lock:expr, $request:expr) => {{
        let mut lock = $lock.lease(LEASE).label($request.text("label"));
        if $request.0["min_hold"] == true {
            lock = lock.min_hold(LEASE);
        }
        if $request.0["max_hold"] == true {
            lock = lock.max_hold(2 * LEASE);
        }
        lock
    }};
}

/// Waits for the lock, runs `work` with its token, and releases it. The wait has a deadline only
/// for a mutex whose request says `bounded`.
pub fn hold(client: &Client, request: &Request, work: impl FnOnce(u64)) -> Result<()> {
    let name = request.text("name");
    let mutex = || with_settings!(request.mutex(client), request);
    let rw_lock = with_settings!(client.rw_lock(name), request);
    match request.text("kind") {
        "mutex" if request.0["bounded"] == true => under_guard(mutex().try_lock_for(LEASE)?, work),
        "mutex" => under_guard(mutex().lock()?, work),
        "read" => under_guard(rw_lock.read()?, work),
        "write" => under_guard(rw_lock.write()?, work),
        "permits" => {
            let semaphore = with_settings!(request.semaphore(client), request);
            under_lease(semaphore.acquire()?, work)
        }
        "once" => {
            let once = client.once(name, LEASE).lease(LEASE);
            under_once(&once.label(request.text("label")), work)
        }
        other => panic!("no such kind: {other}"),
    }
}

pub fn of_holders(client: &Client, request: &Request) -> Result<Value> {
    let name = request.text("name");
    let holders = match request.text("kind") {
        "read" | "write" => client.rw_lock(name).holders()?,
        "permits" => request.semaphore(client).holders()?,
        "once" => Vec::from_iter(client.once(name, LEASE).holder()?),
        _ => Vec::from_iter(request.mutex(client).holder()?),
    };
    Ok(Value::from_iter(holders.iter().map(
        |holder| json!({ "label": holder.label(), "finished": holder.is_finished() }),
    )))
}
