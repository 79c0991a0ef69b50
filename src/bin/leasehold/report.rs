//! What `status` and `list` print. Text from the server is escaped before it reaches a terminal.

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::time::Duration;

use leasehold::diagnostics::ONCE;
use leasehold::{Holder, Mode, Waiter};
use serde_json::{Value, json};

use crate::args::Output;
use crate::exit::print;
use crate::schedules::Overview;
use crate::text::{ascii_json, defuse, escape, table, time};

pub struct Report<'a> {
    pub holders: Vec<Holder>,
    pub waiters: Vec<Waiter>,
    /// The key of a run-once record, and how much longer it is kept.
    pub record: Option<(&'a str, Duration)>,
    pub schedule: Overview,
    /// Why no new lock can be taken now, even if the name is free.
    pub hindrance: Option<String>,
}

impl Report<'_> {
    /// `name` is the lock that was asked about, if it was only one.
    pub fn show(&self, output: &Output, name: Option<&str>) -> io::Result<()> {
        if output.json {
            return print([ascii_json(&self.holders_json())]);
        }
        if output.json_full {
            return print([ascii_json(&self.full_json())]);
        }
        print(self.lines(name))
    }

    fn deadlocks(&self) -> BTreeSet<&str> {
        self.waiters.iter().filter_map(Waiter::deadlock).collect()
    }

    fn lines(&self, name: Option<&str>) -> Vec<String> {
        let holders = self.holders.iter().map(|it| {
            let (age, left) = (time(it.age()), time(it.time_left()));
            [
                escape(it.name()),
                mode(it.mode()),
                age,
                left,
                state(it).into(),
                it.to_string(),
            ]
        });
        let mut lines = match name.filter(|_| self.holders.is_empty()) {
            Some(name) => vec![format!("{} is free", escape(name))],
            None => table(["NAME", "MODE", "AGE", "LEFT", "STATE", "HOLDER"], holders),
        };
        if !self.waiters.is_empty() {
            let waiters = self.waiters.iter().map(|it| {
                let (waited, behind) = (time(Some(it.waited())), it.behind().to_string());
                [
                    escape(it.name()),
                    mode(it.mode()),
                    waited,
                    behind,
                    it.to_string(),
                ]
            });
            lines.push(String::new());
            lines.extend(table(
                ["WAITS FOR", "MODE", "WAITED", "BEHIND", "WAITER"],
                waiters,
            ));
        }
        for cycle in self.deadlocks() {
            lines.extend([String::new(), format!("deadlock: {}", defuse(cycle))]);
        }
        lines.extend(self.record.map(|(key, time_left)| {
            let (key, left) = (escape(key), time(Some(time_left)));
            format!("{key} has run once, and its record is kept for {left} more")
        }));
        lines.extend(self.schedule.lines());
        lines.extend(self.hindrance.clone());
        lines
    }

    fn holders_json(&self) -> Value {
        let mut waiting = HashMap::<_, usize>::new();
        for waiter in &self.waiters {
            let count = waiting.entry(waiter.name()).or_default();
            *count = count.saturating_add(waiter.behind()).saturating_add(1);
        }
        let object = |holder: &Holder| {
            json!({
                "name": holder.name(),
                "mode": mode(holder.mode()),
                "state": state(holder),
                "foreign": holder.is_foreign(),
                "host": holder.host(),
                "pid": holder.pid(),
                "thread": holder.thread(),
                "thread_name": holder.thread_name(),
                "request_id": holder.request_id(),
                "label": holder.label(),
                "age_ms": holder.age().map(millis),
                "time_left_ms": holder.time_left().map(millis),
                "waiting": waiting.get(holder.name()).unwrap_or(&0),
            })
        };
        self.holders.iter().map(object).collect()
    }

    fn full_json(&self) -> Value {
        let waiter = |waiter: &Waiter| {
            json!({
                "name": waiter.name(),
                "mode": mode(waiter.mode()),
                "host": waiter.host(),
                "pid": waiter.pid(),
                "thread": waiter.thread(),
                "thread_name": waiter.thread_name(),
                "label": waiter.label(),
                "waited_ms": millis(waiter.waited()),
                "behind": waiter.behind(),
            })
        };
        self.schedule.beside(json!({
            "hindrance": self.hindrance,
            "holders": self.holders_json(),
            "waiters": Value::from_iter(self.waiters.iter().map(waiter)),
            "deadlocks": self.deadlocks(),
            "record": self.record.map(|(key, left)| json!({"key": key, "time_left_ms": millis(left)})),
        }))
    }
}

fn millis(time: Duration) -> u64 {
    time.as_millis() as u64
}

fn mode(mode: Mode) -> String {
    match mode {
        Mode::Permits { count, total } => format!("permits {count}/{total}"),
        other => format!("{other:?}").to_lowercase(),
    }
}

fn state(holder: &Holder) -> &'static str {
    if holder.is_finished() {
        "min-hold"
    } else if holder.name().starts_with(ONCE) {
        "run-once"
    } else {
        "running"
    }
}
