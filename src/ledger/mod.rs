//! Which offsets of a stream are finished: the one owner of the commit rule.

mod metadata;

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

pub(crate) use metadata::{MAX_METADATA_BYTES, Stored};

use crate::record::{Offset, Record};

/// A stream's progress, as it is committed and restored.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Checkpoint {
    /// The lowest unfinished offset.
    pub offset: Offset,
    /// Finished ranges above it: rising, not empty and not touching.
    pub finished: Vec<Range<Offset>>,
    /// Attempts spent by unfinished records, by rising offset.
    pub failures: Vec<(Offset, u32)>,
}

impl Checkpoint {
    pub fn at(offset: Offset) -> Self {
        Self { offset, ..Self::default() }
    }

    pub fn has_finished(&self, offset: Offset) -> bool {
        offset < self.offset || self.finished.iter().any(|range| range.contains(&offset))
    }
}

/// Tracks the records that have left the back of the queue. Those behind them are unfinished by
/// definition, and are named by the `frontier` argument: the first of their offsets.
#[derive(Default)]
pub(crate) struct Ledger {
    /// Started and unfinished: the start of each range to its end.
    open: BTreeMap<Offset, Offset>,
    /// The total length of `open`.
    open_len: i64,
    /// Finished under an earlier claim, and not yet passed.
    restored: VecDeque<Range<Offset>>,
    failures: BTreeMap<Offset, u32>,
    /// Written by a sink, and not yet durable.
    unsealed: Option<Range<Offset>>,
    durable_to: Offset,
    is_crowded: bool,
    /// Changes to `open` since `is_crowded` was worked out.
    changes: u8,
}

impl Ledger {
    pub fn restore(checkpoint: Checkpoint) -> Self {
        Self {
            restored: checkpoint.finished.into(),
            failures: checkpoint.failures.into_iter().collect(),
            ..Self::default()
        }
    }

    /// Leaves out what an earlier claim finished.
    pub fn drop_finished(&self, records: &mut VecDeque<Record>) {
        if self
            .restored
            .back()
            .zip(records.front())
            .is_some_and(|(last, first)| first.offset < last.end)
        {
            records.retain(|record| !self.was_finished(record.offset));
            // Or each would keep all that was left out around it.
            records.iter_mut().for_each(Record::detach);
        }
    }

    fn was_finished(&self, offset: Offset) -> bool {
        let index = self.restored.partition_point(|range| range.end <= offset);
        self.restored.get(index).is_some_and(|range| range.start <= offset)
    }

    /// Gives a record its span and its earlier attempts. `next` is the offset of the record
    /// behind it. Gaps join the span so that a compacted topic makes few ranges.
    #[inline]
    pub fn prepare(&mut self, record: &mut Record, next: Option<Offset>) -> Range<Offset> {
        let offset = record.offset;
        let mut end = next.unwrap_or(offset + 1);
        while self.restored.front().is_some_and(|range| range.end <= offset) {
            self.restored.pop_front();
        }
        if let Some(range) = self.restored.front() {
            end = end.min(range.start);
        }
        record.trail.span = u32::try_from(end - offset).unwrap_or(1);
        if !self.failures.is_empty() {
            record.trail.failures = self.failures.get(&offset).copied().unwrap_or(0);
        }
        span_of(record)
    }

    /// Opens the spans of prepared records. They must lie above all earlier ones.
    pub fn start(&mut self, spans: Range<Offset>) {
        if spans.is_empty() {
            return;
        }
        self.open_len += spans.end - spans.start;
        match self.open.last_entry() {
            Some(mut last) if *last.get() == spans.start => *last.get_mut() = spans.end,
            _ => drop(self.open.insert(spans.start, spans.end)),
        }
        self.changed();
    }

    /// Gathers spans that touch in `run`, which the caller must [`Self::start`] at the end.
    #[inline]
    pub fn start_after(&mut self, run: &mut Range<Offset>, span: Range<Offset>) {
        if span.start == run.end {
            run.end = span.end;
        } else {
            self.start(std::mem::replace(run, span));
        }
    }

    pub fn note_failure(&mut self, record: &Record) {
        self.failures.insert(record.offset, record.trail.failures);
    }

