//! Operating a running app: orders to the fleet, and the admin port with its API, metrics and
//! console.

mod advice;
mod answer;
mod console;
pub(crate) mod dead;
pub(crate) mod errands;
mod guard;
mod metrics;
pub(crate) mod orders;
pub(crate) mod overview;
mod publish;
mod report;
mod routes;
mod server;
mod timeline;

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

pub(crate) use answer::{Done, Failed, find_job};
pub(crate) use guard::APP_HEADER;
use parking_lot::Mutex;
pub(crate) use server::{LONGEST_REQUEST, serve};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

use crate::app::{AppManager, Error, Status, USUAL_ADDRESS};
use crate::calendar::{Millis, wall};

/// A status takes the queue's lock, so clients share one for this long.
const STATUS_LIFE: Duration = Duration::from_millis(50);
const SLOW_REQUESTS_AT_ONCE: usize = 4;

pub(crate) struct Admin {
    app: AppManager,
    pub address: SocketAddr,
    started: Millis,
    status: Mutex<Option<(Instant, Arc<Status>)>>,
    limits: guard::Limits,
    /// For requests that wait for Kafka or for a drain.
    slow_requests: Arc<Semaphore>,
    /// Listings have their own, so that they cannot keep an order out.
    listings: Arc<Semaphore>,
}

async fn listen(chosen: Option<SocketAddr>) -> Result<(SocketAddr, TcpListener), Error> {
    let address = chosen.unwrap_or(USUAL_ADDRESS);
    let mut bound = TcpListener::bind(address).await;
    // A second copy on one machine should work without a second file.
    if chosen.is_none() && bound.is_err() {
        tracing::warn!("the admin port {} is taken, so a free one is used", address.port());
        bound = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await;
    }
    bound.and_then(|listener| Ok((listener.local_addr()?, listener))).map_err(|error| {
        Error::Invalid(format!("`admin.listen`: cannot listen on {address}: {error}"))
    })
}

impl Admin {
    /// Serves until the process ends.
    pub async fn start(app: &AppManager) -> Result<Arc<Self>, Error> {
        let (address, listener) = listen(app.config().admin_listen).await?;
        let admin = Arc::new(Self {
            app: app.clone(),
            address,
            started: wall(),
            status: Mutex::default(),
            limits: guard::Limits::default(),
            slow_requests: Semaphore::new(SLOW_REQUESTS_AT_ONCE).into(),
            listings: Semaphore::new(1).into(),
        });
        if address.ip().is_loopback() || app.config().admin_token.is_some() {
            tracing::info!(%address, "the console is at http://{address}/");
        } else {
            tracing::info!(%address, "without `admin.token`, only probes and metrics are served");
        }
        tokio::spawn(serve(listener, routes::of(&admin)));
        Ok(admin)
    }

    /// Runs the app as one of a fleet: it reports to the others, and shares their errands.
    pub async fn run(&self) -> Result<(), Error> {
        let ended = tokio::select! {
            biased;
            ended = self.app.run() => ended,
            never = self.publish() => match never {},
            never = self.app.run_errands(), if self.app.config().is_live() => match never {},
        };
        self.withdraw().await;
        ended
    }

    fn status(&self) -> Arc<Status> {
        let mut kept = self.status.lock();
        kept.take_if(|(time, _)| time.elapsed() > STATUS_LIFE);
        kept.get_or_insert_with(|| (Instant::now(), self.app.status().into())).1.clone()
    }
}
