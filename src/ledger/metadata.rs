//! A checkpoint as commit metadata: `kollector1:<topic id>:<offset>:<ranges>:<attempts>`.
//!
//! The last two are lists of positive numbers, Elias-gamma coded and then in base64. Ranges
//! alternate the lengths of unfinished and finished runs, from the offset on. Attempts alternate
//! the distance from the previous such record and its count.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;

use super::Checkpoint;
use crate::record::Offset;

/// The default of the broker's `offset.metadata.max.bytes`.
pub(crate) const MAX_METADATA_BYTES: usize = 4096;

const VERSION: &str = "kollector1";

/// Whether that many ranges, with these total lengths, may near the limit. The last quarter is
/// left for the ranges that records already started will make as they finish.
pub(super) fn is_crowded(ranges: usize, unfinished_len: i64, finished_len: i64) -> bool {
    // The logarithm is concave, so runs of the mean length are the costliest case.
    let bits = |total: i64| 2.0 * (total as f64 / ranges as f64).max(1.0).log2() + 1.0;
    let characters = ranges as f64 * (bits(unfinished_len) + bits(finished_len)) / 6.0;
    characters > MAX_METADATA_BYTES as f64 * 0.75
}

/// What a commit holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Stored {
    pub topic_id: u128,
    pub checkpoint: Checkpoint,
}

impl Stored {
    /// Keeps within `limit` bytes by leaving out attempts, then the highest ranges, then all.
    /// What is left out can cause repeats, never loss.
    pub fn encode(&self, limit: usize) -> String {
        let Checkpoint { offset, finished, failures } = &self.checkpoint;
        let head = format!("{VERSION}:{:032x}:{offset}", self.topic_id);
        let Some(room) = limit.checked_sub(head.len() + 2) else { return String::new() };

        let ends = std::iter::once(*offset).chain(finished.iter().map(|range| range.end));
        let runs =
            ends.zip(finished).map(|(end, range)| [range.start - end, range.end - range.start]);
        let ranges = pack(runs, room);

        let previous = std::iter::once(offset - 1).chain(failures.iter().map(|(at, _)| *at));
        let counts =
            previous.zip(failures).map(|(before, (at, count))| [at - before, (*count).into()]);
        let attempts = pack(counts, room - ranges.len());
        format!("{head}:{ranges}:{attempts}")
    }

    /// `None` for metadata that is not ours, or that a tool has copied to another offset.
    pub fn decode(offset: Offset, metadata: &[u8]) -> Option<Self> {
        let fields: Vec<&str> = str::from_utf8(metadata).ok()?.split(':').collect();
        let [VERSION, topic_id, own_offset, ranges, attempts] = fields[..] else { return None };
        if own_offset.parse() != Ok(offset) {
            return None;
        }
        let mut checkpoint = Checkpoint::at(offset);
        let mut end = offset;
        for [unfinished, finished] in unpack(ranges)? {
            let start = end.checked_add(unfinished)?;
            end = start.checked_add(finished)?;
            checkpoint.finished.push(start..end);
        }
        let mut at = offset.checked_sub(1)?;
        for [distance, count] in unpack(attempts)? {
            at = at.checked_add(distance)?;
            checkpoint.failures.push((at, count.try_into().ok()?));
        }
        Some(Self { topic_id: u128::from_str_radix(topic_id, 16).ok()?, checkpoint })
    }
}

/// Codes as many whole pairs as fit in `room` characters.
fn pack(pairs: impl Iterator<Item = [i64; 2]>, room: usize) -> String {
    let width = |number: i64| 2 * number.ilog2() as usize + 1;
    let (mut bytes, mut len) = (Vec::new(), 0);
    for pair in pairs {
        if len + width(pair[0]) + width(pair[1]) > room * 3 / 4 * 8 {
            break;
        }
        for number in pair {
            // The leading zeros say how many bits follow.
            for shift in (0..width(number)).rev() {
                bytes.resize(len / 8 + 1, 0u8);
                bytes[len / 8] |= (((number as u128) >> shift) as u8 & 1) << (7 - len % 8);
                len += 1;
            }
        }
    }
    BASE64.encode(bytes)
}

fn unpack(text: &str) -> Option<Vec<[i64; 2]>> {
    let bytes = BASE64.decode(text).ok()?;
    let mut bits = bytes.iter().flat_map(|byte| (0..8).rev().map(move |shift| byte >> shift & 1));
    let mut numbers = Vec::new();
    while let Some(zeros) = bits.position(|bit| bit == 1) {
        let shift_in = |number: i64, _| Some(number.checked_mul(2)? | i64::from(bits.next()?));
        numbers.push((0..zeros).try_fold(1, shift_in)?);
    }
    let (pairs, odd) = numbers.as_chunks();
    odd.is_empty().then(|| pairs.to_vec())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn stored(offset: Offset, runs: &[(i64, i64)]) -> Stored {
        let (mut checkpoint, mut end) = (Checkpoint::at(offset), offset);
        for (unfinished, finished) in runs {
            checkpoint.failures.push((end, *finished as u32));
            checkpoint.finished.push(end + unfinished..end + unfinished + finished);
            end += unfinished + finished;
        }
        Stored { topic_id: 0xabc, checkpoint }
    }

    #[test]
    fn foreign_or_moved_metadata_is_ignored() {
        let text = stored(5, &[(1, 3)]).encode(MAX_METADATA_BYTES);
        assert_eq!(Stored::decode(6, text.as_bytes()), None);
        for foreign in [&b""[..], b"\xff\xfe", b"consumer-7", b"kollector2:0:5::"] {
            assert_eq!(Stored::decode(5, foreign), None);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn what_fits_comes_back_and_nothing_is_invented(
            offset in 0..1i64 << 50,
            runs in prop::collection::vec((1..1i64 << 20, 1..300i64), 0..200),
            limit in 70..5000usize,
        ) {
            let whole = stored(offset, &runs);
            let text = whole.encode(limit);
            prop_assert!(text.len() <= limit && text.is_ascii());
            let back = Stored::decode(offset, text.as_bytes()).unwrap();
            prop_assert!(whole.checkpoint.finished.starts_with(&back.checkpoint.finished));
            prop_assert!(whole.checkpoint.failures.starts_with(&back.checkpoint.failures));
            if whole.encode(usize::MAX / 8).len() + 2 < limit {
                prop_assert_eq!(back, whole);
            }
        }
    }

    #[test]
    fn damaged_metadata_gives_a_sound_checkpoint_or_nothing() {
        let samples = [&[(1, 3), (4, 4)][..], &[(1 << 40, 200); 5], &[]]
            .map(|runs| stored(5, runs).encode(MAX_METADATA_BYTES));
        crate::fuzz::fuzz(&samples.each_ref().map(String::as_str), |bytes| {
            let Some(back) = Stored::decode(5, bytes) else { return false };
            let bounds = back.checkpoint.finished.iter().flat_map(|range| [range.start, range.end]);
            assert!(std::iter::once(5).chain(bounds).is_sorted_by(|a, b| a < b));
            let again = back.encode(MAX_METADATA_BYTES);
            assert_eq!(Stored::decode(5, again.as_bytes()), Some(back));
            true
        });
    }
}
