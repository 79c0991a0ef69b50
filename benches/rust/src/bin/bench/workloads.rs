//! What is measured, and who runs it.

use std::time::Duration;

use crate::sites::Site;

pub struct Workload {
    pub name: &'static str,
    pub title: &'static str,
    pub processes: usize,
    pub threads: usize,
    pub names: usize,
    pub hold: Duration,
    pub pause: Duration,
    pub site: Site,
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
    site: Site::Near,
    libraries: &[
        "leasehold",
        "leasehold-background",
        "last-release",
        "floor",
        "rlock",
        "rslock",
        "redsync",
        "rueidislock-1key",
        "redisson",
        "floor-scripts",
    ],
};

const NAMES: Workload = Workload {
    name: "64-names",
    title: "64 threads on distinct names, loopback",
    threads: 64,
    names: 64,
    ..ALONE
};

const PROCESSES: Workload = Workload {
    name: "8-processes",
    title: "8 processes, 1 ms hold, 1 ms pause",
    processes: 8,
    hold: MS,
    pause: MS,
    site: Site::Far,
    libraries: &[
        "leasehold",
        "last-release",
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

const ON_A_QUORUM: &[&str] = &[
    "leasehold",
    "rslock",
    "redsync",
    "rslock-1ms",
    "redsync-1ms",
];

/// Contenders stay alive once started, so the workloads with the most come last.
pub const WORKLOADS: [Workload; 16] = [
    ALONE,
    Workload {
        name: "alone-1ms",
        title: "Uncontended, 1 ms round trip",
        site: Site::Far,
        ..ALONE
    },
    NAMES,
    Workload {
        name: "64-names-1ms",
        title: "64 threads on distinct names, 1 ms round trip",
        site: Site::Far,
        ..NAMES
    },
    Workload {
        name: "alone-replica",
        title: "Sentinel and a replica, uncontended",
        site: Site::Sentinel,
        libraries: &["leasehold", "redisson"],
        ..ALONE
    },
    Workload {
        name: "64-names-replica",
        title: "Sentinel and a replica, 64 threads",
        site: Site::Sentinel,
        libraries: &["leasehold", "redisson"],
        ..NAMES
    },
    Workload {
        name: "alone-evicting",
        title: "A server that evicts, uncontended",
        site: Site::Evicting,
        libraries: &["leasehold", "last-release"],
        ..ALONE
    },
    Workload {
        name: "64-names-evicting",
        title: "A server that evicts, 64 threads",
        site: Site::Evicting,
        libraries: &["leasehold", "last-release"],
        ..NAMES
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
        libraries: &["leasehold-rw", "last-release-rw", "redisson-rw", "rlock-rw"],
        ..POOLS
    },
    Workload {
        name: "semaphore",
        title: "4 processes of 4 threads, 4 permits, 1 ms hold",
        threads: 4,
        libraries: &[
            "leasehold-semaphore",
            "last-release-semaphore",
            "redisson-semaphore",
            "redisson-expirable",
        ],
        ..POOLS
    },
    Workload {
        name: "quorum-alone",
        title: "3 servers, uncontended, 1 ms round trip",
        site: Site::Quorum,
        libraries: &["leasehold", "rslock", "redsync"],
        ..ALONE
    },
    Workload {
        name: "quorum-pools",
        title: "3 servers, 4 processes of 8 threads, 1 ms hold",
        site: Site::Quorum,
        libraries: ON_A_QUORUM,
        ..POOLS
    },
    Workload {
        name: "quorum-8-processes",
        title: "3 servers, 8 processes, 1 ms hold, 1 ms pause",
        site: Site::Quorum,
        libraries: ON_A_QUORUM,
        ..PROCESSES
    },
    PROCESSES,
];
