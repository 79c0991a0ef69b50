//! Who counts as the owner.

use std::cell::RefCell;
use std::thread;

use crate::support::*;

#[test]
fn a_second_client_of_the_same_store_reenters_and_another_database_does_not() -> Result<()> {
    let server = Server::start();
    let _outer = direct(&server).mutex("app:a").lock()?;
    let prefixed = Client::builder(server.url() + "/0")
        .key_prefix("app:")
        .build()?;
    assert_eq!(prefixed.mutex("a").try_lock()?.hold_count(), 2);
    assert_eq!(
        Client::connect(server.url() + "/1")?
            .mutex("app:a")
            .try_lock()?
            .hold_count(),
        1
    );
    Ok(())
}

#[test]
fn a_stored_host_pid_and_thread_prove_nothing() -> Result<()> {
    let server = Server::start();
    let lock = direct(&server).mutex("a");
    let value: String = lock
        .lock()?
        .run(|_| Ok::<_, Error>(server.query(&["GET", "a"])))?;
    server.query::<()>(&["SET", "a", &value]);
    assert_eq!(kind(lock.try_lock()), Busy);
    Ok(())
}

#[test]
fn a_holder_that_was_replaced_changes_nothing_and_is_told() -> Result<()> {
    let server = Server::start();
    let lock = direct(&server).mutex("a");
    let ends: [fn(Guard) -> Result<()>; 2] = [Guard::unlock, |guard| guard.extend_to(secs(600))];
    for end in ends {
        let stale = lock.lock()?;
        server.query::<()>(&["DEL", "a"]);
        let successor = rival(&direct(&server).mutex("a"));
        let value: String = server.query(&["GET", "a"]);
        assert_eq!(kind(end(stale)), Lost);
        assert_eq!(server.query::<String>(&["GET", "a"]), value);
        assert!((secs(20)..=secs(30)).contains(&time_left(&server, "a")));
        successor.release()?;
    }
    Ok(())
}

#[test]
fn a_guard_in_a_thread_local_is_safe_in_either_order_of_destruction() {
    thread_local!(static KEPT: RefCell<Option<Guard>> = const { RefCell::new(None) });
    let server = Server::start();
    for registered_first in [true, false] {
        let lock = direct(&server).mutex("a");
        let keep = move || {
            if registered_first {
                KEPT.take();
            }
            KEPT.set(Some(lock.lock().unwrap()));
        };
        thread::spawn(keep).join().unwrap();
        assert!(!exists(&server, "a"));
    }
}

#[test]
fn locking_in_a_thread_local_destructor_works_or_is_an_error() {
    struct Late(Mutex, crossbeam_channel::Sender<Result<()>>);
    impl Drop for Late {
        fn drop(&mut self) {
            self.1.send(self.0.lock().map(drop)).unwrap();
        }
    }
    thread_local!(static LATE: RefCell<Option<Late>> = const { RefCell::new(None) });
    let (lock, (send, outcome)) = (
        Client::in_memory().mutex("a"),
        crossbeam_channel::bounded(1),
    );
    elsewhere(|| {
        LATE.set(Some(Late(lock.clone(), send)));
        drop(lock.lock());
    });
    if let Err(error) = outcome.recv_timeout(PATIENCE).unwrap() {
        fails(Err::<(), _>(error), Invalid, "the thread is ending");
    }
    assert!(!lock.is_locked().unwrap());
}

#[test]
fn a_forked_child_is_no_owner_and_disturbs_nothing() {
    process::alone(|| {
        let server = Server::start();
        let lock = direct(&server).mutex("a");
        let guard = lock.lock().unwrap();
        // SAFETY: the child runs only this test's code, and leaves without running destructors.
        let child = unsafe { libc::fork() };
        if child == 0 {
            // A panic that went further would stop the parent's server.
            let checked = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
                assert!(!guard.is_held() && !lock.is_held_by_current_thread());
                assert_eq!(kind(lock.try_lock()), Invalid);
                drop((guard, lock));
            }));
            // SAFETY: it only ends the process.
            unsafe { libc::_exit(i32::from(checked.is_err())) };
        }
        let mut status = -1;
        // SAFETY: `status` outlives the call.
        unsafe { libc::waitpid(child, &mut status, 0) };
        assert_eq!(status, 0);
        assert_eq!(lock_keys(&server), ["a"]);
        guard.unlock().unwrap();
    });
}