    pub fn finish(&mut self, records: &[Record]) {
        let mut run = 0..0;
        for record in records {
            if record.trail.failures > 0 {
                self.failures.remove(&record.offset);
            }
            let span = span_of(record);
            if span.start == run.end {
                run.end = span.end;
            } else {
                self.close(std::mem::replace(&mut run, span));
            }
        }
        self.close(run);
    }

    fn close(&mut self, run: Range<Offset>) {
        if run.is_empty() {
            return;
        }
        let (&start, end) = self.open.range_mut(..=run.start).next_back().expect("it was started");
        let old_end = std::mem::replace(end, run.start);
        assert!(run.end <= old_end, "offsets {run:?} were finished twice");
        if start == run.start {
            self.open.remove(&start);
        }
        if run.end < old_end {
            self.open.insert(run.end, old_end);
        }
        self.open_len -= run.end - run.start;
        self.changed();
    }

    /// Holds the commit below finished records until [`Self::durable`] passes them.
    pub fn written(&mut self, offsets: Range<Offset>) {
        let start = self.unsealed.as_ref().map_or(offsets.start, |earlier| earlier.start);
        self.unsealed = Some(start..offsets.end);
        self.durable(self.durable_to);
    }

    /// A sink may seal during a call, so this can come before [`Self::written`].
    pub fn durable(&mut self, below: Offset) {
        self.durable_to = self.durable_to.max(below);
        let rest = self.unsealed.take().map(|range| range.start.max(self.durable_to)..range.end);
        self.unsealed = rest.filter(|range| !range.is_empty());
    }

    pub fn lowest_open(&self) -> Option<Offset> {
        self.open.keys().next().copied()
    }

    /// Whether an unfinished range starts here, so that finishing this record adds none.
    pub fn has_range_at(&self, offset: Offset) -> bool {
        self.open.contains_key(&offset)
    }

    /// Whether starting more records might make more ranges than the commit metadata can hold.
    pub fn is_crowded(&self) -> bool {
        self.is_crowded
    }

    /// The estimate costs more than a change does, so it is made only now and then.
    fn changed(&mut self) {
        let ranges = self.open.len();
        self.changes = (self.changes + 1) % 16;
        if ranges < 64 {
            self.is_crowded = false;
        }
        if ranges < 64 || self.changes > 0 {
            return;
        }
        let (first, last) = (self.open.first_key_value(), self.open.last_key_value());
        let reach = first.zip(last).map_or(0, |((start, _), (_, end))| end - start);
        self.is_crowded = metadata::is_crowded(ranges, self.open_len, reach - self.open_len);
    }

    /// Forgets what was started and not finished, and returns the first offset of that.
    pub fn rewind(&mut self, frontier: Offset) -> Offset {
        let unsealed = self.unsealed.take();
        let checkpoint = self.checkpoint(frontier);
        let offset = checkpoint.offset;
        *self = Self { unsealed, durable_to: self.durable_to, ..Self::restore(checkpoint) };
        offset
    }

    pub fn checkpoint(&mut self, frontier: Offset) -> Checkpoint {
        let mut offset = self.lowest_open().unwrap_or(frontier);
        if let Some(unsealed) = &self.unsealed {
            return Checkpoint::at(offset.min(unsealed.start));
        }
        let next_starts = self.open.keys().skip(1).copied().chain([frontier]);
        let between = self.open.values().zip(next_starts).map(|(&end, next)| end..next);
        let ahead = self.restored.iter().map(|range| range.start.max(frontier)..range.end);

        let mut finished: Vec<Range<Offset>> = Vec::new();
        for range in between.chain(ahead).filter(|range| !range.is_empty()) {
            match finished.last_mut() {
                Some(last) if last.end == range.start => last.end = range.end,
                None if range.start == offset => offset = range.end,
                _ => finished.push(range),
            }
        }
        // Counts below the commit belong to records that compaction removed.
        self.failures = self.failures.split_off(&offset);
        let failures = self.failures.iter().map(|(&offset, &count)| (offset, count)).collect();
        Checkpoint { offset, finished, failures }
    }
}

