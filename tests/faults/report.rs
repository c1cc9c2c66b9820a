//! Checking the tape, and printing what it shows.

use std::collections::BTreeMap;

use crate::checker::{Event, History, Millis, Verdict, stays_in_budget};
use crate::jobs::Job;
use crate::rounds::Counts;
use crate::tape::{Tape, tape};
use crate::world::Samples;

const MEMORY_BUDGET_MEBIBYTES: usize = 192;
const ROLLING_STANDSTILL: Millis = 5000;
/// Fewer samples show the warm-up, not a trend.
const SAMPLES_FOR_TREND: usize = 30;

#[derive(Default)]
struct Row {
    records: usize,
    repeats: usize,
    dead: usize,
    /// Kafka removed them before they were handled.
    removed: usize,
    /// Its length and its end.
    longest_standstill: (Millis, Millis),
}

impl Row {
    fn add(&mut self, history: &History, from: Millis) {
        let mut is_handled = vec![false; history.inputs.len()];
        for (moment, index, event) in history.outcomes() {
            let is_repeat = std::mem::replace(&mut is_handled[index], true);
            self.repeats += usize::from(is_repeat && history.events[moment].0 >= from);
            self.dead += usize::from(matches!(event, Event::Dead(_)));
        }
        self.records += history.inputs.len();
        self.removed += is_handled.iter().filter(|it| !**it).count();
        let lengths =
            history.standstills().into_iter().map(|it| (it.end - it.start.max(from), it.end));
        self.longest_standstill = lengths.fold(self.longest_standstill, Ord::max);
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

/// Returns the violations. Repeats and standstills are counted `from` this time on.
pub fn print(counts: &Counts, samples: &Samples, from: Millis, is_rolling: bool) -> Vec<String> {
    let Tape {
        streams, shared, complaints: mut violations, longest_metadata, replacements, ..
    } = std::mem::take(&mut *tape());
    let mut rows: BTreeMap<Job, Row> = BTreeMap::new();
    for stream in streams {
        let (job, name) = (stream.job, stream.name());
        let history = stream.into_history(&shared);
        violations.extend(history.violations().iter().map(|it| format!("{name}: {it}")));
        rows.entry(job).or_default().add(&history, from);
    }

    println!("\njob                 records  repeats    dead  removed  longest standstill");
    for (job, Row { records, repeats, dead, removed, longest_standstill: (length, end) }) in &rows {
        let name = job.name();
        println!(
            "{name:<17}{records:>10}{repeats:>9}{dead:>8}{removed:>9}{length:>8} ms, until {end}"
        );
        if is_rolling && (*repeats > 0 || *length > ROLLING_STANDSTILL + job.linger()) {
            violations.push(format!("{name} repeated {repeats}, and stood still for {length} ms"));
        }
    }
    let records: usize = rows.values().map(|row| row.records).sum();
    println!("\n{records} records, {} faults: {counts:?}", counts.values().sum::<usize>());
    println!(
        "longest commit metadata: {longest_metadata} bytes; stalled consumers replaced: {replacements}"
    );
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
