//! Asking sentinels or cluster nodes where the primaries are.

use std::collections::HashMap;
use std::iter;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::Receiver;
use parking_lot::Mutex;
use redis::{Value, cmd, from_redis_value_ref};

use super::abilities::Ability;
use super::address::Address;
use super::failure::unexpected;
use super::placement::SLOTS;
use super::server::Server;
use crate::rt::channels;
use crate::rt::executor::Lane;
use crate::{Error, ErrorKind, Result};

/// How long the other sentinels get to bring newer news, once one has answered.
const SECOND_OPINION: Duration = Duration::from_millis(100);

pub(super) enum Layout {
    One(Address),
    Watched(Opinion),
    Cluster {
        ranges: Vec<(RangeInclusive<usize>, Address)>,
        /// Replicas too: they are who is left to ask when a primary dies.
        nodes: Vec<Address>,
        /// `cluster-node-timeout`, if it was asked for and told.
        node_timeout: Option<Duration>,
    },
}

/// What one sentinel says. All but the primary may be left out.
#[derive(Clone)]
pub(super) struct Opinion {
    pub(super) primary: Address,
    /// That of its configuration.
    epoch: Option<u64>,
    pub(super) replicas: Option<u32>,
    pub(super) down_after: Option<Duration>,
    is_failing_over: bool,
}

/// Asks every server at once, each in its own lane, so that a frozen one delays nothing. If threads
/// cannot be started, the caller asks.
pub(crate) fn ask_each<T: Send + 'static>(
    servers: Vec<Arc<Server>>,
    ask: impl Fn(&Server) -> Result<T> + Clone + Send + 'static,
) -> Receiver<Result<T>> {
    let (send, answers) = crossbeam_channel::unbounded();
    let job = |server: &Arc<Server>| {
        let (server, send, ask) = (Arc::clone(server), send.clone(), ask.clone());
        (Lane::Ask(server.id), move || drop(send.send(ask(&server))))
    };
    let jobs = || servers.iter().map(job);
    match &servers[..] {
        [first, _, ..]
            if first
                .connections
                .pooling
                .runtime
                .executor
                .try_spawn(jobs())
                .is_ok() => {}
        _ => jobs().for_each(|(_, run)| run()),
    }
    answers
}

/// The first success, or else the error that is most worth fixing.
fn first_success<T>(answers: &Receiver<Result<T>>) -> Result<T> {
    let mut failure = Error::unavailable("there is no server to ask");
    for answer in answers {
        match answer {
            Ok(found) => return Ok(found),
            Err(error) if failure.is_unavailable() => failure = error,
            Err(_) => {}
        }
    }
    Err(failure)
}

/// The primary according to the sentinel with the newest configuration, or else to most of them.
/// `followed` is the epoch of the last answer that was followed, with 0 for one that had none.
pub(super) fn ask_sentinels(
    sentinels: Vec<Arc<Server>>,
    master: &str,
    followed: &Mutex<Option<u64>>,
    deadline: Instant,
) -> Result<Layout> {
    let (master, majority) = (master.to_owned(), sentinels.len() / 2 + 1);
    let answers = ask_each(sentinels, move |sentinel| {
        ask_sentinel(sentinel, &master, deadline)
    });
    let first = first_success(&answers)?;
    let closing = Instant::now() + SECOND_OPINION;
    let mut heard = vec![first.clone()];
    let opinion = loop {
        heard.extend(iter::from_fn(|| channels::receive(&answers, closing).ok()).flatten());
        let votes = |address: &Address| heard.iter().filter(|it| it.primary == *address).count();
        let newest = (heard.iter().rev()).max_by_key(|it| (it.epoch, votes(&it.primary)));
        let newest @ Opinion { epoch, primary, .. } = newest.unwrap_or(&first);
        // A sentinel that missed a failover names the old primary. So unless its epoch shows that it
        // has not, it takes a majority.
        let mut followed = followed.lock();
        if *epoch >= *followed || votes(primary) >= majority {
            *followed = Some(epoch.unwrap_or(0));
            break newest.clone();
        }
        drop(followed);
        let late = answers.iter().flatten().next();
        heard.push(late.ok_or_else(|| {
            Error::unavailable("only sentinels that may have old news have answered")
        })?);
    };
    Ok(Layout::Watched(opinion))
}

/// Whether most sentinels name this primary, and none that answers soon is replacing it.
pub(super) fn sentinels_confirm(
    sentinels: Vec<Arc<Server>>,
    master: &str,
    primary: &Address,
    deadline: Instant,
) -> bool {
    let (master, mut missing) = (master.to_owned(), sentinels.len() / 2 + 1);
    let answers = ask_each(sentinels, move |it| ask_sentinel(it, &master, deadline));
    let (mut until, mut heard) = (deadline, Vec::new());
    while let Ok(answer) = channels::receive(&answers, until) {
        if answer.as_ref().is_ok_and(|it| it.primary == *primary) && missing > 0 {
            missing -= 1;
            until = if missing == 0 {
                deadline.min(Instant::now() + SECOND_OPINION)
            } else {
                until
            };
        }
        heard.extend(answer);
    }
    let newest = heard
        .iter()
        .max_by_key(|it| (it.epoch, it.primary == *primary));
    missing == 0
        && newest.is_some_and(|it| it.primary == *primary)
        && !heard.iter().any(|it| it.is_failing_over)
}

