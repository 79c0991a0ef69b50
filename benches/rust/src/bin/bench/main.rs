//! Measures leasehold beside its peers, and prints Markdown. `docs/performance.md` has the method.

mod chart;
mod contenders;
mod cpu;
mod crowds;
mod delay;
mod figures;
mod minority;
mod sites;
mod solo;
mod workloads;

use std::collections::HashMap;
use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use clap::Parser;
use fixture::Server;

use contenders::Contenders;
use figures::Figures;
use workloads::WORKLOADS;

/// Measures leasehold beside its peers. A whole run takes about half an hour.
#[derive(Parser)]
struct Args {
    /// Run only these parts, named as in the headings of the output.
    parts: Vec<String>,
    /// Run only these libraries.
    #[arg(long, value_delimiter = ',')]
    libraries: Vec<String>,
    /// How many times each library runs each workload.
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,
    /// The length of one run.
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..))]
    seconds: u8,
    /// Where the chart goes.
    #[arg(long, default_value = "target/bench/performance.svg")]
    chart: PathBuf,
}

fn main() {
    let args = Args::parse();
    let wants =
        |chosen: &[String], name: &str| chosen.is_empty() || chosen.iter().any(|it| it == name);
    let server = Server::start();
    let mut sites = HashMap::new();
    let mut contenders = Contenders::default();
    let mut panels = Vec::new();
    for workload in WORKLOADS
        .iter()
        .filter(|workload| wants(&args.parts, workload.name))
    {
        let libraries = workload
            .libraries
            .iter()
            .filter(|library| wants(&args.libraries, library));
        let mut rows: Vec<_> = libraries.map(|library| (*library, Vec::new())).collect();
        let servers = &*(sites.entry(workload.site)).or_insert_with(|| workload.site.start());
        let (mut round_trips, mut stalled) = (Vec::new(), Vec::new());
        // Round 0 only opens connections and warms up.
        for round in 0..=args.rounds {
            eprintln!("{}: round {round} of {}", workload.name, args.rounds);
            fastrand::shuffle(&mut rows);
            for (library, results) in &mut rows {
                contenders.prepare(library, workload.processes, server.port());
                let run = contenders.run(
                    library,
                    workload,
                    servers,
                    Duration::from_secs(args.seconds.into()),
                );
                let Some(run) = run else {
                    stalled.push(*library);
                    continue;
                };
                let figures = Figures::of(&run);
                results.extend((round > 0).then_some(figures));
            }
            rows.retain(|(library, _)| !stalled.contains(library));
            round_trips.push(delay::round_trip(servers.ports()[0]).as_secs_f64());
        }
        rows.sort_by_key(|(library, _)| workload.libraries.iter().position(|it| it == library));
        figures::print(workload, &rows, &stalled, figures::median(round_trips));
        let speed = |results: &[Figures]| figures::median(results.iter().map(|it| it.per_second));
        panels.push((
            workload.title,
            rows.iter()
                .map(|(library, results)| (*library, speed(results)))
                .collect(),
        ));
    }
    drop((contenders, sites));
    fs::write(&args.chart, chart::draw(&panels)).expect("cannot write the chart");
    for (name, measure) in crowds::PARTS
        .into_iter()
        .chain(solo::PARTS)
        .chain([minority::PART])
    {
        if wants(&args.parts, name) {
            println!("### {name}\n");
            measure(&server);
            println!();
        }
    }
}
