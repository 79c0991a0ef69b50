//! A rayon batch that locks each account it updates.
//!
//! A rayon worker that waits inside rayon runs other tasks meanwhile. If it holds a guard, such a
//! task would re-enter the lock as though it were the holder. So do the parallel work before
//! locking, and use `non_reentrant` to make a mistake an error.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use leasehold::{Client, Result};
use rayon::prelude::*;

fn main() -> Result<()> {
    let client = Client::connect(std::env::var("REDIS_URL").expect("set REDIS_URL"))?;
    let balances = [const { AtomicU64::new(0) }; 4];

    (0..400).into_par_iter().try_for_each(|payment: usize| {
        let amount: u64 = (1..=100u64).into_par_iter().sum();

        let account = payment % balances.len();
        let lock = client.mutex(format!("example:account:{account}"));
        lock.non_reentrant().lock()?.run(|_| -> Result<()> {
            // A separate read and write, as they would be in a database.
            let balance = balances[account].load(Relaxed);
            balances[account].store(balance + amount, Relaxed);
            Ok(())
        })
    })?;

    assert_eq!(balances.map(AtomicU64::into_inner), [505_000; 4]);
    println!("400 payments, none lost");
    Ok(())
}
