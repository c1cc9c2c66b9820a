//! A shard's pages under way, and the size of the next. Nothing here reads a clock or does I/O.

use std::collections::VecDeque;
use std::time::Duration;

use crate::fleet::Progress;
use crate::policy::Rate;
use crate::queue::Amount;
use crate::record::Offset;

/// Behind a stuck record, later pages are merged past this many.
const MOST_PAGES: usize = 64;
/// A stop finishes what has been fetched, so a page should be handled in about this long.
const PAGE_TIME: Duration = Duration::from_secs(4);
/// A slow handler gets no fewer, since its calls may be slow and yet many at once.
const FIRST_SIZE: usize = 1000;

/// Maps the finished prefix of a shard's records to its progress.
pub(super) struct Pages {
    /// Each with the offset after its last record.
    open: VecDeque<(Offset, Progress)>,
    finished: Progress,
    /// The offset after all records.
    pub next: Offset,
}

impl Pages {
    pub fn new(progress: Progress, first: Offset) -> Self {
        Self { open: VecDeque::new(), finished: progress, next: first }
    }

    /// What will hold once all that has been fetched is finished.
    pub fn latest(&self) -> &Progress {
        self.open.back().map_or(&self.finished, |(_, progress)| progress)
    }

    pub fn push(&mut self, records: usize, progress: Progress) {
        self.next += records as Offset;
        if records == 0 || self.open.len() == MOST_PAGES {
            self.open.pop_back();
        }
        self.open.push_back((self.next, progress));
    }

    pub fn finished(&mut self, below: Offset) -> &Progress {
        while let Some((_, progress)) = self.open.pop_front_if(|(end, _)| *end <= below) {
            self.finished = progress;
        }
        &self.finished
    }
}

pub(super) struct PageSize {
    most: usize,
    /// The job's, and its number of shards.
    rate: Option<(Rate, u32)>,
    handled_in_time: usize,
    record_bytes: usize,
}

impl PageSize {
    pub fn new(most: usize, rate: Option<(Rate, u32)>) -> Self {
        Self { most, rate, handled_in_time: FIRST_SIZE, record_bytes: 1 }
    }

    /// For a shard that has this much of the queue.
    pub fn within(&self, share: Amount) -> usize {
        let allowed =
            |(rate, shards): (Rate, u32)| rate.records_in(PAGE_TIME / shards, self.record_bytes);
        let room = share.records.min(share.bytes / self.record_bytes) / 4;
        let limits = [self.most, self.handled_in_time, room, self.rate.map_or(usize::MAX, allowed)];
        limits.into_iter().min().unwrap_or(1).max(1)
    }

    /// `waited` is how long the page kept the next one waiting.
    pub fn learn(&mut self, page: Amount, waited: Duration) {
        if page.records > 0 {
            let in_time = page.records as f64 * PAGE_TIME.div_duration_f64(waited);
            let before = self.handled_in_time;
            // One stuck record, or a window that closes, says little of the next page.
            let least = if waited > PAGE_TIME { before / 4 } else { before };
            self.handled_in_time =
                (in_time as usize).clamp(least.max(FIRST_SIZE), before.saturating_mul(4));
            self.record_bytes = page.bytes.div_ceil(page.records);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);
    const SHARE: Amount = Amount { records: 100_000, bytes: 64 << 20 };

    fn page(records: usize, each: usize) -> Amount {
        Amount { records, bytes: records * each }
    }

    #[test]
    fn the_size_follows_the_cap_the_rate_the_handler_and_the_queue() {
        let rated = |most, shards| PageSize::new(most, Some((Rate::records(50, SECOND), shards)));
        assert_eq!(
            [rated(10, 1), rated(500, 1), rated(500, 4)].map(|it| it.within(SHARE)),
            [10, 200, 50]
        );
        let mut size = PageSize::new(10_000, None);
        for (waited, expected) in
            [(0, 4000), (0, 10_000), (8, 5000), (3600, 1250), (3600, 1000), (2, 2000)]
        {
            size.learn(page(size.within(SHARE), 100), waited * SECOND);
            assert_eq!(size.within(SHARE), expected);
        }
        size.learn(page(10, 1 << 20), SECOND);
        assert_eq!(size.within(SHARE), 16);
    }

    /// The checkpoint is the number of records fetched, and a crash goes back to the saved one.
    #[test]
    fn a_checkpoint_never_passes_an_unfinished_record_and_reaches_the_end() {
        for seed in crate::fuzz::seeds(200) {
            let mut random = fastrand::Rng::with_seed(seed);
            let count = |progress: &Progress| progress.checkpoint.as_ref().map_or(0, String::len);
            let (mut saved, mut is_done) = (Progress::default(), [false; 300]);
            for crashes_left in (0..4).rev() {
                let (first, base) = (random.i64(0..1000), count(&saved));
                let (mut pages, mut unfinished) = (Pages::new(saved.clone(), first), Vec::new());
                let (steps, stalls) =
                    (if crashes_left == 0 { 2000 } else { random.usize(..300) }, random.bool());
                for step in 0..steps {
                    let fetched = count(pages.latest());
                    let end = (fetched + random.usize(..4)).min(is_done.len());
                    pages.push(
                        end - fetched,
                        Progress { checkpoint: Some("x".repeat(end)), ..Progress::default() },
                    );
                    unfinished.extend(fetched..end);
                    if let Some(index) =
                        random.choice(usize::from(stalls && step < 250)..unfinished.len())
                    {
                        is_done[unfinished.remove(index)] = true;
                    }
                    let below =
                        unfinished.first().map_or(pages.next, |it| first + (it - base) as Offset);
                    saved = pages.finished(below).clone();
                    assert!(!is_done[..count(&saved)].contains(&false), "seed {seed}");
                    assert!(pages.open.len() <= MOST_PAGES);
                }
            }
            assert_eq!(count(&saved), is_done.len(), "seed {seed}");
        }
    }
}
