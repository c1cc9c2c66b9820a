//! The `kafka` handler.

use std::sync::Arc;

use crate::config::Value;
use crate::kafka::TopicWriter;
use crate::model::{
    Acks, BoxFuture, Calls, Destination, Limits, NAME_RULE, Opened, Problem, Report, Sink, Stream,
    is_valid_name,
};
use crate::record::Record;

#[derive(Clone)]
pub(super) struct Topic(pub Arc<TopicWriter>);

pub(crate) fn read_topic(value: &Value<'_>) -> Option<String> {
    let name = value.text()?.trim().to_owned();
    if is_valid_name(&name) {
        Some(name)
    } else {
        value.refuse("is no valid name for a topic", NAME_RULE)
    }
}

impl Destination for Topic {
    fn limits(&self) -> Limits {
        Limits {
            // The producer holds a copy of each call's records.
            max_calls: 8,
            timeout_is_outage: true,
            timeout_hint: "; Kafka has not acknowledged the write",
            ..Limits::new(Calls::Batch { max_records: 2048, max_bytes: 1 << 20 })
        }
    }

    fn open(&self, _: &Stream, _: Acks) -> BoxFuture<'_, Result<Opened, Problem>> {
        Box::pin(async {
            self.0.prepare().await?;
            Ok(Opened { sink: Arc::new(self.clone()), next_offset: None })
        })
    }

    fn check(&self) -> BoxFuture<'_, Result<(), Problem>> {
        Box::pin(self.0.check())
    }
}

impl Sink for Topic {
    fn call<'a>(&'a self, records: &'a [Record]) -> BoxFuture<'a, Report> {
        Box::pin(async { self.0.write(records).await.map_or_else(Report::from, Report::Except) })
    }
}
