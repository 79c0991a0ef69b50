//! What macOS and Windows do differently, imitated on Linux.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use libc::{c_int, c_void, socklen_t};

use crate::support::process::{alone, limit};
use crate::support::*;

static REFUSES_OPTIONS: AtomicBool = AtomicBool::new(false);

/// It takes the place of the C library's function in this program.
#[unsafe(no_mangle)]
unsafe extern "C" fn setsockopt(
    socket: c_int,
    level: c_int,
    name: c_int,
    value: *const c_void,
    length: socklen_t,
) -> c_int {
    type Function = unsafe extern "C" fn(c_int, c_int, c_int, *const c_void, socklen_t) -> c_int;
    static REAL: OnceLock<Function> = OnceLock::new();
    // SAFETY: the C library's function has this type, and gets the caller's own arguments.
    unsafe {
        if REFUSES_OPTIONS.load(SeqCst) {
            *libc::__errno_location() = libc::EINVAL;
            return -1;
        }
        let find = || libc::dlsym(libc::RTLD_NEXT, c"setsockopt".as_ptr());
        let real = REAL.get_or_init(|| std::mem::transmute::<*mut c_void, Function>(find()));
        real(socket, level, name, value, length)
    }
}

/// macOS refuses every option once the peer has hung up, and on Windows a socket's timeout is unusable.
#[test]
fn nothing_depends_on_a_sockets_options() {
    alone(|| {
        let server = Server::start();
        REFUSES_OPTIONS.store(true, SeqCst);
        let (lock, other) = (direct(&server).mutex("a"), direct(&server).mutex("a"));
        let guard = lock.lock().unwrap();
        assert_eq!(elsewhere(|| kind(other.try_lock_for(BRIEF))), Busy);
        let waiter = waiter(&other).blocked();
        drop(guard);
        waiter.join().unwrap();
        server.freeze();
        fails(lock.try_lock(), Unavailable, "no reply");
        server.kill();
        fails(other.try_lock(), Unavailable, "refused");
    });
}

#[test]
fn the_tests_raise_a_limit_of_256_files() {
    alone(|| {
        limit(libc::RLIMIT_NOFILE, 256);
        let server = Server::start();
        let connect = |_| std::net::TcpStream::connect(("127.0.0.1", server.port())).ok();
        assert_eq!(Vec::from_iter((0..300).filter_map(connect)).len(), 300);
    });
}
