//! Shell scripts that use `run`, `peek` and `forget` print the same and end alike.

use std::env;
use std::process::Command;

use fixture::Server;
use serde_json::json;

use super::{exit, leasehold, run, text};
use crate::builds::BOTH_WAYS;
use crate::builds::Build::{self, Released};
use crate::peer::{KEY_PREFIX, Peer};
use crate::programs::breaks;

/// `leasehold` is the build that is being checked. `field NAME` prints that field of the holders of
/// `job`, as the released command sees them.
const PRELUDE: &str = r#"
    field='"$RELEASED" status --json job | grep -o "\"$0\":[^,}]*"'
    field() { sh -c "$field" "$1"; }
"#;

/// Each script's name, its text, and what it gives with the release.
const SCRIPTS: &[(&str, &str, &str)] = &[
    (
        "the job's streams",
        r#"echo in | leasehold run job -- sh -c 'cat; echo "$0"; echo err >&2' '-a b' 2>&1"#,
        "in; -a b; err; exit 0",
    ),
    (
        // Cron mails whatever a job prints.
        "a job that is skipped at once is silent",
        "leasehold run job -- sh -c 'leasehold run -n job -- true; leasehold run -w 0 job -- true' 2>&1",
        "exit 75",
    ),
    (
        "--label",
        r#"leasehold run --label 'job 17' job -- sh -c "$field" label"#,
        r#""label":"job 17"; exit 0"#,
    ),
    (
        "--min-hold",
        "leasehold run --min-hold 10m job -- true; field state",
        r#""state":"min-hold"; exit 0"#,
    ),
    (
        "--lease",
        r#"left=$(leasehold run --lease 1h job -- sh -c "$field" time_left_ms)
           echo $(((${left#*:} + 59999) / 60000)) minutes"#,
        "60 minutes; exit 0",
    ),
    (
        "--read",
        r#"leasehold run --read job -- leasehold run -n --read job -- sh -c "$field" mode"#,
        r#""mode":"read"; "mode":"read"; exit 0"#,
    ),
    (
        "--write",
        r#"leasehold run --write job -- sh -c "$field; leasehold run -n --read job -- true" mode"#,
        r#""mode":"write"; exit 75"#,
    ),
    (
        "--permits",
        r#"take='leasehold run -n --permits 2 job --'; $take $take sh -c "$field; $take true" mode"#,
        r#""mode":"permits 1/2"; "mode":"permits 1/2"; exit 75"#,
    ),
    (
        "--once-per",
        r#"for try in 1 2; do
               leasehold run --once-per 366d job -- sh -c 'echo $((LEASEHOLD_PERIOD % 31622400))' 2>&1
           done"#,
        "0; exit 75",
    ),
    (
        "--once-per after a failure",
        "for try in 1 2; do leasehold run --once-per 366d job -- sh -c 'exit 3'; echo $?; done",
        "3; 75; exit 0",
    ),
    (
        // Without the flag, the job would have ten seconds, and would finish.
        "--kill-after",
        r#"leasehold run --lease 10m --kill-after 100ms job -- \
               sh -c 'trap "" TERM; kill -s TERM $PPID; sleep 8; echo finished'"#,
        "exit 137",
    ),
    (
        // The default of 30 s would outlast `timeout`.
        "--outage-timeout",
        r#"timeout 25 leasehold run --url "$DOWN" --lazy --outage-timeout 0 job -- true; echo $?
           LEASEHOLD_OUTAGE_TIMEOUT=0 timeout 25 leasehold run --url "$DOWN" --lazy job -- true"#,
        "69; exit 69",
    ),
    (
        "a flag wins over its variable",
        "LEASEHOLD_KEY_PREFIX=other: leasehold run --key-prefix app: --min-hold 10m job -- true; field name",
        r#""name":"job"; exit 0"#,
    ),
    (
        "peek and forget",
        "leasehold peek charge | od -An -tu1 | xargs
         leasehold forget charge >/dev/null; echo $?
         $RELEASED peek charge",
        "0 10 255; 0; exit 1",
    ),
    (
        "forget while the job runs",
        "leasehold forget refund",
        "exit 75",
    ),
];

fn shell(build: Build, server: &Server, script: &str) -> Command {
    let folder = build.program("leasehold").parent().unwrap().to_owned();
    let path = format!("{}:{}", folder.display(), env::var("PATH").unwrap());
    let mut command = Command::new("sh");
    command.args(["-c", &format!("{PRELUDE}{script}")]);
    command.env_clear().env("PATH", path);
    command.env("RELEASED", Released.program("leasehold"));
    command
        .env("REDIS_URL", server.url())
        .env("LEASEHOLD_KEY_PREFIX", KEY_PREFIX);
    command
}

#[test]
fn scripts_give_the_same() {
    let down = Server::start();
    down.kill();
    breaks::compare(|cases| {
        for (name, script, expected) in SCRIPTS {
            let released = cases.both(format!("script {name}"), |build| {
                let server = Server::start();
                let peer = Peer::start(Released, &server);
                peer.ask("once", &json!({ "name": "charge", "result": [0, 10, 255] }));
                peer.take(&json!({ "kind": "once", "name": "refund" }));
                let output = run(shell(build, &server, script).env("DOWN", down.url()));
                text(&output).replace('\n', "; ") + &exit(&output)
            });
            assert_eq!(released, *expected, "{name}");
        }
    });
}

#[test]
fn a_period_is_run_once_between_the_commands() {
    for (first, second) in BOTH_WAYS {
        let server = Server::start();
        let call = ["run", "--once-per", "366d", "job", "--", "true"];
        let ends = [first, second].map(|build| exit(&run(&mut leasehold(build, &server, &call))));
        assert_eq!(ends, ["exit 0", "exit 75"]);
    }
}
