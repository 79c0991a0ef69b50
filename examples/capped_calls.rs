//! Twelve workers, each with a client of its own, make at most three calls at once to a service.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use leasehold::{Client, Result};

static IN_FLIGHT: AtomicU32 = AtomicU32::new(0);
static PEAK: AtomicU32 = AtomicU32::new(0);

fn call_service() {
    PEAK.fetch_max(IN_FLIGHT.fetch_add(1, SeqCst) + 1, SeqCst);
    thread::sleep(Duration::from_millis(20));
    IN_FLIGHT.fetch_sub(1, SeqCst);
}

fn work() -> Result<()> {
    let client = Client::connect(std::env::var("REDIS_URL").expect("set REDIS_URL"))?;
    let slots = client.semaphore("example:geocoder", 3);
    for _ in 0..10 {
        let _permit = slots.acquire()?;
        call_service();
    }
    Ok(())
}

fn main() -> Result<()> {
    for worker in [work; 12].map(thread::spawn) {
        worker.join().unwrap()?;
    }
    println!("120 calls, at most {} at once", PEAK.load(SeqCst));
    assert_eq!(PEAK.load(SeqCst), 3);
    Ok(())
}
