//! The admin port: probes for an orchestrator.

use std::net::{Ipv4Addr, SocketAddr};

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::get;
use tokio::net::TcpListener;

use crate::app::{AppManager, Error, Status};

const USUAL_PORT: u16 = 9464;

/// Serves until the process ends.
pub(crate) async fn start(app: &AppManager) -> Result<(), Error> {
    let chosen = app.config().admin_listen;
    let address = chosen.unwrap_or(SocketAddr::from((Ipv4Addr::LOCALHOST, USUAL_PORT)));
    let mut bound = TcpListener::bind(address).await;
    // A second copy on one machine should work without a second file.
    if chosen.is_none() && bound.is_err() {
        tracing::warn!("the admin port {USUAL_PORT} is taken, so a free one is used");
        bound = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await;
    }
    let (address, listener) =
        bound.and_then(|listener| Ok((listener.local_addr()?, listener))).map_err(|error| {
            Error::Invalid(format!("`admin.listen`: cannot listen on {address}: {error}"))
        })?;
    tracing::info!(%address, "serving /healthz and /readyz");
    let routes = Router::new().route("/healthz", get(health)).route("/readyz", get(readiness));
    tokio::spawn(axum::serve(listener, routes.with_state(app.clone())).into_future());
    Ok(())
}

/// Answers as long as the runtime and the queue do. A restart would mend no outage.
async fn health(State(app): State<AppManager>) -> &'static str {
    app.status();
    "ok\n"
}

async fn readiness(State(app): State<AppManager>) -> (StatusCode, String) {
    match unready(&app.status()) {
        None => (StatusCode::OK, "ready\n".into()),
        Some(why) => (StatusCode::SERVICE_UNAVAILABLE, format!("{why}\n")),
    }
}

/// The port needs no token, so this names no reason: one may quote a record.
fn unready(status: &Status) -> Option<String> {
    if !status.is_running || status.is_intake_stopped {
        return Some("not taking records".into());
    }
    status.jobs.iter().find_map(|job| match job.backlog {
        _ if job.needs_operator => Some(format!("job `{}` needs an operator; see the log", job.id)),
        None => Some(format!("job `{}` is connecting", job.id)),
        Some(_) => None,
    })
}
