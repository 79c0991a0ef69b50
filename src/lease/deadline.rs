//! The moment at which a holder stops trusting its lease (invariant 2).

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use crate::rt::clock::Moment;

/// The `ttl` to ask for, so that at least `wanted` of it is trusted.
pub(super) fn ttl_for(wanted: Duration) -> Duration {
    wanted + wanted / 98 + Duration::from_millis(2)
}

const PASSED: u64 = 0;

/// A deadline that can move later, until anyone sees that it has passed.
///
/// It is one atomic word, so no renewal can slip in between a reader finding it passed and that
/// being recorded.
#[derive(Debug)]
pub(super) struct Deadline {
    base: Moment,
    nanos: AtomicU64,
}

impl Deadline {
    pub(super) fn new(base: Moment, valid_for: Duration) -> Self {
        Self {
            base,
            nanos: AtomicU64::new(valid_for.as_nanos() as u64),
        }
    }

    /// The deadline, if it is still ahead. Once `None`, always `None`.
    pub(super) fn get(&self) -> Option<Moment> {
        self.advance(0)
    }

    /// Moves the deadline to `later` if that is later, unless it has passed. Returns the deadline.
    pub(super) fn extend_to(&self, later: Moment) -> Option<Moment> {
        self.advance(self.offset(later))
    }

    #[inline]
    fn advance(&self, later: u64) -> Option<Moment> {
        let mut seen = self.nanos.load(SeqCst);
        loop {
            let next = if self.offset(Moment::now()) < seen {
                seen.max(later)
            } else {
                PASSED
            };
            if next != seen
                && let Err(changed) = self.nanos.compare_exchange(seen, next, SeqCst, SeqCst)
            {
                seen = changed;
                continue;
            }
            return (next != PASSED).then(|| self.base + Duration::from_nanos(next));
        }
    }

    pub(super) fn end(&self) {
        self.nanos.store(PASSED, SeqCst);
    }

    fn offset(&self, moment: Moment) -> u64 {
        (moment - self.base).as_nanos() as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rt::clock::trusted;

    const HOUR: Duration = Duration::from_secs(3600);

    #[test]
    fn a_deadline_moves_only_later() {
        let start = Moment::now();
        let deadline = Deadline::new(start, HOUR);
        assert_eq!(deadline.extend_to(start + HOUR / 2), Some(start + HOUR));
        assert_eq!(deadline.extend_to(start + HOUR * 2), Some(start + HOUR * 2));
    }

    #[test]
    fn a_passed_deadline_is_never_revived() {
        let deadline = Deadline::new(
            Moment::now() - Duration::from_millis(2),
            Duration::from_millis(1),
        );
        assert_eq!(deadline.extend_to(Moment::now() + HOUR), None);
        assert_eq!(deadline.get(), None);
    }

    #[test]
    fn one_percent_and_a_millisecond_are_not_trusted() {
        assert_eq!(
            trusted(Duration::from_secs(30)),
            Duration::from_millis(29_699)
        );
        for wanted in [
            Duration::from_nanos(1),
            Duration::from_millis(99),
            HOUR * 9000,
        ] {
            assert!(trusted(ttl_for(wanted)) >= wanted);
        }
    }
}
