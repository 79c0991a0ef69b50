//! A blocking, reentrant distributed lock on Redis for threaded programs.
//!
//! ```
//! # fn main() -> leasehold::Result<()> {
//! # let server = fixture::Server::start();
//! # let url = server.url();
//! let client = leasehold::Client::connect(&url)?; // such as "redis://127.0.0.1/"
//! let lock = client.mutex("orders:42");
//!
//! let guard = lock.lock()?;
//! // One thread, on one machine, is here at a time.
//! let again = lock.lock()?; // Re-entry needs no I/O.
//! assert_eq!(again.fencing_token(), guard.fencing_token());
//! # Ok(()) }
//! ```
//!
//! # A lock is a lease
//!
//! The lock is a key that expires, so a crashed holder blocks nobody for long. A background thread
//! renews it while a guard lives. A holder that is paused or cut off for a whole lease loses the
//! lock, and its code keeps running. So:
//!
//! - [`Guard::run`] turns a result into an error if the lock was lost meanwhile.
//! - [`Guard::ensure_held`] checks before a step, with no I/O, and [`Guard::watch`] tells other threads.
//! - [`Guard::fencing_token`] is what protects a resource. See [`Mutex`] for how.
//!
//! ```
//! use std::time::Duration;
//!
//! let client = leasehold::Client::in_memory(); // For tests: the same API, with no Redis.
//! let lock = client.mutex("invoice:7").lease(Duration::from_secs(10));
//! match lock.try_lock_for(Duration::from_secs(3)) {
//!     Ok(guard) => guard.run(|guard| {
//!         println!("writing with token {}", guard.fencing_token());
//!         Ok::<_, leasehold::Error>(())
//!     })?,
//!     Err(error) if error.is_busy() => println!("someone else is on it"),
//!     Err(error) => return Err(error),
//! }
//! # Ok::<(), leasehold::Error>(())
//! ```
//!
//! In these docs, a word such as *busy* or *lost* in italics is the [`ErrorKind`] of that name.
//!
//! # What to use
//!
//! | To | Use |
//! |---|---|
//! | run one at a time | [`Client::mutex`], or `#[locked]` on a function |
//! | hold across threads or processes | [`Mutex::acquire_as`] |
//! | run a request once, and replay its result | [`Client::once`] |
//! | run a job once per period, on any one machine | [`Client::schedule`], and a [`Scheduler`] for many |
//! | have one leader, and standbys | [`Client::election`] |
//! | take a lock in async code | `Mutex::lock_async`, with the feature `async` |
//! | let readers share | [`Client::rw_lock`] |
//! | cap how many run at once | [`Client::semaphore`] |
//! | take several locks without deadlock | [`Client::multi`] |
//! | reach TLS, Sentinel, Cluster or shards | [`Client::builder`] |
//! | share a lock with Java, Python or Go | [`Format`] |
//! | test without Redis | [`Client::in_memory`] and [`Simulator`] |
//! | see why a job is stuck | [`Mutex::holder`], [`Mutex::waiters`], [`ErrorKind::Deadlock`] |
//! | watch it in production | [`Client::ready`], [`Client::list`], [`Client::stats`], [`ClientBuilder::observer`] |
//!
//! # Cargo features
//!
//! | Feature | Adds |
//! |---|---|
//! | `macros` (default) | `#[locked]` |
//! | `async` | futures of a [`Lease`], a [`Once`] and readiness, for any runtime |
//! | `tls` | `rediss://`, through rustls |
//! | `serde` | typed results and fingerprints for [`Once`], and serde for [`Format`], [`Holder`] and [`Stats`] |
//! | `cron` | cron expressions and time zones for a [`Schedule`] |
//! | `cli` | the `leasehold` command |

#![forbid(unsafe_code)]
#![deny(missing_docs)]

// Each layer uses only those after it: api, primitives, acquire, insight, lease, backend, store, wire,
// net, rt, base.
mod acquire;
mod api;
mod backend;
mod base;
mod insight;
mod lease;
mod net;
mod primitives;
mod rt;
pub mod store;
mod wire;

pub use api::builder::ClientBuilder;
pub use api::client::Client;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub use api::diagnostics;
pub use api::naming::LockName;
pub use api::readiness::NotReady;
pub use api::simulator::{Fault, Simulator};
pub use base::error::{Error, ErrorKind, OnceFailure, Result};
pub use base::event::{Event, EventKind, Stats};
#[doc(no_inline)]
pub use crossbeam_channel::Receiver;
pub use insight::{BreakDeadlocks, Waiter};
#[cfg(feature = "macros")]
#[doc = include_str!("api/locked.md")]
pub use leasehold_macros::locked;
pub use net::credentials::Credentials;
#[cfg(feature = "tls")]
pub use net::tls::Tls;
pub use primitives::election::{Election, Leader, Term};
pub use primitives::guard::Guard;
pub use primitives::held::Held;
pub use primitives::lease::Lease;
pub use primitives::multi::{MultiGuard, MultiLock};
pub use primitives::mutex::Mutex;
#[cfg(feature = "async")]
pub use primitives::once::Attempt;
pub use primitives::once::{Once, Outcome};
pub use primitives::rw_lock::RwLock;
pub use primitives::schedule::{LastRun, Pause, Period, RunState, Schedule, Scheduler};
pub use primitives::semaphore::Semaphore;
pub use primitives::watch::Watch;
pub use rt::cancel::Cancel;
pub use wire::claim::Mode;
pub use wire::format::Format;
pub use wire::holder::Holder;

/// Compiles the manual's examples.
#[cfg(all(
    doctest,
    feature = "async",
    feature = "cron",
    feature = "macros",
    feature = "serde",
    feature = "tls"
))]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/async.md")]
#[doc = include_str!("../docs/connecting.md")]
#[doc = include_str!("../docs/deployment.md")]
#[doc = include_str!("../docs/from-java.md")]
#[doc = include_str!("../docs/jobs.md")]
#[doc = include_str!("../docs/once.md")]
#[doc = include_str!("../docs/other-languages.md")]
#[doc = include_str!("../docs/production.md")]
struct Manual;
