//! Run-once from a task: who runs, and what a dropped future leaves in each of its states.

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use leasehold::{Attempt, Once, OnceFailure};
use pollster::block_on;

use super::*;
use crate::unfinished::{is_mark, job, told, warm};

fn patient(builder: ClientBuilder) -> ClientBuilder {
    builder.request_timeout(PATIENCE * 2)
}

async fn must_not_run(_: Attempt) -> Result<&'static str> {
    panic!("it ran")
}

/// With this lease, only a release frees it within a test.
fn long_job(client: &Client) -> Once {
    job(client).lease(secs(600))
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn three_hundred_callers_that_give_up_are_never_charged() -> Result<()> {
    let server = Server::start();
    let (client, other) = (direct(&server), direct(&server));
    let names = (0..300).map(|key| format!("leasehold:once:{key}"));
    let (charges, running) = (Arc::new(AtomicU32::new(0)), other.multi(names).lock()?);
    let mut callers = tokio::task::JoinSet::new();
    for key in 0..300 {
        let (once, charges) = (client.once(key.to_string(), PATIENCE), Arc::clone(&charges));
        let charge = async move |_| Ok::<_, Error>([charges.fetch_add(1, SeqCst) as u8]);
        callers.spawn(once.run_async(charge));
    }
    await_waiting(&client, 300);
    callers.shutdown().await;
    running.unlock()?;
    within(PATIENCE, || client.shutdown(PATIENCE));
    assert_eq!(charges.load(SeqCst), 0);
    assert!(!server.keys().iter().any(|key| key.contains(":begun:")));
    assert_eq!(lock_keys(&server), [""; 0]);
    Ok(())
}

#[test]
fn a_drop_while_the_mark_is_on_its_way_counts_no_attempt() -> Result<()> {
    for action in [Action::HoldRequest, Action::HoldReply] {
        let server = Server::start();
        let job = long_job(&warm(&server, patient)).at_most_once();
        let (seen, is_seen) = crossbeam_channel::unbounded();
        let is_ours = move |it: &[u8]| is_mark(it) && seen.send(()).is_ok();
        let mark = server.proxy().on(is_ours, action);
        drop_when(job.run_async(must_not_run), || !is_seen.is_empty());
        mark.release();
        assert_eq!(told(&job)?, 0);
    }
    Ok(())
}

#[test]
fn a_drop_in_mid_job_frees_the_lock_and_counts_as_unfinished() -> Result<()> {
    let server = Server::start();
    let (job, (begun, has_begun)) = (long_job(&direct(&server)), crossbeam_channel::unbounded());
    let hangs = async |attempt: Attempt| {
        begun.send(attempt).unwrap();
        pending::<Result<&str>>().await
    };
    drop_when(job.run_async(hangs), || !has_begun.is_empty());
    await_end(&has_begun.recv().unwrap().watch());
    let refusal = error(block_on(job.clone().at_most_once().run_async(must_not_run)));
    assert_eq!(refusal.once_failure(), Some(OnceFailure::Unfinished));
    assert_eq!(told(&job)?, 1);
    Ok(())
}

#[test]
fn a_drop_after_the_job_still_stores_its_result_through_an_outage() -> Result<()> {
    let server = Server::start();
    let (job, (done, is_done)) = (
        long_job(&warm(&server, usual)),
        crossbeam_channel::unbounded(),
    );
    let pays = async |_| {
        let rule = fixture::Rule::refuse("EVALSHA", "LOADING the dataset").times(3);
        server.proxy().add(rule);
        done.send(
            server
                .proxy()
                .on(fixture::contains("paid"), Action::DropRequest),
        )
        .unwrap();
        Ok::<_, Error>("paid")
    };
    drop_when(job.run_async(pays), || !is_done.is_empty());
    let duplicate = long_job(&direct(&server)).run_async(must_not_run);
    assert_eq!(block_on(duplicate)?.value, b"paid");
    Ok(())
}

#[test]
fn a_call_waits_through_an_outage_unless_it_is_timed_or_cancelled() -> Result<()> {
    let server = Server::start();
    server.kill();
    let (job, cancel) = (
        job(&Client::builder(server.url()).lazy().build()?),
        Cancel::new(),
    );
    let timed = job.clone().wait(BRIEF).run_async(must_not_run);
    assert_eq!(within(BRIEF + SLACK, || kind(block_on(timed))), Unavailable);
    let cancelled = begun(job.clone().cancel_on(&cancel).run_async(must_not_run));
    cancel.cancel();
    assert_eq!(within(SLACK, || kind(block_on(cancelled))), Cancelled);
    let patient = begun(job.run_async(async |_| Ok::<_, Error>("paid")));
    server.restart();
    assert!(!block_on(patient)?.replayed);
    Ok(())
}

#[test]
fn timed_calls_keep_their_bound_behind_a_silent_server() {
    let server = Server::start();
    let client = direct(&server);
    server.freeze();
    let call = |key: u32, wait| client.once(key.to_string(), PATIENCE).wait(wait);
    let _ahead =
        Vec::from_iter((0..200).map(|key| begun(call(key, PATIENCE).run_async(must_not_run))));
    within(BRIEF + secs(2) + SLACK, || {
        let timed = call(200, BRIEF).run_async(must_not_run);
        assert_eq!(kind(block_on(timed)), Unavailable);
        block_on(client.ready_async()).unwrap_err();
    });
}

#[cfg(feature = "serde")]
#[tokio::test]
async fn a_handler_that_borrows_can_be_spawned_and_shares_records_with_blocking_code() -> Result<()>
{
    async fn handle(client: &Client, order: &str) -> Result<Vec<String>> {
        let once = job(client).fingerprint_json(order);
        let outcome = once.run_json_async(|attempt| async move {
            tokio::task::yield_now().await;
            attempt.ensure_held().map(|()| vec![order.to_owned()])
        });
        Ok(outcome.await?.value)
    }
    let client = Client::in_memory();
    let its_own = client.clone();
    let handler = tokio::spawn(async move { handle(&its_own, "tea").await });
    assert_eq!(handler.await.unwrap()?, ["tea"]);
    let replay = job(&client).run_json(|_| Ok::<Vec<String>, Error>(vec![]))?;
    assert_eq!(replay.value, ["tea"]);
    fails(handle(&client, "cake").await, Invalid, "different request");
    fails(
        client.once("", PATIENCE).run_async(must_not_run).await,
        Invalid,
        "empty",
    );
    Ok(())
}
