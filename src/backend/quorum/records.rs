//! Run-once records and schedules on a majority.
//!
//! Each is a [`Record`] with a version, and the newest that a majority of voters has is the true one. A
//! reader first makes sure that a majority has what it returns. A holder's versions begin with its token, and
//! its read makes each member *promise* to take no older write. So an earlier holder's write either is seen by
//! that read, or never reaches a majority. This is one round of Paxos, with the token as its ballot.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::poll::Poll;
use super::presence::Job;
use super::store::Quorum;
use crate::Result;
use crate::backend::ledger::{Ledger, Part, position};
use crate::backend::redis::{Record, Version};
use crate::backend::{Backend, Renew};
use crate::base::Name;
use crate::rt::clock::Moment;
use crate::rt::executor::Lane;
use crate::wire::Claim;

const JOB: &str = "job";
const PARTS: [&str; 3] = ["run", "plan", "pause"];

/// How long the end of a record with no expiry is remembered, for a member that missed it.
const ENDED_FOR: Duration = Duration::from_secs(30 * 24 * 3600);

/// One token's writes all come from one process, so this orders them. The count after each is left free,
/// for a run that has lost its lock to say how it ended without outranking the next holder's write.
fn next_version(token: u64) -> Version {
    static WRITES: AtomicU64 = AtomicU64::new(1);
    (token, WRITES.fetch_add(2, Relaxed))
}

/// What replaces `old`. Its version outlasts the old one, which a member that misses it would bring back.
fn successor(old: &Record, version: Version, value: &[u8], ttl: Option<Duration>) -> Record {
    Record {
        version,
        value: value.into(),
        ttl,
        version_ttl: ttl.map(|ttl| ttl.max(old.version_ttl.unwrap_or(ENDED_FOR))),
    }
}

/// A mark starts with a zero byte.
fn is_result(value: &[u8]) -> bool {
    value.first().is_some_and(|it| *it != 0)
}

fn text(record: &Record) -> String {
    String::from_utf8_lossy(&record.value).into()
}

/// The newest record of a majority.
struct Newest {
    record: Record,
    /// False if a later holder's promise keeps it from a majority.
    is_settled: bool,
    /// The median of the members' clocks.
    now: Duration,
}

