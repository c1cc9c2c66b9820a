//! How the queue's bounds are shared out among jobs and streams.

use std::iter::Sum;
use std::ops::{AddAssign, SubAssign};

use crate::config::{Bytes, Setting, Value};
use crate::record::Record;

/// The bounds of the queue, over all jobs. Records count until they are handled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QueueSettings {
    /// The most records.
    pub max_records: usize,
    /// The most bytes: keys, values, headers, and 64 for each record.
    pub max_bytes: usize,
}

impl Default for QueueSettings {
    fn default() -> Self {
        Self { max_records: 100_000, max_bytes: 64 << 20 }
    }
}

impl Setting for QueueSettings {
    fn read(value: &Value<'_>) -> Option<Self> {
        let (mut table, mut queue) = (value.table()?, Self::default());
        table.update("max_records", &mut queue.max_records);
        queue.max_bytes = table.get("max_bytes").map_or(queue.max_bytes, |Bytes(bytes)| bytes);
        Some(queue)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Amount {
    pub records: usize,
    pub bytes: usize,
}

impl Amount {
    pub fn of<'a>(records: impl IntoIterator<Item = &'a Record>) -> Self {
        records.into_iter().map(|record| Self { records: 1, bytes: record.size() }).sum()
    }

    fn zip(self, other: Self, combine: impl Fn(usize, usize) -> usize) -> Self {
        Self {
            records: combine(self.records, other.records),
            bytes: combine(self.bytes, other.bytes),
        }
    }

    pub(super) fn less(self, other: Self) -> Self {
        self.zip(other, usize::saturating_sub)
    }

    fn times(self, factor: usize) -> Self {
        Self { records: self.records * factor, bytes: self.bytes * factor }
    }

    pub fn divided(self, parts: usize) -> Self {
        Self { records: self.records / parts, bytes: self.bytes / parts }
    }

    pub fn fits(self, limit: Self) -> bool {
        self.records <= limit.records && self.bytes <= limit.bytes
    }

    pub fn reaches(self, limit: Self) -> bool {
        self.records >= limit.records || self.bytes >= limit.bytes
    }
}

impl From<QueueSettings> for Amount {
    fn from(bounds: QueueSettings) -> Self {
        Self { records: bounds.max_records, bytes: bounds.max_bytes }
    }
}

impl AddAssign for Amount {
    fn add_assign(&mut self, other: Self) {
        *self = self.zip(other, |a, b| a + b);
    }
}

impl SubAssign for Amount {
    fn sub_assign(&mut self, other: Self) {
        *self = self.zip(other, |a, b| a - b);
    }
}

impl Sum for Amount {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        amounts.fold(Self::default(), |sum, amount| sum.zip(amount, |a, b| a + b))
    }
}

/// A job's part of the queue. A quarter of it is reserved, in equal parts, for its streams, so
/// that a stuck one cannot starve the others. The rest is a pool for whichever comes first.
pub(super) struct Share {
    size: Amount,
    reserve: Amount,
    pool: Amount,
    used: Amount,
    /// Below `size - used` only while other jobs still fill what were larger shares.
    free_overall: Amount,
}

impl Share {
    pub fn new(size: Amount, streams: usize, used: Amount, free_overall: Amount) -> Self {
        let streams = streams.max(1);
        let reserve = size.divided(4 * streams);
        Self { size, reserve, pool: size.less(reserve.times(streams - 1)), used, free_overall }
    }

    /// A stream has its reserve even while others still hold what were larger shares.
    fn room(&self, held: Amount) -> Amount {
        let from_pool = self.pool.less(self.used).zip(self.free_overall, usize::min);
        self.reserve.less(held).zip(from_pool, usize::max)
    }

    fn takes(&self, held: Amount, room: Amount, added: Amount) -> bool {
        added.fits(room) || (added.records == 1 && held.records == 0 && self.has_slot())
    }

    /// How many of `records` a stream that holds `held` may add.
    pub fn admit<'a>(&self, held: Amount, records: impl Iterator<Item = &'a Record>) -> usize {
        let (room, mut added) = (self.room(held), Amount::default());
        let fits = |record: &&Record| {
            added += Amount::of([*record]);
            self.takes(held, room, added)
        };
        records.take_while(fits).count()
    }

    /// The bytes of finished records that one stream may keep alive, because they share buffers
    /// with parked ones. Over all streams, that is half of the share.
    pub fn pin_allowance(&self) -> usize {
        2 * self.reserve.bytes
    }

    /// The records that one stream may keep room for. Over all streams, that is most of the share.
    pub fn spare_records(&self) -> usize {
        3 * self.reserve.records
    }

    /// Whether an empty stream may add one record of any size.
    fn has_slot(&self) -> bool {
        self.used.records == 0
            || !(self.used.reaches(self.size) || Amount::default().reaches(self.free_overall))
    }

    /// Whether a stream that holds `held` is about to run dry, and could take its `next` record.
    pub fn is_starving(&self, held: Amount, next: Amount) -> bool {
        held.fits(self.reserve.divided(2)) && self.takes(held, self.room(held), next)
    }

    /// Whether it is worth fetching again for a stream whose `next` record was refused.
    pub fn is_hungry(&self, held: Amount, next: Amount) -> bool {
        let pool_has_room = self.pool.divided(4).fits(self.pool.less(self.used));
        self.is_starving(held, next) || (pool_has_room && self.takes(held, self.room(held), next))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SIZE: Amount = Amount { records: 160, bytes: 1 << 20 };

    fn admitted(used: usize, held: usize, records: &[Record]) -> usize {
        let amount = |records| Amount { records, bytes: records * 100 };
        let share = Share::new(SIZE, 4, amount(used), SIZE.less(amount(used)));
        share.admit(amount(held), records.iter())
    }

    #[test]
    fn a_stream_that_fills_the_pool_leaves_the_others_their_reserves() {
        let records = vec![Record::new("v"); 1000];
        assert_eq!(admitted(0, 0, &records), 130);
        assert_eq!(admitted(130, 130, &records), 0);
        assert_eq!(admitted(130, 0, &records), 10);
        assert_eq!(admitted(154, 4, &records), 6);
        assert_eq!(admitted(160, 10, &records), 0);
        assert_eq!(admitted(300, 0, &records), 10, "its share has shrunk");
    }

    #[test]
    fn one_record_may_be_larger_than_the_share() {
        let records = vec![Record::new(vec![0; 2 << 20]); 2];
        assert_eq!(admitted(0, 0, &records), 1);
        assert_eq!(admitted(5, 5, &records), 0);
        let overfull = Share::new(SIZE, 4, Amount::of(&records[..1]), Amount::default());
        assert_eq!(overfull.admit(Amount::default(), records.iter()), 0);
        assert!(!overfull.is_hungry(Amount::default(), Amount::of(&records[..1])));
    }
}
