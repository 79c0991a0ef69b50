//! Exit codes, after sysexits(3), and the failures that lead to them.

use std::io::{self, Write};

use leasehold::ErrorKind;

use crate::text::defuse;

pub const USAGE: u8 = 64;
pub const UNREACHABLE: u8 = 69;
pub const SYSTEM: u8 = 71;
pub const BUSY: u8 = 75;
pub const LOST: u8 = 76;
pub const DENIED: u8 = 77;

pub const HELP: &str = "Exit codes:
   64  a bad argument, URL or name      76  the lock was lost
   69  Redis cannot be reached          77  credentials or ACL refused
   71  a system call failed            126  the command cannot be run
   75  the lock is busy (see -E)       127  the command was not found
Otherwise `run` exits as its command did, or with 128 + the signal that ended it.
`doctor` exits with 1 if something must be changed.";

pub struct Failure {
    pub code: u8,
    pub message: String,
}

impl Failure {
    pub fn new(code: u8, message: impl Into<String>) -> Self {
        let message = message.into();
        Self { code, message }
    }

    pub fn report(self) -> u8 {
        say(&self.message);
        self.code
    }
}

/// Writes one line to standard error, with no control characters. If that is closed there is nobody to tell.
pub fn say(message: &str) {
    let _ = writeln!(io::stderr(), "leasehold: {}", defuse(message));
}

/// Sends the client's log to standard error: all of it, or only what a schedule tells its operator.
pub fn show_log(all: bool) {
    struct Logger;
    impl log::Log for Logger {
        fn enabled(&self, metadata: &log::Metadata<'_>) -> bool {
            metadata.target() == "leasehold"
        }

        fn log(&self, record: &log::Record<'_>) {
            let (line, all) = (
                record.args().to_string(),
                log::max_level() > log::Level::Warn,
            );
            if self.enabled(record.metadata()) && (all || line.starts_with("schedule ")) {
                say(&line);
            }
        }

        fn flush(&self) {}
    }
    if log::set_logger(&Logger).is_ok() {
        log::set_max_level(if all {
            log::LevelFilter::Debug
        } else {
            log::LevelFilter::Warn
        });
    }
}

impl From<leasehold::Error> for Failure {
    fn from(error: leasehold::Error) -> Self {
        let code = match error.kind() {
            ErrorKind::Busy => BUSY,
            ErrorKind::Lost => LOST,
            #[cfg(unix)]
            ErrorKind::Unavailable if is_shortage(error.message()) => SYSTEM,
            ErrorKind::Unavailable => UNREACHABLE,
            ErrorKind::Denied => DENIED,
            _ => USAGE,
        };
        Self::new(code, error.to_string())
    }
}

/// Whether this machine ran out of something, so that Redis is not to blame.
#[cfg(unix)]
fn is_shortage(message: &str) -> bool {
    use nix::libc::{EAGAIN, EMFILE, ENFILE, ENOMEM};

    let names = |code| message.contains(&io::Error::from_raw_os_error(code).to_string());
    // A socket's timeout is EAGAIN too.
    [EMFILE, ENFILE, ENOMEM].into_iter().any(names) || (names(EAGAIN) && message.contains("thread"))
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::new(SYSTEM, error.to_string())
    }
}

/// Prints lines, and stops quietly when the reader has gone, as `head` does.
pub fn print(lines: impl IntoIterator<Item = String>) -> io::Result<()> {
    let mut out = io::stdout().lock();
    match (lines.into_iter()).try_for_each(|line| writeln!(out, "{line}")) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        other => other,
    }
}
