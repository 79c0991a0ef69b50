//! Just enough of Redis's commands for the scripts.

use std::collections::BTreeMap;

use mlua::{IntoLua, Lua, Value};

/// The server's time in milliseconds.
pub const NOW: i64 = 2_000_000_000_000;

/// The lines of a read-write lock, whose scores are times of arrival in microseconds.
const LINES: [&str; 2] = ["queue", "readers"];

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Keys {
    pub lock: Option<String>,
    pub line: BTreeMap<String, String>,
    pub lists: BTreeMap<String, Vec<String>>,
    pub sorted_sets: BTreeMap<String, Vec<(i64, String)>>,
}

fn score(text: &str) -> i64 {
    text.parse::<f64>().unwrap() as i64
}

impl Keys {
    pub fn members(&self, key: &str) -> &[(i64, String)] {
        self.sorted_sets.get(key).map_or(&[], Vec::as_slice)
    }

    pub fn add(&mut self, key: &str, score: i64, member: &str) {
        self.remove(key, &[member]);
        let members = self.sorted_sets.entry(key.into()).or_default();
        members.push((score, member.into()));
        members.sort();
    }

    fn remove(&mut self, key: &str, removed: &[&str]) -> usize {
        let mut members = self.sorted_sets.remove(key).unwrap_or_default();
        let count = (members.extract_if(.., |it| removed.contains(&&*it.1))).count();
        if !members.is_empty() {
            self.sorted_sets.insert(key.into(), members);
        }
        count
    }

    fn score_of(&self, key: &str, member: &str) -> Option<i64> {
        (self.members(key).iter().find(|it| it.1 == member)).map(|it| it.0)
    }

    fn arrivals(&self) -> Vec<i64> {
        let members = LINES.into_iter().flat_map(|line| self.members(line));
        members.map(|(arrival, _)| *arrival).collect()
    }

    /// Only their order matters. The clock is a microsecond past the last.
    pub fn renumber_arrivals(&mut self) {
        let arrivals = self.arrivals();
        let lines = (self.sorted_sets.iter_mut()).filter(|(key, _)| LINES.contains(&key.as_str()));
        for (arrival, _) in lines.flat_map(|(_, members)| members) {
            *arrival = NOW * 1000 + arrivals.iter().filter(|it| **it < *arrival).count() as i64;
        }
    }

    pub fn pop(&mut self, list: &str) -> Option<String> {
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
            key => self.lists.contains_key(key) || self.sorted_sets.contains_key(key),
        }
    }

    pub fn command(&mut self, lua: &Lua, words: &[&str]) -> mlua::Result<Value> {
        let text = |text: Option<&String>| {
            text.map_or(Ok(Value::Boolean(false)), |text| {
                text.as_str().into_lua(lua)
            })
        };
        match *words {
            ["TIME"] => [NOW / 1000, self.arrivals().len() as i64]
                .map(|it| it.to_string())
                .into_lua(lua),
            ["PEXPIRE", ..] => 1.into_lua(lua),
            ["PTTL", "lock"] => 1000.into_lua(lua),
            ["SET" | "GET", "counter", ..] => text(None),
            ["GET", "lock"] => text(self.lock.as_ref()),
            ["SET", "lock", _, "NX", ..] if self.lock.is_some() => text(None),
            ["SET", "lock", value, "NX", ..] => text(Some(self.lock.insert(value.into()))),
            ["DEL", "lock"] => self.lock.take().iter().len().into_lua(lua),
            ["DEL", "holders"] => self
                .sorted_sets
                .remove("holders")
                .iter()
                .len()
                .into_lua(lua),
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
            _ => self.sorted_set_command(lua, words),
        }
    }

    fn sorted_set_command(&mut self, lua: &Lua, words: &[&str]) -> mlua::Result<Value> {
        let (members, options) = match *words {
            ["TYPE", key] => {
                let kind = if self.exists(key) { "zset" } else { "none" };
                return lua.create_table_from([("ok", kind)])?.into_lua(lua);
            }
            ["ZSCORE", key, member] => {
                let score = self.score_of(key, member).map(|it| it.to_string());
                return score.map_or(Ok(Value::Boolean(false)), |it| it.into_lua(lua));
            }
            ["ZREM", key, ref members @ ..] => return self.remove(key, members).into_lua(lua),
            ["ZADD", key, "NX", _, member] if self.score_of(key, member).is_some() => {
                return Ok(Value::Nil);
            }
            ["ZADD", key, "NX", ref pairs @ ..] | ["ZADD", key, ref pairs @ ..] => {
                (pairs.chunks(2)).for_each(|pair| self.add(key, score(pair[0]), pair[1]));
                return Ok(Value::Nil);
            }
            ["ZRANGE", key, "0", "0", ref options @ ..] => {
                (Vec::from_iter(self.members(key).first()), options)
            }
            ["ZRANGE", key, "-1", "-1", ref options @ ..] => {
                (Vec::from_iter(self.members(key).last()), options)
            }
            ["ZRANGEBYSCORE", key, least, most, ref options @ ..] => {
                let most = (most.strip_prefix('(')).map_or_else(|| score(most), |it| score(it) - 1);
                let within =
                    (self.members(key).iter()).filter(|it| (score(least)..=most).contains(&it.0));
                let limit = if options.ends_with(&["LIMIT", "0", "1"]) {
                    1
                } else {
                    usize::MAX
                };
                (within.take(limit).collect(), options)
            }
            _ => panic!("the model has no {words:?}"),
        };
        let fields = 1 + usize::from(options.contains(&"WITHSCORES"));
        let words = |(score, member): &(i64, String)| {
            [member.clone(), score.to_string()].into_iter().take(fields)
        };
        Vec::from_iter(members.into_iter().flat_map(words)).into_lua(lua)
    }
}
