//! Protecting locks and records on a server that evicts keys with a TTL. `lua/copies.lua` says how.

use crate::base::Name;
use crate::net::{Request, Servers};
use crate::wire::keys::HelperKeys;
use crate::wire::scripts;

/// The helper keys that exclusion or a job's history depends on.
const PROTECTED: [&str; 6] = ["owner", "record", "begun", "run", "plan", "pause"];

pub(super) fn lock_copy(name: &Name) -> String {
    HelperKeys::of(name).named("copy").into()
}

/// The same script call with copies of its keys, if the servers evict.
pub(super) fn protect<'a>(
    servers: &Servers,
    name: &Name,
    request: &Request<'a>,
) -> Option<Request<'a>> {
    let keys = servers.evicts().then(|| request.keys())?;
    keys.first()
        .filter(|first| **first == name.key().as_bytes())?;
    let (mut helpers, mut pairs) = (
        HelperKeys::of(name),
        vec![name.key().into(), lock_copy(name)],
    );
    for part in PROTECTED {
        if keys.contains(&helpers.named(part).as_bytes()) {
            pairs.push(helpers.named(part).into());
            pairs.push(helpers.named(&format!("copy-{part}")).into());
        }
    }
    let count = pairs.len() / 2;
    pairs.push(helpers.register().into());
    request.wrapped(scripts::with_copies, &pairs, count)
}

/// Like [`protect`], but gives the request itself if it needs no copies.
pub(super) fn protected<'a>(servers: &Servers, name: &Name, request: Request<'a>) -> Request<'a> {
    protect(servers, name, &request).unwrap_or(request)
}
