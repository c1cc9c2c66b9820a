//! A closure whose answers go to the job's `output`.

use std::sync::Arc;

use super::service::{Reply, Request, Service};
use crate::model::{Failure, Limits};
use crate::policy::Order;
use crate::record::Record;

pub(super) struct Transform<H> {
    pub handle: Arc<H>,
    pub order: Order,
}

impl<H, F> Service for Transform<H>
where
    H: Fn(Record) -> F + Send + Sync + 'static,
    F: Future<Output = Result<Option<Vec<u8>>, Failure>> + Send + 'static,
{
    fn adjust(&self, limits: &mut Limits) {
        limits.distinct_keys = true;
    }

    /// A batch's records run one after another, and their answers are written together.
    async fn ask(&self, request: Request<'_>) -> Result<Reply, Failure> {
        let mut reply = Reply::default();
        for (index, record) in request.records.iter().enumerate() {
            match (self.handle)(record.clone()).await {
                Ok(value) => reply.values.extend(value.map(|value| (index, Some(value)))),
                Err(failure) => reply.failed.push((index, failure)),
            }
            // The queue takes back all that must follow a failed record.
            if self.order == Order::Partition && !reply.failed.is_empty() {
                break;
            }
        }
        Ok(reply)
    }
}
