//! The paths of the admin port.

use std::sync::Arc;

use axum::extract::rejection::QueryRejection;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router, middleware};
use serde::Deserialize;
use serde_json::json;
use tokio::sync::Semaphore;

use super::answer::refusal;
use super::dead::{self, Depth};
use super::errands::{self, Selection};
use super::guard::guard;
use super::{Admin, Done, Failed, console, orders, timeline};
use crate::app::Status;
use crate::calendar::wall;

type Shared = State<Arc<Admin>>;
type Parameters<T> = Result<Query<T>, QueryRejection>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Skipped {
    id: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Horizon {
    seconds: Option<u32>,
}

fn read<T>(parameters: Parameters<T>) -> Result<T, Failed> {
    parameters.map(|Query(it)| it).map_err(|refused| Failed::Usage(refused.body_text()))
}

pub(super) fn of(admin: &Arc<Admin>) -> Router {
    let pause_job = |is_paused| post(move |admin, name| set_paused(admin, name, false, is_paused));
    let pause_trigger =
        |is_paused| post(move |admin, name| set_paused(admin, name, true, is_paused));
    console::routes()
        .route("/healthz", get(health))
        .route("/readyz", get(readiness))
        .route("/metrics", get(metrics))
        .route("/api/status", get(async |State(admin): Shared| Json(admin.overview())))
        .route("/api/schedule", get(schedule))
        .route("/api/jobs/{job}", get(job))
        .route("/api/jobs/{job}/dead", get(dead_letters))
        .route("/api/jobs/{job}/pause", pause_job(true))
        .route("/api/jobs/{job}/resume", pause_job(false))
        .route("/api/jobs/{job}/skip", post(skip))
        .route("/api/jobs/{job}/redrive", post(redrive))
        .route("/api/jobs/{job}/replay", post(replay).delete(cancel_replay))
        .route("/api/triggers/{trigger}/pause", pause_trigger(true))
        .route("/api/triggers/{trigger}/resume", pause_trigger(false))
        .route("/api/triggers/{trigger}/fire", post(fire))
        .route("/api/reload", post(reload))
        .route("/api/intake/stop", post(async |admin| set_gate(admin, true)))
        .route("/api/intake/resume", post(async |admin| set_gate(admin, false)))
        .fallback(async || refusal(StatusCode::NOT_FOUND, "there is no such path"))
        .layer(middleware::from_fn_with_state(admin.clone(), guard))
        .with_state(admin.clone())
}

/// Runs to its end even if the client leaves, so that nothing is left half done.
async fn in_turn<T: IntoResponse + Send + 'static>(
    turns: Arc<Semaphore>,
    work: impl Future<Output = Result<T, Failed>> + Send + 'static,
) -> Response {
    let turn = tokio::time::timeout(std::time::Duration::from_secs(5), turns.acquire_owned());
    let Ok(turn) = turn.await else {
        return refusal(StatusCode::SERVICE_UNAVAILABLE, "earlier requests are still under way");
    };
    match tokio::spawn(async { (work.await, turn).0 }).await {
        Ok(answer) => answer.into_response(),
        Err(error) => refusal(StatusCode::INTERNAL_SERVER_ERROR, error),
    }
}

/// An order, which is logged.
async fn order(
    turns: Arc<Semaphore>,
    work: impl Future<Output = Result<Done, Failed>> + Send + 'static,
) -> Response {
    let log = |done: &Done| tracing::info!("through the admin port: {}", done.text);
    in_turn(turns, async move { work.await.inspect(log) }).await
}

/// Answers as long as the runtime and the queue do. A restart would mend no outage.
async fn health(State(admin): Shared) -> &'static str {
    admin.status();
    "ok\n"
}

async fn readiness(State(admin): Shared) -> (StatusCode, String) {
    let is_live = |id: &str| admin.app.config().job(id).is_some();
    match unready(&admin.status(), is_live) {
        None => (StatusCode::OK, "ready\n".into()),
        Some(why) => (StatusCode::SERVICE_UNAVAILABLE, format!("{why}\n")),
    }
}

