//! What a client's callers and background threads share.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::activity::Activity;
use super::ending::Parting;
use super::release::Releaser;
use crate::backend::Backend;
use crate::rt::Runtime;
use crate::rt::report::Reporter;

#[derive(Clone)]
pub(crate) struct Settings {
    pub(crate) request_timeout: Duration,
    /// `None` is the back end's usual time.
    pub(crate) outage_timeout: Option<Duration>,
    pub(crate) turn: Duration,
    /// How a drop releases.
    pub(crate) on_drop: Parting,
}

pub(crate) struct Core {
    pub(crate) store: Arc<dyn Backend>,
    pub(crate) settings: Settings,
    pub(crate) runtime: Arc<Runtime>,
    pub(crate) reporter: Arc<Reporter>,
    pub(crate) releaser: Arc<Releaser>,
    pub(super) activity: Arc<Activity>,
}

impl Core {
    pub(super) fn new(store: Arc<dyn Backend>, settings: Settings, runtime: Arc<Runtime>) -> Self {
        let (activity, timeout) = (Arc::default(), settings.request_timeout);
        Self {
            releaser: Releaser::new(store.clone(), timeout, &runtime, &activity),
            store,
            settings,
            reporter: Arc::clone(&runtime.reporter),
            runtime,
            activity,
        }
    }

    pub(crate) fn outage_timeout(&self) -> Duration {
        (self.settings.outage_timeout).unwrap_or_else(|| self.store.usual_time())
    }

    /// The deadline of a request that is sent now.
    pub(crate) fn request_deadline(&self) -> Instant {
        Instant::now() + self.settings.request_timeout
    }
}
