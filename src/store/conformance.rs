//! A test of the rules that every store must keep.

use std::cell::Cell;
use std::sync::Barrier;
use std::thread;
use std::time::{Duration, Instant};

use super::{Acquire, Release, Renew, Store};
use crate::rt::wakers::Bell;
use crate::wire::Claim;
use crate::wire::stamp::ClaimId;
use crate::{Error, ErrorKind, Mode, Result};

/// A time that the check sits out.
const SHORT: Duration = Duration::from_secs(1);

/// A time that no working store needs: a request's timeout, and a lease that does not run out.
const LONG: Duration = Duration::from_secs(30);

/// How late a store may let a claim expire, or wake a waiter.
const LATE: Duration = Duration::from_secs(10);

/// Tries a store against the rules of [`Store`], and names the first that it breaks.
///
/// It covers exclusion, ownership, tokens, expiry, renewal and wakers, and each optional method that
/// the store has. It takes about 5 s, and uses keys that start with `leasehold:check:` and expire
/// within 30 s. It cannot show that a store survives a crash, or that a rare race is absent.
///
/// # Errors
/// *Invalid* for a broken rule, or else the store's own error.
///
/// # Panics
/// If the store does, or if no thread can be started.
pub fn check(store: &impl Store) -> Result<()> {
    let cases = [
        Trial::only_the_owner_renews_and_releases,
        Trial::one_of_many_wins,
        Trial::claims_expire,
        Trial::renewals_only_lengthen,
        Trial::a_release_keeps_the_key,
        Trial::a_waker_is_woken,
        Trial::readers_share,
        Trial::permits_are_counted,
        Trial::holders_are_shown_and_removed,
        Trial::records_are_kept,
    ];
    cases.into_iter().try_for_each(|case| {
        let key = format!("leasehold:check:{}", ClaimId::random()?.as_str());
        case(&Trial { store, key })
    })
}

/// The store, and a key that it has never seen.
struct Trial<'a> {
    store: &'a dyn Store,
    key: String,
}

fn require(is_kept: bool, rule: &str) -> Result<()> {
    let broken = || Error::invalid(format!("the store breaks a rule: {rule}"));
    is_kept.then_some(()).ok_or_else(broken)
}

/// `None` if the store lacks the method.
fn optional<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::Unsupported => Ok(None),
        outcome => outcome.map(Some),
    }
}

fn by() -> Instant {
    Instant::now() + LONG
}

