//! Four threads of one client that each want one lock once. The queue is the real one, and each step
//! is one stretch of `src/acquire` or `src/lease` between two uses of a mutex, a channel or the store.

use std::hash::{Hash, Hasher};

use stateright::{Model, Property};

use crate::failures;
use crate::queue::{Entry, Queue};

/// The last thread's settings differ, so it takes no turns.
const THREADS: usize = 4;

/// A grant from the store, and the number of the place that goes with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Tenure {
    place: u64,
    token: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
enum Phase {
    #[default]
    New,
    Queued(u64),
    AtStore(u64),
    Holding(Tenure),
    /// Its guard has dropped, and it has found the grant fit to pass on.
    Passing(Tenure),
    /// It has taken this waiter out of the queue, and has yet to call it.
    Calling(Tenure, usize),
    Retiring(Tenure),
    Done,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Call {
    Place,
    Turn(Tenure),
}

#[derive(Clone, Debug)]
struct Line(Queue<(), usize, ()>);

impl PartialEq for Line {
    fn eq(&self, other: &Self) -> bool {
        format!("{self:?}") == format!("{other:?}")
    }
}

impl Hash for Line {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        format!("{self:?}").hash(hasher);
    }
}

#[derive(Clone, Debug, PartialEq, Hash)]
struct World {
    line: Line,
    phases: [Phase; THREADS],
    calls: [Option<Call>; THREADS],
    /// The places of the tenures that are live.
    live: Vec<u64>,
    /// A lost tenure whose place the renewal thread has yet to vacate.
    unvacated: Option<u64>,
    clock: u64,
    greatest_token: u64,
    misordered: bool,
    turns: u8,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Step {
    Proceed(usize),
    /// Times out, is cancelled, or finds that its turn is over.
    GiveUp(usize),
    Lose,
    VacateLost,
}

struct Local {
    /// The safeguard that a thread makes sure of a grant which it is handed.
    checks_turns: bool,
}

impl World {
    fn take(&mut self, step: Step, local: &Local) -> Option<()> {
        match step {
            Step::Proceed(who) => self.phases[who] = self.proceed(who, local)?,
            Step::GiveUp(who) => {
                self.phases[who] = match self.phases[who] {
                    Phase::New if !self.is_idle() => {
                        assert_eq!(self.line.0.enter(&(), 1, || None), Entry::Refused);
                        Phase::Done
                    }
                    Phase::Queued(number) if self.line.0.withdraw(&(), number) => Phase::Done,
                    Phase::AtStore(place) => self.vacate(place),
                    Phase::Holding(tenure) => Phase::Retiring(tenure),
                    _ => return None,
                }
            }
            Step::Lose if self.unvacated.is_none() => self.unvacated = Some(self.live.pop()?),
            Step::Lose => return None,
            Step::VacateLost => {
                let place = self.unvacated.take()?;
                self.vacate(place);
            }
        }
        Some(())
    }

    fn proceed(&mut self, who: usize, local: &Local) -> Option<Phase> {
        Some(match self.phases[who] {
            Phase::New => match self.line.0.enter(&(), 1, || Some(who)) {
                Entry::Placed(place) => Phase::AtStore(place),
                Entry::Queued(number) => Phase::Queued(number),
                Entry::Refused => unreachable!(),
            },
            Phase::Queued(number) => match self.calls[who].take()? {
                Call::Place => Phase::AtStore(number),
                Call::Turn(tenure) if self.live.contains(&tenure.place) || !local.checks_turns => {
                    self.turns += 1;
                    self.enter(tenure)
                }
                Call::Turn(tenure) => {
                    self.vacate(tenure.place);
                    Phase::New
                }
            },
            // The store grants at once, so that only the queue keeps the threads apart. Its clock
            // runs ahead of any number of turns.
            Phase::AtStore(place) => {
                self.clock += 10;
                self.live.push(place);
                self.enter(Tenure {
                    place,
                    token: self.clock,
                })
            }
            Phase::Holding(tenure) if self.live.contains(&tenure.place) && who < THREADS - 1 => {
                Phase::Passing(tenure)
            }
            Phase::Holding(tenure) => Phase::Retiring(tenure),
            Phase::Passing(tenure) => (self.line.0)
                .next_for_turn(&(), tenure.place, |next| *next < THREADS - 1)
                .map_or(Phase::Retiring(tenure), |next| Phase::Calling(tenure, next)),
            Phase::Calling(tenure, next) => {
                self.calls[next] = Some(Call::Turn(Tenure {
                    token: tenure.token + 1,
                    ..tenure
                }));
                Phase::Done
            }
            Phase::Retiring(tenure) => {
                self.live.retain(|place| *place != tenure.place);
                self.vacate(tenure.place)
            }
            Phase::Done => return None,
        })
    }

    fn enter(&mut self, tenure: Tenure) -> Phase {
        self.misordered |= tenure.token <= self.greatest_token;
        self.greatest_token = tenure.token;
        Phase::Holding(tenure)
    }

    fn vacate(&mut self, place: u64) -> Phase {
        for (_, next) in self.line.0.vacate(&(), place, |_| 1) {
            self.calls[next] = Some(Call::Place);
        }
        Phase::Done
    }

    fn is_idle(&self) -> bool {
        self.line.clone().0.line(&()).is_none()
    }
}

impl Model for Local {
    type State = World;
    type Action = Step;

    fn init_states(&self) -> Vec<World> {
        vec![World {
            line: Line(Queue::new()),
            phases: Default::default(),
            calls: Default::default(),
            live: Vec::new(),
            unvacated: None,
            clock: 0,
            greatest_token: 0,
            misordered: false,
            turns: 0,
        }]
    }

    fn actions(&self, _: &World, steps: &mut Vec<Step>) {
        steps.extend((0..THREADS).flat_map(|who| [Step::Proceed(who), Step::GiveUp(who)]));
        steps.extend([Step::Lose, Step::VacateLost]);
    }

    fn next_state(&self, world: &World, step: Step) -> Option<World> {
        let mut next = world.clone();
        next.take(step, self).map(|()| next)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        vec![
            Property::always("one thread holds or is at the store", |_, world: &World| {
                let leads = |phase: &&Phase| match phase {
                    Phase::AtStore(_) => true,
                    Phase::Holding(tenure) => world.live.contains(&tenure.place),
                    _ => false,
                };
                world.phases.iter().filter(leads).count() <= 1
            }),
            Property::always("tokens rise", |_, world: &World| !world.misordered),
            // No step can be undone, so a world that is never stuck finishes.
            Property::always(
                "nobody is stuck and nothing is left",
                |local: &Self, world: &World| {
                    let mut steps = (0..THREADS).map(Step::Proceed).chain([Step::VacateLost]);
                    steps.any(|step| local.next_state(world, step).is_some())
                        || (world.phases == [Phase::Done; THREADS] && world.is_idle())
                },
            ),
            Property::sometimes("a grant passes twice", |_, world: &World| world.turns == 2),
        ]
    }
}

#[test]
fn no_timeout_or_loss_breaks_the_queue_or_its_turns() {
    assert_eq!(failures(Local { checks_turns: true }), [""; 0]);
}

#[test]
fn the_model_notices_a_lost_grant_that_is_passed_on() {
    assert_eq!(
        failures(Local {
            checks_turns: false
        }),
        ["tokens rise"]
    );
}
