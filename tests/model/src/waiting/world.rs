//! The state of the server, the clients and what is on the wire, and the steps that change it.
//!
//! How a request of the state machine reaches the server follows `src/backend/redis/waiter.rs`.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashSet};
use std::hash::BuildHasher;
use std::time::Duration;

use super::client::{Client, LEASE, Phase, Pipeline};
use crate::machine::messages::{Cause, Offer, Reply, Request};
use crate::server::{Answer, Call, Claim, Mode, Sabotage, Server};

pub const CLIENTS: usize = 3;

#[derive(Clone, Copy)]
pub struct Scenario {
    /// How each process wants the lock.
    pub modes: [Mode; CLIENTS],
    /// How many crashes, lost or late messages and early expiries a run may have.
    pub faults: u8,
    /// Whether waiters check on the lock. Without that, only a release can wake them.
    pub checks: bool,
    /// Whether the last process polls instead of blocking.
    pub poller: bool,
    pub sabotage: Sabotage,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct World {
    pub server: Server,
    pub clients: [Client; CLIENTS],
    /// The clients that the server has blocked in BLPOP, in order.
    pub blocked: Vec<usize>,
    /// The acquires that were given up on and are still on their way.
    late: BTreeSet<(Claim, Call)>,
    /// The claims that are to be released in the background.
    pub abandoned: BTreeSet<Claim>,
    pub faults: u8,
    watcher_has_won: bool,
    /// A first try got the lock while a rival was in line. Tracked only if nobody checks, since a
    /// waiter that seems to have gone silent is rightly passed over.
    pub overtaken: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    /// The client's next request, or its reading of the pipeline's reply.
    Act(usize),
    /// The same, with a fault.
    Suffer(usize, Fault),
    /// The server's next move on the client's pipeline.
    Serve(usize),
    /// The client wakes with no signal, and asks on another connection.
    Check(usize),
    TimeOut(usize),
    LandLate(usize),
    ReleaseAbandoned(usize),
    Crash(usize),
    /// The parked connection breaks, and its client asks again.
    Disconnect(usize),
    HoldExpires(usize),
    /// The watcher's check for the first client, which never sees the answer. One watcher is enough to
    /// meet every other step.
    Watch,
    /// The hand-over mark, any reservation and the tickets of the dead run out.
    MarksExpire,
    LineExpires,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    LoseReply,
    DelayRequest,
    /// A grant arrives with none of its lease left.
    DelayGrant,
}

impl Step {
    pub fn all() -> impl Iterator<Item = Self> {
        use {Fault::*, Step::*};
        let own = |who| {
            [
                Act,
                Serve,
                Check,
                TimeOut,
                LandLate,
                ReleaseAbandoned,
                Crash,
                Disconnect,
                HoldExpires,
            ]
            .map(|step| step(who))
            .into_iter()
            .chain([LoseReply, DelayRequest, DelayGrant].map(|fault| Suffer(who, fault)))
        };
        (0..CLIENTS)
            .flat_map(own)
            .chain([Watch, MarksExpire, LineExpires])
    }
}

impl World {
    pub fn new(scenario: &Scenario) -> Self {
        Self {
            server: Server::new(scenario.sabotage),
            clients: std::array::from_fn(|who| Client::new(who, scenario.modes[who])),
            blocked: Vec::new(),
            late: BTreeSet::new(),
            abandoned: BTreeSet::new(),
            faults: 0,
            watcher_has_won: false,
            overtaken: false,
        }
    }

    /// `None` if the step is not possible now.
    pub fn after(&self, step: Step, scenario: &Scenario) -> Option<Self> {
        let is_fault = match step {
            Step::Suffer(..) | Step::Crash(_) | Step::Disconnect(_) | Step::LineExpires => true,
            Step::HoldExpires(who) => self.clients[who].phase != Phase::Crashed,
            _ => false,
        };
        let faults = Some(self.faults + u8::from(is_fault)).filter(|it| *it <= scenario.faults)?;
        let mut next = Self {
            faults,
            ..self.clone()
        };
        next.take(step, scenario)?;
        next.server = next.server.without_lists_of(|process, attempt| {
            let client = &next.clients[process];
            let claim = Claim {
                attempt,
                ..client.claim
            };
            let is_present = !client.has_ended() || client.has_unread_pipeline();
            !(client.claim == claim && is_present
                || next.abandoned.contains(&claim)
                || next.late.iter().any(|(late, _)| *late == claim))
        });
        Some(next)
    }

