//! A command or script call, and its reply.

use redis::{Arg, Cmd, Value};

/// A Lua script and its hash.
pub(crate) struct Script {
    source: String,
    hash: String,
}

impl Script {
    pub(crate) fn new(source: String) -> Self {
        let hash = redis::Script::new(&source).get_hash().to_owned();
        Self { source, hash }
    }
}

/// Anything sent must be safe to send twice (invariant 4).
pub(crate) struct Request {
    pub(crate) command: Cmd,
    script: Option<&'static Script>,
    /// It counts only once this many replicas have it.
    pub(crate) replicas: u32,
}

impl Request {
    pub(crate) fn plain(command: Cmd) -> Self {
        Self {
            command,
            script: None,
            replicas: 0,
        }
    }

    /// A call of `script`. The caller appends `keys` keys, and then the arguments.
    pub(crate) fn script(script: &'static Script, keys: usize) -> Self {
        let mut command = Cmd::with_capacity(16, 512);
        command.arg("EVALSHA").arg(&script.hash).arg(keys);
        Self {
            command,
            script: Some(script),
            replicas: 0,
        }
    }

    /// The same call with the script's source, which also loads it on that one server.
    pub(super) fn with_source(&self) -> Cmd {
        let Some(script) = self.script else {
            return self.command.clone();
        };
        let mut command = redis::cmd("EVAL");
        command.arg(&script.source);
        for argument in self.command.args_iter().skip(2) {
            if let Arg::Simple(bytes) = argument {
                command.arg(bytes);
            }
        }
        command
    }
}

pub(crate) struct Reply<T = Value> {
    pub(crate) value: T,
    /// The request was sent again on a new connection, so it may have run twice.
    pub(crate) resent: bool,
}