impl Quorum {
    /// `token` is the reader's, if it has the lock.
    fn newest(
        &self,
        (lock, part): (&Arc<Name>, &'static str),
        token: Option<u64>,
        by: Instant,
    ) -> Result<Newest> {
        self.roster.ensure_votes(by)?;
        let (name, majority) = (Arc::clone(lock), self.members.majority());
        let mut poll = Poll::of_all((&self.members, Lane::Member), by, move |member| {
            let (sent, _) = (Moment::now(), member.ensure_vote()?);
            let found = member.timed(|store| store.read_versioned(&name, part, token, by))?;
            member.ensure_unchanged_since(sent).map(|()| found)
        });
        poll.finish()?;
        let mut clocks = Vec::from_iter(poll.answers().map(|(_, (_, now))| *now));
        clocks.sort();
        let records = || poll.answers().map(|(_, (record, _))| record);
        let mut record = (records().max_by_key(|it| it.version).cloned()).unwrap_or_default();
        let copies = records().filter(|it| it.version == record.version).count();
        for other in records() {
            record.version_ttl = (record.version_ttl.zip(other.version_ttl)).map(|(a, b)| a.max(b));
        }
        let mut is_settled = copies >= majority;
        if copies < records().count() {
            if let Some(token) = token {
                record.version = next_version(token);
            }
            is_settled |= self.write((lock, part), record.clone(), by)?;
        }
        Ok(Newest {
            record,
            is_settled,
            now: clocks[(clocks.len() - 1) / 2],
        })
    }

    /// Says whether a majority of voters has taken the record.
    fn write(
        &self,
        (lock, part): (&Arc<Name>, &'static str),
        record: Record,
        by: Instant,
    ) -> Result<bool> {
        // A member that takes this and then loses it catches up only after the write has ended.
        self.roster
            .cover(Moment::now() + (by - Instant::now()), by)?;
        let (name, members) = (Arc::clone(lock), &self.members);
        let mut poll = Poll::of_all((members, Lane::Member), by, move |member| {
            // A member that has no vote gets the record too, but it may have lost a promise.
            let vote = member.ensure_vote();
            let is_taken =
                member.timed(|it| it.write_versioned(&name, part, &record, vote.is_ok(), by))?;
            vote.and(member.ensure_vote()).map(|_| is_taken)
        });
        match poll.majority(|is_taken| *is_taken) {
            Ok(()) => poll.linger(|_| false),
            Err(_)
                if poll.count(|is_taken| !is_taken) > 0
                    && poll.count(|_| true) >= members.majority() =>
            {
                return Ok(false);
            }
            Err(error) => return Err(error),
        }
        Ok(true)
    }

    fn token_of(&self, claim: &Claim) -> Option<u64> {
        Some(self.presence_of(claim)?.tokens.get()?.0)
    }

    /// The claim's token, if a majority still has its key.
    fn token_if_held(&self, claim: &Claim, by: Instant) -> Result<Option<u64>> {
        let is_held = self
            .renew(&Renew::new(claim, Duration::ZERO, by))?
            .is_held();
        Ok(self.token_of(claim).filter(|_| is_held))
    }

    pub(super) fn read_job(&self, claim: &Claim, by: Instant) -> Result<Option<Vec<u8>>> {
        let newest = self.newest((&claim.name, JOB), self.token_of(claim), by)?;
        if let Some(presence) = self.presence_of(claim) {
            *presence.job.lock() = Job {
                kept_until: newest.record.version_ttl.map(|ttl| Moment::now() + ttl),
                has_result: is_result(&newest.record.value),
            };
        }
        let value = newest.record.value;
        Ok((newest.is_settled && !value.is_empty()).then(|| value.to_vec()))
    }

    /// An empty value forgets the job.
    pub(super) fn write_job(
        &self,
        claim: &Claim,
        value: &[u8],
        ttl: Duration,
        by: Instant,
    ) -> Result<bool> {
        let (Some(token), Some(presence)) =
            (self.token_if_held(claim, by)?, self.presence_of(claim))
        else {
            return Ok(false);
        };
        let mut job = presence.job.lock();
        // A mark never replaces a result.
        if job.has_result && value.first() == Some(&0) {
            return Ok(true);
        }
        job.has_result = is_result(value);
        job.kept_until = job.kept_until.max(Some(Moment::now() + ttl));
        let record = Record {
            version: next_version(token),
            value: value.into(),
            ttl: Some(ttl),
            version_ttl: job.kept_until.map(Moment::left),
        };
        drop(job);
        self.write((&claim.name, JOB), record, by)
    }

    /// How much longer the run-once result of the lock `name` is kept, if there is one.
    #[cfg(feature = "cli")]
    pub(crate) fn record_time_left(
        &self,
        name: &Arc<Name>,
        by: Instant,
    ) -> Result<Option<Duration>> {
        let record = self.newest((name, JOB), None, by)?.record;
        Ok((record.ttl).filter(|_| is_result(&record.value)))
    }
}

impl Ledger for Quorum {
    fn read(
        &self,
        lock: &Arc<Name>,
        parts: &[Part],
        by: Instant,
    ) -> Result<(Duration, Vec<String>)> {
        let (mut now, mut texts) = (Duration::ZERO, Vec::new());
        for part in parts {
            let newest = self.newest((lock, PARTS[*part as usize]), None, by)?;
            texts.push(text(&newest.record));
            now = newest.now;
        }
        Ok((now, texts))
    }

    fn write_run(
        &self,
        claim: &Claim,
        [old, new]: [&str; 2],
        ttl: Duration,
        by: Instant,
    ) -> Result<bool> {
        let (key, token) = (
            (&claim.name, PARTS[Part::Run as usize]),
            self.token_if_held(claim, by)?,
        );
        let record = self.newest(key, token, by)?.record;
        let stored = text(&record);
        let is_later =
            (position(new).zip(position(&stored))).is_some_and(|(new, stored)| new > stored);
        let (version, new) = match token {
            Some(token) if is_later || [old, new, ""].contains(&&*stored) => {
                (next_version(token), new.into())
            }
            None if stored == new && stored.contains(claim.id()) => return Ok(true),
            None if is_later && stored.contains(claim.id()) => {
                let (token, count) = record.version;
                ((token, count + 1), format!("{new} lost=1"))
            }
            _ => return Ok(false),
        };
        self.write(
            key,
            successor(&record, version, new.as_bytes(), Some(ttl)),
            by,
        )
    }

    /// No lock orders these writes. Two that race both succeed, and the later version stands.
    fn swap(
        &self,
        lock: &Arc<Name>,
        part: Part,
        change: [&str; 2],
        ttl: Option<Duration>,
        by: Instant,
    ) -> Result<bool> {
        let key = (lock, PARTS[part as usize]);
        let Newest { record, now, .. } = self.newest(key, None, by)?;
        let time = (record.version.0 + 1).max(now.as_micros() as u64);
        let new = successor(
            &record,
            (time, fastrand::u64(..1 << 50)),
            change[1].as_bytes(),
            ttl,
        );
        Ok(change.contains(&&*text(&record)) && self.write(key, new, by)?)
    }
}