    /// Whether every live client is served from here, with no more faults and nobody timing out.
    pub fn finishes(&self, scenario: &Scenario) -> bool {
        thread_local! {
            /// Most ways soon meet one that has been followed. Each scenario has a thread of its own.
            static FINISHING: RefCell<HashSet<u64>> = RefCell::default();
        }
        let (mut world, mut way) = (
            Self {
                faults: 0,
                ..self.clone()
            },
            Vec::new(),
        );
        for _ in 0..20 {
            let hash = FINISHING.with_borrow(|known| known.hasher().hash_one(&world));
            let is_known = FINISHING.with_borrow(|known| known.contains(&hash));
            if is_known || world.clients.iter().all(Client::has_ended) {
                FINISHING.with_borrow_mut(|known| known.extend(way));
                return true;
            }
            way.push(hash);
            let before = world.clients.clone();
            for who in 0..CLIENTS {
                for step in [Step::ReleaseAbandoned, Step::Serve, Step::Act] {
                    world.take(step(who), scenario);
                }
            }
            if world.clients == before && scenario.checks {
                for dead in (0..CLIENTS).filter(|who| before[*who].phase == Phase::Crashed) {
                    world.take(Step::HoldExpires(dead), scenario);
                }
                world.take(Step::MarksExpire, scenario);
                (0..CLIENTS).for_each(|who| _ = world.take(Step::Check(who), scenario));
            }
        }
        false
    }

    fn take(&mut self, step: Step, scenario: &Scenario) -> Option<()> {
        let is_parked =
            |who: usize| self.clients[who].is_asleep() && self.clients[who].has_unread_pipeline();
        match step {
            Step::Act(who) if !is_parked(who) => self.act(who, None, scenario)?,
            Step::Suffer(who, fault) if !is_parked(who) => self.act(who, Some(fault), scenario)?,
            Step::Check(who) if scenario.checks && is_parked(who) => {
                self.act(who, None, scenario)?
            }
            Step::TimeOut(who) if self.clients[who].is_asleep() => {
                self.clients[who].has_timed_out = true;
                self.act(who, None, scenario)?;
            }
            Step::Serve(who) => self.serve(who)?,
            Step::LandLate(who) => {
                let late = *self.late.iter().find(|(claim, _)| claim.process == who)?;
                self.late.remove(&late);
                self.run(late.0, late.1);
            }
            Step::ReleaseAbandoned(who) => {
                let claim = *self.abandoned.iter().find(|claim| claim.process == who)?;
                self.abandoned.remove(&claim);
                self.run(claim, Call::Release { bury: true });
            }
            Step::Crash(who) if !self.clients[who].has_ended() => {
                self.hang_up(who);
                self.abandoned.retain(|claim| claim.process != who);
                self.clients[who].enter(Phase::Crashed);
            }
            Step::Disconnect(who) if is_parked(who) => self.hang_up(who),
            Step::HoldExpires(who) => {
                let (expired, client) = (self.server.expire_hold(who)?, &mut self.clients[who]);
                // The holder knows first, and a grant that is too old by the time it is read is asked again.
                match (&client.phase, client.pipeline) {
                    _ if expired != client.claim.attempt => {}
                    (Phase::Holding, _) => client.enter(Phase::Lost),
                    (_, Pipeline::Answered(Answer::Granted)) => client.pipeline = Pipeline::None,
                    _ => {}
                }
            }
            // The watcher stops at a check that wins.
            Step::Watch if scenario.checks && is_parked(0) && !self.watcher_has_won => {
                let claim = self.clients[0].claim;
                let role = if claim.mode == Mode::Mutex {
                    "check"
                } else {
                    "admit"
                };
                self.watcher_has_won = self.run(claim, Call::Acquire(role)) == Answer::Granted;
            }
            Step::MarksExpire if scenario.checks => {
                (self.server).expire_marks(|who| self.clients[who].phase == Phase::Crashed);
            }
            Step::LineExpires => self.server.expire_line(),
            _ => return None,
        }
        Some(())
    }

