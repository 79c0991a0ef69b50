//! Tests that need a whole process: to count its threads or memory, to own its logger, or to fork.

use std::process::Command;
use std::sync::Mutex;
use std::{env, thread};

use log::{Level, Log, Metadata, Record};

const INSIDE: &str = "LEASEHOLD_TEST_PROCESS";

/// This test binary, set to run one test.
pub fn this_binary(test: &str) -> Command {
    let mut command = Command::new(env::current_exe().unwrap());
    command
        .args(["--exact", test, "--nocapture", "--quiet"])
        .env(INSIDE, "1");
    command
}

pub fn is_inside() -> bool {
    env::var_os(INSIDE).is_some()
}

/// Runs the calling test again in a process of its own, where it runs `body`.
pub fn alone(body: impl FnOnce()) {
    if is_inside() {
        return body();
    }
    let output = this_binary(thread::current().name().unwrap())
        .output()
        .unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
    assert!(
        output.status.success() && out.contains("1 passed"),
        "{out}{err}"
    );
}

/// The names of the library's threads, cut to 15 bytes, sorted.
#[cfg(target_os = "linux")]
pub fn library_threads() -> Vec<String> {
    let tasks = std::fs::read_dir("/proc/self/task").unwrap().flatten();
    let names = tasks.filter_map(|task| std::fs::read_to_string(task.path().join("comm")).ok());
    let mut names: Vec<_> = names
        .filter(|name| name.starts_with("leasehold-"))
        .collect();
    names.sort();
    names
}

pub struct Logs(Mutex<Vec<(Level, String)>>);

impl Logs {
    pub fn capture() -> &'static Self {
        static LOGS: Logs = Logs(Mutex::new(Vec::new()));
        log::set_logger(&LOGS).unwrap();
        log::set_max_level(log::LevelFilter::Trace);
        &LOGS
    }

    pub fn lines(&self) -> Vec<(Level, String)> {
        self.0.lock().unwrap().clone()
    }

    pub fn count(&self, level: Level, words: &str) -> usize {
        let lines = self.lines().into_iter();
        lines
            .filter(|line| line.0 == level && line.1.contains(words))
            .count()
    }
}

impl Log for Logs {
    fn enabled(&self, _: &Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &Record<'_>) {
        self.0
            .lock()
            .unwrap()
            .push((record.level(), record.args().to_string()));
    }

    fn flush(&self) {}
}
