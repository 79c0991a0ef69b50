//! Three processes that each want one lock once. The server's side is the real scripts, and the
//! clients' side follows `src/backend/redis/waiter.rs`.

mod world;

use stateright::{Model, Property};

use crate::failures;
use crate::server::Sabotage;
use world::{Phase, Step, World};

#[derive(Clone, Copy, Default)]
struct Baton {
    /// How many crashes, lost messages and early expiries a run may have.
    faults: u8,
    /// Whether waiters check on the lock. Without that, only the baton can wake them.
    checks: bool,
    /// Whether the last process polls instead of blocking.
    poller: bool,
    sabotage: Sabotage,
}

impl Model for Baton {
    type State = World;
    type Action = Step;

    fn init_states(&self) -> Vec<World> {
        vec![World::default()]
    }

    fn actions(&self, _: &World, steps: &mut Vec<Step>) {
        steps.extend(Step::all());
    }

    fn next_state(&self, world: &World, step: Step) -> Option<World> {
        let mut next = world.clone();
        (next.take(step, self) && next.faults <= self.faults).then_some(next)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        vec![
            Property::always("exclusion", |_, world: &World| {
                world
                    .clients
                    .iter()
                    .filter(|client| client.phase == Phase::Holding)
                    .count()
                    <= 1
            }),
            Property::always("everyone can finish", |baton, world: &World| {
                world.finishes(baton)
            }),
            Property::always("nothing is left", |_, world: &World| {
                !world
                    .clients
                    .iter()
                    .all(|client| client.phase == Phase::Done)
                    || world.keys.lock.is_none()
            }),
            Property::always("no newcomer overtakes", |_, world: &World| !world.overtaken),
            Property::sometimes("two are in line", |_, world: &World| {
                world.blocked.len() == 2
            }),
        ]
    }
}

const FAULTY: Baton = Baton {
    faults: 2,
    checks: true,
    poller: false,
    sabotage: None,
};

#[test]
fn the_baton_alone_wakes_every_waiter_in_order_whoever_times_out() {
    assert_eq!(failures(Baton::default()), [""; 0]);
}

#[test]
fn no_two_faults_break_exclusion_or_progress() {
    assert_eq!(failures(FAULTY), [""; 0]);
}

#[test]
fn a_poller_in_the_line_breaks_nothing() {
    assert_eq!(
        failures(Baton {
            poller: true,
            ..FAULTY
        }),
        [""; 0]
    );
}

#[test]
fn the_model_notices_each_missing_safeguard() {
    let (calm, faulty) = (
        Baton::default(),
        Baton {
            faults: 1,
            ..FAULTY
        },
    );
    for (baton, from, to, property) in [
        (
            faulty,
            "local mine = is_mine(held, id)",
            "local mine = true",
            "exclusion",
        ),
        (
            faulty,
            "if is_buried(private) then",
            "if false then",
            "nothing is left",
        ),
        (
            calm,
            "redis.call('LLEN', private) == 2",
            "false",
            "everyone can finish",
        ),
        (
            calm,
            "KEYS[1], KEYS[2], KEYS[4])",
            "KEYS[1], KEYS[4])",
            "no newcomer overtakes",
        ),
    ] {
        let sabotage = Some((from, to));
        assert!(
            failures(Baton { sabotage, ..baton }).contains(&property),
            "{from}"
        );
    }
}
