//! A schedule's settings give the same runs in both builds, on a simulated clock.

use fixture::Server;
use serde_json::{Value, json};

use super::breaks;
use crate::builds::Build::{Current, Released};
use crate::peer::{Peer, with};

/// Friday 1 January 2100 at midnight UTC, in seconds since 1970. A simulated clock only goes forward.
const NEW_YEAR: u64 = 4_102_444_800;

/// The day of that year, counted from 1, and the time in UTC.
type Moment = (u64, u64, u64);

/// Each expression, its time zone, and a moment that it matches.
const CRON: &[(&str, &str, Moment)] = &[
    ("* * * * *", "UTC", (1, 0, 0)),
    ("*/25 * * * *", "UTC", (1, 0, 0)),
    ("*/90 * * * *", "UTC", (1, 0, 0)),
    ("0 3 * * *", "UTC", (1, 3, 0)),
    ("0 3 * * *", "Europe/Berlin", (1, 2, 0)),
    ("15,45 9-10 * * 1-5", "UTC", (1, 9, 15)),
    ("0 0 * * SUN", "UTC", (3, 0, 0)),
    ("0 0 * * 0", "UTC", (3, 0, 0)),
    ("0 0 * * 7", "UTC", (3, 0, 0)),
    ("0 0 1 JAN,JUL *", "UTC", (1, 0, 0)),
    ("0 0 31 * *", "UTC", (31, 0, 0)),
    ("0 0 1,13 * FRI", "UTC", (1, 0, 0)),
    ("0 */10 * * * *", "UTC", (1, 0, 0)),
    ("0 0 8 * * MON-FRI", "UTC", (1, 8, 0)),
    ("0 0 8 1 * ?", "UTC", (1, 8, 0)),
    ("0 0 0 L * *", "UTC", (31, 0, 0)),
    ("0 0 8 1-7 * SAT", "UTC", (2, 8, 0)),
    ("0 8 */2 * SAT", "UTC", (9, 8, 0)),
    ("0 0 8 * * */2", "UTC", (3, 8, 0)),
    ("0 8 * * SUN-SUN", "UTC", (3, 8, 0)),
    ("0 0 8 * * * *", "UTC", (1, 8, 0)),
    ("@daily", "UTC", (1, 0, 0)),
    // Berlin's clocks go forward on day 87, and back on day 304.
    ("30 2 * * *", "Europe/Berlin", (85, 1, 30)),
    ("30 2 * * *", "Europe/Berlin", (302, 0, 30)),
    ("30 * * * *", "Europe/Berlin", (86, 22, 30)),
    ("30 * * * *", "Europe/Berlin", (303, 22, 30)),
    ("30 2,14 * * *", "Europe/Berlin", (86, 1, 30)),
    ("30 2,14 * * *", "Europe/Berlin", (303, 0, 30)),
    // This one is first deployed in the middle of a period.
    ("0 3 * * *", "UTC", (1, 9, 0)),
];

#[test]
fn runs_come_at_the_same_times() {
    let server = Server::start();
    let [released, current] = [Released, Current].map(|build| Peer::start(build, &server));
    let cron = CRON.iter().map(|(cron, zone, from)| {
        let calendar = json!({ "cron": cron, "zone": zone });
        (format!("cron {cron:?} in {zone}"), calendar, *from)
    });
    let every = [7, 60, 1440, 7 * 1440].map(|minutes| {
        let calendar = json!({ "every_ms": minutes * 60_000 });
        (format!("every {minutes} min"), calendar, (1, 9, 30))
    });
    breaks::compare(|cases| {
        for (name, calendar, (day, hour, minute)) in cron.chain(every) {
            let from = NEW_YEAR + (((day - 1) * 24 + hour) * 60 + minute) * 60;
            let request = with(&calendar, json!({ "name": "job", "from": from, "runs": 6 }));
            let case = format!("{name} from day {day} at {hour:02}:{minute:02}");
            let outcome = cases.both(&case, |build| {
                let peer = if build == Released {
                    &released
                } else {
                    &current
                };
                peer.send("calendar", &request);
                let answer = peer.answer();
                match &answer["error"] {
                    Value::String(kind) => format!("error {kind}"),
                    _ => format!("runs for the minutes {}", answer["ok"]),
                }
            });
            println!("{case}: {outcome}");
        }
    });
}

#[test]
fn a_timed_wait_meets_the_simulated_clock_alike() {
    let server = Server::start();
    breaks::compare(|cases| {
        cases.both("a skip ends a timed wait", |build| {
            (Peer::start(build, &server).ask("skip_wait", &json!({}))).to_string()
        });
    });
}
