//! Finishing background releases when the process exits, so that no lock stays taken (invariant 6).

use std::sync::{Arc, Once, Weak};
use std::time::{Duration, Instant};
use std::{mem, process};

use parking_lot::Mutex;

use super::activity::Activity;

struct Client {
    releases: Weak<Activity>,
    request_timeout: Duration,
    /// A forked child has none of its parent's threads, so it must not wait for them.
    pid: u32,
}

static CLIENTS: Mutex<Vec<Client>> = Mutex::new(Vec::new());

/// A server that is down must not hold an exit up for long, whatever the `request_timeout`.
const LONGEST_WAIT: Duration = Duration::from_secs(5);

/// Makes the exit wait until `releases` is idle, for at most `request_timeout`.
pub(super) fn wait_for(releases: &Arc<Activity>, request_timeout: Duration) {
    static HOOK: Once = Once::new();
    // This fails only when memory has run out, and the locks then expire as after a crash.
    HOOK.call_once(|| _ = shutdown_hooks::add_shutdown_hook(finish_releases));
    let mut clients = CLIENTS.lock();
    // Sweeping only a full list keeps the cost constant.
    if clients.len() == clients.capacity() {
        clients.retain(|client| client.releases.strong_count() > 0);
    }
    clients.push(Client {
        releases: Arc::downgrade(releases),
        request_timeout,
        pid: process::id(),
    });
}

extern "C" fn finish_releases() {
    let began = Instant::now();
    // In a forked child, the mutex may be held by a thread that is gone.
    let clients = CLIENTS.try_lock_for(Duration::from_millis(250));
    for client in clients
        .map(|mut it| mem::take(&mut *it))
        .unwrap_or_default()
    {
        if let Some(releases) = (client.releases.upgrade()).filter(|_| client.pid == process::id())
        {
            releases.wait_until_idle(Some(began + client.request_timeout.min(LONGEST_WAIT)));
        }
    }
}
