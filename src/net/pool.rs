//! The r2d2 connection pool.
//!
//! The pool holds [`Link`]s, which connect when first used. So the caller dials within its own
//! deadline and keeps the typed error, and r2d2's reconnect back-off never delays a recovery.

use std::convert::Infallible;
use std::time::Instant;

use super::connection::Connection;
use super::dial::Dials;
use crate::rt::timer::Timer;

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
            dials: *dials,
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

/// `size` must not be zero. r2d2 closes connections that have been idle for ten minutes.
pub(super) fn new_pool(size: u32, timer: &Timer) -> Pool {
    r2d2::Pool::builder()
        .max_size(size)
        .test_on_check_out(false)
        .max_lifetime(None)
        .thread_pool(timer.thread())
        .build_unchecked(Links(Dials::for_links(size)))
}
