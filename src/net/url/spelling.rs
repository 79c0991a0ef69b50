//! From what a person typed to a URL with a scheme.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use crate::{Error, Result};

pub(super) const ESCAPING: &str = "if a password has characters such as / ? # or &, percent-encode them or \
                        pass it to ClientBuilder::credentials";

pub(super) fn malformed(why: &str) -> Error {
    Error::invalid(format!("the URL is malformed: {why}"))
}

const LONGEST: usize = 64 << 10;
const QUOTES: [char; 2] = ['"', '\''];
const SCHEMES: &str = "it must start with redis://, rediss://, redis-sentinel://, rediss-sentinel://, \
                       redis-sharded://, rediss-sharded://, redis-quorum://, rediss-quorum:// \
                       or unix://";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Scheme {
    Direct,
    Sentinel,
    Sharded,
    Quorum,
    Unix,
}

impl Scheme {
    /// The scheme, and whether it asks for TLS.
    fn named(name: &str) -> Option<(Self, bool)> {
        let name = name.to_ascii_lowercase();
        let (base, variant) = name.split_once('-').unwrap_or((&name, ""));
        let scheme = match (base, variant) {
            ("unix" | "redis+unix" | "valkey+unix" | "redis+socket", "") | ("redis", "socket") => {
                Self::Unix
            }
            ("redis" | "rediss" | "valkey" | "valkeys" | "redis+ssl", _) => match variant {
                "" => Self::Direct,
                "sentinel" => Self::Sentinel,
                "sharded" => Self::Sharded,
                "quorum" => Self::Quorum,
                _ => return None,
            },
            _ => return None,
        };
        Some((scheme, matches!(base, "rediss" | "valkeys" | "redis+ssl")))
    }
}

/// A URL, cut where `url` cannot parse it whole: that takes one host, and no login without a host.
pub(super) struct Spelling {
    pub(super) scheme: Scheme,
    pub(super) tls: bool,
    /// `user:password@`, or empty.
    pub(super) login: String,
    /// With commas between them.
    pub(super) hosts: String,
    /// The path, the query and the fragment.
    pub(super) tail: String,
}

impl Spelling {
    pub(super) fn read(text: &str) -> Result<Self> {
        if text.len() > LONGEST {
            let length = text.len();
            return Err(Error::invalid(format!(
                "the URL is {length} bytes, and the limit is 64 KiB"
            )));
        }
        // The URL standard skips these wherever they stand.
        let text = text.trim().replace(['\t', '\n', '\r'], "");
        let text = unquote(&text)?;
        let named = text
            .split_once(':')
            .and_then(|(name, rest)| Some((Scheme::named(name)?, rest)));
        match named {
            Some(((scheme, tls), rest)) if rest.starts_with("//") => {
                Ok(Self::cut(scheme, tls, &rest[2..]))
            }
            Some(((Scheme::Unix, _), path)) if path.starts_with('/') => {
                Ok(Self::cut(Scheme::Unix, false, path))
            }
            _ if text.starts_with('/') && !text.starts_with("//") => {
                Ok(Self::cut(Scheme::Unix, false, text))
            }
            _ => Self::without_scheme(text),
        }
    }

    fn cut(scheme: Scheme, tls: bool, text: &str) -> Self {
        let (authority, tail) = text.split_at(text.find(['/', '?', '#']).unwrap_or(text.len()));
        let (login, hosts) = authority.split_at(authority.rfind('@').map_or(0, |at| at + 1));
        // To other clients, a port or a database with no host is on this machine.
        let lacks_host = hosts.starts_with(':') && !hosts.contains(',')
            || hosts.is_empty() && tail.starts_with('/') && tail.len() > 1;
        let host = match scheme != Scheme::Unix && lacks_host {
            true => "localhost",
            false => "",
        };
        Self {
            scheme,
            tls,
            login: login.into(),
            hosts: [host, hosts].concat(),
            tail: tail.into(),
        }
    }

    /// `host:port`, with what may surround it in a URL or in a connection string. Without the port,
    /// a password in the wrong variable would be looked up as a host, and shown.
    fn without_scheme(text: &str) -> Result<Self> {
        let (hosts, options): (Vec<_>, Vec<_>) = text
            .split(',')
            .map(str::trim)
            .partition(|part| !part.contains('='));
        let first = text.split(',').next().unwrap_or_default().trim();
        let spelling = if has_port(first) && !options.is_empty() {
            // A host that follows an option may be the rest of a password.
            let mut tail = text.split(',').skip_while(|part| !part.contains('='));
            if tail.any(|part| !part.contains('=') && !part.trim().is_empty()) {
                return Err(malformed(
                    "put hosts before options; a password with a comma needs a redis:// URL",
                ));
            }
            let hosts: Vec<_> = hosts.into_iter().filter(|host| !host.is_empty()).collect();
            let mut spelling = Self::cut(Scheme::Direct, false, "");
            spelling.hosts = hosts.join(",");
            spelling.tail = as_query(&options);
            spelling
        } else {
            Self::cut(
                Scheme::Direct,
                false,
                text.strip_prefix("//").unwrap_or(text),
            )
        };
        if spelling.hosts.split(',').all(has_port) {
            Ok(spelling)
        } else {
            Err(malformed(SCHEMES))
        }
    }
}

/// A better reason for a refusal, if the text shows a common slip.
pub(super) fn slip(text: &str) -> Option<Error> {
    if text.len() > LONGEST {
        return None;
    }
    let before_scheme = text
        .split_once("://")
        .map_or("", |(before, _)| before.trim());
    let why = if text.contains("${") || text.contains("$(") || text.trim_start().starts_with('$') {
        "it seems to hold a variable that was not expanded"
    } else if before_scheme.contains(['=', ' ']) {
        "give only the URL, with no name or command before it"
    } else if text
        .split([',', ';', ' '])
        .filter(|part| part.starts_with("redis") && part.contains("://"))
        .count()
        > 1
    {
        "write one URL for all hosts, such as redis://a:6379,b:6379"
    } else {
        return None;
    };
    Some(malformed(why))
}

fn unquote(text: &str) -> Result<&str> {
    match text.chars().next().filter(|first| QUOTES.contains(first)) {
        None => Ok(text),
        Some(quote) => (text[1..].strip_suffix(quote).map(str::trim))
            .ok_or_else(|| malformed("its opening quote is not closed")),
    }
}

fn has_port(host: &str) -> bool {
    host.rsplit_once(':').is_some_and(|(name, port)| {
        !name.is_empty() && !name.contains(['@', '/']) && port.parse::<u16>().is_ok()
    })
}

/// A connection string escapes nothing.
fn as_query(options: &[&str]) -> String {
    let escape = |text: &str| utf8_percent_encode(text.trim(), NON_ALPHANUMERIC).to_string();
    let pairs: Vec<_> = (options.iter().filter_map(|option| option.split_once('=')))
        .filter(|(name, value)| !is_idle(name, value))
        .map(|(name, value)| format!("{}={}", escape(name), escape(value)))
        .collect();
    format!("?{}", pairs.join("&"))
}

/// Whether an option of StackExchange.Redis asks nothing of this client. In a URL, `name` may be a
/// Sentinel master's, but here it is the client's own.
fn is_idle(name: &str, value: &str) -> bool {
    match name.trim().to_ascii_lowercase().as_str() {
        "name" => true,
        "servicename" | "sslhost" | "sslprotocols" | "tunnel" => value.trim().is_empty(),
        // This tells that client not to use a command.
        other => other.starts_with('$') && value.trim().is_empty(),
    }
}
