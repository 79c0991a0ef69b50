//! Two counters for each name, on a server that gets no faults. One checks fencing tokens.

use std::collections::HashMap;

use fixture::Server;
use fixture::redis::{self, Connection, Script};

use crate::history::Event;

pub struct Resource {
    connection: Connection,
    script: Script,
}

impl Resource {
    pub fn connect(url: &str) -> Self {
        Self {
            connection: redis::Client::open(url).unwrap().get_connection().unwrap(),
            script: Script::new(include_str!("resource.lua")),
        }
    }

    /// Reads both counters, runs `meanwhile`, and writes each back plus one.
    pub fn increment(&mut self, name: &str, token: u64, meanwhile: impl FnOnce()) {
        let mut call = self.script.key(name);
        let read: (u64, u64) = call.arg(token).invoke(&mut self.connection).unwrap();
        meanwhile();
        let _: (u64, u64) = call.arg(read).invoke(&mut self.connection).unwrap();
    }
}

pub fn audit(server: &Server) -> Event {
    let (mut fenced, mut unfenced) = (0, 0);
    for name in server.keys() {
        let fields: HashMap<String, u64> = server.query(&["HGETALL", &name]);
        let field = |name| fields.get(name).copied().unwrap_or(0);
        fenced += field("fenced writes").abs_diff(field("fenced"));
        unfenced += field("unfenced writes").abs_diff(field("unfenced"));
    }
    Event::LostUpdates { fenced, unfenced }
}
