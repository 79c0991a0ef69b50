use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use leasehold::OnceFailure::{self, *};

use crate::support::*;

const WINDOW: Duration = secs(60);

fn returns(text: &'static str) -> impl FnOnce(&Guard) -> Result<&'static str> {
    move |_| Ok(text)
}

#[track_caller]
fn invalid<T>(result: Result<T>, failure: OnceFailure, words: &str) {
    let error = error(result);
    assert_eq!(error.once_failure(), Some(failure));
    fails(Err::<(), _>(error), Invalid, words);
}

behaviours! {
    fn among_duplicates_one_runs_and_all_get_its_result(world) {
        let (clients, runs) = ([world.another(), world.another()], AtomicU32::new(0));
        let outcomes = in_parallel(12, |index| {
            let work = |_: &Guard| Ok::<_, Error>([0, 255, runs.fetch_add(1, SeqCst) as u8]);
            clients[index % 2].once("k", WINDOW).run(work).unwrap()
        });
        assert!(outcomes.iter().all(|outcome| outcome.value == [0, 255, 0]));
        assert_eq!(outcomes.iter().filter(|outcome| !outcome.replayed).count(), 1);
        assert_eq!(runs.into_inner(), 1);
    }

    fn a_duplicate_can_be_refused(world) {
        let refused = world.another().once("k", WINDOW).wait(Duration::ZERO);
        world.client.once("k", WINDOW).run(|_| {
            assert_eq!(elsewhere(|| kind(refused.run(returns("second")))), Busy);
            Ok::<_, Error>("")
        })?;
        assert_eq!(refused.run(returns("third"))?.value, b"");
    }

    fn errors_panics_and_lost_locks_store_nothing(world) {
        let (once, other) = (world.client.once("k", WINDOW), world.another());
        assert_eq!(kind(once.run(|_| Err::<&str, _>(Error::new(Denied, "")))), Denied);
        let panics = || once.run(|_| -> Result<&str> { resume_unwind(Box::new(())) });
        catch_unwind(AssertUnwindSafe(panics)).unwrap_err();
        let loses = |_: &Guard| other.mutex("leasehold:once:k").force_unlock().map(|_| "stale");
        fails(once.run(loses), Lost, "the work ran");
        assert!(!once.run(returns("fresh"))?.replayed);
    }

    fn a_run_is_told_of_each_attempt_that_stored_no_result(world) {
        let (once, other) = (world.client.once("k", WINDOW), world.another());
        let attempt = |earlier, ending: &dyn Fn() -> Result<&'static str>| {
            once.run(|guard| {
                assert_eq!(guard.unfinished_attempts(), earlier);
                ending()
            })
        };
        assert_eq!(kind(attempt(0, &|| Err(Error::new(Denied, "")))), Denied);
        catch_unwind(AssertUnwindSafe(|| attempt(1, &|| resume_unwind(Box::new(()))))).unwrap_err();
        let loses = || other.mutex("leasehold:once:k").force_unlock().map(|_| "stale");
        assert_eq!(kind(attempt(2, &loses)), Lost);
        assert_eq!(once.peek()?, None);
        assert!(!attempt(3, &|| Ok("paid"))?.replayed);
        assert!(once.forget()?);
        assert!(!attempt(0, &|| Ok("paid"))?.replayed);
    }

    fn at_most_once_refuses_after_an_unfinished_attempt_until_it_is_forgotten(world) {
        let once = |client: &Client| client.once("k", WINDOW).at_most_once();
        let (first, second) = (once(&world.client), once(&world.another()));
        error(first.run(|_| Err::<&str, _>(Error::new(Unavailable, "timed out"))));
        for once in [&first, &second] {
            invalid(once.run(|_| -> Result<&str> { panic!("it ran") }), Unfinished, "forget");
        }
        assert!(second.forget()?);
        let mut duplicate = None;
        first.run(|_| {
            // An attempt that is still running is waited for.
            duplicate = Some(task(move || second.run(returns("twice"))).blocked());
            Ok::<_, Error>("paid")
        })?;
        assert_eq!(duplicate.unwrap().join()?.value, b"paid");
    }

    fn a_failed_attempt_is_forgotten_after_its_window(world) {
        let once = world.client.once("k", ms(100)).at_most_once();
        error(once.run(|_| Err::<&str, _>(Error::new(Denied, ""))));
        eventually("the window to end", || once.run(returns("new")).is_ok());
    }

    fn a_key_reused_for_another_request_is_an_error(world) {
        let once = |request| world.client.once("k", WINDOW).fingerprint(request).run(returns("paid"));
        once("100")?;
        invalid(once("200"), DifferentRequest, "different request");
        assert!(once("100")?.replayed);
    }

    fn an_oversize_result_is_refused_and_the_work_is_not_repeated(world) {
        let once = |key| world.client.once(key, WINDOW).max_result_size(4);
        assert_eq!(once("fits").run(returns("1234"))?.value, b"1234");
        invalid(once("k").run(returns("12345")), ResultNotKept, "max_result_size");
        invalid(once("k").run(returns("1")), ResultNotKept, "already ran");
    }

    fn the_longest_key_and_a_long_result_work(world) {
        let (once, result) = (world.client.once("k".repeat(4096), WINDOW), vec![7; 200_000]);
        assert_eq!(once.run(|_| Ok::<_, Error>(result.clone()))?.value, result);
        assert_eq!(once.run(returns("again"))?.value, result);
    }

    fn a_result_is_forgotten_after_its_window(world) {
        let once = world.client.once("k", ms(100));
        once.run(returns("old"))?;
        eventually("the window to end", || once.run(returns("new")).unwrap().value == b"new");
    }
}

