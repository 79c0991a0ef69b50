//! Putting [remembered](super::remembered) records back on a server that may have lost them.
//!
//! That happens only after a change of server, or a `forget` would be undone.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use super::calls::{millis, parse_flag};
use super::copies::protected;
use super::remembered::{Content, Memory, Topic};
use super::store::RedisStore;
use crate::backend::{Release, Title};
use crate::base::Name;
use crate::net::{Request, Servers, Via};
use crate::rt::clock::Moment;
use crate::rt::executor::Lane;
use crate::rt::wakers;
use crate::wire::keys::HelperKeys;
use crate::wire::{Claim, scripts};
use crate::{Error, Result};

const TRY_EVERY: Duration = Duration::from_millis(100);

const PIPELINE: usize = 250;

/// For this long after a change of server, a holder may still be about to reclaim its lock.
const RECLAIMING_FOR: Duration = Duration::from_secs(120);

fn call(name: &Name, part: &str, value: &[u8], until: Option<Moment>) -> Request<'static> {
    let mut helpers = HelperKeys::of(name);
    let record = (part == "begun").then(|| helpers.named("record").to_owned());
    let mut request = Request::script(&scripts::PUT_BACK, 2 + record.iter().len());
    let ttl = until.map_or(0, |until| millis(until.left()).max(1));
    (request.command.arg(name.key()).arg(helpers.named(part)))
        .arg(record)
        .arg((value, ttl, part));
    request
}

impl RedisStore {
    /// Checks the settings. Nothing is sent.
    pub(crate) fn start(
        servers: Servers,
        prefix: Arc<str>,
        poll_every: Option<Duration>,
    ) -> Result<Arc<Self>> {
        let store = Arc::new(Self::new(servers, prefix, poll_every)?);
        let (is_due, weak) = (Arc::clone(&store.remembered.is_due), Arc::downgrade(&store));
        let its_own = Arc::clone(&is_due);
        store
            .servers
            .on_change(wakers::calling(move || its_own.store(true, SeqCst)));
        store.servers.runtime.timer.every(TRY_EVERY, move || {
            if let Some(store) = weak.upgrade().filter(|_| is_due.swap(false, SeqCst)) {
                let (its_own, runtime) = (Arc::clone(&is_due), Arc::clone(&store.servers.runtime));
                let run = move || _ = its_own.fetch_or(!store.put_all_back(), SeqCst);
                runtime.executor.spawn(Lane::PutBack, run);
            }
        });
        Ok(store)
    }

    /// Remembers what a request has found or left, unless something was noted after `sent`. Its reply
    /// may have been read only after the rest had been put back.
    pub(super) fn remember(
        &self,
        name: &Arc<Name>,
        topic: Topic,
        sent: Moment,
        memory: Option<Memory>,
    ) {
        let confirmed = memory.as_ref().map(|it| it.confirmed);
        self.remembered.note(name, topic, sent, memory);
        if confirmed.is_some_and(|at| self.servers.has_changed_since(name.key(), at)) {
            self.remembered.is_due.store(true, SeqCst);
        }
    }

    /// Says whether nothing is left to try again.
    fn put_all_back(&self) -> bool {
        let (servers, mut lost) = (&self.servers, self.remembered.all());
        lost.retain(|(name, _, it)| servers.has_changed_since(name.key(), it.confirmed));
        let server = |(name, ..): &(Arc<Name>, _, _)| servers.server_id(name.key());
        lost.sort_by_cached_key(server);
        let mut is_done = true;
        for chunk in lost
            .chunk_by(|a, b| server(a) == server(b))
            .flat_map(|it| it.chunks(PIPELINE))
        {
            let (sent, deadline) = (Moment::now(), Instant::now() + servers.timeout);
            let texts = chunk
                .iter()
                .filter_map(|(name, topic, it)| match &it.content {
                    Content::Text(part, value) => Some((
                        (
                            name.key(),
                            protected(servers, name, call(name, part, value, it.until)),
                        ),
                        (name, topic, it),
                    )),
                    Content::Hold(..) => None,
                });
            let (batch, memories): (Vec<_>, Vec<_>) = texts.unzip();
            let replies = servers
                .call_batch(Via::Pool, &batch, deadline)
                .unwrap_or_default();
            for ((name, topic, it), _) in memories
                .into_iter()
                .zip(replies)
                .filter(|(_, it)| it.is_ok())
            {
                self.confirm(name, *topic, it, sent);
            }
            // This finds only the holds, and whatever has failed.
            let rest = |(name, topic, _): &(_, _, _)| self.put_back_if_lost(name, *topic, deadline);
            is_done &= !chunk
                .iter()
                .map(rest)
                .any(|it| it.is_err_and(|error| error.is_unavailable()));
        }
        is_done
    }

