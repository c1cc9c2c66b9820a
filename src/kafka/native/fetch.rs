//! Taking messages in bulk, and committing with a result.

use std::ffi::c_void;
use std::marker::PhantomData;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use rdkafka::TopicPartitionList;
use rdkafka::bindings::*;
use rdkafka::consumer::{BaseConsumer, Consumer};

use super::{Owned, c_bytes, c_string, slice};
use crate::kafka::Code;
use crate::kafka::context::{Context, GroupEvent, Listener};
use crate::record::{Header, Offset, Origin, Parts, UNREADABLE_HEADERS};

const BATCH: usize = 2048;

/// The most bytes between one record's value and the next one's key, if the first has no headers.
const MAX_RECORD_PREFIX: usize = 32;

/// A consumer's control queue, and a private one for all its partitions' records. The batch call
/// must never see the control queue, whose rebalances it would answer by itself.
pub(in crate::kafka) struct Queues {
    data: Owned<rd_kafka_queue_t>,
    control: Owned<rd_kafka_queue_t>,
    _listener: Box<Listener>,
    /// Last, so that the client outlives the queues.
    consumer: Arc<BaseConsumer<Context>>,
}

// SAFETY: librdkafka's queues have their own locks.
unsafe impl Send for Queues {}
// SAFETY: as above.
unsafe impl Sync for Queues {}

unsafe extern "C" fn wake(_: *mut rd_kafka_t, listener: *mut c_void) {
    // SAFETY: `Queues` removes this callback, under the lock that it runs under, before it frees
    // the listener.
    unsafe { (*listener.cast::<Listener>())(GroupEvent::Wake) }
}

impl Queues {
    pub fn new(consumer: Arc<BaseConsumer<Context>>, listener: Listener) -> Self {
        let (client, listener) = (consumer.client().native_ptr(), Box::new(listener));
        // SAFETY: the client is alive, and each call returns a reference for us to destroy.
        let [data, control] = [rd_kafka_queue_new, rd_kafka_queue_get_consumer].map(|get| unsafe {
            let queue = Owned::new(get(client), rd_kafka_queue_destroy).expect("it has a group");
            rd_kafka_queue_cb_event_enable(
                queue.get(),
                Some(wake),
                (&raw const *listener).cast_mut().cast(),
            );
            queue
        });
        Self { data, control, _listener: listener, consumer }
    }

    /// Sends a partition's records to the data queue. A revoke undoes it. The partition is known
    /// to the client for as long as the result is kept.
    pub fn forward(&self, origin: &Origin) -> impl Sized {
        let (client, topic) = (self.consumer.client().native_ptr(), c_string(&origin.topic));
        // SAFETY: the client and both queues are alive.
        unsafe {
            let queue = rd_kafka_queue_get_partition(client, topic.as_ptr(), origin.partition);
            let queue = Owned::new(queue, rd_kafka_queue_destroy)?;
            rd_kafka_queue_forward(queue.get(), self.data.get());
            Some(queue)
        }
    }

    pub fn has_control_events(&self) -> bool {
        // SAFETY: the queue is alive.
        unsafe { rd_kafka_queue_length(self.control.get()) > 0 }
    }

    /// Takes what has been fetched, without waiting. Only one thread may call it.
    pub fn take(&self) -> Messages<'_> {
        let mut messages: Vec<Message> = Vec::with_capacity(BATCH);
        // SAFETY: a `Message` is a non-null pointer, and the call writes `count` of them.
        unsafe {
            let count = rd_kafka_consume_batch_queue(
                self.data.get(),
                0,
                messages.as_mut_ptr().cast(),
                BATCH,
            );
            messages.set_len(count.max(0) as usize);
        }
        Messages(messages, PhantomData)
    }
}

impl Drop for Queues {
    fn drop(&mut self) {
        for queue in [&self.data, &self.control] {
            // SAFETY: the queue is alive.
            unsafe { rd_kafka_queue_cb_event_enable(queue.get(), None, ptr::null_mut()) }
        }
    }
}

/// Starts a commit whose result reaches `commit_callback`, as that of rdkafka's async one does not.
pub(in crate::kafka) fn commit(queues: &Queues, list: &TopicPartitionList) -> Result<(), Code> {
    let client = queues.consumer.client().native_ptr();
    // SAFETY: all three are alive, and the list is copied.
    let error = unsafe {
        rd_kafka_commit_queue(client, list.ptr(), queues.control.get(), None, ptr::null_mut())
    };
    Some(Code::from(error)).filter(|code| *code != Code::NoError).map_or(Ok(()), Err)
}

/// The commit metadata of each element, which may be any bytes.
pub(in crate::kafka) fn metadata_of(list: &TopicPartitionList) -> impl Iterator<Item = &[u8]> {
    // SAFETY: the list owns its elements and their metadata, and is borrowed.
    let elements = unsafe { slice((*list.ptr()).elems, list.count()) }.unwrap_or_default();
    // SAFETY: as above.
    elements
        .iter()
        .map(|it| unsafe { slice(it.metadata.cast(), it.metadata_size) }.unwrap_or_default())
}

