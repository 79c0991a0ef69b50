//! The r2d2 connection pool.
//!
//! The pool holds [`Link`]s, which connect when first used. So the caller dials within its own
//! deadline and keeps the typed error, and r2d2's reconnect back-off never delays a recovery.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use scheduled_thread_pool::{OnPoolDropBehavior, ScheduledThreadPool};

use super::connection::Connection;
use super::dial::Dials;
use crate::rt::threads;
use crate::{Error, Result};

pub(super) type Pool = r2d2::Pool<Links>;
pub(super) type PooledLink = r2d2::PooledConnection<Links>;

/// A place for one connection. It is empty while the connection is in use, so one that fails, or is
/// left with replies unread, is never seen again.
pub(super) struct Link {
    pub(super) connection: Option<Connection>,
    /// How many failures the server had had when this connection last worked.
    pub(super) epoch: u64,
    pub(super) last_used: Option<Instant>,
    pub(super) dials: Dials,
}

impl Link {
    pub(super) fn new(dials: &Dials) -> Self {
        Self {
            connection: None,
            epoch: 0,
            last_used: None,
            dials: dials.clone(),
        }
    }
}

pub(super) struct Links(Dials);

impl r2d2::ManageConnection for Links {
    type Connection = Link;
    type Error = Infallible;

    fn connect(&self) -> Result<Link, Infallible> {
        Ok(Link::new(&self.0))
    }

    fn is_valid(&self, _: &mut Link) -> Result<(), Infallible> {
        Ok(())
    }

    fn has_broken(&self, _: &mut Link) -> bool {
        false
    }
}

/// Makes a client's pools, which share one housekeeping thread that ends with them.
pub(super) struct Pools(Arc<ScheduledThreadPool>);

impl Pools {
    pub(super) fn new() -> Result<Self> {
        threads::ensure_room()?;
        let builder = || {
            ScheduledThreadPool::builder()
                .num_threads(1)
                .thread_name_pattern("leasehold-pool")
                .on_drop_behavior(OnPoolDropBehavior::DiscardPendingScheduled)
                .build()
        };
        // It panics if the room has been taken meanwhile.
        let threads = std::panic::catch_unwind(builder)
            .map_err(|_| Error::unavailable("cannot start a thread for the pool"))?;
        Ok(Self(Arc::new(threads)))
    }

    /// Has the housekeeping thread run a job that does not block, again and again.
    pub(super) fn every(&self, interval: Duration, job: impl FnMut() + Send + 'static) {
        self.0.execute_with_fixed_delay(interval, interval, job);
    }

    /// `size` must not be zero. r2d2 closes connections that have been idle for ten minutes.
    pub(super) fn make(&self, size: u32) -> Pool {
        r2d2::Pool::builder()
            .max_size(size)
            .test_on_check_out(false)
            .max_lifetime(None)
            .thread_pool(Arc::clone(&self.0))
            .build_unchecked(Links(Dials::for_links(size)))
    }
}
