//! From a URL to a deployment. No message here repeats the URL, which may hold a password.

mod parameters;
mod spelling;

use percent_encoding::percent_decode_str;
use redis::{ConnectionAddr, IntoConnectionInfo};
use url::Url;

use self::parameters::{Parameters, Value, set, twice};
use self::spelling::{ESCAPING, Scheme, Spelling, malformed};
use super::address::{Address, parse_place};
use super::credentials::Credentials;
use crate::{Error, ErrorKind, Result};

pub(super) use parameters::TlsOptions;

/// A majority of fewer servers is all of them. Each has threads and connections of its own.
const MEMBERS: std::ops::RangeInclusive<usize> = 3..=15;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Topology {
    /// One server, or a cluster; the server says which.
    Direct,
    Sentinel {
        master: String,
    },
    Sharded,
    Quorum,
}

#[derive(Clone, Debug)]
pub(crate) struct Endpoint {
    pub(super) topology: Topology,
    /// Sorted, so that their order in the URL makes no difference.
    pub(super) nodes: Vec<Address>,
    pub(super) database: i64,
    pub(super) tls: bool,
    #[cfg_attr(not(feature = "tls"), allow(dead_code))]
    pub(super) tls_options: TlsOptions,
    pub(super) credentials: Option<Credentials>,
    pub(super) sentinel_credentials: Option<Credentials>,
}

impl Endpoint {
    pub(crate) fn parse(text: &str) -> Result<Self> {
        Spelling::read(text)
            .and_then(|spelling| Self::spelt(&spelling))
            .map_err(|error| spelling::slip(text).unwrap_or(error))
    }

    fn spelt(spelling: &Spelling) -> Result<Self> {
        let Spelling {
            scheme,
            login,
            hosts,
            tail,
            ..
        } = spelling;
        let default_port = if *scheme == Scheme::Sentinel {
            26379
        } else {
            6379
        };
        // No host has these, and what follows them may be a password.
        if hosts.contains(['=', '&', ';', '$']) {
            return Err(malformed(
                "parameters must follow a ?, and be joined with &",
            ));
        }
        let mut hosts = hosts.split(',');
        let first = hosts.next().unwrap_or_default();
        // TLS is this crate's job, so `redis` is shown the plain scheme.
        let mut url = parse_url(&match scheme {
            Scheme::Unix => format!("unix://{}{tail}", spelling.hosts),
            _ => format!("redis://{first}{tail}"),
        })?;
        if *scheme != Scheme::Unix && url.path().contains('@') {
            return Err(malformed(ESCAPING));
        }
        let mut given = Parameters::read(&url, *scheme)?;
        url.set_query(None);

        let port = url.port().unwrap_or(default_port);
        let path_has_database = *scheme != Scheme::Unix && !url.path().trim_matches('/').is_empty();
        let info = url
            .into_connection_info()
            .map_err(|cause| Error::caused(ErrorKind::Invalid, "the URL is malformed", cause))?;
        let mut nodes = vec![match info.addr() {
            ConnectionAddr::Tcp(host, _) if !host.is_empty() => Address::tcp(host, port),
            ConnectionAddr::Unix(path) => Address::Unix(path.clone()),
            _ => return Err(malformed("it names no host")),
        }];
        for node in hosts.chain(given.nodes.iter().flat_map(|list| list.split(','))) {
            nodes.push(parse_node(node, default_port)?);
        }
        nodes.sort();
        nodes.dedup();

        if path_has_database {
            set(
                &mut given.database,
                info.redis_settings().db(),
                "the database",
            )?;
        }
        let database = given.database.unwrap_or(0);
        if database < 0 {
            return Err(malformed("the database number is negative"));
        }

        let tls = uses_tls(spelling, &given)?;
        let topology = match (scheme, given.master) {
            (_, Some(master)) if !master.is_empty() => Topology::Sentinel { master },
            (Scheme::Sentinel, _) | (_, Some(_)) => {
                return Err(malformed("a sentinel URL needs ?master=NAME"));
            }
            (Scheme::Sharded, _) => Topology::Sharded,
            (Scheme::Quorum, _) if !MEMBERS.contains(&nodes.len()) => {
                return Err(Error::invalid(format!(
                    "a quorum needs from {} to {} different servers, and the URL names {}",
                    MEMBERS.start(),
                    MEMBERS.end(),
                    nodes.len()
                )));
            }
            (Scheme::Quorum, _) => Topology::Quorum,
            _ => Topology::Direct,
        };
        let (data_login, sentinel_login) = match (scheme, &topology) {
            // This is go-redis's form, in which the login before the host is the sentinels'.
            (Scheme::Direct, Topology::Sentinel { .. }) => ("", login.as_str()),
            // Before a socket's path, a login counts only with no host after it.
            (Scheme::Unix, _) if !first.is_empty() => ("", ""),
            _ => (login.as_str(), ""),
        };
        Ok(Self {
            topology,
            nodes,
            database,
            tls,
            tls_options: given.tls_options,
            credentials: credentials(data_login, given.user, given.password)?,
            sentinel_credentials: credentials(
                sentinel_login,
                given.sentinel_user,
                given.sentinel_password,
            )?,
        })
    }

