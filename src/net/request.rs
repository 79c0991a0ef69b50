//! A command or script call, and its reply.

use std::sync::OnceLock;
use std::time::{Duration, Instant};

use redis::{Arg, Cmd, Value};

/// A Lua script and its hash.
pub(crate) struct Script {
    source: Box<str>,
    hash: String,
    wrapped: OnceLock<Box<Script>>,
}

impl Script {
    pub(crate) fn new(source: String) -> Self {
        let hash = redis::Script::new(&source).get_hash().to_owned();
        Self {
            source: source.into(),
            hash,
            wrapped: OnceLock::new(),
        }
    }
}

/// How large the replies to one pipeline may be.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum ReplySize {
    Small,
    /// Keys, holders or a cluster's slots.
    Listing,
    /// A run-once result and its header. Once it has begun to arrive, it may outlast the deadline.
    Record {
        until: Instant,
    },
}

impl ReplySize {
    pub(super) fn limit(self) -> usize {
        match self {
            Self::Small => 1 << 20,
            Self::Listing => 128 << 20,
            Self::Record { .. } => 257 << 20,
        }
    }
}

/// Which of a server's connections a request may use.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Via {
    Pool,
    /// The one that only renewals use, so that nothing can starve them (invariant 7).
    Reserved,
}

/// Anything sent must be safe to send twice (invariant 4).
pub(crate) struct Request<'a> {
    pub(crate) command: Cmd,
    script: Option<&'static Script>,
    /// A last argument that is too large to copy. The command ends with an empty one in its place.
    pub(super) payload: Option<&'a [u8]>,
    pub(super) expected: ReplySize,
    /// What it writes must reach the replicas before its reply counts.
    pub(super) is_replicated: bool,
    /// For an acquire, the lease that its holder will have. It is sent only if the server admits that.
    pub(super) lease: Option<Duration>,
}

impl<'a> Request<'a> {
    pub(crate) fn plain(command: Cmd) -> Self {
        Self {
            command,
            script: None,
            payload: None,
            expected: ReplySize::Small,
            is_replicated: false,
            lease: None,
        }
    }

    /// A call of `script`. The caller appends `keys` keys, and then the arguments.
    pub(crate) fn script(script: &'static Script, keys: usize) -> Self {
        let mut command = Cmd::with_capacity(16, 512);
        command.arg("EVALSHA").arg(&script.hash).arg(keys);
        Self {
            script: Some(script),
            ..Self::plain(command)
        }
    }

    pub(super) fn is_script(&self) -> bool {
        self.script.is_some()
    }

    /// The keys of a script call.
    pub(crate) fn keys(&self) -> Vec<&[u8]> {
        let mut words = self.command.args_iter().skip(2).map(|word| match word {
            Arg::Simple(bytes) => bytes,
            _ => &[][..],
        });
        let count = words.next().filter(|_| self.is_script());
        let count = count.and_then(|digits| str::from_utf8(digits).ok()?.parse().ok());
        words.take(count.unwrap_or(0)).collect()
    }

    /// A call of the script that `wrap` makes of this one, with more keys after its own and an argument
    /// before its own. `wrap` must be the same at every call.
    pub(crate) fn wrapped(
        &self,
        wrap: fn(&str) -> String,
        more_keys: &[String],
        first: usize,
    ) -> Option<Self> {
        let (script, keys) = (self.script?, self.keys());
        let script = script
            .wrapped
            .get_or_init(|| Box::new(Script::new(wrap(&script.source))));
        let mut command = Request::script(script, keys.len() + more_keys.len()).command;
        command.arg(&keys).arg(more_keys).arg(first);
        for argument in self.command.args_iter().skip(3 + keys.len()) {
            if let Arg::Simple(bytes) = argument {
                command.arg(bytes);
            }
        }
        let wrapped = Self {
            command,
            script: Some(script),
            ..*self
        };
        Some(if self.payload.is_some() {
            wrapped.with_source()
        } else {
            wrapped
        })
    }

    pub(crate) fn replicated(mut self) -> Self {
        self.is_replicated = true;
        self
    }

    pub(crate) fn granting(mut self, lease: Duration) -> Self {
        self.lease = Some(lease);
        self.replicated()
    }

    /// Whether this reply counts only once the replicas have it. After a refusal, a 0, a nil or the
    /// word `busy`, nothing has been written that matters.
    pub(super) fn awaits_replicas(&self, reply: &Value) -> bool {
        let word = reply.as_sequence().and_then(<[_]>::first);
        self.is_replicated
            && !matches!(reply, Value::ServerError(_) | Value::Int(0) | Value::Nil)
            && !matches!(word, Some(Value::BulkString(word)) if word == b"busy")
    }

    /// Whether it is small and quick enough to go in one pipeline with other threads' requests.
    pub(super) fn can_share(&self) -> bool {
        self.payload.is_none() && self.expected == ReplySize::Small
    }

    /// A copy of a request that [can share](Self::can_share), for another thread to send.
    pub(crate) fn to_owned(&self) -> Request<'static> {
        Request {
            command: self.command.clone(),
            payload: None,
            ..*self
        }
    }

    pub(crate) fn expecting(self, expected: ReplySize) -> Self {
        Self { expected, ..self }
    }

    /// Adds a last argument. If it is large, the script's source goes with it, since NOSCRIPT would
    /// have it sent twice.
    pub(crate) fn ending_with(mut self, argument: &'a [u8]) -> Self {
        if argument.len() <= 64 << 10 {
            self.command.arg(argument);
        } else {
            self.command = self.with_source().command.arg("").take();
            self.payload = Some(argument);
        }
        self
    }

    /// The same call with the script's source, which also loads it on that one server.
    pub(super) fn with_source(&self) -> Self {
        let with = |command| Self { command, ..*self };
        let Some(script) = self.script else {
            return with(self.command.clone());
        };
        let mut command = redis::cmd("EVAL");
        command.arg(&*script.source);
        for argument in self.command.args_iter().skip(2) {
            if let Arg::Simple(bytes) = argument {
                command.arg(bytes);
            }
        }
        with(command)
    }
}
