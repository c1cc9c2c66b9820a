//! Where records come from: Kafka, or the library's caller.
//!
//! A source is an async function of its job's [`Intake`](crate::queue::Intake) and a [`Stop`].
//! It claims streams, offers their records, and drains them before it returns.

mod kafka;
mod offered;

use std::time::{Duration, Instant};

pub(crate) use kafka::Feed;
pub use kafka::{KafkaSource, OnGap, Start};
pub use offered::OfferError;
pub(crate) use offered::Offered;
use tokio::sync::watch;

use crate::policy::Retry;
use crate::queue::now;

/// Tells a source to drain and return.
#[derive(Clone)]
pub(crate) struct Stop(pub watch::Receiver<Option<Instant>>);

impl Stop {
    /// Resolves to the drain's deadline. If nobody is left to ask for a stop, that is now.
    async fn requested(&self) -> Instant {
        self.0.clone().wait_for(Option::is_some).await.ok().and_then(|it| *it).unwrap_or_else(now)
    }
}

/// The wait before a stream is opened again, after that many failures in a row.
fn reopen_delay(failures: u32) -> Duration {
    Retry::default().for_outages().delay(failures, &mut fastrand::Rng::new())
}
