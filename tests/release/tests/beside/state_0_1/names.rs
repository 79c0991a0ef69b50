//! `#[locked]` and `LockName` give the same names in both builds.

use fixture::Server;
use serde_json::json;

use crate::builds::Build::{Current, Released};
use crate::peer::Peer;

#[test]
fn every_way_of_naming_agrees() {
    let server = Server::start();
    let [released, current] = [Released, Current].map(|build| Peer::start(build, &server));
    let ascii = (0..=127u8).map(|byte| char::from(byte).to_string());
    for value in ascii.chain(["", "a:b@c%3A", "{tag}", "naïve 東京 🔒"].map(String::from)) {
        let request = json!({ "value": value });
        assert_eq!(
            current.ask("names", &request),
            released.ask("names", &request)
        );
    }
}
