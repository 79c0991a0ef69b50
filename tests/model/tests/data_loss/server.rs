//! Just enough of Redis to run the real scripts of an uncontended mutex and the marker, with expiry.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::mem::{Discriminant, discriminant};
use std::sync::Mutex;

use mlua::{Function, IntoLua, Lua, Value, Variadic};
use rustc_hash::FxHashMap;

use crate::net::TICK;

macro_rules! lua {
    ($($file:literal)*) => {
        concat!($(include_str!(concat!("../../../../src/wire/lua/", $file, ".lua"))),*)
    };
}

const MARKER: &str = lua!("common" "marker");
const ACQUIRE: &str =
    lua!("shortcut/acquire" "common" "format/string" "mutex/common" "mutex/acquire");
const RENEW: &str = lua!("common" "format/string" "mutex/common" "mutex/renew");
const RECLAIM: &str = lua!("common" "format/string" "mutex/common" "reclaiming" "mutex/reclaim");
const RELEASE: &str =
    lua!("shortcut/release" "common" "format/string" "mutex/common" "mutex/release");

/// The server's time at tick zero, in ms.
const EPOCH: i64 = 1_800_000_000_000;

/// Text to replace in the scripts, to show that the model notices.
pub type Sabotage = Option<(&'static str, &'static str)>;

/// Names one content of the server. The default is an empty one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Data(usize);

/// Times to live are in ticks, and other times in microseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Call {
    Marker { life: u8, age: u8, has_news: bool },
    Acquire { ttl: u8 },
    Renew { ttl: u8 },
    Reclaim { ttl: u8, token: i64, began: i64 },
    Release { bury: bool },
}

/// The numbers in a reply, or zeros if it is *busy*.
pub type Reply = [i64; 3];

/// Each key's items, and when it expires. A string is one item.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct Keys(BTreeMap<String, (Vec<String>, i64)>);

pub struct Server {
    sabotage: Sabotage,
    memory: Mutex<Memory>,
}

#[derive(Default)]
struct Memory {
    contents: Vec<Keys>,
    names: FxHashMap<Keys, Data>,
    answers: FxHashMap<(Data, i8, usize, Call), (Data, Reply)>,
}

thread_local! {
    /// Each check runs on a thread of its own, and compiles each script once.
    static LUA: Lua = Lua::new();
    static COMPILED: RefCell<FxHashMap<Discriminant<Call>, Function>> = RefCell::default();
}

pub fn millis(ticks: impl Into<i64>) -> i64 {
    ticks.into() * TICK.as_millis() as i64
}

impl Server {
    pub fn new(sabotage: Sabotage) -> Self {
        let mut memory = Memory::default();
        memory.name(Keys::default());
        let memory = Mutex::new(memory);
        Self { sabotage, memory }
    }

    /// Runs a client's script while the server's clock shows this tick.
    pub fn run(&self, data: &mut Data, clock: i8, client: usize, call: Call) -> Reply {
        let (memory, question) = (
            &mut *self.memory.lock().unwrap(),
            (*data, clock, client, call),
        );
        if !memory.answers.contains_key(&question) {
            let mut keys = memory.contents[data.0].clone();
            let now = EPOCH + millis(clock);
            keys.0.retain(|_, (_, expiry)| *expiry > now);
            let reply = keys.evaluate(now, client, call, self.sabotage).unwrap();
            let after = memory.name(keys);
            memory.answers.insert(question, (after, reply));
        }
        let reply;
        (*data, reply) = memory.answers[&question];
        reply
    }

    pub fn is_locked_by(&self, data: Data, clock: i8, client: usize) -> bool {
        let memory = self.memory.lock().unwrap();
        (memory.contents[data.0].0.get("lock")).is_some_and(|(value, expiry)| {
            *expiry > EPOCH + millis(clock) && value[0].contains(&format!("claim-{client}"))
        })
    }

    pub fn has_marker(&self, data: Data) -> bool {
        self.memory.lock().unwrap().contents[data.0]
            .0
            .contains_key("marker")
    }
}

impl Memory {
    fn name(&mut self, keys: Keys) -> Data {
        *self.names.entry(keys).or_insert_with_key(|keys| {
            self.contents.push(keys.clone());
            Data(self.contents.len() - 1)
        })
    }
}

