//! The `leasehold` command: flock(1) across machines, and a look at who holds what.

mod args;
#[cfg(unix)]
mod children;
mod connection;
mod doctor;
mod duration;
mod exit;
mod inspect;
#[cfg(unix)]
mod limits;
mod progress;
mod records;
mod report;
#[cfg(unix)]
mod run;
mod schedules;
#[cfg(unix)]
mod signals;
#[cfg(unix)]
mod supervise;
#[cfg(unix)]
mod terminal;
mod text;
mod time_flag;
#[cfg(unix)]
mod watchdog;

use std::process::ExitCode;

use args::{Action, Args};
use connection::connect;
use exit::Failure;

fn main() -> ExitCode {
    let outcome = match Args::read() {
        Ok(args) => act(&args),
        Err(error) => {
            let _ = error.print();
            Ok(if error.use_stderr() { exit::USAGE } else { 0 })
        }
    };
    ExitCode::from(outcome.unwrap_or_else(Failure::report))
}

fn act(args: &Args) -> Result<u8, Failure> {
    exit::show_log(args.connection.verbose);
    if let Action::Next {
        cron: Some(cron),
        zone: Some(zone),
        count,
        json,
        ..
    } = &args.action
    {
        return schedules::show_times(&schedules::try_out(cron, zone, *count)?, *json);
    }
    let builder = args.connection.builder()?;
    match &args.action {
        #[cfg(unix)]
        Action::Run(job) => run::run(builder, job),
        Action::Status {
            name,
            output,
            exit_code,
        } => inspect::status(&connect(builder)?, name, output, *exit_code),
        Action::List { prefix, output } => inspect::list(&connect(builder)?, prefix, output),
        Action::Peek { name } => records::peek(&connect(builder)?, name),
        Action::Forget { name } => records::forget(&connect(builder)?, name),
        Action::Next {
            name, count, json, ..
        } => schedules::next(
            &connect(builder)?,
            name.as_deref().unwrap_or_default(),
            *count,
            *json,
        ),
        Action::Pause { job, length, label } => {
            schedules::pause(&connect(builder)?, job, *length, label.as_deref())
        }
        Action::Resume(job) => schedules::resume(&connect(builder)?, job),
        Action::Retry(job) => schedules::retry(&connect(builder)?, job),
        Action::Reset(job) => schedules::reset(&connect(builder)?, job),
        Action::Unlock { name, foreign, .. } => inspect::unlock(&connect(builder)?, name, *foreign),
        Action::Doctor { json } => doctor::examine(builder, *json),
    }
}
