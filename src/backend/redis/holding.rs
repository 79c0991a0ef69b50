//! Renewing and releasing, either of which may first have to reclaim.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Instant;

use redis::Value;

use super::calls::{self, Keys, had_key, parse_renewal};
use super::copies::{self, protected};
use super::reclaim::reclaim_lost;
use super::remembered::{Content, Memory, Topic};
use super::store::RedisStore;
use crate::backend::{OnAnswer, Release, Renew, Renewal, Title};
use crate::net::{Reply, Request, Via};
use crate::rt::clock::Moment;
use crate::rt::executor::Lane;
use crate::rt::times::GRACE;
use crate::wire::values::has_side_key;
use crate::{Error, Mode, Result};

impl RedisStore {
    pub(super) fn renew_one(&self, renew: &Renew<'_>) -> Result<Renewal> {
        self.cover(renew.claim, Moment::now() + renew.ttl, renew.deadline)?;
        let (request, is_alone) = (calls::renew(renew), Cell::new(false));
        let note_migration = || {
            is_alone.set(true);
            None
        };
        let reply =
            self.call_or_else(&renew.claim.name, &request, note_migration, renew.deadline)?;
        let mut results = [parse_renewal(reply.value)];
        if is_alone.get() {
            self.renew_lock_copies(vec![(renew, &mut results[0])], Via::Pool, renew.deadline);
        }
        reclaim_lost(
            &self.servers,
            Via::Pool,
            &[*renew],
            &mut results,
            renew.deadline,
        );
        let [result] = results;
        result
    }

