//! The board in Redis: each lock's list of waiters, and each waiting thread's note.

use std::time::{Duration, Instant};

use redis::{FromRedisValue, Value, cmd, from_redis_value_ref};

use super::calls::{Keys, millis};
use super::store::RedisStore;
use crate::backend::board::{Blockers, Board, Entry, MOST_LISTED};
use crate::base::Name;
use crate::net::{ReplySize, Request, unexpected};
use crate::wire::keys::HelperKeys;
use crate::wire::scripts;
use crate::wire::stamp::{ClaimId, NoteId, Stamp};
use crate::{Mode, Result};

/// A call of `lua/waiters.lua` that reads the list, unless more arguments are added.
fn list_call(lock: &Name, keys: Keys) -> Request<'static> {
    let lock_key = (keys == Keys::All).then(|| lock.key());
    let mut request = Request::script(&scripts::WAITERS, 1 + lock_key.iter().len());
    let command = request.command.arg(lock_key);
    command
        .arg(HelperKeys::of(lock).named("waiters"))
        .arg(MOST_LISTED);
    request
}

fn read_call(lock: &Name, keys: Keys) -> Request<'static> {
    list_call(lock, keys).expecting(ReplySize::Listing)
}

fn parse<T: FromRedisValue>(reply: &Value) -> Result<T> {
    from_redis_value_ref(reply).map_err(|_| unexpected(reply))
}

fn parse_entries(reply: &Value) -> Result<Vec<Entry>> {
    let entry = |(text, waited, ttl)| Entry {
        text,
        waited: Duration::from_millis(waited),
        ttl: Duration::from_millis(ttl),
    };
    Ok(parse::<Vec<_>>(reply)?.into_iter().map(entry).collect())
}

fn note_key(near: &Name, id: NoteId) -> String {
    HelperKeys::of(&near.beside(&id.to_string()))
        .named("note")
        .into()
}

impl RedisStore {
    /// Like [`Board::entries`] for many locks, with a pipeline for each server.
    #[cfg(feature = "cli")]
    pub(crate) fn entries_of_each(
        &self,
        locks: &[std::sync::Arc<Name>],
    ) -> Result<Vec<Vec<Entry>>> {
        let deadline = || Instant::now() + self.servers.timeout;
        let server = |index: &usize| self.servers.server_id(locks[*index].key());
        let (mut order, mut found) = (
            Vec::from_iter(0..locks.len()),
            vec![Vec::new(); locks.len()],
        );
        order.sort_by_cached_key(server);
        for chunk in (order.chunk_by(|a, b| server(a) == server(b))).flat_map(|it| it.chunks(200)) {
            let call = |index: &usize| (locks[*index].key(), read_call(&locks[*index], Keys::All));
            let batch = Vec::from_iter(chunk.iter().map(call));
            let replies = (self.servers).call_batch(crate::net::Via::Pool, &batch, deadline())?;
            for (&index, reply) in chunk.iter().zip(replies) {
                found[index] = match reply {
                    Ok(reply) => parse_entries(&reply)?,
                    Err(_) => self.entries(&locks[index], deadline())?,
                };
            }
        }
        Ok(found)
    }
}

impl Board for RedisStore {
    fn set_entry(
        &self,
        lock: &Name,
        id: ClaimId,
        entry: Option<&Entry>,
        deadline: Instant,
    ) -> Result<()> {
        let change = |keys| {
            let mut request = list_call(lock, keys);
            let fields = entry.map(|it| (&it.text, millis(it.waited), millis(it.ttl)));
            request.command.arg(id.as_str()).arg(fields);
            request
        };
        let one_key = || Some(change(Keys::One));
        (self.call_or_else(lock, &change(Keys::All), one_key, deadline)).map(drop)
    }

    fn entries(&self, lock: &Name, deadline: Instant) -> Result<Vec<Entry>> {
        let one_key = || Some(read_call(lock, Keys::One));
        let reply = self.call_or_else(lock, &read_call(lock, Keys::All), one_key, deadline)?;
        parse_entries(&reply.value)
    }

    fn write_note(
        &self,
        near: &Name,
        id: NoteId,
        note: &str,
        ttl: Duration,
        deadline: Instant,
    ) -> Result<()> {
        let key = note_key(near, id);
        let set = cmd("SET")
            .arg(&key)
            .arg(note)
            .arg("PX")
            .arg(millis(ttl))
            .take();
        let request = Request::plain(set);
        (self.servers.call(&key, &request, || None, deadline)).map(drop)
    }

    fn read_note(&self, near: &Name, id: NoteId, deadline: Instant) -> Result<Option<String>> {
        let key = note_key(near, id);
        let request = Request::plain(cmd("GET").arg(&key).take());
        parse(&self.servers.call(&key, &request, || None, deadline)?.value)
    }

    fn note_lane(&self, near: &Name, id: NoteId) -> u64 {
        self.servers.lane(&note_key(near, id))
    }

    fn blockers(&self, lock: &Name, mode: Mode, deadline: Instant) -> Result<Blockers> {
        let contents = self.lock_contents(lock, deadline)?;
        let (mut writers, mut has_queued_reader) = (None, false);
        if mode == Mode::Read && (contents.holders.first()).is_some_and(|it| it.mode == mode) {
            let (mut request, mut keys) = (
                Request::script(&scripts::WRITERS_AHEAD, 3),
                HelperKeys::of(lock),
            );
            let command = request.command.arg(lock.key()).arg(keys.named("queue-rw"));
            command.arg(keys.named("readers-rw"));
            let reply = self.call(lock, &request, deadline)?;
            let tickets: Vec<String>;
            (has_queued_reader, tickets) = parse(&reply.value)?;
            writers = Some(Vec::from_iter(
                tickets.iter().filter_map(|it| Stamp::find(it)),
            ));
        }
        let holders = contents
            .holders
            .into_iter()
            .filter_map(|it| it.stamp)
            .collect();
        Ok(Blockers {
            now: contents.now,
            holders,
            writers,
            has_queued_reader,
        })
    }
}
