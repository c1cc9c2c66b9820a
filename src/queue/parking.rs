//! Records that wait behind their lanes' heads: linked lists in one slab, so that parking a
//! record allocates nothing.

use std::collections::VecDeque;
use std::num::NonZeroU32;

use crate::record::{Offset, Record};

/// An index into the slab, plus one.
type Link = NonZeroU32;

/// One lane's parked records.
#[derive(Clone, Copy, Default)]
pub(super) struct Line(Option<(Link, Link)>);

impl Line {
    #[inline]
    pub fn is_empty(self) -> bool {
        self.0.is_none()
    }
}

struct Slot {
    record: Option<Record>,
    next: Option<Link>,
}

#[derive(Default)]
pub(super) struct Parking {
    slots: Vec<Slot>,
    free: Vec<Link>,
    /// Records that may still pin their fetch's buffer, each with `passed` as it was parked.
    pinning: VecDeque<(Link, Offset, usize)>,
    /// The bytes that have come out of fetches.
    passed: usize,
}

impl Parking {
    #[inline]
    fn slot(&mut self, link: Link) -> &mut Slot {
        &mut self.slots[link.get() as usize - 1]
    }

    fn store(&mut self, record: Record, next: Option<Link>) -> Link {
        let slot = Slot { record: Some(record), next };
        if let Some(link) = self.free.pop() {
            *self.slot(link) = slot;
            return link;
        }
        self.slots.push(slot);
        u32::try_from(self.slots.len())
            .ok()
            .and_then(Link::new)
            .expect("the queue holds under 2^32 records")
    }

    /// Most records wait only a moment, so this one is copied out later, if need be.
    pub fn push_back(&mut self, line: &mut Line, record: Record) {
        let offset = record.offset;
        let link = self.store(record, None);
        self.pinning.push_back((link, offset, self.passed));
        if let Some((_, last)) = line.0 {
            self.slot(last).next = Some(link);
        }
        line.0 = Some((line.0.map_or(link, |(first, _)| first), link));
    }

    pub fn push_front(&mut self, line: &mut Line, record: Record) {
        let link = self.store(record, line.0.map(|(first, _)| first));
        line.0 = Some((link, line.0.map_or(link, |(_, last)| last)));
    }

    #[inline]
    pub fn pop_if(
        &mut self,
        line: &mut Line,
        wanted: impl FnOnce(&Record) -> bool,
    ) -> Option<Record> {
        let (first, last) = line.0?;
        let slot = self.slot(first);
        let record = slot.record.take_if(|record| wanted(record))?;
        line.0 = slot.next.map(|next| (next, last));
        self.free.push(first);
        Some(record)
    }

    /// Counts a record that has left its fetch, and copies out those parked more than
    /// `allowance` bytes before it. So parked records pin no more than that.
    #[inline]
    pub fn pass(&mut self, bytes: usize, allowance: usize) {
        self.passed = self.passed.wrapping_add(bytes);
        let passed = self.passed;
        while let Some((link, offset, _)) =
            self.pinning.pop_front_if(|(.., at)| passed.wrapping_sub(*at) > allowance)
        {
            if let Some(record) = self.slot(link).record.as_mut().filter(|it| it.offset == offset) {
                record.detach();
            }
        }
    }

    /// Moves all `lines` to a new slab, if this one has room for more than `records`.
    pub fn shrink<'a>(&mut self, records: usize, lines: impl Iterator<Item = &'a mut Line>) {
        if self.slots.len() <= records {
            return;
        }
        let mut old = std::mem::take(self);
        for line in lines {
            let mut old_line = std::mem::take(line);
            while let Some(mut record) = old.pop_if(&mut old_line, |_| true) {
                record.detach();
                self.push_back(line, record);
            }
        }
    }
}
