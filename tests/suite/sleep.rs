//! A machine that sleeps. Only the clock that counts from its boot goes on meanwhile.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicI64, Ordering::SeqCst};

use crate::support::process::alone;
use crate::support::*;

static SECONDS_SLEPT: AtomicI64 = AtomicI64::new(0);

/// It takes the place of the C library's function in this program.
#[unsafe(no_mangle)]
unsafe extern "C" fn clock_gettime(
    clock: libc::clockid_t,
    time: *mut libc::timespec,
) -> libc::c_int {
    type Function = unsafe extern "C" fn(libc::clockid_t, *mut libc::timespec) -> libc::c_int;
    static REAL: OnceLock<Function> = OnceLock::new();
    // SAFETY: the C library's function has this type, and the caller gives a valid pointer.
    unsafe {
        let find = || libc::dlsym(libc::RTLD_NEXT, c"clock_gettime".as_ptr());
        let real = REAL.get_or_init(|| std::mem::transmute::<*mut libc::c_void, Function>(find()));
        let outcome = real(clock, time);
        if clock == libc::CLOCK_BOOTTIME {
            (*time).tv_sec += SECONDS_SLEPT.load(SeqCst);
        }
        outcome
    }
}

fn sleep_for(seconds: i64) {
    SECONDS_SLEPT.fetch_add(seconds, SeqCst);
}

#[test]
fn a_holder_that_sleeps_past_its_lease_knows_on_waking() {
    alone(|| {
        let server = Server::start();
        let client = direct(&server);
        let guard = client.mutex("a").lease(secs(600)).lock().unwrap();
        let unwatched = client.semaphore("b", 2).lease(secs(600)).acquire().unwrap();
        let ended = unwatched.watch().ended();
        sleep_for(600);
        assert!(!guard.is_held() && guard.remaining().is_zero());
        assert!(ended.recv_timeout(PATIENCE).unwrap_err().is_disconnected());
        fails(guard.unlock(), Lost, "ran out");
    });
}

#[test]
fn a_holder_that_wakes_in_time_renews_at_once() {
    alone(|| {
        let server = Server::start();
        let guard = direct(&server).mutex("a").lease(secs(600)).lock().unwrap();
        sleep_for(400);
        assert!(guard.is_held());
        eventually("a renewal", || guard.remaining() > secs(500));
        assert!(server.calls("pexpire") > 1);
    });
}

#[test]
fn a_grant_whose_reply_was_slept_through_is_not_trusted() {
    alone(|| {
        let server = Server::start();
        let client = proxied(&server, |builder| builder.request_timeout(PATIENCE));
        let lock = client.mutex("a").lease(secs(600));
        let reply = server.proxy().on(wire::acquire, Action::HoldReply);
        let attempt = task(move || lock.try_lock().map(|guard| guard.is_held()));
        reply.wait();
        sleep_for(600);
        server.query::<()>(&["SET", "a", "a rival's, after the expiry"]);
        reply.release();
        fails(attempt.join(), Unavailable, "ran out");
    });
}
