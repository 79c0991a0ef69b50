//! Leading, and watching who leads.

use leasehold::{Cancel, Client, Leader, Result};
use serde_json::{Value, json};

use crate::request::{LEASE, PATIENCE, Request};
use crate::{say, stay};

/// Campaigns for one term.
pub fn lead(client: &Client, request: &Request) -> Result<()> {
    let (election, stop) = (client.election(request.text("name")), Cancel::new());
    let election = election.value(request.text("value")).lease(LEASE);
    election.cancel_on(&stop).run(|term| {
        stay(client, term.fencing_token());
        assert!(term.is_leader());
        stop.cancel();
    })
}

pub fn leader(client: &Client, request: &Request) -> Result<Value> {
    let leader = client.election(request.text("name")).leader()?;
    Ok(describe(leader.as_ref()))
}

/// Answers twice: with the leader, and then with the next one.
pub fn follow(client: &Client, request: &Request) -> Result<Value> {
    let election = client.election(request.text("name"));
    let known = election.leader()?;
    say(describe(known.as_ref()));
    let mut next = election.wait_for_change(known.as_ref(), PATIENCE)?;
    if next.is_none() {
        next = election.wait_for_change(None, PATIENCE)?;
    }
    Ok(describe(next.as_ref()))
}

fn describe(leader: Option<&Leader>) -> Value {
    json!(leader.map(|it| json!({ "value": it.value(), "pid": it.holder().pid() })))
}
