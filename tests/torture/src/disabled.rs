//! Switching off one part of the protocol for a loss of data, to show that the rig catches that.
//!
//! The proxies do it, so the library has no switch.

use clap::ValueEnum;
use fixture::Rule;

/// A part of the protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Part {
    /// The control, which must pass.
    Nothing,
    /// The marker never tells of a loss, so new grants wait only for the settle.
    HoldBack,
    /// Its script is refused, so each client has only its own knowledge.
    Marker,
    /// Every reclaim is refused.
    Reclaim,
    /// WAIT says at once that the replica has the write.
    Wait,
    /// In a partition, the small side seems to have the sentinels' word for its primary.
    Confirming,
    /// The server seems never to evict, so no key has a copy.
    Copies,
    /// A record that is put back never reaches the server.
    PuttingBack,
}

impl Part {
    /// The rules for each proxy. Those of `Confirming` come with the partition.
    pub fn rules(self) -> Vec<Rule> {
        let is_marker = |words: &[String]| words[3].ends_with("}:server");
        let scripts = |rule: &dyn Fn(&str) -> Rule| ["EVAL", "EVALSHA"].map(rule).into();
        match self {
            Self::Nothing | Self::Confirming => Vec::new(),
            Self::HoldBack => scripts(&|it| Rule::edit(it, hide_loss).when(is_marker)),
            Self::Marker => scripts(&|it| Rule::refuse(it, "NOPERM no").when(is_marker)),
            Self::Reclaim => scripts(&|it| Rule::raw(it, b":0\r\n").when(is_reclaim)),
            Self::Wait => vec![Rule::raw("WAIT", b":1\r\n")],
            Self::Copies => vec![Rule::info_field("maxmemory_policy", Some("noeviction"))],
            Self::PuttingBack => scripts(&|it| Rule::raw(it, b":1\r\n").when(is_put_back)),
        }
    }
}

fn hide_loss(reply: &mut fixture::redis::Value) {
    if let fixture::redis::Value::Array(fields) = reply {
        fields[2] = fixture::redis::Value::Int(-1);
    }
}

/// Only a reclaim ends in three times in microseconds.
fn is_reclaim(words: &[String]) -> bool {
    let is_time = |word: &String| word.len() == 16 && word.parse::<u64>().is_ok();
    words.iter().rev().take(3).all(is_time)
}

fn is_put_back(words: &[String]) -> bool {
    ["record", "begun", "run", "pause"].contains(&words[words.len() - 1].as_str())
}
