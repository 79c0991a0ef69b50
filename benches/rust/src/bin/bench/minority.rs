//! What a quorum's lock costs while one of its three members is unwell.

use std::time::{Duration, Instant};

use fixture::Server;
use leasehold::Client;

use crate::delay::Delay;
use crate::sites;
use crate::solo::Part;

pub const PART: Part = ("quorum-minority", measure);

const RUN: Duration = Duration::from_secs(3);

type Member = (Server, Delay);

/// Locks per second, and the longest that one took in ms.
fn speed(client: &Client) -> (f64, f64) {
    let (lock, started) = (client.mutex("minority"), Instant::now());
    let mut times = Vec::new();
    while started.elapsed() < RUN {
        let asked = Instant::now();
        lock.lock().unwrap().unlock().unwrap();
        times.push(asked.elapsed().as_secs_f64() * 1e3);
    }
    let rate = times.len() as f64 / started.elapsed().as_secs_f64();
    (rate, times.into_iter().fold(0.0, f64::max))
}

fn measure(_: &Server) {
    type Fault = (&'static str, fn(&Member));
    let faults: [Fault; 3] = [
        ("killed", |(server, _)| server.kill()),
        ("frozen", |(server, _)| server.freeze()),
        ("20 ms slower", |(_, delay)| {
            delay.lengthen(Duration::from_millis(20))
        }),
    ];
    println!("| The first member is | locks/s before | after | ratio | longest lock, ms |");
    println!("|---|--:|--:|--:|--:|");
    for (name, fault) in faults {
        let members = sites::delayed(3);
        let hosts = Vec::from_iter(
            members
                .iter()
                .map(|(_, it)| format!("127.0.0.1:{}", it.port)),
        );
        let client = Client::connect(format!("redis-quorum://{}", hosts.join(","))).unwrap();
        let (before, _) = speed(&client);
        fault(&members[0]);
        let (after, longest) = speed(&client);
        let ratio = after / before;
        println!("| {name} | {before:.0} | {after:.0} | {ratio:.2} | {longest:.1} |");
    }
}
