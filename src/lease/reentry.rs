//! The thread-local map of what this thread holds. Re-entry is decided here alone, with no I/O.
//!
//! The map owns the holds, and guards only point at them. So a thread that ends gives up its locks,
//! forgotten guards included (invariant 6).

use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::Instant;

use rustc_hash::FxHashMap;

use super::ending::{Ending, Parting};
use super::hold::{Hold, View};
use super::owner;
use crate::base::Name;
use crate::{Error, ErrorKind, Mode, Result};

thread_local! {
    static HELD: RefCell<Held> = RefCell::default();
}

/// A name is hashed when it is made, so the cheapest hasher will do.
#[derive(Default)]
struct Held(FxHashMap<Arc<Name>, HoldsOfName>);

/// A name's exclusive hold and its read hold. A writer that reads has both, on one grant.
type HoldsOfName = [Option<Rc<CountedHold>>; 2];

fn index_of(mode: Mode) -> usize {
    usize::from(mode == Mode::Read)
}

/// One hold, and how many guards share it.
struct CountedHold {
    hold: Hold,
    mode: Mode,
    count: Cell<usize>,
    /// How many of `count` have no guard, and wait for an unlock by name.
    detached: Cell<usize>,
    ending: Cell<Ending>,
}

impl Drop for Held {
    fn drop(&mut self) {
        let mut stalled = false;
        for pair in self.0.drain().map(|(_, pair)| pair) {
            let mut holds = pair.into_iter().flatten().peekable();
            while let Some(counted) = holds.next() {
                let ending = if holds.peek().is_some() {
                    Ending::Outlived
                } else {
                    counted.ending.get()
                };
                let _ = (counted.hold).end_among(ending, Parting::Awaited, &mut stalled);
            }
        }
    }
}

/// This thread's holds on a name. A forked child inherits the map, but is another owner.
fn lookup(name: &Name) -> Result<HoldsOfName> {
    let pair = HELD
        .try_with(|held| held.borrow().0.get(name).cloned())
        .map_err(|_| Error::invalid("the thread is ending, and has already given up its locks"))?;
    let ours = |counted: &Rc<CountedHold>| counted.hold.view.claim().owner.pid == owner::pid();
    Ok(pair.unwrap_or_default().map(|counted| counted.filter(ours)))
}

/// One count of a hold. Dropping it gives the count back.
pub(crate) struct Entry {
    counted: Weak<CountedHold>,
    pub(crate) view: Arc<View>,
}

/// Re-enters if this thread holds the name, or else calls `acquire` and remembers the hold.
pub(crate) fn enter(
    name: &Arc<Name>,
    mode: Mode,
    reentrant: bool,
    acquire: impl FnOnce() -> Result<Hold>,
) -> Result<Entry> {
    let pair = lookup(name)?;
    let (hold, ending) = match pair[index_of(mode)]
        .as_ref()
        .or(pair.iter().flatten().next())
    {
        None => (acquire()?, Ending::Released),
        Some(counted) => {
            check_reentry(counted, mode, reentrant)?;
            if counted.mode == mode {
                return Ok(Entry::new(counted));
            }
            (counted.hold.sibling(), counted.ending.get())
        }
    };
    let counted = Rc::new(CountedHold {
        hold,
        mode,
        count: Cell::new(0),
        detached: Cell::new(0),
        ending: Cell::new(ending),
    });
    let entry = Entry::new(&counted);
    let mut pair = pair;
    pair[index_of(mode)] = Some(counted);
    // What this replaces is dropped only once the map is no longer borrowed.
    let _inherited = HELD.with_borrow_mut(|held| held.0.insert(Arc::clone(name), pair));
    Ok(entry)
}

fn check_reentry(counted: &CountedHold, mode: Mode, reentrant: bool) -> Result<()> {
    let deadlock = |why| Err(Error::new(ErrorKind::Reentered, why));
    match (counted.mode, mode) {
        (Mode::Read, Mode::Write) => deadlock("this thread is reading, so it cannot wait to write"),
        (held, wanted) if held != wanted && (held, wanted) != (Mode::Write, Mode::Read) => {
            Err(wanted.clash_with(held))
        }
        _ if !reentrant => deadlock("this thread already holds it, and it is not reentrant here"),
        _ => counted.hold.view.ensure_held(),
    }
}

/// Refuses a hold that is not reentrant, if it would wait for this thread's own guard.
pub(crate) fn ensure_not_held(name: &Name, mode: Mode) -> Result<()> {
    let pair = lookup(name).unwrap_or_default();
    pair.iter()
        .flatten()
        .try_for_each(|counted| check_reentry(counted, mode, false))
}