    /// An endpoint for each member, if it is a quorum.
    pub(crate) fn members(&self) -> Option<impl Iterator<Item = Self>> {
        let member = |node: &Address| Self {
            nodes: vec![node.clone()],
            ..self.clone()
        };
        (self.topology == Topology::Quorum).then(|| self.nodes.iter().map(member))
    }

    /// Equal for two clients exactly when they were configured with the same store.
    pub(crate) fn identity(&self) -> String {
        format!("{:?} {:?} {}", self.topology, self.nodes, self.database)
    }
}

fn parse_url(text: &str) -> Result<Url> {
    Url::parse(text).map_err(|cause| malformed(&format!("{cause}; {ESCAPING}")))
}

fn uses_tls(spelling: &Spelling, given: &Parameters) -> Result<bool> {
    let tls = given.tls.unwrap_or(spelling.tls);
    let has_options = given.tls_options != TlsOptions::default();
    if spelling.scheme == Scheme::Unix && (tls || has_options) {
        Err(malformed("a Unix socket has no TLS"))
    } else if spelling.tls && !tls {
        Err(twice("TLS"))
    } else if has_options && !tls {
        Err(malformed(
            "it has TLS settings and no TLS; start it with rediss://, or remove them",
        ))
    } else {
        Ok(tls)
    }
}

/// Joins the `login` before the host with the query's user and password.
fn credentials(
    login: &str,
    mut user: Option<String>,
    password: Option<Value>,
) -> Result<Option<Credentials>> {
    let url = parse_url(&format!("redis://{login}host"))?;
    let decode = |text| {
        let decoded = percent_decode_str(text).decode_utf8();
        decoded.map_err(|_| malformed("the user or the password is not UTF-8"))
    };
    let name = decode(url.username())?;
    let is_lone_word = !name.is_empty() && !login.contains(':') && user.is_none();
    if !name.is_empty() {
        set(&mut user, name.to_string(), "the user")?;
    }
    let with = |password: &str| Credentials::from_parts(user.as_deref(), password);
    Ok(match (url.password().map(decode).transpose()?, password) {
        (Some(first), Some(second)) if first != second.decoded && first != second.with_plus => {
            return Err(twice("the password"));
        }
        (Some(password), _) => Some(with(&password)),
        (None, Some(value)) if value.decoded == value.with_plus => Some(with(&value.decoded)),
        (None, Some(value)) => Some(with(&value.decoded).or_else(with(&value.with_plus))),
        // To most clients a lone word is a user. To Lettuce it is a password, and that reading goes
        // first, since a server logs the name of a user that it refuses.
        (None, None) if is_lone_word => Some(Credentials::password(name).or_else(with(""))),
        (None, None) => user.is_some().then(|| with("")),
    })
}

