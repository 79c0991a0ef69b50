//! How the benchmark talks to a contender, in any language.
//!
//! A contender prints `ready`, and then reads one [`Order`] a line. It answers with one [`Hold`] a
//! line, and then `done`. Fields are separated by spaces, in the order of their declaration. Times
//! are in nanoseconds, and moments count from 1970.

use std::fmt;
use std::str::FromStr;
use std::time::UNIX_EPOCH;

pub const PERMITS: u32 = 4;

pub fn now() -> u64 {
    UNIX_EPOCH.elapsed().unwrap().as_nanos() as u64
}

/// From `start` to `end`, each thread locks, holds, unlocks and pauses.
#[derive(Clone)]
pub struct Order {
    pub library: String,
    /// One port, or those of a quorum or of the sentinels, with commas between them.
    pub ports: String,
    /// Thread `n` uses this prefix followed by `n % names`.
    pub prefix: String,
    pub threads: usize,
    pub names: usize,
    pub hold: u64,
    pub pause: u64,
    pub start: u64,
    pub end: u64,
    pub has_sentinels: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    Alone,
    Read,
    Permit,
}

#[derive(Clone, Copy, Debug)]
pub struct Hold {
    pub name: usize,
    pub mode: Mode,
    pub asked: u64,
    pub entered: u64,
    pub left: u64,
}

fn next<'a, T: FromStr<Err: fmt::Debug>>(words: &mut impl Iterator<Item = &'a str>) -> T {
    words.next().unwrap().parse().unwrap()
}

impl Order {
    pub fn parse(line: &str) -> Self {
        let words = &mut line.split(' ');
        Self {
            library: next(words),
            ports: next(words),
            prefix: next(words),
            threads: next(words),
            names: next(words),
            hold: next(words),
            pause: next(words),
            start: next(words),
            end: next(words),
            has_sentinels: next(words),
        }
    }
}

impl fmt::Display for Order {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {} ", self.library, self.ports, self.prefix)?;
        write!(f, "{} {} {} ", self.threads, self.names, self.hold)?;
        write!(f, "{} {} {} ", self.pause, self.start, self.end)?;
        write!(f, "{}", self.has_sentinels)
    }
}

const MODES: [(Mode, &str); 3] = [
    (Mode::Alone, "alone"),
    (Mode::Read, "read"),
    (Mode::Permit, "permit"),
];

impl Hold {
    pub fn parse(line: &str) -> Self {
        let words = &mut line.split(' ');
        let (name, mode) = (next(words), words.next().unwrap());
        Self {
            name,
            mode: MODES.iter().find(|(_, word)| *word == mode).unwrap().0,
            asked: next(words),
            entered: next(words),
            left: next(words),
        }
    }
}

impl fmt::Display for Hold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, mode) = (self.name, MODES[self.mode as usize].1);
        write!(
            f,
            "{name} {mode} {} {} {}",
            self.asked, self.entered, self.left
        )
    }
}
