//! The query and the fragment, in the words of any client.
//!
//! A name is honoured, or known to be another client's tuning, or refused. So a misspelling cannot
//! move a lock or weaken a connection.

use url::{Url, form_urlencoded};

use super::spelling::{ESCAPING, Scheme, malformed};
use crate::{Error, Result};

/// Parts of the names that tune other clients' timing, pools, decoding and reads from replicas.
const TUNING_STEMS: [&str; 15] = [
    "timeout",
    "retry",
    "retries",
    "pool",
    "idle",
    "buffer",
    "keepalive",
    "pipelin",
    "connmax",
    "maint",
    "encoding",
    "routeby",
    "autoresend",
    "offlinequeue",
    "clientinfo",
];
/// The whole names that do.
const TUNING_NAMES: [&str; 47] = [
    "abortconnect",
    "allowadmin",
    "authemptypassword",
    "autoresubscribe",
    "channelprefix",
    "clientname",
    "configchannel",
    "configcheckseconds",
    "connectionname",
    "decoderesponses",
    "disableidentity",
    "enablereadycheck",
    "family",
    "healthcheckinterval",
    "highintegrity",
    "highprioritythreads",
    "identitysuffix",
    "lazyconnect",
    "legacyresponses",
    "libname",
    "libraryname",
    "libraryversion",
    "libversion",
    "maxactiveconns",
    "maxconcurrentdials",
    "maxconnage",
    "maxconnections",
    "maxredirects",
    "nodelay",
    "preserveasyncorder",
    "protocol",
    "proxy",
    "readonly",
    "replymapping",
    "resolvedns",
    "routerandomly",
    "sentinelauthemptypassword",
    "setlib",
    "showfriendlyerrorstack",
    "singleconnectionclient",
    "socketreadsize",
    "stringnumbers",
    "tiebreaker",
    "unstableresp3",
    "updatesentinels",
    "usedisconnectedreplicas",
    "version",
];

/// What a URL says about TLS, beyond asking for it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(in crate::net) struct TlsOptions {
    pub(in crate::net) check_chain: Option<bool>,
    pub(in crate::net) check_name: Option<bool>,
    pub(in crate::net) refuses_1_2: bool,
    pub(in crate::net) server_name: Option<String>,
    pub(in crate::net) ca_file: Option<String>,
    pub(in crate::net) certificate_file: Option<String>,
    pub(in crate::net) key_file: Option<String>,
}

/// A value in a query, where a `+` stands for a space, unless its writer did not know that.
#[derive(PartialEq, Eq)]
pub(super) struct Value {
    pub(super) decoded: String,
    pub(super) with_plus: String,
}

#[derive(Default)]
pub(super) struct Parameters {
    pub(super) nodes: Vec<String>,
    pub(super) database: Option<i64>,
    pub(super) master: Option<String>,
    pub(super) user: Option<String>,
    pub(super) password: Option<Value>,
    pub(super) sentinel_user: Option<String>,
    pub(super) sentinel_password: Option<Value>,
    pub(super) tls: Option<bool>,
    pub(super) tls_options: TlsOptions,
    /// An unescaped password spills into what look like later parts, which are then not shown.
    may_be_secret: bool,
}

