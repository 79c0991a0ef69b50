//! Running an acquisition on the caller's thread.

use std::cell::Cell;
use std::sync::Arc;
use std::task::Waker;

use parking_lot::Mutex;

use super::acquisition::{Acquisition, Step};
use super::machine::limits::Patience;
use super::target::Target;
use crate::insight::MOST_HOLDS;
use crate::lease::{Hold, UnderWay, View, owner, reentry};
use crate::rt::wakers::{self, Bell};
use crate::{Mode, Result};

thread_local! {
    /// A late ring from an earlier acquisition only causes one needless step.
    static SPARE_BELL: Cell<Option<(Bell, Waker)>> = const { Cell::new(None) };
}

pub(crate) fn blocking(
    target: &Target,
    mode: Mode,
    request_id: Option<&str>,
    patience: Patience,
) -> Result<Hold> {
    let _under_way = UnderWay::begin_first(&target.name)?;
    let spare = SPARE_BELL.try_with(Cell::take).ok().flatten();
    let ((bell, waker), wait) = (spare.unwrap_or_else(Bell::new), target.wait(patience));
    let owner = owner::current();
    let mut acquisition = Acquisition::new(target, (mode, request_id), owner, wait, waker.clone())?;
    let outcome = loop {
        match advance(&mut acquisition, || reentry::holds(MOST_HOLDS)) {
            Step::Done(outcome) => break outcome,
            Step::Sleep(until) => acquisition.sleep_on().0.sleep(&waker, || bell.sleep(until)),
        }
    };
    let _ = SPARE_BELL.try_with(|spare| spare.set(Some((bell, waker))));
    outcome
}

/// Steps until the acquisition is done, or only its waker can bring news. While it is parked, this
/// thread reads its connection. `holds` gives what the caller cannot release while it waits.
pub(super) fn advance(acquisition: &mut Acquisition, holds: fn() -> Vec<Arc<View>>) -> Step {
    loop {
        let until = match acquisition.step() {
            Step::Sleep(until) => until,
            done => return done,
        };
        let long_at = acquisition.enrol_if_long(holds);
        let until = until.into_iter().chain(long_at).min();
        let ((interrupts, Some(listener)), Some(until)) = (acquisition.sleep_on(), until) else {
            return Step::Sleep(until);
        };
        // An interrupt that is late must not close the connection once another waiter has it.
        let interrupter = Arc::new(Mutex::new(listener.interrupter()));
        let its_own = Arc::clone(&interrupter);
        let interrupt = wakers::calling(move || its_own.lock().wake_by_ref());
        interrupts.sleep(&interrupt, || listener.listen(until));
        interrupter.lock().clone_from(Waker::noop());
    }
}
