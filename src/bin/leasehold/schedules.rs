//! `next`, `pause`, `resume`, `retry` and `reset`, and what `status` shows of a schedule.

use std::env;
use std::time::{Duration, SystemTime};

use leasehold::{Client, ErrorKind, LastRun, Pause, Result, RunState, Schedule};
use serde_json::{Value, json};

use crate::args::Steered;
use crate::exit::{self, Failure, print, say};
use crate::text::{ascii_json, escape, time};

#[derive(Default)]
pub struct Overview {
    last_run: Option<LastRun>,
    next_runs: Vec<SystemTime>,
    pause: Option<Pause>,
}

impl Overview {
    pub fn of(schedule: &Schedule) -> Result<Self> {
        let last_run = match schedule.last_run() {
            // A damaged record must hide neither the holder, nor that a change was made.
            Err(error) if error.kind() == ErrorKind::Unsupported => {
                say(&format!("warning: {error}"));
                return Ok(Self {
                    pause: schedule.paused()?,
                    ..Self::default()
                });
            }
            other => other?,
        };
        let pause = schedule.paused()?;
        // This machine may lack the calendar's time zone, and the rest is still worth showing.
        let next_runs = schedule.next_runs(3).unwrap_or_else(|error| {
            say(&format!("the next runs are not shown: {error}"));
            Vec::new()
        });
        Ok(Self {
            last_run,
            next_runs,
            pause,
        })
    }

    pub fn lines(&self) -> impl Iterator<Item = String> {
        let last_run = self.last_run.as_ref().map(|run| {
            let (period, started) = (moment(run.period_start()), moment(run.started()));
            let state = match run.state() {
                RunState::Lost => "lost its lock".into(),
                _ => state(run),
            };
            let mut line =
                format!("last run: {state}, for the period of {period}, began {started}");
            line.extend((run.duration()).map(|took| format!(", took {}", time(Some(took)))));
            line.extend((run.attempt() > 1).then(|| format!(", attempt {}", run.attempt())));
            line.extend((run.skipped() > 0).then(|| format!(", after {} skipped", run.skipped())));
            format!("{line}, on {}", run.runner())
        });
        let pause = self.pause.as_ref().map(|pause| {
            let until = pause.until().map_or("it is resumed".into(), moment);
            format!(
                "paused: since {}, until {until}, by {}",
                moment(pause.since()),
                pause.by()
            )
        });
        let times = moments(&self.next_runs).join(", ");
        let next_runs = (!times.is_empty()).then(|| format!("next runs: {times}"));
        [last_run, pause, next_runs].into_iter().flatten()
    }

    /// Adds its fields to a JSON object.
    pub fn beside(&self, mut object: Value) -> Value {
        object["last_run"] = json!(self.last_run.as_ref().map(|run| json!({
            "state": state(run),
            "period_start": moment(run.period_start()),
            "started": moment(run.started()),
            "duration_ms": run.duration().map(|took| took.as_millis() as u64),
            "attempt": run.attempt(),
            "skipped": run.skipped(),
            "host": run.runner().host(),
            "pid": run.runner().pid(),
            "label": run.runner().label(),
        })));
        object["pause"] = json!(self.pause.as_ref().map(|pause| json!({
            "since": moment(pause.since()),
            "until": pause.until().map(moment),
            "host": pause.by().host(),
            "pid": pause.by().pid(),
            "label": pause.by().label(),
        })));
        object["next_runs"] = moments(&self.next_runs).into();
        object
    }
}

/// The next matches of an expression, by this machine's clock.
pub fn try_out(cron: &str, zone: &str, count: usize) -> Result<Vec<SystemTime>, Failure> {
    let schedule = leasehold::ClientBuilder::in_memory().build()?.schedule("-");
    let times = schedule
        .cron(cron, zone)
        .starts_after(SystemTime::now(), count);
    times.map_err(|error| Failure::new(exit::USAGE, error.message()))
}

pub fn next(client: &Client, name: &str, count: usize, json: bool) -> Result<u8, Failure> {
    let times = client.schedule(name).next_runs(count)?;
    if times.is_empty() && count > 0 {
        say(&format!(
            "{name:?} is paused, or no machine has stored its calendar"
        ));
    }
    show_times(&times, json)
}

pub fn show_times(times: &[SystemTime], json: bool) -> Result<u8, Failure> {
    let times = moments(times);
    print(if json {
        vec![ascii_json(&times.into())]
    } else {
        times
    })?;
    Ok(0)
}

pub fn pause(
    client: &Client,
    job: &Steered,
    length: Option<Duration>,
    label: Option<&str>,
) -> Result<u8, Failure> {
    let user = ["SUDO_USER", "USER", "USERNAME"]
        .iter()
        .find_map(|it| env::var(it).ok());
    let label = Vec::from_iter(user.as_deref().into_iter().chain(label)).join(": ");
    let schedule = client.schedule(&job.name).label(label);
    let has_never_run = matches!(schedule.last_run(), Ok(None));
    if has_never_run && Overview::of(&schedule).is_ok_and(|known| known.lines().next().is_none()) {
        say(&format!(
            "warning: no job named {:?} is known yet",
            job.name
        ));
    }
    length.map_or_else(|| schedule.pause(), |length| schedule.pause_for(length))?;
    conclude(&schedule, job, true, ["is paused"; 2])
}

pub fn resume(client: &Client, job: &Steered) -> Result<u8, Failure> {
    let schedule = client.schedule(&job.name);
    conclude(
        &schedule,
        job,
        schedule.resume()?,
        ["was not paused", "is resumed"],
    )
}

pub fn retry(client: &Client, job: &Steered) -> Result<u8, Failure> {
    let schedule = client.schedule(&job.name);
    let (changed, nothing) = (schedule.retry()?, "has no failed run in this period");
    conclude(&schedule, job, changed, [nothing, "will be tried again"])?;
    Ok(u8::from(!changed))
}

pub fn reset(client: &Client, job: &Steered) -> Result<u8, Failure> {
    let schedule = client.schedule(&job.name);
    conclude(
        &schedule,
        job,
        schedule.reset()?,
        ["had no record", "is reset"],
    )
}

/// `outcomes` are the words for nothing having changed, and for a change.
fn conclude(
    schedule: &Schedule,
    job: &Steered,
    changed: bool,
    outcomes: [&str; 2],
) -> Result<u8, Failure> {
    let overview = Overview::of(schedule)?;
    if job.json {
        print([ascii_json(
            &overview.beside(json!({ "name": job.name, "changed": changed })),
        )])?;
    } else {
        let outcome = format!("{} {}", escape(&job.name), outcomes[usize::from(changed)]);
        print([outcome].into_iter().chain(overview.lines()))?;
    }
    Ok(0)
}

fn state(run: &LastRun) -> String {
    format!("{:?}", run.state()).to_lowercase()
}

fn moment(time: SystemTime) -> String {
    // The formatter fails after the year 9999.
    let latest = SystemTime::UNIX_EPOCH + Duration::from_secs(253_402_300_799);
    humantime::format_rfc3339_seconds(time.min(latest)).to_string()
}

fn moments(times: &[SystemTime]) -> Vec<String> {
    times.iter().copied().map(moment).collect()
}
