//! Four processes sell a limited stock, first without the lock and then with it. `scripts/demo`
//! runs this on a server of its own.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, io, thread};

use leasehold::Client;
use redis::{Commands, Connection};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const STOCK: i64 = 200;
const LEASE: Duration = Duration::from_secs(2);

fn main() -> Result<()> {
    let url = env::var("REDIS_URL").expect("set REDIS_URL");
    let mut data = redis::Client::open(&*url)?.get_connection()?;
    let client = Client::connect(&url)?;
    if let Some(role) = env::args().nth(1) {
        return sell(&client, &mut data, &role);
    }

    println!("4 processes sell {STOCK} items.\n");
    finish(open_shop(&mut data, ["unlocked"; 4])?)?;
    let sold: i64 = data.get("example:sold")?;
    println!(
        "Without the lock: sold {sold}, {} too many.\n",
        sold - STOCK
    );
    assert!(sold > STOCK);

    println!("With the lock:");
    let mut workers = open_shop(&mut data, ["locked", "locked", "locked", "doomed"])?;
    let mut doomed = workers.pop().ok_or("no workers")?;
    next_line(&mut doomed)?;
    let lock = client.mutex("example:stock-lock");
    let holder = lock.holder()?.and_then(|holder| holder.pid());
    assert_eq!(holder, Some(doomed.id()));
    doomed.kill()?;
    let (killed, sold): (_, i64) = (Instant::now(), data.get("example:sold")?);
    println!(
        "  killed process {} in mid-sale, with {sold} sold",
        doomed.id()
    );
    doomed.wait()?;

    drop(lock.lock()?);
    println!(
        "  its {LEASE:?} lease ran out, and sales resumed after {:.2?}",
        killed.elapsed()
    );
    finish(workers)?;
    let (sold, left): (i64, i64) = data.mget(&["example:sold", "example:stock"])?;
    println!("  sold {sold}, with {left} left.");
    assert_eq!((sold, left), (STOCK, 0));
    Ok(())
}

fn sell(client: &Client, data: &mut Connection, role: &str) -> Result<()> {
    let lock = client.mutex("example:stock-lock").lease(LEASE);
    println!("ready");
    io::stdin().read_line(&mut String::new())?;
    loop {
        let _guard = (role != "unlocked").then(|| lock.lock()).transpose()?;
        let left: i64 = data.get("example:stock")?;
        if role == "doomed" && left <= STOCK / 2 {
            println!("stuck");
            io::stdin().read_line(&mut String::new())?;
        }
        if left == 0 {
            return Ok(());
        }
        thread::sleep(Duration::from_millis(2)); // Takes the payment.
        let mut sale = redis::pipe();
        (sale.atomic().set("example:stock", left - 1))
            .incr("example:sold", 1)
            .exec(data)?;
    }
}

/// Restocks, and starts the workers at the same moment.
fn open_shop(data: &mut Connection, roles: [&str; 4]) -> Result<Vec<Child>> {
    let () = data.mset(&[("example:stock", STOCK), ("example:sold", 0)])?;
    let mut workers = Vec::new();
    for role in roles {
        let mut command = Command::new(env::current_exe()?);
        command
            .arg(role)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        next_line(workers.push_mut(command.spawn()?))?;
    }
    for worker in &mut workers {
        writeln!(worker.stdin.as_mut().ok_or("no input")?, "go")?;
    }
    Ok(workers)
}

fn next_line(worker: &mut Child) -> Result<String> {
    let mut lines = BufReader::new(worker.stdout.as_mut().ok_or("no output")?).lines();
    Ok(lines.next().ok_or("a worker ended early")??)
}

fn finish(workers: Vec<Child>) -> Result<()> {
    for mut worker in workers {
        assert!(worker.wait()?.success());
    }
    Ok(())
}
