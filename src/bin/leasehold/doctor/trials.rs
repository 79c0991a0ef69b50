//! Using locks as a program would, under names that nothing else uses.

use std::thread;
use std::time::{Duration, Instant};

use leasehold::diagnostics::Primary;
use leasehold::{Client, ClientBuilder, Error, ErrorKind, Guard, Result};

use super::finding::{Finding, Verdict};

/// The lease of each trial's lock, and the window of its record.
const LEASE: Duration = Duration::from_secs(10);

/// For how many ms a lock is held for the other client to wait. A slow link needs the later ones.
const HOLDS: [u64; 3] = [300, 1500, 6000];

/// Enough names to find one on each primary of a large cluster.
const NAMES: u32 = 20_000;

/// Two clients that share only the servers, as two processes would.
pub struct Pair {
    pub holder: Client,
    pub waiter: Client,
    stem: String,
}

/// Takes a lock through a client, at once or within a wait.
type Take<'a> = &'a (dyn Fn(&Client, Option<Duration>) -> Result<Guard> + Sync);

impl Pair {
    pub fn new(builder: &ClientBuilder) -> Result<Self> {
        let builder = builder.clone().lazy().outage_timeout(Duration::ZERO);
        Ok(Self {
            holder: builder.clone().build()?,
            waiter: builder.build()?,
            stem: format!("leasehold:doctor:{:x}", fastrand::u64(..)),
        })
    }

    /// A name whose lock lives on this primary.
    fn name_on(&self, primary: &Primary, check: &str) -> Option<String> {
        let mut names = (0..NAMES).map(|number| format!("{}:{check}:{number}", self.stem));
        names.find(|name| primary.has(&self.holder, name))
    }

    pub fn admission_on(&self, primary: &Primary) -> Option<Finding> {
        let (check, name) = ("new locks", self.name_on(primary, "admission")?);
        Some(
            match leasehold::diagnostics::admission(&self.holder, &name) {
                Ok(()) => Verdict::Ok.of(check, "they are not held back"),
                Err(error) => Verdict::Fail.of_error(check, &error),
            },
        )
    }

    pub fn hand_over_on(&self, primary: &Primary) -> [Finding; 2] {
        let trial = |check, take: fn(&Client, &str, Option<Duration>) -> Result<Guard>| {
            let Some(name) = self.name_on(primary, check) else {
                return Verdict::Unknown.of(check, "no name with this key prefix was found here");
            };
            let waits = self.waiter.stats().waited;
            for hold in HOLDS.map(Duration::from_millis) {
                match self.hand_over(&|client, wait| take(client, &name, wait), hold) {
                    Ok(_) if self.waiter.stats().waited == waits => {}
                    Ok(time) => return Verdict::Ok.of(check, format!("handed over in {time:.1?}")),
                    Err(error) => return Verdict::Fail.of_error(check, &error),
                }
            }
            Verdict::Unknown.of(
                check,
                "the lock works, but the waiter always came after the release",
            )
        };
        [
            trial("mutex", |client, name, wait| {
                let lock = client.mutex(name).lease(LEASE);
                lock.holder()?;
                wait.map_or_else(|| lock.try_lock(), |wait| lock.try_lock_for(wait))
            }),
            trial("read-write lock", |client, name, wait| {
                let lock = client.rw_lock(name).lease(LEASE);
                wait.map_or_else(|| lock.try_write(), |wait| lock.try_write_for(wait))
            }),
        ]
    }

    /// Returns the time from the release until the waiter had the lock.
    fn hand_over(&self, take: Take<'_>, hold: Duration) -> Result<Duration> {
        let guard = take(&self.holder, None)?;
        let (tell, news) = crossbeam_channel::bounded(0);
        let wait = move || {
            match take(&self.waiter, None) {
                Ok(_) => return Err(broken("two clients had the lock at once")),
                Err(error) if !error.is_busy() => return Err(error),
                Err(_) => drop(tell.send(())),
            }
            let guard = take(&self.waiter, Some(LEASE * 2))?;
            let entry = (Instant::now(), guard.fencing_token());
            guard.unlock().map(|()| entry)
        };
        thread::scope(|scope| {
            let waiter = (thread::Builder::new().spawn_scoped(scope, wait)).map_err(|cause| {
                Error::new(
                    ErrorKind::Unavailable,
                    format!("cannot start a thread: {cause}"),
                )
            })?;
            // The second call ends early only if the waiter does.
            let _ = (news.recv(), news.recv_timeout(hold));
            let (renewed, token) = (guard.extend_to(LEASE * 2), guard.fencing_token());
            let released = Instant::now();
            let unlocked = guard.unlock();
            let entry = waiter
                .join()
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            match renewed.and(unlocked).and(entry)? {
                (entered, _) if entered < released => {
                    Err(broken("two clients had the lock at once"))
                }
                (_, next) if next <= token => Err(broken("the fencing token did not rise")),
                (entered, _) => Ok(entered - released),
            }
        })
    }

    pub fn replay(&self) -> Finding {
        let run = |client: &Client, result| {
            let once = client.once(&self.stem, LEASE).lease(LEASE).wait(LEASE);
            once.run(|_| Ok::<_, Error>(result))
        };
        match run(&self.holder, "first").and_then(|_| run(&self.waiter, "second")) {
            Ok(outcome) if outcome.value == b"first" => {
                Verdict::Ok.of("run-once", "a result was replayed")
            }
            Ok(_) => Verdict::Fail.of("run-once", "the work ran twice"),
            Err(error) => Verdict::Fail.of_error("run-once", &error),
        }
    }

    pub fn list(&self) -> Finding {
        let name = format!("{}:listed", self.stem);
        let Ok(guard) = self.holder.mutex(&name).lease(LEASE).try_lock() else {
            return Verdict::Unknown.of("listing", "there was no lock to look for");
        };
        let listed = self.waiter.list(&name);
        drop(guard);
        match listed {
            Ok(holders) if holders.len() == 1 => Verdict::Ok.of("listing", "a held lock was found"),
            Ok(_) => Verdict::Warn.of("listing", "a held lock was missed, so lists are incomplete"),
            Err(error) => Verdict::Warn.of("listing", format!("locks cannot be listed: {error}")),
        }
    }
}

fn broken(what: &str) -> Error {
    Error::new(ErrorKind::Unsupported, what)
}
