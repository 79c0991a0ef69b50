//! What lets a future wait for blocking work, with no runtime. It knows nothing of locks.
//!
//! A future hands a [`Job`] to the [`Crew`], and waits for the job to fill a [`Slot`].

mod crew;
mod slot;
mod timer;

pub(crate) use crew::{Crew, Job, Progress};
pub(crate) use slot::{Slot, Woken};
pub(crate) use timer::Alarm;
