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
        self == other || *self == Self::default()
    }
}

/// The state topic stores this form.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Errand {
    pub job: String,
    pub kind: ErrandKind,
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
    /// Oldest first.
    pub fn all(board: &Board) -> Vec<Self> {
        let endings = board.all::<Ending>(keys::ENDINGS);
        let endings =
            endings.map(|(key, entry, it)| (&key[keys::ENDINGS.len()..], (entry.time, it)));
        let endings = BTreeMap::from_iter(endings);
        let mut errands = Vec::from_iter(board.all::<Errand>(keys::ERRANDS));
        errands.sort_by_key(|(_, entry, _)| entry.offset);
        let posted = |(key, _, errand): (&String, _, _)| {
            let id = &key[keys::ERRANDS.len()..];
            Self { id: id.to_owned(), errand, ended: endings.get(id).copied() }
        };
        errands.into_iter().map(posted).collect()
    }

    /// Oldest first.
    pub fn of(board: &Board, job: &str, kind: ErrandKind) -> Vec<Self> {
        Self::all(board)
            .into_iter()
            .filter(|it| it.errand.job == job && it.errand.kind == kind)
            .collect()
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
        let Errand { kind, spans, .. } = &self.errand;
        let live = parent.kafka_source(app);
        let suffix = self.id.rsplit('.').next().unwrap_or_default();
        let source = KafkaSource {
            group: Some(format!("{}.{suffix}", parent.group_in(app))),
            on_gap: OnGap::Continue,
            format: live
                .map(|it| it.format)
                .or(parent.pull.as_ref().map(|it| it.format))
                .unwrap_or(Format::Bytes),
            ..KafkaSource::new(BTreeSet::from_iter(spans.iter().map(|span| &span.topic)))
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
        job
    }
}
