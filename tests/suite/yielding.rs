//! On a busy machine, each yield of the processor can cost a thread tens of milliseconds. So a timed
//! sleep must not yield.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::thread;

use crate::support::process::alone;
use crate::support::*;

const WAITER: &str = "timed-waiter";

/// How often the waiter and any renewal thread have yielded.
static YIELDS: AtomicU32 = AtomicU32::new(0);

/// It takes the place of the C library's function in this program.
#[unsafe(no_mangle)]
extern "C" fn sched_yield() -> libc::c_int {
    let mut name = [0_u8; 16];
    // SAFETY: a thread's name has at most 16 bytes.
    unsafe { libc::prctl(libc::PR_GET_NAME, name.as_mut_ptr()) };
    let counts = name.starts_with(WAITER.as_bytes()) || name.starts_with(b"leasehold-renew");
    YIELDS.fetch_add(counts.into(), SeqCst);
    // SAFETY: it takes and returns only numbers.
    unsafe { libc::syscall(libc::SYS_sched_yield) as libc::c_int }
}

/// A contended mutex yields too, so a few are allowed. A sleep that yields does so eight times.
fn assert_seldom_yields(sleep: impl Fn() + Send) {
    const TIMES: u32 = 50;
    let repeat = move || {
        thread::yield_now();
        assert!(YIELDS.swap(0, SeqCst) > 0);
        (0..TIMES).for_each(|_| sleep());
    };
    thread::scope(|scope| {
        let waiter = thread::Builder::new().name(WAITER.into());
        waiter.spawn_scoped(scope, repeat).unwrap();
    });
    let yields = YIELDS.load(SeqCst);
    assert!(yields < 3 * TIMES, "{yields} yields");
}

#[test]
fn a_timed_wait_does_not_yield() {
    alone(|| {
        let lock = Client::in_memory().mutex("a");
        let _held = rival(&lock);
        assert_seldom_yields(|| assert_eq!(kind(lock.try_lock_for(ms(20))), Busy));
    });
}

#[test]
fn the_renewal_thread_does_not_yield_between_its_timers() {
    alone(|| {
        let lock = Client::in_memory().mutex("a").fixed_lease(ms(50));
        assert_seldom_yields(|| {
            let guard = lock.lock().unwrap();
            thread::sleep(guard.remaining() + ms(10));
        });
    });
}
