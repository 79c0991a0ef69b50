//! Key → server → r2d2 pool, for one server, Sentinel, Cluster and shards. It knows nothing of locks.
//!
//! The Cluster and Sentinel clients of `redis` retry and connect with no overall deadline, so they
//! cannot keep invariant 5. This thin router gives every topology one path that can.

mod abilities;
mod address;
mod admission;
mod combiner;
mod connection;
mod connections;
mod continuity;
pub(crate) mod credentials;
mod dial;
mod discovery;
mod exchange;
mod failure;
mod handshake;
mod health;
mod inbox;
mod membership;
mod monitor;
mod pace;
mod parked;
mod pipeline;
pub(crate) mod placement;
mod pool;
mod posted;
mod receipt;
mod recovery;
mod reply;
mod request;
mod reserved;
mod router;
mod server;
mod settings;
mod socket;
#[cfg(feature = "tls")]
pub(crate) mod tls;
mod url;
mod watch;
mod watcher;
mod witness;

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use redis::{RedisError, Value};

use self::failure::is_error;
use self::pipeline::Pipeline;
use self::receipt::Receipt;
use self::router::Router;
use crate::rt::Runtime;
use crate::rt::times::SETTLE;
use crate::{Error, Result};

pub(crate) use abilities::Ability;
pub(crate) use address::Address;
pub(crate) use connections::Marker;
pub(crate) use discovery::ask_each;
pub(crate) use failure::{unexpected, unexplained};
pub(crate) use parked::{Parked, Seat};
pub(crate) use reply::Reply;
pub(crate) use request::{ReplySize, Request, Script, Via};
pub(crate) use server::Server;
pub(crate) use settings::Settings;
pub(crate) use url::Endpoint;
pub(crate) use watch::Watch;
pub(crate) use watcher::look::{Judge, Look, SeatRank, Verdict};
pub(crate) use witness::Witness;

/// The pause before asking a cluster again after TRYAGAIN, CLUSTERDOWN or a circle of redirects.
const CLUSTER_PAUSE: Duration = Duration::from_millis(20);

/// More redirects than this in a row mean that the nodes do not agree yet.
const PROMPT_REDIRECTS: u32 = 3;

pub(crate) struct Servers {
    router: Arc<Router>,
    pub(crate) runtime: Arc<Runtime>,
    /// The client's `request_timeout`.
    pub(crate) timeout: Duration,
    /// The warning, if certificates are not verified.
    #[cfg(feature = "cli")]
    pub(crate) unverified: Option<&'static str>,
    /// Equal for two clients exactly when they were configured with the same store.
    pub(crate) identity: String,
    /// It is one member of a quorum.
    pub(crate) is_member: bool,
}

enum Redirect {
    Moved,
    Ask(Arc<Server>),
}

impl Servers {
    /// Connects now, so that a wrong address or password shows at once. It is enough that one
    /// primary is up, since one that is down fails only its own names.
    pub(crate) fn connect(&self, deadline: Instant) -> Result<()> {
        let primaries = self.primaries(deadline)?;
        let count = primaries.len();
        let router = Arc::clone(&self.router);
        let greetings = ask_each(primaries, move |server| {
            server.connections.greet(deadline)?;
            // This waits out a new server's settle. Any other hindrance is for an acquire to report.
            let _ = admission::admit(&router, server, Duration::ZERO, deadline + SETTLE);
            Ok(())
        });
        let mut failures: Vec<Error> = greetings.iter().filter_map(Result::err).collect();
        failures.sort_by_key(Error::is_unavailable);
        match failures.first() {
            Some(error) if !error.is_unavailable() || failures.len() == count => Err(error.clone()),
            _ => {
                for error in failures {
                    self.runtime.reporter.warn(format_args!(
                        "locks on one server will fail until it is back: {error}"
                    ));
                }
                Ok(())
            }
        }
    }

    pub(crate) fn primaries(&self, deadline: Instant) -> Result<Vec<Arc<Server>>> {
        self.router.primaries(deadline)
    }

    #[cfg(feature = "cli")]
    pub(crate) fn known_primaries(&self) -> Vec<Arc<Server>> {
        self.router.known_primaries()
    }

    #[cfg(feature = "cli")]
    pub(crate) fn sentinels(&self) -> &[Arc<Server>] {
        self.router.sentinels()
    }

    /// The shards, if there are several.
    pub(crate) fn shards(&self) -> &[Arc<Server>] {
        self.router.shards()
    }

    /// The server that has every key, unless there is none or it may be a proxy for several.
    pub(crate) fn lone(&self) -> Option<Arc<Server>> {
        self.router.lone().filter(|server| server.is_one_process())
    }

