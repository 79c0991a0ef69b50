//! Java's `@DistributeLock` on a method: a lock per method, per caller or per argument, with one
//! try or with retries, and a lease that a watchdog renews.

use std::thread;
use std::time::Duration;

use leasehold::{Client, Result, locked};

/// Stands in for the method's work, so that `main` can call again while the lock is held.
type Meanwhile<'a> = &'a (dyn Fn() + Sync);

struct Reports;

impl Reports {
    /// One at a time, by module, type and method.
    #[locked(wait = "0s", lease = "1s")]
    fn rebuild(&self, meanwhile: Meanwhile) -> Result<()> {
        on_another_thread(meanwhile)
    }

    /// One at a time for each user. The key has only a hash of the header.
    #[locked(caller = authorization, wait = "0s")]
    fn export(&self, authorization: &str, meanwhile: Meanwhile) -> Result<()> {
        on_another_thread(meanwhile)
    }

    /// One at a time for each shop, with retries.
    #[locked(key = "{shop}:close-day", wait = "50ms", retries = 3)]
    fn close_day(&self, shop: &str, meanwhile: Meanwhile) -> Result<()> {
        on_another_thread(meanwhile)
    }
}

fn on_another_thread(work: Meanwhile) -> Result<()> {
    thread::scope(|scope| drop(scope.spawn(work)));
    Ok(())
}

fn is_busy(result: Result<()>) -> bool {
    result.is_err_and(|error| error.is_busy())
}

fn main() -> Result<()> {
    let url = std::env::var("REDIS_URL").expect("set REDIS_URL");
    let client = Client::builder(url).key_prefix("example:").build()?;
    client.set_default()?;

    Reports.rebuild(&|| {
        thread::sleep(Duration::from_millis(1500)); // Longer than the lease.
        assert!(is_busy(Reports.rebuild(&|| ())));
    })?;
    Reports.export("Bearer first", &|| {
        assert!(is_busy(Reports.export("Bearer first", &|| ())));
        assert!(Reports.export("Bearer second", &|| ()).is_ok());
    })?;
    Reports.close_day("north", &|| {
        assert!(is_busy(Reports.close_day("north", &|| ())));
        assert!(Reports.close_day("south", &|| ()).is_ok());
    })?;
    println!("each method refused its duplicate, and nothing else");
    Ok(())
}
