//! Opening a connection: socket, TLS, credentials, database, and a look at the server.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::RwLock;
use redis::{Cmd, InfoDict, ServerError, Value, cmd};

use super::abilities::{Abilities, Ability};
use super::address::{Address, AddressMap};
use super::connection::Connection;
use super::continuity::clock::Step;
use super::continuity::facts::Facts;
use super::continuity::gate::Admission;
use super::continuity::history::{History, Known};
use super::continuity::life::Life;
use super::credentials::CredentialSource;
use super::failure;
use super::health::Health;
use super::socket::Socket;
use crate::base::error::{Obstacle, printable, shorten};
use crate::rt::Runtime;
use crate::rt::clock::Moment;
use crate::{Error, ErrorKind, Result};

/// What the server at the other end must be.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    /// One server, or a node of a cluster.
    Data,
    Shard,
    /// Named by a sentinel, which may be out of date.
    Primary,
    Sentinel,
}

/// What all of a client's connections to servers of one role have in common.
pub(super) struct Dialer {
    pub(super) role: Role,
    pub(super) database: i64,
    pub(super) credentials: Option<CredentialSource>,
    pub(super) addresses: AddressMap,
    #[cfg(feature = "tls")]
    pub(super) tls: Option<super::tls::TlsClient>,
    pub(super) runtime: Arc<Runtime>,
    pub(super) history: Arc<History>,
}

/// One server, and what its connections have learnt about it.
pub(super) struct Peer {
    pub(super) dialer: Arc<Dialer>,
    pub(super) address: Address,
    pub(super) abilities: Abilities,
    pub(super) health: Health,
    /// Unset until a reply to INFO has been read.
    pub(super) says_it_is_a_cluster: OnceLock<bool>,
    known: RwLock<Known>,
    was_primary: AtomicBool,
}

impl Peer {
    pub(super) fn new(address: &Address, dialer: &Arc<Dialer>) -> Arc<Self> {
        Arc::new(Self {
            dialer: Arc::clone(dialer),
            address: address.clone(),
            abilities: Abilities::new(address, &dialer.runtime.reporter),
            health: Health::default(),
            says_it_is_a_cluster: OnceLock::new(),
            known: RwLock::default(),
            was_primary: AtomicBool::new(false),
        })
    }

    pub(super) fn known(&self) -> Known {
        self.known.read().clone()
    }

    pub(super) fn life(&self) -> Option<Arc<Life>> {
        self.known().life()
    }

    /// Whether a grant of this lease may be sent now. Ask only once a connection has been taken, as
    /// opening one is what shows a restart.
    pub(super) fn admits(&self, lease: Duration, accepts_eviction: bool) -> bool {
        match &*self.known.read() {
            Known::Primary(life) => {
                life.admission(lease) == Admission::Open
                    && (accepts_eviction || life.unsafe_policy().is_none())
            }
            Known::Nothing | Known::Unreadable => true,
            Known::Replica => false,
        }
    }

    /// Takes in the reply to an INFO that was `sent` then.
    pub(super) fn observe(&self, info: &InfoDict, sent: Moment) {
        let news =
            (self.dialer.history).observe(&self.address, &self.known, Facts::read(info, sent));
        if news.is_some() {
            // An older connection may still lead to the old primary.
            self.health.distrust_all_connections();
        }
        self.announce(news);
    }

    pub(super) fn note_answer(&self, sent: Moment) {
        if let Known::Primary(life) = &*self.known.read() {
            life.note_answer(sent);
        }
    }

    pub(super) fn note_step(&self, life: &Arc<Life>, step: Step) {
        self.announce((self.dialer.history).step(&self.address, &self.known, life, step));
    }

    pub(super) fn note_unreadable(&self) {
        *self.known.write() = Known::Unreadable;
    }

    fn announce(&self, news: Option<&str>) {
        if let Some(news) = news {
            let message = format_args!(
                "{} {news}, so holders will reclaim any locks that it lacks",
                self.address
            );
            self.dialer.runtime.reporter.warn(message);
        }
    }

