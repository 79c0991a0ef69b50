//! A process that exits while its releases are in the background.

use std::{env, process, thread};

use fixture::redis;

use crate::support::process::{is_inside, this_binary};
use crate::support::*;

/// Has another process run `work` behind a slow link and exit, and asserts that it left the lock free.
fn leaves_nothing(lock: &str, work: impl FnOnce(ClientBuilder, &mut redis::Client) -> Result<()>) {
    if is_inside() {
        let url = |name| env::var(name).unwrap();
        let mut server = redis::Client::open(url("DIRECT_URL")).unwrap();
        work(
            Client::builder(url("REDIS_URL")).request_timeout(PATIENCE),
            &mut server,
        )
        .unwrap();
        process::exit(0);
    }
    let server = Server::start();
    server.proxy().delay(Direction::Both, ms(20));
    let mut command = this_binary(thread::current().name().unwrap());
    (command.env("REDIS_URL", server.proxy().url())).env("DIRECT_URL", server.url());
    assert!(command.output().unwrap().status.success());
    assert!(server.calls("del") > 0 && !exists(&server, lock));
}

#[test]
fn a_background_release_is_made_though_the_server_has_dropped_its_script() {
    leaves_nothing("a", |builder, server| {
        let client = builder.release_in_background().build()?;
        drop(client.mutex("b").lock()?);
        let guard = client.mutex("a").lock()?;
        redis::cmd("SCRIPT").arg("FLUSH").exec(server).unwrap();
        drop(guard);
        Ok(())
    });
}

#[cfg(feature = "async")]
#[test]
fn a_dropped_lease_is_released() {
    leaves_nothing("a", |builder, _| {
        pollster::block_on(builder.build()?.mutex("a").lock_async()).map(drop)
    });
}

#[cfg(feature = "async")]
#[test]
fn a_grant_to_a_dropped_future_is_given_back() {
    leaves_nothing("a", |builder, server| {
        let future = crate::futures::begun(builder.build()?.mutex("a").lock_async());
        eventually("the grant", || {
            redis::Commands::exists(server, "a").unwrap()
        });
        drop(future);
        Ok(())
    });
}

#[cfg(feature = "async")]
#[test]
fn a_run_once_future_that_is_dropped_in_mid_job_frees_its_lock() {
    leaves_nothing("leasehold:once:a", |builder, _| {
        let once = builder.build()?.once("a", PATIENCE);
        let (begun, has_begun) = crossbeam_channel::unbounded();
        let hangs = async |_| {
            begun.send(()).unwrap();
            std::future::pending::<Result<&str>>().await
        };
        crate::futures::drop_when(once.run_async(hangs), || !has_begun.is_empty());
        Ok(())
    });
}
