//! URLs as people type them, and as they share them with other clients.

use fixture::{Deployment, Setup, Topology};

use crate::support::*;

fn connect(url: &str) -> Result<Client> {
    Client::builder(url).request_timeout(PATIENCE).build()
}

fn start(password: &str) -> Server {
    Server::launch(&Setup {
        password: Some(password.into()),
        ..Setup::default()
    })
}

#[test]
fn other_clients_urls_reach_the_same_lock() -> Result<()> {
    let server = start("a+b=");
    let host = format!("127.0.0.1:{}", server.port());
    let socket = server.unix_url().replace("redis+unix://", "");
    let lock = connect(&format!("redis://:a+b=@{host}/2"))?.mutex("a");
    let _guard = lock.lease(secs(600)).lock()?;
    for url in [
        format!("redis://:a+b=@{host}?db=2&socket_timeout=5&decode_responses=True"),
        format!("redis://{host}/2?password=a%2Bb%3D&protocol=resp3&family=6"),
        format!("redis://default@{host}/2?password=a+b=&db=2&dial_timeout=3s"),
        format!("redis://a+b=@{host}?database=2&timeout=10s&clientName=me@pod"),
        format!(" \"redis://:a+b=@{host}/2\"\r\n"),
        format!(":a+b=@{host}/2"),
        format!("{host},password=a+b=,ssl=False,abortConnect=False,defaultDatabase=2"),
        format!("{host},name=web,user=,password=a+b=,channelPrefix=app,defaultDatabase=2"),
        format!("{host},password=a+b=,ssl=False,sslProtocols=Tls12,defaultDatabase=2"),
        format!("redis://:a+b=@:{}/2", server.port()),
        format!("unix://:a+b=@{socket}?db=2"),
        format!("unix://{socket}?db=2&pass=a+b="),
        format!("redis-socket://a+b=@{socket}?database=2"),
        format!("{socket}?db=2&password=a%2Bb="),
    ] {
        let client = connect(&url).unwrap_or_else(|error| panic!("{url}: {error}"));
        assert!(is_busy(&client.mutex("a")), "{url}");
    }
    Ok(())
}

#[test]
fn a_plus_in_a_password_is_a_space_or_a_plus() -> Result<()> {
    for (password, refusals) in [("a b", 0), ("a+b", 1)] {
        let server = start(password);
        let client = connect(&format!("{}?pass=a+b", server.unix_url()))?;
        let lease = rival(
            &connect(&format!("{}?pass=a+b", server.unix_url()))?
                .mutex("a")
                .lease(secs(600)),
        );
        server.query::<()>(&["CONFIG", "RESETSTAT"]);
        // A waiter opens a connection of its own, with the reading that is known to work.
        let waiter = waiter(&client.mutex("a"));
        await_blocked(&server, 1);
        let errors = || server.query::<String>(&["INFO", "errorstats"]);
        assert!(!errors().contains("WRONGPASS"));
        lease.release()?;
        waiter.join()?;

        connect(&format!("{}?pass=a+b", server.unix_url()))?;
        assert_eq!(errors().matches("WRONGPASS:count=1").count(), refusals);
        fails(
            connect(&format!("{}?pass=a+c", server.unix_url())),
            Denied,
            "wrong user or password",
        );
    }
    Ok(())
}

#[test]
fn a_lone_word_is_sent_as_a_user_only_once_it_has_failed_as_a_password() -> Result<()> {
    let server = start("s3cret");
    let url = |word| format!("redis://{word}@127.0.0.1:{}", server.proxy().port());
    let has_logged = |word| {
        format!(
            "{:?}",
            server.query::<fixture::redis::Value>(&["ACL", "LOG"])
        )
        .contains(word)
    };
    connect(&url("s3cret"))?;
    let full = fixture::Rule::refuse("AUTH", "ERR max number of clients reached");
    server.proxy().add(full.times(1));
    Client::builder(url("s3cret"))
        .lazy()
        .build()?
        .mutex("a")
        .lock()?
        .unlock()?;
    assert!(!has_logged("s3cret"));

    server.query::<()>(&["ACL", "SETUSER", "app", "on", "nopass", "~*", "+@all"]);
    connect(&url("app"))?.mutex("a").lock()?.unlock()
}

#[test]
fn sentinel_urls_of_each_client_log_in() -> Result<()> {
    let setup = Setup {
        password: Some("data".into()),
        sentinel_password: Some("Zm9v+YmFy=".into()),
        failure_timeout: PATIENCE,
        ..Setup::default()
    };
    let deployment = Deployment::launch(Topology::Sentinel, &setup);
    let ours = deployment.url();
    let hosts = ours
        .replace("redis-sentinel://", "")
        .replace("?master=main", "")
        .replace("&node=", ",");
    let (first, others) = hosts.split_once(',').unwrap();
    let others = others.replace(',', "&addr=");
    for url in [
        format!(
            "{}&sentinel_password=Zm9v+YmFy=",
            ours.replace("://", "://:data@")
        ),
        format!(
            "redis-sentinel://data@{hosts}/0?sentinelMasterId=main&sentinel_password=Zm9v+YmFy="
        ),
        format!(
            "redis://:Zm9v+YmFy=@{first}?master_name=main&addr={others}&password=data&pool_size=3"
        ),
    ] {
        drop(connect(&url)?.mutex("a").lock()?);
    }
    Ok(())
}

