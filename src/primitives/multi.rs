//! Several mutexes taken as one.

use std::cell::OnceCell;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustc_hash::FxHashSet;

use super::guard::conclude;
use super::setters::{holding_setters, interop_setters, reentry_setter};
use crate::acquire::{Patience, Target};
use crate::base::Name;
use crate::lease::Parting;
use crate::lease::reentry::Entry;
use crate::{Error, ErrorKind, Guard, Mode, Result, Watch};

/// Each name costs a round trip, and all are held while the last is awaited.
const MAX_NAMES: usize = 10_000;

/// Up to 10,000 mutexes, taken all together or not at all, across slots and shards.
///
/// They are taken in sorted order, so callers cannot deadlock whatever order they list them in,
/// provided that they hold none of them already. A name that the thread does hold is re-entered.
///
/// ```
/// let client = leasehold::Client::in_memory();
/// let both = client.multi(["account:9", "account:2"]).lock()?;
/// assert!(both.fencing_token("account:9").is_some());
/// assert!(client.mutex("account:2").is_held_by_current_thread());
/// # Ok::<(), leasehold::Error>(())
/// ```
///
/// The waits and errors are those of [`Mutex`](crate::Mutex).
#[derive(Clone)]
#[must_use = "a lock does nothing until it is taken"]
pub struct MultiLock {
    /// The settings; its own name is not used.
    target: Target,
    names: Arc<[Arc<Name>]>,
}

impl MultiLock {
    pub(crate) fn new(target: Target, names: impl Iterator<Item = Arc<Name>>) -> Self {
        let mut distinct = FxHashSet::default();
        for name in names {
            distinct.insert(name);
            if distinct.len() > MAX_NAMES {
                break;
            }
        }
        let mut names = Vec::from_iter(distinct);
        names.sort_by(|a, b| a.key().cmp(b.key()));
        Self {
            target,
            names: names.into(),
        }
    }

    holding_setters!();
    reentry_setter!();
    interop_setters!();

    /// Waits until this thread has every lock.
    ///
    /// # Errors
    /// Also *lost*, with nothing held, if an earlier name was lost while a later one was awaited.
    pub fn lock(&self) -> Result<MultiGuard> {
        self.acquire(Patience::Forever)
    }

    /// Takes every lock if all are free, or else returns *busy* with nothing held.
    pub fn try_lock(&self) -> Result<MultiGuard> {
        self.acquire(Patience::None)
    }

    /// Waits for at most `wait` in all. Each name takes a round trip of that, even if it is free.
    pub fn try_lock_for(&self, wait: Duration) -> Result<MultiGuard> {
        self.acquire(Patience::lasting(wait))
    }

    /// Waits until `deadline`.
    pub fn try_lock_until(&self, deadline: Instant) -> Result<MultiGuard> {
        self.acquire(Patience::until(deadline))
    }

    fn acquire(&self, patience: Patience) -> Result<MultiGuard> {
        if !(1..=MAX_NAMES).contains(&self.names.len()) {
            let count = if self.names.is_empty() {
                "no"
            } else {
                "too many"
            };
            let message =
                format!("a multi-lock has {count} names, and must have from 1 to {MAX_NAMES}");
            return Err(Error::invalid(message));
        }
        let target = |name: &Arc<Name>| Target {
            name: Arc::clone(name),
            ..self.target.clone()
        };
        for target in self.names.iter().map(target) {
            target.named(|| target.validate())?;
        }
        let wait = self.target.wait(patience);
        let mut guards = Vec::with_capacity(self.names.len());
        let outcome = (self.names.iter())
            .try_for_each(|name| {
                if !guards.is_empty() && wait.patience().is_overrun(Instant::now()) {
                    let error = wait
                        .interrupts
                        .ensure_none()
                        .err()
                        .unwrap_or_else(|| self.out_of_time(guards.len()));
                    return Err(error.about(name.as_str()));
                }
                target(name)
                    .guard(Mode::Mutex, wait.patience())
                    .map(|guard| guards.push(guard))
            })
            .and_then(|()| guards.iter().try_for_each(Guard::ensure_held));
        if let Err(error) = outcome {
            // One deadline covers all of the releases. Those that miss it go on in the background.
            let deadline = wait.parting_deadline();
            guards
                .into_iter()
                .for_each(|guard| guard.entry.abort(deadline));
            return Err(error);
        }
        Ok(MultiGuard {
            guards,
            watch: OnceCell::new(),
        })
    }

