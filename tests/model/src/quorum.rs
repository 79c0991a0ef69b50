//! The token rule of a quorum, restated from `src/backend/quorum`: two claims, and three members whose
//! clocks differ. Any request may be late or never arrive, and members lose their data one at a time.

use stateright::{Checker, HasDiscoveries, Model, Property};

use crate::failures;

/// Two are close enough for their votes to need no second round.
const CLOCKS: [u8; 3] = [40, 11, 10];
const MAJORITY: usize = 2;

/// How many tokens a holder's turns use.
const TURNS: u8 = 2;

/// A part of the rule that is left out, to show that the model notices.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Without {
    Nothing,
    StoringTheToken,
    StoringTheTurns,
    PassingOverTheLeastVote,
    CheckingThatVotesAreClose,
    CheckingThatVotesAreLive,
    CountingOnlyVoters,
    WaitingForLeases,
    CopyingCounters,
    CopyingClocks,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct Member {
    clock: u8,
    counter: u8,
    floor: u8,
    key: Option<usize>,
    /// While it has no vote: which claims had a lease when it lost its data.
    learning: Option<[bool; 2]>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
enum Claim {
    #[default]
    Unborn,
    Asking {
        /// The tokens that members have given, and whether each is above its member's floor.
        votes: [Option<(u8, bool)>; 3],
        /// A holder's key has moved since the first vote. That takes longer than the overlap.
        is_slow: bool,
    },
    Storing {
        token: u8,
        stored: [bool; 3],
        votes_have_lapsed: bool,
    },
    Holding,
    Over,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct State {
    members: [Member; 3],
    claims: [Claim; 2],
    /// How many times a member has lost its data, or its counter.
    losses: u8,
    last_token: u8,
    has_fallen: bool,
    entries: u8,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Step {
    Vote(usize, usize),
    EnterAtOnce(usize),
    Choose(usize),
    Store(usize, usize),
    Enter(usize),
    /// The claim's keys expire, or are released.
    Lapse(usize),
    /// A holder writes its key to an emptied member, and later lets the one on this member expire.
    Move(usize, usize),
    /// The member's clock passes its counter, which then expires.
    Forget(usize),
    Restart(usize),
    CatchUp(usize),
}

impl State {
    fn enter(&mut self, claim: usize, token: u8, turns: u8) {
        self.claims[claim] = Claim::Holding;
        self.has_fallen |= token <= self.last_token;
        (self.last_token, self.entries) = (token + turns, self.entries + 1);
    }
}

impl Without {
    fn apply(self, state: &mut State, step: Step) -> Option<()> {
        let State {
            members, claims, ..
        } = state;
        let spare = TURNS * u8::from(self != Self::StoringTheTurns);
        match step {
            Step::Vote(claim, index) => {
                let member = &mut members[index];
                (member.key.is_none() && member.learning.is_none()).then_some(())?;
                let (mut votes, is_slow) = match claims[claim] {
                    // The claims are alike, so the first may as well begin first.
                    Claim::Unborn if claim == 0 || claims[0] != Claim::Unborn => ([None; 3], false),
                    Claim::Asking { votes, is_slow } if votes[index].is_none() => (votes, is_slow),
                    _ => return None,
                };
                let token = member.clock.max(member.counter + 1);
                (member.key, member.counter) = (Some(claim), token + spare);
                votes[index] = Some((token.max(member.floor + 1), token > member.floor));
                claims[claim] = Claim::Asking { votes, is_slow };
            }
            Step::EnterAtOnce(claim) => {
                let Claim::Asking { votes, is_slow } = claims[claim] else {
                    return None;
                };
                let mut votes = Vec::from_iter(votes.into_iter().flatten());
                votes.sort();
                let is_exclusive =
                    votes.len() == 3 || !is_slow || self == Self::CheckingThatVotesAreClose;
                (is_exclusive && votes.iter().all(|it| it.1)).then_some(())?;
                let stored = votes[votes.len().checked_sub(MAJORITY)?].0 + TURNS;
                let token = votes[usize::from(self != Self::PassingOverTheLeastVote)].0;
                state.enter(claim, token, stored.checked_sub(token)?.min(TURNS));
            }
            Step::Choose(claim) => {
                let Claim::Asking { votes, .. } = claims[claim] else {
                    return None;
                };
                (votes.iter().flatten().count() >= MAJORITY).then_some(())?;
                claims[claim] = Claim::Storing {
                    token: votes.into_iter().max()??.0,
                    stored: [self == Self::StoringTheToken; 3],
                    votes_have_lapsed: false,
                };
            }
            Step::Store(claim, index) => {
                let (Claim::Storing { token, stored, .. }, member) =
                    (&mut claims[claim], &mut members[index])
                else {
                    return None;
                };
                (member.key.is_none_or(|it| it == claim) && !stored[index]).then_some(())?;
                (member.key, member.counter) = (Some(claim), member.counter.max(*token + spare));
                stored[index] = member.learning.is_none() || self == Self::CountingOnlyVoters;
            }
            Step::Enter(claim) => {
                let Claim::Storing { token, stored, .. } = claims[claim] else {
                    return None;
                };
                (stored.iter().filter(|it| **it).count() >= MAJORITY).then_some(())?;
                state.enter(claim, token, TURNS);
            }
            Step::Move(claim, from) => {
                (claims[claim] == Claim::Holding && members[from].key == Some(claim))
                    .then_some(())?;
                let emptied = members
                    .iter_mut()
                    .find(|it| it.learning.is_some() && it.key.is_none())?;
                emptied.key = Some(claim);
                members[from].key = None;
                (members.iter().filter(|it| it.key == Some(claim)).count() >= MAJORITY)
                    .then_some(())?;
                if let Claim::Asking { is_slow, .. } = &mut claims[1 - claim] {
                    *is_slow = true;
                }
            }
            Step::Lapse(claim) => {
                claims[claim] = match claims[claim] {
                    Claim::Unborn | Claim::Over => return None,
                    Claim::Storing {
                        token,
                        votes_have_lapsed: false,
                        ..
                    } if self == Self::CheckingThatVotesAreLive => Claim::Storing {
                        token,
                        stored: [false; 3],
                        votes_have_lapsed: true,
                    },
                    _ => Claim::Over,
                };
                for member in members {
                    member.key.take_if(|it| *it == claim);
                    (member.learning.iter_mut()).for_each(|awaited| awaited[claim] = false);
                }
            }
            Step::Forget(index) => {
                let member = &mut members[index];
                (member.counter > 0 && state.losses < 2).then_some(())?;
                state.losses += 1;
                (member.clock, member.counter) = (member.clock.max(member.counter + 1), 0);
            }
            Step::Restart(index) => {
                let are_whole = members.iter().all(|it| it.learning.is_none());
                (are_whole && state.losses < 2).then_some(())?;
                let has_lease = |it: &Claim| !matches!(it, Claim::Unborn | Claim::Over);
                let awaited =
                    (claims.each_ref()).map(|it| has_lease(it) && self != Self::WaitingForLeases);
                // Its clock may come back behind all of the others.
                members[index] = Member {
                    clock: 1,
                    learning: Some(awaited),
                    ..Member::default()
                };
                state.losses += 1;
            }
            Step::CatchUp(index) => {
                (members[index].learning? == [false; 2]).then_some(())?;
                let greatest = |it: &Member| match self {
                    Self::CopyingCounters => it.floor.max(it.clock),
                    Self::CopyingClocks => it.floor.max(it.counter),
                    _ => it.floor.max(it.clock).max(it.counter),
                };
                let others = (0..3).filter(|it| *it != index);
                members[index].floor = others.map(|it| greatest(&members[it])).max()?;
                members[index].learning = None;
            }
        }
        Some(())
    }
}

impl Model for Without {
    type State = State;
    type Action = Step;

    fn init_states(&self) -> Vec<State> {
        let members = CLOCKS.map(|clock| Member {
            clock,
            ..Member::default()
        });
        vec![State {
            members,
            ..State::default()
        }]
    }

    fn actions(&self, _: &State, steps: &mut Vec<Step>) {
        for claim in 0..2 {
            steps.extend(
                [Step::EnterAtOnce, Step::Choose, Step::Enter, Step::Lapse].map(|step| step(claim)),
            );
            steps.extend(
                (0..3).flat_map(|it| {
                    [Step::Vote, Step::Store, Step::Move].map(|step| step(claim, it))
                }),
            );
        }
        for member in 0..3 {
            steps.extend([Step::Forget, Step::Restart, Step::CatchUp].map(|step| step(member)));
        }
    }

    fn next_state(&self, state: &State, step: Step) -> Option<State> {
        let mut next = state.clone();
        self.apply(&mut next, step)?;
        // Once no claim can enter any more, nothing else matters.
        if (next.claims.iter()).all(|it| matches!(it, Claim::Holding | Claim::Over)) {
            (next.members, next.last_token) = Default::default();
        }
        // Both properties are about two claims that enter.
        let ended = next
            .claims
            .iter()
            .filter(|it| matches!(it, Claim::Holding | Claim::Over));
        (ended.count() == usize::from(next.entries)).then_some(next)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        vec![
            Property::always("exclusion", |_, state: &State| {
                state.claims != [Claim::Holding, Claim::Holding]
            }),
            Property::always("tokens rise", |_, state: &State| !state.has_fallen),
            Property::sometimes("both enter", |_, state: &State| {
                state.entries == 2 && state.losses == 2
            }),
        ]
    }
}

#[test]
fn tokens_rise_whatever_the_clocks_say_and_whichever_member_is_emptied() {
    assert_eq!(failures(Without::Nothing), [""; 0]);
}

#[test]
fn each_part_of_the_rule_is_needed() {
    for (without, broken) in [
        (Without::StoringTheToken, "tokens rise"),
        (Without::StoringTheTurns, "tokens rise"),
        (Without::PassingOverTheLeastVote, "tokens rise"),
        (Without::CheckingThatVotesAreClose, "exclusion"),
        (Without::CheckingThatVotesAreLive, "tokens rise"),
        (Without::CountingOnlyVoters, "tokens rise"),
        (Without::WaitingForLeases, "exclusion"),
        (Without::CopyingCounters, "tokens rise"),
        (Without::CopyingClocks, "tokens rise"),
    ] {
        let wanted = HasDiscoveries::AnyOf([broken].into());
        let checker = without.checker().finish_when(wanted).spawn_dfs().join();
        assert!(checker.discovery(broken).is_some(), "{without:?}");
    }
}
