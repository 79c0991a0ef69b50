//! The command line.

use std::env;
use std::time::Duration;

use clap::error::{ContextKind, ContextValue};
use clap::{Arg, CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::connection::Connection;
use crate::exit;
use crate::text::defuse;
use crate::time_flag::time;

/// Runs a command under a lock that all your machines share, and shows who holds what.
#[derive(Parser)]
#[command(version, after_help = exit::HELP)]
pub struct Args {
    #[command(flatten)]
    pub connection: Connection,
    #[command(subcommand)]
    pub action: Action,
}

#[derive(Subcommand)]
pub enum Action {
    /// Take a lock, run a command, and release the lock
    #[cfg(unix)]
    #[command(after_help = exit::HELP)]
    Run(Box<Job>),
    /// Show who holds a lock or runs a run-once job, who waits for it, and any deadlock
    Status {
        name: String,
        #[command(flatten)]
        output: Output,
        /// Exit with 75 if it is held, and with 0 if it is free
        #[arg(long)]
        exit_code: bool,
    },
    /// Show the same for every held lock whose name starts with PREFIX
    List {
        #[arg(default_value = "")]
        prefix: String,
        #[command(flatten)]
        output: Output,
    },
    /// Print the stored result of a run-once job. Exits with 1 if there is none
    Peek {
        #[arg(value_name = "KEY")]
        name: String,
    },
    /// Remove the stored result of a run-once job, so that it runs again
    Forget {
        #[arg(value_name = "KEY")]
        name: String,
    },
    /// Show when a scheduled job next runs, or when a cron expression matches
    #[command(group = clap::ArgGroup::new("source").args(["name", "cron"]).required(true))]
    Next {
        /// A job that has stored its calendar on the server
        name: Option<String>,
        /// An expression to try, which needs no server
        #[arg(long, value_name = "EXPR", requires = "zone")]
        cron: Option<String>,
        /// The expression's time zone, such as Europe/Berlin, UTC or +08:00
        #[arg(long, conflicts_with = "name")]
        zone: Option<String>,
        /// How many times to show
        #[arg(long, value_name = "N", default_value_t = 5)]
        count: usize,
        /// Print a JSON array of times
        #[arg(long)]
        json: bool,
    },
    /// Stop a scheduled job from starting on any machine
    Pause {
        #[command(flatten)]
        job: Steered,
        /// End the pause after this long [default: never]
        #[arg(long = "for", value_name = "TIME", value_parser = time)]
        length: Option<Duration>,
        /// Text of your own, such as a reason, that `status` shows after your user name
        #[arg(long, value_name = "TEXT")]
        label: Option<String>,
    },
    /// End a scheduled job's pause
    Resume(Steered),
    /// Give a scheduled job's failed period one more attempt. Exits with 1 if it has none
    Retry(Steered),
    /// Remove the record of a scheduled job's last run, so that its period can run again
    Reset(Steered),
    /// Free a lock whoever holds it
    Unlock {
        name: String,
        /// Confirm that a holder which is still working may overlap the next one
        #[arg(long, required = true)]
        force: bool,
        /// Also remove another program's key that has no expiry, and so may be data
        #[arg(long)]
        foreign: bool,
    },
    /// Check a deployment, and say what to change
    Doctor {
        /// Print a JSON object with the findings
        #[arg(long)]
        json: bool,
    },
}

#[derive(clap::Args)]
pub struct Steered {
    pub name: String,
    /// Print a JSON object with the outcome, and the job's last run, next runs and pause
    #[arg(long)]
    pub json: bool,
}

#[derive(clap::Args)]
pub struct Output {
    /// Print a JSON array of holders
    #[arg(long)]
    pub json: bool,
    /// Print a JSON object of holders, waiters, deadlocks, run-once records and schedules
    #[arg(long, conflicts_with = "json")]
    pub json_full: bool,
}

#[cfg(unix)]
#[derive(clap::Args)]
pub struct Job {
    /// Give up at once if the lock is busy, silently unless on a terminal. `-w 0` is the same
    #[arg(short, long, conflicts_with = "wait")]
    pub nonblock: bool,
    /// Give up after this long, such as 30s, 1m30s, 500ms or 2.5 [default: for ever]
    #[arg(short, long, value_name = "TIME", value_parser = time)]
    pub wait: Option<Duration>,
    /// How long the lock outlasts a crash. It is renewed while the command runs [default: 30s, or enough
    /// for a failover]
    #[arg(long, value_name = "TIME", value_parser = time)]
    pub lease: Option<Duration>,
    /// Keep the lock taken this long, even if the command ends sooner
    #[arg(long, value_name = "TIME", value_parser = time, default_value = "0")]
    pub min_hold: Duration,
    /// Stop the command in time for the lock to be free this long after it was taken
    #[arg(long, value_name = "TIME", value_parser = time)]
    pub max_hold: Option<Duration>,
    /// The time between SIGTERM and SIGKILL. A lease that is running out cuts it short
    #[arg(long, value_name = "TIME", value_parser = time)]
    pub kill_after: Option<Duration>,
    /// Run only if no machine has yet in this period, such as 1h. Otherwise exit as for a busy lock
    #[arg(long, value_name = "TIME", value_parser = time, groups = ["kind", "calendar"])]
    #[arg(conflicts_with = "min_hold")]
    pub once_per: Option<Duration>,
    /// The same, for periods that begin when a crontab's five fields or Spring's six match
    #[arg(long, value_name = "EXPR", groups = ["kind", "calendar"])]
    #[arg(requires = "zone", conflicts_with = "min_hold")]
    pub cron: Option<String>,
    /// The time zone of --cron, such as Europe/Berlin, UTC or +08:00
    #[arg(long, requires = "cron", conflicts_with_all = ["once_per", "permits", "read", "write"])]
    pub zone: Option<String>,
    /// Let later calls try a failed period up to N more times
    #[arg(long, value_name = "N", requires = "calendar")]
    pub retries: Option<u32>,
    /// Skip a period that began longer ago than this
    #[arg(long, value_name = "TIME", value_parser = time, requires = "calendar")]
    pub start_within: Option<Duration>,
    /// Run even if the job is paused or not due, and use up the period
    #[arg(long, requires = "calendar")]
    pub now: bool,
    /// Run even if the job is paused or not due, and leave the period as it is
    #[arg(long, requires = "calendar", conflicts_with = "now")]
    pub extra: bool,
    /// Take one of N permits, so that N commands can run at once
    #[arg(long, value_name = "N", group = "kind")]
    pub permits: Option<u32>,
    /// Take a read lock, which other readers share
    #[arg(long, group = "kind")]
    pub read: bool,
    /// Take a write lock, which excludes readers and writers
    #[arg(long, group = "kind")]
    pub write: bool,
    /// Text of your own, such as a job id, that `status` shows with the holder
    #[arg(
        long,
        value_name = "TEXT",
        default_value = "",
        hide_default_value = true
    )]
    pub label: String,
    /// The exit code for a busy lock
    #[arg(short = 'E', long, value_name = "CODE", default_value_t = exit::BUSY)]
    pub conflict_exit_code: u8,
    /// The lock's name
    pub name: String,
    /// The command and its arguments. It gets the fencing token in LEASEHOLD_TOKEN
    #[arg(last = true, required = true)]
    pub command: Vec<std::ffi::OsString>,
}

