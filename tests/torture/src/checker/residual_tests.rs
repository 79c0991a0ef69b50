//! Each residual case is set apart only while all of its conditions hold.

use super::Residual::*;
use super::*;
use crate::builds::Build;
use crate::history::{Answer, Loss, LossKind, Mode};

/// Worker 1 is the holder, and the only one that faults of the network strike.
const HOLDER: u32 = 1;
const BYSTANDER: u32 = 2;
const RIVAL: u32 = 3;

fn started(worker: u32, at: u64, build: Build) -> Event {
    Event::Started {
        worker,
        build,
        at: ms(at),
        is_spared: worker != HOLDER,
    }
}

fn current(worker: u32, at: u64) -> Event {
    started(worker, at, Build::Current)
}

/// The old primary ends at 10 s, and the new one answers 100 ms later.
fn loss(kind: LossKind, lacks_from: u64) -> Event {
    Event::Loss(Loss {
        kind,
        lacks_from: ms(lacks_from),
        ended: ms(10_000)..=ms(10_001),
        back: ms(10_090)..=ms(10_100),
    })
}

fn cut_off() -> Event {
    Event::CutOff(ms(9990)..=ms(30_000))
}

fn hold(worker: u32, mode: Mode, [asked, entered, until]: [u64; 3]) -> Event {
    Event::Entered(Hold {
        id: (worker, 0),
        owner: (worker, 0),
        name: "steady-a".into(),
        mode,
        token: entered,
        asked: ms(asked),
        entered: ms(entered),
        until: ms(until),
    })
}

/// The one case or violation in a history in which the holder has always been there.
fn verdict(events: &[&[Event]]) -> Result<Residual, Rule> {
    let verdict = check(&[&[current(HOLDER, 0)][..], &events.concat()].concat());
    let violations = verdict.violations.iter().map(|(rule, _)| Err(*rule));
    let all = Vec::from_iter(violations.chain(verdict.set_apart.keys().copied().map(Ok)));
    assert_eq!(all.len(), 1, "{all:?}");
    all[0]
}

/// The holder's lease runs to `until`, and the rival enters at 13 s.
fn overlap(until: u64, events: &[Event]) -> Result<Residual, Rule> {
    let holder = hold(HOLDER, Mode::Mutex, [5000, 5000, 12_900]);
    let renewed = Event::Renewed {
        id: (HOLDER, 0),
        until: ms(until),
    };
    let rival = hold(RIVAL, Mode::Mutex, [12_000, 13_000, 13_100]);
    verdict(&[events, &[holder, renewed, rival]])
}

#[test]
fn after_a_restart_the_holder_must_be_away_and_nobody_able_to_speak() {
    let (restart, newcomer) = (|| loss(LossKind::Restart, 0), || current(RIVAL, 11_000));
    let frozen = Event::Pause {
        worker: BYSTANDER,
        from: ms(10_500),
        to: ms(12_000),
    };
    let knew = || current(BYSTANDER, 0);
    for (events, expected) in [
        (vec![newcomer(), restart(), cut_off()], Ok(NobodySpoke)),
        (
            vec![newcomer(), knew(), frozen, restart(), cut_off()],
            Ok(NobodySpoke),
        ),
        (
            vec![newcomer(), knew(), restart(), cut_off()],
            Err(Rule::Exclusion),
        ),
        (
            vec![current(RIVAL, 0), restart(), cut_off()],
            Err(Rule::Exclusion),
        ),
        (vec![newcomer(), restart()], Err(Rule::Exclusion)),
        (vec![newcomer(), cut_off()], Err(Rule::Exclusion)),
    ] {
        assert_eq!(overlap(17_000, &events), expected, "{events:?}");
    }
}

#[test]
fn a_grant_was_written_by_the_time_that_its_holder_entered() {
    let rival = || hold(RIVAL, Mode::Mutex, [12_000, 13_000, 13_100]);
    for (entered, expected) in [(9980, Ok(NobodySpoke)), (10_200, Err(Rule::Exclusion))] {
        let holder = hold(HOLDER, Mode::Mutex, [5000, entered, entered + 7919]);
        let events = [
            current(RIVAL, 11_000),
            loss(LossKind::Restart, 0),
            cut_off(),
        ];
        assert_eq!(verdict(&[&events, &[holder, rival()]]), expected);
    }
}

