//! The released help: every subcommand's own flags, and each flag's default and variable.

use fixture::Server;

use super::help::{Flag, Help};
use super::{bare, exit, leasehold, run, text};
use crate::builds::Build::{Current, Released};
use crate::programs::breaks;

fn subcommands() -> Vec<String> {
    let subcommands = Help::of(Released, None).subcommands();
    assert!(!subcommands.is_empty());
    subcommands
}

/// Values that the released command accepts for a flag.
fn samples(flag: &Flag) -> Vec<Option<&'static str>> {
    let samples: &[_] = match (flag.name(), flag.placeholder.as_deref()) {
        (_, None) => return vec![None],
        // A call near the end of a period would wait for the next.
        ("--once-per", _) => &["366d", "31622400"],
        (_, Some("TIME")) => &["20s", "1m30s", "20000ms", "20.5", "20"],
        (_, Some("TEXT")) => &["", "job 17"],
        (_, Some("CODE")) => &["0", "255"],
        (_, Some("N")) => &["1", "1000"],
        _ => panic!("add sample values for {flag:?}"),
    };
    samples.iter().copied().map(Some).collect()
}

#[test]
fn each_spelling_of_each_subcommands_own_flags_works() {
    let (server, globals) = (Server::start(), Help::of(Released, None).flags());
    let is_global = |flag: &Flag| {
        flag.note("env").is_some() && globals.iter().any(|it| it.name() == flag.name())
    };
    breaks::compare(|cases| {
        for subcommand in subcommands() {
            let help = Help::of(Released, Some(&subcommand));
            let required = help.required();
            let operands = required[1..].iter().map(|word| match *word {
                "<COMMAND>..." => "true",
                "<NAME>" | "<KEY>" => "job",
                literal => literal,
            });
            for flag in help.flags().iter().filter(|flag| !is_global(flag)) {
                for spelling in &flag.spellings {
                    for value in samples(flag) {
                        let mut call = vec![subcommand.as_str(), spelling];
                        call.extend(value);
                        call.extend(operands.clone().filter(|word| *word != flag.name()));
                        let released = cases.both(format!("command {}", call.join(" ")), |build| {
                            server.query::<()>(&["FLUSHALL"]);
                            exit(&run(&mut leasehold(build, &server, &call)))
                        });
                        assert_eq!(released, "exit 0", "{call:?}");
                    }
                }
            }
        }
    });
}

/// A flag that every subcommand has is one case, however many of them show a change in it.
#[test]
fn every_flag_keeps_its_spellings_default_and_variable() {
    let globals = Help::of(Released, None).flags();
    breaks::compare(|cases| {
        for subcommand in subcommands() {
            let current = Help::of(Current, Some(&subcommand)).flags();
            for released in Help::of(Released, Some(&subcommand)).flags() {
                let name = released.name();
                let kept = current.iter().find(|flag| {
                    (released.spellings.iter()).all(|spelling| flag.spellings.contains(spelling))
                });
                let Some(kept) = kept else {
                    let spellings = released.spellings.join(", ");
                    cases.same(format!("help of {subcommand} {spellings}"), "there", "gone");
                    continue;
                };
                let flag = match globals.iter().any(|it| it.name() == name) {
                    true => name.into(),
                    false => format!("{subcommand} {name}"),
                };
                for label in ["default", "env"] {
                    if let Some(note) = released.note(label) {
                        let today = kept.note(label).unwrap_or("none");
                        cases.same(format!("{label} of {flag}"), note, today);
                    }
                }
            }
        }
    });
}

#[test]
fn the_version_is_the_name_and_a_number() {
    for build in [Released, Current] {
        for spelling in ["-V", "--version"] {
            let output = run(bare(build).arg(spelling));
            let version = text(&output).strip_prefix("leasehold ");
            assert!(output.status.success());
            assert!(version.is_some_and(|it| it.starts_with(char::is_numeric)));
        }
    }
}
