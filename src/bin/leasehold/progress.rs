//! Showing a person at a terminal that a long scan is getting on.

use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

/// A scan that is over within this time shows nothing.
const SHOW_EVERY: Duration = Duration::from_millis(250);

/// One line on standard error, which is wiped on drop.
pub struct Progress {
    keys: usize,
    last_shown: Instant,
    width: usize,
}

impl Progress {
    pub fn new() -> Self {
        Self {
            keys: 0,
            last_shown: Instant::now(),
            width: 0,
        }
    }

    pub fn add(&mut self, keys: usize) {
        self.keys += keys;
        if self.last_shown.elapsed() >= SHOW_EVERY && io::stderr().is_terminal() {
            let line = format!("scanning: {} keys so far", self.keys);
            let _ = write!(io::stderr(), "\r{line}");
            (self.last_shown, self.width) = (Instant::now(), line.len());
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.width > 0 {
            let _ = write!(io::stderr(), "\r{}\r", " ".repeat(self.width));
        }
    }
}