    /// This can outlast `deadline`, in a name look-up or the user's credentials callback.
    pub(super) fn open(&self, deadline: Instant) -> Result<Connection> {
        let mut connection = self.connect(deadline)?;
        if self.dialer.role != Role::Sentinel {
            (self.examine(&mut connection, deadline)).inspect_err(|it| self.note(it, deadline))?;
        }
        Ok(connection)
    }

    /// Paces the connections after one that the server turned away.
    fn note(&self, error: &Error, deadline: Instant) {
        if Instant::now() < deadline {
            self.health.pace.turned_away(error);
        }
    }

    fn connect(&self, deadline: Instant) -> Result<Connection> {
        // This comes first, so that a callback that hangs holds no connection.
        let source = self.dialer.credentials.as_ref();
        let credentials = source.map(|source| source(&self.address.to_string()));
        // The callback's error may quote a secret, so it stays out of the message.
        let credentials = (credentials.transpose()).map_err(|cause| {
            Error::unavailable("the credentials callback failed").with_source(cause)
        })?;
        let reachable = self.dialer.addresses.reachable(&self.address);
        let socket = Socket::connect(&reachable, deadline).map_err(|cause| {
            let context = match &self.address {
                announced if *announced == reachable => format!("cannot connect to {reachable}"),
                announced => {
                    format!("cannot connect to {reachable}, which {announced} is mapped to")
                }
            };
            Error::caused(ErrorKind::Unavailable, context, cause)
        })?;
        let mut connection = Connection::new(socket);
        let handshake = || {
            #[cfg(feature = "tls")]
            if let Some(tls) = &self.dialer.tls {
                connection.tls = Some(tls.session(&reachable)?);
                // Sending nothing completes the handshake.
                (connection.send(&[], super::ReplySize::Small, deadline))
                    .map_err(|error| failure::broken(&self.address, error))?;
            }
            let mut ask = |what, command: &Cmd| {
                connection.ask(command, deadline).map_err(|error| {
                    let error = failure::broken(&self.address, error);
                    let kind = error.kind();
                    error.within(kind, &format!("{what} failed"))
                })
            };
            if let Some(credentials) = credentials
                && let Value::ServerError(error) = credentials.log_in(|it| ask("AUTH", it))?
            {
                return Err(self.login_failure(&error));
            }
            if self.dialer.role != Role::Sentinel && self.dialer.database != 0 {
                self.select(|command| ask("SELECT", command))?;
            }
            Ok(connection)
        };
        handshake().inspect_err(|error| self.note(error, deadline))
    }

    /// A server's reply to AUTH can quote the password, so none of its text is kept.
    fn login_failure(&self, error: &ServerError) -> Error {
        let (address, words) = (
            &self.address,
            error.details().unwrap_or_default().to_lowercase(),
        );
        if words.starts_with("unknown command") {
            let message = format!("{address} has no AUTH, so it cannot be given credentials");
            return Error::new(ErrorKind::Unsupported, message);
        }
        if !failure::blames_login(error) {
            return Error::unavailable(if words.starts_with("max number of clients") {
                format!("{address} has reached its limit of clients")
            } else {
                format!(
                    "{address} failed to log the client in; if it has no users, give only a password"
                )
            });
        }
        let why = if words.contains("without any password") || words.contains("no password") {
            "it has no password set"
        } else {
            "wrong user or password"
        };
        let message = format!("{address} refused the credentials: {why}");
        Error::new(ErrorKind::Denied, message)
    }

    /// What else the server accepts shows whether the number, the command or the moment is at fault.
    fn select(&self, mut ask: impl FnMut(&Cmd) -> Result<Value>) -> Result<()> {
        let database = self.dialer.database;
        let mut send = |command: &Cmd| {
            Result::Ok(match ask(command)? {
                Value::ServerError(error) => Err(failure::refused(&self.address, error)),
                _ => Ok(()),
            })
        };
        let error = match send(cmd("SELECT").arg(database))? {
            Err(error) if failure::unexplained(&error).is_some() => error,
            outcome => return outcome,
        };
        let controls = [send(cmd("SELECT").arg(0)), send(&cmd("PING"))];
        let (kind, context) = match controls {
            [Ok(Ok(())), _] => (
                ErrorKind::Invalid,
                format!("there is no database {database}"),
            ),
            [_, Ok(Ok(()))] => (
                ErrorKind::Unsupported,
                "SELECT cannot be used, so use database 0".into(),
            ),
            _ => return Err(error),
        };
        send(cmd("SELECT").arg(database))?.map_err(|error| error.within(kind, &context))
    }

