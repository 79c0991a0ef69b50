//! Each documented way to write a time means the same.

use fixture::Server;

use super::{exit, leasehold, run};
use crate::programs::breaks;

const ACCEPTED: &[&str] = &[
    "5400",
    "5400.0",
    "90m",
    "90min",
    "1.5h",
    "1h30m",
    "1h 30min",
    "5400S",
    "5400000ms",
    "PT90M",
    "'90m'",
    "\"90m\"",
    "2H",
    "1d",
    "1month",
    "1M",
];

const UNCLEAR: &[&str] = &["1:30", "1,5", "1H30M"];

#[test]
fn a_lock_is_kept_for_as_long() {
    let server = Server::start();
    breaks::compare(|cases| {
        for time in [ACCEPTED, UNCLEAR].concat() {
            let released = cases.both(format!("time {time}"), |build| {
                server.query::<()>(&["FLUSHALL"]);
                let call = ["run", "--min-hold", time, "job", "--", "true"];
                let output = run(&mut leasehold(build, &server, &call));
                // The time that has passed is far less than what is rounded away.
                match u64::try_from(server.query::<i64>(&["TTL", "job"])) {
                    Ok(left) => format!("{}, kept for {} min", exit(&output), left.div_ceil(60)),
                    Err(_) => exit(&output),
                }
            });
            assert_eq!(
                released.contains("kept"),
                ACCEPTED.contains(&time),
                "{time}"
            );
        }
    });
}
