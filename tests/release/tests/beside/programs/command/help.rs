//! Reading the command's `-h`.

use super::{bare, text};
use crate::builds::Build;

pub struct Help(String);

#[derive(Debug)]
pub struct Flag {
    /// Such as `-w` and `--wait`.
    pub spellings: Vec<String>,
    /// Such as `TIME`, if it takes a value.
    pub placeholder: Option<String>,
    description: String,
}

impl Help {
    pub fn of(build: Build, subcommand: Option<&str>) -> Self {
        let output = bare(build).args(subcommand).arg("-h").output().unwrap();
        assert!(output.status.success(), "{subcommand:?}: {output:?}");
        Self(text(&output).into())
    }

    /// The entries under a heading. An entry's description may go on over more lines.
    fn section(&self, heading: &str) -> Vec<String> {
        let lines = self.0.lines().skip_while(|line| *line != heading).skip(1);
        let mut entries = Vec::<String>::new();
        for line in lines.take_while(|line| line.starts_with(' ')) {
            match entries.last_mut() {
                Some(entry) if line.starts_with(&" ".repeat(8)) => *entry += line,
                _ => entries.push(line.trim().into()),
            }
        }
        entries
    }

    pub fn subcommands(&self) -> Vec<String> {
        let entries = self.section("Commands:");
        let names = entries.iter().filter_map(|entry| entry.split(' ').next());
        names
            .filter(|name| *name != "help")
            .map(String::from)
            .collect()
    }

    pub fn flags(&self) -> Vec<Flag> {
        let parse = |entry: &String| {
            let (syntax, description) = entry.split_once("  ").unwrap_or((entry, ""));
            let words = || syntax.split([' ', ',']);
            Flag {
                spellings: (words()
                    .filter(|word| word.starts_with('-'))
                    .map(String::from))
                .collect(),
                placeholder: words()
                    .find_map(|word| word.strip_prefix('<')?.strip_suffix('>'))
                    .map(String::from),
                description: description.into(),
            }
        };
        let is_heading = |line: &&str| !line.starts_with(' ') && line.ends_with(':');
        let headings = self.0.lines().filter(is_heading);
        let entries = Vec::from_iter(headings.flat_map(|heading| self.section(heading)));
        let flags = entries.iter().filter(|entry| entry.starts_with('-'));
        flags.map(parse).collect()
    }

    /// The words of the usage line that are not optional, such as `--force` and `<NAME>`.
    pub fn required(&self) -> Vec<&str> {
        let usage = self.0.lines().find_map(|line| line.strip_prefix("Usage: "));
        let words = usage.unwrap().split(' ').skip(1);
        words.filter(|word| !word.starts_with('[')).collect()
    }

    pub fn exit_codes(&self) -> Vec<i32> {
        let table = self.section("Exit codes:").join(" ");
        table
            .split(' ')
            .filter_map(|word| word.parse().ok())
            .collect()
    }
}

impl Flag {
    /// Its long spelling.
    pub fn name(&self) -> &str {
        self.spellings.last().unwrap()
    }

    /// What the description says in a note such as `[default: 30s]`.
    pub fn note(&self, label: &str) -> Option<&str> {
        let (_, rest) = self.description.split_once(&format!("[{label}: "))?;
        Some(rest.split_once(']')?.0)
    }
}
