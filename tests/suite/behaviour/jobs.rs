use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use crossbeam_channel::Receiver;
use leasehold::{Election, RunState, Schedule, Term};

use super::Backend;
use crate::support::*;

/// No test is likely to run across the edge of such a period.
const YEAR: Duration = secs(365 * 24 * 3600);

fn attempt(schedule: &Schedule, outcome: Result<()>) -> Result<Option<u32>> {
    schedule.run_if_due(|period, _| outcome.map(|()| period.attempt()))
}

/// Campaigns on another thread, and gives each term. A term lasts until it ends by itself.
fn campaign(election: Election) -> (Task<Result<()>>, Receiver<Term>) {
    let (send, terms) = crossbeam_channel::unbounded();
    let campaign = move || {
        // The election would catch a failed assertion in its closure.
        let mut ended_well = true;
        let outcome = election.run(|term| {
            ended_well &= send.send(term.clone()).is_ok();
            ended_well &= term.wait_for_end(Duration::MAX) && term.remaining().is_zero();
        });
        assert!(ended_well);
        outcome
    };
    (task(campaign), terms)
}

behaviours! {
    fn a_period_has_one_run_even_if_that_fails(world) {
        let schedule = |name| world.another().schedule(name).every(YEAR).label("v2");
        if world.backend == Backend::Custom {
            fails(attempt(&schedule("a"), Ok(())), Unsupported, "schedules");
            return Ok(());
        }
        let state = |name| world.client.schedule(name).last_run().unwrap().map(|it| it.state());
        assert_eq!(state("a"), None);
        let runs = in_parallel(4, |_| {
            let job = |_: &_, guard: &Guard| Ok::<_, Error>((guard.is_held(), state("a")));
            schedule("a").run_if_due(job).unwrap()
        });
        assert_eq!(Vec::from_iter(runs.into_iter().flatten()), [(true, Some(RunState::Running))]);
        let last = schedule("a").last_run()?.unwrap();
        assert_eq!((last.state(), last.runner().label()), (RunState::Succeeded, Some("v2")));
        assert!(last.duration().is_some() && last.period_start() <= last.started());

        assert_eq!(kind(attempt(&schedule("b"), Err(Error::new(Denied, "")))), Denied);
        let panics = || schedule("c").run_if_due(|_, _| -> Result<()> { resume_unwind(Box::new(())) });
        assert!(catch_unwind(AssertUnwindSafe(panics)).is_err());
        for (name, expected) in [("b", RunState::Failed), ("c", RunState::Failed)] {
            assert_eq!((state(name), attempt(&schedule(name), Ok(()))?), (Some(expected), None));
        }

        let retried = |name| schedule(name).retries(1);
        assert_eq!(attempt(&retried("a"), Ok(()))?, None);
        assert_eq!(attempt(&retried("c"), Ok(()))?, Some(2));
        assert_eq!(kind(attempt(&retried("b"), Err(Error::new(Denied, "")))), Denied);
        assert_eq!(attempt(&retried("b"), Ok(()))?, None);
    }

    fn an_operator_can_pause_run_retry_and_reset_a_job(world) {
        let (job, operator) = (world.client.schedule("a").every(YEAR), world.another().schedule("a").label("ann"));
        if world.backend == Backend::Custom {
            fails(operator.pause(), Unsupported, "schedules");
            return Ok(());
        }
        let fail = || Err(Error::new(Denied, ""));
        assert_eq!((operator.next_runs(1)?, operator.resume()?, operator.retry()?), (vec![], false, false));
        operator.pause()?;
        assert_eq!((attempt(&job, Ok(()))?, job.next_runs(1)?), (None, vec![]));
        let pause = job.paused()?.unwrap();
        assert_eq!((pause.by().label(), pause.by().pid(), pause.until()), (Some("ann"), Some(std::process::id()), None));

        let period = job.run_extra(|period, _| {
            for outcome in elsewhere(|| [operator.retry(), operator.reset(), job.run_now(|_, _| Ok(true))]) {
                assert_eq!(kind(outcome), Busy);
            }
            Ok::<_, Error>(period.clone())
        })?;
        assert!(operator.last_run()?.is_none() && pause.since() >= period.start());
        assert!(operator.resume()? && job.paused()?.is_none());
        assert_eq!(operator.next_runs(2)?, [period.end(), period.end() + YEAR]);

        assert_eq!((kind(attempt(&job, fail())), attempt(&job, Ok(()))?), (Denied, None));
        assert!(operator.retry()? && operator.retry()?);
        assert_eq!((kind(attempt(&job, fail())), attempt(&job, Ok(()))?), (Denied, None));
        assert!(operator.retry()?);
        assert_eq!(attempt(&job.clone().start_within(ms(10)), Ok(()))?, Some(3));
        assert!(!operator.retry()?);

        assert_eq!(job.run_now(|period, _| Ok::<_, Error>(period.attempt()))?, 4);
        assert!(operator.reset()? && !operator.reset()? && operator.last_run()?.is_none());
        assert_eq!(job.run_now(|period, _| Ok::<_, Error>(period.attempt()))?, 1);
        assert_eq!(attempt(&job, Ok(()))?, None);
    }

    fn a_run_that_ends_without_its_lock_is_recorded_as_lost(world) {
        if world.backend == Backend::Custom {
            fails(world.client.schedule("a").last_run(), Unsupported, "schedules");
            return Ok(());
        }
        let schedule = world.client.schedule("a").every(YEAR).retries(1);
        let outcome = schedule.run_if_due(|_, _| world.another().mutex("a").force_unlock());
        assert_eq!((kind(outcome), schedule.last_run()?.unwrap().state()), (Lost, RunState::Lost));
        // Its work is done, so only an operator can have it repeated.
        assert_eq!(attempt(&schedule, Ok(()))?, None);
        assert!(schedule.retry()?);
        assert_eq!(attempt(&schedule, Ok(()))?, Some(2));
    }

    fn a_term_ends_on_resigning_loss_cancellation_and_shutdown(world) {
        let (other, cancel) = (world.another(), Cancel::new());
        let observer = world.another().election("a");
        assert!(observer.wait_for_change(None, Duration::ZERO)?.is_none());
        let (first, ours) = campaign(world.client.election("a").value("one").cancel_on(&cancel));
        let term = ours.recv_timeout(PATIENCE).unwrap();
        let (second, theirs) = campaign(other.election("a").value("two").lease(SHORT * 2));
        let (second, known) = (second.blocked(), observer.leader()?);
        assert!(term.is_leader() && known.as_ref().unwrap().value() == "one");

        term.resign();
        let next = loop {
            crossbeam_channel::select! {
                recv(theirs) -> next => break next.unwrap(),
                recv(ours) -> again => {
                    // Only a standby that polls can miss its head start.
                    assert!(world.backend == Backend::Real(fixture::Topology::Twemproxy));
                    again.unwrap().resign();
                }
                default(PATIENCE) => panic!("nobody leads"),
            }
        };
        assert!(!term.is_leader() && next.fencing_token() > term.fencing_token());
        assert_eq!(observer.wait_for_change(known.as_ref(), PATIENCE)?.unwrap().value(), "two");

        eventually("the first to stand by", || world.client.stats().waiting == 1);
        world.another().mutex("a").force_unlock()?;
        assert!(next.wait_for_end(PATIENCE));
        let term = crossbeam_channel::select! {
            recv(ours) -> term => term.unwrap(),
            recv(theirs) -> term => term.unwrap(),
        };
        cancel.cancel();
        first.join()?;
        other.shutdown(PATIENCE);
        second.join()?;
        assert!(!term.is_leader() && observer.leader()?.is_none());
    }
}
