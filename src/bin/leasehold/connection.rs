//! The options that every subcommand shares, and the client that they describe.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::builder::BoolishValueParser;
use leasehold::{Client, ClientBuilder, Credentials, Format, Tls};

use crate::exit::{self, Failure};
use crate::time_flag::time;

/// The most that is read of a certificate, key or password file.
const LARGEST_FILE: u64 = 4 << 20;

const LOGIN: &str = "Login";
const TUNING: &str = "Tuning";

#[derive(clap::Args)]
pub struct Connection {
    /// Where Redis is, such as redis://host:6379. The variable keeps a password out of `ps`
    #[arg(long, env = "REDIS_URL", hide_env_values = true, global = true)]
    url: Option<String>,
    /// What every key starts with
    #[arg(
        long,
        env = "LEASEHOLD_KEY_PREFIX",
        value_name = "TEXT",
        default_value = "",
        global = true
    )]
    key_prefix: String,
    /// How a mutex is stored, to share it with other libraries: plain, owner-json, quoted-owner-json,
    /// redisson or timestamp
    #[arg(long, env = "LEASEHOLD_FORMAT", default_value = "plain", global = true)]
    format: Format,
    /// Fail unless this many replicas have the lock. By default it waits for those that keep up
    #[arg(long, env = "LEASEHOLD_REPLICA_ACKS", value_name = "N", global = true)]
    replica_acks: Option<u32>,
    /// The server has appendfsync always, so new locks need not wait after it restarts
    #[arg(long, env = "LEASEHOLD_TRUST_PERSISTENCE", value_parser = BoolishValueParser::new(), global = true)]
    trust_persistence: bool,
    /// Take locks even if the server may evict any key, which can let a second holder in
    #[arg(long, env = "LEASEHOLD_ACCEPT_EVICTION", value_parser = BoolishValueParser::new(), global = true)]
    accept_eviction: bool,
    /// Connect to TO when a server announces FROM. Each is HOST or HOST:PORT; part pairs with commas
    #[arg(
        long,
        env = "LEASEHOLD_MAP_ADDRESS",
        value_name = "FROM=TO",
        value_delimiter = ',',
        global = true
    )]
    map_address: Vec<String>,
    /// Trust this PEM certificate in place of the system's roots
    #[arg(long, env = "LEASEHOLD_CA", value_name = "FILE", global = true)]
    ca: Option<PathBuf>,
    /// Show this PEM client certificate
    #[arg(long, env = "LEASEHOLD_CERT", value_name = "FILE", global = true)]
    cert: Option<PathBuf>,
    /// The PEM private key of --cert
    #[arg(long, env = "LEASEHOLD_KEY", value_name = "FILE", global = true)]
    #[arg(hide_env_values = true)]
    key: Option<PathBuf>,
    /// Expect this name in every server's certificate, in place of its host
    #[arg(
        long,
        env = "LEASEHOLD_SERVER_NAME",
        value_name = "NAME",
        global = true
    )]
    server_name: Option<String>,
    /// Accept any certificate, so that anyone on the network can pose as the server
    #[arg(long, env = "LEASEHOLD_INSECURE", value_parser = BoolishValueParser::new(), global = true)]
    insecure: bool,
    /// Log in as this user, in place of the URL's. It needs a password
    #[arg(long, env = "LEASEHOLD_USER", value_name = "NAME", global = true)]
    #[arg(help_heading = LOGIN)]
    user: Option<String>,
    /// Log in with this password, in place of the URL's login. The variable keeps it out of `ps`
    #[arg(long, env = "LEASEHOLD_PASSWORD", value_name = "TEXT", global = true)]
    #[arg(hide_env_values = true, allow_hyphen_values = true, help_heading = LOGIN)]
    password: Option<String>,
    /// Read the password from this file. It is read again for each connection, so it can change
    #[arg(
        long,
        env = "LEASEHOLD_PASSWORD_FILE",
        value_name = "FILE",
        global = true
    )]
    #[arg(help_heading = LOGIN)]
    password_file: Option<PathBuf>,
    /// Log in to the sentinels as this user
    #[arg(
        long,
        env = "LEASEHOLD_SENTINEL_USER",
        value_name = "NAME",
        global = true
    )]
    #[arg(help_heading = LOGIN)]
    sentinel_user: Option<String>,
    /// Log in to the sentinels with this password
    #[arg(
        long,
        env = "LEASEHOLD_SENTINEL_PASSWORD",
        value_name = "TEXT",
        global = true
    )]
    #[arg(hide_env_values = true, allow_hyphen_values = true, help_heading = LOGIN)]
    sentinel_password: Option<String>,
    /// How long one request may take [default: 2s]
    #[arg(long, env = "LEASEHOLD_REQUEST_TIMEOUT", value_name = "TIME", value_parser = time)]
    #[arg(global = true, help_heading = TUNING)]
    request_timeout: Option<Duration>,
    /// How long a wait goes on through an outage [default: 30s, or enough for a failover]
    #[arg(long, env = "LEASEHOLD_OUTAGE_TIMEOUT", value_name = "TIME", value_parser = time)]
    #[arg(global = true, help_heading = TUNING)]
    outage_timeout: Option<Duration>,
    /// If Redis is down at the start, wait as in any outage, and do not fail at once
    #[arg(long, env = "LEASEHOLD_LAZY", value_parser = BoolishValueParser::new())]
    #[arg(global = true, help_heading = TUNING)]
    lazy: bool,
    /// Try a busy lock again at this interval, and do not block
    #[arg(long, env = "LEASEHOLD_POLL_EVERY", value_name = "TIME", value_parser = time)]
    #[arg(global = true, help_heading = TUNING)]
    poll_every: Option<Duration>,
    /// Leave gaps for other libraries' clients, which retry at this interval
    #[arg(long, env = "LEASEHOLD_YIELD_TO_POLLERS", value_name = "TIME", value_parser = time)]
    #[arg(global = true, help_heading = TUNING)]
    yield_to_pollers: Option<Duration>,
    /// The most connections per server for commands [default: 16]
    #[arg(long, env = "LEASEHOLD_POOL_SIZE", value_name = "N")]
    #[arg(global = true, help_heading = TUNING)]
    pool_size: Option<u32>,
    /// The most connections per server that may block in a wait [default: 64]
    #[arg(long, env = "LEASEHOLD_MAX_WAITING_CONNECTIONS", value_name = "N")]
    #[arg(global = true, help_heading = TUNING)]
    max_waiting_connections: Option<u32>,
    /// How long this process's threads may pass a mutex among themselves [default: 10ms]
    #[arg(long, env = "LEASEHOLD_TURN", value_name = "TIME", value_parser = time)]
    #[arg(global = true, help_heading = TUNING)]
    turn: Option<Duration>,
    /// With --verbose, name the holder once a wait has lasted this long [default: 1m]
    #[arg(long, env = "LEASEHOLD_WARN_AFTER", value_name = "TIME", value_parser = time)]
    #[arg(global = true, help_heading = TUNING)]
    warn_after: Option<Duration>,
    /// Print the client's log on standard error: waits, holds, failures and missing commands
    #[arg(short, long, env = "LEASEHOLD_VERBOSE", value_parser = BoolishValueParser::new())]
    #[arg(global = true)]
    pub verbose: bool,
}

