//! From the holds of a run to its figures, once exclusion is checked.

use bench::order::{Hold, Mode, PERMITS};

use crate::contenders::Run;
use crate::workloads::Workload;

pub struct Figures {
    pub per_second: f64,
    p99_wait: f64,
    requests: f64,
    /// Jain's index over the processes' counts.
    fairness: f64,
    /// The least that a process got, as a part of an even share.
    least_share: f64,
    hold: f64,
    /// The seconds of processor time for each lock: the servers', and the clients'.
    cpu: [f64; 2],
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    quantile(values, 0.5)
}

fn quantile(values: impl IntoIterator<Item = f64>, part: f64) -> f64 {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[((values.len() - 1) as f64 * part).round() as usize]
}

impl Figures {
    /// Waits that were still open at the end count in full, but their holds add nothing to the speed.
    pub fn of(run: &Run) -> Self {
        let Run { order, holds, .. } = run;
        let all = holds.concat();
        assert!(excludes(all.clone()), "{} broke exclusion", order.library);
        let in_time =
            |holds: &Vec<Hold>| holds.iter().filter(|hold| hold.entered < order.end).count() as f64;
        let counts: Vec<_> = holds.iter().map(in_time).collect();
        let (total, processes) = (counts.iter().sum::<f64>(), counts.len() as f64);
        let seconds = |nanos: u64| nanos as f64 / 1e9;
        Self {
            per_second: total / seconds(order.end - order.start),
            p99_wait: quantile(
                all.iter().map(|hold| seconds(hold.entered - hold.asked)),
                0.99,
            ),
            cpu: run.cpu.map(|time| time.as_secs_f64() / total),
            requests: run.requests as f64 / all.len() as f64,
            fairness: total * total
                / processes
                / counts.iter().map(|count| count * count).sum::<f64>(),
            least_share: quantile(counts, 0.0) * processes / total,
            hold: seconds(all.iter().map(|hold| hold.left - hold.entered).sum()) / all.len() as f64,
        }
    }
}

fn excludes(mut holds: Vec<Hold>) -> bool {
    holds.sort_by_key(|hold| (hold.name, hold.entered, hold.left));
    let mut inside: Vec<Hold> = Vec::new();
    holds.into_iter().all(|hold| {
        inside.retain(|other| other.name == hold.name && other.left > hold.entered);
        inside.push(hold);
        match hold.mode {
            Mode::Alone => inside.len() == 1,
            Mode::Read => inside.iter().all(|other| other.mode == Mode::Read),
            Mode::Permit => inside.len() <= PERMITS as usize,
        }
    })
}

pub fn print(
    workload: &Workload,
    rows: &[(&str, Vec<Figures>)],
    stalled: &[&str],
    round_trip: f64,
) {
    println!(
        "### {}\n\n{}. A round trip took {:.3} ms.",
        workload.name,
        workload.title,
        round_trip * 1e3
    );
    if let Some((_, results)) = rows.first().filter(|_| !workload.hold.is_zero()) {
        println!(
            "A hold took {:.3} ms.",
            median(results.iter().map(|it| it.hold)) * 1e3
        );
    }
    type Column = (&'static str, fn(&Figures) -> f64, usize);
    let mut columns: Vec<Column> = vec![
        ("server µs", |it| it.cpu[0] * 1e6, 0),
        ("client µs", |it| it.cpu[1] * 1e6, 0),
    ];
    if workload.processes > 1 {
        columns.push(("p99 wait, ms", |it| it.p99_wait * 1e3, 1));
        columns.push(("requests per lock", |it| it.requests, 2));
        columns.push(("fairness", |it| it.fairness, 3));
        columns.push(("least share", |it| it.least_share, 2));
    }
    let headings: String = columns
        .iter()
        .map(|column| format!(" {} |", column.0))
        .collect();
    println!(
        "\n| Library | locks/s | range |{headings}\n|---|{}",
        "--:|".repeat(2 + columns.len())
    );
    for (library, results) in rows {
        let [middle, least, most] =
            [0.5, 0.0, 1.0].map(|part| quantile(results.iter().map(|it| it.per_second), part));
        print!("| {library} | {middle:.0} | {least:.0}–{most:.0} |");
        for &(_, figure, decimals) in &columns {
            print!(" {:.decimals$} |", median(results.iter().map(figure)));
        }
        println!();
    }
    for library in stalled {
        println!("| {library} | stalled |{}", " |".repeat(1 + columns.len()));
    }
    println!();
}

#[test]
fn overlapping_holds_fail_the_check() {
    let hold = |mode, entered| Hold {
        name: 0,
        mode,
        asked: 0,
        entered,
        left: entered + 10,
    };
    assert!(excludes(vec![
        hold(Mode::Alone, 0),
        hold(Mode::Read, 10),
        hold(Mode::Read, 11)
    ]));
    assert!(!excludes(vec![hold(Mode::Alone, 0), hold(Mode::Read, 9)]));
    assert!(!excludes(vec![hold(Mode::Read, 0), hold(Mode::Alone, 9)]));
    assert!(excludes(vec![hold(Mode::Permit, 0); 4]));
    assert!(!excludes(vec![hold(Mode::Permit, 0); 5]));
}
