//! Checking the tape, and printing what it shows.

use std::collections::BTreeMap;

use crate::checker::{Event, History, Millis, Verdict, stays_in_budget};
use crate::jobs::Job;
use crate::rounds::Counts;
use crate::tape::{Tape, tape};
use crate::world::Samples;

const MEMORY_BUDGET_MEBIBYTES: usize = 192;
/// Fewer samples show the warm-up, not a trend.
const SAMPLES_FOR_TREND: usize = 30;

#[derive(Default)]
struct Row {
    records: usize,
    repeats: usize,
    dead: usize,
    /// Kafka removed them before they were handled.
    removed: usize,
    longest_standstill: Millis,
}

impl Row {
    fn add(&mut self, history: &History, from: Millis) {
        let mut handled = Vec::new();
        for (_, event) in &history.events {
            if let Event::Effect(offset) | Event::Dead(offset) = event {
                handled.push(*offset);
                self.dead += usize::from(matches!(event, Event::Dead(_)));
            }
        }
        self.repeats += handled.len();
        handled.sort_unstable();
        handled.dedup();
        self.repeats -= handled.len();
        self.records += history.inputs.len();
        self.removed += history.inputs.len() - handled.len();
        let lengths = history.standstills().into_iter().map(|it| it.end - it.start.max(from));
        self.longest_standstill = lengths.fold(self.longest_standstill, Millis::max);
    }
}

/// Compares the medians of the run's thirds. The first holds the warm-up.
fn is_flat(what: &str, samples: &[usize]) -> Verdict {
    if samples.len() < SAMPLES_FOR_TREND {
        println!("{what}: the run is too short to show a trend");
        return Ok(());
    }
    let median = |third: &[usize]| *third.to_vec().select_nth_unstable(third.len() / 2).1;
    let medians = Vec::from_iter(samples.chunks(samples.len().div_ceil(3)).map(median));
    println!("{what} of the lasting copy, in the run's thirds: {medians:?}");
    stays_in_budget(&medians[2..], medians[1] + medians[1] / 10)
        .map_err(|why| format!("{what}: {why}"))
}

/// Returns the violations. Standstills count `from` this time on, and none may pass `standstill_limit`.
pub fn print(
    counts: &Counts,
    samples: &Samples,
    from: Millis,
    standstill_limit: Millis,
) -> Vec<String> {
    let Tape { streams, shared, complaints: mut violations, longest_metadata } =
        std::mem::take(&mut *tape());
    let mut rows: BTreeMap<Job, Row> = BTreeMap::new();
    for stream in streams {
        let (job, name) = (stream.job, stream.name());
        let history = stream.into_history(&shared);
        violations.extend(history.violations().iter().map(|it| format!("{name}: {it}")));
        rows.entry(job).or_default().add(&history, from);
    }

    println!("\njob                 records  repeats    dead  removed  longest standstill");
    for (job, Row { records, repeats, dead, removed, longest_standstill }) in &rows {
        let name = job.name();
        println!(
            "{name:<17}{records:>10}{repeats:>9}{dead:>8}{removed:>9}{longest_standstill:>17} ms"
        );
        if *longest_standstill > standstill_limit {
            violations
                .push(format!("a partition of {name} stood still for {longest_standstill} ms"));
        }
    }
    let records: usize = rows.values().map(|row| row.records).sum();
    println!("\n{records} records, {} faults: {counts:?}", counts.values().sum::<usize>());
    println!("longest commit metadata: {longest_metadata} bytes");
    println!("most memory: {} MiB", samples.mebibytes.iter().max().unwrap_or(&0));
    let verdicts = [
        stays_in_budget(&samples.mebibytes, MEMORY_BUDGET_MEBIBYTES)
            .map_err(|why| format!("MiB: {why}")),
        is_flat("MiB", &samples.resting_mebibytes),
        is_flat("file descriptors", &samples.resting_descriptors),
    ];
    violations.extend(verdicts.into_iter().filter_map(Result::err));
    violations
}