    /// Finds the key's server, and connects to it if nothing is known of it yet.
    pub(crate) fn reach(&self, key: &str, deadline: Instant) -> Result<()> {
        self.router.route(key, deadline)?;
        match self.router.lone() {
            Some(server) if !server.abilities().has_tried(Ability::Info) => {
                server.connections.greet(deadline)
            }
            _ => Ok(()),
        }
    }

    /// Runs a request on this server, wherever `key` belongs.
    pub(crate) fn call_on(
        &self,
        server: &Server,
        key: &str,
        request: &Request,
        deadline: Instant,
    ) -> Result<Value> {
        let reply = server.submit_one(request, deadline)?.value;
        self.redirect(key, server, &reply)?;
        server.accept(reply)
    }

    /// A number for the key's server. This never blocks.
    pub(crate) fn server_id(&self, key: &str) -> u64 {
        self.router.cached(key).map_or(0, |server| server.id)
    }

    /// Like [`server_id`](Self::server_id), but sets the keys of migrating slots apart, since they
    /// depend on a second server.
    pub(crate) fn lane(&self, key: &str) -> u64 {
        let id = self.server_id(key);
        if self.router.is_leaving(key, id) {
            !id
        } else {
            id
        }
    }

    /// Runs a request on the key's server, wherever that is now. `one_key` may give a request to use
    /// while the slot is migrating, when one with several keys gets TRYAGAIN.
    pub(crate) fn call(
        &self,
        key: &str,
        request: &Request,
        one_key: impl Fn() -> Option<Request<'static>>,
        deadline: Instant,
    ) -> Result<Reply> {
        let (mut in_doubt, mut redirects, mut asked, mut fallback) = (false, 0, None, None);
        loop {
            let is_asking = asked.is_some();
            let server = match asked.take() {
                Some(server) => server,
                None => self
                    .router
                    .route(key, deadline)
                    .map_err(|error| error.in_doubt(in_doubt))?,
            };
            let request = fallback.as_ref().unwrap_or(request);
            let requests = [request];
            let pipeline = Pipeline {
                is_asking,
                ..Pipeline::new(Via::Pool, &requests, deadline)
            };
            let mut reply = admission::reacquaint(&self.router, &server, Via::Pool, deadline)
                .and_then(|()| server.submit(&pipeline))
                .map(|mut it| it.remove(0));
            in_doubt |= reply.as_ref().is_ok_and(|it| it.in_doubt);
            if let Some(lease) =
                (request.lease).filter(|_| reply.as_ref().is_ok_and(|it| it.is_withheld))
            {
                match self.await_admission(key, &server, lease, deadline) {
                    Ok(()) => {
                        asked = is_asking.then_some(server);
                        continue;
                    }
                    Err(error) if error.held_back().is_some() => {
                        return Err(error.in_doubt(in_doubt));
                    }
                    Err(error) => reply = Err(error.in_doubt(false)),
                }
            }

            let mut is_changing = false;
            if let Ok(Reply { value: reply, .. }) = &reply {
                if let Some(redirect) = self.redirect(key, &server, reply)? {
                    redirects += 1;
                    if redirects % PROMPT_REDIRECTS != 0 {
                        if let Redirect::Ask(target) = redirect {
                            asked = Some(target);
                        }
                        continue;
                    }
                    is_changing = true;
                } else if is_error(reply, "TRYAGAIN")
                    && fallback.is_none()
                    && let Some(request) = one_key()
                {
                    (fallback, redirects) = (Some(request), 0);
                    continue;
                }
                is_changing |= is_error(reply, "TRYAGAIN") || is_error(reply, "CLUSTERDOWN");
            }

            let error = match reply.and_then(|it| {
                Ok(Reply {
                    value: server.accept(it.value)?,
                    in_doubt,
                    ..it
                })
            }) {
                Ok(reply) => return Ok(self.vouch(&server, reply, deadline)),
                Err(error) => error,
            };
            if error.is_unavailable() {
                self.router.failed(&server);
                // Stop early enough that the error reported is this one, and not a timeout.
                if is_changing && Instant::now() + 2 * CLUSTER_PAUSE < deadline {
                    thread::sleep(CLUSTER_PAUSE);
                    redirects = 0;
                    continue;
                }
                if !error.is_in_doubt() && !is_changing && self.has_left(key, &server, deadline) {
                    continue;
                }
            }
            in_doubt |= error.is_in_doubt();
            return Err(error.in_doubt(in_doubt));
        }
    }

