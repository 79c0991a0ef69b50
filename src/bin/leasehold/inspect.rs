//! `status`, `list` and `unlock`.

use leasehold::diagnostics::{self, ONCE};
use leasehold::{Client, ErrorKind, Format, Holder, Mode, Result};

use crate::args::Output;
use crate::exit::{self, Failure, print};
use crate::progress::Progress;
use crate::report::Report;
use crate::schedules::Overview;
use crate::text::escape;

/// A name can be both a lock's and a run-once job's key, so this shows both.
pub fn status(
    client: &Client,
    name: &str,
    output: &Output,
    by_exit_code: bool,
) -> Result<u8, Failure> {
    let (mut found, job) = (holders(client, name)?, format!("{ONCE}{name}"));
    let key = name.strip_prefix(ONCE).filter(|key| !key.is_empty());
    let mut names = vec![name];
    if key.is_none() {
        found.extend(if_allowed(
            "run-once jobs",
            diagnostics::holders(client, &job),
        )?);
        names.push(&job);
    }
    let key = key.unwrap_or(name);
    let record = if_allowed(
        "run-once records",
        diagnostics::record_time_left(client, key),
    )?;
    let report = Report {
        hindrance: diagnostics::admission(client, name)
            .err()
            .map(|it| it.to_string()),
        holders: found,
        waiters: if_allowed("waiters", diagnostics::waiters(client, &names))?,
        record: record.map(|time_left| (key, time_left)),
        schedule: if_allowed("scheduled runs", Overview::of(&client.schedule(name)))?,
    };
    report.show(output, Some(name))?;
    let is_held = !report.holders.is_empty();
    Ok(if by_exit_code && is_held {
        exit::BUSY
    } else {
        0
    })
}

pub fn list(client: &Client, prefix: &str, output: &Output) -> Result<u8, Failure> {
    let mut progress = Progress::new();
    let holders = diagnostics::list(client, prefix, move |keys| progress.add(keys))?;
    let mut names = Vec::from_iter(holders.iter().map(Holder::name));
    names.dedup();
    let report = Report {
        waiters: if_allowed("waiters", diagnostics::waiters(client, &names))?,
        holders,
        record: None,
        hindrance: None,
        schedule: Overview::default(),
    };
    report.show(output, None)?;
    Ok(0)
}

pub fn unlock(client: &Client, name: &str, even_foreign: bool) -> Result<u8, Failure> {
    let holder = holders(client, name)?.pop();
    let may_be_data = |holder: &Holder| holder.is_foreign() && holder.time_left().is_none();
    if !even_foreign && holder.as_ref().is_some_and(may_be_data) {
        let message = format!(
            "{name:?} is another program's key with no expiry, and may be data; \
             add --foreign if it is a lock"
        );
        return Err(Failure::new(exit::USAGE, message));
    }
    let was_held = match holder.map(|holder| holder.mode()) {
        None => false,
        Some(Mode::Read | Mode::Write) => client.rw_lock(name).force_unlock()?,
        Some(Mode::Permits { total, .. }) => client.semaphore(name, total).force_unlock()?,
        Some(_) => match client.mutex(name).force_unlock() {
            Err(error) if error.kind() == ErrorKind::Invalid => {
                client.mutex(name).format(Format::Redisson).force_unlock()?
            }
            other => other?,
        },
    };
    let outcome = if was_held { "is unlocked" } else { "was free" };
    print([format!("{} {outcome}", escape(name))])?;
    Ok(0)
}

/// The holders of a name, whatever kind of lock it is.
fn holders(client: &Client, name: &str) -> Result<Vec<Holder>> {
    match client.mutex(name).holder() {
        Err(error) if error.kind() == ErrorKind::Invalid && !name.is_empty() => {
            let mut found = diagnostics::holders(client, name)?;
            // Any hash or sorted set would pass for another library's lock.
            found.retain(|holder| !holder.is_foreign());
            Some(found).filter(|found| !found.is_empty()).ok_or(error)
        }
        other => other.map(Vec::from_iter),
    }
}

/// A user whose ACL covers only the locks' own keys can still see their holders.
fn if_allowed<T: Default>(what: &str, found: Result<T>) -> Result<T> {
    match found {
        Err(error) if error.kind() == ErrorKind::Denied => {
            exit::say(&format!("{what} are not shown: {error}"));
            Ok(T::default())
        }
        other => other,
    }
}
