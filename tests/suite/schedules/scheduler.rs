//! One loop for many schedules.

use std::thread;

use leasehold::Scheduler;

use super::{DAY, after_midnight};
use crate::support::*;

#[cfg(target_os = "linux")]
#[test]
#[ignore = "slow: run scripts/test --all"]
fn a_thousand_idle_schedules_need_one_thread_and_one_request_each() {
    process::alone(|| {
        let (server, cancel) = (Server::start(), Cancel::new());
        let client = direct(&server);
        let start = |client: &Client| {
            let mut scheduler = Scheduler::new();
            for number in 0..1000 {
                let schedule = client.schedule(number.to_string()).every(DAY * 365);
                let never_due = schedule.start_within(ms(10)).cancel_on(&cancel);
                scheduler.add(never_due, |_, _| Err("it ran"));
            }
            task(move || scheduler.run())
        };
        let scripts = || server.calls("time");
        let (threads, before) = (process::library_threads().len(), scripts());
        // Connecting has already set a key or two.
        let plans_stored = server.calls("set") + 1000;
        let first = start(&client);
        eventually("each to store its plan", || {
            server.calls("set") >= plans_stored
        });
        assert_eq!(scripts() - before, 1000);

        // With the plans stored, a look is one script of four commands.
        let counts = || ["evalsha", "time", "get", "set"].map(|it| server.calls(it));
        let (before, second) = (counts(), start(&client));
        eventually("each to look", || scripts() >= before[1] + 1000);
        second.stays_blocked_for(ms(200));
        assert_eq!(
            Vec::from_iter((0..4).map(|it| counts()[it] - before[it])),
            [1000, 1000, 3000, 0]
        );
        assert!(process::library_threads().len() < threads + 5);
        cancel.cancel();
        first.join().and(second.join()).unwrap();
    });
}

#[test]
fn a_job_that_is_slow_panics_or_is_cancelled_holds_up_no_other() -> Result<()> {
    let (client, cancel) = (after_midnight(), Cancel::new());
    let ((send, ran), (unblock, blocked)) = (
        crossbeam_channel::unbounded(),
        crossbeam_channel::unbounded::<()>(),
    );
    let mut scheduler = Scheduler::new();
    let daily = |name| client.schedule(name).every(DAY);
    scheduler.add(daily("slow"), |_, _| blocked.recv());
    scheduler.add(daily("panics"), |_, _| -> Result<()> {
        send.send("panics").unwrap();
        std::panic::resume_unwind(Box::new(()))
    });
    scheduler.add(daily("cancelled").cancel_on(&cancel), |_, _| {
        send.send("cancelled")
    });
    scheduler.add(daily("works"), |_, _| send.send("works"));
    let next = |count| {
        let mut names = Vec::from_iter((0..count).map_while(|_| ran.recv_timeout(PATIENCE).ok()));
        names.sort();
        names
    };
    let days = thread::scope(|scope| {
        let threads = [(); 2].map(|()| scope.spawn(|| scheduler.run()));
        let first = next(3);
        cancel.cancel();
        client.simulator()?.advance(DAY);
        let second = next(2);
        drop(unblock);
        client.shutdown(PATIENCE);
        threads
            .into_iter()
            .try_for_each(|thread| thread.join().unwrap())?;
        Ok::<_, Error>([first, second])
    })?;
    assert_eq!(
        days,
        [&["cancelled", "panics", "works"][..], &["panics", "works"]]
    );
    assert!(ran.is_empty());
    Ok(())
}

#[test]
fn one_bad_schedule_is_named_before_any_job_runs() -> Result<()> {
    let (client, mut scheduler) = (Client::in_memory(), Scheduler::new());
    scheduler.run()?;
    scheduler.add(
        client.schedule("good").every(DAY),
        |_, _| Ok::<_, Error>(()),
    );
    scheduler.add(client.schedule("bad"), |_, _| Ok::<_, Error>(()));
    fails(scheduler.run(), Invalid, "\"bad\"");
    assert!(client.schedule("good").last_run()?.is_none());
    Ok(())
}
