use super::*;
use crate::net::{Endpoint, Servers, Settings};
use crate::rt::Runtime;

#[test]
fn a_slot_that_has_moved_or_has_long_had_no_ask_is_not_leaving() -> Result<()> {
    let (endpoint, runtime) = (
        Endpoint::parse("redis://127.0.0.1:1")?,
        Runtime::start(None)?,
    );
    let router = Servers::new(endpoint, Settings::default(), Duration::ZERO, &runtime)?.router;
    let [from, to] = [1, 2].map(|port| Address::tcp("127.0.0.1", port));
    let give_all_to = |owner: &Address| {
        let (ranges, nodes) = (
            vec![(0..=SLOTS - 1, owner.clone())],
            vec![from.clone(), to.clone()],
        );
        router.adopt(Layout::Cluster {
            ranges,
            nodes,
            node_timeout: None,
        });
    };
    let id = router.server(&from).id;
    router.mark_leaving("a", id);
    give_all_to(&from);
    assert!(router.is_leaving("a", id));
    give_all_to(&to);
    give_all_to(&from);
    assert!(!router.is_leaving("a", id));

    (router.leaving.write()).insert(slot("a"), (id, Moment::now() - MIGRATING_FOR));
    assert!(!router.is_leaving("a", id));
    Ok(())
}

#[test]
fn a_wait_for_a_survey_ends_whoever_has_the_mutex() -> Result<()> {
    let (process, patience) = (fixture::Server::start(), fixture::PATIENCE);
    process.freeze();
    let (endpoint, runtime) = (Endpoint::parse(&process.url())?, Runtime::start(None)?);
    let router = Servers::new(endpoint, Settings::default(), patience * 2, &runtime)?.router;
    let waiter = thread::spawn({
        let router = Arc::clone(&router);
        move || router.await_survey(Instant::now() + Duration::from_millis(300))
    });
    fixture::eventually("a survey", || router.surveys.lock().running.is_some());
    let _held = router.surveys.lock();
    fixture::eventually("the wait to end", || waiter.is_finished());
    Ok(())
}