#[test]
fn after_a_failover_nobody_must_have_had_time_to_see_the_lag() {
    for (kind, lags_from, until, expected) in [
        (LossKind::Failover, 9500, 17_000, Ok(NobodyKnew)),
        (LossKind::Failover, 8000, 17_000, Err(Rule::Exclusion)),
        (LossKind::Partition, 10_000, 19_000, Ok(NobodyKnew)),
        // It was renewed on the small side, long after the primary was last confirmed.
        (LossKind::Partition, 10_000, 21_000, Err(Rule::Exclusion)),
        (LossKind::Eviction, 0, 17_000, Err(Rule::Exclusion)),
    ] {
        let events = [current(RIVAL, 0), loss(kind, lags_from), cut_off()];
        assert_eq!(overlap(until, &events), expected, "{events:?}");
    }
}

#[test]
fn a_released_rival_is_set_apart_only_after_a_loss() {
    let rival = || started(RIVAL, 0, Build::Released);
    let restart = loss(LossKind::Restart, 0);
    assert_eq!(overlap(17_000, &[rival(), restart]), Ok(ReleasedWorker));
    assert_eq!(overlap(17_000, &[rival()]), Err(Rule::Exclusion));
}

#[test]
fn no_loss_of_data_excuses_a_falling_token() {
    let Event::Entered(later) = hold(RIVAL, Mode::Mutex, [12_000, 13_000, 13_100]) else {
        unreachable!()
    };
    let holds = [
        hold(HOLDER, Mode::Mutex, [5000, 5000, 11_000]),
        Event::Entered(Hold { token: 1, ..later }),
    ];
    let events = [
        current(RIVAL, 11_000),
        loss(LossKind::Restart, 0),
        cut_off(),
    ];
    assert_eq!(verdict(&[&events, &holds]), Err(Rule::TokenOrder));
}

#[test]
fn a_holder_may_lose_its_key_only_if_it_was_away_through_the_settle() {
    let lost = |at| {
        let (id, promised, at) = ((HOLDER, 0), ms(17_000), ms(at));
        let hold = hold(HOLDER, Mode::Mutex, [5000, 5000, 17_000]);
        [hold, Event::Lost { id, promised, at }]
    };
    let restart = || loss(LossKind::Restart, 0);
    assert_eq!(
        verdict(&[&lost(14_000), &[restart(), cut_off()]]),
        Ok(LateReclaim)
    );
    assert_eq!(
        verdict(&[&lost(14_000), &[restart()]]),
        Err(Rule::Retention)
    );
    assert_eq!(
        verdict(&[&lost(14_000), &[cut_off()]]),
        Err(Rule::Retention)
    );
    assert_eq!(
        verdict(&[&lost(17_000), &[restart()]]),
        Err(Rule::Retention)
    );
}

#[test]
fn a_job_may_run_again_only_if_nobody_could_put_its_record_back() {
    let answer = |worker, replayed, asked| {
        Event::Answered(Answer {
            name: "steady-a".into(),
            value: 5000,
            replayed,
            asked: ms(asked),
            returned: ms(asked + 10),
            worker,
        })
    };
    let runs = [
        current(RIVAL, 0),
        current(BYSTANDER, 0),
        answer(HOLDER, false, 5000),
        hold(RIVAL, Mode::Once, [12_000, 13_000, 13_100]),
    ];
    let restart = || loss(LossKind::Restart, 0);
    for (events, expected) in [
        (vec![restart(), cut_off()], Ok(RecordNotPutBack)),
        (
            vec![restart(), cut_off(), answer(BYSTANDER, true, 6000)],
            Err(Rule::RunOnce),
        ),
        (
            vec![restart(), cut_off(), answer(RIVAL, true, 6000)],
            Err(Rule::RunOnce),
        ),
        (vec![restart()], Err(Rule::RunOnce)),
        (
            vec![loss(LossKind::Eviction, 0), cut_off()],
            Err(Rule::RunOnce),
        ),
    ] {
        assert_eq!(verdict(&[&runs, &events]), expected, "{events:?}");
    }
}

#[test]
fn a_period_may_run_again_only_if_a_released_worker_or_an_absent_one_had_a_part() {
    let run = |worker, at| Event::Scheduled {
        period: Time::ZERO,
        attempt: 1,
        at: ms(at),
        worker,
    };
    let runs = [
        run(HOLDER, 9900),
        run(RIVAL, 12_000),
        loss(LossKind::Restart, 0),
    ];
    for (build, expected) in [
        (Build::Current, Err(Rule::Periods)),
        (Build::Released, Ok(ReleasedWorker)),
    ] {
        assert_eq!(verdict(&[&[started(RIVAL, 0, build)], &runs]), expected);
    }
}
