//! A lock on a majority of independent servers. The behaviour suite covers a quorum that is well.

mod contention;
mod outages;
mod refusals;
mod restarts;

use fixture::{Proxy, Setup, Shards};
use leasehold::NotReady;

use crate::support::*;

const STANDING: &str = "leasehold:{shards}:standing";

/// Members behind fault proxies, in the order in which clients prefer them.
struct Quorum(Shards);

impl Quorum {
    /// It has been used before, as a new quorum needs all of its members.
    fn of(count: usize) -> Self {
        let setup = Setup {
            proxied: true,
            ..Setup::default()
        };
        let this = Self(Shards::launch_many(count, &setup));
        this.use_every_member();
        this
    }

    /// This loads the scripts. A hold that ends at once may never reach the last member.
    fn use_every_member(&self) {
        let first = self.client().mutex("first").lease(SHORT).lock().unwrap();
        eventually("every member to have it", || {
            self.copies_of("first") == self.members().len()
        });
        drop(first);
    }

    fn members(&self) -> &[Server] {
        self.0.servers()
    }

    /// A busy machine does not make its requests time out, and a request that did would fail the test.
    fn builder(&self) -> ClientBuilder {
        Client::builder(self.0.quorum_url()).request_timeout(PATIENCE * 2)
    }

    fn client(&self) -> Client {
        self.builder().build().unwrap()
    }

    /// A client with proxies of its own, by which it alone can be cut off.
    fn client_apart(&self) -> (Client, Vec<Proxy>) {
        let proxies = Vec::from_iter(self.members().iter().map(|it| Proxy::start(it.port())));
        let address = |proxy: &Proxy| format!("127.0.0.1:{}", proxy.port());
        let builder = (self.members().iter().zip(&proxies))
            .fold(self.builder(), |it, (member, own)| {
                it.map_address(address(member.proxy()), address(own))
            });
        (builder.build().unwrap(), proxies)
    }

    fn copies_of(&self, key: &str) -> usize {
        let running = self.members().iter().filter(|it| it.is_up());
        running.filter(|it| exists(it, key)).count()
    }
}

fn cut_off(proxy: &Proxy) {
    proxy.refuse();
    proxy.cut();
}

/// Waits until some client has brought a member's standing to one that `is_wanted`.
#[track_caller]
fn await_standing(member: &Server, is_wanted: fn(&str) -> bool) {
    eventually("the member's standing to change", || {
        let standing = member.query::<Option<String>>(&["GET", STANDING]);
        standing.is_some_and(|it| is_wanted(&it))
    });
}

#[track_caller]
fn await_vote(member: &Server) {
    await_standing(member, |it| it.starts_with("voting"));
}
