//! Where a server listens.

use std::collections::HashMap;
use std::fmt;
use std::path::PathBuf;

use url::Url;

use crate::{Error, Result};

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Address {
    Tcp { host: String, port: u16 },
    Unix(PathBuf),
}

impl Address {
    pub(super) fn tcp(host: &str, port: u16) -> Self {
        let host = host.trim_matches(['[', ']']).to_ascii_lowercase();
        Self::Tcp { host, port }
    }

    /// An address that this server gave. An empty host means its own, which is also the best guess
    /// for the `?` of a node that has none to announce.
    pub(super) fn announced(&self, host: &str, port: u16) -> Self {
        match self {
            Self::Tcp { host: own, .. } if matches!(host, "" | "?") => Self::tcp(own, port),
            _ => Self::tcp(host, port),
        }
    }
}

/// Shards are placed by this text, so it is part of the stored format.
impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp { host, port } if host.contains(':') => write!(f, "[{host}]:{port}"),
            Self::Tcp { host, port } => write!(f, "{host}:{port}"),
            Self::Unix(path) => write!(f, "{}", path.display()),
        }
    }
}

/// A host, and a port unless any is meant.
type Place = (String, Option<u16>);

/// Reads `HOST` or `HOST:PORT`.
pub(super) fn parse_place(text: &str) -> Option<Place> {
    let url = Url::parse(&format!("redis://{}", text.trim())).ok();
    let url = url.filter(|_| !text.contains(['@', '/', '?', '#', ',']))?;
    let host = url.host_str()?.trim_matches(['[', ']']);
    Some((host.to_ascii_lowercase(), url.port()))
}

/// From the addresses that servers announce to those at which this client can reach them.
#[derive(Clone, Default)]
pub(super) struct AddressMap(HashMap<Place, Place>);

impl AddressMap {
    pub(super) fn parse(pairs: &[(String, String)]) -> Result<Self> {
        // The text is not shown, as it may be a URL with a password.
        let place = |text: &str| {
            let malformed =
                || Error::invalid("each address in the address map must be HOST or HOST:PORT");
            parse_place(text).ok_or_else(malformed)
        };
        let mut map = HashMap::new();
        for (announced, reachable) in pairs {
            let (from, to) = (place(announced)?, place(reachable)?);
            if map
                .insert(from, to.clone())
                .is_some_and(|other| other != to)
            {
                let message = format!("the address map sends {announced:?} to two places");
                return Err(Error::invalid(message));
            }
        }
        Ok(Self(map))
    }

    pub(super) fn reachable(&self, announced: &Address) -> Address {
        let Address::Tcp { host, port } = announced else {
            return announced.clone();
        };
        let mapped = [Some(*port), None].map(|port| self.0.get(&(host.clone(), port)));
        match mapped.into_iter().flatten().next() {
            Some((host, other_port)) => Address::tcp(host, other_port.unwrap_or(*port)),
            None => announced.clone(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_and_port_is_mapped_before_its_host_and_a_missing_port_is_kept() {
        let pairs = [
            ("10.0.0.1", "Near"),
            ("10.0.0.1:7001", "[::1]:9"),
            (" [::2]:7 ", "b"),
        ];
        let map = AddressMap::parse(&pairs.map(|(from, to)| (from.into(), to.into()))).unwrap();
        for (host, port, reachable) in [
            ("10.0.0.1", 7000, "near:7000"),
            ("10.0.0.1", 7001, "[::1]:9"),
            ("::2", 7, "b:7"),
            ("::2", 8, "[::2]:8"),
        ] {
            assert_eq!(
                map.reachable(&Address::tcp(host, port)).to_string(),
                reachable
            );
        }
    }
}
