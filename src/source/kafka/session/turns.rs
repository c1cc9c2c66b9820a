//! Making lagging partitions take turns.
//!
//! Whenever its prefetch has been full, librdkafka starts again at its first partitions, and one
//! fetch has room for only a few. Left alone, those would be read to their ends before any other.
//! So a partition that has had its turn rests until the other lagging ones have had theirs.

use std::time::{Duration, Instant};

use super::Session;
use crate::source::kafka::partition::{Flow, Reader};

/// A turn ends after this long, if the job is too slow to end it by its size.
const LONGEST_TURN: Duration = Duration::from_secs(2);
/// A round ends early after this long without records: the rest may be behind an open
/// transaction, or without a leader.
const SILENCE: Duration = Duration::from_millis(100);

/// The size of a turn. A rest throws prefetch away, so this is well above that.
pub(super) fn turn_bytes(share_bytes: usize) -> usize {
    (share_bytes / 4).max(4 << 20)
}

impl Session {
    pub(super) fn take_turns(&mut self, now: Instant) {
        let (bytes, is_full) = (turn_bytes(self.share.bytes), self.backpressure.is_full());
        let is_over = |reader: &Reader| {
            let is_over = |(since, size)| size >= bytes || (is_full && now >= since + LONGEST_TURN);
            reader.flow == Flow::Fetching && reader.turn.is_some_and(is_over)
        };
        if !self.readers().any(|(_, reader)| reader.flow == Flow::Resting || is_over(reader)) {
            return;
        }
        self.refresh_ends();
        let is_silent = !is_full && now >= self.last_delivery + SILENCE;
        let is_waiting = |reader: &Reader| {
            matches!(reader.flow, Flow::Fetching | Flow::Seeking)
                && reader.turn.is_none()
                && reader.end > reader.next
        };
        let has_round_ended = is_silent || !self.readers().any(|(_, reader)| is_waiting(reader));

        let mut resting = Vec::new();
        for (origin, reader) in self.readers() {
            if has_round_ended {
                reader.turn = None;
                if reader.flow == Flow::Resting {
                    reader.flow = Flow::Seeking;
                }
            } else if is_over(reader) && reader.end > reader.next {
                reader.flow = Flow::Resting;
                resting.push(origin.clone());
            } else if is_over(reader) {
                reader.turn = Some((now, 0));
            }
        }
        self.watch.signs.has_held_back |= !resting.is_empty();
        self.watch.signs.has_gone_hungry |= is_silent;
        self.consumer.pause(&resting);
        if !has_round_ended {
            self.wake_at(now + SILENCE / 2);
        }
    }
}
