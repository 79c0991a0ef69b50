//! Leaders in real processes, and through an outage.

use crate::support::puppet::puppet;
use crate::support::*;

#[test]
fn a_standby_leads_within_a_lease_and_a_frozen_leader_never_believes_it_beside_it() -> Result<()> {
    let server = Server::start();
    let observer = direct(&server).election("leader");
    let candidate = |value: &str| {
        let candidate = puppet(&server.url());
        candidate.send(&format!("lead {value} {}", SHORT.as_millis()));
        candidate
    };
    let token = |line: String| line["leading ".len()..].parse::<u64>().unwrap();
    let first = candidate("one");
    let before = token(first.line());
    let second = candidate("two");
    await_blocked(&server, 1);
    first.freeze();
    assert!(within(SHORT + SLACK, || token(second.line())) > before);
    first.thaw();
    assert_eq!(first.line(), "ended false");

    let known = observer.leader()?;
    assert_eq!(known.as_ref().unwrap().value(), "two");
    await_blocked(&server, 1);
    second.kill();
    within(SHORT + SLACK, || token(first.line()));
    assert_eq!(
        observer
            .wait_for_change(known.as_ref(), PATIENCE)?
            .unwrap()
            .value(),
        "one"
    );
    Ok(())
}

#[test]
fn a_leader_that_panics_resigns_and_campaigns_again() -> Result<()> {
    let (cancel, mut tokens) = (Cancel::new(), Vec::new());
    let election = Client::in_memory().election("a").cancel_on(&cancel);
    election.run(|term| {
        tokens.push(term.fencing_token());
        if tokens.len() == 1 {
            std::panic::resume_unwind(Box::new(()));
        }
        cancel.cancel();
    })?;
    assert!(tokens[0] < tokens[1] && election.leader()?.is_none());
    Ok(())
}

#[test]
fn a_campaign_outlasts_an_outage_and_a_wait_for_a_change_can_be_cancelled() -> Result<()> {
    let client = ClientBuilder::in_memory()
        .outage_timeout(Duration::ZERO)
        .build()?;
    let (cancel, (send, terms)) = (Cancel::new(), crossbeam_channel::unbounded());
    let (election, outage) = (
        client.election("a").cancel_on(&cancel),
        client.simulator()?.outage(),
    );
    let candidate = election.clone();
    let campaign = task(move || {
        candidate.run(|term| {
            send.send(()).unwrap();
            let _ = term.ended().recv();
        })
    });
    campaign.stays_blocked_for(ms(300));
    drop(outage);
    terms.recv_timeout(PATIENCE).unwrap();

    let (known, stop) = (election.leader()?, Cancel::new());
    assert_eq!(election.wait_for_change(known.as_ref(), ms(50))?, known);
    let observer = election.cancel_on(&stop);
    let waiting = task(move || observer.wait_for_change(known.as_ref(), Duration::MAX));
    stop.cancel();
    assert_eq!(kind(waiting.join()), Cancelled);
    cancel.cancel();
    campaign.join()
}
