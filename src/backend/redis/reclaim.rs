//! Writing back the locks that a server has lost.
//!
//! A key that is missing because it was removed must stay lost. So a holder reclaims only if its server
//! has begun a new life since the holder last found the key there.

use std::time::Instant;

use super::calls::{self, parse_renewal};
use super::copies::protected;
use crate::Result;
use crate::backend::{Renew, Renewal};
use crate::net::{Servers, Via};

/// Tries to reclaim each key that its renewal found lost. They are all on one server.
pub(super) fn reclaim_lost(
    servers: &Servers,
    via: Via,
    renewals: &[Renew<'_>],
    results: &mut [Result<Renewal>],
    deadline: Instant,
) {
    let lost = renewals
        .iter()
        .zip(results)
        .filter(|(_, it)| matches!(it, Ok(Renewal::Lost)));
    let mut lost =
        Vec::from_iter(lost.filter_map(|(renew, result)| Some((renew, renew.title?, result))));
    let Some((renew, latest, _)) = lost.iter().max_by_key(|(_, title, _)| title.confirmed) else {
        return;
    };
    let key = renew.claim.key();
    // Asking about the latest makes sure that the server is read afresh, if any of them needs that.
    let earliest = lost
        .iter()
        .map(|(_, title, _)| title.confirmed)
        .fold(latest.confirmed, Ord::min);
    let change = servers
        .change_since(key, latest.confirmed, via, deadline)
        .and_then(|change| match change {
            None if servers.has_changed_since(key, earliest) => {
                servers.change_since(key, earliest, via, deadline)
            }
            change => Ok(change),
        });
    let replies = change.and_then(|change| {
        let Some(change) = change else {
            return Ok(Vec::new());
        };
        lost.retain(|(_, title, _)| title.confirmed < change.noticed);
        let call = |(renew, title, _): &(&'_ Renew<'_>, _, _)| {
            protected(
                servers,
                &renew.claim.name,
                calls::reclaim(renew.claim, title, renew.ttl, change.began),
            )
        };
        let batch = Vec::from_iter(lost.iter().map(|it| (it.0.claim.key(), call(it))));
        servers.call_batch(via, &batch, deadline)
    });
    let replies = replies.unwrap_or_else(|error| vec![Err(error); lost.len()]);
    for ((_, _, result), reply) in lost.into_iter().zip(replies) {
        *result = reply.and_then(parse_renewal);
    }
}