    pub(super) fn renew_all(&self, renewals: &[Renew<'_>]) -> Vec<Result<Renewal>> {
        let Some(first) = renewals.first() else {
            return Vec::new();
        };
        let time = first.deadline - Instant::now();
        let send = |extra: Option<(&str, Request<'static>)>| {
            let batch = renewals.iter().map(|renew| {
                (
                    renew.claim.key(),
                    protected(&self.servers, &renew.claim.name, calls::renew(renew)),
                )
            });
            let batch = Vec::from_iter(batch.chain(extra));
            let mut replies = (self.servers).call_batch(Via::Reserved, &batch, first.deadline)?;
            let extra = replies.drain(renewals.len()..).find_map(Result::ok);
            Ok((replies, extra))
        };
        let longest = renewals.iter().map(|renew| renew.ttl).max();
        let end = Moment::now() + longest.unwrap_or_default();
        match self.shard_list.around_renewal(end, first.deadline, send) {
            Ok(replies) => {
                let mut results = Vec::from_iter(replies.into_iter().map(|it| parse_renewal(it?)));
                self.renew_migrating(renewals, &mut results, first.deadline);
                reclaim_lost(
                    &self.servers,
                    Via::Reserved,
                    renewals,
                    &mut results,
                    Instant::now() + time,
                );
                results
            }
            Err(error) => vec![Err(error); renewals.len()],
        }
    }

    /// While a slot migrates, only a script with one key runs. So those locks and their copies are renewed apart.
    fn renew_migrating(
        &self,
        renewals: &[Renew<'_>],
        results: &mut [Result<Renewal>],
        deadline: Instant,
    ) {
        let is_migrating = |it: &Result<_>| {
            it.as_ref()
                .is_err_and(|error| error.message().contains("TRYAGAIN"))
        };
        let mut refused = Vec::from_iter(
            renewals
                .iter()
                .zip(results)
                .filter(|(renew, it)| is_migrating(it) && !has_side_key(renew.claim)),
        );
        let batch = Vec::from_iter(
            refused
                .iter()
                .map(|(it, _)| (it.claim.key(), calls::renew(it))),
        );
        let replies = self.servers.call_batch(Via::Reserved, &batch, deadline);
        for ((_, result), reply) in refused.iter_mut().zip(replies.unwrap_or_default()) {
            **result = reply.and_then(parse_renewal);
        }
        self.renew_lock_copies(refused, Via::Reserved, deadline);
    }

    /// A mutex that was renewed alone could be evicted, so its renewal counts only once its copy has one too.
    fn renew_lock_copies(
        &self,
        mut renewed: Vec<(&Renew<'_>, &mut Result<Renewal>)>,
        via: Via,
        deadline: Instant,
    ) {
        renewed.retain(|(it, result)| {
            it.claim.mode == Mode::Mutex
                && matches!(result, Ok(Renewal::Held))
                && self.servers.evicts()
        });
        let batch = Vec::from_iter(renewed.iter().map(|(it, _)| {
            (
                it.claim.key(),
                calls::renew_copy(it, &copies::lock_copy(&it.claim.name)),
            )
        }));
        let replies = self.servers.call_batch(via, &batch, deadline);
        let replies = replies.unwrap_or_else(|error| vec![Err(error); batch.len()]);
        for ((_, result), reply) in renewed.into_iter().zip(replies) {
            *result = reply.and_then(parse_renewal);
        }
    }

    pub(super) fn give_up(&self, release: &Release<'_>) -> Result<bool> {
        let (claim, deadline) = (release.claim, release.deadline);
        self.remember_hold(release);
        let is_changed = self.has_changed(claim.key(), release.title);
        if !is_changed && self.send_release(release)? {
            return Ok(true);
        }
        let change = |it: Title| {
            self.servers
                .change_since(claim.key(), it.confirmed, Via::Pool, deadline)
        };
        let (title, change) = match (release.title, release.title.map(change)) {
            (Some(title), Some(Ok(Some(change)))) => (title, change),
            (_, Some(Err(error))) if is_changed => return Err(error.in_doubt(false)),
            (_, Some(Ok(None))) if is_changed => return self.send_release(release),
            _ => return Ok(false),
        };
        // Reclaiming first tells a key that the server lost from one that went to someone else. The
        // tombstone then refuses any reclaim that is still on its way (invariant 6).
        let reclaim = calls::reclaim(claim, &title, release.keep, change.began);
        let is_migrating = Cell::new(false);
        let exists = || {
            is_migrating.set(true);
            Some(calls::exists(&claim.name))
        };
        let reclaimed = self.send(&claim.name, &reclaim, exists, deadline)?.value;
        let had_key = self.send_release(&Release {
            in_doubt: true,
            ..*release
        })?;
        // A renewal that reclaimed at the same moment undoes that, and so may have removed the key first.
        Ok(had_key || (!is_migrating.get() && parse_renewal(reclaimed)?.is_held()))
    }

    /// A hold from an earlier life leaves a tombstone even if its key has been found since, as a reclaim
    /// that timed out may still be on its way (invariant 6).
    fn burying<'a>(&self, release: &Release<'a>) -> Release<'a> {
        let is_older = |it: Title| self.servers.has_outlived(release.claim.key(), it.token);
        Release {
            in_doubt: release.in_doubt || release.title.is_some_and(is_older),
            ..*release
        }
    }

    fn send_release(&self, release: &Release<'_>) -> Result<bool> {
        let release = &self.burying(release);
        let (name, is_alone) = (&release.claim.name, Cell::new(false));
        let one_key = || {
            is_alone.set(true);
            Some(calls::release(release, Keys::One))
        };
        let keys = match release.wakes_follower {
            true => Keys::WithFollower,
            false => Keys::All,
        };
        let had_key = had_key(self.call_or_else(
            name,
            &calls::release(release, keys),
            one_key,
            release.deadline,
        )?)?;
        // The lock's copy would bring it back. If this fails too, the copy only lasts out its lease.
        if is_alone.get() && self.servers.evicts() && release.keep.is_zero() {
            let request = calls::release_copy(release.claim, &copies::lock_copy(name));
            let _ = self
                .servers
                .call(name.key(), &request, || None, release.deadline);
        }
        Ok(had_key)
    }

    /// Whether the key's server is known to have changed since the holder last found the key there.
    fn has_changed(&self, key: &str, title: Option<Title>) -> bool {
        title.is_some_and(|title| self.servers.has_changed_since(key, title.confirmed))
    }

    fn remember_hold(&self, release: &Release<'_>) {
        if let Some(title) = release.title.filter(|_| !release.keep.is_zero()) {
            let (now, claim) = (Moment::now(), release.claim);
            let memory = Memory {
                content: Content::Hold(claim.clone(), title),
                until: Some(now + release.keep),
                confirmed: now,
            };
            self.remembered
                .note(&claim.name, Topic::Hold, now, Some(memory));
        }
    }

    pub(super) fn post(self: Arc<Self>, release: &Release<'_>, on_answer: OnAnswer) {
        let unsent =
            || Err(Error::unavailable("its key may have to be reclaimed first").in_doubt(false));
        if self.has_changed(release.claim.key(), release.title) {
            return on_answer(unsent());
        }
        let (store, name) = (Arc::clone(&self), Arc::clone(&release.claim.name));
        let title = release.title;
        self.remember_hold(release);
        let on_reply = move |reply: Result<Reply>| match reply {
            Ok(reply) if reply.value == Value::Int(0) && store.has_changed(name.key(), title) => {
                on_answer(unsent())
            }
            // Waking them takes a request, which this thread must not wait for.
            Ok(mut reply) if calls::has_unwoken(&reply.value) => {
                let servers = Arc::clone(&store.servers);
                let lane = Lane::Ask(servers.server_id(name.key()));
                servers.runtime.executor.spawn(lane, move || {
                    store.wake_unwoken(&name, &mut reply.value, Instant::now() + GRACE);
                    on_answer(had_key(reply));
                });
            }
            reply => on_answer(reply.and_then(had_key)),
        };
        let request = protected(
            &self.servers,
            &release.claim.name,
            calls::release(&self.burying(release), Keys::All),
        );
        self.servers.post(release.claim.key(), request, on_reply);
    }
}