#[cfg(feature = "serde")]
#[test]
fn typed_results_are_replayed() -> Result<()> {
    let once = Client::in_memory().once("k", WINDOW);
    once.run_json(|_| Ok::<_, Error>(vec![1, 2]))?;
    assert_eq!(once.run_json(|_| Ok::<_, Error>(vec![3]))?.value, [1, 2]);
    invalid(
        once.run_json(|_| Ok(true)),
        ResultUndecodable,
        "expected type",
    );
    let unfit = std::collections::HashMap::from([((1, 2), 3)]);
    let once = Client::in_memory().once("k", WINDOW);
    invalid(once.run_json(|_| Ok(unfit)), ResultNotKept, "not JSON");
    Ok(())
}

#[cfg(feature = "serde")]
#[test]
fn a_values_fingerprint_does_not_depend_on_the_order_of_its_maps() -> Result<()> {
    use std::collections::HashMap;

    let once = Client::in_memory().once("k", WINDOW);
    // Each map has an order of its own.
    let request = |list: [u32; 2]| [HashMap::<_, _>::from_iter((0..50).map(|key| (key, list)))];
    let run = |list| (once.clone().fingerprint_json(&request(list))).run(returns("paid"));
    assert!(!run([1, 2])?.replayed && run([1, 2])?.replayed);
    invalid(run([2, 1]), DifferentRequest, "different request");

    // What is stored must mean the same in every release.
    let once = Client::in_memory().once("k", WINDOW);
    let value = serde_json::json!({ "to": "ann", "eur": [1, 2.5, null] });
    once.clone().fingerprint_json(&value).run(returns("paid"))?;
    let text = r#"{"eur":[1,2.5,null],"to":"ann"}"#;
    assert!(once.clone().fingerprint(text).peek()?.is_some());

    let unfit = once.fingerprint_json(&HashMap::from([((1, 2), 3)]));
    invalid(unfit.run(returns("")), BadSetting, "JSON");
    Ok(())
}

#[test]
fn a_bad_key_is_told_from_a_bad_setting() {
    let once = |key: &str, window| Client::in_memory().once(key, window);
    for (once, failure, words) in [
        (once("", WINDOW), BadKey, "the key is empty"),
        (
            once(&"k".repeat(4097), WINDOW),
            BadKey,
            "the key has 4097 bytes",
        ),
        (once("k", Duration::ZERO), BadSetting, "window"),
        (once("k", WINDOW).lease(ms(1)), BadSetting, "lease"),
        (
            once("k", WINDOW).max_result_size(1 << 30),
            BadSetting,
            "256 MiB",
        ),
    ] {
        invalid(once.run(returns("")), failure, words);
    }
}