/// Whether the primary and those of the `others` that count it as one are a majority of the primaries.
pub(super) fn cluster_confirms(
    others: Vec<Arc<Server>>,
    primary: &Address,
    deadline: Instant,
) -> bool {
    let (needed, primary) = (others.len().div_ceil(2), primary.clone());
    let answers = ask_each(others, move |node| {
        let reply = node.attempt(Ability::ClusterSlots, cmd("CLUSTER").arg("SLOTS"), deadline)?;
        // A node that may not tell still shows that this client is on the larger side.
        Ok(
            match reply
                .ok()
                .and_then(|it| parse_slots(&node.address, &it, None))
            {
                Some(Layout::Cluster { ranges, .. }) => ranges.iter().any(|(_, it)| *it == primary),
                _ => true,
            },
        )
    });
    let answers = iter::from_fn(|| channels::receive(&answers, deadline).ok());
    answers
        .flatten()
        .filter(|agrees| *agrees)
        .take(needed)
        .count()
        == needed
}

fn ask_sentinel(sentinel: &Server, master: &str, deadline: Instant) -> Result<Opinion> {
    let command = |what| cmd("SENTINEL").arg(what).arg(master).take();
    let primary = || match sentinel.ask(command("GET-MASTER-ADDR-BY-NAME"), deadline)? {
        Value::Nil => Err(Error::invalid(format!(
            "the sentinel {} knows no master {master:?}",
            sentinel.address
        ))),
        reply => from_redis_value_ref::<(String, u16)>(&reply).map_err(|_| unexpected(&reply)),
    };
    // An unknown master would look like a refusal of the command.
    if !sentinel
        .abilities()
        .is_known_to_work(Ability::SentinelEpoch)
    {
        primary()?;
    }
    // The epoch is read first, so the address is never older than the epoch that vouches for it.
    let state = sentinel.attempt(Ability::SentinelEpoch, &command("MASTER"), deadline)?;
    let state: HashMap<String, String> = state
        .ok()
        .and_then(|it| from_redis_value_ref(&it).ok())
        .unwrap_or_default();
    let number = |field| state.get(field)?.parse::<u64>().ok();
    let (host, port) = primary()?;
    Ok(Opinion {
        primary: Address::tcp(&host, port),
        epoch: number("config-epoch"),
        replicas: number("num-slaves").map(|count| count as u32),
        down_after: number("down-after-milliseconds").map(Duration::from_millis),
        is_failing_over: state
            .get("flags")
            .is_some_and(|it| it.contains("failover_in_progress")),
    })
}

/// The layout according to the first node to answer. Out-of-date news is corrected by MOVED.
pub(super) fn ask_nodes(
    nodes: Vec<Arc<Server>>,
    known_cluster: bool,
    deadline: Instant,
) -> Result<Layout> {
    let alone = nodes.len() == 1 && !known_cluster;
    first_success(&ask_each(nodes, move |node| {
        node.connections.greet(deadline)?;
        if alone && node.says_it_is_a_cluster() != Some(true) {
            return Ok(Layout::One(node.address.clone()));
        }
        let reply = match node.attempt(
            Ability::ClusterSlots,
            cmd("CLUSTER").arg("SLOTS"),
            deadline,
        )? {
            Ok(reply) => reply,
            // It may be a proxy before a cluster. If it is a node, its redirects lead to the others.
            Err(_) if alone => return Ok(Layout::One(node.address.clone())),
            Err(error) if known_cluster || error.kind() == ErrorKind::Denied => return Err(error),
            // Picking any one of several separate servers would break exclusion.
            Err(error) => {
                let advice =
                    "several nodes must be a cluster; for separate servers use redis-sharded://";
                return Err(error.within(ErrorKind::Invalid, advice));
            }
        };
        if reply.as_sequence().is_some_and(<[_]>::is_empty) {
            // A node that has left the cluster, or not joined yet, still answers.
            return Err(Error::unavailable(format!(
                "{} knows of no cluster slots",
                node.address
            )));
        }
        let node_timeout = (!known_cluster)
            .then(|| ask_node_timeout(node, deadline))
            .flatten();
        parse_slots(&node.address, &reply, node_timeout).ok_or_else(|| unexpected(&reply))
    }))
}

/// Most hosted services refuse CONFIG.
fn ask_node_timeout(node: &Server, deadline: Instant) -> Option<Duration> {
    let reply = node.ask(
        cmd("CONFIG").arg(("GET", "cluster-node-timeout")).take(),
        deadline,
    );
    let (_, millis): (String, u64) = from_redis_value_ref(&reply.ok()?).ok()?;
    Some(Duration::from_millis(millis))
}

fn parse_slots(asked: &Address, reply: &Value, node_timeout: Option<Duration>) -> Option<Layout> {
    let (mut ranges, mut nodes) = (Vec::new(), Vec::new());
    for range in reply.as_sequence()? {
        let [first, last, members @ ..] = range.as_sequence()? else {
            return None;
        };
        let slot = |value| {
            from_redis_value_ref::<usize>(value)
                .ok()
                .filter(|slot| *slot < SLOTS)
        };
        let address = |member: &Value| {
            let [host, port, ..] = member.as_sequence()? else {
                return None;
            };
            let host = from_redis_value_ref::<Option<String>>(host).ok()?;
            Some(asked.announced(&host.unwrap_or_default(), from_redis_value_ref(port).ok()?))
        };
        ranges.push((slot(first)?..=slot(last)?, address(members.first()?)?));
        nodes.extend(members.iter().filter_map(address));
    }
    Some(Layout::Cluster {
        ranges,
        nodes,
        node_timeout,
    })
}
