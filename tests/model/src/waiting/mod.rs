//! Three processes that each want one mutex or read-write lock once. The server runs the real scripts,
//! and each client the real state machine.

mod client;
mod world;

use stateright::{Model, Property};

use crate::failures;
use crate::server::Mode::{self, Mutex, Read, Write};
use client::Phase;
use world::{CLIENTS, Scenario, Step, World};

impl Model for Scenario {
    type State = World;
    type Action = Step;

    fn init_states(&self) -> Vec<World> {
        vec![World::new(self)]
    }

    fn actions(&self, _: &World, steps: &mut Vec<Step>) {
        steps.extend(Step::all());
    }

    fn next_state(&self, world: &World, step: Step) -> Option<World> {
        world.after(step, self)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        vec![
            Property::always("exclusion", |_, world: &World| {
                let holders = holders(world);
                holders.len() <= 1 || holders.iter().all(|mode| *mode == Read)
            }),
            Property::always("everyone can finish", |scenario, world: &World| {
                world.finishes(scenario)
            }),
            Property::always("nothing is left", |_, world: &World| {
                let is_done = world.clients.iter().all(|it| it.phase == Phase::Done);
                !is_done || !world.abandoned.is_empty() || !world.server.is_taken()
            }),
            Property::always("no newcomer overtakes", |_, world: &World| !world.overtaken),
            Property::sometimes("two are in line", |_, world: &World| {
                world.blocked.len() == 2
            }),
            Property::sometimes("all readers share", |scenario: &Self, world: &World| {
                let readers = scenario.modes.iter().filter(|mode| **mode == Read);
                holders(world).iter().eq(readers)
            }),
        ]
    }
}

fn holders(world: &World) -> Vec<Mode> {
    let holders = world.clients.iter().filter(|it| it.phase == Phase::Holding);
    holders.map(|it| it.claim.mode).collect()
}

const MUTEX: [Mode; CLIENTS] = [Mutex; CLIENTS];
const TWO_READERS: [Mode; CLIENTS] = [Read, Read, Write];
const TWO_WRITERS: [Mode; CLIENTS] = [Write, Write, Read];

fn calm(modes: [Mode; CLIENTS]) -> Scenario {
    Scenario {
        modes,
        faults: 0,
        checks: false,
        poller: false,
        sabotage: None,
    }
}

fn faulty(modes: [Mode; CLIENTS], faults: u8) -> Scenario {
    Scenario {
        faults,
        checks: true,
        ..calm(modes)
    }
}

#[test]
fn releases_alone_wake_every_waiter_in_order_whoever_times_out() {
    for modes in [MUTEX, TWO_READERS, TWO_WRITERS] {
        assert_eq!(failures(calm(modes)), [""; 0]);
    }
}

#[test]
fn no_two_faults_break_a_mutex() {
    assert_eq!(failures(faulty(MUTEX, 2)), [""; 0]);
}

#[test]
fn no_two_faults_break_a_lock_with_two_readers() {
    assert_eq!(failures(faulty(TWO_READERS, 2)), [""; 0]);
}

#[test]
fn no_two_faults_break_a_lock_with_two_writers() {
    assert_eq!(failures(faulty(TWO_WRITERS, 2)), [""; 0]);
}

#[test]
fn a_poller_in_the_line_breaks_nothing() {
    let scenario = Scenario {
        poller: true,
        ..faulty(MUTEX, 2)
    };
    assert_eq!(failures(scenario), [""; 0]);
}

#[test]
fn the_model_notices_each_missing_safeguard() {
    let (mutex, shared) = (faulty(MUTEX, 1), faulty(TWO_WRITERS, 1));
    for (scenario, from, to, property) in [
        (
            mutex,
            "local mine = is_mine(held, id)",
            "local mine = true",
            "exclusion",
        ),
        (
            mutex,
            "if is_buried(private) then",
            "if false then",
            "nothing is left",
        ),
        (
            calm(MUTEX),
            "redis.call('LLEN', private) == 2",
            "false",
            "everyone can finish",
        ),
        (
            calm(MUTEX),
            "KEYS[1], KEYS[2], KEYS[4])",
            "KEYS[1], KEYS[4])",
            "no newcomer overtakes",
        ),
        (calm(TWO_WRITERS), " and wanted == 'read'", "", "exclusion"),
        (
            shared,
            "if is_buried(private) then",
            "if false then",
            "nothing is left",
        ),
        (
            calm(TWO_WRITERS),
            "admit(was_writer)",
            "",
            "everyone can finish",
        ),
        (
            calm(TWO_READERS),
            "not redis.call('ZRANGE', queue, 0, 0)[1]",
            "true",
            "no newcomer overtakes",
        ),
    ] {
        let sabotage = Some((from, to));
        let scenario = Scenario {
            sabotage,
            ..scenario
        };
        assert!(failures(scenario).contains(&property), "{from}");
    }
}