/// Probes need no token, so this names no reason: one may quote a record.
fn unready(status: &Status, is_live: impl Fn(&str) -> bool) -> Option<String> {
    if !status.is_running || status.is_intake_stopped {
        return Some("not taking records".into());
    }
    let mut troubled = status.jobs.iter().filter(|job| job.needs_operator || job.backlog.is_none());
    let job = troubled.find(|job| is_live(&job.id))?;
    let trouble =
        if job.needs_operator { "needs an operator; ask `kollector why`" } else { "is connecting" };
    Some(format!("job `{}` {trouble}", job.id))
}

async fn metrics(State(admin): Shared) -> impl IntoResponse {
    ([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], admin.metrics())
}

async fn job(State(admin): Shared, Path(name): Path<String>) -> Result<Response, Failed> {
    let (config, jobs) = (admin.app.config(), admin.overview().jobs);
    let job = super::answer::find("job", &name, &jobs, |job| &job.id)?;
    let mut shown = json!(job);
    shown["settings"] = config.snapshot.job(job.errand.as_ref().map_or(&name, |it| &it.of));
    Ok(Json(shown).into_response())
}

async fn schedule(State(admin): Shared, horizon: Parameters<Horizon>) -> Result<Response, Failed> {
    let seconds = read(horizon)?.seconds.unwrap_or(86_400);
    let timeline = timeline::of(&admin.app.config(), wall(), seconds)?;
    Ok(Json(timeline).into_response())
}

async fn dead_letters(
    State(admin): Shared,
    Path(job): Path<String>,
    wanted: Parameters<Selection>,
) -> Response {
    in_turn(admin.listings.clone(), async move {
        let (config, filter) = (admin.app.config(), read(wanted)?.filter()?);
        let listing =
            dead::list(&config, admin.app.fleet(), &job, filter, Depth::GLANCE, |_, _| {});
        listing.await.map(Json)
    })
    .await
}

async fn set_paused(
    State(admin): Shared,
    Path(name): Path<String>,
    is_trigger: bool,
    is_paused: bool,
) -> Response {
    order(admin.slow_requests.clone(), async move {
        orders::set_paused(&admin.app.config(), admin.app.fleet(), &name, is_trigger, is_paused)
            .await
    })
    .await
}

async fn fire(State(admin): Shared, Path(name): Path<String>) -> Response {
    order(admin.slow_requests.clone(), async move {
        orders::fire(&admin.app.config(), admin.app.fleet(), &name).await
    })
    .await
}

async fn skip(
    State(admin): Shared,
    Path(job): Path<String>,
    record: Parameters<Skipped>,
) -> Response {
    order(admin.slow_requests.clone(), async move {
        orders::skip(&admin.app.config(), admin.app.fleet(), &job, &read(record)?.id).await
    })
    .await
}

async fn redrive(
    State(admin): Shared,
    Path(job): Path<String>,
    wanted: Parameters<Selection>,
) -> Response {
    order(admin.slow_requests.clone(), async move {
        errands::redrive(&admin.app, &job, &read(wanted)?).await
    })
    .await
}

async fn replay(
    State(admin): Shared,
    Path(job): Path<String>,
    wanted: Parameters<Selection>,
) -> Response {
    order(admin.slow_requests.clone(), async move {
        errands::replay(&admin.app, &job, &read(wanted)?).await
    })
    .await
}

async fn cancel_replay(State(admin): Shared, Path(job): Path<String>) -> Response {
    order(
        admin.slow_requests.clone(),
        async move { errands::cancel_replay(&admin.app, &job).await },
    )
    .await
}

/// It logs by itself.
async fn reload(State(admin): Shared) -> Response {
    in_turn(admin.slow_requests.clone(), async move {
        let changes = admin.app.reload().await?;
        Ok(Done { text: format!("Reloaded: {changes}."), json: json!(changes) })
    })
    .await
}

fn set_gate(State(admin): Shared, is_stopped: bool) -> Done {
    if is_stopped {
        admin.app.stop_intake()
    } else {
        admin.app.resume_intake()
    }
    admin.status.lock().take();
    let state = if is_stopped { "stopped" } else { "resumed" };
    tracing::info!("intake is {state} through the admin port");
    let text = format!("Intake is {state} on this copy.");
    Done { text, json: json!({ "intake_stopped": is_stopped }) }
}
