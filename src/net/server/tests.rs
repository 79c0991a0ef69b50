use super::*;
use crate::net::connections::FAIR_TIME;
use crate::net::{Endpoint, Servers, Settings};
use crate::rt::Runtime;

#[test]
fn a_timeout_counts_against_other_connections_unless_a_call_had_no_time() -> Result<()> {
    let (process, patience) = (fixture::Server::start(), fixture::PATIENCE);
    let endpoint = Endpoint::parse(&process.url())?;
    let servers = Servers::new(
        endpoint,
        Settings::default(),
        patience,
        &Runtime::start(None)?,
    )?;
    let server = servers.primaries(Instant::now() + patience)?.remove(0);
    for (via, time, is_trusted) in [
        (Via::Pool, FAIR_TIME / 2, true),
        (Via::Pool, FAIR_TIME * 10, false),
        (Via::Reserved, FAIR_TIME / 2, false),
    ] {
        let connections = &server.connections;
        let mut other = connections.check_out(Instant::now() + patience)?;
        let (connection, _) = connections.take(&mut other, Instant::now() + patience)?;
        connections.put_back(&mut other, connection);
        let send = |command, time| {
            server.submit(&Pipeline::new(
                via,
                &[&Request::plain(command)],
                Instant::now() + time,
            ))
        };
        server.reserved.open(Instant::now() + patience)?;
        send(redis::cmd("PING"), patience)?;
        let mut unanswered = redis::cmd("BLPOP");
        unanswered.arg(("nothing", 0));
        assert!(send(unanswered, time).is_err());
        assert_eq!(connections.trusts(&other), is_trusted);
    }
    Ok(())
}
