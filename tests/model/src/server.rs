//! Just enough of Redis to run the mutex's scripts. Its clock stands still, and the model says when
//! something expires.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};

use mlua::{IntoLua, Lua, Value, Variadic};

const COMMON: &str = concat!(
    include_str!("../../../src/wire/lua/common.lua"),
    include_str!("../../../src/wire/lua/format/string.lua"),
    include_str!("../../../src/wire/lua/mutex/common.lua"),
);
const ACQUIRE: [&str; 3] = [
    include_str!("../../../src/wire/lua/shortcut/acquire.lua"),
    COMMON,
    include_str!("../../../src/wire/lua/mutex/acquire.lua"),
];
const RELEASE: [&str; 3] = [
    include_str!("../../../src/wire/lua/shortcut/release.lua"),
    COMMON,
    include_str!("../../../src/wire/lua/mutex/release.lua"),
];

/// Text to replace in the scripts, to show that the model notices.
pub type Sabotage = Option<(&'static str, &'static str)>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Keys {
    pub lock: Option<String>,
    pub line: BTreeMap<String, String>,
    lists: BTreeMap<String, Vec<String>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Call {
    Acquire(&'static str),
    Release { bury: bool },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Answer {
    Granted,
    Busy,
    Gone,
}

type Question = (Keys, usize, Call, Sabotage);

thread_local! {
    static ANSWERS: RefCell<HashMap<Question, (Keys, Answer)>> = RefCell::default();
}

impl Keys {
    pub fn run(&mut self, claim: usize, call: Call, sabotage: Sabotage) -> Answer {
        let answer;
        (*self, answer) = ANSWERS.with_borrow_mut(|answers| {
            let entry = answers.entry((self.clone(), claim, call, sabotage));
            entry
                .or_insert_with_key(|question| evaluate(question).unwrap())
                .clone()
        });
        answer
    }

    /// What the claim's BLPOP does when the server looks at it.
    pub fn pop_for(&mut self, claim: usize) -> bool {
        self.pop(&format!("claim-{claim}"))
            .or_else(|| self.pop("signal"))
            .is_some()
    }

    /// Lets the marks and the baton run out, as they do if nobody refreshes them.
    pub fn forget_line(&mut self) {
        self.line.clear();
        self.lists.remove("signal");
    }

    fn pop(&mut self, list: &str) -> Option<String> {
        let mut items = self.lists.remove(list)?;
        let first = items.remove(0);
        if !items.is_empty() {
            self.lists.insert(list.into(), items);
        }
        Some(first)
    }

    fn exists(&self, key: &str) -> bool {
        match key {
            "lock" => self.lock.is_some(),
            "line" => !self.line.is_empty(),
            list => self.lists.contains_key(list),
        }
    }

    fn command(&mut self, lua: &Lua, words: &[&str]) -> mlua::Result<Value> {
        let text = |text: Option<&String>| {
            text.map_or(Ok(Value::Boolean(false)), |text| {
                text.as_str().into_lua(lua)
            })
        };
        match *words {
            ["TIME"] => ["1", "0"].into_lua(lua),
            ["PEXPIRE", ..] => 1.into_lua(lua),
            ["PTTL", "lock"] => 1000.into_lua(lua),
            ["SET" | "GET", "counter", ..] => text(None),
            ["GET", "lock"] => text(self.lock.as_ref()),
            ["SET", "lock", _, "NX", ..] if self.lock.is_some() => text(None),
            ["SET", "lock", value, "NX", ..] => text(Some(self.lock.insert(value.into()))),
            ["DEL", "lock"] => self.lock.take().iter().len().into_lua(lua),
            ["DEL", list] => self.lists.remove(list).iter().len().into_lua(lua),
            ["EXISTS", ref keys @ ..] => keys
                .iter()
                .filter(|key| self.exists(key))
                .count()
                .into_lua(lua),
            ["LLEN", list] => self.lists.get(list).map_or(0, Vec::len).into_lua(lua),
            ["LINDEX", list, "0"] => text(self.lists.get(list).map(|items| &items[0])),
            ["LPOP", list] => text(self.pop(list).as_ref()),
            ["RPUSH", list, ref items @ ..] => {
                let list = self.lists.entry(list.into()).or_default();
                list.extend(items.iter().map(ToString::to_string));
                list.len().into_lua(lua)
            }
            ["HGET", "line", field] => text(self.line.get(field)),
            ["HMGET", "line", ref fields @ ..] => {
                let values = fields.iter().map(|field| text(self.line.get(*field)));
                values.collect::<mlua::Result<Vec<_>>>()?.into_lua(lua)
            }
            ["HSET", "line", ref pairs @ ..] => {
                self.line
                    .extend(pairs.chunks(2).map(|pair| (pair[0].into(), pair[1].into())));
                Ok(Value::Nil)
            }
            ["HDEL", "line", ref fields @ ..] => fields
                .iter()
                .filter_map(|field| self.line.remove(*field))
                .count()
                .into_lua(lua),
            _ => panic!("the model has no {words:?}"),
        }
    }
}

fn evaluate((keys, claim, call, sabotage): &Question) -> mlua::Result<(Keys, Answer)> {
    let id = &*format!("claim-{claim}");
    let stamp = &*format!("leasehold/1 id={id} since=");
    let (script, arguments) = match *call {
        Call::Acquire(role) => (ACQUIRE, vec![id, stamp, "", "1000", role, "150"]),
        Call::Release { bury: true } => (RELEASE, vec![id, "0", "0", "1", "0"]),
        Call::Release { bury: false } => (RELEASE, vec![id]),
    };
    let (from, to) = sabotage.unwrap_or_default();
    let source = script.concat().replace(from, to);

    let (lua, mut keys) = (Lua::new(), keys.clone());
    lua.globals()
        .set("KEYS", ["lock", "line", "signal", id, "counter"])?;
    lua.globals().set("ARGV", arguments)?;
    let reply: Value = lua.scope(|scope| {
        let call = scope.create_function_mut(|lua, words: Variadic<String>| {
            keys.command(lua, &words.iter().map(String::as_str).collect::<Vec<_>>())
        })?;
        lua.globals().set(
            "redis",
            lua.create_table_from([("call", &call), ("pcall", &call)])?,
        )?;
        lua.load(source).eval()
    })?;
    let answer = match reply
        .as_table()
        .map(|reply| reply.get::<String>(1))
        .transpose()?
    {
        None => Answer::Granted,
        Some(word) if word == "busy" => Answer::Busy,
        Some(word) if word == "gone" => Answer::Gone,
        Some(word) => panic!("the model has no reply {word:?}"),
    };
    Ok((keys, answer))
}