/// A partition's end as of the last fetch, or a negative number.
pub(in crate::kafka) fn cached_end(consumer: &BaseConsumer<Context>, origin: &Origin) -> Offset {
    let (topic, mut low, mut high) = (c_string(&origin.topic), -1, -1);
    let client = consumer.client().native_ptr();
    // SAFETY: the client is alive, and the rest are locals.
    unsafe {
        rd_kafka_get_watermark_offsets(
            client,
            topic.as_ptr(),
            origin.partition,
            &mut low,
            &mut high,
        )
    };
    high
}

/// Messages, which must be freed before their client.
pub(crate) struct Messages<'a>(Vec<Message>, PhantomData<&'a Queues>);

impl Messages<'_> {
    /// Each run is one error, or records of one partition.
    pub fn runs(&self) -> impl Iterator<Item = &[Message]> {
        self.0.chunk_by(|a, b| {
            let place = |message: &Message| (message.raw().rkt, message.raw().partition);
            place(a) == place(b) && !a.is_error() && !b.is_error()
        })
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// A record, or an error about a partition.
#[repr(transparent)]
pub(crate) struct Message(NonNull<rd_kafka_message_t>);

impl Message {
    #[inline]
    fn raw(&self) -> &rd_kafka_message_t {
        // SAFETY: the message is ours until it is dropped.
        unsafe { self.0.as_ref() }
    }

    #[inline]
    fn is_error(&self) -> bool {
        self.raw().err != rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR
    }

    pub fn error(&self) -> Option<Code> {
        self.is_error().then(|| self.raw().err.into())
    }

    /// Overwrites `origin`, so that its allocation is used again.
    pub fn read_origin(&self, origin: &mut Origin) {
        let topic = self.raw().rkt;
        // SAFETY: the message holds a reference to its topic.
        let name = (!topic.is_null()).then(|| unsafe { c_bytes(rd_kafka_topic_name(topic)) });
        String::from_utf8_lossy(name.unwrap_or_default()).as_ref().clone_into(&mut origin.topic);
        origin.partition = self.raw().partition;
    }

    #[inline]
    pub fn offset(&self) -> Offset {
        self.raw().offset
    }

    /// Of the key and the value.
    #[inline]
    pub fn len(&self) -> usize {
        self.raw().key_len + self.raw().len
    }

    #[inline]
    pub fn read<'a>(
        &'a self,
        next: Option<&'a Self>,
    ) -> (Parts<'a>, impl Iterator<Item = Header<'a>>) {
        let raw = self.raw();
        // SAFETY: the key and value live as long as the message.
        let parts = unsafe {
            Parts {
                offset: raw.offset,
                timestamp: rd_kafka_message_timestamp(self.0.as_ptr(), ptr::null_mut()),
                key: slice(raw.key.cast(), raw.key_len),
                value: slice(raw.payload.cast(), raw.len),
            }
        };
        (parts, self.headers(next.is_some_and(|next| self.surely_has_no_headers(next))))
    }

    /// librdkafka allocates a parser just to find that there are no headers, a tenth of a record's
    /// whole cost. It leaves the key and value in their batch, where the count of headers follows.
    #[inline]
    fn surely_has_no_headers(&self, next: &Self) -> bool {
        let value = self.raw().payload.cast::<u8>();
        let next_data = if next.raw().key.is_null() { next.raw().payload } else { next.raw().key };
        let gap = next_data.addr().wrapping_sub(value.addr().wrapping_add(self.raw().len));
        // SAFETY: only records of format 2 have an epoch, and in those the count follows the value
        // in the same buffer. Brokers refuse malformed ones; even so, the next record must follow.
        unsafe {
            !value.is_null()
                && (1..=MAX_RECORD_PREFIX).contains(&gap)
                && rd_kafka_message_leader_epoch(self.0.as_ptr()) >= 0
                && value.add(self.raw().len).read() == 0
        }
    }

    #[inline]
    fn headers(&self, are_absent: bool) -> impl Iterator<Item = Header<'_>> {
        let mut list = ptr::null_mut();
        let found = if are_absent {
            rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR__NOENT
        } else {
            // SAFETY: a `Message` stays on one thread, as the lazy parsing requires.
            unsafe { rd_kafka_message_headers(self.0.as_ptr(), &mut list) }
        };
        let (count, unreadable) = match found {
            rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR => {
                // SAFETY: the call has set `list`, which the message owns.
                (unsafe { rd_kafka_header_cnt(list) }, false)
            }
            error => (0, error != rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR__NOENT),
        };
        let header = move |index| {
            let (mut name, mut value, mut len) = (ptr::null(), ptr::null(), 0);
            // SAFETY: the index is below the count, and the bytes live as long as the message.
            unsafe {
                rd_kafka_header_get_all(list, index, &mut name, &mut value, &mut len);
                Header { name: c_bytes(name), value: slice(value.cast(), len) }
            }
        };
        (0..count).map(header).chain(unreadable.then_some(UNREADABLE_HEADERS))
    }
}

impl Drop for Message {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the batch call handed it to us, and nothing else frees it.
        unsafe { rd_kafka_message_destroy(self.0.as_ptr()) }
    }
}
