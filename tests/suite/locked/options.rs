//! What each option does.

use leasehold::{Mode, locked};

use super::{AppError, held, in_memory};
use crate::support::*;

#[test]
fn it_waits_for_ever_by_default() -> Result<()> {
    #[locked(client = client, key = "a")]
    fn job(client: Client) -> Result<()> {
        Ok(())
    }
    let client = Client::in_memory();
    let rival = rival(&client.mutex("a"));
    let job = task(move || job(client)).blocked();
    rival.release().and(job.join())
}

#[test]
fn a_wait_that_runs_out_is_busy_and_converts_with_from() -> Result<()> {
    #[locked(key = "a", wait = "0s", busy = "Please try again.")]
    fn once() -> Result<(), AppError> {
        panic!("it ran unlocked")
    }
    #[locked(key = "a", wait = wait, retries = retries)]
    fn patient(wait: Duration, retries: u32) -> Result<()> {
        panic!("it ran unlocked")
    }
    in_memory(|client| {
        let _rival = client.simulator()?.rival("a")?;
        let Err(AppError::Lock(error)) = within(SLACK, once) else {
            panic!("it should be busy");
        };
        assert_eq!((error.kind(), error.message()), (Busy, "Please try again."));
        let started = Instant::now();
        assert_eq!(kind(within(SLACK, || patient(ms(40), 2))), Busy);
        assert!(started.elapsed() >= ms(120));
        Ok(())
    })
}

#[test]
fn skip_if_busy_skips_only_busy() -> Result<()> {
    #[locked(key = "a", skip_if_busy)]
    fn job() -> Result<Option<u8>> {
        Ok(Some(1))
    }
    in_memory(|client| {
        let simulator = client.simulator()?;
        assert_eq!(job()?, Some(1));
        let _rival = simulator.rival("a")?;
        assert_eq!(job()?, None);
        let _outage = simulator.outage();
        assert_eq!(kind(job()), Unavailable);
        Ok(())
    })
}

#[test]
fn a_loss_turns_ok_into_an_error_unless_it_is_only_logged() -> Result<()> {
    fn lose<T>(result: Result<T, AppError>) -> Result<T, AppError> {
        Client::get_default()?.simulator()?.lose("a");
        result
    }
    #[locked(key = "a")]
    fn strict(result: Result<u8, AppError>) -> Result<u8, AppError> {
        lose(result)
    }
    #[locked(key = "a", on_lost = "log", guard = guard)]
    fn lenient() -> Result<bool, AppError> {
        lose(Ok(())).map(|()| guard.is_held())
    }
    in_memory(|client| {
        assert!(matches!(strict(Ok(1)), Err(AppError::Lock(error)) if error.kind() == Lost));
        let own = strict(Err(AppError::Declined("no")));
        assert!(matches!(own, Err(AppError::Declined("no"))));
        assert!(matches!(lenient(), Ok(false)));
        assert_eq!(client.stats().lost, 3);
        Ok(())
    })
}

#[test]
fn lease_options_reach_the_lock() -> Result<()> {
    #[locked(key = "a", lease = "1m30s", guard = guard)]
    fn renewed() -> Result<Duration> {
        Ok(guard.remaining())
    }
    #[locked(key = "a", fixed_lease = ms(900), guard = guard)]
    fn fixed() -> Result<()> {
        await_end(&guard.watch());
        Ok(())
    }
    #[locked(key = "a", max_hold = "900ms", guard = guard)]
    fn capped() -> Result<()> {
        await_end(&guard.watch());
        Ok(())
    }
    #[locked(key = "b", min_hold = "1h", wait = "0s")]
    fn hourly() -> Result<()> {
        Ok(())
    }
    #[locked(non_reentrant)]
    fn nested() -> Result<()> {
        nested()
    }
    in_memory(|_| {
        assert!((secs(80)..secs(90)).contains(&renewed()?));
        assert_eq!([kind(fixed()), kind(capped())], [Lost, Lost]);
        hourly()?;
        assert_eq!([kind(hourly()), kind(nested())], [Busy, Reentered]);
        Ok(())
    })
}

