//! An order to skip a record.

use serde::{Deserialize, Serialize};

use super::Stream;
use crate::record::Offset;

/// A record that an operator has given up on. The state topic stores this form.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Skip {
    pub topic: String,
    pub partition: i32,
    pub offset: Offset,
    /// The topic's id in hexadecimal, for a record of Kafka.
    pub topic_id: Option<String>,
}

impl Skip {
    pub fn is_of(&self, stream: &Stream) -> bool {
        let is_same = |id: &String| u128::from_str_radix(id, 16) == Ok(stream.incarnation);
        (&self.topic, self.partition) == (&stream.topic, stream.partition)
            && self.topic_id.as_ref().is_none_or(is_same)
    }
}