    /// Wakes the client if it is asleep, and carries out its next request.
    fn act(&mut self, who: usize, fault: Option<Fault>, scenario: &Scenario) -> Option<()> {
        if self.clients[who].is_asleep() {
            self.clients[who].hear(Reply::Done);
        }
        let client = &self.clients[who];
        let (claim, is_in_doubt) = (client.claim, client.is_in_doubt);
        let bury = Call::Release { bury: true };
        let reply = match (client.phase.clone(), fault) {
            (Phase::Acquiring(Request::Ask { waits, yields }), _) => {
                self.ask(who, (waits, yields), fault, scenario)?
            }
            (Phase::Acquiring(Request::Confirm), None) => Reply::Renewed {
                is_held: self.run(claim, Call::Renew) == Answer::Granted,
                of_grant: Duration::ZERO,
                of_renewal: LEASE,
            },
            (Phase::Acquiring(Request::Leave), None) if !client.has_waited => Reply::Done,
            (Phase::Acquiring(Request::Leave | Request::GiveBack), None) => {
                self.run(claim, bury);
                Reply::Done
            }
            // The request is lost as well.
            (Phase::Acquiring(Request::Leave), Some(Fault::LoseReply)) if client.has_waited => {
                self.hang_up(who);
                Reply::Failed(Cause::Unavailable)
            }
            (Phase::Holding | Phase::Lost, None | Some(Fault::LoseReply)) => {
                self.run(claim, Call::Release { bury: is_in_doubt });
                self.clients[who].enter(fault.map_or(Phase::Done, |_| Phase::Lost));
                return Some(());
            }
            _ => return None,
        };
        self.abandoned.extend(self.clients[who].hear(reply));
        Some(())
    }

    fn ask(
        &mut self,
        who: usize,
        (waits, yields): (bool, bool),
        fault: Option<Fault>,
        scenario: &Scenario,
    ) -> Option<Reply<Cause>> {
        let polls = scenario.poller && who == CLIENTS - 1;
        let client = &mut self.clients[who];
        client.has_waited |= waits;
        let (claim, pipeline) = (client.claim, client.pipeline);
        let call = Call::Acquire(match pipeline {
            _ if client.has_unread_pipeline() => "check",
            _ if client.has_waited && polls => "overdue",
            _ if client.has_waited => "wait",
            _ if yields && claim.mode == Mode::Mutex => "poll",
            _ => "try",
        });
        let answer = match (pipeline, fault) {
            (Pipeline::Answered(answer), None) => answer,
            (Pipeline::Answered(_), Some(_)) => return None,
            // A parked waiter that is about to leave sends no check.
            (Pipeline::Sent | Pipeline::Blocked | Pipeline::Popped, _) if !waits => Answer::Busy,
            (_, Some(Fault::DelayRequest)) => {
                self.late.insert((claim, call));
                return Some(Reply::Failed(Cause::Unavailable));
            }
            _ => self.run(claim, call),
        };
        if pipeline == Pipeline::None && answer == Answer::Granted && !scenario.checks {
            self.overtaken |= self.clients.iter().any(|other| {
                let is_in_line = matches!(other.pipeline, Pipeline::Blocked | Pipeline::Popped);
                other.is_asleep() && is_in_line && other.claim.mode.excludes(claim.mode)
            });
        }
        let client = &mut self.clients[who];
        if !client.has_unread_pipeline() {
            let parks = fault.is_none() && answer == Answer::Busy && waits && !polls;
            client.pipeline = if parks {
                Pipeline::Sent
            } else {
                Pipeline::None
            };
        }
        let offer = |left| Offer {
            lease: LEASE,
            left,
            needs_renewal: false,
            could_come_back: false,
        };
        Some(match (answer, fault) {
            (_, Some(Fault::LoseReply)) => Reply::Failed(Cause::Unavailable),
            (Answer::Granted, Some(Fault::DelayGrant)) => Reply::Granted(offer(Duration::ZERO)),
            (_, Some(_)) => return None,
            (Answer::Granted, None) => Reply::Granted(offer(LEASE)),
            (Answer::Busy, None) => Reply::Busy(LEASE),
            (Answer::Gone, None) => Reply::Gone,
        })
    }

    fn serve(&mut self, who: usize) -> Option<()> {
        let claim = self.clients[who].claim;
        self.clients[who].pipeline = match self.clients[who].pipeline {
            Pipeline::Sent if self.server.pop_for(claim) => Pipeline::Popped,
            Pipeline::Sent => {
                self.blocked.push(who);
                Pipeline::Blocked
            }
            Pipeline::Popped => match self.run(claim, Call::Acquire("woken")) {
                answer if self.clients[who].is_asleep() => Pipeline::Answered(answer),
                _ => Pipeline::None,
            },
            _ => return None,
        };
        Some(())
    }

    /// Runs a script, and then serves the blocked clients in order, as Redis does.
    fn run(&mut self, claim: Claim, call: Call) -> Answer {
        let answer = self.server.run(claim, call);
        self.blocked.retain(|who| {
            let client = &mut self.clients[*who];
            if self.server.pop_for(client.claim) {
                client.pipeline = Pipeline::Popped;
            }
            client.pipeline == Pipeline::Blocked
        });
        answer
    }

    /// Closes the client's parked connection, which may have popped the baton.
    fn hang_up(&mut self, who: usize) {
        self.blocked.retain(|waiter| *waiter != who);
        self.clients[who].pipeline = Pipeline::None;
    }
}
