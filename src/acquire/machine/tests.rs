use super::limits::Patience;
use super::*;

const SECOND: Duration = Duration::from_secs(1);

/// An error is its cause, and is always in doubt.
impl Failure for Cause {
    fn cause(&self) -> Cause {
        *self
    }

    fn is_in_doubt(&self) -> bool {
        true
    }

    fn unavailable(_: &'static str) -> Self {
        Self::Unavailable
    }
}

/// A machine with a place, that has asked the store. It gives up an outage after 30 s.
fn asking(is_behind_release: bool) -> (Machine<Cause>, impl Fn(u32) -> Now) {
    let started = Instant::now();
    let at = move |seconds| Now {
        time: started + SECOND * seconds,
        is_interrupted: false,
    };
    let mut machine = Machine::new(Limits::new(
        started,
        Patience::Forever,
        (SECOND * 2, SECOND * 30),
    ));
    for reply in [
        Reply::Done,
        Reply::Placed(None),
        Reply::Claimed { is_behind_release },
    ] {
        machine.step(at(0), reply);
    }
    (machine, at)
}

#[test]
fn held_back_grants_use_none_of_the_outage_timeout() {
    let (mut machine, at) = asking(false);
    let held_back = Cause::HeldBack(at(100).time);
    let single_try = Request::Ask {
        waits: false,
        yields: true,
    };
    for (seconds, error, request) in [
        (
            0,
            held_back,
            Request::Sleep(Some(at(0).time + CHECK_INTERVAL)),
        ),
        (
            99,
            held_back,
            Request::Sleep(Some(at(99).time + CHECK_INTERVAL)),
        ),
        (128, Cause::Unavailable, Request::Pause),
    ] {
        assert_eq!(machine.step(at(seconds), Reply::Failed(error)), request);
        assert_eq!(machine.step(at(seconds), Reply::Done), Request::NewClaim);
        let claimed = Reply::Claimed {
            is_behind_release: false,
        };
        assert_eq!(machine.step(at(seconds), claimed), single_try);
    }
    let failed = Reply::Failed(Cause::Unavailable);
    assert_eq!(
        machine.step(at(130), failed),
        Request::Fail(Some(Cause::Unavailable))
    );
}

#[test]
fn a_last_try_keeps_the_earlier_cause_but_tells_the_line_when_the_outage_began() {
    let (mut machine, at) = asking(false);
    let (held_back, is_behind_release) = (Cause::HeldBack(at(100).time), false);
    machine.step(at(1), Reply::Failed(held_back));
    machine.step(at(2), Reply::Done);
    machine.step(at(2), Reply::Claimed { is_behind_release });
    let last = machine.step(at(40), Reply::Failed(Cause::Unavailable));
    assert_eq!(last, Request::Fail(Some(held_back)));
    let told = Outage::new(at(2).time, at(1).time, &held_back);
    assert_eq!(machine.notices.pop(), Some(Notice::Outage(Some(told))));
}

#[test]
fn a_try_that_may_have_overtaken_a_release_sleeps_until_that_is_answered() {
    let (mut machine, at) = asking(true);
    let until = at(2).time;
    for (reply, request) in [
        (Reply::Busy(SECOND), Request::CheckReleases),
        (Reply::Unanswered(until), Request::Sleep(Some(until))),
        (Reply::Done, Request::CheckReleases),
        (Reply::Done, Request::NewClaim),
        (
            Reply::Claimed {
                is_behind_release: true,
            },
            Request::Ask {
                waits: true,
                yields: true,
            },
        ),
    ] {
        assert_eq!(machine.step(at(1), reply), request);
    }
    assert_eq!(machine.notices, []);
}

#[test]
fn a_grant_that_may_have_lapsed_and_come_back_is_given_back() {
    for (could_come_back, request) in [(false, Request::Hold), (true, Request::GiveBack)] {
        let (mut machine, at) = asking(false);
        let (lease, left) = (SECOND * 30, Duration::ZERO);
        let offer = Offer {
            lease,
            left,
            needs_renewal: false,
            could_come_back,
        };
        assert_eq!(
            machine.step(at(31), Reply::Granted(offer)),
            Request::Confirm
        );
        let renewed = Reply::Renewed {
            is_held: true,
            of_grant: left,
            of_renewal: lease,
        };
        assert_eq!(machine.step(at(31), renewed), request);
    }
}

#[test]
fn those_in_line_behind_one_that_got_no_thread_fail_with_it() {
    let (mut first, at) = asking(false);
    let mut second = Machine::new(first.limits);
    for reply in [Reply::Done, Reply::Queued(None), Reply::Queued(None)] {
        second.step(at(0), reply);
    }
    let failure = Request::Fail(Some(Cause::Unavailable));
    assert_eq!(first.lateness(at(29), SECOND * 29), None);
    assert_eq!(first.lateness(at(30), SECOND * 30), Some(failure.clone()));
    let Some(Notice::Outage(outage)) = first.notices.pop() else {
        panic!("the line is not told");
    };
    assert_eq!(second.step(at(30), Reply::Done), Request::CheckLine);
    assert_eq!(
        second.step(at(30), Reply::Queued(outage.clone())),
        Request::Withdraw
    );
    assert_eq!(second.step(at(30), Reply::Refused(outage)), failure);
}
