//! Holds whose lease outlasts a failover and the settle, so that they live through a loss of data.

use std::thread;
use std::time::Duration;

use leasehold::{Cancel, Client, Format, Held, Result};

use crate::history::{Event, Mode, ms, now};
use crate::worker::Actor;
use crate::workload;

pub const LEASE: Duration = ms(8000);

/// Each current worker has a thread for each.
pub const NAMES: [&str; 6] = [
    "steady-a",
    "steady-b",
    "steady-redisson",
    "steady-timestamp",
    "steady-rw",
    "steady-permits",
];

pub fn keep_taking(actor: &mut Actor, client: &Client, index: usize, cancel: &Cancel) {
    while !cancel.is_cancelled() {
        workload::expect(hold(actor, client, index, cancel));
    }
}

fn hold(actor: &mut Actor, client: &Client, index: usize, cancel: &Cancel) -> Result<()> {
    let (name, asked) = (NAMES[index], now());
    let book = || client.rw_lock(name).lease(LEASE).cancel_on(cancel);
    let (mode, hold): (_, Box<dyn Held>) = match index {
        4 if actor.rng.bool() => (Mode::Read, Box::new(book().read()?)),
        4 => (Mode::Write, Box::new(book().write()?)),
        5 => {
            let (count, total) = (actor.rng.u32(1..=actor.permits), actor.permits);
            let permits = client.semaphore(name, total).lease(LEASE).many(count);
            let lease = permits.cancel_on(cancel).acquire()?;
            (Mode::Permits { count, total }, Box::new(lease))
        }
        _ => {
            let format = [
                Format::Plain,
                Format::Plain,
                Format::Redisson,
                Format::Timestamp,
            ][index];
            let lock = client.mutex(name).format(format).lease(LEASE);
            (Mode::Mutex, Box::new(lock.cancel_on(cancel).lock()?))
        }
    };
    let mut recording = actor.enter(name, mode, hold.fencing_token(), asked, || hold.remaining());
    // It leaves only after several extensions in a row, so one that is in trouble stays for as long as it may.
    let (mut extensions, wanted) = (0, actor.rng.u8(3..15));
    while extensions < wanted && !cancel.is_cancelled() {
        thread::sleep(ms(100));
        extensions = hold.extend_to(LEASE).map_or(0, |()| extensions + 1);
        recording.observe();
        if !hold.is_held() {
            let (id, promised, at) = (recording.id, recording.until, now());
            Event::Lost { id, promised, at }.emit();
            break;
        }
    }
    Ok(())
}
