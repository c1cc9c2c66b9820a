//! A replay or a redrive: what it takes, and the finite job that does it.
//!
//! An errand is kept in the state topic, so that all copies share it and it outlasts them. A
//! redrive is kept after its end too: it claims each dead letter that it matches, below its ends,
//! unless an earlier one does.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Job;
use crate::calendar::Millis;
use crate::fleet::{Board, keys};
use crate::kafka::Buried;
use crate::record::{Format, Record};
use crate::source::{Bounds, KafkaSource, OnGap, Sieve, Span};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ErrandKind {
    Replay,
    Redrive,
}

impl ErrandKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Replay => "replay",
            Self::Redrive => "redrive",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Filter {
    pub from: Option<Millis>,
    pub to: Option<Millis>,
    /// In lower case.
    pub error: Option<String>,
}

impl Filter {
    pub fn matches(&self, letter: &Buried<'_>) -> bool {
        self.from.is_none_or(|from| letter.died() >= from)
            && self.to.is_none_or(|to| letter.died() < to)
            && self.error.as_ref().is_none_or(|words| letter.error.to_lowercase().contains(words))
    }

    fn includes(&self, other: &Self) -> bool {
        let is_in = |words: &String| other.error.as_ref().is_some_and(|it| it.contains(words));
        self.from <= other.from
            && self.to.is_none_or(|to| other.to.is_some_and(|it| it <= to))
            && self.error.as_ref().is_none_or(is_in)
    }
}

/// The state topic stores this form.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Errand {
    pub job: String,
    pub kind: ErrandKind,
    /// Kept, since its commits are its progress, and the job's group may change.
    pub group: String,
    pub filter: Filter,
    pub spans: Vec<Span>,
}

/// The state topic stores this form.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Ending {
    pub cancelled: bool,
}

/// An errand on the board.
#[derive(Clone)]
pub(crate) struct Posted {
    pub id: String,
    pub errand: Errand,
    pub ended: Option<(Millis, Ending)>,
}

impl Errand {
    pub fn len(&self) -> u64 {
        self.spans.iter().map(Span::len).sum()
    }

    fn end_in(&self, log: &Span) -> Option<i64> {
        self.spans.iter().find(|own| own.is_in_log_of(log)).map(|own| own.end)
    }

    /// Whether it takes a letter of this `log`, or leaves it to an earlier redrive.
    pub fn claims(&self, letter: &Buried<'_>, log: &Span) -> bool {
        self.end_in(log) > Some(letter.letter.offset) && self.filter.matches(letter)
    }

    /// Whether it claims all that `other` does.
    pub(super) fn covers(&self, other: &Self) -> bool {
        self.filter.includes(&other.filter)
            && other.spans.iter().all(|span| self.end_in(span) >= Some(span.end))
    }

    /// Narrows `spans` to where letters that match `filter` may be unclaimed.
    pub fn pass_claimed(spans: &mut [Span], filter: &Filter, redrives: &[Posted]) {
        let wider = || redrives.iter().filter(|it| it.errand.filter.includes(filter));
        for span in spans {
            let claimed = wider().filter_map(|it| it.errand.end_in(span)).max();
            span.start = claimed.unwrap_or(0).max(span.start).min(span.end);
        }
    }
}

impl Posted {
    /// Those whose ids start with `prefix` and that are pending or have ended since, oldest first.
    /// There may be many others, which are not decoded.
    fn find(board: &Board, prefix: &str, since: Millis) -> Vec<Self> {
        let posted = |key: String| {
            let id = key[keys::ERRANDS.len()..].to_owned();
            let ending = format!("{}{id}", keys::ENDINGS);
            let ended = board.entry(&ending).map(|entry| entry.time);
            let (_, entry, errand) =
                ended.is_none_or(|time| time >= since).then(|| board.all(&key).next())??;
            let ended = ended.zip(board.all(&ending).next().map(|(.., ending)| ending));
            Some((entry.offset, Self { id, errand, ended }))
        };
        let keys = board.keys(&format!("{}{prefix}", keys::ERRANDS));
        BTreeMap::from_iter(keys.into_iter().filter_map(posted)).into_values().collect()
    }

    pub fn pending(board: &Board) -> Vec<Self> {
        Self::since(board, Millis::MAX)
    }

    /// Also those that have ended at this time or later.
    pub fn since(board: &Board, time: Millis) -> Vec<Self> {
        Self::find(board, "", time)
    }

    /// Oldest first.
    pub fn of(board: &Board, job: &str, kind: ErrandKind) -> Vec<Self> {
        let mut all = Self::find(board, &format!("{job}.{}-", kind.name()), Millis::MIN);
        all.retain(|it| it.errand.job == job);
        all
    }

    fn sieve(&self, board: &Board) -> Sieve {
        let redrives = Self::of(board, &self.errand.job, ErrandKind::Redrive).into_iter();
        let earlier =
            Vec::from_iter(redrives.take_while(|it| it.id != self.id).map(|it| it.errand));
        let own = self.errand.clone();
        Arc::new(move |record: &Record| {
            let letter = Buried::read(record).filter(|letter| letter.job == own.job)?;
            let log = own.spans.iter().find(|span| span.partition == record.partition())?;
            let is_own =
                own.claims(&letter, log) && !earlier.iter().any(|it| it.claims(&letter, log));
            is_own.then(|| letter.revived())
        })
    }

    /// It has its `parent`'s handler and rules, and a group of its own.
    pub fn job(&self, parent: &Job, app: &str, board: &Board) -> Job {
        let Errand { kind, group, spans, .. } = &self.errand;
        let live = parent.kafka_source(app);
        let spans_read = spans.iter().filter(|span| span.len() > 0);
        let usual = KafkaSource::new(BTreeSet::from_iter(spans_read.map(|span| &span.topic)));
        let format = parent.pull.as_ref().map_or(Format::Bytes, |it| it.format);
        let source = KafkaSource {
            group: Some(group.clone()),
            on_gap: OnGap::Continue,
            ..live
                .map_or(KafkaSource { format, ..usual.clone() }, |live| live.reading(usual.topics))
        };
        let sieve = (*kind == ErrandKind::Redrive).then(|| self.sieve(board));
        let mut job = Job {
            id: self.id.clone(),
            source: Some(source),
            pull: None,
            takes_runs: false,
            errand: Some((parent.id.clone(), Bounds::new(spans, sieve))),
            ..parent.clone()
        };
        // These records are old, and wanted all the same.
        job.policy.max_age = None;
        if *kind == ErrandKind::Redrive {
            // They were dead letters before, so nothing is emptied by their being so again.
            job.policy.dead_letter_limit = Some(u32::MAX);
        }
        job
    }
}
