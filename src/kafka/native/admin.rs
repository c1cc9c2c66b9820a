//! Admin requests on any client. rdkafka's own cannot describe topics or refresh a token.

use std::collections::BTreeMap;
use std::ffi::{CString, c_char};
use std::ptr;

use rdkafka::bindings::*;
use rdkafka::client::Client;

use super::{Owned, c_bytes, c_string, slice};
use crate::kafka::context::Context;
use crate::kafka::{Code, REQUEST_TIMEOUT, Topic};

/// Sends a request with `send`, and waits for the event that answers it.
fn request(
    client: &Client<Context>,
    operation: rd_kafka_admin_op_t,
    send: impl FnOnce(*mut rd_kafka_AdminOptions_t, *mut rd_kafka_queue_t),
) -> Result<Owned<rd_kafka_event_t>, Code> {
    let (client, timeout) = (client.native_ptr(), REQUEST_TIMEOUT.as_millis() as i32);
    // SAFETY: the client is borrowed, and each object is freed by its own destructor.
    unsafe {
        let queue =
            Owned::new(rd_kafka_queue_new(client), rd_kafka_queue_destroy).ok_or(Code::Fail)?;
        let options = rd_kafka_AdminOptions_new(client, operation);
        let options = Owned::new(options, rd_kafka_AdminOptions_destroy).ok_or(Code::Fail)?;
        rd_kafka_AdminOptions_set_request_timeout(options.get(), timeout, ptr::null_mut(), 0);
        send(options.get(), queue.get());
        let event =
            Owned::new(rd_kafka_queue_poll(queue.get(), 2 * timeout), rd_kafka_event_destroy);
        let event = event.ok_or(Code::OperationTimedOut)?;
        match rd_kafka_event_error(event.get()).into() {
            Code::NoError => Ok(event),
            code => Err(code),
        }
    }
}

/// # Safety
/// `get` returns a list that `owner` owns, and `owner` outlives the result.
unsafe fn items<'a, O, T>(
    owner: *const O,
    get: unsafe extern "C" fn(*const O, *mut usize) -> *mut T,
) -> &'a [T] {
    let mut count = 0;
    // SAFETY: promised by the caller.
    unsafe {
        let start = get(owner, &mut count);
        slice(start, count).unwrap_or_default()
    }
}

/// `names` must not be empty, nor repeat.
pub(in crate::kafka) fn describe_topics(
    client: &Client<Context>,
    broker: i32,
    names: &[String],
) -> Result<BTreeMap<String, Result<Topic, Code>>, Code> {
    let names: Vec<CString> = names.iter().map(|name| c_string(name)).collect();
    let mut pointers: Vec<*const c_char> = names.iter().map(|name| name.as_ptr()).collect();
    // SAFETY: librdkafka copies the names, and what is read belongs to `event`, which is kept.
    unsafe {
        let topics = rd_kafka_TopicCollection_of_topic_names(pointers.as_mut_ptr(), pointers.len());
        let topics = Owned::new(topics, rd_kafka_TopicCollection_destroy).ok_or(Code::Fail)?;
        let event = request(
            client,
            rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_DESCRIBETOPICS,
            |options, queue| {
                rd_kafka_AdminOptions_set_broker(options, broker, ptr::null_mut(), 0);
                let refusal = rd_kafka_AdminOptions_set_include_authorized_operations(options, 1);
                drop(Owned::new(refusal, rd_kafka_error_destroy));
                rd_kafka_DescribeTopics(client.native_ptr(), topics.get(), options, queue);
            },
        )?;
        let result = rd_kafka_event_DescribeTopics_result(event.get());
        let name =
            |it| String::from_utf8_lossy(c_bytes(rd_kafka_TopicDescription_name(it))).into_owned();
        Ok(items(result, rd_kafka_DescribeTopics_result_topics)
            .iter()
            .map(|&it| (name(it), topic(it)))
            .collect())
    }
}

