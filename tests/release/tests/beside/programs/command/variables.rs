//! The variables that a job gets.

use std::collections::BTreeMap;

use fixture::Server;

use super::{leasehold, run, text};
use crate::builds::Build::{Current, Released};
use crate::programs::breaks;

#[test]
fn a_job_gets_the_released_variables_and_a_greater_token() {
    let server = Server::start();
    breaks::compare(|cases| {
        for options in [&[][..], &["--once-per", "366d"]] {
            let call = [&["run"], options, &["job", "--", "env"]].concat();
            let outputs = [Released, Current].map(|build| {
                server.query::<()>(&["FLUSHALL"]);
                run(&mut leasehold(build, &server, &call))
            });
            let [mut released, mut current] = outputs.each_ref().map(|output| {
                BTreeMap::from_iter(text(output).lines().filter_map(|it| it.split_once('=')))
            });
            let [earlier, later] = [&mut released, &mut current].map(|it| {
                it.remove("LEASEHOLD_TOKEN")
                    .unwrap()
                    .parse::<u64>()
                    .unwrap()
            });
            assert!(later > earlier);
            for (name, value) in released {
                let case = format!("variable {name} of {}", call.join(" "));
                cases.same(case, value, current.get(name).unwrap_or(&"unset"));
            }
        }
    });
}