/// Up to `most` of this thread's holds.
pub(crate) fn holds(most: usize) -> Vec<Arc<View>> {
    let views = |held: &RefCell<Held>| {
        let held = held.borrow();
        let holds = held.0.values().flatten().flatten().take(most);
        holds
            .map(|counted| Arc::clone(&counted.hold.view))
            .collect()
    };
    HELD.try_with(views).unwrap_or_default()
}

pub(crate) fn is_held(name: &Name, mode: Mode) -> bool {
    let pair = lookup(name).unwrap_or_default();
    pair[index_of(mode)]
        .as_ref()
        .is_some_and(|counted| counted.mode == mode && counted.hold.view.is_held())
}

/// Takes back a count that [`Entry::detach`] left behind.
pub(crate) fn reattach(name: &Name, mode: Mode) -> Result<Entry> {
    let counted = lookup(name)?[index_of(mode)]
        .take()
        .filter(|counted| counted.mode == mode && counted.detached.get() > 0);
    let counted = counted
        .ok_or_else(|| Error::invalid("this thread has no detached guard of it to unlock"))?;
    counted.detached.update(|detached| detached - 1);
    counted.count.update(|count| count - 1);
    Ok(Entry::new(&counted))
}

impl Entry {
    fn new(counted: &Rc<CountedHold>) -> Self {
        counted.count.update(|count| count + 1);
        Self {
            counted: Rc::downgrade(counted),
            view: Arc::clone(&counted.hold.view),
        }
    }

    pub(crate) fn count(&self) -> usize {
        self.counted
            .upgrade()
            .map_or(0, |counted| counted.count.get())
    }

    /// Runs `action` on the hold, unless the end of the thread has released it.
    pub(crate) fn with_hold(&self, action: impl FnOnce(&Hold) -> Result<()>) -> Result<()> {
        self.counted
            .upgrade()
            .map_or_else(|| self.view.ensure_held(), |counted| action(&counted.hold))
    }

    /// Keeps the count with no guard.
    pub(crate) fn detach(mut self) {
        if let Some(counted) = std::mem::take(&mut self.counted).upgrade() {
            counted.detached.update(|detached| detached + 1);
        }
    }

    /// Has the last guard leave the key to expire.
    pub(crate) fn leave_to_expire(&self) {
        for counted in lookup(&self.view.claim().name).iter().flatten().flatten() {
            counted.ending.set(Ending::LeftToExpire);
        }
    }

    /// Gives the count back, and reports a loss or a failed release.
    pub(crate) fn exit(mut self) -> Result<()> {
        self.give_back(None, Hold::end)
            .unwrap_or_else(|| self.view.ensure_held())
    }

    /// The same, as one of several. See [`Hold::end_among`].
    pub(crate) fn exit_among(mut self, parting: Parting, stalled: &mut bool) -> Result<()> {
        self.give_back(None, |hold, ending| {
            hold.end_among(ending, parting, stalled)
        })
        .unwrap_or_else(|| self.view.ensure_held())
    }

    /// How dropping this releases.
    pub(crate) fn on_drop(&self) -> Parting {
        (self.counted.upgrade()).map_or(Parting::Awaited, |counted| counted.hold.parting.clone())
    }

    /// Gives back a count under which no work was done.
    pub(crate) fn abort(mut self, deadline: Instant) {
        self.give_back(Some(Ending::Unused), |hold, ending| {
            hold.end_by(ending, Parting::By(deadline))
        });
    }

    /// The result of ending the hold, if this was its last count.
    fn give_back(
        &mut self,
        ending: Option<Ending>,
        end: impl FnOnce(&Hold, Ending) -> Result<()>,
    ) -> Option<Result<()>> {
        let counted = std::mem::take(&mut self.counted).upgrade()?;
        counted.count.update(|count| count - 1);
        if counted.count.get() > 0 {
            return None;
        }
        let name = &self.view.claim().name;
        let has_sibling = HELD.try_with(|held| {
            let mut held = held.borrow_mut();
            let pair = held.0.get_mut(name)?;
            pair[index_of(counted.mode)].take_if(|own| Rc::ptr_eq(own, &counted))?;
            let has_sibling = pair.iter().any(Option::is_some);
            if !has_sibling {
                held.0.remove(name);
            }
            Some(has_sibling)
        });
        let ending = match (has_sibling, counted.mode, counted.ending.get()) {
            (Ok(Some(true)), Mode::Write, Ending::Released) => Ending::Downgraded,
            (Ok(Some(true)), ..) => Ending::Outlived,
            (.., usual) => ending.unwrap_or(usual),
        };
        Some(end(&counted.hold, ending))
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        // A loss or a failure has been logged, and a failed release is retried.
        self.give_back(None, |hold, ending| {
            hold.end_by(ending, hold.parting.clone())
        });
    }
}
