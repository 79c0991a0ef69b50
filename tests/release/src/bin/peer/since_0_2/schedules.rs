//! Scheduled runs, and their records.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use leasehold::{Client, Error, ErrorKind, Result, Schedule};
use serde_json::{Value, json};

use crate::request::{LEASE, Request};
use crate::stay;

fn schedule(client: &Client, request: &Request) -> Schedule {
    let schedule = client.schedule(request.text("name")).lease(LEASE);
    let schedule = (schedule.retries(request.number("retries").unwrap_or(0)))
        .label(request.0["label"].as_str().unwrap_or_default());
    match request.0["every_ms"].as_u64() {
        Some(length) => schedule.every(Duration::from_millis(length)),
        None => schedule.cron(request.text("cron"), request.text("zone")),
    }
}

fn millis(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).unwrap().as_millis() as u64
}

/// Answers with null if no run is due. Otherwise it answers with the period, and the job lasts until
/// it is released. The job then fails if the request says `fails`.
pub fn run_if_due(client: &Client, request: &Request) -> Result<Value> {
    let outcome = schedule(client, request).run_if_due(|period, guard| {
        let run = json!({
            "start_ms": millis(period.start()),
            "end_ms": millis(period.end()),
            "attempt": period.attempt(),
            "skipped": period.skipped(),
            "token": guard.fencing_token(),
        });
        stay(client, run);
        match request.0["fails"].as_bool() {
            Some(true) => Err(Error::new(ErrorKind::Cancelled, "the job gave up")),
            _ => Ok(()),
        }
    });
    match outcome {
        Err(error) if error.kind() != ErrorKind::Cancelled => Err(error),
        _ => Ok(Value::Null),
    }
}

pub fn last_run(client: &Client, request: &Request) -> Result<Value> {
    let last = client.schedule(request.text("name")).last_run()?;
    Ok(json!(last.map(|run| json!({
        "state": format!("{:?}", run.state()),
        "start_ms": millis(run.period_start()),
        "started_ms": millis(run.started()),
        "took_ms": run.duration().map(|took| took.as_millis() as u64),
        "attempt": run.attempt(),
        "skipped": run.skipped(),
        "host": run.runner().host(),
        "pid": run.runner().pid(),
        "thread": run.runner().thread(),
        "thread_name": run.runner().thread_name(),
        "label": run.runner().label(),
    }))))
}

/// Triggers a new schedule at `from` on a simulated clock, and then as each period ends. Gives the
/// starts of the first `runs` periods, in minutes after `from`, or stops at one that has no run.
pub fn simulate(request: &Request) -> Result<Value> {
    let client = Client::in_memory();
    let (schedule, simulator) = (schedule(&client, request), client.simulator()?);
    let from = request.0["from"].as_u64().unwrap();
    let (mut next, mut ahead) = (UNIX_EPOCH + Duration::from_secs(from), Duration::ZERO);
    let mut starts = Vec::new();
    for _ in 0..request.number("runs").unwrap() {
        let jump = next.duration_since(SystemTime::now() + ahead).unwrap() + Duration::from_secs(1);
        simulator.advance(jump);
        ahead += jump;
        let Some(period) = schedule.run_if_due(|period, _| Result::Ok(period.clone()))? else {
            break;
        };
        starts.push((millis(period.start()) as i64 / 1000 - from as i64) / 60);
        next = period.end();
    }
    Ok(starts.into())
}
