use std::thread::{self, JoinHandle};

use fixture::{Action, PATIENCE, contains, eventually};
use redis::{Value, cmd};

use super::*;
use crate::net::{Endpoint, ReplySize, Server, Servers, Settings};
use crate::rt::Runtime;

/// A client of one server, whose senders a test can hold up.
struct Rig {
    process: fixture::Server,
    server: Arc<Server>,
}

type Task = JoinHandle<Result<Reply>>;

impl Rig {
    /// Every sender that a near server gets is blocked until [`Self::open`].
    fn blocked(pool_size: u32) -> Self {
        let process = fixture::Server::start();
        let (endpoint, runtime) = (
            Endpoint::parse(&process.proxy().url()),
            Runtime::start(None),
        );
        let settings = Settings {
            pool_size,
            ..Settings::default()
        };
        let servers = Servers::new(endpoint.unwrap(), settings, PATIENCE, &runtime.unwrap());
        let server = servers
            .unwrap()
            .primaries(Instant::now() + PATIENCE)
            .unwrap()
            .remove(0);
        server.combiner.state.lock().round_trip = Some(Duration::ZERO);
        let (rig, count) = (Self { process, server }, pool_size.min(FEWEST_SENDERS));
        (0..count).for_each(|_| drop(rig.send(&["BLPOP", "gate", "0"], Instant::now() + PATIENCE)));
        eventually("the senders to block", || {
            rig.process.blocked_clients() == count as usize
        });
        rig
    }

    fn open(&self) {
        self.process.query::<()>(&["RPUSH", "gate", "1"]);
    }

    fn send(&self, words: &[&str], deadline: Instant) -> Task {
        let (server, request) = (Arc::clone(&self.server), plain(words));
        thread::spawn(move || server.submit_one(&request, deadline))
    }

    /// Returns once the request has queued.
    fn queue(&self, words: &[&str], deadline: Instant) -> Task {
        let queued = || self.server.combiner.state.lock().queue.len();
        let (before, task) = (queued(), self.send(words, deadline));
        eventually("a request to queue", || {
            queued() > before || task.is_finished()
        });
        task
    }
}

fn plain(words: &[&str]) -> Request<'static> {
    Request::plain(cmd(words[0]).arg(&words[1..]).take())
}

fn value(task: Task) -> Value {
    task.join().unwrap().unwrap().value
}

fn error(task: Task) -> Error {
    task.join().unwrap().err().unwrap()
}

#[test]
fn queued_requests_share_one_round_trip_and_each_gets_its_own_reply() {
    let (rig, deadline) = (Rig::blocked(1), Instant::now() + PATIENCE);
    // The second has the latest deadline, and so sends.
    let tasks = [("1", 0), ("20", 2), ("many", 0), ("300", 1)].map(|(number, later)| {
        rig.queue(
            &["INCRBY", number, number],
            deadline + Duration::from_secs(later),
        )
    });
    let before = rig.process.proxy().requests();
    rig.open();
    let [a, b, wrong, c] = tasks.map(value);
    assert_eq!([a, b, c], [1, 20, 300].map(Value::Int));
    assert!(matches!(wrong, Value::ServerError(_)));
    assert_eq!(rig.process.proxy().requests() - before, 1);
}

#[test]
fn a_request_that_runs_out_of_time_in_the_queue_is_never_sent() {
    let rig = Rig::blocked(1);
    let patient = rig.queue(&["INCR", "a"], Instant::now() + PATIENCE);
    let hasty = rig.send(&["INCR", "a"], Instant::now() + Duration::from_millis(50));
    assert!(!error(hasty).is_in_doubt());
    rig.open();
    assert_eq!(value(patient), Value::Int(1));
    assert_eq!(rig.process.query::<u32>(&["GET", "a"]), 1);
}

#[test]
fn a_deadline_that_passes_in_flight_fails_only_its_own_request() {
    let rig = Rig::blocked(1);
    let soon = Instant::now() + Duration::from_secs(2);
    let replies = rig.process.proxy().on(contains("ECHO"), Action::HoldReply);
    let hasty = rig.queue(&["ECHO", "a"], soon);
    let patient = rig.queue(&["ECHO", "b"], soon + WIDEST_SPREAD);
    rig.open();
    assert!(error(hasty).is_in_doubt());
    replies.release();
    let reply = patient.join().unwrap().unwrap();
    assert!(reply.value == Value::BulkString(b"b".into()) && !reply.in_doubt);
}