fn parse_node(node: &str, default_port: u16) -> Result<Address> {
    parse_place(node)
        .map(|(host, port)| Address::tcp(&host, port.unwrap_or(default_port)))
        .ok_or_else(|| malformed("each node must be one HOST or HOST:PORT"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn nodes(url: &str) -> Vec<String> {
        let endpoint = Endpoint::parse(url).unwrap();
        endpoint.nodes.iter().map(Address::to_string).collect()
    }

    #[test]
    fn spellings_of_one_endpoint_are_one_store() {
        let identity = |url| Endpoint::parse(url).unwrap().identity();
        for url in [
            " REDIS://Cache:6379/0\n",
            "valkey://u:p@cache/",
            "rediss://cache",
        ] {
            assert_eq!(identity(url), identity("redis://cache"), "{url}");
        }
        assert_ne!(identity("redis://cache/1"), identity("redis://cache"));
        assert_eq!(
            identity("redis-sharded://a?node=b"),
            identity("redis-sharded://b?node=a")
        );
    }

    #[test]
    fn ports_default_by_scheme() {
        assert_eq!(
            nodes("redis://[::1]?node=[::2]:7"),
            ["[::1]:6379", "[::2]:7"]
        );
        assert_eq!(
            nodes("redis-sentinel://a?master=m&node=b"),
            ["a:26379", "b:26379"]
        );
        assert_eq!(nodes("redis-sentinel://a:6379?master=m"), ["a:6379"]);
    }

    #[test]
    fn passwords_are_percent_decoded() {
        let endpoint = Endpoint::parse("redis://app:a%40b%2F@cache").unwrap();
        let credentials = endpoint.credentials.unwrap();
        assert_eq!(credentials.user.as_deref(), Some("app"));
        assert_eq!(credentials.password, "a@b/");
    }

    #[test]
    fn loose_spellings_mean_the_clean_one() {
        let meaning = |url| {
            let endpoint = Endpoint::parse(url).unwrap_or_else(|error| panic!("{url}: {error}"));
            let login = endpoint
                .credentials
                .clone()
                .map(|login| (login.user, login.password));
            (endpoint.identity(), endpoint.tls, login)
        };
        for (loose, clean) in [
            ("'redis://a/1'", "redis://a/1"),
            ("redis:6379", "redis://redis"),
            ("redis://:6379", "redis://localhost"),
            (":7", "redis://localhost:7"),
            ("redis://u:p@:7/2", "redis://u:p@localhost:7/2"),
            ("rediss:///2", "rediss://localhost/2"),
            ("redis://a?user=&pass=", "redis://a"),
            (
                "a:1,name=web,user=,sslHost=,channelPrefix=app,tiebreaker=,$INFO=,version=6.0",
                "redis://a:1",
            ),
            (
                "a:1,ssl=true,sslProtocols=Tls12|Tls13,checkCertificateRevocation=false",
                "rediss://a:1",
            ),
            ("//a:1/2", "redis://a:1/2"),
            ("[::1]:7", "redis://[::1]:7"),
            ("a:1, b:2", "redis://a:1?node=b:2"),
            (
                "redis://u:p,q@a:1,[::1]/3",
                "redis://u:p%2Cq@a:1/3?node=[::1]",
            ),
            ("redis://a?addr=b:2&addr=c:3", "redis://a?node=b:2,c:3"),
            ("redis://a?db=&password=&", "redis://a"),
            ("redis://a/2?DB=2", "redis://a/2"),
            ("redis://a?ssl=True", "rediss://a"),
            ("redis+ssl://a", "rediss://a"),
            (
                "a:6380,password=p+/&%41=,ssl=True,abortConnect=False,",
                "rediss://:p+%2F&%2541=@a:6380",
            ),
            (
                "redis-sentinel://a,b/1#m",
                "redis-sentinel://a/1?master=m&node=b",
            ),
            (
                "redis://a?master_name=m",
                "redis-sentinel://a:6379?master=m",
            ),
            ("redis-sharded://a,b?db=1", "redis-sharded://b/1?node=a"),
            ("unix:/s?user=u&pass=p", "unix://u:p@/s"),
            ("unix://localhost/s", "unix:///s"),
            ("redis://:a@b${c}@h", "redis://:a%40b%24%7Bc%7D@h"),
        ] {
            assert_eq!(meaning(loose), meaning(clean), "{loose}");
        }
    }

    #[test]
    fn other_clients_tuning_is_ignored() {
        let names = "socket_connect_timeout socket_keepalive retry_on_error max_connections \
                     health_check_interval encoding_errors max_retries min_retry_backoff pool_fifo \
                     min_idle_conns conn_max_lifetime read_buffer_size route_by_latency read_only \
                     maxRetriesPerRequest enableOfflineQueue enableAutoPipelining libraryName";
        for name in names.split(' ') {
            assert_eq!(nodes(&format!("redis://a?{name}=1")), ["a:6379"]);
        }
    }

    #[test]
    fn debug_hides_every_password() {
        let url = "redis-sentinel://hunter2@a?master=m&sentinel_password=hunter2+";
        assert!(!format!("{:?}", Endpoint::parse(url).unwrap()).contains("hunter2"));
    }
}
