//! Waiting on a channel until a deadline.
//!
//! A channel's own timed calls yield the processor several times after their deadline has passed. On a
//! busy machine that can take hundreds of milliseconds (invariants 5 and 7). A selection never does so,
//! and `clippy.toml` keeps the other calls out of the library.

use std::time::Instant;

use crossbeam_channel::{Receiver, RecvTimeoutError, Select, SelectedOperation, Sender};

/// The first operation that can go ahead before `until`. The caller must complete it.
pub(crate) fn select<'a>(
    operations: &mut Select<'a>,
    until: Option<Instant>,
) -> Option<SelectedOperation<'a>> {
    match until {
        Some(until) => operations.select_deadline(until).ok(),
        None => Some(operations.select()),
    }
}

pub(crate) fn receive<T>(
    channel: &Receiver<T>,
    until: impl Into<Option<Instant>>,
) -> Result<T, RecvTimeoutError> {
    let mut operations = Select::new();
    operations.recv(channel);
    let chosen = select(&mut operations, until.into()).ok_or(RecvTimeoutError::Timeout)?;
    Ok(chosen.recv(channel)?)
}

/// Says whether the item was sent.
pub(crate) fn send<T>(channel: &Sender<T>, item: T, until: Instant) -> bool {
    let mut operations = Select::new();
    operations.send(channel);
    select(&mut operations, Some(until)).is_some_and(|chosen| chosen.send(channel, item).is_ok())
}