#[cfg(unix)]
impl Job {
    pub fn is_scheduled(&self) -> bool {
        self.once_per.is_some() || self.cron.is_some()
    }

    /// Whether finding the lock busy is expected, and no news.
    pub fn tries_once(&self) -> bool {
        let is_triggered = self.is_scheduled() && !self.now && !self.extra;
        self.nonblock || is_triggered || self.wait == Some(Duration::ZERO)
    }
}

impl Args {
    /// An empty variable counts as unset, since that is what a template leaves for a missing value.
    pub fn read() -> Result<Self, clap::Error> {
        let check_variable = |arg: Arg| match arg.get_env().and_then(env::var_os) {
            Some(value) if value.is_empty() => arg.env(None),
            // The help shows a variable's value as it is.
            Some(value) if !is_plain(&value.to_string_lossy()) => arg.hide_env_values(true),
            _ => arg,
        };
        let matches = Self::command().mut_args(check_variable).try_get_matches();
        Self::from_arg_matches(&matches.map_err(defuse_echoes)?)
    }
}

fn is_plain(text: &str) -> bool {
    defuse(text) == text
}

/// Escapes what the error quotes from the command line.
fn defuse_echoes(mut error: clap::Error) -> clap::Error {
    let echoes = error.context().filter_map(|(kind, value)| match value {
        ContextValue::String(text) if !is_plain(text) => Some((kind, defuse(text))),
        _ => None,
    });
    for (kind, text) in Vec::from_iter(echoes) {
        error.insert(kind, ContextValue::String(text));
        // A tip repeats the argument among clap's own escape sequences.
        error.remove(ContextKind::Suggested);
    }
    error
}
