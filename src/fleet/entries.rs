//! The stored form of the state topic's entries: JSON objects with a version, under these keys.

use std::collections::{BTreeMap, BTreeSet};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::calendar::Millis;
use crate::model::Problem;
use crate::record::Offset;

const VERSION: u32 = 1;

/// Names hold no `/`. A function whose key ends in one gives a prefix.
pub(crate) mod keys {
    use crate::record::Offset;

    pub const COPIES: &str = "copy/";
    pub const RATES: &str = "rate/";
    pub const ORDERS: &str = "fire/";
    pub const TRIGGERS: &str = "trigger/";
    pub const REPORTS: &str = "report/";
    pub const ERRANDS: &str = "errand/";
    pub const ENDINGS: &str = "ended/";

    pub fn job_pause(job: &str) -> String {
        format!("pause/job/{job}")
    }

    pub fn trigger_pause(trigger: &str) -> String {
        format!("pause/trigger/{trigger}")
    }

    pub fn skips(job: &str) -> String {
        format!("skip/{job}/")
    }

    pub fn wake(job: &str) -> String {
        format!("wake/{job}")
    }

    pub fn shards(job: &str) -> String {
        format!("shard/{job}/")
    }

    pub fn shard(job: &str, shard: u32) -> String {
        format!("{}{shard}/", shards(job))
    }

    /// Each tenure has its own key and the last counts, so a stale owner can overwrite nothing.
    pub fn progress(job: &str, number: u32, epoch: Offset) -> String {
        format!("{}{epoch:019}", shard(job, number))
    }
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    #[serde(flatten)]
    entry: T,
}

pub(crate) fn encode(entry: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(&Versioned { version: VERSION, entry }).expect("entries are plain objects")
}

pub(crate) fn decode<T: DeserializeOwned>(key: &str, value: &[u8]) -> Result<T, Problem> {
    let why = match serde_json::from_slice(value) {
        Ok(Versioned { version: VERSION, entry }) => return Ok(entry),
        _ if serde_json::from_slice(value)
            .is_ok_and(|it: Versioned<Flag>| it.version > VERSION) =>
        {
            "was written by a later release"
        }
        _ => "is damaged",
    };
    Err(Problem::lasting(format!("the entry `{key}` of the state topic {why}")))
}

/// One whose presence says it all.
#[derive(Serialize, Deserialize)]
pub(super) struct Flag {}

/// A pull job's id or [`super::TRIGGERS`], and a shard.
pub(super) type Part = (String, u32);

/// A copy's sign of life.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Member {
    /// How long this entry counts.
    pub lease: Millis,
    /// The work that it can do, and in how many parts.
    pub offers: BTreeMap<String, u32>,
    pub holds: BTreeSet<Part>,
}

impl Member {
    pub fn has_part_in(&self, work: &str) -> bool {
        self.offers.contains_key(work) || self.holds.iter().any(|(of, _)| of == work)
    }
}

/// A request for a grant of a job's rate.
#[derive(Serialize, Deserialize)]
pub(super) struct Request {
    pub copy: String,
    pub rate: String,
    pub cost_nanos: u64,
    pub credit_nanos: u64,
    /// The line as its writer saw it, for a reader that has seen no earlier request.
    pub backlog_nanos: u64,
}

/// What a shard of a pull source has finished.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Progress {
    pub shards: u32,
    pub checkpoint: Option<String>,
    /// The last wake after which it has drained its source.
    pub drained: Option<Offset>,
    /// Whether it has ever drained its source.
    pub has_ended: bool,
}

/// An operator's request to fire a trigger.
#[derive(Serialize, Deserialize)]
pub(crate) struct Order {
    pub trigger: String,
    /// What came of it: a sentence, for better or for worse.
    pub answer: Option<Result<String, String>>,
}