#[test]
fn deadlines_that_are_far_apart_do_not_share_a_pipeline() {
    let (rig, deadline) = (Rig::blocked(1), Instant::now() + PATIENCE);
    let tasks = [deadline, deadline + WIDEST_SPREAD * 2].map(|it| rig.queue(&["PING"], it));
    let before = rig.process.proxy().requests();
    rig.open();
    assert_eq!(tasks.map(value).len(), 2);
    assert_eq!(rig.process.proxy().requests() - before, 2);
}

#[test]
fn a_pipeline_that_is_cut_puts_every_request_in_doubt() {
    let (rig, deadline) = (Rig::blocked(1), Instant::now() + PATIENCE);
    let cut = rig
        .process
        .proxy()
        .on(contains("SET"), Action::CutWithinRequest);
    let tasks = ["a", "b", "c"].map(|key| rig.queue(&["SET", key, "1"], deadline));
    rig.open();
    for reply in tasks.map(|task| task.join().unwrap().unwrap()) {
        assert!(cut.has_fired() && reply.in_doubt && reply.value == Value::Okay);
    }
}

#[test]
fn stalled_senders_hold_up_neither_a_caller_nor_a_posted_request() {
    let rig = Rig::blocked(FEWEST_SENDERS + 1);
    let deadline = Instant::now() + PATIENCE / 2;
    assert_eq!(value(rig.send(&["INCR", "a"], deadline)), Value::Int(1));
    let (send, replies) = crossbeam_channel::bounded(1);
    let receipt = Receipt::new(move |reply| drop(send.send(reply)));
    rig.server.post(plain(&["INCR", "a"]), receipt);
    assert_eq!(
        replies.recv_deadline(deadline).unwrap().unwrap(),
        Value::Int(2)
    );
}

#[test]
fn only_a_large_request_or_reply_travels_alone() {
    let large = vec![0; 1 << 20];
    assert!(plain(&["PING"]).replicated().can_share());
    let listing = plain(&["KEYS", "*"]).expecting(ReplySize::Listing);
    let record = Request::plain(cmd("ECHO")).ending_with(&large);
    assert!(![listing, record].iter().any(Request::can_share));
}

#[test]
fn slow_requests_that_travel_alone_leave_a_connection_for_the_others() {
    let rig = Rig::blocked(2);
    (0..2).for_each(|_| rig.open());
    eventually("the senders to end", || {
        rig.server.combiner.state.lock().senders == 0
    });
    let (started, all_started) = crossbeam_channel::unbounded();
    for _ in 0..4 {
        let (server, started) = (Arc::clone(&rig.server), started.clone());
        thread::spawn(move || {
            let request = plain(&["BLPOP", "never", "0"]).expecting(ReplySize::Listing);
            started.send(()).unwrap();
            server
                .submit_one(&request, Instant::now() + PATIENCE)
                .map(drop)
        });
    }
    assert_eq!(all_started.iter().take(4).count(), 4);
    eventually("one to block", || rig.process.blocked_clients() > 0);
    assert_eq!(
        value(rig.send(&["INCR", "a"], Instant::now() + PATIENCE / 2)),
        Value::Int(1)
    );
}

#[test]
fn a_sender_with_little_time_does_not_carry_a_posted_request() {
    let rig = Rig::blocked(1);
    let (send, replies) = crossbeam_channel::bounded(1);
    let held = rig.process.proxy().on(contains("INCR"), Action::HoldReply);
    let receipt = Receipt::new(move |reply| drop(send.send(reply)));
    rig.server.post(plain(&["INCR", "a"]), receipt);
    let hasty = rig.queue(
        &["BLPOP", "never", "0"],
        Instant::now() + Duration::from_secs(1),
    );
    rig.open();
    error(hasty);
    held.release();
    // It is either answered, or handed back as one that was never sent.
    let outcome = replies.recv_timeout(PATIENCE).unwrap();
    assert!(!outcome.is_err_and(|error| error.is_in_doubt()));
}
