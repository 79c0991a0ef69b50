//! Each documented form of URL leads to the same place, with the same login.

use fixture::{Server, Setup, Shards};

use super::{bare, exit, run};
use crate::builds::Build;
use crate::programs::breaks;

/// `HOST` and `SOCKET` stand for the server's. Its default user has the password `se+cret`, `app`
/// has the password `word`, and `guest` needs none.
const FORMS: &[&str] = &[
    "redis://:se+cret@HOST",
    "redis://:se%2Bcret@HOST/2",
    "redis://app:word@HOST/",
    "valkey://app:word@HOST",
    " 'redis://app:word@HOST' ",
    ":se+cret@HOST/2",
    "redis://HOST?user=app&pass=word&db=2",
    "redis://HOST?Username=app&password=word&default_database=2",
    "redis://HOST?password=se%2Bcret",
    "redis://HOST?password=se+cret",
    "redis://app:word@HOST?socket_timeout=5&protocol=3&decode_responses=true",
    "HOST,password=se+cret,ssl=False,abortConnect=False",
    "unix://SOCKET?db=2&user=app&pass=word",
    "unix://app:word@SOCKET",
    "redis+unix://SOCKET?user=app&pass=word",
    "redis-socket://app:word@SOCKET",
    "redis://guest:@HOST",
    "redis://guest@HOST",
    "redis://se+cret@HOST",
    "redis://app:wrong@HOST",
    "redis://app:word@HOST?keyPrefix=app:",
    "redis://app:word@HOST/1?db=2",
];

#[test]
fn every_form_takes_the_same_lock() {
    let server = Server::launch(&Setup {
        password: Some("se+cret".into()),
        ..Setup::default()
    });
    for (user, password) in [("app", ">word"), ("guest", "nopass")] {
        server.query::<()>(&["ACL", "SETUSER", user, "on", password, "~*", "&*", "+@all"]);
    }
    let (host, socket) = (format!("127.0.0.1:{}", server.port()), server.unix_url());
    let socket = socket.strip_prefix("redis+unix://").unwrap();
    breaks::compare(|cases| {
        for form in FORMS {
            let url = form.replace("HOST", &host).replace("SOCKET", socket);
            cases.both(format!("url {}", form.trim()), |build| {
                server.query::<()>(&["FLUSHALL"]);
                server.query::<()>(&["ACL", "LOG", "RESET"]);
                let call = [
                    "run",
                    "--url",
                    &url,
                    "--min-hold",
                    "10m",
                    "job",
                    "--",
                    "true",
                ];
                let mut outcome = exit(&run(bare(build).args(call)));
                let keyspace = server.query::<String>(&["INFO", "keyspace"]);
                let used = keyspace
                    .lines()
                    .filter_map(|line| line.split_once(":keys="));
                outcome.extend(used.map(|(database, _)| format!(", uses {database}")));
                let refusals = server.query::<Vec<fixture::redis::Value>>(&["ACL", "LOG"]);
                outcome.extend((!refusals.is_empty()).then_some(", a login is refused"));
                outcome
            });
        }
    });
}

#[test]
fn a_replica_is_treated_alike() {
    let primary = Server::start();
    let replica = primary.start_replica();
    breaks::compare(|cases| {
        for (kind, read_only) in [("read-only", "yes"), ("writable", "no")] {
            replica.query::<()>(&["CONFIG", "SET", "replica-read-only", read_only]);
            for call in [
                &["status", "job"][..],
                &["list"],
                &["run", "-n", "job", "--", "true"],
            ] {
                cases.both(
                    format!("command {} on a {kind} replica", call.join(" ")),
                    |build| exit(&run(bare(build).env("REDIS_URL", replica.url()).args(call))),
                );
            }
        }
    });
}

/// The second client takes a free lock, while the first holds another through the whole list.
#[test]
fn a_second_client_of_some_shards_is_treated_alike() {
    let outcome = |build: Build, form: &str| {
        let shards = Shards::start();
        let mut url = form.to_owned();
        for (name, shard) in ["A", "B", "C"].iter().zip(shards.servers()) {
            url = url.replace(name, &shard.port().to_string());
        }
        let mut command = bare(build);
        command.args(["run", "--url", &shards.url(), "first", "--"]);
        command.arg(build.program("leasehold"));
        exit(&run(
            command.args(["run", "-n", "--url", &url, "second", "--", "true"])
        ))
    };
    breaks::compare(|cases| {
        for (name, form) in [
            (
                "in another order",
                "redis-sharded://127.0.0.1:C,127.0.0.1:A,127.0.0.1:B",
            ),
            (
                "in another spelling",
                "redis-sharded://localhost:A,localhost:B,localhost:C",
            ),
            ("less one", "redis-sharded://127.0.0.1:A,127.0.0.1:B"),
            ("of which it names one alone", "redis://127.0.0.1:A"),
        ] {
            cases.both(format!("a second client of the shards, {name}"), |build| {
                outcome(build, form)
            });
        }
    });
}