    /// Sends a small request to the key's server, and does not wait. `on_reply` runs once, on any
    /// thread, and must not block. A redirect is not followed, and is an error that is not in doubt.
    pub(crate) fn post(
        &self,
        key: &str,
        request: Request<'static>,
        on_reply: impl FnOnce(Result<Reply>) + Send + 'static,
    ) {
        let Some(server) = self.router.cached(key) else {
            let error = Error::unavailable("the key's server is not known");
            return on_reply(Err(error.in_doubt(false)));
        };
        // The receipt keeps the server, and so its reader, until the reply is in.
        let its_own = Arc::clone(&server);
        let receipt = Receipt::new(move |reply| {
            on_reply(reply.and_then(|it| its_own.accept(it)).map(Reply::new))
        });
        server.post(request, receipt);
    }

    /// Whether a fresh look finds the key on another server.
    fn has_left(&self, key: &str, server: &Server, deadline: Instant) -> bool {
        self.router.can_change()
            && self.router.await_survey(deadline).is_ok()
            && self.server_id(key) != server.id
    }

    /// Pipelines one-key requests to the server of the first, with a result for each.
    ///
    /// A key that has moved elsewhere fails, so that a hang there cannot hold up this server's keys.
    /// The caller's next try finds it in its new place, or in a [lane](Self::lane) of its own.
    pub(crate) fn call_batch(
        &self,
        via: Via,
        batch: &[(&str, Request)],
        deadline: Instant,
    ) -> Result<Vec<Result<Value>>> {
        let Some((first_key, _)) = batch.first() else {
            return Ok(Vec::new());
        };
        let server = self.router.route(first_key, deadline)?;
        let follows_ask = matches!(via, Via::Pool) || self.router.is_leaving(first_key, server.id);
        let requests: Vec<_> = batch.iter().map(|(_, request)| request).collect();
        let replies = admission::reacquaint(&self.router, &server, via, deadline)
            .and_then(|()| server.submit(&Pipeline::new(via, &requests, deadline)));
        let replies = replies.inspect_err(|_| self.router.failed(&server))?;
        // One failure to confirm the primary answers for the whole batch.
        let mut doubt: Option<Error> = None;
        let results = batch
            .iter()
            .zip(replies)
            .map(|((key, request), mut reply)| {
                reply.shortfall = reply
                    .shortfall
                    .or_else(|| reply.witness.as_ref().and(doubt.clone()));
                let reply = self.vouch(&server, reply, deadline).counted();
                let reply = reply
                    .inspect_err(|error| doubt = Some(error.clone()))?
                    .value;
                match self.redirect(key, &server, &reply)? {
                    Some(Redirect::Ask(target)) => {
                        self.router.mark_leaving(key, server.id);
                        if !follows_ask {
                            return server.accept(reply);
                        }
                        let requests = [request];
                        let pipeline = Pipeline {
                            is_asking: true,
                            ..Pipeline::new(via, &requests, deadline)
                        };
                        let reply = target.submit(&pipeline)?.remove(0);
                        target.accept(self.vouch(&target, reply, deadline).counted()?.value)
                    }
                    _ => server.accept(reply).inspect_err(|_| self.router.doubt()),
                }
            });
        Ok(results.collect())
    }

    fn redirect(&self, key: &str, from: &Server, reply: &Value) -> Result<Option<Redirect>> {
        let Value::ServerError(error) = reply else {
            return Ok(None);
        };
        let error = RedisError::from(error.clone());
        let Some((host, port)) = error.redirect_node().and_then(|(node, _)| {
            let (host, port) = node.rsplit_once(':')?;
            Some((host, port.parse().ok()?))
        }) else {
            return Ok(None);
        };
        let target = self.router.server(&from.address.announced(host, port));
        if is_error(reply, "ASK") {
            return Ok(Some(Redirect::Ask(target)));
        }
        self.router.moved(key, &target)?;
        Ok(Some(Redirect::Moved))
    }

    /// A connection to block on, apart from the pool. `None` if there is none to be had. Only a new pool
    /// is waited for, and at most for `patience`.
    pub(crate) fn seat(&self, key: &str, patience: Duration) -> Option<Seat> {
        let server = self.router.cached(key)?;
        let link = server.connections.check_out_for_parking(patience)?;
        Some(Seat::new(server, link))
    }

    /// Has the watcher of the key's server look at it. This never blocks, and is `None` if the server
    /// is not known or no thread can be started.
    pub(crate) fn watch(&self, look: Look) -> Option<Watch> {
        Watch::begin(self.router.cached(&look.key)?, look)
    }
}
