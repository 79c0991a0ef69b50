//! The thread-local map of what this thread holds. Re-entry is decided here alone, with no I/O.
//!
//! The map owns the holds, and guards only point at them. So a thread that ends gives up its locks,
//! forgotten guards included (invariant 6).

use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::Instant;

use rustc_hash::FxHashMap;

use super::hold::{Ending, Hold, View};
use super::owner;
use crate::store::{Mode, Name};
use crate::{Error, ErrorKind, Result};

thread_local! {
    static HELD: RefCell<Held> = RefCell::default();
}

/// A name is hashed when it is made, so the cheapest hasher will do.
#[derive(Default)]
struct Held(FxHashMap<Arc<Name>, Sides>);

/// A name's exclusive hold and its read hold. A writer that reads has both, on one grant.
type Sides = [Option<Rc<Nest>>; 2];

fn side(mode: Mode) -> usize {
    usize::from(mode == Mode::Read)
}

/// One hold, and how many guards share it.
struct Nest {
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
        for sides in self.0.drain().map(|(_, sides)| sides) {
            let mut nests = sides.into_iter().flatten().peekable();
            while let Some(nest) = nests.next() {
                let ending = if nests.peek().is_some() {
                    Ending::Outlived
                } else {
                    nest.ending.get()
                };
                let _ = nest.hold.end_among(ending, &mut stalled);
            }
        }
    }
}

/// This thread's holds on a name. A forked child inherits the map, but is another owner.
fn lookup(name: &Name) -> Result<Sides> {
    let sides = HELD
        .try_with(|held| held.borrow().0.get(name).cloned())
        .map_err(|_| Error::invalid("the thread is ending, and has already given up its locks"))?;
    let ours = |nest: &Rc<Nest>| nest.hold.view.claim().owner.pid == owner::pid();
    Ok(sides.unwrap_or_default().map(|nest| nest.filter(ours)))
}

/// One count of a hold. Dropping it gives the count back.
pub(crate) struct Entry {
    nest: Weak<Nest>,
    pub(crate) view: Arc<View>,
}

/// Re-enters if this thread holds the name, or else calls `acquire` and remembers the hold.
pub(crate) fn enter(
    name: &Arc<Name>,
    mode: Mode,
    reentrant: bool,
    acquire: impl FnOnce() -> Result<Hold>,
) -> Result<Entry> {
    let sides = lookup(name)?;
    let (hold, ending) = match sides[side(mode)].as_ref().or(sides.iter().flatten().next()) {
        None => (acquire()?, Ending::Release),
        Some(nest) => {
            check_reentry(nest, mode, reentrant)?;
            if nest.mode == mode {
                return Ok(Entry::new(nest));
            }
            (nest.hold.sibling(), nest.ending.get())
        }
    };
    let nest = Rc::new(Nest {
        hold,
        mode,
        count: Cell::new(0),
        detached: Cell::new(0),
        ending: Cell::new(ending),
    });
    let entry = Entry::new(&nest);
    let mut sides = sides;
    sides[side(mode)] = Some(nest);
    // What this replaces is dropped only once the map is no longer borrowed.
    let _inherited = HELD.with_borrow_mut(|held| held.0.insert(Arc::clone(name), sides));
    Ok(entry)
}

fn check_reentry(nest: &Nest, mode: Mode, reentrant: bool) -> Result<()> {
    let deadlock = |why| Err(Error::new(ErrorKind::Reentered, why));
    match (nest.mode, mode) {
        (Mode::Read, Mode::Write) => deadlock("this thread is reading, so it cannot wait to write"),
        (held, wanted) if held != wanted && (held, wanted) != (Mode::Write, Mode::Read) => {
            Err(wanted.clash_with(held))
        }
        _ if !reentrant => deadlock("this thread already holds it, and it is not reentrant here"),
        _ => nest.hold.view.ensure_held(),
    }
}

/// Refuses a hold that is not reentrant, if it would wait for this thread's own guard.
pub(crate) fn ensure_not_held(name: &Name, mode: Mode) -> Result<()> {
    let sides = lookup(name).unwrap_or_default();
    sides
        .iter()
        .flatten()
        .try_for_each(|nest| check_reentry(nest, mode, false))
}