    fn confirm(&self, name: &Arc<Name>, topic: Topic, memory: &Memory, confirmed: Moment) {
        if self
            .remembered
            .get(name, topic)
            .is_some_and(|it| it.confirmed == memory.confirmed)
        {
            (self.remembered).note(
                name,
                topic,
                confirmed,
                Some(Memory {
                    confirmed,
                    ..memory.clone()
                }),
            );
        }
    }

    pub(super) fn put_back_if_lost(
        &self,
        name: &Arc<Name>,
        topic: Topic,
        deadline: Instant,
    ) -> Result<()> {
        let is_lost = |it: &Memory| self.servers.has_changed_since(name.key(), it.confirmed);
        let (sent, Some(memory)) = (
            Moment::now(),
            self.remembered.get(name, topic).filter(is_lost),
        ) else {
            return Ok(());
        };
        match &memory.content {
            Content::Text(part, value) => {
                drop(self.call(name, &call(name, part, value, memory.until), deadline)?)
            }
            Content::Hold(claim, title) => {
                let (until, confirmed) = (memory.until.unwrap_or(sent), memory.confirmed);
                let title = Some(Title {
                    until,
                    confirmed,
                    ..*title
                });
                let outcome = self.give_up(&Release {
                    title,
                    ..Release::new(claim, until.left(), deadline)
                });
                // The release has noted the hold afresh, whether or not it worked.
                if let Err(error) = outcome {
                    self.remembered
                        .note(name, topic, Moment::now(), Some(memory));
                    return Err(error);
                }
            }
        }
        self.confirm(name, topic, &memory, sent);
        Ok(())
    }

    /// Runs `read` once what is remembered is back on the server. Also gives when it was sent.
    pub(super) fn with_memories<T>(
        &self,
        name: &Arc<Name>,
        topics: &[Topic],
        deadline: Instant,
        read: impl Fn() -> Result<T>,
    ) -> Result<(T, Moment)> {
        loop {
            let began = Moment::now();
            topics
                .iter()
                .try_for_each(|it| self.put_back_if_lost(name, *it, deadline))?;
            let (sent, found) = (Moment::now(), read()?);
            // It may have been this very read that found the server changed.
            let remembers = topics
                .iter()
                .any(|it| self.remembered.get(name, *it).is_some());
            if !(remembers && self.servers.has_changed_since(name.key(), began)) {
                return Ok((found, sent));
            }
        }
    }

    /// Sends a write that needs the claim's lock, and says whether it was made. If the server may have lost
    /// that lock, a refusal is *unavailable*, so that the write is tried again once it has been reclaimed.
    pub(super) fn write_as_holder(
        &self,
        claim: &Claim,
        request: &Request,
        deadline: Instant,
    ) -> Result<bool> {
        let is_made = match self.call(&claim.name, request, deadline)?.value {
            redis::Value::Nil => return Ok(false),
            reply => parse_flag(reply)?,
        };
        if !is_made
            && self
                .servers
                .has_replaced_within(claim.key(), RECLAIMING_FOR)
        {
            return Err(Error::unavailable("the server has lost the lock's key"));
        }
        Ok(is_made)
    }
}
