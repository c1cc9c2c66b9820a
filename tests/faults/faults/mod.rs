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
    /// Whether Kollector can get through it without repeating anything.
    pub is_gentle: bool,
    run: fn(Turn) -> LocalBoxFuture<'static, ()>,
}

impl Fault {
    pub async fn happen(&self, turn: Turn) {
        if !self.is_gentle {
            tape().announce(None, Event::Upset);
        }
        (self.run)(turn).await;
    }
}

const GENTLE: bool = true;
const ROUGH: bool = false;

macro_rules! faults {
    ($($module:ident::$name:ident $is_gentle:ident),* $(,)?) => {
        &[$(Fault { name: stringify!($name), is_gentle: $is_gentle, run: |turn| $module::$name(turn).boxed_local() }),*]
    };
}

/// The faults of one family need the same things, so a round has at most one of each.
pub const FAMILIES: [&[Fault]; 5] = [
    faults![
        copies::kill ROUGH,
        copies::terminate GENTLE,
        copies::freeze ROUGH,
        copies::rolling_restart GENTLE,
        topics::compaction ROUGH,
        topics::retention ROUGH,
        topics::recreated_topic ROUGH,
    ],
    faults![
        network::broker_loss ROUGH,
        network::coordinator_loss ROUGH,
        network::cut_connections ROUGH,
        network::isolated_copy ROUGH,
        network::unreachable_coordinator ROUGH,
        network::lost_commit_answer ROUGH,
        network::lost_write_answer ROUGH,
    ],
    faults![
        destinations::full_disk ROUGH,
        destinations::database_crash ROUGH,
        destinations::lost_transaction_answer ROUGH,
        destinations::frozen_transaction ROUGH,
    ],
    faults![destinations::outage GENTLE, destinations::child_crash ROUGH],
    faults![
        records::hot_key GENTLE,
        records::stuck_record GENTLE,
        records::full_metadata GENTLE,
        topics::new_partition GENTLE,
    ],
];
