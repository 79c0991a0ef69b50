//! Taking and releasing a lease through futures.

use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};

use leasehold::{Client, Result};

use crate::request::{LEASE, Request};

/// Takes the lock, runs `work` with its token, and releases it.
pub fn hold(client: &Client, request: &Request, work: impl FnOnce(u64)) -> Result<()> {
    let rw_lock = client.rw_lock(request.text("name")).lease(LEASE);
    let wait = request.wait();
    let lease = match request.text("kind") {
        "mutex" if wait.is_zero() => block_on(request.mutex(client).try_lock_async()),
        "read" if wait.is_zero() => block_on(rw_lock.try_read_async()),
        "write" if wait.is_zero() => block_on(rw_lock.try_write_async()),
        "permits" if wait.is_zero() => block_on(request.semaphore(client).try_acquire_async()),
        "mutex" => block_on(request.mutex(client).try_lock_for_async(wait)),
        "read" => block_on(rw_lock.try_read_for_async(wait)),
        "write" => block_on(rw_lock.try_write_for_async(wait)),
        "permits" => block_on(request.semaphore(client).try_acquire_for_async(wait)),
        other => panic!("no such future: {other}"),
    }?;
    work(lease.fencing_token());
    block_on(lease.release_async())
}

struct Unparker(Thread);

impl Wake for Unparker {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

fn block_on<T>(future: impl Future<Output = T>) -> T {
    let waker = Waker::from(Arc::new(Unparker(thread::current())));
    let mut future = pin!(future);
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(output) => return output,
            Poll::Pending => thread::park(),
        }
    }
}
