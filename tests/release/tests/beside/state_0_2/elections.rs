//! The builds have one leader between them.

use fixture::{Server, eventually};
use serde_json::{Value, json};

use crate::builds::BOTH_WAYS;
use crate::peer::Peer;

fn candidate(value: &str) -> Value {
    json!({ "name": "indexer", "value": value })
}

#[test]
fn a_standby_leads_only_after_the_other_builds_leader_and_both_see_who_leads() {
    for (first, second) in BOTH_WAYS {
        let server = Server::start();
        let [leader, standby, watchers @ ..] =
            [first, second, first, second].map(|build| Peer::start(build, &server));
        let [old, new] = ["10.0.0.7:8080", "[::1]:80 é=%"];
        let seen = |peer: &Peer, value| json!({ "value": value, "pid": peer.process.id() });

        let earlier = leader.ask("lead", &candidate(old)).as_u64().unwrap();
        standby.send("lead", &candidate(new));
        eventually("the standby to block", || server.blocked_clients() == 1);
        for watcher in &watchers {
            assert_eq!(watcher.ask("follow", &candidate("")), seen(&leader, old));
        }
        assert!(standby.process.lines().is_empty(), "there are two leaders");

        leader.release();
        assert!(standby.token() > earlier);
        for watcher in &watchers {
            assert_eq!(watcher.success(), seen(&standby, new));
        }
        standby.release();
        assert_eq!(leader.ask("leader", &candidate("")), Value::Null);
    }
}
