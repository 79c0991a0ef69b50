//! The Lua scripts, put together from their parts.

use std::sync::LazyLock;

use super::Claim;
use crate::net::Script;
use crate::{Format, Mode};

const COMMON: &str = include_str!("lua/common.lua");
const RECLAIMING: &str = include_str!("lua/reclaiming.lua");
const FORCE_ONCE: &str = include_str!("lua/force_once.lua");

/// The scripts of one way of storing a lock.
pub(crate) struct Scripts {
    pub(crate) acquire: Script,
    pub(crate) renew: Script,
    pub(crate) reclaim: Script,
    pub(crate) release: Script,
    pub(crate) force: Script,
}

pub(crate) static STRING: LazyLock<Scripts> = LazyLock::new(|| {
    let acquire = include_str!("lua/shortcut/acquire.lua");
    mutex(
        STRING_FORMAT,
        [acquire, include_str!("lua/shortcut/release.lua")],
    )
});
static REDISSON: LazyLock<Scripts> =
    LazyLock::new(|| mutex(include_str!("lua/format/redisson.lua"), [""; 2]));
static TIMESTAMP: LazyLock<Scripts> =
    LazyLock::new(|| mutex(include_str!("lua/format/timestamp.lua"), [""; 2]));
static SHARED: LazyLock<Scripts> = LazyLock::new(|| Scripts {
    acquire: shared_script(include_str!("lua/shared/acquire.lua")),
    renew: shared_script(include_str!("lua/shared/renew.lua")),
    reclaim: shared_script(&[RECLAIMING, include_str!("lua/shared/reclaim.lua")].concat()),
    release: shared_script(include_str!("lua/shared/release.lua")),
    force: shared_script(&[FORCE_ONCE, include_str!("lua/shared/force.lua")].concat()),
});

const STRING_FORMAT: &str = include_str!("lua/format/string.lua");

pub(crate) static DOWNGRADE: LazyLock<Script> =
    LazyLock::new(|| shared_script(include_str!("lua/shared/downgrade.lua")));
pub(crate) static RECORD: LazyLock<Script> =
    LazyLock::new(|| mutex_script("", STRING_FORMAT, include_str!("lua/mutex/record.lua")));
pub(crate) static READ_RUN: LazyLock<Script> =
    LazyLock::new(|| Script::new([COMMON, include_str!("lua/read_run.lua")].concat()));
pub(crate) static WRITE_RUN: LazyLock<Script> =
    LazyLock::new(|| mutex_script("", STRING_FORMAT, include_str!("lua/mutex/write_run.lua")));
pub(crate) static SWAP: LazyLock<Script> =
    LazyLock::new(|| Script::new(include_str!("lua/swap.lua").into()));
pub(crate) static FORGET: LazyLock<Script> =
    LazyLock::new(|| mutex_script("", STRING_FORMAT, include_str!("lua/mutex/forget.lua")));
pub(crate) static WAITERS: LazyLock<Script> =
    LazyLock::new(|| Script::new([COMMON, include_str!("lua/waiters.lua")].concat()));
pub(crate) static WRITERS_AHEAD: LazyLock<Script> =
    LazyLock::new(|| Script::new(include_str!("lua/writers_ahead.lua").into()));
pub(crate) static READ_RECORD: LazyLock<Script> =
    LazyLock::new(|| Script::new(include_str!("lua/read_record.lua").into()));
pub(crate) static WAKE: LazyLock<Script> =
    LazyLock::new(|| Script::new([COMMON, include_str!("lua/shared/wake.lua")].concat()));
pub(crate) static PROBE: LazyLock<Script> =
    LazyLock::new(|| Script::new(include_str!("lua/probe.lua").into()));
pub(crate) static READY: LazyLock<Script> =
    LazyLock::new(|| Script::new(include_str!("lua/ready.lua").into()));
