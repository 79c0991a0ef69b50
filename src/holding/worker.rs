//! Sending one server's renewals. Each is renewed, lost, or unknown.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::Receiver;
use log::Level;

use super::engine::Core;
use super::renewal::Message;
use super::tenure::{Loss, Tenure};
use crate::observe::EventKind;
use crate::store::{Claim, Renew};
use crate::{Error, Result};

/// The most renewals in one pipeline, which keeps each well within its deadline.
const PIPELINE: usize = 500;

/// The least time that a renewal is given to be answered.
const SHORTEST_TIMEOUT: Duration = Duration::from_millis(50);

pub(super) fn renew(
    core: &Arc<Core>,
    mut tenures: Vec<Arc<Tenure>>,
    more: &Receiver<Vec<Arc<Tenure>>>,
) {
    tenures.extend(more.try_iter().take(more.len()).flatten());
    // Once the server has failed a whole pipeline, the rest would only wait out their own timeouts,
    // when their keys may have a new server.
    let mut outage: Option<Error> = None;
    for chunk in tenures.chunks(PIPELINE) {
        let live: Vec<_> = chunk.iter().filter(|tenure| tenure.is_live()).collect();
        let results = match &outage {
            Some(error) => vec![Err(error.clone()); live.len()],
            None => send(core, &live),
        };
        let mut failures = live.iter().zip(&results).filter_map(|(tenure, result)| {
            let error = result.as_ref().err()?;
            let left = tenure
                .deadline
                .get()
                .map_or(Duration::ZERO, |end| end - Instant::now());
            core.reporter
                .event(EventKind::RenewalFailed, &tenure.claim.name, left);
            Some((tenure.claim.name.as_str(), error))
        });
        if let Some((name, error)) = failures.next() {
            let others = failures.count();
            if outage.is_none() {
                let also = if others > 0 {
                    format!(" (and {others} more)")
                } else {
                    String::new()
                };
                let message = format_args!(
                    "lock {name:?}{also}: a renewal failed and will be retried: {error}"
                );
                core.reporter.log(Level::Warn, message);
            }
            outage = (others + 1 == live.len()).then(|| error.clone());
        }
        let outcomes = live
            .iter()
            .zip(&results)
            .map(|(tenure, result)| (tenure.id, result.is_ok()));
        core.renewal
            .send_now(Message::Attempted(outcomes.collect()));
    }
}

fn send(core: &Arc<Core>, tenures: &[&Arc<Tenure>]) -> Vec<Result<()>> {
    let sent = Instant::now();
    // Giving up at half of the time left leaves the other half for a new connection.
    let soonest = tenures
        .iter()
        .filter_map(|tenure| tenure.deadline.get())
        .min();
    let patience = soonest.map_or(Duration::ZERO, |soonest| (soonest - sent) / 2);
    let deadline = core
        .request_deadline()
        .min(sent + patience.max(SHORTEST_TIMEOUT));

    let claims: Vec<_> = (tenures.iter())
        .map(|tenure| match tenure.state.lock().unstamped.clone() {
            Some(owner) => Cow::Owned(Claim {
                owner,
                ..tenure.claim.clone()
            }),
            None => Cow::Borrowed(&tenure.claim),
        })
        .collect();
    let requests: Vec<_> = (tenures.iter().zip(&claims))
        .map(|(tenure, claim)| {
            let ttl = tenure.renewal_ttl(sent);
            tenure.may_last_until(deadline + ttl);
            Renew {
                claim,
                ttl,
                deadline,
                restamp: matches!(claim, Cow::Owned(_)),
            }
        })
        .collect();

    let mut answers = core.store.renew_batch(&requests).into_iter();
    let apply = |(tenure, request): (&&Arc<Tenure>, &Renew<'_>)| {
        let missing = || Err(Error::unavailable("the store returned too few results"));
        if !answers.next().unwrap_or_else(missing)? {
            core.lose(tenure, Loss::Removed);
        } else if tenure.renewed(sent, request.ttl) {
            let mut state = tenure.state.lock();
            state.confirmed = Some(sent);
            state
                .unstamped
                .take_if(|owner| request.restamp && Arc::ptr_eq(owner, &request.claim.owner));
        } else {
            core.undo_late_renewal(tenure);
        }
        Ok(())
    };
    tenures.iter().zip(&requests).map(apply).collect()
}
