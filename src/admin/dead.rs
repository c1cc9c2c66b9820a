//! Reading a job's dead letters.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;
use serde_json::value::RawValue;

use super::errands::dead_spans;
use super::overview::shown;
use super::{Failed, find_job};
use crate::app::{Config, Errand, ErrandKind, Filter, Posted};
use crate::calendar::Millis;
use crate::fleet::Fleet;
use crate::kafka::{Buried, Extent, Tail, blocking};
use crate::record::{Encoding, Format, LineEncoder, Offset, Parts, Record};
use crate::source::Span;

/// Errors beyond so many distinct ones are not counted apart.
const MOST_ERRORS: usize = 1000;
const ERRORS_SHOWN: usize = 10;

/// How much of them is wanted.
#[derive(Clone, Copy)]
pub(crate) struct Depth {
    /// The newest so many are shown.
    pub shown: usize,
    pub with_redriven: bool,
    /// Reading stops at so many offsets, and at so many bytes, shared between the partitions.
    pub most_read: (Offset, usize),
    /// A longer key or value is cut, and more of headers are left out.
    pub most_bytes: usize,
}

impl Depth {
    /// Bounded, for a running copy.
    pub const GLANCE: Self =
        Self { shown: 50, with_redriven: false, most_read: (10_000, 256 << 20), most_bytes: 4096 };
}

#[derive(Serialize)]
pub(crate) struct Letter {
    pub died: String,
    pub attempts: u32,
    pub outcome: String,
    pub error: String,
    pub redriven: bool,
    pub is_cut: bool,
    /// Its envelope, as it first came.
    pub record: Box<RawValue>,
}

#[derive(Serialize)]
pub(crate) struct Tally {
    pub error: String,
    pub count: u64,
}

#[derive(Default, Serialize)]
pub(crate) struct Listing {
    pub count: u64,
    /// Whether some were left unread.
    pub is_partial: bool,
    /// The commonest first.
    pub errors: Vec<Tally>,
    /// The newest first.
    pub letters: Vec<Letter>,
}

impl Letter {
    fn new(letter: &Buried<'_>, redriven: bool, most_bytes: usize) -> Self {
        let (whole, mut envelope) = (letter.revived(), Vec::new());
        fn cut(bytes: Option<&[u8]>, most: usize) -> Option<&[u8]> {
            bytes.map(|it| {
                &it[..str::from_utf8(it)
                    .map_or(most.min(it.len()), |it| it.floor_char_boundary(most))]
            })
        }
        let parts = Parts {
            key: cut(whole.key(), most_bytes),
            value: cut(whole.value(), most_bytes),
            ..whole.parts()
        };
        let headers = whole.headers().scan(most_bytes, |room, header| {
            *room =
                room.checked_sub(1 + header.name.len() + header.value.map_or(0, <[u8]>::len))?;
            Some(header)
        });
        let record = whole.rebuilt(parts, headers);
        LineEncoder::new(Encoding::Envelope, Format::Bytes).append_envelope(&record, &mut envelope);
        Self {
            died: shown(letter.died()),
            attempts: letter.attempts,
            outcome: letter.outcome.into(),
            error: letter.error.into(),
            redriven,
            is_cut: record.size() < whole.size(),
            record: serde_json::from_slice(&envelope).expect("an envelope is JSON"),
        }
    }
}

struct Search {
    job: String,
    filter: Filter,
    depth: Depth,
    redrives: Vec<Posted>,
    count: u64,
    errors: BTreeMap<String, u64>,
    /// By time, partition and offset, with whether each has been redriven.
    newest: BTreeMap<(Millis, i32, Offset), (Record, bool)>,
}

impl Search {
    fn consider(&mut self, mut record: Record, log: &Span) {
        let is_wanted = |it: &Buried<'_>| it.job == self.job && self.filter.matches(it);
        let Some(letter) = Buried::read(&record).filter(is_wanted) else { return };
        let redriven = self.redrives.iter().any(|it| it.errand.claims(&letter, log));
        if redriven && !self.depth.with_redriven {
            return;
        }
        self.count += 1;
        if self.errors.len() < MOST_ERRORS || self.errors.contains_key(letter.error) {
            *self.errors.entry(letter.error.into()).or_default() += 1;
        }
        let place = (letter.died(), log.partition, record.offset);
        record.detach();
        self.newest.insert(place, (record, redriven));
        if self.newest.len() > self.depth.shown {
            self.newest.pop_first();
        }
    }

    fn into_listing(self, is_partial: bool) -> Listing {
        let mut errors =
            Vec::from_iter(self.errors.into_iter().map(|(error, count)| Tally { error, count }));
        errors.sort_by_key(|tally| Reverse(tally.count));
        errors.truncate(ERRORS_SHOWN);
        let letter = |(record, redriven): (Record, bool)| {
            Some(Letter::new(&Buried::read(&record)?, redriven, self.depth.most_bytes))
        };
        let letters = self.newest.into_values().rev().filter_map(letter).collect();
        Listing { count: self.count, is_partial, errors, letters }
    }
}

/// `progress` is told how many offsets have been read, and how many there are.
pub(crate) async fn list(
    config: &Config,
    fleet: &Arc<Fleet>,
    name: &str,
    filter: Filter,
    depth: Depth,
    progress: impl Fn(u64, u64) + Send + 'static,
) -> Result<Listing, Failed> {
    let job = find_job(config, name)?;
    let mut spans = dead_spans(config, fleet, job).await?;
    fleet.open(false).await?;
    let redrives = fleet.look(|board| Posted::of(board, name, ErrandKind::Redrive));
    if !depth.with_redriven {
        Errand::pass_claimed(&mut spans, &filter, &redrives);
    }
    spans.retain(|span| span.len() > 0);
    let (mut is_partial, shares) = (false, spans.len().max(1));
    for span in &mut spans {
        let start = span.end.saturating_sub(depth.most_read.0 / shares as Offset);
        is_partial |= start > span.start;
        span.start = span.start.max(start);
    }
    let (cluster, group) = (fleet.topic.cluster.clone(), job.group_in(&config.app));
    let (job, errors, newest) = (name.to_owned(), BTreeMap::new(), BTreeMap::new());
    let mut search = Search { job, filter, depth, redrives, count: 0, errors, newest };
    let listing = blocking(move || {
        let (total, mut read) = (spans.iter().map(Span::len).sum(), 0);
        for span in &spans {
            let mut tail =
                Tail::new(&cluster, &group, &span.origin(), (Some(span.start), Extent::Present))?;
            let mut room = depth.most_read.1 / shares;
            while !tail.has_reached_end() && room > 0 {
                for record in tail.read()? {
                    (read, room) = (read + 1, room.saturating_sub(record.size()));
                    search.consider(record, span);
                }
                progress(read, total);
            }
            is_partial |= !tail.has_reached_end();
        }
        Ok(search.into_listing(is_partial))
    });
    Ok(listing.await?)
}