impl Connection {
    pub fn builder(&self) -> Result<ClientBuilder, Failure> {
        let missing = || usage("give --url or set REDIS_URL, such as redis://host:6379");
        let mut builder = Client::builder(self.url.as_ref().ok_or_else(missing)?)
            .key_prefix(&self.key_prefix)
            .format(self.format);
        for pair in self
            .map_address
            .iter()
            .filter(|pair| !pair.trim().is_empty())
        {
            let malformed =
                || usage("--map-address takes FROM=TO, such as 10.0.0.7:6379=localhost:7001");
            let (announced, reachable) = pair.split_once('=').ok_or_else(malformed)?;
            builder = builder.map_address(announced, reachable);
        }
        macro_rules! forward {
            ($($setting:ident),*) => {
                $(builder = self.$setting.into_iter().fold(builder, ClientBuilder::$setting);)*
            };
        }
        forward!(
            request_timeout,
            outage_timeout,
            poll_every,
            yield_to_pollers
        );
        forward!(pool_size, max_waiting_connections, turn, warn_after);
        forward!(replica_acks);
        if self.trust_persistence {
            builder = builder.trust_persistence();
        }
        if self.accept_eviction {
            builder = builder.accept_eviction();
        }
        if self.lazy {
            builder = builder.lazy();
        }
        self.log_in(self.tls()?.into_iter().fold(builder, ClientBuilder::tls))
    }