    fn out_of_time(&self, taken: usize) -> Error {
        let count = self.names.len();
        let usual = format!("busy: a multi-lock had time for only {taken} of its {count} names");
        Error::new(
            ErrorKind::Busy,
            self.target.busy_message.as_deref().unwrap_or(&usual),
        )
    }
}

impl fmt::Debug for MultiLock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<_> = self.names.iter().map(|name| name.as_str()).collect();
        f.debug_tuple("MultiLock").field(&names).finish()
    }
}

/// A thread's hold on every name of a [`MultiLock`]. It is lost if any one of them is.
#[derive(Debug)]
#[must_use = "the locks are released as soon as the guard is dropped"]
#[clippy::has_significant_drop]
pub struct MultiGuard {
    /// Sorted by name.
    guards: Vec<Guard>,
    watch: OnceCell<Watch>,
}

impl MultiGuard {
    /// The [fencing token](Guard::fencing_token) of one name, or `None` if it is not one of the names.
    pub fn fencing_token(&self, name: &str) -> Option<u64> {
        let found = self
            .guards
            .binary_search_by_key(&name, |guard| guard.view().claim().name.as_str());
        found.ok().map(|index| self.guards[index].fencing_token())
    }

    /// Whether every lock is still held. See [`Guard::is_held`].
    pub fn is_held(&self) -> bool {
        self.guards.iter().all(Guard::is_held)
    }

    /// [`is_held`](Self::is_held) as a *lost* error that names the lock.
    pub fn ensure_held(&self) -> Result<()> {
        self.guards.iter().try_for_each(Guard::ensure_held)
    }

    /// The least time that any of the locks has left.
    pub fn remaining(&self) -> Duration {
        self.guards
            .iter()
            .map(Guard::remaining)
            .min()
            .unwrap_or_default()
    }

    /// Extends every lock. See [`Guard::extend_to`].
    pub fn extend_to(&self, duration: Duration) -> Result<()> {
        self.guards
            .iter()
            .try_for_each(|guard| guard.extend_to(duration))
    }

    /// A handle with which other threads can tell when this guard drops or any lock is lost.
    pub fn watch(&self) -> Watch {
        self.watch
            .get_or_init(|| Watch::of_all(self.guards.iter().map(Guard::view)))
            .clone()
    }

    /// Like dropping the guard, but reports a loss, or else a failed release.
    pub fn unlock(mut self) -> Result<()> {
        self.release(|_| Parting::Awaited)
    }

    /// See [`Guard::run`].
    pub fn run<T, E: From<Error>>(self, work: impl FnOnce(&Self) -> Result<T, E>) -> Result<T, E> {
        self.ensure_held()?;
        conclude(work(&self), self.unlock())
    }

    fn release(&mut self, parting: fn(&Entry) -> Parting) -> Result<()> {
        self.watch.get().inspect(|watch| watch.end());
        let mut stalled = false;
        (self.guards.drain(..).rev())
            .map(|guard| (parting(&guard.entry), guard.entry))
            .filter_map(|(parting, entry)| entry.exit_among(parting, &mut stalled).err())
            .min_by_key(|error| !error.is_lost())
            .map_or(Ok(()), Err)
    }
}

impl Drop for MultiGuard {
    fn drop(&mut self) {
        // A loss or a failure has been logged, and a failed release is retried.
        let _ = self.release(Entry::on_drop);
    }
}
