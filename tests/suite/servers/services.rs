//! The fixture's imitation of each service, used as the deployment page says.

use fixture::{Service, Setup};
use leasehold::Credentials;

use super::use_locks;
use crate::support::*;

/// What a user of the service cannot have.
fn lacks(service: Service) -> &'static [&'static str] {
    use Service::*;

    match service {
        AzureCache | Dragonfly | Memorystore | Heroku | AlibabaSentinel => &[],
        RedisEnterprise | Upstash => &["databases"],
        ElastiCacheServerless | AlibabaProxy => &["databases", "WAIT"],
        Garnet => &["WAIT"],
        Envoy => &["SELECT", "WAIT", "SCAN"],
        Codis => &["SCAN"],
        ElastiCacheServerless2024 => &["TIME inside Lua scripts"],
        GarnetWithoutLua | AlibabaProxyWithScriptCheck => &["Lua scripts"],
    }
}

fn check(service: Service) -> Result<()> {
    let setup = Setup {
        failure_timeout: PATIENCE,
        ..Setup::default()
    };
    let (deployment, lacks) = (service.launch(&setup), lacks(service));
    let url = deployment.url()
        + if service == Service::Heroku {
            "/#insecure"
        } else {
            ""
        };
    let builder = Client::builder(&url).outage_timeout(PATIENCE * 2);
    let client = builder.clone().build()?;
    if let Some(needed) = lacks.iter().find(|lack| lack.contains("scripts")) {
        within(SLACK, || {
            fails(client.mutex("a").lock(), Unsupported, needed)
        });
        within(SLACK, || {
            fails(client.rw_lock("b").read(), Unsupported, needed)
        });
        return Ok(());
    }
    use_locks(&builder)?;
    for lack in lacks {
        let database = || Client::connect(format!("{url}/1"));
        match *lack {
            "databases" => fails(database(), Invalid, "no database 1"),
            "SELECT" => fails(database(), Unsupported, lack),
            "SCAN" => fails(client.list(""), Unsupported, lack),
            _ => {
                let lock = builder.clone().replica_acks(1).build()?.mutex("acked");
                within(SLACK, || fails(lock.lock(), Unsupported, lack));
            }
        }
    }
    if !lacks.contains(&"SCAN") {
        let _guard = client.mutex("listed").lock()?;
        assert_eq!(client.list("listed")?.len(), 1);
    }
    Ok(())
}

#[test]
#[ignore = "slow: run scripts/test --all"]
fn each_service_works_or_names_what_it_lacks() {
    for service in Service::ALL {
        println!("{service:?}");
        if cfg!(feature = "tls") || service != Service::Heroku {
            check(service).unwrap();
        }
    }
}

#[test]
fn a_server_that_has_no_users_says_to_give_only_a_password() -> Result<()> {
    let deployment = Service::Codis.launch(&Setup {
        password: Some("hunter2".into()),
        ..Setup::default()
    });
    let connect = |login| Client::builder(deployment.url()).credentials(login).build();
    fails(
        connect(Credentials::user("app", "hunter2")),
        Unavailable,
        "give only a password",
    );
    connect(Credentials::password("hunter2")).map(drop)
}

/// The waiter's own checks are held back, so only the release can have woken it.
#[test]
fn a_shared_lock_is_handed_over_where_scripts_may_touch_only_declared_keys() -> Result<()> {
    let deployment = Service::Dragonfly.start();
    let (server, client) = (&deployment.servers()[0], || {
        Client::connect(deployment.url())
    });
    let (writing, theirs) = (client()?.rw_lock("rw").write()?, client()?.rw_lock("rw"));
    let reader = task(move || theirs.read()?.unlock());
    await_blocked(server, 1);
    (server.proxy()).on(fixture::contains("$5\r\ncheck\r\n"), Action::HoldRequest);
    writing.unlock()?;
    assert_eq!(server.blocked_clients(), 0);
    drop(reader);
    Ok(())
}