impl Parameters {
    pub(super) fn read(url: &Url, scheme: Scheme) -> Result<Self> {
        let escaped = url.query().unwrap_or_default().replace('+', "%2B");
        let mut parameters = Self {
            may_be_secret: escaped.contains('@')
                || url.query_pairs().any(|(name, _)| is_secret(&name)),
            ..Self::default()
        };
        for ((name, decoded), (_, with_plus)) in url
            .query_pairs()
            .zip(form_urlencoded::parse(escaped.as_bytes()))
        {
            let value = Value {
                decoded: decoded.into(),
                with_plus: with_plus.into(),
            };
            parameters.take(&name, value, scheme)?;
        }
        match url.fragment() {
            None => {}
            Some("insecure") => parameters.verify(false)?,
            // Some Sentinel URLs name the master here.
            Some(master)
                if scheme == Scheme::Sentinel
                    && !parameters.may_be_secret
                    && !master.contains(['@', '?', '%']) =>
            {
                set(&mut parameters.master, master.into(), "the master")?;
            }
            Some(_) => return Err(malformed(&format!("only #insecure may end it; {ESCAPING}"))),
        }
        let tls = &parameters.tls_options;
        if (tls.check_chain, tls.check_name) == (Some(false), Some(true)) {
            return Err(twice("verification"));
        }
        if tls.key_file.is_some() && tls.certificate_file.is_none() {
            return Err(malformed("ssl_keyfile needs ssl_certfile"));
        }
        Ok(parameters)
    }

    fn take(&mut self, name: &str, value: Value, scheme: Scheme) -> Result<()> {
        let key = name.to_ascii_lowercase().replace(['_', '-'], "");
        let shared = matches!(scheme, Scheme::Direct | Scheme::Unix);
        let text = value.decoded.clone();
        let tls = &mut self.tls_options;
        match (key.as_str(), scheme) {
            // Other clients skip these when they are blank.
            ("user" | "username", _) if text.is_empty() => Ok(()),
            ("db" | "pass" | "password", _) if shared && text.is_empty() => Ok(()),
            ("db" | "database" | "defaultdatabase", _) => {
                let number = text
                    .parse()
                    .map_err(|_| malformed("the database is not a number"))?;
                set(&mut self.database, number, "the database")
            }
            // A user's name cannot hold a space.
            ("user" | "username", _) => set(&mut self.user, value.with_plus, "the user"),
            ("pass" | "password", _) => set(&mut self.password, value, "the password"),
            (
                "node" | "addr",
                Scheme::Direct | Scheme::Sentinel | Scheme::Sharded | Scheme::Quorum,
            ) => {
                self.nodes.push(text);
                Ok(())
            }
            ("master" | "mastername" | "sentinelmasterid", Scheme::Sentinel)
            | ("mastername", Scheme::Direct) => set(&mut self.master, text, "the master"),
            ("sentineluser" | "sentinelusername", Scheme::Sentinel) => set(
                &mut self.sentinel_user,
                value.with_plus,
                "the sentinels' user",
            ),
            ("sentinelpassword", Scheme::Sentinel) => set(
                &mut self.sentinel_password,
                value,
                "the sentinels' password",
            ),
            ("ssl" | "tls", _) => set(&mut self.tls, flag(name, &text)?, "TLS"),
            ("skipverify", _) => self.verify(!flag(name, &text)?),
            // To a client, "optional" means the same as "required".
            ("sslcertreqs", _) => match text.to_ascii_lowercase().trim_start_matches("cert_") {
                "none" => self.verify(false),
                "optional" | "required" => self.verify(true),
                _ => Err(malformed("ssl_cert_reqs must be none or required")),
            },
            ("verifypeer", _) => match text.to_ascii_lowercase().as_str() {
                "none" => self.verify(false),
                level @ ("ca" | "full") => {
                    set(&mut tls.check_name, level == "full", "verification")?;
                    self.verify(true)
                }
                _ => Err(malformed("verifyPeer must be NONE, CA or FULL")),
            },
            ("sslcheckhostname", _) => set(&mut tls.check_name, flag(name, &text)?, "verification"),
            ("sslprotocols", _) => {
                tls.refuses_1_2 |= is_only_1_3(&text)?;
                Ok(())
            }
            ("checkcertificaterevocation", _) => match flag(name, &text)? {
                true => Err(Error::invalid(
                    "the URL asks for a check of revoked certificates, which leasehold does not make; \
                     remove checkCertificateRevocation",
                )),
                false => Ok(()),
            },
            ("sslhost", _) => set(&mut tls.server_name, text, "sslHost"),
            ("sslcacerts", _) => set(&mut tls.ca_file, text, "ssl_ca_certs"),
            ("sslcertfile", _) => set(&mut tls.certificate_file, text, "ssl_certfile"),
            ("sslkeyfile", _) => set(&mut tls.key_file, text, "ssl_keyfile"),
            _ if shared && is_tuning(&key) => {
                // What follows a wrong separator would be ignored with it.
                if text.contains('=') && text.contains([';', '?', ',', ' ']) {
                    return Err(malformed("parameters must be joined with &"));
                }
                Ok(())
            }
            _ => Err(self.unknown(name, &key)),
        }
    }

