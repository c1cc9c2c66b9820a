//! The faults. Each is a function that begins one, lets it last, and heals it.

mod copies;
mod destinations;
mod network;
mod records;
mod topics;

use std::time::Duration;

use fastrand::Rng;
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;

pub use copies::restart_in_turn;

use crate::checker::Event;
use crate::jobs::Handler::{self, *};
use crate::jobs::Job;
use crate::tape::tape;
use crate::world::World;

/// One fault's turn in a round.
pub struct Turn {
    pub world: &'static World,
    pub random: Rng,
    /// Whether every fault of the round is gentle.
    pub is_calm: bool,
}

impl Turn {
    fn pick<T>(&mut self, choices: impl IntoIterator<Item = T, IntoIter: ExactSizeIterator>) -> T {
        self.random.choice(choices).expect("there are choices")
    }

    pub async fn wait(&mut self, seconds: std::ops::Range<u64>) {
        let millis = self.random.u64(seconds.start * 1000..seconds.end * 1000);
        tokio::time::sleep(Duration::from_millis(millis)).await;
    }
}

pub struct Fault {
    pub name: &'static str,
    /// The jobs that it may make repeat records.
    upsets: &'static [Handler],
    run: fn(Turn) -> LocalBoxFuture<'static, ()>,
}

impl Fault {
    pub fn is_gentle(&self) -> bool {
        self.upsets.is_empty()
    }

    pub async fn happen(&self, turn: Turn) {
        Job::with(self.upsets).into_iter().for_each(|job| tape().announce(Some(job), Event::Upset));
        (self.run)(turn).await;
    }
}

const NONE: &[Handler] = &[];
const FILES: &[Handler] = &[File];
const BUCKETS: &[Handler] = &[S3];
const TABLES: &[Handler] = &[Postgres];
const CHILDREN: &[Handler] = &[Pipe, Exec];
const ALL: &[Handler] = &[File, S3, Postgres, Kafka, Pipe, Stdout, Http, Exec];

macro_rules! faults {
    ($($module:ident::$name:ident $upsets:ident),* $(,)?) => {
        &[$(Fault { name: stringify!($name), upsets: $upsets, run: |turn| $module::$name(turn).boxed_local() }),*]
    };
}

/// The faults of one family need the same things, so a round has at most one of each.
pub const FAMILIES: [&[Fault]; 5] = [
    faults![
        copies::kill ALL,
        copies::terminate NONE,
        copies::freeze ALL,
        copies::rolling_restart NONE,
        topics::compaction ALL,
        topics::retention ALL,
        topics::recreated_topic ALL,
    ],
    faults![
        network::broker_loss ALL,
        network::coordinator_loss ALL,
        network::cut_connections ALL,
        network::isolated_copy ALL,
        network::unreachable_coordinator ALL,
        network::lost_commit_answer ALL,
        network::lost_write_answer ALL,
    ],
    faults![
        destinations::full_disk FILES,
        destinations::database_crash TABLES,
        destinations::lost_transaction_answer TABLES,
        destinations::frozen_transaction TABLES,
    ],
    faults![
        destinations::outage NONE,
        destinations::child_crash CHILDREN,
        destinations::bucket_outage BUCKETS,
        destinations::lost_bucket_answer BUCKETS,
    ],
    faults![
        records::hot_key NONE,
        records::stuck_record NONE,
        records::full_metadata NONE,
        topics::new_partition NONE,
    ],
];
