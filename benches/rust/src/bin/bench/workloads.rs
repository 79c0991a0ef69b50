//! What is measured, and who runs it.

use std::time::Duration;

pub struct Workload {
    pub name: &'static str,
    pub title: &'static str,
    pub processes: usize,
    pub threads: usize,
    pub names: usize,
    pub hold: Duration,
    pub pause: Duration,
    /// Through the proxy that makes a round trip 1 ms.
    pub delayed: bool,
    /// On a majority of three servers, each behind such a proxy.
    pub on_quorum: bool,
    pub libraries: &'static [&'static str],
}

const MS: Duration = Duration::from_millis(1);

pub const ALONE: Workload = Workload {
    name: "alone",
    title: "Uncontended, loopback",
    processes: 1,
    threads: 1,
    names: 1,
    hold: Duration::ZERO,
    pause: Duration::ZERO,
    delayed: false,
    on_quorum: false,
    libraries: &[
        "leasehold",
        "leasehold-background",
        "floor",
        "rlock",
        "rslock",
        "redsync",
        "rueidislock",
        "redisson",
        "redisson-fair",
    ],
};

const PROCESSES: Workload = Workload {
    name: "8-processes",
    title: "8 processes, 1 ms hold, 1 ms pause",
    processes: 8,
    hold: MS,
    pause: MS,
    delayed: true,
    libraries: &[
        "leasehold",
        "leasehold-background",
        "rlock",
        "rslock",
        "redsync",
        "rueidislock",
        "redisson",
        "redisson-fair",
        "floor",
        "rlock-1ms",
        "rslock-1ms",
        "redsync-1ms",
    ],
    ..ALONE
};

const POOLS: Workload = Workload {
    name: "pools",
    title: "4 processes of 8 threads, 1 ms hold",
    processes: 4,
    threads: 8,
    pause: Duration::ZERO,
    ..PROCESSES
};

const QUORUM: Workload = Workload {
    name: "quorum-8-processes",
    title: "3 servers, 8 processes, 1 ms hold, 1 ms pause",
    on_quorum: true,
    libraries: &[
        "leasehold",
        "rslock",
        "redsync",
        "rslock-1ms",
        "redsync-1ms",
    ],
    ..PROCESSES
};

/// Contenders stay alive once started, so the workload with the most comes last.
pub const WORKLOADS: [Workload; 13] = [
    ALONE,
    Workload {
        name: "alone-1ms",
        title: "Uncontended, 1 ms round trip",
        delayed: true,
        ..ALONE
    },
    Workload {
        name: "64-names",
        title: "64 threads on distinct names, loopback",
        threads: 64,
        names: 64,
        ..ALONE
    },
    Workload {
        name: "64-names-1ms",
        title: "64 threads on distinct names, 1 ms round trip",
        threads: 64,
        names: 64,
        delayed: true,
        ..ALONE
    },
    POOLS,
    Workload {
        name: "pools-empty",
        title: "4 processes of 8 threads, empty hold",
        hold: Duration::ZERO,
        ..POOLS
    },
    Workload {
        name: "read-heavy",
        title: "4 processes of 4 threads, 90% reads, 1 ms hold",
        threads: 4,
        libraries: &["leasehold-rw", "redisson-rw", "rlock-rw"],
        ..POOLS
    },
    Workload {
        name: "semaphore",
        title: "4 processes of 4 threads, 4 permits, 1 ms hold",
        threads: 4,
        libraries: &[
            "leasehold-semaphore",
            "redisson-semaphore",
            "redisson-expirable",
        ],
        ..POOLS
    },
    Workload {
        name: "quorum-alone",
        title: "3 servers, uncontended, 1 ms round trip",
        delayed: true,
        on_quorum: true,
        libraries: &["leasehold", "rslock", "redsync"],
        ..ALONE
    },
    Workload {
        name: "quorum-pools",
        title: "3 servers, 4 processes of 8 threads, 1 ms hold",
        on_quorum: true,
        libraries: QUORUM.libraries,
        ..POOLS
    },
    QUORUM,
    PROCESSES,
    Workload {
        name: "32-processes",
        title: "32 processes, 1 ms hold, 1 ms pause",
        processes: 32,
        ..PROCESSES
    },
];
