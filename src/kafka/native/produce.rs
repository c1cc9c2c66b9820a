//! Producing a record whose header names may be any bytes.

use std::ffi::c_void;
use std::ptr;

use rdkafka::IntoOpaque;
use rdkafka::bindings::rd_kafka_vtype_t::*;
use rdkafka::bindings::{
    rd_kafka_vu_s__bindgen_ty_1 as Argument, rd_kafka_vu_s__bindgen_ty_1__bindgen_ty_1 as Memory, *,
};
use rdkafka::client::Client;

use super::{Owned, c_string};
use crate::kafka::Code;
use crate::kafka::context::{Context, Delivery};
use crate::record::Record;

fn memory(bytes: Option<&[u8]>) -> Memory {
    let start: *const c_void = bytes.map_or(ptr::null(), |bytes| bytes.as_ptr().cast());
    Memory { ptr: start.cast_mut(), size: bytes.map_or(0, <[u8]>::len) }
}

/// Queues a copy of the record. `client` must be a producer's, whose context reports to `waiter`.
pub(in crate::kafka) fn produce(
    client: &Client<Context>,
    topic: &str,
    record: &Record,
    waiter: Box<Delivery>,
) -> Result<(), Code> {
    let (topic, waiter) = (c_string(topic), waiter.into_ptr());
    // SAFETY: librdkafka copies all the bytes. It takes the headers and the waiter only on success.
    unsafe {
        let headers = rd_kafka_headers_new(0);
        for header in record.headers() {
            let (name, value) = (header.name, memory(header.value));
            rd_kafka_header_add(
                headers,
                name.as_ptr().cast(),
                name.len() as isize,
                value.ptr,
                value.size as isize,
            );
        }
        let arguments = [
            (RD_KAFKA_VTYPE_TOPIC, Argument { cstr: topic.as_ptr() }),
            (RD_KAFKA_VTYPE_MSGFLAGS, Argument { i: RD_KAFKA_MSG_F_COPY }),
            (RD_KAFKA_VTYPE_KEY, Argument { mem: memory(record.key()) }),
            (RD_KAFKA_VTYPE_VALUE, Argument { mem: memory(record.value()) }),
            (RD_KAFKA_VTYPE_HEADERS, Argument { headers }),
            (RD_KAFKA_VTYPE_OPAQUE, Argument { ptr: waiter }),
        ]
        .map(|(vtype, u)| rd_kafka_vu_t { vtype, u });
        let error = rd_kafka_produceva(client.native_ptr(), arguments.as_ptr(), arguments.len());
        let Some(error) = Owned::new(error, rd_kafka_error_destroy) else { return Ok(()) };
        rd_kafka_headers_destroy(headers);
        drop(Box::<Delivery>::from_ptr(waiter));
        Err(rd_kafka_error_code(error.get()).into())
    }
}
