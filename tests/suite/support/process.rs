//! Tests that need a whole process: to count its threads or memory, to own its logger, or to fork.

use std::process::Command;
use std::{env, thread};

const INSIDE: &str = "LEASEHOLD_TEST_PROCESS";

/// This test binary, set to run one test.
pub fn this_binary(test: &str) -> Command {
    let mut command = Command::new(env::current_exe().unwrap());
    command
        .args([
            "--exact",
            test,
            "--include-ignored",
            "--nocapture",
            "--quiet",
        ])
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

/// Sets a soft limit of this process, such as `libc::RLIMIT_NOFILE`.
pub fn limit(resource: impl TryInto<u32>, value: u64) {
    let resource = resource.try_into().ok().unwrap() as _;
    // SAFETY: both calls use only `limits`, which outlives them.
    unsafe {
        let mut limits = std::mem::zeroed();
        assert_eq!(libc::getrlimit(resource, &mut limits), 0);
        limits.rlim_cur = limits.rlim_max.min(value);
        assert_eq!(libc::setrlimit(resource, &limits), 0);
    }
}
