//! Transfers between two accounts, in both directions at once, with no deadlock and no lost money.

use std::thread;

use leasehold::{Client, locked};
use redis::{Commands, Connection};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

#[locked(client = client, names = ["{from}:lock", "{to}:lock"])]
fn transfer(client: &Client, data: &mut Connection, from: &str, to: &str, sum: i64) -> Result<()> {
    let (source, target): (i64, i64) = data.mget(&[from, to])?;
    Ok(data.mset(&[(from, source - sum), (to, target + sum)])?)
}

fn main() -> Result<()> {
    let url = std::env::var("REDIS_URL").expect("set REDIS_URL");
    let (a, b) = ("example:account:a", "example:account:b");
    let mut data = redis::Client::open(&*url)?.get_connection()?;
    let () = data.mset(&[(a, 1000), (b, 1000)])?;

    let tellers = [(a, b, 3), (b, a, 1), (a, b, 2), (b, a, 1)].map(|(from, to, sum)| {
        let url = url.clone();
        thread::spawn(move || {
            let client = Client::connect(&url)?;
            let mut data = redis::Client::open(url)?.get_connection()?;
            (0..100).try_for_each(|_| transfer(&client, &mut data, from, to, sum))
        })
    });
    for teller in tellers {
        teller.join().unwrap()?;
    }

    let balances: (i64, i64) = data.mget(&[a, b])?;
    println!("after 400 transfers the balances are {balances:?}");
    assert_eq!(balances, (700, 1300));
    Ok(())
}
