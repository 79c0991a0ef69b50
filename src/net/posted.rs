//! Requests that are *posted*: written at once, with nobody waiting for the reply.
//!
//! Their connection is then *unread*. The next sender takes it, so that its own request follows them
//! and their replies come with its own. If no sender comes, the combiner's reader collects the replies.

use std::io;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::connections::Connections;
use super::failure;
use super::pipeline::Pipeline;
use super::pool::{Link, PooledLink};
use super::receipt::Receipt;
use super::request::{Request, Via};
use crate::Error;

/// While requests are being posted, the reader looks this often instead of waking for each.
pub(super) const NAP: Duration = Duration::from_millis(2);

/// The reader leaves a connection to those who are still posting on it, until it owes this many replies.
const MOST_OWED: usize = 10_000;

/// The links whose replies nobody has read.
#[derive(Default)]
pub(super) struct Unread {
    recent: Mutex<Vec<PooledLink>>,
    /// Those that are slow to answer. No sender is held up behind them.
    slow: Mutex<Vec<PooledLink>>,
}

impl Unread {
    /// The link that was last posted on, if it is still unread. The caller must read it or hand it back.
    pub(super) fn take(&self) -> Option<PooledLink> {
        self.recent.lock().pop()
    }

    /// Never connects, and never waits for the server. With no connection at hand, each request fails
    /// as one that was not sent.
    pub(super) fn write(
        &self,
        server: &Connections,
        requests: Vec<(Request<'static>, Receipt)>,
        deadline: Instant,
    ) {
        let link = self
            .take()
            .or_else(|| server.check_out(Instant::now()).ok());
        let open = link.and_then(|mut link| Some((server.take_open(&mut link)?.0, link)));
        let is_slow = open.is_none();
        let opened = open.or_else(|| {
            let mut link = self.slow.lock().pop_if(|it| server.is_open(it))?;
            Some((link.connection.take()?, link))
        });
        let Some((mut connection, mut link)) = opened else {
            let unsent = Error::unavailable("no connection was open").in_doubt(false);
            return (requests.into_iter()).for_each(|(_, it)| it.settle(Err(unsent.clone())));
        };
        let (requests, receipts): (Vec<_>, Vec<_>) = requests.into_iter().unzip();
        receipts.into_iter().for_each(|it| connection.owe(it));
        let requests = Vec::from_iter(&requests);
        if let Err(error) =
            Pipeline::new(Via::Pool, &requests, deadline).write(&mut connection, None)
        {
            return connection.fail(&failure::broken(&server.address, error));
        }
        if is_slow {
            // It may be dead, so this gives it no more time to answer.
            link.connection = Some(connection);
            self.slow.lock().push(link);
        } else {
            server.put_back(&mut link, connection);
            self.recent.lock().push(link);
        }
    }

    /// Reads the replies that no sender has come for, and says whether any more are to be waited for.
    pub(super) fn collect(&self, server: &Connections) -> bool {
        let is_due = |link: &mut PooledLink| {
            link.last_used.is_none_or(|used| used.elapsed() >= NAP)
                || (link.connection.as_ref()).is_none_or(|it| it.owed() >= MOST_OWED)
        };
        let mut slow = std::mem::take(&mut *self.slow.lock());
        let mut unread = self.recent.lock();
        slow.extend(unread.extract_if(.., is_due));
        let has_more = !unread.is_empty();
        drop(unread);
        slow.retain_mut(|link| read(server, link));
        let has_more = has_more || !slow.is_empty();
        self.slow.lock().extend(slow);
        has_more
    }
}

/// Reads the replies that have come, and says whether any more are to be waited for.
fn read(server: &Connections, link: &mut Link) -> bool {
    let Some(connection) = &mut link.connection else {
        return false;
    };
    let (owed, now) = (connection.owed(), Instant::now());
    let Err(error) = connection.settle_owed(now) else {
        return false;
    };
    if connection.owed() < owed {
        link.last_used = Some(now);
    }
    let has_time = (link.last_used).is_some_and(|sent| sent.elapsed() < server.pooling.timeout);
    if error.kind() == io::ErrorKind::TimedOut && has_time {
        return true;
    }
    server.peer.health.distrust_idle_connections();
    if let Some(connection) = link.connection.take() {
        connection.fail(&failure::broken(&server.address, error));
    }
    false
}