#[test]
fn bad_urls_say_why_and_never_quote_a_password() {
    let long = format!("redis://:{}@host", "hunter2".repeat(10_000));
    let mut wrong = Vec::new();
    for (url, words) in [
        ("", "must start with"),
        ("hunter2", "must start with"),
        ("u:hunter2", "must start with"),
        ("http://u:hunter2@host", "must start with"),
        ("redis+tls://:hunter2@host", "rediss://"),
        ("REDIS_URL=redis://:hunter2@host", "only the URL"),
        ("redis-cli -u redis://:hunter2@host", "only the URL"),
        ("${REDIS_URL}", "variable"),
        ("redis://:hunter2@${HOST}:6379", "variable"),
        ("\"redis://:hunter2@host", "quote"),
        ("redis://:hunter2@a:1,redis://:hunter2@b:2", "one URL"),
        (&long, "64 KiB"),
        ("redis://", "malformed"),
        ("redis://:hunter2@host:99999", "port"),
        ("redis://:hunter2@host/first", "database"),
        ("redis://host?db=hunter2", "database"),
        ("redis://host?db=-1", "negative"),
        ("redis://u:hunter2/x@host", "percent-encode"),
        ("redis://u:1#hunter2@host", "percent-encode"),
        ("redis://u:1?hunter2@host", "percent-encode"),
        ("redis://host?password=a&hunter2", "percent-encode"),
        ("redis://host?pasword=a&hunter2", "unknown parameter"),
        ("redis://host?password=a&ssl_hunter2=1", "percent-encode"),
        (
            "redis-sentinel://host?sentinel_password=a#hunter2",
            "percent-encode",
        ),
        ("host:1,password=a,hunter2=b", "unknown parameter"),
        ("host:1,password=a,hunter2:1", "comma"),
        ("redis-sentinel://:hunter2@host", "master=NAME"),
        ("redis://host:6380,password=hunter2,ssl=True", "follow a ?"),
        ("redis://host&password=hunter2", "follow a ?"),
        ("redis://host?node=a/b", "each node"),
        ("redis-sharded://a?node=", "each node"),
        ("redis-sharded://a,,b", "each node"),
        // What clients would read differently.
        ("redis://:hunter2@host/1?db=2", "database twice"),
        ("redis://host/0?db=2", "database twice"),
        ("redis://host?db=1&database=2", "database twice"),
        ("redis://:hunter2@host?password=other", "password twice"),
        ("redis://a:hunter2@host?username=b", "user twice"),
        ("rediss://host?ssl=false", "TLS twice"),
        (
            "rediss://host?skip_verify=false#insecure",
            "verification twice",
        ),
        (
            "rediss://host?ssl_cert_reqs=none&ssl_check_hostname=true",
            "verification twice",
        ),
        // What must not be ignored.
        ("redis://:hunter2@host?bd=2", "unknown parameter \"bd\""),
        ("redis://host?mastr_name=m", "unknown parameter"),
        ("redis://host?master=m", "redis-sentinel://"),
        ("host:1,serviceName=m", "redis-sentinel://"),
        ("redis://host?name=m", "redis-sentinel://"),
        ("host:1,ssl=true,sslProtocols=hunter2", "Tls12|Tls13"),
        ("host:1,checkCertificateRevocation=true", "revoked"),
        ("host:1,ssl=", "true or false"),
        ("host:1,tunnel=http:proxy", "unknown parameter"),
        ("redis://:hunter2", "port"),
        ("redis://host?keyPrefix=app:", "key_prefix"),
        ("redis://host?port=7000", "before the ?"),
        ("redis://host?timeout=5;db=2", "with &"),
        ("redis://host?timeout=5?db=2", "with &"),
        ("redis://host?replica_only=true", "unknown parameter"),
        ("rediss://host?ssl_ca_cert=ca.pem", "ssl_ca_certs"),
        ("rediss://host?ssl_password=hunter2", "unknown parameter"),
        ("rediss://host?ssl_cert_reqs=hunter2", "none or required"),
        ("rediss://host?skip_verify=hunter2", "true or false"),
        ("rediss://host?ssl_keyfile=key.pem", "ssl_certfile"),
        ("redis://host?ssl_ca_certs=ca.pem", "rediss://"),
        ("redis://host#insecure", "rediss://"),
        ("unix:///socket?ssl=true", "Unix socket"),
        ("unix:///socket?node=a", "unknown parameter"),
        (
            "redis-sharded://a?timeout=3",
            "unknown parameter \"timeout\"",
        ),
        (
            "redis-sentinel://a?master=m&timeout=3",
            "unknown parameter \"timeout\"",
        ),
    ] {
        let builder = Client::builder(url).lazy();
        let shown = format!("{builder:?}");
        let outcome = builder.build().map(drop);
        assert!(
            !format!("{shown} {outcome:?}").contains("hunter2"),
            "{outcome:?}"
        );
        if !outcome
            .as_ref()
            .is_err_and(|error| error.kind() == Invalid && error.message().contains(words))
        {
            wrong.push(format!("{url:.80}: {outcome:?}"));
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}
