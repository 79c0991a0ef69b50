//! A process that answers each line of JSON with another.
//!
//! It is compiled against the working tree and against every release, so it may use only the API
//! of the oldest release, and `serde_json`. What needs a later API is in a `since_` module.

mod holders;
mod locks;
mod names;
mod records;
mod request;
#[cfg(not(release = "0.1.0"))]
mod since_0_2;

use std::{env, io};

use leasehold::{Client, Result};
use serde_json::{Value, json};

use request::{LEASE, PATIENCE, Request};

/// Arguments: the URL, the key prefix, and `poll` or `block`.
fn main() -> Result<()> {
    let [_, url, prefix, waiting] = &Vec::from_iter(env::args())[..] else {
        panic!("give a URL, a key prefix, and `poll` or `block`");
    };
    let mut builder = (Client::builder(url).key_prefix(prefix)).request_timeout(PATIENCE);
    if waiting == "poll" {
        builder = builder.max_waiting_connections(0);
    }
    serve(&builder.build()?);
    Ok(())
}

/// Answers requests until one says `release`. Each hold calls this again, and ends when it returns.
fn serve(client: &Client) {
    while let Some(request) = next_request() {
        let answer = match request.text("op") {
            "release" => return,
            #[cfg(not(release = "0.1.0"))]
            _ if let Some(answer) = since_0_2::answer(client, &request) => answer,
            "take" => locks::hold(client, &request, |token| stay(client, token)).map(Value::from),
            "leave_as" => {
                (request.mutex(client).try_acquire_as(request.text("id"))).and_then(|lease| {
                    let token = lease.fencing_token();
                    lease.leave_to_expire().map(|()| token.into())
                })
            }
            "extend_as" => (request.mutex(client))
                .extend_as(request.text("id"), 10 * LEASE)
                .map(Value::from),
            "release_as" => (request.mutex(client).release_as(request.text("id"))).map(Value::from),
            "force_unlock" => locks::force_unlock(client, &request).map(Value::from),
            "holders" => holders::of_lock(client, &request),
            "list" => client.list("").map(holders::describe),
            "once" => records::run(client, &request),
            "names" => names::all(request.text("value")),
            "has_source" => {
                let error = Client::connect(request.text("url")).unwrap_err();
                Ok(std::error::Error::source(&error).is_some().into())
            }
            other => panic!("no such request: {other}"),
        };
        match answer {
            Ok(value) => say(value),
            Err(error) => {
                let kind = format!("{:?}", error.kind());
                println!("{}", json!({ "error": kind, "text": error.to_string() }));
            }
        }
    }
}

/// Tells the test that a hold has begun, and returns when the test ends it.
fn stay(client: &Client, news: impl Into<Value>) {
    say(news.into());
    serve(client);
}

fn say(value: Value) {
    println!("{}", json!({ "ok": value }));
}

fn next_request() -> Option<Request> {
    let line = io::stdin().lines().next()?.unwrap();
    Some(Request(serde_json::from_str(&line).unwrap()))
}
