//! Four processes sell a limited stock, first without the lock and then with it. `scripts/demo`
//! runs this on a server of its own, which it lets this kill in mid-sale.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, io, thread};

use leasehold::Client;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const STOCK: u64 = 200;
const LEASE: Duration = Duration::from_secs(2);

fn main() -> Result<()> {
    let client = Client::connect(env::var("REDIS_URL").expect("set REDIS_URL"))?;
    if let [_, role, shop] = &Vec::from_iter(env::args())[..] {
        return sell(&client, &Shop(shop.into()), role);
    }
    let shop = Shop(env::temp_dir().join(format!("stock-{}", std::process::id())));

    println!("4 processes sell {STOCK} items.\n");
    finish(shop.open(["unlocked"; 4])?)?;
    let sold = shop.count("sold")?;
    println!(
        "Without the lock: sold {sold}, {} too many.\n",
        sold - STOCK
    );
    assert!(sold > STOCK);

    println!("With the lock:");
    let mut workers = shop.open(["locked", "locked", "locked", "doomed"])?;
    let mut doomed = workers.pop().ok_or("no workers")?;
    let lock = client.mutex("example:stock-lock").lease(LEASE);
    next_line(&mut doomed)?;
    if let Ok(switch) = env::var("CRASH_REDIS") {
        TcpStream::connect(switch)?.read_to_end(&mut Vec::new())?;
        println!(
            "  killed Redis in mid-sale, with {} sold; it came back empty",
            shop.count("sold")?
        );
        assert!(lock.try_lock_for(LEASE * 3 / 2).is_err());
        println!(
            "  process {} took its lock back, and nobody else got in",
            doomed.id()
        );
    }
    let holder = lock.holder()?.and_then(|holder| holder.pid());
    assert_eq!(holder, Some(doomed.id()));
    go_on(&mut doomed)?;

    next_line(&mut doomed)?;
    doomed.kill()?;
    let (killed, sold) = (Instant::now(), shop.count("sold")?);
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
    let (sold, left) = (shop.count("sold")?, shop.count("stock")?);
    println!("  sold {sold}, with {left} left.");
    assert_eq!((sold, left), (STOCK, 0));
    Ok(fs::remove_dir_all(shop.0)?)
}

fn sell(client: &Client, shop: &Shop, role: &str) -> Result<()> {
    let lock = client.mutex("example:stock-lock").lease(LEASE);
    let mut pauses = vec![STOCK / 3, STOCK * 2 / 3];
    pause()?;
    loop {
        let _guard = (role != "unlocked").then(|| lock.lock()).transpose()?;
        let left = shop.count("stock")?;
        if role == "doomed" && pauses.pop_if(|at| left <= *at).is_some() {
            pause()?;
        }
        if left == 0 {
            return Ok(());
        }
        thread::sleep(Duration::from_millis(2)); // Takes the payment.
        shop.file("stock")?.set_len(left - 1)?;
        shop.file("sold")?.write_all(b".")?;
    }
}

/// A directory that stands in for the shop's database. Each count is the length of a file.
struct Shop(PathBuf);

impl Shop {
    fn file(&self, name: &str) -> io::Result<File> {
        let (mut options, appends) = (File::options(), name == "sold");
        options
            .create(true)
            .write(true)
            .append(appends)
            .open(self.0.join(name))
    }

    fn count(&self, name: &str) -> io::Result<u64> {
        Ok(self.file(name)?.metadata()?.len())
    }

    /// Restocks, and starts the workers at the same moment.
    fn open(&self, roles: [&str; 4]) -> Result<Vec<Child>> {
        fs::create_dir_all(&self.0)?;
        self.file("stock")?.set_len(STOCK)?;
        File::create(self.0.join("sold"))?;
        let mut workers = Vec::new();
        for role in roles {
            let mut command = Command::new(env::current_exe()?);
            command.arg(role).arg(&self.0);
            command.stdin(Stdio::piped()).stdout(Stdio::piped());
            next_line(workers.push_mut(command.spawn()?))?;
        }
        workers.iter_mut().try_for_each(go_on)?;
        Ok(workers)
    }
}

/// Tells the parent that this worker has stopped, and waits for [`go_on`].
fn pause() -> io::Result<usize> {
    println!("paused");
    io::stdin().read_line(&mut String::new())
}

fn go_on(worker: &mut Child) -> Result<()> {
    Ok(writeln!(worker.stdin.as_mut().ok_or("no input")?, "go")?)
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
