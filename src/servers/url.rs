//! From a URL to a deployment. No message here repeats the URL, which may hold a password.

use redis::{ConnectionAddr, IntoConnectionInfo};
use url::Url;

use super::address::Address;
use super::credentials::Credentials;
use crate::{Error, ErrorKind, Result};

const SCHEMES: &str = "it must start with redis://, rediss://, redis-sentinel://, rediss-sentinel://, \
                       redis-sharded://, rediss-sharded:// or unix://";
const ESCAPING: &str = "if a password has characters such as / ? # or &, percent-encode them or \
                        pass it to ClientBuilder::credentials";

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Topology {
    /// One server, or a cluster; the server says which.
    Direct,
    Sentinel {
        master: String,
    },
    Sharded,
}

#[derive(Debug)]
pub(crate) struct Endpoint {
    pub(super) topology: Topology,
    /// Sorted, so that their order in the URL makes no difference.
    pub(super) nodes: Vec<Address>,
    pub(super) database: i64,
    pub(super) tls: bool,
    pub(super) credentials: Option<Credentials>,
    pub(super) sentinel_credentials: Option<Credentials>,
}

impl Endpoint {
    pub(crate) fn parse(text: &str) -> Result<Self> {
        let text = text.trim();
        let (scheme, rest) = text.split_once(':').ok_or_else(|| malformed(SCHEMES))?;
        let scheme = scheme.to_ascii_lowercase();
        let (base, variant) = scheme.split_once('-').unwrap_or((&scheme, ""));
        let unix = matches!(base, "unix" | "redis+unix" | "valkey+unix");
        let tls = matches!(base, "rediss" | "valkeys");
        let known: &[&str] = match (base, variant) {
            (_, "") if unix => &["db", "user", "pass"],
            ("redis" | "rediss" | "valkey" | "valkeys", "" | "sharded") => &["node"],
            ("redis" | "rediss" | "valkey" | "valkeys", "sentinel") => {
                &["node", "master", "sentinel_user", "sentinel_password"]
            }
            _ => return Err(malformed(SCHEMES)),
        };

        // TLS is this crate's job, so `redis` is shown the plain scheme.
        let url = Url::parse(&format!("{}:{rest}", if unix { "unix" } else { "redis" }))
            .map_err(|cause| malformed(&format!("{cause}; {ESCAPING}")))?;
        if url.fragment().is_some() || (!unix && url.path().contains('@')) {
            return Err(malformed(ESCAPING));
        }
        let parameters: Vec<(String, String)> = url.query_pairs().into_owned().collect();
        check_parameters(&parameters, known)?;
        let parameter = |wanted: &str| {
            let found = parameters.iter().find(|(name, _)| name == wanted);
            found.map(|(_, value)| value.as_str())
        };

        let port = url.port().unwrap_or(default_port(variant));
        let info = url
            .into_connection_info()
            .map_err(|cause| Error::caused(ErrorKind::Invalid, "the URL is malformed", cause))?;
        let mut nodes = vec![match info.addr() {
            ConnectionAddr::Tcp(host, _) if host.is_empty() => {
                return Err(malformed("it names no host"));
            }
            ConnectionAddr::Tcp(host, _) => Address::tcp(host, port),
            ConnectionAddr::Unix(path) => Address::Unix(path.clone()),
            _ => return Err(malformed(SCHEMES)),
        }];
        for (_, node) in parameters.iter().filter(|(name, _)| name == "node") {
            nodes.push(parse_node(node, default_port(variant))?);
        }
        nodes.sort();
        nodes.dedup();

        let topology = match (variant, parameter("master")) {
            ("sentinel", Some(master)) if !master.is_empty() => Topology::Sentinel {
                master: master.into(),
            },
            ("sentinel", _) => return Err(malformed("a sentinel URL needs ?master=NAME")),
            ("sharded", _) => Topology::Sharded,
            _ => Topology::Direct,
        };
        let settings = info.redis_settings();
        if settings.db() < 0 {
            return Err(malformed("the database number is negative"));
        }
        Ok(Self {
            topology,
            nodes,
            database: settings.db(),
            tls,
            credentials: Credentials::from_parts(settings.username(), settings.password()),
            sentinel_credentials: Credentials::from_parts(
                parameter("sentinel_user"),
                parameter("sentinel_password"),
            ),
        })
    }

    /// Equal for two clients exactly when they were configured with the same store.
    pub(crate) fn identity(&self) -> String {
        format!("{:?} {:?} {}", self.topology, self.nodes, self.database)
    }
}

fn malformed(why: &str) -> Error {
    Error::invalid(format!("the URL is malformed: {why}"))
}

fn default_port(variant: &str) -> u16 {
    if variant == "sentinel" { 26379 } else { 6379 }
}

fn check_parameters(parameters: &[(String, String)], known: &[&str]) -> Result<()> {
    let may_be_secret = parameters.iter().any(|(name, value)| {
        matches!(name.as_str(), "pass" | "sentinel_password")
            || name.contains('@')
            || value.contains('@')
    });
    let mut seen = Vec::new();
    for (name, _) in parameters {
        if !known.contains(&name.as_str()) {
            let known = known.join(", ");
            // An unescaped password spills into what look like parameter names.
            return Err(Error::invalid(if may_be_secret {
                format!("the URL has an unknown parameter (known: {known}); {ESCAPING}")
            } else {
                format!("the URL has an unknown parameter {name:?} (known: {known})")
            }));
        }
        if seen.contains(&name) {
            return Err(malformed(&format!("it gives {name} twice")));
        }
        seen.extend((name != "node").then_some(name));
    }
    Ok(())
}

fn parse_node(node: &str, default_port: u16) -> Result<Address> {
    Url::parse(&format!("redis://{}", node.trim()))
        .ok()
        .filter(|url| !node.contains(['@', '/', '?', '#', ',']) && url.has_host())
        .and_then(|url| {
            Some(Address::tcp(
                url.host_str()?,
                url.port().unwrap_or(default_port),
            ))
        })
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
}
