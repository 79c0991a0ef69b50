//! An error has the same parts in both builds.

use fixture::Server;
use serde_json::json;

use super::breaks;
use crate::peer::Peer;

#[test]
fn an_error_has_the_same_source() {
    let (server, gone) = (Server::start(), Server::start());
    gone.kill();
    breaks::compare(|cases| {
        cases.both("a refused connection has a source", |build| {
            let request = json!({ "url": gone.url() });
            let answer = Peer::start(build, &server).ask("has_source", &request);
            answer.to_string()
        });
    });
}
