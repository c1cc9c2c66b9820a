//! Producing records in bulk, with header names that may be any bytes.

use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;

use rdkafka::IntoOpaque;
use rdkafka::bindings::rd_kafka_vtype_t::*;
use rdkafka::bindings::{
    rd_kafka_vu_s__bindgen_ty_1 as Argument, rd_kafka_vu_s__bindgen_ty_1__bindgen_ty_1 as Memory, *,
};
use rdkafka::producer::{Producer, ThreadedProducer};

use super::{Owned, c_string};
use crate::kafka::Code;
use crate::kafka::context::Context;
use crate::kafka::receipt::{Deliveries, Receipt, Ticket};
use crate::record::Record;

fn memory(bytes: Option<&[u8]>) -> Memory {
    let start: *const c_void = bytes.map_or(ptr::null(), |bytes| bytes.as_ptr().cast());
    Memory { ptr: start.cast_mut(), size: bytes.map_or(0, <[u8]>::len) }
}

/// A producer's handle on one topic, which spares a lookup for each record.
pub(in crate::kafka) struct Outlet {
    topic: Owned<rd_kafka_topic_t>,
    /// Last, so that the client outlives the topic.
    producer: Arc<ThreadedProducer<Context>>,
}

// SAFETY: librdkafka's topics have their own locks.
unsafe impl Send for Outlet {}
// SAFETY: as above.
unsafe impl Sync for Outlet {}

impl Outlet {
    pub fn new(producer: Arc<ThreadedProducer<Context>>, topic: &str) -> Result<Self, Code> {
        let (client, name) = (producer.client().native_ptr(), c_string(topic));
        // SAFETY: the client is alive, and the call returns a reference for us to destroy.
        let topic = unsafe {
            Owned::new(
                rd_kafka_topic_new(client, name.as_ptr(), ptr::null_mut()),
                rd_kafka_topic_destroy,
            )
        };
        Ok(Self { topic: topic.ok_or(Code::InvalidTopic)?, producer })
    }

    /// Where a key goes, in a topic of that many partitions.
    pub fn partition_of(&self, key: &[u8], partitions: i32) -> usize {
        let (start, none) = (key.as_ptr().cast(), ptr::null_mut());
        // SAFETY: it only hashes the key.
        unsafe {
            rd_kafka_msg_partitioner_murmur2(
                self.topic.get(),
                start,
                key.len(),
                partitions.max(1),
                none,
                none,
            ) as usize
        }
    }

    /// Queues copies of the records, each with its index, in order. All after one that cannot be
    /// queued fail too.
    pub fn send<'a>(
        &self,
        mut records: impl Iterator<Item = (usize, &'a Record)>,
        keeps_times: bool,
    ) -> Deliveries {
        let (receipt, deliveries) = Receipt::new(None);
        for (index, record) in &mut records {
            // Zero stands for the present.
            let time = record.timestamp().filter(|_| keeps_times).unwrap_or(0);
            if let Err(code) = self.produce(record, time, receipt.ticket(index)) {
                receipt.fail(index, code);
                break;
            }
        }
        records.for_each(|(later, _)| receipt.fail(later, Code::PurgeQueue));
        deliveries
    }

    #[inline]
    fn produce(&self, record: &Record, time: i64, ticket: Box<Ticket>) -> Result<(), Code> {
        let ticket = ticket.into_ptr();
        // SAFETY: librdkafka copies all the bytes. It takes the headers and the ticket only on
        // success, and the producer's context then gets the ticket back.
        unsafe {
            let mut headers = ptr::null_mut::<rd_kafka_headers_t>();
            for header in record.headers() {
                if headers.is_null() {
                    headers = rd_kafka_headers_new(0);
                }
                let (name, value) = (header.name, memory(header.value));
                rd_kafka_header_add(
                    headers,
                    name.as_ptr().cast(),
                    name.len() as isize,
                    value.ptr,
                    value.size as isize,
                );
            }
            let argument = |vtype, u| rd_kafka_vu_t { vtype, u };
            let arguments = [
                argument(RD_KAFKA_VTYPE_RKT, Argument { rkt: self.topic.get() }),
                argument(RD_KAFKA_VTYPE_MSGFLAGS, Argument { i: RD_KAFKA_MSG_F_COPY }),
                argument(RD_KAFKA_VTYPE_KEY, Argument { mem: memory(record.key()) }),
                argument(RD_KAFKA_VTYPE_VALUE, Argument { mem: memory(record.value()) }),
                argument(RD_KAFKA_VTYPE_TIMESTAMP, Argument { i64_: time }),
                argument(RD_KAFKA_VTYPE_OPAQUE, Argument { ptr: ticket }),
                argument(RD_KAFKA_VTYPE_HEADERS, Argument { headers }),
            ];
            let (client, count) = (
                self.producer.client().native_ptr(),
                arguments.len() - usize::from(headers.is_null()),
            );
            let error = rd_kafka_produceva(client, arguments.as_ptr(), count);
            let Some(error) = Owned::new(error, rd_kafka_error_destroy) else { return Ok(()) };
            drop((Owned::new(headers, rd_kafka_headers_destroy), Box::<Ticket>::from_ptr(ticket)));
            Err(rd_kafka_error_code(error.get()).into())
        }
    }

    /// Fails all that is not yet acknowledged, without waiting.
    pub fn purge(&self) {
        use rdkafka::producer::PurgeConfig;
        self.producer.purge(PurgeConfig::default().queue().inflight().non_blocking());
    }
}
