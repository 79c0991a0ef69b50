//! Spacing out new connections to a server that turns them away, or is too slow to open them.

use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::rt::backoff::Backoff;
use crate::{Error, Result};

/// The least time between two new connections to such a server, however many threads want one.
const INTERVAL: Duration = Duration::from_millis(100);

/// One connection that opens in time does not show that a slow server has caught up.
const CATCHING_UP: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Pace(Mutex<Option<Rebuff>>);

/// The last new connection was of no use.
struct Rebuff {
    at: Instant,
    why: Error,
    turns: Backoff,
    /// Until then the spacing goes on even if connections are admitted.
    lasts_until: Instant,
}

impl Pace {
    pub(super) fn turned_away(&self, why: &Error) {
        self.begin(why, Duration::ZERO);
    }

    /// A server that is behind with its handshakes never catches up, if each one that is given up on
    /// is replaced at once.
    pub(super) fn timed_out(&self, why: &Error) {
        self.begin(why, CATCHING_UP);
    }

    fn begin(&self, why: &Error, least: Duration) {
        let (mut state, at) = (self.0.lock(), Instant::now());
        *state = Some(Rebuff {
            at,
            why: why.clone(),
            turns: Backoff::new(INTERVAL, INTERVAL).failed_at(at),
            lasts_until: (state.as_ref()).map_or(at + least, |old| old.lasts_until.max(at + least)),
        });
    }

    pub(super) fn admitted(&self) {
        self.0
            .lock()
            .take_if(|rebuff| rebuff.lasts_until <= Instant::now());
    }

    /// Returns when the caller may connect. If another tries first and fails, its error is shared.
    pub(super) fn await_turn(&self, deadline: Instant) -> Result<()> {
        let began = Instant::now();
        loop {
            let mut state = self.0.lock();
            let (Some(rebuff), now) = (&mut *state, Instant::now()) else {
                return Ok(());
            };
            let Err(next_try) = rebuff.turns.admit(now) else {
                return Ok(());
            };
            if rebuff.at > began || next_try >= deadline {
                return Err(rebuff.why.clone());
            }
            let pause = (next_try - now).min(INTERVAL / 4);
            drop(state);
            thread::sleep(pause);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_admission_ends_the_spacing_after_a_refusal_but_not_after_a_timeout() {
        let (pace, why) = (Pace::default(), Error::unavailable("no"));
        pace.turned_away(&why);
        pace.admitted();
        assert!(pace.0.lock().is_none());

        let began = Instant::now();
        pace.timed_out(&why);
        pace.turned_away(&why);
        pace.admitted();
        assert!(pace.0.lock().is_some() || began.elapsed() >= CATCHING_UP);
        for _ in 0..3 {
            pace.await_turn(began + fixture::PATIENCE).unwrap();
        }
        assert!(began.elapsed() >= INTERVAL * 3);
    }
}
