//! Clients that each want one lock once, on a server that restarts empty or from a snapshot. The scripts
//! and the gate are the library's own.

mod net;
mod rt;
mod server;
mod world;

use stateright::{Checker, Expectation, HasDiscoveries, Model, Property};

use server::{Sabotage, Server};
use world::{Phase, Step, World};

/// A step of the clients that can be left out.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Guard {
    Settle,
    HoldBack,
    /// A client that knew an earlier life writes that into the marker.
    Telling,
    Reclaim,
    /// A hold from an earlier life leaves a tombstone, even if its key has since been found.
    Burying,
}

struct DataLoss {
    /// One for each client, in ticks.
    leases: &'static [u8],
    ticks: u8,
    restarts: u8,
    saves: bool,
    /// Whether a reclaim can land late.
    delays: bool,
    sets_clock_back: bool,
    without: Option<Guard>,
    server: Server,
}

impl DataLoss {
    /// Two clients, and one restart of either kind.
    fn pair() -> Self {
        Self {
            leases: &[4, 4],
            ticks: 5,
            restarts: 1,
            saves: true,
            delays: true,
            sets_clock_back: false,
            without: None,
            server: Server::new(None),
        }
    }

    fn has(&self, guard: Guard) -> bool {
        self.without != Some(guard)
    }

    /// The names of the rules that are broken, and of the cases that come about. It prints the way to each.
    fn outcomes(self, until: HasDiscoveries) -> [Vec<&'static str>; 2] {
        let properties = self.properties();
        let checker = self.checker().finish_when(until).spawn_bfs().join();
        println!("{} states", checker.unique_state_count());
        [Expectation::Always, Expectation::Sometimes].map(|kind| {
            let of_kind = properties.iter().filter(|it| it.expectation == kind);
            let found = of_kind.filter_map(|it| Some((it.name, checker.discovery(it.name)?)));
            let print = |(name, path): (_, stateright::Path<_, _>)| {
                println!("{name}: {:?}", path.into_actions());
                name
            };
            found.map(print).collect()
        })
    }
}

const EXCLUSION: &str = "exclusion, outside the residual cases";
const TOKENS: &str = "tokens rise";
const KEEPS: &str = "a holder that comes before any rival keeps its lock";
const TOLD: &str = "a holder that comes after a rival is told";
const NOTHING_LEFT: &str = "a release leaves nothing";

const RECLAIM: &str = "a reclaim";
const NOBODY_SPOKE: &str = "a second holder, as nobody told of the restart within the settle";
const LONGER_LEASE: &str = "a second holder, as the first has the longer lease";

impl Model for DataLoss {
    type State = World;
    type Action = Step;

    fn init_states(&self) -> Vec<World> {
        vec![World::default()]
    }

    fn actions(&self, _: &World, steps: &mut Vec<Step>) {
        steps.extend(Step::all(self.leases.len()));
    }

    fn next_state(&self, world: &World, step: Step) -> Option<World> {
        let mut next = *world;
        next.take(step, self).map(|()| next)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        vec![
            Property::always(EXCLUSION, |_, world: &World| !world.seen.second_holder),
            Property::always(TOKENS, |_, world: &World| !world.seen.fallen_token),
            Property::always(KEEPS, |_, world: &World| !world.seen.needless_loss),
            Property::always(TOLD, |_, world: &World| !world.seen.hidden_rival),
            Property::always(NOTHING_LEFT, |model: &Self, world: &World| {
                (world.clients.iter().enumerate()).all(|(index, client)| {
                    client.phase != Phase::Released
                        || !model
                            .server
                            .is_locked_by(world.data, world.clock(model), index)
                })
            }),
            Property::sometimes(RECLAIM, |_, world: &World| world.seen.reclaim),
            Property::sometimes(NOBODY_SPOKE, |_, world: &World| world.seen.nobody_spoke),
            Property::sometimes(LONGER_LEASE, |_, world: &World| world.seen.longer_lease),
        ]
    }
}

#[track_caller]
fn holds(model: DataLoss, cases: &[&str]) {
    assert_eq!(model.outcomes(HasDiscoveries::All), [&[], cases]);
}

#[track_caller]
fn breaks(model: DataLoss, rule: &'static str) {
    let [broken, _] = model.outcomes(HasDiscoveries::AnyOf([rule].into()));
    assert!(broken.contains(&rule), "{broken:?}");
}

fn without(guard: Guard) -> DataLoss {
    DataLoss {
        without: Some(guard),
        ..DataLoss::pair()
    }
}

fn sabotaged(sabotage: Sabotage) -> DataLoss {
    DataLoss {
        server: Server::new(sabotage),
        ..DataLoss::pair()
    }
}

#[test]
fn two_clients_come_through_two_restarts() {
    let model = DataLoss {
        restarts: 2,
        ..DataLoss::pair()
    };
    holds(model, &[RECLAIM, NOBODY_SPOKE]);
}

#[test]
fn three_clients_of_whom_one_has_a_shorter_lease_come_through_a_restart() {
    let model = DataLoss {
        leases: &[4, 4, 2],
        ticks: 4,
        ..DataLoss::pair()
    };
    holds(model, &[RECLAIM, NOBODY_SPOKE, LONGER_LEASE]);
}

#[test]
fn a_reclaim_keeps_tokens_rising_on_a_clock_that_is_behind() {
    let behind = |model| DataLoss {
        sets_clock_back: true,
        saves: false,
        ..model
    };
    holds(behind(DataLoss::pair()), &[RECLAIM, NOBODY_SPOKE]);
    breaks(behind(sabotaged(Some(("\nraise(counter)", "")))), TOKENS);
}

/// The snapshot's last token then looks like a grant of the new life. The holder is told, so this is safe.
#[test]
fn a_reclaim_can_be_refused_after_a_snapshot_on_a_clock_that_is_behind() {
    let model = DataLoss {
        sets_clock_back: true,
        ..DataLoss::pair()
    };
    breaks(model, KEEPS);
}

#[test]
fn exclusion_needs_the_settle_the_wait_and_the_marker() {
    for guard in [Guard::Settle, Guard::HoldBack, Guard::Telling] {
        breaks(without(guard), EXCLUSION);
    }
    breaks(sabotaged(Some(("if has_restarted or", "if"))), EXCLUSION);
}

#[test]
fn a_holder_must_reclaim_and_displace_a_stale_hold() {
    breaks(without(Guard::Reclaim), KEEPS);
    breaks(sabotaged(Some((" not since or", " true or"))), KEEPS);
}

#[test]
fn a_reclaim_must_be_refused_after_a_grant() {
    breaks(sabotaged(Some(("or has_granted(counter)", ""))), TOLD);
}

#[test]
fn a_late_reclaim_must_meet_a_tombstone() {
    breaks(without(Guard::Burying), NOTHING_LEFT);
    breaks(sabotaged(Some(("or is_buried(private)", ""))), NOTHING_LEFT);
}
