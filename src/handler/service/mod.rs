//! Handlers that are asked and answer: programs, HTTP servers and transforming closures. Their
//! answers go to the job's `output`.

mod reply;
mod request;

use std::sync::Arc;

use parking_lot::Mutex;
pub(super) use reply::{Answer, MAX_REPLY_BYTES, Reply, too_long};
use request::Framing;
pub(super) use request::Request;

use super::Setup;
use crate::kafka::TopicWriter;
use crate::model::{
    Acks, BoxFuture, Calls, Destination, Failure, Limits, Opened, Problem, Report, Sink, Stream,
};
use crate::policy::Order;
use crate::record::{Encoding, Record};

/// Where answers go.
#[derive(Clone)]
pub(crate) enum Output {
    Topic(Arc<TopicWriter>),
    /// For `kollector try`.
    Kept(Arc<Mutex<Vec<Record>>>),
}

pub(super) trait Service: Send + Sync + 'static {
    /// Changes what differs from one record a call, with no other limit.
    fn adjust(&self, _: &mut Limits) {}

    fn ask(&self, request: Request<'_>) -> impl Future<Output = Result<Reply, Failure>> + Send;

    fn preview(&self, request: Request<'_>) -> Result<String, Failure> {
        Ok(String::from_utf8_lossy(&request.body(Encoding::Envelope)?).into_owned())
    }

    /// Finds out what it can without the network.
    fn validate(&self) -> Result<(), Problem> {
        Ok(())
    }

    fn reach(&self) -> impl Future<Output = Result<(), Problem>> + Send {
        async { Ok(()) }
    }

    fn close(&self) -> impl Future<Output = ()> + Send {
        async {}
    }
}

struct Shared<S> {
    service: S,
    output: Option<Output>,
    is_batched: bool,
    order: Order,
}

struct Served<S>(Arc<Shared<S>>);

pub(super) fn destination(service: impl Service, setup: &Setup<'_>) -> Arc<dyn Destination> {
    let (is_batched, order) = (setup.policy.batch.is_some(), setup.policy.order);
    Arc::new(Served(Arc::new(Shared { service, output: setup.output.clone(), is_batched, order })))
}

impl<S> Shared<S> {
    fn writer(&self) -> Option<&TopicWriter> {
        if let Some(Output::Topic(writer)) = &self.output { Some(writer) } else { None }
    }

    fn framing(&self, stream: &Stream) -> Framing {
        Framing::new(stream, self.is_batched, self.output.is_some())
    }
}

impl<S: Service> Destination for Served<S> {
    fn limits(&self) -> Limits {
        let mut limits = Limits::new(Calls::Batch { max_records: 1, max_bytes: usize::MAX });
        // An answer to a batch may list exceptions.
        limits.distinct_keys = self.0.output.is_some();
        self.0.service.adjust(&mut limits);
        limits
    }

    fn open(&self, stream: &Stream, _: Acks) -> BoxFuture<'_, Result<Opened, Problem>> {
        let sink = Arc::new(Asker { shared: self.0.clone(), framing: self.0.framing(stream) });
        Box::pin(async {
            self.0.service.validate()?;
            if let Some(writer) = self.0.writer() {
                writer.prepare().await?;
            }
            Ok(Opened { sink, next_offset: None })
        })
    }

    fn check(&self) -> BoxFuture<'_, Result<(), Problem>> {
        Box::pin(async {
            self.0.service.validate()?;
            self.0.service.reach().await?;
            let Some(writer) = self.0.writer() else { return Ok(()) };
            writer.check().await
        })
    }

    fn preview(&self, stream: &Stream, records: &[Record]) -> Result<String, Failure> {
        self.0.service.preview(self.0.framing(stream).request(records))
    }

    fn close(&self) -> BoxFuture<'_, ()> {
        Box::pin(self.0.service.close())
    }
}

struct Asker<S> {
    shared: Arc<Shared<S>>,
    framing: Framing,
}

impl<S: Service> Asker<S> {
    async fn ask(&self, records: &[Record]) -> Result<Report, Failure> {
        let Shared { service, output, order, .. } = &*self.shared;
        // An answer that cannot be passed on would have the handler called again.
        if let Some(writer) = self.shared.writer() {
            Box::pin(writer.prepare()).await.map_err(Failure::unavailable)?;
        }
        let Reply { mut failed, mut values, is_unsent } =
            service.ask(self.framing.request(records)).await?;
        if is_unsent {
            return Ok(Report::Stopped { done: 0, failure: None });
        }
        if let (Order::Partition, Some((first, _))) = (order, failed.first()) {
            // These records will be repeated.
            values.retain(|(index, _)| index < first);
        }
        let answer = |(index, value): (usize, Option<Vec<u8>>)| {
            (index, records[index].with_value(value.as_deref()))
        };
        let (indices, answers): (Vec<usize>, Vec<Record>) = values.into_iter().map(answer).unzip();
        match output {
            Some(Output::Topic(writer)) if !answers.is_empty() => {
                let writer = writer.clone();
                return Ok(Report::Delivering(Box::pin(async move {
                    let report = |unwritten: Vec<(usize, Failure)>| {
                        failed.extend(unwritten.into_iter().map(|(at, why)| (indices[at], why)));
                        failed.sort_by_key(|(index, _)| *index);
                        Report::Except(failed)
                    };
                    writer.write(&answers).await.map_or_else(Report::from, report)
                })));
            }
            Some(Output::Kept(kept)) => kept.lock().extend(answers),
            _ => {}
        }
        Ok(Report::Except(failed))
    }
}

impl<S: Service> Sink for Asker<S> {
    fn call<'a>(&'a self, records: &'a [Record]) -> BoxFuture<'a, Report> {
        Box::pin(async { self.ask(records).await.unwrap_or_else(Report::from) })
    }
}
