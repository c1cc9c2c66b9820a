//! The seam between the queue and whatever decodes, filters and reshapes records.

use super::{BoxFuture, Outcome};
use crate::record::{BadValue, Format, Record};

/// What a handler gets for the first `len` of a call's records.
pub(crate) struct Shaped {
    pub len: usize,
    /// Unless they go as they are: the copies of those that the filter passes, and their indices.
    pub copies: Option<(Vec<Record>, Vec<usize>)>,
}

/// Why not even the first record can go.
pub(crate) enum Unshaped {
    Bad(BadValue),
    /// It needs the registry's schema with this id.
    Unknown(u32),
}

impl From<BadValue> for Unshaped {
    fn from(bad: BadValue) -> Self {
        Self::Bad(bad)
    }
}

impl Shaped {
    /// As many as are in `format`, unchanged.
    pub fn as_they_are(records: &[Record], format: Format) -> Result<Self, BadValue> {
        match format.first_bad(records) {
            Some((0, bad)) => Err(bad),
            bad => Ok(Self { len: bad.map_or(records.len(), |(index, _)| index), copies: None }),
        }
    }

    pub fn records<'a>(&'a self, originals: &'a [Record]) -> &'a [Record] {
        self.copies.as_ref().map_or(&originals[..self.len], |(copies, _)| copies)
    }

    /// Where the handler's record with this index, or their end, is among the originals.
    pub fn place_of(&self, index: usize) -> usize {
        self.copies
            .as_ref()
            .map_or(index, |(_, places)| places.get(index).copied().unwrap_or(self.len))
    }
}

pub(crate) trait Shaper: Send + Sync {
    /// What the values are afterwards.
    fn format(&self) -> Format;

    /// It stops before a record that cannot go, or once the copies are large.
    fn shape(&self, records: &[Record]) -> Result<Shaped, Unshaped>;

    /// Fetches a schema, after which [`Self::shape`] knows it.
    fn learn(&self, id: u32) -> BoxFuture<'_, Outcome>;
}

impl dyn Shaper {
    pub async fn shape_learning(&self, records: &[Record]) -> Result<Shaped, super::Failure> {
        loop {
            match self.shape(records) {
                Ok(shaped) => return Ok(shaped),
                Err(Unshaped::Bad(bad)) => return Err(bad.into()),
                Err(Unshaped::Unknown(id)) => self.learn(id).await?,
            }
        }
    }
}
