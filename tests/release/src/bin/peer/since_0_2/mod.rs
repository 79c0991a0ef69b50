//! The requests that need the API of 0.2.0.

mod elections;
mod futures;
mod labels;
mod schedules;
mod waiters;

use leasehold::{Client, Result};
use serde_json::{Value, json};

use crate::request::{LEASE, Request};
use crate::stay;

/// `None` if the request is not one of these.
pub fn answer(client: &Client, request: &Request) -> Option<Result<Value>> {
    let once = || client.once(request.text("name"), LEASE);
    let work = |token| stay(client, token);
    Some(match request.text("op") {
        "take" if request.0["async"] == true => {
            futures::hold(client, request, work).map(Value::from)
        }
        "take" if request.0["label"].is_string() => {
            labels::hold(client, request, work).map(Value::from)
        }
        "labels" => labels::of_holders(client, request),
        "queue" => Ok(waiters::queue(client, request)),
        "waiters" => waiters::of_lock(client, request),
        "run_if_due" => schedules::run_if_due(client, request),
        "last_run" => schedules::last_run(client, request),
        "calendar" => schedules::simulate(request),
        "skip_wait" => waiters::is_ended_by_a_skip().map(Value::from),
        "lead" => elections::lead(client, request).map(Value::from),
        "leader" => elections::leader(client, request),
        "follow" => elections::follow(client, request),
        "peek" => once().peek().map(|result| json!(result)),
        "forget" => once().forget().map(Value::from),
        _ => return None,
    })
}