/// # Safety
/// `description` is alive.
unsafe fn topic(description: *const rd_kafka_TopicDescription_t) -> Result<Topic, Code> {
    // SAFETY: all that is read belongs to the description.
    unsafe {
        let code = Code::from(rd_kafka_error_code(rd_kafka_TopicDescription_error(description)));
        if code != Code::NoError {
            return Err(code);
        }
        let id = rd_kafka_TopicDescription_topic_id(description);
        let [high, low] =
            [rd_kafka_Uuid_most_significant_bits, rd_kafka_Uuid_least_significant_bits]
                .map(|half| u128::from(half(id) as u64));
        let mut count = 0;
        let allowed = rd_kafka_TopicDescription_authorized_operations(description, &mut count);
        // A broker that does not say is given the benefit of the doubt.
        let may = |operation| {
            slice(allowed, count).is_none_or(|all| all.is_empty() || all.contains(&operation))
        };
        let partitions = items(description, rd_kafka_TopicDescription_partitions);
        let leaderless =
            partitions.iter().filter(|&&it| rd_kafka_TopicPartitionInfo_leader(it).is_null());
        Ok(Topic {
            id: high << 64 | low,
            partitions: partitions.len() as i32,
            leaderless: leaderless.map(|&it| rd_kafka_TopicPartitionInfo_partition(it)).collect(),
            may_read: may(rd_kafka_AclOperation_t::RD_KAFKA_ACL_OPERATION_READ),
            may_write: may(rd_kafka_AclOperation_t::RD_KAFKA_ACL_OPERATION_WRITE),
        })
    }
}

/// None, if the broker refuses to tell them.
pub(in crate::kafka) fn topic_settings(
    client: &Client<Context>,
    broker: i32,
    topic: &str,
) -> Result<BTreeMap<String, String>, Code> {
    let kind = rd_kafka_ResourceType_t::RD_KAFKA_RESOURCE_TOPIC;
    // SAFETY: librdkafka copies the name and the resource, and the result belongs to `event`.
    unsafe {
        let resource = rd_kafka_ConfigResource_new(kind, c_string(topic).as_ptr());
        let resource = Owned::new(resource, rd_kafka_ConfigResource_destroy).ok_or(Code::Fail)?;
        let operation = rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_DESCRIBECONFIGS;
        let event = request(client, operation, |options, queue| {
            rd_kafka_AdminOptions_set_broker(options, broker, ptr::null_mut(), 0);
            rd_kafka_DescribeConfigs(client.native_ptr(), &mut resource.get(), 1, options, queue);
        })?;
        let result = rd_kafka_event_DescribeConfigs_result(event.get());
        let resources = items(result, rd_kafka_DescribeConfigs_result_resources);
        let text = |text| String::from_utf8_lossy(c_bytes(text)).into_owned();
        let entries = resources.iter().flat_map(|&it| items(it, rd_kafka_ConfigResource_configs));
        Ok(entries
            .map(|&it| (text(rd_kafka_ConfigEntry_name(it)), text(rd_kafka_ConfigEntry_value(it))))
            .collect())
    }
}

/// With the broker's defaults for what is `None`. The inner error is the broker's refusal.
pub(in crate::kafka) fn create_topic(
    client: &Client<Context>,
    name: &str,
    (partitions, replicas): (Option<i32>, Option<i32>),
    settings: &[(&str, &str)],
    validate_only: bool,
) -> Result<Result<(), Code>, Code> {
    // SAFETY: librdkafka copies the strings and the topic, and the result belongs to `event`.
    unsafe {
        let topic = rd_kafka_NewTopic_new(
            c_string(name).as_ptr(),
            partitions.unwrap_or(-1),
            replicas.unwrap_or(-1),
            ptr::null_mut(),
            0,
        );
        let topic = Owned::new(topic, rd_kafka_NewTopic_destroy).ok_or(Code::Fail)?;
        for (name, value) in settings {
            rd_kafka_NewTopic_set_config(
                topic.get(),
                c_string(name).as_ptr(),
                c_string(value).as_ptr(),
            );
        }
        let event = request(
            client,
            rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_CREATETOPICS,
            |options, queue| {
                rd_kafka_AdminOptions_set_validate_only(
                    options,
                    validate_only.into(),
                    ptr::null_mut(),
                    0,
                );
                rd_kafka_CreateTopics(client.native_ptr(), &mut topic.get(), 1, options, queue);
            },
        )?;
        let results = items(
            rd_kafka_event_CreateTopics_result(event.get()),
            rd_kafka_CreateTopics_result_topics,
        );
        match rd_kafka_topic_result_error(*results.first().ok_or(Code::Fail)?).into() {
            Code::NoError | Code::TopicAlreadyExists => Ok(Ok(())),
            code => Ok(Err(code)),
        }
    }
}