pub(crate) static TYPES: LazyLock<Script> =
    LazyLock::new(|| Script::new(include_str!("lua/types.lua").into()));
pub(crate) static SHARD_LIST: LazyLock<Script> =
    LazyLock::new(|| Script::new([COMMON, include_str!("lua/shard_list.lua")].concat()));
pub(crate) static STANDING: LazyLock<Script> = LazyLock::new(|| {
    let list = include_str!("lua/shard_list.lua");
    let standing = include_str!("lua/quorum/standing.lua");
    Script::new(format!(
        "{COMMON}local listed = (function()\n{list}end)()\n{standing}"
    ))
});
pub(crate) static VERSIONED: LazyLock<Script> =
    LazyLock::new(|| Script::new([COMMON, include_str!("lua/quorum/record.lua")].concat()));
pub(crate) static MARKER: LazyLock<Script> =
    LazyLock::new(|| Script::new([COMMON, include_str!("lua/marker.lua")].concat()));
pub(crate) static PUT_BACK: LazyLock<Script> =
    LazyLock::new(|| Script::new(include_str!("lua/put_back.lua").into()));
pub(crate) static INSPECT: LazyLock<Script> =
    LazyLock::new(|| Script::new([COMMON, include_str!("lua/inspect.lua")].concat()));

pub(crate) fn for_claim(claim: &Claim) -> &'static Scripts {
    match (claim.mode, claim.interop.format) {
        (Mode::Mutex, Format::Plain | Format::OwnerJson | Format::QuotedOwnerJson) => &STRING,
        (Mode::Mutex, Format::Redisson) => &REDISSON,
        (Mode::Mutex, Format::Timestamp) => &TIMESTAMP,
        (Mode::Read | Mode::Write | Mode::Permits { .. }, _) => &SHARED,
    }
}

/// The same script for a server that evicts keys with a TTL. See `lua/copies.lua`.
pub(crate) fn with_copies(source: &str) -> String {
    let copies = include_str!("lua/copies.lua");
    [copies, "return finish((function()\n", source, "\nend)())"].concat()
}

fn mutex(format: &str, shortcuts: [&str; 2]) -> Scripts {
    Scripts {
        acquire: mutex_script(shortcuts[0], format, include_str!("lua/mutex/acquire.lua")),
        renew: mutex_script("", format, include_str!("lua/mutex/renew.lua")),
        reclaim: mutex_script(
            "",
            format,
            &[RECLAIMING, include_str!("lua/mutex/reclaim.lua")].concat(),
        ),
        release: mutex_script(shortcuts[1], format, include_str!("lua/mutex/release.lua")),
        force: mutex_script(
            "",
            format,
            &[FORCE_ONCE, include_str!("lua/mutex/force.lua")].concat(),
        ),
    }
}

fn mutex_script(shortcut: &str, format: &str, body: &str) -> Script {
    Script::new(
        [
            shortcut,
            COMMON,
            format,
            include_str!("lua/mutex/common.lua"),
            body,
        ]
        .concat(),
    )
}

fn shared_script(body: &str) -> Script {
    let body = format!("return with_unwoken((function()\n{body}end)())");
    Script::new([COMMON, include_str!("lua/shared/common.lua"), &body].concat())
}

#[cfg(test)]
mod tests {
    use crate::rt::times::*;

    #[test]
    fn the_scripts_have_the_times_that_the_client_counts_on() {
        for (script, name, time) in [
            (super::COMMON, "LINE_TTL", LINE_TTL),
            (super::COMMON, "TOMBSTONE_TTL", TOMBSTONE_TTL),
            (
                include_str!("lua/shared/common.lua"),
                "TICKET_TTL",
                TICKET_TTL,
            ),
            (include_str!("lua/waiters.lua"), "LIST_TTL", LIST_TTL),
        ] {
            let definition = format!("local {name} = {} ", time.as_millis());
            assert!(script.replace('\'', "").contains(&definition), "{name}");
        }
    }
}
