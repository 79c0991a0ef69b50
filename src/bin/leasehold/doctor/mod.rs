//! `doctor`: what each primary says of itself, and what really works on it.

mod finding;
mod settings;
mod trials;

use std::collections::BTreeMap;

use leasehold::diagnostics::{self, Primary};
use leasehold::{Client, ClientBuilder, ErrorKind};
use serde_json::json;

use crate::exit::{Failure, print};
use crate::text::{ascii_json, escape};
use finding::{Finding, Verdict};
use trials::Pair;

pub fn examine(builder: ClientBuilder, json: bool) -> Result<u8, Failure> {
    let pair = Pair::new(&builder)?;
    let risk = diagnostics::unverified(&pair.holder);
    let mut findings = Vec::from_iter(risk.map(|risk| Verdict::Warn.of("tls", risk)));
    let primaries = diagnostics::primaries(&pair.holder)?;
    let votes = diagnostics::votes(&pair.holder);
    for (index, primary) in primaries.iter().enumerate() {
        let mut found = examine_primary(primary, votes.is_some());
        match &votes {
            _ if primary.info.is_err() => {}
            Some(votes) => found.push(match &votes[index] {
                Ok(()) => Verdict::Ok.of("vote", "it has one"),
                Err(error) => Verdict::Fail.of_error("vote", error),
            }),
            None => found.extend(try_locks(&pair, primary)),
        }
        findings.extend(found.into_iter().map(|it| it.on(&primary.address)));
    }
    // A quorum's locks are on no one member.
    findings.extend(votes.iter().flat_map(|_| try_locks(&pair, &primaries[0])));
    if primaries.iter().any(|primary| primary.info.is_ok()) {
        findings.extend([pair.replay(), pair.list()]);
        findings.extend(abilities([&pair.holder, &pair.waiter], &primaries));
    }
    let failed = findings.iter().any(|found| found.verdict == Verdict::Fail);
    if json {
        print([to_json(&findings, failed)])?;
    } else {
        print(findings.iter().map(to_line))?;
    }
    Ok(failed.into())
}

fn examine_primary(primary: &Primary, is_member: bool) -> Vec<Finding> {
    let info = match &primary.info {
        Ok(info) => info,
        Err(error) => return vec![Verdict::Fail.of("reachability", error.to_string())],
    };
    let mut findings = vec![Verdict::Ok.of("reachability", "it answers")];
    findings.extend(settings::judge(info.as_ref().ok()));
    // A member of a quorum needs no disk or replica, and the check of its vote covers eviction.
    findings
        .retain(|it| !(is_member && ["persistence", "replicas", "eviction"].contains(&it.check)));
    findings
}

fn try_locks(pair: &Pair, primary: &Primary) -> impl Iterator<Item = Finding> {
    (pair.admission_on(primary).into_iter()).chain(pair.hand_over_on(primary))
}

/// What the clients have learnt of the optional commands. SCAN has a trial of its own.
fn abilities(clients: [&Client; 2], primaries: &[Primary]) -> Vec<Finding> {
    let mut findings = BTreeMap::new();
    for primary in primaries.iter().filter(|primary| primary.info.is_ok()) {
        let untried = Verdict::Unknown.of("BLPOP", "no waiter was seen to block");
        findings.insert((primary.address.clone(), "BLPOP"), untried);
    }
    let tried = clients.into_iter().flat_map(diagnostics::tried).flatten();
    for tried in tried.filter(|tried| tried.command != "SCAN") {
        let finding = match &tried.outcome {
            Ok(()) => Verdict::Ok.of(tried.command, "it works"),
            Err(why) if why.kind() == ErrorKind::Denied => Verdict::Warn.of(
                tried.command,
                format!("{}: {why}; allow {}", tried.cost, tried.rights),
            ),
            Err(why) => Verdict::Warn.of(tried.command, format!("{}: {why}", tried.cost)),
        };
        findings.insert((tried.server, tried.command), finding);
    }
    (findings
        .into_iter()
        .map(|((server, _), finding)| finding.on(&server)))
    .collect()
}

fn to_line(finding: &Finding) -> String {
    let verdict = match finding.verdict {
        Verdict::Ok => "ok",
        Verdict::Unknown => "?",
        Verdict::Warn => "warn",
        Verdict::Fail => "FAIL",
    };
    let server = finding.server.as_ref().map(|server| escape(server) + " ");
    let Finding { check, detail, .. } = finding;
    format!("{verdict:6}{}{check}: {detail}", server.unwrap_or_default())
}

fn to_json(findings: &[Finding], failed: bool) -> String {
    let findings = findings.iter().map(|finding| {
        json!({
            "check": finding.check,
            "server": finding.server,
            "verdict": format!("{:?}", finding.verdict).to_lowercase(),
            "detail": finding.detail,
        })
    });
    ascii_json(&json!({"ok": !failed, "findings": Vec::from_iter(findings)}))
}
