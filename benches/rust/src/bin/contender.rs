//! Runs leasehold, the floor and the Rust peers, as `order.rs` describes.

use std::collections::HashMap;
use std::io::{self, BufWriter, Write};
use std::thread;
use std::time::Duration;

use bench::order::{Hold, Mode, Order, PERMITS, now};
use fixture::redis;

const MS: Duration = Duration::from_millis(1);

/// Takes a lock, calls its argument, and releases.
type Cycle<'a> = Box<dyn FnMut(&mut dyn FnMut(Mode)) + 'a>;

enum Library {
    Floor(redis::Client),
    Leasehold(leasehold::Client),
    Rlock(rlock::sync_lock::RLock),
    Rslock(rslock::LockManager, tokio::runtime::Runtime),
}

impl Library {
    fn connect(order: &Order) -> Self {
        let hosts = Vec::from_iter(order.ports.split(',').map(|it| format!("127.0.0.1:{it}")));
        let url = match (hosts.join(","), hosts.len()) {
            (host, 1) => format!("redis://{host}"),
            (hosts, _) if order.has_sentinels => format!("redis-sentinel://{hosts}?master=main"),
            (hosts, _) => format!("redis-quorum://{hosts}"),
        };
        match order.library.split('-').next().unwrap() {
            "floor" => Self::Floor(redis::Client::open(url).unwrap()),
            "leasehold" => {
                let mut builder = leasehold::Client::builder(url);
                if order.library.ends_with("-background") {
                    builder = builder.release_in_background();
                }
                Self::Leasehold(builder.build().unwrap())
            }
            "rlock" => Self::Rlock(rlock::sync_lock::RLock::new(url).unwrap()),
            "rslock" => {
                let urls = hosts.iter().map(|host| format!("redis://{host}"));
                let mut manager = rslock::LockManager::new(urls.collect());
                // It pauses for a random whole number of milliseconds below this, so for 1 on average.
                let below = if order.library.ends_with("-1ms") {
                    3
                } else {
                    200
                };
                manager.set_retry(u32::MAX, below * MS);
                Self::Rslock(manager, tokio::runtime::Runtime::new().unwrap())
            }
            other => panic!("unknown library {other:?}"),
        }
    }

    fn cycle<'a>(&'a self, library: &'a str, name: &'a str) -> Cycle<'a> {
        let variant = library.split_once('-').map_or("", |(_, variant)| variant);
        let writes = || fastrand::u8(..10) == 0;
        match (self, variant) {
            (Self::Floor(client), "scripts") => scripts(client.get_connection().unwrap(), name),
            (Self::Floor(client), _) => floor(client.get_connection().unwrap(), name),
            (Self::Leasehold(client), "rw") => {
                let lock = client.rw_lock(name);
                Box::new(move |work| match writes() {
                    true => lock.write().map(|_guard| work(Mode::Alone)).unwrap(),
                    false => lock.read().map(|_guard| work(Mode::Read)).unwrap(),
                })
            }
            (Self::Leasehold(client), "semaphore") => {
                let permits = client.semaphore(name, PERMITS);
                Box::new(move |work| permits.acquire().map(|_permit| work(Mode::Permit)).unwrap())
            }
            (Self::Leasehold(client), _) => {
                let lock = client.mutex(name);
                let lock = if variant == "short" {
                    lock.lease(1000 * MS)
                } else {
                    lock
                };
                Box::new(move |work| lock.lock().map(|_guard| work(Mode::Alone)).unwrap())
            }
            (Self::Rlock(locks), "rw") => Box::new(move |work| {
                if writes() {
                    let mut guard = locks.acquire_write(name).unwrap();
                    work(Mode::Alone);
                    guard.release().unwrap();
                } else {
                    let mut guard = locks.acquire_read(name).unwrap();
                    work(Mode::Read);
                    guard.release().unwrap();
                }
            }),
            (Self::Rlock(locks), _) => {
                let options = match variant {
                    "1ms" => rlock::AcquireOptions::builder()
                        .retry_interval(MS)
                        .build()
                        .unwrap(),
                    _ => rlock::AcquireOptions::default(),
                };
                Box::new(move |work| {
                    let mut guard = locks
                        .acquire_mutex_with_options(name, options.clone())
                        .unwrap();
                    work(Mode::Alone);
                    guard.release().unwrap();
                })
            }
            (Self::Rslock(manager, runtime), _) => Box::new(move |work| {
                let lock = runtime.block_on(manager.lock(name, 30_000 * MS)).unwrap();
                work(Mode::Alone);
                runtime.block_on(manager.unlock(&lock));
            }),
        }
    }
}

