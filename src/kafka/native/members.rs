//! What a group's coordinator thinks one of its members owns.

use rdkafka::bindings::*;
use rdkafka::client::Client;

use super::admin::{items, request};
use super::{c_bytes, c_string, slice};
use crate::kafka::Code;
use crate::kafka::context::Context;
use crate::record::Origin;

/// It blocks until the client's main thread answers.
pub(in crate::kafka) fn member_id(consumer: &Client<Context>) -> Vec<u8> {
    // SAFETY: the client is borrowed, and the text is ours to free, or null.
    unsafe {
        let text = rd_kafka_memberid(consumer.native_ptr());
        let id = c_bytes(text).to_vec();
        rd_kafka_mem_free(consumer.native_ptr(), text.cast());
        id
    }
}

/// It is empty if the group has no such member.
pub(in crate::kafka) fn assignment(
    client: &Client<Context>,
    group: &str,
    member_id: &[u8],
) -> Result<Vec<Origin>, Code> {
    let (group, operation) =
        (c_string(group), rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_DESCRIBECONSUMERGROUPS);
    // SAFETY: librdkafka copies the name, and what is read belongs to `event`, which is kept.
    unsafe {
        let event = request(client, operation, |options, queue| {
            rd_kafka_DescribeConsumerGroups(
                client.native_ptr(),
                &mut group.as_ptr(),
                1,
                options,
                queue,
            )
        })?;
        let result = rd_kafka_event_DescribeConsumerGroups_result(event.get());
        let groups = items(result, rd_kafka_DescribeConsumerGroups_result_groups);
        let group = *groups.first().ok_or(Code::Fail)?;
        let member = (0..rd_kafka_ConsumerGroupDescription_member_count(group))
            .map(|index| rd_kafka_ConsumerGroupDescription_member(group, index))
            .find(|member| c_bytes(rd_kafka_MemberDescription_consumer_id(*member)) == member_id);
        let list = member.and_then(|member| {
            rd_kafka_MemberAssignment_partitions(rd_kafka_MemberDescription_assignment(member))
                .as_ref()
        });
        let partitions = list.and_then(|list| slice(list.elems, list.cnt as usize));
        let origin = |it: &rd_kafka_topic_partition_t| Origin {
            topic: String::from_utf8_lossy(c_bytes(it.topic)).into_owned(),
            partition: it.partition,
        };
        Ok(partitions.unwrap_or_default().iter().map(origin).collect())
    }
}