    fn examine(&self, connection: &mut Connection, deadline: Instant) -> Result<()> {
        let (address, reconnect) = (&self.address, || self.connect(deadline));
        // No connection outlives its server's process, so INFO notices a restart before any request is sent.
        // Where it has worked, a hang-up must not pass for a refusal, which would turn that off.
        let (sent, mut answer) = (Moment::now(), None);
        if self.abilities.is_known_to_work(Ability::Info) {
            let reply = (connection.ask(&cmd("INFO"), deadline))
                .map_err(|it| failure::broken(address, it))?;
            answer = Some(reply).filter(|it| !matches!(it, Value::ServerError(_)));
        }
        let mut attempt = |ability: Ability| {
            let command = cmd(ability.command());
            (self.abilities).attempt(ability, &[&command], connection, &reconnect, deadline)
        };
        let answer =
            answer.map_or_else(|| attempt(Ability::Info).map(Result::ok), |it| Ok(Some(it)))?;
        let info = answer.and_then(|it| redis::from_redis_value_ref(&it).ok());
        if let Some(info) = &info {
            self.read_mode(info)?;
            self.observe(info, sent);
            self.refuse_replica(info)?;
        } else {
            self.note_unreadable();
        }
        let is_demoted = match info.and_then(|info| info.get::<String>("role")) {
            _ if self.dialer.role != Role::Primary => false,
            Some(role) => role != "master",
            None => {
                matches!(attempt(Ability::Role)?, Ok(Value::Array(role)) if role.first() != Some(&Value::BulkString(b"master".into())))
            }
        };
        if is_demoted {
            let error = Error::unavailable(format!("{address} is not a primary now"));
            return Err(error.due_to(Obstacle::ReadOnly));
        }
        Ok(())
    }

    /// A replica that takes writes would grant a lock that its primary has granted too (invariant 1).
    /// That of a cluster only redirects, and one that a sentinel names is out of date.
    fn refuse_replica(&self, info: &InfoDict) -> Result<()> {
        let (address, field) = (&self.address, |name| info.get::<String>(name));
        if self.dialer.role == Role::Primary || self.says_it_is_a_cluster.get() == Some(&true) {
            return Ok(());
        }
        if !matches!(field("role").as_deref(), Some("slave" | "replica")) {
            self.was_primary.store(true, Relaxed);
            return Ok(());
        }
        // After a failover, the same name may soon lead to the new primary.
        if self.was_primary.load(Relaxed) {
            let error = Error::unavailable(format!("{address} has become a replica"));
            return Err(error.due_to(Obstacle::ReadOnly));
        }
        let primary = (field("master_host").zip(field("master_port"))).map(|(host, port)| {
            format!(
                " of {}",
                printable(&shorten(&format!("{host}:{port}"), 300))
            )
        });
        Err(Error::invalid(format!(
            "{address} is a replica{}, and its locks would exclude nobody; connect to the primary",
            primary.unwrap_or_default()
        ))
        .due_to(Obstacle::ReadOnly))
    }

    fn read_mode(&self, info: &InfoDict) -> Result<()> {
        let address = &self.address;
        let field = |name| info.get::<String>(name).unwrap_or_default();
        if field("redis_mode") == "sentinel" || field("server_mode") == "sentinel" {
            return Err(Error::invalid(format!(
                "{address} is a sentinel; use redis-sentinel://HOST:PORT?master=NAME"
            )));
        }
        if self.dialer.role == Role::Shard && field("cluster_enabled") == "1" {
            return Err(failure::cluster_node());
        }
        let _ = self
            .says_it_is_a_cluster
            .set(field("cluster_enabled") == "1");
        Ok(())
    }
}
