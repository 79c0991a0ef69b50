//! A server that runs the real scripts of the mutex and the read-write lock. Its clock stands still, and
//! the model says when something expires.

mod keys;

use std::cell::RefCell;
use std::mem::{Discriminant, discriminant};
use std::sync::Arc;

use mlua::{Function, Lua, Value, Variadic};
use rustc_hash::FxHashMap;

use keys::{Keys, NOW};

macro_rules! lua {
    ($($name:literal),+) => {
        concat!($(include_str!(concat!("../../../../src/wire/lua/", $name, ".lua"))),+)
    };
}

/// Text to replace in the scripts, to show that the model notices.
pub type Sabotage = Option<(&'static str, &'static str)>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Mode {
    Mutex,
    Read,
    Write,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Claim {
    pub process: usize,
    pub attempt: usize,
    pub mode: Mode,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Call {
    Acquire(&'static str),
    Renew,
    Release { bury: bool },
}

/// A renewal is `Granted` or `Gone`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Answer {
    Granted,
    Busy,
    Gone,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Server {
    keys: Arc<Keys>,
    sabotage: Sabotage,
}

type Memo<K, V> = RefCell<FxHashMap<K, V>>;

thread_local! {
    static LUA: Lua = Lua::new();
    static COMPILED: Memo<(Mode, Discriminant<Call>, Sabotage), Function> = RefCell::default();
    static ANSWERS: Memo<(Server, Claim, Call), (Arc<Keys>, Answer)> = RefCell::default();
}

impl Mode {
    pub fn excludes(self, other: Self) -> bool {
        (self, other) != (Self::Read, Self::Read)
    }
}

impl Claim {
    /// It is also the name of the claim's private list.
    fn id(self) -> String {
        format!("cc{}{}", self.process, self.attempt)
    }
}

/// The process and attempt of the claim whose id is in the text.
fn claim_in(text: &str) -> Option<(usize, usize)> {
    let mut digits = text.split_once("cc")?.1.chars().map(|it| it.to_digit(10));
    Some((digits.next()?? as usize, digits.next()?? as usize))
}

impl Server {
    pub fn new(sabotage: Sabotage) -> Self {
        let keys = Arc::default();
        Self { keys, sabotage }
    }

    pub fn run(&mut self, claim: Claim, call: Call) -> Answer {
        let answer;
        (self.keys, answer) = ANSWERS.with_borrow_mut(|answers| {
            let entry = answers.entry((self.clone(), claim, call));
            (entry.or_insert_with(|| self.evaluate(claim, call).unwrap())).clone()
        });
        answer
    }

    /// What the claim's BLPOP does when the server looks at it.
    pub fn pop_for(&mut self, claim: Claim) -> bool {
        let is_own = |list: &&String| claim_in(list) == Some((claim.process, claim.attempt));
        let lists = || self.keys.lists.keys();
        let list = (lists().find(is_own).or(lists().find(|it| *it == "signal"))).cloned();
        list.and_then(|list| Arc::make_mut(&mut self.keys).pop(&list))
            .is_some()
    }

    /// Whether any claim holds the lock, or has a ticket for it.
    pub fn is_taken(&self) -> bool {
        let mut members = ["holders", "tickets"]
            .into_iter()
            .flat_map(|it| self.keys.members(it));
        self.keys.lock.is_some() || members.any(|(expiry, _)| *expiry >= NOW)
    }

    /// Ends a hold of the process, if it has one, and says of which attempt.
    pub fn expire_hold(&mut self, process: usize) -> Option<usize> {
        let attempt = |text: &str| claim_in(text).filter(|it| it.0 == process).map(|it| it.1);
        if let Some(attempt) = self.keys.lock.as_deref().and_then(attempt) {
            Arc::make_mut(&mut self.keys).lock = None;
            return Some(attempt);
        }
        let holders = self.keys.members("holders").iter();
        let (_, holder) = holders
            .filter(|it| it.0 >= NOW)
            .find(|it| attempt(&it.1).is_some())?
            .clone();
        Arc::make_mut(&mut self.keys).add("holders", NOW - 1, &holder);
        attempt(&holder)
    }

    /// Lets the marks run out that nobody refreshes: those of a hand-over, and the tickets of the dead.
    pub fn expire_marks(&mut self, is_dead: impl Fn(usize) -> bool) {
        let keys = Arc::make_mut(&mut self.keys);
        (keys.line).retain(|mark, _| mark != "handover" && mark != "reserved");
        for (_, waiter) in keys.members("tickets").to_vec() {
            if claim_in(&waiter).is_some_and(|(process, _)| is_dead(process)) {
                keys.add("tickets", NOW - 1, &waiter);
            }
        }
    }

    /// Lets the whole line and the baton run out, as they do if every waiter is slow.
    pub fn expire_line(&mut self) {
        let keys = Arc::make_mut(&mut self.keys);
        keys.line.clear();
        keys.lists.remove("signal");
        keys.sorted_sets.retain(|key, _| key == "holders");
    }

    /// Drops the private lists that no request will read again, so that the checker sees fewer states.
    pub fn without_lists_of(&self, is_over: impl Fn(usize, usize) -> bool) -> Self {
        let is_spent = |list: &String| claim_in(list).is_some_and(|it| is_over(it.0, it.1));
        let mut server = self.clone();
        if self.keys.lists.keys().any(is_spent) {
            (Arc::make_mut(&mut server.keys).lists).retain(|list, _| !is_spent(list));
        }
        server
    }

    fn evaluate(&self, claim: Claim, call: Call) -> mlua::Result<(Arc<Keys>, Answer)> {
        let (source, names, arguments) = script(claim, call);
        let (from, to) = self.sabotage.unwrap_or_default();
        let (lua, mut keys) = (LUA.with(Lua::clone), Keys::clone(&self.keys));
        let compile = || {
            lua.load(source.concat().replace(from, to))
                .into_function()
                .unwrap()
        };
        let which = (claim.mode, discriminant(&call), self.sabotage);
        let script =
            COMPILED.with_borrow_mut(|all| all.entry(which).or_insert_with(compile).clone());
        lua.globals().set("KEYS", names)?;
        lua.globals().set("ARGV", arguments)?;
        let reply: Value = lua.scope(|scope| {
            let call = scope.create_function_mut(|lua, words: Variadic<String>| {
                keys.command(lua, &words.iter().map(String::as_str).collect::<Vec<_>>())
            })?;
            let redis = lua.create_table_from([("call", &call), ("pcall", &call)])?;
            lua.globals().set("redis", redis)?;
            script.call(())
        })?;
        let word = reply.as_table().map(|reply| reply.get::<String>(1));
        let answer = match word.transpose()?.as_deref() {
            None if reply.as_i64() == Some(0) => Answer::Gone,
            None => Answer::Granted,
            Some("busy") => Answer::Busy,
            Some("gone") => Answer::Gone,
            Some(word) => panic!("the model has no reply {word:?}"),
        };
        keys.renumber_arrivals();
        Ok((Arc::new(keys), answer))
    }
}

/// A script, its keys and its arguments, as `src/wire/scripts.rs` and `src/backend/redis/calls.rs` make them.
fn script(claim: Claim, call: Call) -> ([&'static str; 3], Vec<String>, Vec<String>) {
    // The watcher admits waiters as nobody.
    let id = &*if call == Call::Acquire("admit") {
        "0".into()
    } else {
        claim.id()
    };
    let (stamp, member) = (format!("leasehold/1 id={id} since="), format!("1 id={id}"));
    let kind = if claim.mode == Mode::Read {
        "read"
    } else {
        "write"
    };
    let (shortcut, body, arguments) = match (claim.mode, call) {
        (Mode::Mutex, Call::Acquire(role)) => (
            lua!("shortcut/acquire"),
            lua!("mutex/acquire"),
            vec![id, &stamp, "", "1000", role, "150"],
        ),
        (Mode::Mutex, Call::Renew) => ("", lua!("mutex/renew"), vec![id, "1000"]),
        (Mode::Mutex, Call::Release { bury }) => (
            lua!("shortcut/release"),
            lua!("mutex/release"),
            if bury {
                vec![id, "0", "0", "1", "0"]
            } else {
                vec![id]
            },
        ),
        (_, Call::Acquire(role)) => (
            "",
            lua!("shared/acquire"),
            vec![&*member, kind, "2000", role],
        ),
        (_, Call::Renew) => ("", lua!("shared/renew"), vec![&*member, kind, "2000"]),
        (_, Call::Release { bury }) => (
            "",
            lua!("shared/release"),
            vec![&*member, kind, "0", if bury { "1" } else { "0" }],
        ),
    };
    let (common, keys) = match claim.mode {
        Mode::Mutex => (
            lua!("common", "format/string", "mutex/common"),
            vec!["lock", "line", "signal", id, "counter"],
        ),
        _ => (
            lua!("common", "shared/common"),
            vec!["holders", "queue", "readers", "tickets", id, "counter"],
        ),
    };
    let owned = |words: Vec<&str>| words.into_iter().map(String::from).collect();
    ([shortcut, common, body], owned(keys), owned(arguments))
}