pub(crate) fn span_of(record: &Record) -> Range<Offset> {
    record.offset..record.offset + i64::from(record.trail.span)
}

#[cfg(test)]
#[expect(clippy::single_range_in_vec_init, reason = "these are lists of ranges")]
mod tests {
    use super::*;

    fn started(ledger: &mut Ledger, offsets: &[Offset]) -> Vec<Record> {
        let mut records: Vec<Record> = offsets.iter().map(|&at| Record::at(at, None)).collect();
        for (index, record) in records.iter_mut().enumerate() {
            let span = ledger.prepare(record, offsets.get(index + 1).copied());
            ledger.start(span);
        }
        records
    }

    #[test]
    fn the_commit_stops_at_the_lowest_unfinished_offset() {
        let mut ledger = Ledger::default();
        let records = started(&mut ledger, &[0, 1, 2, 3, 4]);
        ledger.finish(&records[2..4]);
        ledger.finish(&records[..1]);
        assert_eq!(
            ledger.checkpoint(5),
            Checkpoint { offset: 1, finished: vec![2..4], failures: vec![] }
        );
        ledger.finish(&[records[4].clone(), records[1].clone()]);
        assert_eq!(ledger.checkpoint(5), Checkpoint::at(5));
    }

    #[test]
    fn gaps_in_offsets_cost_nothing() {
        let mut ledger = Ledger::default();
        let records = started(&mut ledger, &[0, 7, 5_000_000, 1 << 40]);
        assert_eq!(ledger.open.len(), 2);
        ledger.finish(&records[..1]);
        assert_eq!(ledger.checkpoint((1 << 40) + 1).offset, 7);
        ledger.finish(&records[1..]);
        assert_eq!(ledger.checkpoint((1 << 40) + 1), Checkpoint::at((1 << 40) + 1));
    }

    #[test]
    fn restored_progress_survives_a_second_restart() {
        let stored =
            Checkpoint { offset: 5, finished: vec![6..100, 101..200], failures: vec![(5, 3)] };
        let mut ledger = Ledger::restore(stored.clone());
        assert_eq!(ledger.checkpoint(5), stored);
        assert!(ledger.was_finished(6) && ledger.was_finished(199) && !ledger.was_finished(100));
        let records = started(&mut ledger, &[5, 100]);
        assert_eq!(records[0].attempt(), 4);
        assert_eq!(ledger.checkpoint(150), stored);
        ledger.finish(&records);
        assert_eq!(ledger.checkpoint(150), Checkpoint::at(200));
    }

    #[test]
    fn a_restored_record_that_has_vanished_holds_nothing_back() {
        let stored = Checkpoint { offset: 5, finished: vec![6..9], failures: vec![(5, 1)] };
        assert_eq!(Ledger::restore(stored).checkpoint(7), Checkpoint::at(9));
    }

    #[test]
    fn written_records_are_committed_only_once_durable() {
        let mut ledger = Ledger::default();
        let records = started(&mut ledger, &[3, 4, 5, 6]);
        ledger.finish(&records[..2]);
        ledger.written(3..5);
        assert_eq!(ledger.checkpoint(7).offset, 3);
        ledger.durable(7);
        assert_eq!(ledger.checkpoint(7).offset, 5);
        ledger.finish(&records[2..]);
        ledger.written(5..7);
        assert_eq!(ledger.checkpoint(7).offset, 7);
    }

    #[test]
    fn a_ledger_is_crowded_before_its_metadata_overflows() {
        let mut random = fastrand::Rng::with_seed(7);
        for widest in [2, 40, 5000] {
            let (mut ledger, mut next) = (Ledger::default(), 0);
            while !ledger.is_crowded() {
                let end = next + random.i64(1..=widest);
                ledger.start(next..end);
                next = end + random.i64(1..=widest);
            }
            let stored = Stored { topic_id: 1, checkpoint: ledger.checkpoint(next) };
            let text = stored.encode(MAX_METADATA_BYTES);
            assert!(text.len() > MAX_METADATA_BYTES / 2, "crowded too soon: {}", text.len());
            assert_eq!(Stored::decode(0, text.as_bytes()), Some(stored));
        }
    }
}
