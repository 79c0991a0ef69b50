//! What the author of a store gets: wakers, requests to build, and a check of the rules.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::task::{Wake, Waker};

use leasehold::Mode;
use leasehold::store::{self, Acquire, Claim, Grant, Release, Renew, Store};

use crate::support::table::{Flaw, Table};
use crate::support::*;

#[test]
#[ignore = "slow: run scripts/test --all"]
fn the_check_passes_a_sound_store_and_names_each_flaw() -> Result<()> {
    let flaws = [
        (Flaw::AnyoneReleases, "only the holder may release"),
        (Flaw::RenewalShortens, "never shorten"),
        (Flaw::TokensRepeat, "tokens must rise"),
        (Flaw::KeepIsIgnored, "last for its release's keep"),
        (Flaw::NobodyIsWoken, "must be woken"),
        (Flaw::QuittersStay, "must not hold up the next"),
    ];
    in_parallel(flaws.len() + 1, |index| match flaws.get(index) {
        Some((flaw, words)) => fails(store::check(&Table::with(*flaw)), Invalid, words),
        None => store::check(&Table::default()).unwrap(),
    });
    Ok(())
}

#[test]
fn an_author_can_build_each_request() -> Result<()> {
    #[derive(Default)]
    struct Count(AtomicU32);
    impl Wake for Count {
        fn wake(self: Arc<Self>) {
            self.0.fetch_add(1, SeqCst);
        }
    }

    let (table, by, wakes) = (
        Table::default(),
        Instant::now() + PATIENCE,
        Arc::<Count>::default(),
    );
    let (first, second) = (Claim::new("a", Mode::Mutex)?, Claim::new("a", Mode::Mutex)?);
    assert_eq!(
        table
            .acquire(&Acquire::new(&first, PATIENCE, by))?
            .unwrap()
            .token(),
        1
    );
    assert!(
        Acquire::new(&second, PATIENCE, by)
            .take_waker(PATIENCE)
            .is_none()
    );
    let waker = Waker::from(wakes.clone());
    assert!(
        table
            .acquire(&Acquire::new(&second, PATIENCE, by).with_waker(&waker))?
            .is_none()
    );
    assert!(table.renew(&Renew::new(&first, PATIENCE, by))?);
    assert!(table.release(&Release::new(&first, Duration::ZERO, by))?);
    assert_eq!(wakes.0.load(SeqCst), 1);
    fails(Claim::new("", Mode::Mutex), Invalid, "empty");
    Ok(())
}

/// Is busy for ever, and tells of each request.
struct Taken {
    wakes: bool,
    requests: crossbeam_channel::Sender<(&'static str, String, Option<Waker>)>,
}

impl Store for Taken {
    fn acquire(&self, request: &Acquire<'_>) -> Result<Option<Grant>> {
        let waker = self
            .wakes
            .then(|| request.take_waker(Duration::MAX))
            .flatten();
        self.requests
            .send(("acquire", request.claim.id().into(), waker))
            .unwrap();
        Ok(None)
    }

    fn renew(&self, _: &Renew<'_>) -> Result<bool> {
        Ok(false)
    }

    fn release(&self, request: &Release<'_>) -> Result<bool> {
        self.requests
            .send(("release", request.claim.id().into(), None))
            .unwrap();
        Ok(false)
    }
}

#[test]
fn a_store_that_takes_the_waker_is_asked_when_it_wakes_and_told_when_the_caller_leaves()
-> Result<()> {
    let ((send, requests), cancel) = (crossbeam_channel::unbounded(), Cancel::new());
    let store = Taken {
        wakes: true,
        requests: send,
    };
    let waiter = waiter(
        &ClientBuilder::with_store(store)
            .build()?
            .mutex("a")
            .cancel_on(&cancel),
    );
    let (_, id, waker) = requests.recv_timeout(PATIENCE).unwrap();
    let started = Instant::now();
    waiter.stays_blocked_for(secs(2));
    assert!(requests.try_iter().count() as u128 <= 1 + started.elapsed().as_millis() / 750);
    // Its own checks alone would take 75 s over these.
    within(PATIENCE, || {
        for _ in 0..100 {
            waker.as_ref().unwrap().wake_by_ref();
            assert_eq!(requests.recv_timeout(PATIENCE).unwrap().1, id);
        }
    });
    cancel.cancel();
    assert_eq!(kind(waiter.join()), Cancelled);
    assert_eq!(
        requests.try_iter().last().map(|it| (it.0, it.1)),
        Some(("release", id))
    );
    Ok(())
}

#[test]
fn a_store_that_leaves_the_waker_is_polled_and_gets_no_release() -> Result<()> {
    let (send, requests) = crossbeam_channel::unbounded();
    let lock = ClientBuilder::with_store(Taken {
        wakes: false,
        requests: send,
    })
    .build()?
    .mutex("a");
    assert_eq!(kind(lock.try_lock_for(SHORT)), Busy);
    let methods: Vec<_> = requests.try_iter().map(|it| it.0).collect();
    assert!(
        methods.len() > 4 && !methods.contains(&"release"),
        "{methods:?}"
    );
    Ok(())
}