/// The least that any Redis lock must do, on a connection of its own. It polls every millisecond.
fn floor(mut connection: redis::Connection, name: &str) -> Cycle<'_> {
    let release = redis::Script::new(
        "if redis.call('GET', KEYS[1]) == ARGV[1] then redis.call('DEL', KEYS[1]) end",
    );
    Box::new(move |work| {
        let id = fastrand::u64(..);
        let mut set = redis::cmd("SET");
        set.arg((name, id, "NX", "PX", 30_000));
        while !set.query::<bool>(&mut connection).unwrap() {
            thread::sleep(MS);
        }
        work(Mode::Alone);
        release.key(name).arg(id).invoke(&mut connection).unwrap()
    })
}

/// Sends what leasehold sends for a free lock, and does nothing else. It cannot wait.
fn scripts(mut connection: redis::Connection, name: &str) -> Cycle<'_> {
    let [acquire, release] = [
        include_str!("../../../../src/wire/lua/shortcut/acquire.lua"),
        include_str!("../../../../src/wire/lua/shortcut/release.lua"),
    ]
    .map(redis::Script::new);
    let helper = move |part: &str| format!("leasehold:{{10266}}:{part}:{name}");
    let [line, signal, counter] = ["line", "signal", "token"].map(helper);
    Box::new(move |work| {
        let id = format!("{:032x}", fastrand::u128(..));
        let keys = (name, &line, &signal, helper(&id), &counter);
        let stamp = format!("leasehold/1 id={id} host=bench pid=1000 thread=1 since=");
        let arguments = (&id, stamp, "", 30_000, "wait");
        let _token: u64 = (acquire.key(&keys).arg(arguments).invoke(&mut connection)).unwrap();
        work(Mode::Alone);
        release.key(&keys).arg(&id).invoke(&mut connection).unwrap()
    })
}

fn contend(library: &Library, order: &Order, name: usize) -> Vec<Hold> {
    let sleep = |nanos| thread::sleep(Duration::from_nanos(nanos));
    let key = format!("{}{name}", order.prefix);
    let (mut cycle, mut holds) = (library.cycle(&order.library, &key), Vec::new());
    sleep(order.start.saturating_sub(now()));
    while let asked = now()
        && asked < order.end
    {
        cycle(&mut |mode| {
            let entered = now();
            sleep(order.hold);
            holds.push(Hold {
                name,
                mode,
                asked,
                entered,
                left: now(),
            });
        });
        sleep(order.pause);
    }
    holds
}

fn main() -> io::Result<()> {
    let mut libraries = HashMap::new();
    println!("ready");
    for line in io::stdin().lines() {
        let order = &Order::parse(&line?);
        let key = (order.library.clone(), order.ports.clone(), order.threads);
        let library = &*libraries
            .entry(key)
            .or_insert_with(|| Library::connect(order));
        let holds: Vec<_> = thread::scope(|scope| {
            let start = |thread| scope.spawn(move || contend(library, order, thread % order.names));
            let threads: Vec<_> = (0..order.threads).map(start).collect();
            threads
                .into_iter()
                .flat_map(|thread| thread.join().unwrap())
                .collect()
        });
        let mut out = BufWriter::new(io::stdout());
        holds.iter().try_for_each(|hold| writeln!(out, "{hold}"))?;
        writeln!(out, "done")?;
        out.flush()?;
    }
    Ok(())
}
