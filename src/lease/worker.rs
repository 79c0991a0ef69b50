//! Sending one server's renewals. Each is held, reclaimed, lost, or unknown.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::core::Core;
use super::tenure::{Tenure, TenureId};
use crate::backend::Renew;
use crate::rt::clock::Moment;
use crate::{Error, Result};

/// The most renewals in one pipeline, which keeps each well within its deadline.
const PIPELINE: usize = 500;

/// The least time that a renewal is given to be answered.
const SHORTEST_TIMEOUT: Duration = Duration::from_millis(50);

/// Each tenure of a pipeline, and the error if the store did not answer for it.
pub(super) type Outcomes = Vec<(TenureId, Result<()>)>;

/// Renews tenures of one lane, and reports on each pipeline as soon as it is answered.
pub(super) fn renew(core: &Core, tenures: &[Arc<Tenure>], report: impl Fn(Outcomes)) {
    // Once the server has failed a whole pipeline, the rest would only wait out their own timeouts,
    // when their keys may have a new server.
    let mut outage: Option<Error> = None;
    for chunk in tenures.chunks(PIPELINE) {
        let live: Vec<_> = chunk.iter().filter(|tenure| tenure.is_live()).collect();
        let results = match &outage {
            Some(error) => vec![Err(error.clone()); live.len()],
            None => send(core, &live),
        };
        if results.iter().all(Result::is_err) {
            outage = outage.or_else(|| results.first()?.clone().err());
        }
        // An error's source can be the user's, and even dropping it would run their code.
        let bare = |error: Error| Error::new(error.kind(), error.message());
        let results = results.into_iter().map(|result| result.map_err(bare));
        let outcomes = live.iter().map(|tenure| tenure.id).zip(results);
        report(outcomes.collect());
    }
}

fn send(core: &Core, tenures: &[&Arc<Tenure>]) -> Vec<Result<()>> {
    let sent = Moment::now();
    // Giving up at half of the time left leaves the other half for a new connection. A timeout fails
    // the whole pipeline, so a lease that is nearly over must not set it.
    let latest = tenures.iter().filter_map(|tenure| tenure.deadline()).max();
    let patience = latest.map_or(Duration::ZERO, |latest| (latest - sent) / 2);
    let deadline = core
        .request_deadline()
        .min(Instant::now() + patience.max(SHORTEST_TIMEOUT));

    let claims: Vec<_> = tenures.iter().map(|it| it.present_claim()).collect();
    let requests: Vec<_> = (tenures.iter().zip(&claims))
        .map(|(tenure, claim)| {
            let renew = Renew {
                restamp: matches!(claim, Cow::Owned(_)),
                title: tenure.title(),
                ..Renew::new(claim, tenure.renewal_ttl(sent), deadline)
            };
            tenure.expect(&renew);
            renew
        })
        .collect();

    let mut answers = core.store.renew_batch(&requests).into_iter();
    let apply = |(tenure, request): (&&Arc<Tenure>, &Renew<'_>)| {
        let missing = || Err(Error::unavailable("the store returned too few results"));
        let answer = answers.next().unwrap_or_else(missing)?;
        if tenure.apply_renewal(core, sent, request.ttl, answer) {
            tenure.confirm(sent, request);
        }
        Ok(())
    };
    tenures.iter().zip(&requests).map(apply).collect()
}
