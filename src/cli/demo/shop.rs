//! The demo's surroundings: customers who order, and a webhook with faults.

use std::f64::consts::TAU;
use std::ops::Range;
use std::time::{Duration, Instant};

use axum::Router;
use axum::http::StatusCode;
use axum::routing::post;
use rdkafka::error::KafkaError;
use rdkafka::producer::{BaseRecord, DefaultProducerContext, ThreadedProducer};
use serde_json::{Value, json};
use tokio::time::{interval, sleep};

use crate::calendar::{Millis, wall};

const TICK: Duration = Duration::from_millis(50);
/// The seconds of each minute in which one customer orders faster than its calls can follow.
const HOT: Range<u64> = 8..16;
/// Those in which the webhook is down.
const DOWN: Range<u64> = 40..47;
/// How long the webhook does not know a new customer. A redrive after that succeeds.
const SIGN_UP: Millis = 5000;

fn is_now(seconds: &Range<u64>, began: Instant) -> bool {
    seconds.contains(&(began.elapsed().as_secs() % 60))
}

async fn notify(began: Instant, order: String) -> (StatusCode, &'static str) {
    sleep(Duration::from_millis(fastrand::u64(30..70))).await;
    let order: Value = serde_json::from_str(&order).unwrap_or_default();
    if is_now(&DOWN, began) {
        (StatusCode::SERVICE_UNAVAILABLE, "down for maintenance")
    } else if order["signed_up"].as_i64().is_some_and(|time| wall() < time + SIGN_UP) {
        (StatusCode::UNPROCESSABLE_ENTITY, "this customer is not known yet")
    } else if fastrand::u16(..2000) == 0 {
        (StatusCode::INTERNAL_SERVER_ERROR, "the mail server is busy")
    } else {
        (StatusCode::OK, "")
    }
}

pub(super) fn webhook(began: Instant) -> Router {
    let after = |millis| post(async move |_: String| sleep(Duration::from_millis(millis)).await);
    Router::new()
        .route("/notify", post(move |order| notify(began, order)))
        .route("/export", after(15))
        .route("/report", after(1200))
}

/// They come in waves, so that the pool breathes. It ends only if the broker fails.
pub(super) async fn send_orders(
    producer: &ThreadedProducer<DefaultProducerContext>,
    began: Instant,
) -> Result<(), KafkaError> {
    let (mut ticks, mut id) = (interval(TICK), 0u64);
    loop {
        ticks.tick().await;
        let wave = 6.0 + 5.0 * (began.elapsed().as_secs_f64() * TAU / 30.0).sin();
        let usual = (0..wave.round() as u32).map(|_| fastrand::u32(1..500));
        for customer in usual.chain([0; 2].into_iter().filter(|_| is_now(&HOT, began))) {
            id += 1;
            let key = format!("customer-{customer}");
            let mut order = json!({ "id": id, "customer": key, "total": fastrand::u32(5..500) });
            if id % 400 == 100 {
                order["signed_up"] = wall().into();
            }
            let value = order.to_string();
            producer.send(BaseRecord::to("orders").key(&key).payload(&value)).map_err(|it| it.0)?;
        }
    }
}