impl Trial<'_> {
    /// A new claim, and its token if it was granted.
    fn ask(&self, mode: Mode, ttl: Duration) -> Result<(Claim, Option<u64>)> {
        let claim = Claim::new(&self.key, mode)?;
        let grant = self.store.acquire(&Acquire::new(&claim, ttl, by()))?;
        Ok((claim, grant.map(|grant| grant.token())))
    }

    fn take(&self, mode: Mode, ttl: Duration) -> Result<(Claim, u64)> {
        let (claim, token) = self.ask(mode, ttl)?;
        require(token.is_some(), "a key that has room must be granted")?;
        Ok((claim, token.unwrap_or_default()))
    }

    fn is_busy(&self, mode: Mode) -> Result<bool> {
        Ok(self.ask(mode, LONG)?.1.is_none())
    }

    fn renew(&self, claim: &Claim, ttl: Duration) -> Result<bool> {
        self.store.renew(&Renew::new(claim, ttl, by()))
    }

    fn release(&self, claim: &Claim, keep: Duration) -> Result<bool> {
        self.store.release(&Release::new(claim, keep, by()))
    }

    /// Requires that `has_ended` comes true, and no sooner than `SHORT` after `start`.
    fn await_end(start: Instant, what: &str, has_ended: impl Fn() -> Result<bool>) -> Result<()> {
        while !has_ended()? {
            require(
                start.elapsed() < SHORT + LATE,
                &format!("a claim must expire after its {what}"),
            )?;
            thread::sleep(SHORT / 50);
        }
        require(
            start.elapsed() >= SHORT - SHORT / 100,
            &format!("a claim must last for its {what}"),
        )
    }

    fn only_the_owner_renews_and_releases(&self) -> Result<()> {
        let ((first, earlier), (loser, granted)) =
            (self.take(Mode::Mutex, LONG)?, self.ask(Mode::Mutex, LONG)?);
        require(granted.is_none(), "a key that is held must be busy")?;
        require(!self.renew(&loser, LONG)?, "only the holder may renew")?;
        let batch = [&loser, &first].map(|claim| Renew::new(claim, LONG, by()));
        let renewed: Result<Vec<_>> = self.store.renew_batch(&batch).into_iter().collect();
        require(
            renewed? == [false, true],
            "a batch must answer each renewal, in order",
        )?;
        let is_safe = !self.release(&loser, Duration::ZERO)? && self.is_busy(Mode::Mutex)?;
        require(is_safe, "only the holder may release")?;
        require(
            self.release(&first, Duration::ZERO)?,
            "the holder's release must say true",
        )?;
        let (second, later) = self.take(Mode::Mutex, LONG)?;
        require(
            earlier < later && later < 1 << 53,
            "tokens must rise, and stay below 2^53",
        )?;
        self.release(&first, Duration::ZERO)?;
        require(
            self.renew(&second, LONG)?,
            "a release that runs twice must spare the next holder",
        )
    }

    fn one_of_many_wins(&self) -> Result<()> {
        let start = Barrier::new(8);
        for _ in 0..20 {
            let race = || {
                start.wait();
                self.ask(Mode::Mutex, LONG)
            };
            let entries =
                thread::scope(|scope| [(); 8].map(|()| scope.spawn(race)).map(|it| it.join()));
            let mut winners = Vec::new();
            for entry in entries {
                let (claim, token) =
                    entry.unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
                winners.extend(token.map(|_| claim));
            }
            require(
                winners.len() == 1,
                "of acquires at the same moment, exactly one must win",
            )?;
            self.release(&winners[0], Duration::ZERO)?;
        }
        Ok(())
    }

    fn claims_expire(&self) -> Result<()> {
        let (start, (claim, earlier)) = (Instant::now(), self.take(Mode::Mutex, SHORT)?);
        Self::await_end(start, "ttl", || Ok(!self.renew(&claim, Duration::ZERO)?))?;
        require(
            !self.renew(&claim, LONG)?,
            "a renewal must not revive a claim",
        )?;
        require(
            earlier < self.take(Mode::Mutex, LONG)?.1,
            "tokens must rise after an expiry",
        )
    }

    fn renewals_only_lengthen(&self) -> Result<()> {
        let (start, (claim, _)) = (Instant::now(), self.take(Mode::Mutex, SHORT * 2)?);
        if !(self.renew(&claim, LONG)? && self.renew(&claim, SHORT / 100)?) {
            return require(
                start.elapsed() >= SHORT * 2,
                "the holder must be able to renew",
            );
        }
        thread::sleep(SHORT * 5 / 2);
        require(
            self.is_busy(Mode::Mutex)?,
            "a renewal must lengthen a claim, and never shorten it",
        )
    }

    fn a_release_keeps_the_key(&self) -> Result<()> {
        let ((claim, _), start) = (self.take(Mode::Mutex, LONG)?, Instant::now());
        self.release(&claim, SHORT)?;
        Self::await_end(start, "release's keep", || Ok(!self.is_busy(Mode::Mutex)?))
    }

    fn a_waker_is_woken(&self) -> Result<()> {
        let (holder, _) = self.take(Mode::Mutex, LONG)?;
        let (quitter, waiter) = (
            Claim::new(&self.key, Mode::Mutex)?,
            Claim::new(&self.key, Mode::Mutex)?,
        );
        let ((bell, waker), free_in) = (Bell::new(), Cell::new(None));
        let wait = |claim| {
            let request = Acquire::new(claim, LONG, by()).with_waker(&waker);
            self.store.acquire(&request.noting(&free_in))
        };
        require(
            wait(&quitter)?.is_none() && wait(&waiter)?.is_none(),
            "a key that is held must be busy",
        )?;
        self.release(&quitter, Duration::ZERO)?;
        self.release(&holder, Duration::ZERO)?;
        let is_woken = free_in.get().is_none() || bell.sleep(Some(Instant::now() + LATE));
        require(
            is_woken,
            "a waker that was taken must be woken by a release",
        )?;
        require(
            wait(&waiter)?.is_some(),
            "a waiter that was released must not hold up the next",
        )
    }

    fn readers_share(&self) -> Result<()> {
        if !(self.store.supports(Mode::Read) && self.store.supports(Mode::Write)) {
            return Ok(());
        }
        let (writer, _) = self.take(Mode::Write, LONG)?;
        require(
            self.is_busy(Mode::Read)? && self.is_busy(Mode::Write)?,
            "a writer must be alone",
        )?;
        self.store.downgrade(&writer, by())?;
        self.take(Mode::Read, LONG)?;
        self.release(&writer, Duration::ZERO)?;
        require(
            self.is_busy(Mode::Write)?,
            "each reader must keep writers out",
        )
    }

    fn permits_are_counted(&self) -> Result<()> {
        let permits = |count| Mode::Permits { count, total: 3 };
        if !self.store.supports(permits(1)) {
            return Ok(());
        }
        let (two, _) = self.take(permits(2), LONG)?;
        require(
            self.is_busy(permits(2))?,
            "no more permits may be out than the total",
        )?;
        self.take(permits(1), LONG)?;
        self.release(&two, Duration::ZERO)?;
        self.take(permits(2), LONG).map(drop)
    }

    fn holders_are_shown_and_removed(&self) -> Result<()> {
        let ((claim, _), other) = (
            self.take(Mode::Mutex, LONG)?,
            Claim::new(&self.key, Mode::Mutex)?,
        );
        let shown = [
            optional(self.store.holders(&other, by()))?,
            optional(self.store.list(&self.key, LONG))?,
        ];
        for holders in shown.into_iter().flatten() {
            let ids = holders.iter().map(|holder| Some(holder.stamp.as_ref()?.id));
            require(
                ids.eq([Some(claim.id)]),
                "the holder must be shown, with its stamp",
            )?;
        }
        let forced = optional(self.store.force_unlock(&other, by()))?;
        let is_right = forced.is_none() || (forced == Some(true) && !self.renew(&claim, LONG)?);
        require(
            is_right,
            "a forced unlock must remove the holder, and say true",
        )
    }

    fn records_are_kept(&self) -> Result<()> {
        let ((claim, _), other) = (
            self.take(Mode::Mutex, LONG)?,
            Claim::new(&self.key, Mode::Mutex)?,
        );
        let write = |claim, record| self.store.write_record(claim, record, LONG, by());
        let Some(is_written) = optional(write(&claim, b"\0\xffours"))? else {
            return Ok(());
        };
        require(
            is_written && !write(&other, b"theirs")?,
            "only the holder may write a record",
        )?;
        self.release(&claim, Duration::ZERO)?;
        let record = self.store.read_record(&other, by())?;
        require(
            record.as_deref() == Some(b"\0\xffours"),
            "a record must outlast its claim, unchanged",
        )?;
        let Some(is_removed) = optional(self.store.remove_record(&claim, by()))? else {
            return Ok(());
        };
        require(!is_removed, "only the holder may remove a record")?;
        let (holder, _) = self.take(Mode::Mutex, LONG)?;
        let is_removed = self.store.remove_record(&holder, by())?;
        self.release(&holder, Duration::ZERO)?;
        require(
            is_removed && self.store.read_record(&other, by())?.is_none(),
            "the holder must be able to remove a record",
        )
    }
}