    fn verify(&mut self, check_chain: bool) -> Result<()> {
        set(
            &mut self.tls_options.check_chain,
            check_chain,
            "verification",
        )
    }

    fn unknown(&self, name: &str, key: &str) -> Error {
        let fix = match key {
            "keyprefix" => "give the prefix to ClientBuilder::key_prefix",
            "host" | "port" | "path" => "the address belongs before the ?",
            "name" | "servicename" | "master" | "mastername" => {
                "for Sentinel, write redis-sentinel://HOST:PORT?master=NAME"
            }
            _ if key.starts_with("sentinel") => {
                "a redis-sentinel:// URL takes master, sentinel_user and sentinel_password"
            }
            _ if is_about_tls(key) => {
                "TLS takes ssl_ca_certs, ssl_certfile, ssl_keyfile, ssl_cert_reqs and ssl_check_hostname"
            }
            _ if is_tuning(key) => "this scheme takes no tuning; set it on ClientBuilder",
            _ => "correct it or remove it; the usual ones are db, username, password and node",
        };
        Error::invalid(if self.may_be_secret {
            format!("the URL has an unknown parameter: {fix}; {ESCAPING}")
        } else {
            let name = &name[..name.floor_char_boundary(64)];
            format!("the URL has an unknown parameter {name:?}: {fix}")
        })
    }
}

/// Clients differ on which of two values wins, so there must be only one.
pub(super) fn set<T: PartialEq>(slot: &mut Option<T>, value: T, what: &str) -> Result<()> {
    if slot.as_ref().is_some_and(|earlier| *earlier != value) {
        return Err(twice(what));
    }
    *slot = Some(value);
    Ok(())
}

pub(super) fn twice(what: &str) -> Error {
    malformed(&format!(
        "it sets {what} twice, in ways that disagree; remove one"
    ))
}

fn flag(name: &str, text: &str) -> Result<bool> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "t" | "1" | "yes" | "y" | "on" => Ok(true),
        "false" | "f" | "0" | "no" | "n" | "off" => Ok(false),
        _ => Err(malformed(&format!("{name} must be true or false"))),
    }
}

/// Reads .NET's list of TLS versions, such as `Tls12|Tls13`. Those before 1.2 are never used.
fn is_only_1_3(versions: &str) -> Result<bool> {
    (versions.split(['|', ','])).try_fold(true, |is_only, version| {
        match version.trim().to_ascii_lowercase().as_str() {
            "tls13" => Ok(is_only),
            "none" | "default" | "ssl2" | "ssl3" | "tls" | "tls11" | "tls12" => Ok(false),
            _ => Err(malformed("sslProtocols must be like Tls12|Tls13")),
        }
    })
}

/// Loose, because the name of a password may be misspelt too.
fn is_secret(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    ["pas", "pw", "auth", "secret", "token", "@"]
        .iter()
        .any(|part| name.contains(part))
}

fn is_about_tls(key: &str) -> bool {
    ["ssl", "tls", "cert", "verif"]
        .iter()
        .any(|part| key.contains(part))
}

fn is_tuning(key: &str) -> bool {
    let is_one_word = key.bytes().all(|byte| byte.is_ascii_alphanumeric());
    TUNING_NAMES.contains(&key)
        || (is_one_word && !is_about_tls(key) && TUNING_STEMS.iter().any(|stem| key.contains(stem)))
}
