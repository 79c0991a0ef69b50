//! Run-once attempts that meet a crash or a lost message, and so may store no result.

use fixture::{Child, Cluster, Setup};
use leasehold::{Once, OnceFailure};

use crate::support::process::{is_inside, this_binary};
use crate::support::*;

pub fn job(client: &Client) -> Once {
    client.once("k", secs(600))
}

/// Runs the job, and gives the count that it was told.
pub fn told(job: &Once) -> Result<u8> {
    let outcome = job.run(|guard| Ok::<_, Error>([guard.unfinished_attempts() as u8]))?;
    Ok(outcome.value[0])
}

/// The write of a first attempt's mark.
pub fn is_mark(request: &[u8]) -> bool {
    fixture::contains("\0\0\0\0\x01\r\n")(request)
}

/// A client behind the proxy, whose server has the scripts of run-once.
pub fn warm(server: &Server, settings: impl FnOnce(ClientBuilder) -> ClientBuilder) -> Client {
    let client = proxied(server, settings);
    told(&client.once("warm-up", ms(1))).unwrap();
    client
}

#[test]
fn a_process_that_dies_in_its_job_leaves_word_that_it_began() -> Result<()> {
    if is_inside() {
        // The window is long over by the time that the lease is.
        let job = Client::connect(std::env::var("REDIS_URL").unwrap())?.once("k", ms(1));
        job.lease(SHORT).run(|_| -> Result<&str> {
            println!("charged");
            loop {
                std::thread::park();
            }
        })?;
    }
    let server = Server::start();
    let mut command = this_binary(std::thread::current().name().unwrap());
    let child = Child::spawn(command.env("REDIS_URL", server.url()));
    while !child.line().ends_with("charged") {}
    child.kill();

    let job = job(&direct(&server));
    let refusal = error(told(&job.clone().at_most_once()));
    assert_eq!(refusal.once_failure(), Some(OnceFailure::Unfinished));
    assert_eq!(told(&job)?, 1);
    assert!(!server.keys().iter().any(|key| key.contains(":begun:")));
    Ok(())
}

#[test]
fn a_mark_whose_request_or_reply_is_lost_counts_once() -> Result<()> {
    for action in [Action::DropRequest, Action::DropReply] {
        let server = Server::start();
        let job = job(&warm(&server, usual)).at_most_once();
        let mark = server.proxy().on(is_mark, action);
        assert_eq!(told(&job)?, 0);
        mark.wait();
    }
    Ok(())
}

#[test]
fn work_that_cannot_be_marked_does_not_begin_and_does_not_count() -> Result<()> {
    let server = Server::start();
    let client = warm(&server, |builder| builder.outage_timeout(Duration::ZERO));
    let job = job(&client).at_most_once();
    server.proxy().on(is_mark, Action::DropReply);
    let outcome = job.run(|_| -> Result<&str> { panic!("it ran") });
    assert_eq!(kind(outcome), Unavailable);
    assert_eq!(told(&job)?, 0);
    Ok(())
}

#[test]
#[ignore = "slow: run scripts/test --all"]
fn a_mark_is_seen_while_its_slot_migrates() -> Result<()> {
    let cluster = Cluster::launch(&Setup {
        failure_timeout: PATIENCE,
        proxied: true,
        ..Setup::default()
    });
    let (key, builder) = ("leasehold:once:k", Client::builder(cluster.url()));
    let job = job(&builder.request_timeout(PATIENCE).build()?);
    error(job.run(|_| Err::<&str, _>(Error::new(Denied, ""))));

    // The migration begins between the grant and the holder's read.
    let proxy = cluster.primary_of(key).proxy();
    let grant = proxy.on(wire::acquire, Action::HoldReply);
    let duplicate = task(move || told(&job.at_most_once()));
    grant.wait();
    let _migration = cluster.begin_migration(key);
    grant.release();
    let refusal = error(duplicate.join());
    assert_eq!(refusal.once_failure(), Some(OnceFailure::Unfinished));
    Ok(())
}