    fn tls(&self) -> Result<Option<Tls>, Failure> {
        let mut tls = self.insecure.then(|| Tls::new().insecure());
        if let Some(ca) = &self.ca {
            tls = Some(tls.unwrap_or_default().ca(read(ca).map_err(usage)?));
        }
        if let Some(name) = &self.server_name {
            tls = Some(tls.unwrap_or_default().server_name(name));
        }
        match (&self.cert, &self.key) {
            (None, None) => Ok(tls),
            (Some(cert), Some(key)) => {
                let (cert, key) = (read(cert).map_err(usage)?, read(key).map_err(usage)?);
                Ok(Some(tls.unwrap_or_default().client_certificate(cert, key)))
            }
            _ => Err(usage("give both --cert and --key")),
        }
    }

    fn log_in(&self, builder: ClientBuilder) -> Result<ClientBuilder, Failure> {
        let builder = match (&self.sentinel_user, &self.sentinel_password) {
            (user, Some(password)) => builder.sentinel_credentials(credentials(user, password)),
            (Some(_), None) => return Err(usage("--sentinel-user needs --sentinel-password")),
            (None, None) => builder,
        };
        match (
            self.user.clone(),
            &self.password,
            self.password_file.clone(),
        ) {
            (None, None, None) => Ok(builder),
            (user, Some(password), None) => Ok(builder.credentials(credentials(&user, password))),
            (user, None, Some(path)) => {
                // A pipe gives its password only once, and a file can be empty while it is replaced.
                let known = parking_lot::Mutex::new(read_password(&path).map_err(usage)?);
                Ok(builder.credentials_with(move |_| {
                    let mut known = known.lock();
                    if let Some(Ok(password)) = path.is_file().then(|| read_password(&path)) {
                        *known = password;
                    }
                    Ok::<_, String>(credentials(&user, &known))
                }))
            }
            (Some(_), None, None) => Err(usage("--user needs --password or --password-file")),
            (_, Some(_), Some(_)) => Err(usage("give --password or --password-file, but not both")),
        }
    }
}

/// Connects. Of the client's warnings only this one is shown unasked, as cron mails any output.
pub fn connect(builder: ClientBuilder) -> Result<Client, Failure> {
    let client = builder.build()?;
    if let Some(risk) = leasehold::diagnostics::unverified(&client) {
        exit::say(&format!("warning: {risk}"));
    }
    Ok(client)
}

fn credentials(user: &Option<String>, password: &str) -> Credentials {
    match user {
        Some(user) => Credentials::user(user, password),
        None => Credentials::password(password),
    }
}

fn read_password(path: &Path) -> Result<String, String> {
    let text = String::from_utf8(read(path)?).map_err(|_| format!("{path:?} is not UTF-8 text"))?;
    match text.trim_end_matches(['\r', '\n']) {
        "" => Err(format!("{path:?} is empty")),
        password => Ok(password.into()),
    }
}

fn read(path: &Path) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    match File::open(path).and_then(|file| file.take(LARGEST_FILE + 1).read_to_end(&mut bytes)) {
        Ok(length) if length as u64 <= LARGEST_FILE => Ok(bytes),
        Ok(_) => Err(format!("{path:?} is over the limit of 4 MiB")),
        // A key that was given in place of its path must not be shown.
        Err(_) if path.to_string_lossy().contains("-----") => {
            Err("give a PEM file's path, not its text".into())
        }
        Err(cause) => Err(format!("cannot read {path:?}: {cause}")),
    }
}

fn usage(message: impl Into<String>) -> Failure {
    Failure::new(exit::USAGE, message)
}
