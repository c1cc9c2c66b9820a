//! Headers, and how they lie in a chunk: name, then value, each behind its length.

const NULL: u32 = u32::MAX;

/// One header of a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header<'a> {
    /// Bytes, since Kafka does not hold producers to UTF-8.
    pub name: &'a [u8],
    /// Null differs from empty.
    pub value: Option<&'a [u8]>,
}

impl Header<'_> {
    pub(super) fn append_to(self, out: &mut Vec<u8>) {
        for field in [Some(self.name), self.value] {
            out.extend_from_slice(&field.map_or(NULL, |bytes| bytes.len() as u32).to_ne_bytes());
            out.extend_from_slice(field.unwrap_or_default());
        }
    }
}

#[derive(Clone)]
pub(super) struct Headers<'a>(&'a [u8]);

impl<'a> Headers<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    /// `None` for a null, and at the end.
    fn field(&mut self) -> Option<&'a [u8]> {
        let (len, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        match u32::from_ne_bytes(*len) {
            NULL => None,
            len => self.0.split_off(..len as usize),
        }
    }
}

impl<'a> Iterator for Headers<'a> {
    type Item = Header<'a>;

    fn next(&mut self) -> Option<Header<'a>> {
        Some(Header { name: self.field()?, value: self.field() })
    }
}
