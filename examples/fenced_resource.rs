//! A resource that refuses a holder whose lease has run out.
//!
//! It records the highest token on reads as well as writes. Otherwise a stale write could land
//! between the next holder's read and write, be accepted, and then be overwritten.

use std::thread;
use std::time::Duration;

use leasehold::Client;
use redis::{Connection, Script};

/// Reads the balance, or writes it if given one. Replies with nil to a stale token.
const ACCESS: &str = "
    if tonumber(ARGV[1]) < tonumber(redis.call('HGET', KEYS[1], 'token') or 0) then return false end
    redis.call('HSET', KEYS[1], 'token', ARGV[1])
    if ARGV[2] then redis.call('HSET', KEYS[1], 'balance', ARGV[2]) end
    return redis.call('HGET', KEYS[1], 'balance') or 0";

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

fn access(data: &mut Connection, token: u64, write: Option<u64>) -> Result<u64> {
    let script = Script::new(ACCESS);
    let balance: Option<_> = script
        .key("example:wallet")
        .arg((token, write))
        .invoke(data)?;
    Ok(balance.ok_or("refused: a later holder has been here")?)
}

fn main() -> Result<()> {
    let url = std::env::var("REDIS_URL").expect("set REDIS_URL");
    let data = &mut redis::Client::open(&*url)?.get_connection()?;
    let lock = Client::connect(&url)?.mutex("example:wallet-lock");

    // The first holder reads, and then stalls for longer than its lease.
    let slow = lock
        .clone()
        .fixed_lease(Duration::from_millis(500))
        .lock()?;
    let start = access(data, slow.fencing_token(), None)?;

    let next = thread::spawn(move || lock.acquire_as("next")).join();
    let next = next.map_err(|_| "the thread panicked")??;
    let balance = access(data, next.fencing_token(), None)?;

    // The first wakes and writes, just before the second does.
    let refusal = access(data, slow.fencing_token(), Some(start + 1)).unwrap_err();
    println!("the stale write was {refusal}");
    assert!(!slow.is_held());

    let end = access(data, next.fencing_token(), Some(balance + 10))?;
    assert_eq!(end, start + 10);
    Ok(())
}
