//! Avro's binary encoding, straight to JSON. A library would first build each value as a tree.

mod logical;
mod schema;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use schema::{Avro, Node};

use super::scalars::{
    MOST_DEPTH, Read, TOO_DEEP, TOO_LARGE, TRUNCATED, append_base64, append_float, append_number,
    append_text, explain,
};
use super::schema::Schema;
use crate::record::{Column, Format, MAX_BYTES, append_string};

pub(super) fn parse(
    text: &str,
    references: &[(String, String)],
) -> Result<Arc<dyn Schema>, String> {
    Ok(Arc::new(Avro::parse(references.iter().map(|(_, text)| text.as_str()).chain([text]))?))
}

struct Reader<'a> {
    schema: &'a Avro,
    rest: &'a [u8],
    /// After a failure, the fields around it, from the inside out.
    fields: Vec<&'a str>,
}

impl<'a> Reader<'a> {
    #[inline]
    fn take(&mut self, len: usize) -> Read<&'a [u8]> {
        self.rest.split_off(..len).ok_or(TRUNCATED)
    }

    fn array<const N: usize>(&mut self) -> Read<[u8; N]> {
        self.take(N)?.try_into().map_err(|_| TRUNCATED)
    }

    #[inline]
    fn long(&mut self) -> Read<i64> {
        let mut zigzag = 0u64;
        for shift in (0..64).step_by(7) {
            let byte = *self.rest.split_off_first().ok_or(TRUNCATED)?;
            zigzag |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 && (shift < 63 || byte < 2) {
                return Ok((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
            }
        }
        Err("it has a number of over 64 bits")
    }

    #[inline]
    fn int(&mut self) -> Read<i64> {
        i32::try_from(self.long()?).map(i64::from).map_err(|_| "it is too large for an int")
    }

    #[inline]
    fn bytes(&mut self, size: Option<usize>) -> Read<&'a [u8]> {
        let len = match size {
            Some(size) => size,
            None => self.long()?.try_into().map_err(|_| "it has a negative length")?,
        };
        self.take(len).map_err(|_| "it is longer than what is left of the record")
    }

    #[inline]
    fn string(&mut self, out: &mut Vec<u8>) -> Read<()> {
        append_text(self.bytes(None)?, out)
    }

    fn pick<T>(&mut self, choices: &'a [T]) -> Read<&'a T> {
        let index = usize::try_from(self.long()?).ok();
        index
            .and_then(|it| choices.get(it))
            .ok_or("it is none of its union's or its enum's choices")
    }

    fn blocks(&mut self, item: usize, is_map: bool, depth: usize, out: &mut Vec<u8>) -> Read<()> {
        let (brackets, start) = (if is_map { b"{}" } else { b"[]" }, out.len());
        out.push(brackets[0]);
        while let count = self.long()?
            && count != 0
        {
            if count < 0 {
                // The block's size in bytes, for readers that skip it.
                self.long()?;
            }
            // Nulls take no bytes, so only the JSON's size bounds their number.
            if count.unsigned_abs() > MAX_BYTES as u64 / 2 {
                return Err("it claims more items than a record can hold");
            }
            for _ in 0..count.unsigned_abs() {
                out.extend((out.len() > start + 1).then_some(b','));
                if is_map {
                    self.string(out)?;
                    out.push(b':');
                }
                self.value(item, depth + 1, out)?;
            }
        }
        out.push(brackets[1]);
        Ok(())
    }

    fn value(&mut self, node: usize, depth: usize, out: &mut Vec<u8>) -> Read<()> {
        if depth > MOST_DEPTH {
            return Err(TOO_DEEP);
        } else if out.len() > MAX_BYTES {
            return Err(TOO_LARGE);
        }
        match &self.schema.nodes[node] {
            Node::Null => out.extend_from_slice(b"null"),
            Node::Boolean => match self.array()? {
                [0] => out.extend_from_slice(b"false"),
                [1] => out.extend_from_slice(b"true"),
                _ => return Err("it is no boolean"),
            },
            Node::Int => append_number(self.int()?, out),
            Node::Long => append_number(self.long()?, out),
            Node::Float => append_float(f32::from_le_bytes(self.array()?), out),
            Node::Double => append_float(f64::from_le_bytes(self.array()?), out),
            Node::String => self.string(out)?,
            Node::Bytes(size) => append_base64(self.bytes(*size)?, out),
            Node::Enum(symbols) => out.extend_from_slice(self.pick(symbols)?.as_bytes()),
            Node::Union(branches) => {
                let branch = *self.pick(branches)?;
                self.value(
                    branch,
                    depth + usize::from(matches!(self.schema.nodes[branch], Node::Union(_))),
                    out,
                )?;
            }
            Node::Array(item) => self.blocks(*item, false, depth, out)?,
            Node::Map(item) => self.blocks(*item, true, depth, out)?,
            Node::Record(fields) => {
                out.push(b'{');
                for field in fields {
                    out.extend_from_slice(field.opening.as_bytes());
                    self.value(field.node, depth + 1, out)
                        .inspect_err(|_| self.fields.push(&field.name))?;
                }
                out.push(b'}');
            }
            Node::Time(clock, per_second) => {
                logical::append_time(*clock, self.long()?, *per_second, out)
            }
            Node::Decimal { size, scale, .. } => {
                logical::append_decimal(self.bytes(*size)?, (*scale).into(), out)?
            }
            Node::BigDecimal => {
                let mut inner =
                    Reader { schema: self.schema, rest: self.bytes(None)?, fields: Vec::new() };
                logical::append_decimal(inner.bytes(None)?, inner.int()?, out)?;
            }
            Node::Uuid => {
                _ = append_string(uuid::Uuid::from_bytes(self.array()?).to_string().as_bytes(), out)
            }
            Node::Duration => {
                for opening in ["{\"months\":", ",\"days\":", ",\"milliseconds\":"] {
                    out.extend_from_slice(opening.as_bytes());
                    append_number(u32::from_le_bytes(self.array()?), out);
                }
                out.push(b'}');
            }
        }
        Ok(())
    }
}

impl Schema for Avro {
    fn format(&self) -> Format {
        Format::Avro
    }

    fn decode(&self, payload: &[u8], is_framed: bool, out: &mut Vec<u8>) -> Result<(), String> {
        let mut reader = Reader { schema: self, rest: payload, fields: Vec::new() };
        // Confluent's serializers write a value that is only bytes without its length.
        let read = match self.nodes[self.root] {
            Node::Bytes(None) if is_framed => {
                append_base64(payload, out);
                return Ok(());
            }
            _ => reader.value(self.root, 0, out),
        };

        match (read, reader.rest.len()) {
            (Ok(()), 0) => Ok(()),
            (Ok(()), left) => Err(format!("{left} bytes follow its end, so it has another schema")),
            (Err(why), _) => Err(explain(why, reader.fields)),
        }
    }

    fn columns(&self) -> Option<Vec<Column>> {
        let Node::Record(fields) = &self.nodes[self.root] else { return None };
        Some(
            fields
                .iter()
                .map(|it| Column { name: it.name.clone(), kind: self.column_type(it.node) })
                .collect(),
        )
    }
}
