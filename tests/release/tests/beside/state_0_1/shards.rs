//! Builds with the same list of shards put each name on the same shard.

use fixture::Shards;
use serde_json::json;

use crate::builds::BOTH_WAYS;
use crate::locks::mutex;
use crate::peer::{KEY_PREFIX, Peer, with};

#[test]
fn the_builds_keep_each_other_out_on_every_shard() {
    for (first, second) in BOTH_WAYS {
        let shards = Shards::start();
        let [holder, rival] = [first, second].map(|build| Peer::start_at(build, &shards.url()));
        let mut unused = Vec::from_iter(shards.servers().iter().map(|it| it.port()));
        for number in 0..200 {
            let name = format!("order {number}");
            let lock = with(&mutex("plain"), json!({ "name": name }));
            holder.take(&lock);
            rival.fails("take", &lock, "Busy");
            let shard = shards.server_of(&format!("{KEY_PREFIX}{name}")).unwrap();
            unused.retain(|port| *port != shard.port());
            holder.release();
            if unused.is_empty() && number >= 20 {
                break;
            }
        }
        assert!(unused.is_empty(), "no name was on {unused:?}");
    }
}
