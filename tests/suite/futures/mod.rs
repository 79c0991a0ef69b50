//! The feature `async`.

mod cancelling;
mod faults;
mod once;
mod runtimes;

use std::pin::Pin;
use std::task::{Context, Waker};

use crate::support::*;

/// Polls a future once. A quick outcome is kept for the next poll.
pub fn begun<T: 'static>(
    future: impl Future<Output = T> + 'static,
) -> Pin<Box<dyn Future<Output = T>>> {
    let mut future = Box::pin(future);
    match future
        .as_mut()
        .poll(&mut Context::from_waker(Waker::noop()))
    {
        std::task::Poll::Ready(outcome) => Box::pin(std::future::ready(outcome)),
        std::task::Poll::Pending => future,
    }
}

#[track_caller]
pub fn await_waiting(client: &Client, count: u64) {
    eventually("the futures to wait", || client.stats().waiting == count);
}

/// Polls the future until `has_come`, and then drops it.
pub fn drop_when<T>(future: impl Future<Output = T>, has_come: impl Fn() -> bool) {
    let mut future = Box::pin(future);
    eventually("the moment to drop it", || {
        let context = &mut Context::from_waker(Waker::noop());
        has_come() || {
            assert!(future.as_mut().poll(context).is_pending());
            false
        }
    });
    within(SLACK, || drop(future));
}
