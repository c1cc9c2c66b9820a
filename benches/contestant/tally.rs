//! Counts handled records, and times them from a tenth of the way through.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use serde_json::{Value, json};

/// The count and the sum of offsets share a word, so that a record costs one atomic addition.
const COUNT_BITS: u32 = 28;

#[derive(Default)]
pub struct Tally {
    expected: u64,
    word: AtomicU64,
    first: OnceLock<Instant>,
    tenth: OnceLock<Instant>,
    last: OnceLock<Instant>,
}

pub fn checksum(sum_of_offsets: u64) -> u64 {
    sum_of_offsets << COUNT_BITS >> COUNT_BITS
}

impl Tally {
    pub fn new(expected: u64) -> &'static Self {
        Box::leak(Box::new(Self { expected, ..Self::default() }))
    }

    #[inline]
    pub fn add(&self, records: u64, sum_of_offsets: u64) {
        let before =
            self.word.fetch_add((sum_of_offsets << COUNT_BITS) + records, Ordering::Relaxed)
                % (1 << COUNT_BITS);
        for (count, mark) in
            [(1, &self.first), (self.expected / 10, &self.tenth), (self.expected, &self.last)]
        {
            if before < count && count <= before + records {
                mark.get_or_init(Instant::now);
            }
        }
    }

    pub fn is_complete(&self) -> bool {
        self.last.get().is_some()
    }

    pub fn result(&self) -> Value {
        let word = self.word.load(Ordering::Relaxed);
        let since =
            |mark: &OnceLock<Instant>| Some((*self.last.get()? - *mark.get()?).as_secs_f64());
        json!({
            "records": word % (1 << COUNT_BITS),
            "checksum": word >> COUNT_BITS,
            "rate": since(&self.tenth).map(|seconds| self.expected as f64 * 0.9 / seconds),
            "seconds": since(&self.first),
        })
    }
}
