//! What an acquisition does between steps, if it has no thread of its own. None of it is I/O.

use std::time::{Duration, Instant};

use super::{Acquisition, Next, State};
use crate::acquire::outage::Outage;
use crate::backend::Caller;
use crate::rt::times::GRACE;
use crate::{Error, Result};

impl Acquisition {
    /// Takes a new acquisition into the local line. Whether it may step aside from the line is left
    /// to its first step, by when those ahead may have found the lock busy.
    pub(in crate::acquire) fn join_line(&mut self) -> Result<()> {
        if let Next::Go(state @ State::InLine(..)) = self.start()? {
            self.state = state;
        }
        Ok(())
    }

    /// The error to give its caller, if it can no longer end in time after having `waited` for a step.
    /// This takes no mutex.
    pub(in crate::acquire) fn lateness(&mut self, waited: Duration) -> Option<Error> {
        let (outage, has_found_busy) = match &self.state {
            State::InLine(_, outage) => (outage, true),
            _ => (&self.outage, self.waiting.is_some()),
        };
        if !self.wait.is_late(waited) && !outage.as_ref().is_some_and(|it| it.is_final(&self.wait))
        {
            return None;
        }
        if let Err(interruption) = self.wait.interrupts.ensure_none() {
            return Some(interruption);
        }
        // After a longer wait for a thread, what it last heard may be out of date.
        if outage.is_some() || (has_found_busy && self.wait.is_over() && waited <= GRACE) {
            return Some(self.refusal(outage.clone()));
        }
        let message =
            "no thread was free for it in time: the server is slow, or none can be started";
        let (last, error) = (Instant::now(), Error::unavailable(message));
        if waited >= self.wait.longest_outage() {
            let (since, error) = (last - waited, error.clone());
            self.outage = Some(Outage { since, last, error });
        }
        Some(error)
    }

    /// Tells the local line of the outage that has made it late, so that each need not wait as long.
    pub(in crate::acquire) fn share_outage(&mut self) {
        self.set_outage(self.outage.clone());
    }
}

#[cfg(test)]
mod tests {
    use std::task::Waker;

    use super::super::Step;
    use super::*;
    use crate::acquire::Patience;
    use crate::lease::owner;
    use crate::{ClientBuilder, Mode};

    #[test]
    fn those_in_line_behind_one_that_got_no_thread_fail_with_it() -> Result<()> {
        let client = ClientBuilder::in_memory()
            .outage_timeout(Duration::ZERO)
            .build()?;
        let target = client.target(client.name("a"));
        let line_up = || {
            let (owner, wait) = (owner::of_new_task(), target.wait(Patience::Forever));
            let mut it = Acquisition::new(
                &target,
                (Mode::Mutex, None),
                owner,
                wait,
                Waker::noop().clone(),
            )?;
            it.join_line().map(|()| it)
        };
        let (mut first, mut second) = (line_up()?, line_up()?);
        assert!(first.lateness(Duration::ZERO).is_none());
        assert!(matches!(second.step(), Step::Sleep(_)));

        let error = first.lateness(first.wait.longest_outage()).unwrap();
        first.share_outage();
        assert!(matches!(second.step(), Step::Done(Err(it)) if it.message() == error.message()));
        Ok(())
    }
}
