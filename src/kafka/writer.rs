//! Writing a job's records or answers to a topic, and finding out which record a refusal is for.

use std::cell::LazyCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::generation::Generation;
use super::{Cluster, Code, blocking};
use crate::model::{Failure, Problem};
use crate::policy::Suspects;
use crate::record::Record;

/// Well below the usual `max.message.bytes`, which holds for a whole batch.
const BATCH_BYTES: usize = 256 * 1024;

pub(crate) struct TopicWriter {
    cluster: Arc<Cluster>,
    name: String,
    batched: Slot,
    /// A broker refuses a whole batch for one invalid record. So calls that hold `suspects` are
    /// sent by a producer that makes no batches.
    unbatched: Slot,
    suspects: Suspects,
    /// Halved when the topic turns out to take less.
    batch_bytes: AtomicUsize,
}

type Slot = tokio::sync::Mutex<Option<Arc<Generation>>>;

impl TopicWriter {
    pub fn new(cluster: &Arc<Cluster>, name: &str) -> Arc<Self> {
        let (cluster, name) = (cluster.clone(), name.to_owned());
        Arc::new(Self {
            cluster,
            name,
            batched: Slot::default(),
            unbatched: Slot::default(),
            suspects: Suspects::default(),
            batch_bytes: BATCH_BYTES.into(),
        })
    }

    fn cannot_write(&self, why: impl std::fmt::Display) -> String {
        format!("cannot write to the topic `{}`: {why}", self.name)
    }

    /// Finds out whether the topic exists and may be written to.
    pub async fn check(&self) -> Result<(), Problem> {
        self.count_partitions().await.map(drop)
    }

    async fn count_partitions(&self) -> Result<i32, Problem> {
        let (cluster, name) = (self.cluster.clone(), self.name.clone());
        match blocking(move || cluster.describe([name])).await?.remove(&self.name) {
            Some(Ok(topic)) if topic.may_write => Ok(topic.partitions),
            Some(Ok(_) | Err(Code::TopicAuthorizationFailed)) => {
                Err(Problem::lasting(self.cannot_write("an ACL denies it")))
            }
            Some(Err(Code::UnknownTopicOrPartition)) | None => {
                Err(Problem::lasting(self.cannot_write("it does not exist")))
            }
            Some(Err(code)) => Err(Problem::passing(self.cannot_write(code))),
        }
    }

    /// Makes sure that a write could start.
    pub async fn prepare(&self) -> Result<(), Problem> {
        self.generation(false).await.map(drop)
    }

    async fn generation(&self, is_unbatched: bool) -> Result<Arc<Generation>, Problem> {
        let mut current = if is_unbatched { &self.unbatched } else { &self.batched }.lock().await;
        if let Some(generation) = current.as_ref().filter(|it| !it.is_retired()) {
            return Ok(generation.clone());
        }
        let partitions = self.count_partitions().await?;
        // A batch always takes its first record.
        let batch_bytes = if is_unbatched { 1 } else { self.batch_bytes.load(Ordering::Relaxed) };
        let generation = Generation::new(&self.cluster, &self.name, partitions, batch_bytes)?;
        Ok(current.insert(Arc::new(generation)).clone())
    }

    /// Resolves once all replicas have the records, to those that failed. It sets no timeout.
    pub async fn write(&self, records: &[Record]) -> Result<Vec<(usize, Failure)>, Failure> {
        let cut_off = || Failure::unavailable(self.cannot_write("another write has failed"));
        let has_suspects = self.suspects.include_any(records.iter().map(Record::id));
        let generation = self.generation(has_suspects).await.map_err(Failure::unavailable)?;
        let failed = generation.write(records).await;
        if has_suspects {
            let is_written = |index: &usize| failed.binary_search_by_key(index, |it| it.0).is_err();
            (0..records.len())
                .filter(is_written)
                .for_each(|at| self.suspects.clear(&records[at].id()));
        }
        let is_cause = |code: &Code| !matches!(code, Code::PurgeQueue | Code::PurgeInflight);
        let cause = failed.iter().map(|(_, code)| *code).find(is_cause);
        let outage = LazyCell::new(|| {
            cause.map_or_else(cut_off, |it| Failure::unavailable(self.cannot_write(it)))
        });
        let classify = |(index, code): (usize, Code)| {
            let is_at_fault = self.is_at_fault(&records[index], code, generation.batch_bytes);
            (
                index,
                if is_at_fault { Failure::reject(self.cannot_write(code)) } else { outage.clone() },
            )
        };
        Ok(failed.into_iter().map(classify).collect())
    }

    /// Only a record that filled its batch is sure to be. For any other, this prepares to find out.
    fn is_at_fault(&self, record: &Record, code: Code, batch_bytes: usize) -> bool {
        let was_alone = batch_bytes == 1 || record.parts().len() >= batch_bytes;
        match code {
            Code::MessageSizeTooLarge | Code::MessageBatchTooLarge if !was_alone => {
                self.batch_bytes.fetch_min(batch_bytes.div_ceil(2), Ordering::Relaxed);
            }
            Code::InvalidRecord | Code::InvalidTimestamp if !was_alone => {
                self.suspects.add(record.id());
            }
            Code::MessageSizeTooLarge
            | Code::MessageBatchTooLarge
            | Code::InvalidRecord
            | Code::InvalidTimestamp => {
                self.suspects.clear(&record.id());
                return true;
            }
            _ => {}
        }
        false
    }
}
