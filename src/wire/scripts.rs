//! The Lua scripts, put together from their parts.

use std::sync::LazyLock;

use super::Claim;
use crate::net::Script;
use crate::{Format, Mode};

/// The text of these files in `lua`, one after another.
macro_rules! lua {
    ($($file:literal),+) => {
        concat!($(include_str!(concat!("lua/", $file, ".lua"))),+)
    };
}

/// Declares scripts that are only such files.
macro_rules! scripts {
    ($($name:ident = $($file:literal),+;)+) => {
        $(pub(crate) static $name: LazyLock<Script> =
            LazyLock::new(|| Script::new(lua!($($file),+).into()));)+
    };
}

scripts! {
    RECORD = "common", "format/string", "mutex/common", "mutex/record";
    FORGET = "common", "format/string", "mutex/common", "mutex/forget";
    WRITE_RUN = "common", "format/string", "mutex/common", "mutex/write_run";
    RENEW_COPY = "common", "mutex/common", "mutex/renew_copy";
    READ_RECORD = "read_record";
    READ_RUN = "common", "read_run";
    SWAP = "swap";
    PUT_BACK = "put_back";
    WAITERS = "common", "waiters";
    WRITERS_AHEAD = "writers_ahead";
    WAKE = "common", "shared/wake";
    INSPECT = "common", "inspect";
    PROBE = "probe";
    READY = "ready";
    TYPES = "types";
    MARKER = "common", "marker";
    SHARD_LIST = "common", "shard_list";
    VERSIONED = "common", "quorum/record";
    VERSIONED_BY_VOTER = "quorum/voter", "common", "quorum/record";
}

pub(crate) static DOWNGRADE: LazyLock<Script> =
    LazyLock::new(|| Script::new(shared(lua!("shared/downgrade"))));
pub(crate) static STANDING: LazyLock<Script> = LazyLock::new(|| {
    let listed = format!("local listed = (function()\n{}end)()\n", lua!("shard_list"));
    Script::new([lua!("common"), &listed, lua!("quorum/standing")].concat())
});

/// The scripts of one way of storing a lock.
pub(crate) struct Scripts {
    pub(crate) acquire: Script,
    /// The same on a quorum's member.
    pub(crate) vote: Script,
    pub(crate) renew: Script,
    pub(crate) reclaim: Script,
    pub(crate) release: Script,
    pub(crate) force: Script,
}

/// The acquire and the release of the string formats, for a lock that nobody waits for.
const SHORTCUTS: [&str; 2] = [lua!("shortcut/acquire"), lua!("shortcut/release")];
const SHORTCUTS_WITH_COPIES: [&str; 2] = [
    lua!("shortcut/acquire_with_copy"),
    lua!("shortcut/release_with_copy"),
];

pub(crate) static STRING: LazyLock<Scripts> =
    LazyLock::new(|| mutex(lua!("format/string"), SHORTCUTS));
static REDISSON: LazyLock<Scripts> = LazyLock::new(|| mutex(lua!("format/redisson"), [""; 2]));
static TIMESTAMP: LazyLock<Scripts> = LazyLock::new(|| mutex(lua!("format/timestamp"), [""; 2]));
static SHARED: LazyLock<Scripts> = LazyLock::new(|| {
    let acquire = shared(lua!("shared/acquire"));
    Scripts {
        vote: Script::new([lua!("quorum/voter"), &acquire].concat()),
        acquire: Script::new(acquire),
        renew: Script::new(shared(lua!("shared/renew"))),
        reclaim: Script::new(shared(lua!("reclaiming", "shared/reclaim"))),
        release: Script::new(shared(lua!("shared/release"))),
        force: Script::new(shared(lua!("force_once", "shared/force"))),
    }
});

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
    let shortcut = SHORTCUTS.iter().position(|it| source.starts_with(it));
    let shortcut = shortcut.map_or("", |index| SHORTCUTS_WITH_COPIES[index]);
    let copies = lua!("copies");
    format!("{shortcut}{copies}return finish((function()\n{source}\nend)())")
}

fn mutex(format: &str, [acquire, release]: [&str; 2]) -> Scripts {
    let script = |first: &str, body: &str| {
        Script::new([first, lua!("common"), format, lua!("mutex/common"), body].concat())
    };
    let vote = [lua!("quorum/voter"), acquire].concat();
    Scripts {
        acquire: script(acquire, lua!("mutex/acquire")),
        vote: script(&vote, lua!("mutex/acquire")),
        renew: script("", lua!("mutex/renew")),
        reclaim: script("", lua!("reclaiming", "mutex/reclaim")),
        release: script(release, lua!("mutex/release")),
        force: script("", lua!("force_once", "mutex/force")),
    }
}

fn shared(body: &str) -> String {
    let common = lua!("common", "shared/common");
    format!("{common}return with_unwoken((function()\n{body}end)())")
}

#[cfg(test)]
mod tests {
    use crate::rt::times::*;

    #[test]
    fn the_scripts_have_the_times_that_the_client_counts_on() {
        for (script, name, time) in [
            (lua!("common"), "LINE_TTL", LINE_TTL),
            (lua!("common"), "TOMBSTONE_TTL", TOMBSTONE_TTL),
            (lua!("shared/common"), "TICKET_TTL", TICKET_TTL),
            (lua!("waiters"), "LIST_TTL", LIST_TTL),
            (lua!("marker"), "LONGEST_WAIT", LONGEST_WAIT),
        ] {
            let definition = format!("local {name} = {} ", time.as_millis());
            assert!(script.replace('\'', "").contains(&definition), "{name}");
        }
    }
}
