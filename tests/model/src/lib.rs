//! Every interleaving of a few waiters, run on the real Lua scripts, state machine and local line.
#![cfg(test)]

mod local;
#[allow(
    dead_code,
    reason = "the model sends no background releases, and has no futures"
)]
#[path = "../../../src/acquire/machine/mod.rs"]
mod machine;
#[path = "../../../src/acquire/queue.rs"]
mod queue;
mod quorum;
mod server;
mod waiting;

#[path = "../../../src/rt"]
mod rt {
    #[allow(dead_code, reason = "the state machine uses only some")]
    pub mod times;
}

use std::fmt::Debug;
use std::hash::Hash;

use stateright::{Checker, Expectation, Model};

/// The names of the properties that do not hold. It prints the way to each counterexample.
fn failures<M>(model: M) -> Vec<&'static str>
where
    M: Model + Send + Sync + 'static,
    M::State: Clone + Debug + Hash + PartialEq + Send + Sync,
    M::Action: Clone + Debug + PartialEq + Send + Sync,
{
    let properties = model.properties();
    let checker = model.checker().spawn_bfs().join();
    println!("{} states", checker.unique_state_count());
    let failed = properties.into_iter().filter(|property| {
        match (checker.discovery(property.name), &property.expectation) {
            (found, Expectation::Sometimes) => found.is_none(),
            (None, _) => false,
            (Some(path), _) => {
                println!("{}: {:?}", property.name, path.into_actions());
                true
            }
        }
    });
    failed.map(|property| property.name).collect()
}
