//! `kollector submit`.

use std::path::Path;

use serde_json::json;
use serde_json::value::RawValue;

use super::input::read_values;
use super::{Done, Failed, find_job};
use crate::app::{Config, Wiring};
use crate::kafka::Letter;

/// What the producer can hold at once.
const VALUES_AT_ONCE: usize = 10_000;

/// A run's value is JSON, so any other line becomes a string.
pub(super) fn as_run(value: String) -> String {
    if serde_json::from_str::<&RawValue>(&value).is_ok() { value } else { json!(value).to_string() }
}

pub(super) async fn submit(config: &Config, name: &str, key: Option<&str>) -> Result<Done, Failed> {
    let feed = Wiring::of(find_job(config, name)?, config, &config.fleet()).feed;
    let Some(runs) = feed.and_then(|feed| feed.runs.clone()) else {
        return Err(Failed::Usage(format!(
            "`{name}` has a source; only a job without one takes runs"
        )));
    };
    let values = read_values(Path::new("-"))?;
    if values.is_empty() {
        return Err(Failed::Usage("stdin has no value; give one a line, or JSON objects".into()));
    }
    runs.ready().await?;
    let (topic, mut ids) = (&runs.name, Vec::new());
    for values in values.chunks(VALUES_AT_ONCE) {
        let letter = |value: &String| Letter {
            topic,
            partition: None,
            key,
            value: Some(as_run(value.clone()).into()),
        };
        let places = runs.cluster.post(&Vec::from_iter(values.iter().map(letter))).await;
        let sure = ids.len();
        let places = places.map_err(|it| {
            it.about(format!("the first {sure} runs are submitted, and perhaps more"))
        })?;
        ids.extend(places.iter().map(|it| format!("{topic}/{}/{}", it.partition, it.offset)));
    }
    Ok(Done { text: ids.join("\n"), json: json!({ "job": name, "runs": ids }) })
}
