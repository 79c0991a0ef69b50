//! Holding a lock: re-entry, deadlines, renewal and release. It knows nothing of Redis, or of how
//! locks are waited for.
//!
//! A [`Tenure`] is the life of one grant from the store. A [`Hold`] is one user's use of it. A tenure
//! has several holds when threads take turns, or when a writer also reads.
//!
//! The main parts each use only those after them: `reentry`, `hold`, `engine`, `renewal`,
//! `timetable`, `worker`, `tenure`, `core`, `release`.

mod activity;
mod callback;
mod core;
mod deadline;
mod ending;
mod engine;
mod exit;
#[cfg(feature = "async")]
mod future;
mod hold;
mod key_watches;
pub(crate) mod owner;
pub(crate) mod reentry;
mod release;
mod renewal;
mod signal;
mod tenure;
mod terms;
mod timetable;
mod trouble;
mod unanswered;
mod worker;

pub(crate) use activity::Active;
pub(crate) use callback::UnderWay;
pub(crate) use core::{Core, Settings};
pub(crate) use ending::{Ending, Parting};
pub(crate) use engine::Engine;
pub(crate) use hold::{Hold, View};
pub(crate) use signal::Signal;
pub(crate) use tenure::{LocalPlace, Tenure};
pub(crate) use terms::{LONGEST, Terms, check_duration};
pub(crate) use unanswered::{PostedReleases, Unanswered};
