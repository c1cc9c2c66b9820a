//! Writing Kollector's own records, alone or in transactions, and learning where they were stored.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::error::KafkaResult;
use rdkafka::producer::{BaseRecord, Producer};

use super::cluster::Client;
use super::context::code_of;
use super::properties::Role;
use super::receipt::Receipt;
use super::{Cluster, Code};
use crate::model::Problem;
use crate::record::Offset;

/// A copy that freezes in a transaction holds up the readers of its topics for at most this long.
const TRANSACTION_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) struct Letter<'a> {
    pub topic: &'a str,
    /// By its key if none.
    pub partition: Option<i32>,
    pub key: Option<&'a str>,
    pub value: Option<Vec<u8>>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Place {
    pub partition: i32,
    pub offset: Offset,
}

async fn post(client: &Client, letters: &[Letter<'_>]) -> Result<Vec<Place>, Problem> {
    let places = Arc::new(Mutex::new(vec![Place::default(); letters.len()]));
    let (receipt, deliveries) = Receipt::new(Some(places.clone()));
    for (index, Letter { topic, partition, key, value }) in letters.iter().enumerate() {
        let unaddressed = BaseRecord::<str, [u8], _>::with_opaque_to(topic, receipt.ticket(index));
        let (partition, key, payload) = (*partition, *key, value.as_deref());
        if let Err((error, _)) = client.send(BaseRecord { partition, key, payload, ..unaddressed })
        {
            receipt.fail(index, code_of(error));
            break;
        }
    }
    drop(receipt);
    match deliveries.await.unwrap_or_else(|_| vec![(0, Code::Fail)]).first() {
        None => Ok(std::mem::take(&mut places.lock())),
        Some((index, code)) => {
            let topic = letters[*index].topic;
            Err(Problem::passing(format!("cannot write to the topic `{topic}`: {code}")))
        }
    }
}

impl Cluster {
    /// Resolves once all replicas have the letters.
    pub async fn post(&self, letters: &[Letter<'_>]) -> Result<Vec<Place>, Problem> {
        post(&self.client(Role::Producer)?, letters).await
    }
}

/// The only producer with its id: making one fences all earlier ones. After a failure it must be
/// replaced. All its calls block.
pub(crate) struct Transactions {
    client: Client,
    id: String,
}

impl Transactions {
    pub fn new(cluster: &Cluster, id: &str) -> Result<Self, Problem> {
        let timeout = TRANSACTION_TIMEOUT.as_millis().to_string();
        let client = cluster.new_producer(&[
            ("transactional.id", id),
            ("transaction.timeout.ms", &timeout),
            ("message.timeout.ms", &timeout),
            ("queue.buffering.max.messages", "0"),
            // Brokers refuse a transaction until they have marked the end of the last.
            ("retry.backoff.ms", "5"),
        ])?;
        let this = Self { client, id: id.to_owned() };
        this.checked(this.client.init_transactions(TRANSACTION_TIMEOUT)).map(|()| this)
    }

    fn checked(&self, result: KafkaResult<()>) -> Result<(), Problem> {
        let id = &self.id;
        result.map_err(|error| match code_of(error) {
            Code::TransactionalIdAuthorizationFailed => {
                Problem::lasting(format!("an ACL denies the transactional id `{id}`"))
            }
            code => Problem::passing(format!("a transaction of `{id}` failed: {code}")),
        })
    }

    pub fn begin(&self) -> Result<(), Problem> {
        self.checked(self.client.begin_transaction())
    }

    pub fn post(&self, letters: &[Letter<'_>]) -> Result<Vec<Place>, Problem> {
        tokio::runtime::Handle::current().block_on(post(&self.client, letters))
    }

    pub fn commit(&self) -> Result<(), Problem> {
        // The last report is counted until it is freed, and rdkafka would sleep 100 ms for it.
        for _ in (0..100).take_while(|_| self.client.in_flight_count() > 0) {
            std::thread::sleep(Duration::from_micros(100));
        }
        self.checked(self.client.commit_transaction(TRANSACTION_TIMEOUT))
    }
}
