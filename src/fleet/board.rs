//! The latest entry under each key, and what follows from them. Nothing here does I/O.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::de::DeserializeOwned;

use super::entries::{Member, Progress, Request, decode, keys};
use crate::calendar::{Millis, between};
use crate::model::Problem;
use crate::policy::Pace;
use crate::record::Offset;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Sight {
    #[default]
    Unknown,
    /// There is no state topic, or none that this user may read.
    Absent,
    /// It has been read to its end at least once.
    Read,
}

pub(crate) struct Entry {
    pub offset: Offset,
    /// By the broker's clock.
    pub time: Millis,
    value: Box<[u8]>,
}

struct Line {
    rate: String,
    pace: Pace,
    /// What the last request of each of this copy's askers must wait.
    own_waits: BTreeMap<String, Duration>,
}

#[derive(Default)]
pub(crate) struct Board {
    pub sight: Sight,
    pub problem: Option<Problem>,
    pub(super) topic_id: u128,
    pub(super) next: Offset,
    /// That of the last entry. All readers so agree on who is alive.
    pub time: Millis,
    entries: BTreeMap<String, Entry>,
    lines: BTreeMap<String, Line>,
}

impl Board {
    pub(super) fn new(sight: Sight, topic_id: u128) -> Self {
        Self { sight, topic_id, ..Self::default() }
    }

    /// Returns whether anybody may be waiting for it. `me` is this copy.
    pub(super) fn apply(
        &mut self,
        (offset, time): (Offset, Millis),
        key: &str,
        value: Option<&[u8]>,
        me: &str,
    ) -> bool {
        if offset < self.next {
            return false;
        }
        (self.next, self.time) = (offset + 1, time);
        if let Some(job) = key.strip_prefix(keys::RATES) {
            let request = value.and_then(|value| decode(key, value).ok());
            request.into_iter().for_each(|request| self.line_up(job, request, me));
            return false;
        }
        match value {
            Some(value) => {
                self.entries.insert(key.into(), Entry { offset, time, value: value.into() })
            }
            None => self.entries.remove(key),
        };
        !key.starts_with(keys::REPORTS)
    }

    fn line_up(&mut self, job: &str, request: Request, me: &str) {
        let [cost, credit, backlog] =
            [request.cost_nanos, request.credit_nanos, request.backlog_nanos]
                .map(Duration::from_nanos);
        let time = between(0, self.time);
        let new = || Line {
            rate: request.rate.clone(),
            pace: Pace::new(time, backlog),
            own_waits: BTreeMap::new(),
        };
        let line = self.lines.entry(job.to_owned()).or_insert_with(new);
        if line.rate != request.rate {
            // Copies share one line while a new rate is rolled out, but a slow one's is cut short.
            let backlog = line.pace.wait(time, Duration::ZERO).min(Duration::from_secs(1));
            (line.rate, line.pace) = (request.rate.clone(), Pace::new(time, backlog));
        }
        let wait = line.pace.reserve(time, cost, credit);
        if request.copy.starts_with(me) {
            line.own_waits.insert(request.copy, wait);
        }
    }

    /// How long a grant would have to wait, if it were asked for at `time` or after the last entry.
    pub(super) fn wait(&self, (job, rate): (&str, &str), cost: Duration, time: Millis) -> Duration {
        let line = self.lines.get(job).filter(|line| line.rate == rate);
        line.map_or(Duration::ZERO, |line| line.pace.wait(between(0, time.max(self.time)), cost))
    }

    pub(super) fn own_wait(&self, job: &str, asker: &str) -> Option<Duration> {
        self.lines.get(job)?.own_waits.get(asker).copied()
    }

    pub fn entry(&self, key: &str) -> Option<&Entry> {
        self.entries.get(key)
    }

    fn under(&self, prefix: &str) -> impl Iterator<Item = (&String, &Entry)> {
        self.entries.range(prefix.to_owned()..).take_while(move |(key, _)| key.starts_with(prefix))
    }

    pub fn keys(&self, prefix: &str) -> Vec<String> {
        self.under(prefix).map(|(key, _)| key.clone()).collect()
    }

    /// Leaves out what cannot be read.
    pub fn all<T: DeserializeOwned>(
        &self,
        prefix: &str,
    ) -> impl Iterator<Item = (&String, &Entry, T)> {
        self.under(prefix).filter_map(|(key, it)| Some((key, it, decode(key, &it.value).ok()?)))
    }

    /// Each copy's name and entry, and for how many leases it has been silent at `time`.
    pub(super) fn members(&self, time: Millis) -> impl Iterator<Item = (&str, Member, u64)> {
        self.all::<Member>(keys::COPIES).map(move |(key, entry, member)| {
            // The broker's clock may also have been set back.
            let silence = time.abs_diff(entry.time) / member.lease.max(1).unsigned_abs();
            (&key[keys::COPIES.len()..], member, silence)
        })
    }

    /// Whether a copy that is alive does this work, or could.
    pub fn is_offered(&self, work: &str) -> bool {
        self.members(self.time).any(|(_, member, silence)| silence == 0 && member.has_part_in(work))
    }

    pub fn last_wake(&self, job: &str) -> Option<Offset> {
        Some(self.entry(&keys::wake(job))?.offset)
    }

    /// The keys of a shard's progress, oldest first. An epoch above its entry's own offset is from
    /// an earlier state topic.
    pub(super) fn tenures(&self, job: &str, shard: u32) -> Vec<String> {
        let mut tenures = self.keys(&keys::shard(job, shard));
        tenures.sort_by_key(|key| *key <= keys::progress(job, shard, self.entries[key].offset));
        tenures
    }

    pub fn progress(&self, job: &str, shard: u32) -> Result<Option<Progress>, Problem> {
        let Some(key) = self.tenures(job, shard).pop() else { return Ok(None) };
        let Entry { offset, value, .. } = &self.entries[&key];
        let progress: Progress = decode(&key, value)?;
        Ok(Some(Progress { drained: progress.drained.filter(|wake| wake < offset), ..progress }))
    }

    /// Whether `holds` is true of all of a job's shards.
    pub fn all_shards(&self, job: &str, shards: u32, holds: impl Fn(&Progress) -> bool) -> bool {
        (0..shards)
            .all(|shard| self.progress(job, shard).is_ok_and(|it| it.is_some_and(|it| holds(&it))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fleet::encode;

    #[test]
    fn neither_a_stale_owner_nor_one_from_an_earlier_topic_overwrites_a_checkpoint() {
        let mut board = Board::default();
        for (offset, epoch, counts) in
            [(3, 9000, 9000), (8, 7, 7), (9, 5, 7), (10, 9000, 7), (11, 11, 11)]
        {
            let (checkpoint, drained) = (Some(epoch.to_string()), Some(epoch - 1));
            let entry = encode(&Progress { checkpoint, drained, ..Progress::default() });
            board.apply((offset, 0), &keys::progress("job", 0, epoch), Some(&entry), "");
            let progress = board.progress("job", 0).unwrap().unwrap();
            assert_eq!(progress.checkpoint, Some(counts.to_string()));
            assert!(progress.drained < Some(offset));
        }
    }

    #[test]
    fn a_checkpoint_of_a_later_release_is_not_guessed_at() {
        let mut board = Board::default();
        board.apply((1, 0), &keys::progress("job", 0, 0), Some(br#"{"version":2}"#), "");
        assert!(board.progress("job", 0).unwrap_err().to_string().contains("a later release"));
    }
}