impl Keys {
    fn evaluate(
        &mut self,
        now: i64,
        client: usize,
        call: Call,
        sabotage: Sabotage,
    ) -> mlua::Result<Reply> {
        let id = &*format!("claim-{client}");
        let stamp = format!("{id}|leasehold/1 id={id} since=|");
        let (script, arguments) = match call {
            Call::Marker {
                life,
                age,
                has_news,
            } => {
                let news = if has_news { "restart" } else { "" };
                (MARKER, format!("life-{life}|{}|0|{news}", millis(age)))
            }
            Call::Acquire { ttl } => (ACQUIRE, format!("{stamp}|{}|try", millis(ttl))),
            Call::Renew { ttl } => (RENEW, format!("{id}|{}", millis(ttl))),
            Call::Reclaim { ttl, token, began } => (
                RECLAIM,
                format!("{stamp}|{}|{token}|{token}|{began}", millis(ttl)),
            ),
            Call::Release { bury: true } => (RELEASE, format!("{id}|0|0|1|0")),
            Call::Release { bury: false } => (RELEASE, id.into()),
        };
        let keys = match call {
            Call::Marker { .. } => vec!["marker"],
            _ => vec!["lock", "line", "signal", id, "counter"],
        };
        let (lua, (from, to)) = (LUA.with(Lua::clone), sabotage.unwrap_or_default());
        let script = COMPILED.with_borrow_mut(|all| {
            let compile = || lua.load(script.replace(from, to)).into_function().unwrap();
            all.entry(discriminant(&call))
                .or_insert_with(compile)
                .clone()
        });
        lua.globals().set("KEYS", keys)?;
        (lua.globals()).set("ARGV", Vec::from_iter(arguments.split('|')))?;
        let reply: Value = lua.scope(|scope| {
            let call = scope.create_function_mut(|lua, words: Variadic<String>| {
                self.command(lua, now, &Vec::from_iter(words.iter().map(String::as_str)))
            })?;
            let redis = lua.create_table_from([("call", &call), ("pcall", &call)])?;
            lua.globals().set("redis", redis)?;
            script.call(())
        })?;
        let Value::Table(items) = reply else {
            return Ok([lua.convert(reply)?, 0, 0]);
        };
        Ok(match &*items.get::<String>(1)? {
            "busy" => [0; 3],
            "ahead" => [items.get(2)?, 0, 0],
            _ => [items.get(1)?, items.get(2)?, items.get(3)?],
        })
    }

    fn command(&mut self, lua: &Lua, now: i64, words: &[&str]) -> mlua::Result<Value> {
        let (keys, none) = (&mut self.0, Ok(Value::Boolean(false)));
        let after = |ttl: &str| now + ttl.parse::<i64>().unwrap();
        match *words {
            ["TIME"] => [now / 1000, now % 1000 * 1000]
                .map(|it| it.to_string())
                .into_lua(lua),
            ["GET" | "LINDEX", key, ..] => keys
                .get(key)
                .map_or(none, |it| it.0[0].as_str().into_lua(lua)),
            ["SET", key, _, "NX", ..] if keys.contains_key(key) => none,
            ["SET", key, value, .., "PX", ttl] => {
                keys.insert(key.into(), (vec![value.into()], after(ttl)));
                "OK".into_lua(lua)
            }
            ["RPUSH", key, ref items @ ..] => {
                let (list, _) = keys.entry(key.into()).or_insert((Vec::new(), i64::MAX));
                list.extend(items.iter().map(ToString::to_string));
                list.len().into_lua(lua)
            }
            ["PEXPIRE", key, ttl] => {
                let found = keys.get_mut(key).map(|it| it.1 = after(ttl));
                found.iter().len().into_lua(lua)
            }
            ["PTTL", key] => keys.get(key).map_or(-2, |it| it.1 - now).into_lua(lua),
            ["DEL", key] => keys.remove(key).iter().len().into_lua(lua),
            ["EXISTS", ref all @ ..] => all
                .iter()
                .filter(|it| keys.contains_key(**it))
                .count()
                .into_lua(lua),
            // Nobody waits in the server's line.
            ["LPOP", "signal"] | ["HGET" | "HDEL", "line", ..] => none,
            ["HMGET", "line", ref fields @ ..] => vec![false; fields.len()].into_lua(lua),
            _ => panic!("the model has no {words:?}"),
        }
    }
}
