//! Triggers' memories in the state topic, and the transactions that change them. All calls block.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::ticks::Memory;
use crate::fleet::{Fleet, TICKS, decode, encode, keys};
use crate::kafka::{Extent, Letter, Tail, Transactions};
use crate::model::Problem;
use crate::record::Origin;

/// By name. One that cannot be read stops only its own trigger.
pub(super) type Memories = BTreeMap<String, Result<Memory, Problem>>;

fn read(fleet: &Fleet) -> Result<Memories, Problem> {
    let origin = Origin { topic: fleet.topic.name.clone(), partition: TICKS };
    let mut tail =
        Tail::new(&fleet.topic.cluster, &origin.topic, &origin, (None, Extent::Present))?;
    let mut latest = BTreeMap::new();
    while !tail.has_reached_end() {
        for record in tail.read()? {
            let key = String::from_utf8_lossy(record.key().unwrap_or_default()).into_owned();
            latest.insert(key, record.value().map(<[u8]>::to_vec));
        }
    }
    let memory = |(key, value): (String, Option<Vec<u8>>)| {
        Some((key.strip_prefix(keys::TRIGGERS)?.to_owned(), decode(&key, &value?)))
    };
    Ok(latest.into_iter().filter_map(memory).collect())
}

/// The names of the triggers that have ticked under their present schedules.
pub(crate) fn have_fired(fleet: &Fleet) -> Result<Vec<String>, Problem> {
    let memories = fleet.topic.describe()?.map(|_| read(fleet)).transpose()?.unwrap_or_default();
    let fired = memories.into_iter().filter(|(_, it)| it.as_ref().is_ok_and(|it| it.has_fired));
    Ok(fired.map(|(name, _)| name).collect())
}

pub(super) struct Store {
    fleet: Arc<Fleet>,
    pub transactions: Transactions,
}

impl Store {
    /// Fences all earlier owners, and only then reads what they have written.
    pub fn take_over(fleet: &Arc<Fleet>) -> Result<(Self, Memories), Problem> {
        let transactions = Transactions::new(&fleet.topic.cluster, &fleet.topic.name)?;
        Ok((Self { fleet: fleet.clone(), transactions }, read(fleet)?))
    }

    pub fn post<'a>(
        &self,
        memories: impl Iterator<Item = (&'a str, &'a Memory)>,
    ) -> Result<(), Problem> {
        let entries = memories.map(|(name, memory)| (format!("{}{name}", keys::TRIGGERS), memory));
        let entries: Vec<_> = entries.collect();
        let letters = entries.iter().map(|(key, memory)| Letter {
            topic: &self.fleet.topic.name,
            partition: Some(TICKS),
            key: Some(key),
            value: Some(encode(memory)),
        });
        self.transactions.post(&Vec::from_iter(letters)).map(drop)
    }
}
