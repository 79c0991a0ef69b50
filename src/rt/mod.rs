//! Threads and time. It knows nothing of locks.
//!
//! Each client has one [`Runtime`]. Work that must not block goes to its timer, and work that may block
//! goes to its executor. A [`Promise`](promise::Promise) carries a result to whoever waits for it.

pub(crate) mod backoff;
pub(crate) mod cancel;
pub(crate) mod channels;
pub(crate) mod clock;
pub(crate) mod executor;
pub(crate) mod promise;
pub(crate) mod report;
pub(crate) mod simulated;
#[cfg(feature = "async")]
pub(crate) mod task;
pub(crate) mod threads;
#[cfg_attr(
    not(feature = "async"),
    allow(dead_code, reason = "only futures set alarms")
)]
pub(crate) mod timer;
pub(crate) mod times;
#[cfg(feature = "async")]
mod waker_thread;
pub(crate) mod wakers;

use std::sync::Arc;

use self::executor::Executor;
use self::report::Reporter;
use self::timer::Timer;
use crate::base::error::Result;
use crate::base::event::Observer;

/// A client's background threads. They end when this is dropped.
pub(crate) struct Runtime {
    pub(crate) timer: Timer,
    pub(crate) executor: Executor,
    pub(crate) reporter: Arc<Reporter>,
    #[cfg(feature = "async")]
    pub(crate) task_wakers: waker_thread::WakerThread,
}

impl Runtime {
    pub(crate) fn start(observer: Option<Observer>) -> Result<Arc<Self>> {
        let (reporter, timer) = (Reporter::start(observer)?, Timer::start()?);
        Ok(Arc::new(Self {
            executor: Executor::new("leasehold-work", times::THREAD_LINGER, &timer),
            timer,
            reporter,
            #[cfg(feature = "async")]
            task_wakers: waker_thread::WakerThread::default(),
        }))
    }
}
