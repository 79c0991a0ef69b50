//! Turning the store's grant into a tenure, once it is known to be safe to use.

use std::time::{Duration, Instant};

use super::{Acquisition, Attempt, Next};
use crate::acquire::line::Place;
use crate::backend::{Grant, Renew};
use crate::lease::LocalPlace;
use crate::rt::clock::{Moment, trusted};
use crate::wire::Claim;
use crate::{Error, Result};

/// A grant with less than this left, or less than half of its lease, is confirmed before it is used.
const COMFORTABLE: Duration = Duration::from_secs(1);

impl Acquisition {
    pub(super) fn confirm(&mut self, attempt: Attempt, mut grant: Grant) -> Result<Next> {
        let Attempt {
            claim, asked, sent, ..
        } = attempt;
        let sent = match self.establish(&claim, &mut grant, sent) {
            Ok(sent) => sent,
            Err(error) => {
                let releaser = &self.target.engine.core.releaser;
                let release = releaser.abandoning(claim, self.target.terms.first_ttl());
                let _ = releaser.release(release, self.wait.parting_deadline());
                let run = self.unconfirmed.add(Instant::now());
                return self.recover(error, run.unwrap_or(asked));
            }
        };
        self.set_outage(None);
        let place =
            (self.place.take().inspect(Place::granted)).filter(|_| self.holder_keeps_place());
        let place = place.map(|place| Box::new(place) as Box<dyn LocalPlace>);
        let tenure =
            (self.target.engine).begin_tenure((claim, self.target.terms), (&grant, sent), place);
        Ok(Next::Held(tenure, grant.token))
    }

    /// Renews a grant that is not fit to use as it is. Returns the moment that its lease counts from.
    fn establish(&self, claim: &Claim, grant: &mut Grant, asked: Moment) -> Result<Moment> {
        let terms = self.target.terms;
        let (lease, given) = (
            terms.lease_after(Duration::ZERO),
            trusted(terms.lease_of(grant)),
        );
        // Invariant 2: the time counts from the request, however late the reply came.
        let sent = grant.sent.unwrap_or(asked);
        let usable = !grant.unreplicated && (grant.provisional.is_none() || terms.is_open_ended());
        if usable && given.saturating_sub(sent.elapsed()) >= COMFORTABLE.min(lease / 2) {
            return Ok(sent);
        }

        let renewed = Moment::now();
        let renew = Renew::new(claim, terms.first_ttl(), self.wait.request_deadline());
        let still_ours = self.target.engine.core.store.renew(&renew)?.is_held();
        // If the key could have lapsed and come back, by a stray copy of our acquire or a waiter's
        // ticket, another holder may have come between, and our token would be stale.
        let could_come_back = grant.in_doubt || grant.provisional.is_some();
        let unbroken = !could_come_back || sent.elapsed() < given;
        if still_ours && unbroken && renewed.elapsed() < trusted(lease) {
            grant.provisional = None;
            return Ok(renewed);
        }
        let message = "the lease ran out before the grant could be confirmed";
        self.log(message);
        Err(Error::unavailable(message))
    }
}
