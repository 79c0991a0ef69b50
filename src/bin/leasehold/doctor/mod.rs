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
    for primary in &primaries {
        let found = examine_primary(&pair, primary).into_iter();
        findings.extend(found.map(|finding| finding.on(&primary.address)));
    }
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

fn examine_primary(pair: &Pair, primary: &Primary) -> Vec<Finding> {
    let info = match &primary.info {
        Ok(info) => info,
        Err(error) => return vec![Verdict::Fail.of("reachability", error.to_string())],
    };
    let mut findings = vec![Verdict::Ok.of("reachability", "it answers")];
    findings.extend(settings::judge(info.as_ref().ok()));
    findings.extend(pair.admission_on(primary));
    findings.extend(pair.hand_over_on(primary));
    findings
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