pub(crate) fn is_held(name: &Name, mode: Mode) -> bool {
    let sides = lookup(name).unwrap_or_default();
    sides[side(mode)]
        .as_ref()
        .is_some_and(|nest| nest.mode == mode && nest.hold.view.is_held())
}

/// Takes back a count that [`Entry::detach`] left behind.
pub(crate) fn reattach(name: &Name, mode: Mode) -> Result<Entry> {
    let nest = lookup(name)?[side(mode)]
        .take()
        .filter(|nest| nest.mode == mode && nest.detached.get() > 0);
    let nest =
        nest.ok_or_else(|| Error::invalid("this thread has no detached guard of it to unlock"))?;
    nest.detached.update(|detached| detached - 1);
    nest.count.update(|count| count - 1);
    Ok(Entry::new(&nest))
}

impl Entry {
    fn new(nest: &Rc<Nest>) -> Self {
        nest.count.update(|count| count + 1);
        Self {
            nest: Rc::downgrade(nest),
            view: Arc::clone(&nest.hold.view),
        }
    }

    pub(crate) fn count(&self) -> usize {
        self.nest.upgrade().map_or(0, |nest| nest.count.get())
    }

    /// Runs `action` on the hold, unless the end of the thread has released it.
    pub(crate) fn with_hold(&self, action: impl FnOnce(&Hold) -> Result<()>) -> Result<()> {
        self.nest
            .upgrade()
            .map_or_else(|| self.view.ensure_held(), |nest| action(&nest.hold))
    }

    /// Keeps the count with no guard.
    pub(crate) fn detach(mut self) {
        if let Some(nest) = std::mem::take(&mut self.nest).upgrade() {
            nest.detached.update(|detached| detached + 1);
        }
    }

    /// Has the last guard leave the key to expire.
    pub(crate) fn leave_to_expire(&self) {
        for nest in lookup(&self.view.claim().name).iter().flatten().flatten() {
            nest.ending.set(Ending::LeaveToExpire);
        }
    }

    /// Gives the count back, and reports a loss or a failed release.
    pub(crate) fn exit(mut self) -> Result<()> {
        self.give_back(None, Hold::end)
            .unwrap_or_else(|| self.view.ensure_held())
    }

    /// The same, as one of several. See [`Hold::end_among`].
    pub(crate) fn exit_among(mut self, stalled: &mut bool) -> Result<()> {
        self.give_back(None, |hold, ending| hold.end_among(ending, stalled))
            .unwrap_or_else(|| self.view.ensure_held())
    }

    /// Gives back a count under which no work was done.
    pub(crate) fn abort(mut self, deadline: Instant) {
        self.give_back(Some(Ending::Unused), |hold, ending| {
            hold.end_by(ending, Some(deadline))
        });
    }

    /// The result of ending the hold, if this was its last count.
    fn give_back(
        &mut self,
        ending: Option<Ending>,
        end: impl FnOnce(&Hold, Ending) -> Result<()>,
    ) -> Option<Result<()>> {
        let nest = std::mem::take(&mut self.nest).upgrade()?;
        nest.count.update(|count| count - 1);
        if nest.count.get() > 0 {
            return None;
        }
        let name = &self.view.claim().name;
        let has_sibling = HELD.try_with(|held| {
            let mut held = held.borrow_mut();
            let sides = held.0.get_mut(name)?;
            sides[side(nest.mode)].take_if(|own| Rc::ptr_eq(own, &nest))?;
            let has_sibling = sides.iter().any(Option::is_some);
            if !has_sibling {
                held.0.remove(name);
            }
            Some(has_sibling)
        });
        let ending = match (has_sibling, nest.mode, nest.ending.get()) {
            (Ok(Some(true)), Mode::Write, Ending::Release) => Ending::Downgrade,
            (Ok(Some(true)), ..) => Ending::Outlived,
            (.., usual) => ending.unwrap_or(usual),
        };
        Some(end(&nest.hold, ending))
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        // A loss or a failure has been logged, and a failed release is retried.
        self.give_back(None, Hold::end);
    }
}
