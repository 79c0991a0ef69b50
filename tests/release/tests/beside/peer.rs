//! Driving the `peer` program of either build.

use std::process::Command;

use fixture::{Child, Server};
use serde_json::{Value, json};

use crate::builds::{BOTH_WAYS, Build};

pub const KEY_PREFIX: &str = "app:";

pub struct Peer {
    pub process: Child,
}

/// Runs `check` with the released peer first, and then with the current one first.
pub fn both_ways(check: impl Fn(&Server, &Peer, &Peer)) {
    for (first, second) in BOTH_WAYS {
        println!("{first:?} first, {second:?} second");
        let server = Server::start();
        let [first, second] = [first, second].map(|build| Peer::start(build, &server));
        check(&server, &first, &second);
    }
}

/// `base`, with the fields of `more` added or replaced.
pub fn with(base: &Value, more: Value) -> Value {
    let mut merged = base.as_object().unwrap().clone();
    merged.extend(more.as_object().unwrap().clone());
    merged.into()
}

impl Peer {
    pub fn start(build: Build, server: &Server) -> Self {
        Self::start_at(build, &server.url())
    }

    pub fn start_at(build: Build, url: &str) -> Self {
        Self::launch(build, url, "block")
    }

    pub fn start_polling(build: Build, server: &Server) -> Self {
        Self::launch(build, &server.url(), "poll")
    }

    fn launch(build: Build, url: &str, waiting: &str) -> Self {
        let mut command = Command::new(build.program("peer"));
        let process = Child::spawn(command.args([url, KEY_PREFIX, waiting]));
        Self { process }
    }

    /// Returns at once.
    pub fn send(&self, op: &str, fields: &Value) {
        let request = with(fields, json!({ "op": op }));
        println!("to {}: {request}", self.process.id());
        self.process.send(&request.to_string());
    }

    /// Its next answer, which has `ok`, or else `error` and `text`.
    #[track_caller]
    pub fn answer(&self) -> Value {
        serde_json::from_str(&self.process.line()).unwrap()
    }

    #[track_caller]
    pub fn success(&self) -> Value {
        let answer = self.answer();
        assert!(answer.get("ok").is_some(), "{answer}");
        answer["ok"].clone()
    }

    #[track_caller]
    pub fn ask(&self, op: &str, fields: &Value) -> Value {
        self.send(op, fields);
        self.success()
    }

    #[track_caller]
    pub fn fails(&self, op: &str, fields: &Value, kind: &str) {
        self.send(op, fields);
        let answer = self.answer();
        assert_eq!(answer["error"], kind, "{op} {fields} gave {answer}");
    }

    /// Tries once, and gives the token.
    #[track_caller]
    pub fn take(&self, lock: &Value) -> u64 {
        self.send("take", lock);
        self.token()
    }

    /// Returns at once. [`token`](Self::token) waits for the outcome.
    pub fn wait_for(&self, lock: &Value) {
        self.send("take", &with(lock, json!({ "wait": true })));
    }

    #[track_caller]
    pub fn token(&self) -> u64 {
        self.success().as_u64().unwrap()
    }

    /// Ends its latest hold.
    #[track_caller]
    pub fn release(&self) {
        self.ask("release", &json!({}));
    }
}
