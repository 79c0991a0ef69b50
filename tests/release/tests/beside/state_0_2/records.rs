//! Each build peeks at and forgets the other's run-once records.

use serde_json::{Value, json};

use crate::locks::once;
use crate::peer::{both_ways, with};

#[test]
fn a_record_is_peeked_at_and_its_job_runs_again_once_it_is_forgotten() {
    both_ways(|_, writer, reader| {
        for fingerprint in [Value::Null, json!("100 EUR")] {
            let call = json!({ "fingerprint": fingerprint, "result": [0, 10, 255] });
            let call = with(&once(), call);
            assert_eq!(reader.ask("peek", &call), Value::Null);
            assert_eq!(writer.ask("once", &call)["ran"], true);
            assert_eq!(reader.ask("peek", &call), call["result"]);
            assert_eq!(reader.ask("forget", &call), true);
            assert_eq!(writer.ask("forget", &call), false);
        }
    });
}

#[test]
fn a_job_that_is_running_is_not_forgotten() {
    both_ways(|_, runner, other| {
        runner.take(&once());
        other.fails("forget", &once(), "Busy");
    });
}

#[test]
fn a_job_whose_process_died_is_run_by_the_other_build() {
    both_ways(|server, runner, other| {
        runner.take(&once());
        runner.process.kill();
        let is_lock = |key: &String| !key.contains("leasehold:{");
        let lock = server.keys().into_iter().find(is_lock).unwrap();
        server.query::<()>(&["PEXPIRE", &lock, "1"]);
        let call = with(&once(), json!({ "result": [7] }));
        assert_eq!(other.ask("once", &call)["ran"], true);
    });
}
