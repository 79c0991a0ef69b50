//! Java's `@Lock` over a `DistributedLock` interface: keys from nested fields, a busy message for
//! end users, and lock and unlock by key and request id, on any back end.

use std::thread;
use std::time::Duration;

use leasehold::{Client, ErrorKind, Result, locked};

struct User {
    id: u64,
}

struct Order {
    user: User,
    item: &'static str,
}

struct Orders {
    locks: Client,
}

impl Orders {
    #[locked(
        client = self.locks,
        prefix = "example:order",
        keys = [order.user.id, order.item],
        fixed_lease = "10s",
        wait = "20ms",
        retries = 2,
        busy = "Your order is already being placed."
    )]
    fn place(&self, order: &Order) -> Result<String> {
        Ok(format!("{} for user {}", order.item, order.user.id))
    }
}

fn exercise(locks: Client) -> Result<()> {
    let lock = locks.mutex("example:order:7:tea");
    let (orders, user) = (Orders { locks }, User { id: 7 });
    let order = Order { user, item: "tea" };

    // A lease belongs to a request, so it can end on another thread.
    let lease = lock.try_acquire_as("request-1")?;
    let refusal = orders.place(&order).unwrap_err();
    assert_eq!(refusal.message(), "Your order is already being placed.");
    thread::spawn(move || lease.release()).join().unwrap()?;

    // Or in another process, which needs only the key and the id.
    lock.acquire_as("request-2")?.leave_to_expire()?;
    lock.extend_as("request-2", Duration::from_secs(60))?;
    let wrong_id = lock.release_as("request-1").unwrap_err();
    assert_eq!(wrong_id.kind(), ErrorKind::Lost);
    lock.release_as("request-2")?;

    println!("placed: {}", orders.place(&order)?);
    Ok(())
}

fn main() -> Result<()> {
    let url = std::env::var("REDIS_URL").expect("set REDIS_URL");
    exercise(Client::connect(url)?)?;
    exercise(Client::in_memory())
}
