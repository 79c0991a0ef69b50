//! Requests that are *posted*: written at once, with nobody waiting for the reply.
//!
//! Their connection is then *unread*. The next sender takes it, so that its own request follows them
//! and their replies come with its own. If no sender comes, a reader thread collects the replies.

use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};
use std::{io, thread};

use crossbeam_channel::{Receiver, Sender};
use parking_lot::Mutex;

use super::failure;
use super::pool::{Link, PooledLink};
use super::request::{Receipt, Request};
use super::server::Server;
use crate::rt::threads;
use crate::{Error, Result};

/// While requests are being posted, the reader looks this often instead of waking for each.
const NAP: Duration = Duration::from_millis(2);

/// The reader leaves a connection to those who are still posting on it, until it owes this many replies.
const MOST_OWED: usize = 10_000;

#[derive(Default)]
pub(super) struct Posted {
    unread: Mutex<Vec<PooledLink>>,
    /// Wakes the reader, which ends when this is dropped.
    bell: OnceLock<Sender<()>>,
}

impl Server {
    pub(super) fn start_reader(self: &Arc<Self>) -> Result<()> {
        if self.posted.bell.get().is_none() {
            let ((bell, rings), server) = (crossbeam_channel::bounded(1), Arc::downgrade(self));
            threads::spawn("leasehold-read", move || read(&server, &rings))?;
            // If another thread has got here first, this reader ends at once.
            let _ = self.posted.bell.set(bell);
        }
        Ok(())
    }

    /// The link that was last posted on, if it is still unread. The caller must read it or hand it back.
    pub(super) fn take_unread(&self) -> Option<PooledLink> {
        self.posted.bell.get()?;
        self.posted.unread.lock().pop()
    }

    /// Never connects, and never waits for the server. With no connection at hand, each request fails
    /// as one that was not sent.
    pub(super) fn write_posted(
        &self,
        requests: Vec<(Request<'static>, Receipt)>,
        deadline: Instant,
    ) {
        if requests.is_empty() {
            return;
        }
        let unread = self.take_unread();
        let opened = (unread.or_else(|| self.check_out(Instant::now()).ok()))
            .and_then(|mut link| Some((self.take_open(&mut link)?.0, link)));
        let Some((mut connection, mut link)) = opened else {
            let unsent = Error::unavailable("no connection was open").in_doubt(false);
            return (requests.into_iter()).for_each(|(_, it)| it.settle(Err(unsent.clone())));
        };
        if let Err(error) = connection.post(requests, deadline) {
            return connection.fail(&failure::broken(&self.address, error));
        }
        self.put_back(&mut link, connection);
        self.posted.unread.lock().push(link);
        self.wake_reader();
    }

    pub(super) fn wake_reader(&self) {
        self.posted.bell.get().map(|bell| bell.try_send(()));
    }

    /// Reads the replies that have come, and says whether any more are to be waited for.
    fn collect(&self, link: &mut Link) -> bool {
        let Some(Err(error)) = (link.connection.as_mut()).map(|it| it.settle_owed(Instant::now()))
        else {
            return false;
        };
        let has_time = (link.last_used).is_some_and(|sent| sent.elapsed() < self.pooling.timeout);
        if error.kind() == io::ErrorKind::TimedOut && has_time {
            return true;
        }
        self.distrust_idle_connections();
        if let Some(connection) = link.connection.take() {
            connection.fail(&failure::broken(&self.address, error));
        }
        false
    }
}

fn read(server: &Weak<Server>, rings: &Receiver<()>) {
    // A link that is slow to answer stays here, so that no sender is held up behind it.
    let (mut links, mut has_more) = (Vec::new(), false);
    while has_more || !links.is_empty() || rings.recv().is_ok() {
        thread::sleep(NAP);
        let Some(server) = server.upgrade() else {
            return;
        };
        // A posted request has no thread of its own to notice that it is stuck in the queue.
        has_more = server.relieve_senders(Instant::now() + server.pooling.timeout);
        let is_due = |link: &mut PooledLink| {
            link.last_used.is_none_or(|used| used.elapsed() >= NAP)
                || (link.connection.as_ref()).is_none_or(|it| it.owed() >= MOST_OWED)
        };
        let mut unread = server.posted.unread.lock();
        links.extend(unread.extract_if(.., is_due));
        has_more |= !unread.is_empty();
        drop(unread);
        links.retain_mut(|link| server.collect(link));
    }
}