#[test]
fn it_takes_either_side_or_permits() -> Result<()> {
    fn mode() -> Result<Mode> {
        Ok(Client::get_default()?.list("")?[0].mode())
    }
    #[locked(key = "a", read)]
    fn read() -> Result<Mode> {
        mode()
    }
    #[locked(key = "a", write, wait = "1s")]
    fn write() -> Result<Mode> {
        mode()
    }
    #[locked(key = "a", permits = 5, many = many, wait = "0s")]
    fn permits(many: u32) -> Result<Mode> {
        mode()
    }
    in_memory(|_| {
        assert_eq!([read()?, write()?], [Mode::Read, Mode::Write]);
        assert!(matches!(
            permits(2)?,
            Mode::Permits {
                count: 2,
                total: 5,
                ..
            }
        ));
        Ok(())
    })
}

#[test]
fn it_takes_several_names() -> Result<()> {
    #[locked(names = ["account:{from}", "account:{to}"], guard = guard)]
    fn transfer(from: u8, to: u8) -> Result<Vec<String>> {
        assert!(guard.fencing_token("account:1").is_some());
        held()
    }
    #[locked(names = &names)]
    fn all(names: Vec<String>) -> Result<bool> {
        Ok(held()? == names)
    }
    in_memory(|_| {
        assert_eq!(transfer(2, 1)?, ["account:1", "account:2"]);
        all(vec!["x".into(), "y".into()]).map(|same| assert!(same))
    })
}

#[test]
fn once_per_skips_a_period_that_has_had_its_run() -> Result<()> {
    #[locked(key = "a", once_per = "365d", max_hold = "1h", period = period, guard = guard)]
    fn yearly() -> Result<Option<(u32, bool)>, AppError> {
        Ok(Some((period.attempt(), guard.is_held())))
    }
    in_memory(|client| {
        assert!(matches!(
            (yearly(), yearly()),
            (Ok(Some((1, true))), Ok(None))
        ));
        client.simulator()?.advance(secs(365 * 24 * 3600));
        assert!(matches!(yearly(), Ok(Some(_))));
        Ok(())
    })
}

#[cfg(feature = "cron")]
#[test]
fn cron_takes_a_zone_retries_and_start_within() -> Result<()> {
    #[locked(client = client, key = "a", cron = "0 3 * * *", zone = zone, retries = 1)]
    fn failing(client: &Client, zone: &str) -> Result<Option<()>> {
        Err(Error::new(Denied, "it failed"))
    }
    #[locked(client = client, key = "b", cron = "0 1 * * *", zone = "UTC", start_within = "2h")]
    fn late(client: &Client) -> Result<Option<()>> {
        Ok(Some(()))
    }
    let client = crate::schedules::after_midnight();
    client.simulator()?.advance(secs(2 * 3600));
    fails(failing(&client, "Berlin"), Invalid, "no time zone");
    assert_eq!((failing(&client, "UTC")?, late(&client)?), (None, Some(())));
    assert_eq!(
        [(); 2].map(|()| kind(failing(&client, "+01:00"))),
        [Denied; 2]
    );
    assert_eq!(failing(&client, "+01:00")?, None);
    Ok(())
}

#[test]
fn cancel_on_ends_the_wait() -> Result<()> {
    #[locked(client = client, key = "a", cancel_on = stop)]
    fn job(client: &Client, stop: &Cancel) -> Result<()> {
        panic!("it ran unlocked")
    }
    let (client, stop) = (Client::in_memory(), Cancel::new());
    let (_rival, its_own) = (client.simulator()?.rival("a")?, stop.clone());
    let waiting = task(move || job(&client, &its_own)).blocked();
    stop.cancel();
    assert_eq!(kind(waiting.join()), Cancelled);
    Ok(())
}
