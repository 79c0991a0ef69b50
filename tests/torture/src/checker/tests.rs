use super::Rule::*;
use super::*;
use crate::history::{Answer, Mode};
use crate::usage::Usage;

const TWO_OF_THREE: Mode = Mode::Permits { count: 2, total: 3 };
const ONE_OF_THREE: Mode = Mode::Permits { count: 1, total: 3 };

/// A hold that was asked for at time zero, and whose end was never recorded.
fn hold(worker: u32, mode: Mode, token: u64, entered: u64, until: u64) -> Hold {
    Hold {
        id: (worker, entered),
        owner: (worker, 0),
        name: "a".into(),
        mode,
        token,
        asked: ms(0),
        entered: ms(entered),
        until: ms(until),
    }
}

fn broken(holds: &[Hold], others: &[Event]) -> Vec<Rule> {
    let holds = holds.iter().cloned().map(Event::Entered);
    let history: Vec<_> = holds.chain(others.iter().cloned()).collect();
    check(&history)
        .violations
        .into_iter()
        .map(|(rule, _)| rule)
        .collect()
}

#[test]
fn only_readers_and_permits_may_overlap() {
    use Mode::*;
    for (first, second, allowed) in [
        (Mutex, Mutex, false),
        (Multi, Mutex, false),
        (Write, Read, false),
        (Read, Write, false),
        (Write, Write, false),
        (Read, Read, true),
        (TWO_OF_THREE, ONE_OF_THREE, true),
        (TWO_OF_THREE, TWO_OF_THREE, false),
    ] {
        let earlier = hold(1, first, 1, 10, 20);
        let overlap = broken(&[earlier.clone(), hold(2, second, 2, 19, 30)], &[]);
        assert_eq!(overlap, if allowed { vec![] } else { vec![Exclusion] });
        assert_eq!(broken(&[earlier, hold(2, second, 2, 20, 30)], &[]), []);
    }
}

#[test]
fn an_overlap_is_found_behind_a_shorter_hold() {
    let holds = [
        hold(1, Mode::Read, 1, 10, 90),
        hold(2, Mode::Read, 2, 20, 30),
        hold(3, Mode::Write, 3, 40, 50),
    ];
    assert_eq!(broken(&holds, &[]), [Exclusion]);
}

#[test]
fn a_release_ends_a_hold_and_a_renewal_lengthens_it() {
    let holds = [
        hold(1, Mode::Mutex, 1, 10, 20),
        hold(2, Mode::Mutex, 2, 15, 18),
    ];
    let left = |until| {
        [Event::Left {
            id: (1, 10),
            until: ms(until),
        }]
    };
    assert_eq!(broken(&holds, &left(14)), []);
    let holds = [holds[0].clone(), hold(2, Mode::Mutex, 2, 25, 28)];
    assert_eq!(broken(&holds, &left(26)), [Exclusion]);
    let (id, until) = ((1, 10), ms(26));
    assert_eq!(broken(&holds, &[Event::Renewed { id, until }]), [Exclusion]);
}

#[test]
fn a_token_that_does_not_rise_is_found() {
    for token in [4, 5] {
        let holds = [
            hold(1, Mode::Mutex, 5, 10, 20),
            hold(2, Mode::Mutex, token, 30, 40),
        ];
        assert_eq!(broken(&holds, &[]), [TokenOrder]);
    }
}

#[test]
fn a_grant_that_ran_out_before_it_was_seen_may_have_an_old_token() {
    let holds = [
        hold(1, Mode::Mutex, 5, 10, 20),
        hold(2, Mode::Mutex, 4, 15, 15),
    ];
    assert_eq!(broken(&holds, &[]), []);
}

fn answer(value: u64, replayed: bool, asked: u64) -> Event {
    Event::Answered(Answer {
        name: "a".into(),
        value,
        replayed,
        asked: ms(asked),
        returned: ms(asked + 10),
        worker: 1,
    })
}

#[test]
fn work_may_run_again_only_if_its_result_was_not_stored() {
    let holds = [
        hold(1, Mode::Once, 1, 12, 15),
        hold(2, Mode::Once, 2, 30, 40),
    ];
    assert_eq!(broken(&holds, &[answer(2, false, 28)]), []);
    assert_eq!(broken(&holds, &[answer(1, false, 10)]), [RunOnce]);
}

#[test]
fn a_later_duplicate_must_get_the_stored_result() {
    let run = || answer(1, false, 10);
    assert_eq!(broken(&[], &[run(), answer(1, true, 30)]), []);
    assert_eq!(broken(&[], &[run(), answer(2, true, 30)]), [RunOnce]);
}

#[test]
fn only_its_own_workers_pause_excuses_a_late_call() {
    let call = || Event::Call {
        worker: 1,
        from: ms(1000),
        to: ms(2000),
        limit: ms(500),
    };
    let pause = |worker, from, to| Event::Pause {
        worker,
        from: ms(from),
        to: ms(to),
    };
    assert_eq!(broken(&[], &[call(), pause(1, 1100, 1600)]), []);
    for pause in [pause(2, 1100, 1600), pause(1, 0, 1100)] {
        assert_eq!(broken(&[], &[call(), pause]), [Deadlines]);
    }
}

#[test]
fn every_worker_must_resume_in_time() {
    let calm = [Event::Calm {
        at: ms(100),
        workers: vec![1, 2],
        names: vec!["a".into()],
    }];
    for (entered, expected) in [
        (50, vec![Resumption]),
        (900, vec![]),
        (11_000, vec![Resumption]),
    ] {
        let holds = [
            hold(1, Mode::Read, 0, 200, 210),
            hold(2, Mode::Read, 0, entered, entered + 1),
        ];
        assert_eq!(broken(&holds, &calm), expected);
    }
}

#[test]
fn whatever_is_lost_or_left_over_is_a_violation() {
    let base = Usage::default();
    let usage = |idle, end| Event::Usage { base, idle, end };
    for (event, expected) in [
        (
            Event::LostUpdates {
                fenced: 0,
                unfenced: 1,
            },
            None,
        ),
        (
            Event::LostUpdates {
                fenced: 1,
                unfenced: 1,
            },
            Some(FencedUpdates),
        ),
        (Event::Leftover("a".into()), Some(Leftovers)),
        (Event::Surprise("denied".into()), Some(Surprises)),
        (usage(base, base), None),
        (usage(base, Usage { threads: 1, ..base }), Some(Leftovers)),
        (usage(base, Usage { files: 1, ..base }), Some(Leftovers)),
        (
            usage(
                base,
                Usage {
                    bytes: 1 << 20,
                    ..base
                },
            ),
            Some(Leftovers),
        ),
        (
            usage(
                Usage {
                    bytes: 8 << 20,
                    ..base
                },
                base,
            ),
            Some(Leftovers),
        ),
    ] {
        assert_eq!(broken(&[], &[event]), Vec::from_iter(expected));
    }
}
