//! The wire format, straight to JSON. The library would first build a tree of many times the
//! payload's size, and sets no limit on an `Any` within an `Any`.

use std::borrow::Cow;

use jiff::SignedDuration;
use prost_reflect::prost::encoding::{
    DecodeContext, WireType, decode_key, decode_varint, key_len, skip_field,
};
use prost_reflect::{DynamicMessage, Kind};

use super::plan::{Count, Field, Form, Plan, Plans, Type};
use crate::record::MAX_BYTES;
use crate::shape::scalars::{
    Clock, MOST_DEPTH, Read, TOO_DEEP, TOO_LARGE, TRUNCATED, append_base64, append_float,
    append_number, append_text, append_time, explain,
};

const WRONG_TYPE: &str = "it has another type than in its schema";

/// One occurrence of a field.
#[derive(Clone, Copy)]
struct Entry<'a> {
    number: u32,
    wire: WireType,
    /// Without any length.
    bytes: &'a [u8],
}

struct Reader<'a> {
    plans: &'a Plans,
    out: &'a mut Vec<u8>,
    /// After a failure, the fields around it, from the inside out.
    fields: Vec<&'a str>,
    depth: usize,
}

pub(super) fn append_json(
    plans: &Plans,
    message: usize,
    payload: &[u8],
    out: &mut Vec<u8>,
) -> Result<(), String> {
    let mut reader = Reader { plans, out, fields: Vec::new(), depth: 0 };
    reader.message(message, &[payload]).map_err(|why| explain(why, reader.fields))
}

#[inline]
fn varint(rest: &mut &[u8]) -> Read<u64> {
    decode_varint(rest).map_err(|_| "it is cut short, or has a number of over 64 bits")
}

fn array<const N: usize>(rest: &mut &[u8]) -> Read<[u8; N]> {
    rest.split_off(..N).and_then(|it| it.try_into().ok()).ok_or(TRUNCATED)
}

#[inline]
fn content<'a>(number: u32, wire: WireType, rest: &mut &'a [u8]) -> Read<&'a [u8]> {
    if wire == WireType::LengthDelimited {
        let len = varint(rest)? as usize;
        return rest.split_off(..len).ok_or("it is longer than what is left of the record");
    }
    let start = *rest;
    skip_field(wire, number, rest, DecodeContext::default()).map_err(|_| TRUNCATED)?;
    let end_of_group = if wire == WireType::StartGroup { key_len(number) } else { 0 };
    Ok(&start[..start.len() - rest.len() - end_of_group])
}

fn wire_of(kind: &Type) -> WireType {
    match kind {
        Type::Scalar(Kind::Double | Kind::Fixed64 | Kind::Sfixed64) => WireType::SixtyFourBit,
        Type::Scalar(Kind::Float | Kind::Fixed32 | Kind::Sfixed32) => WireType::ThirtyTwoBit,
        Type::Scalar(Kind::String | Kind::Bytes) | Type::Message(_) => WireType::LengthDelimited,
        Type::Scalar(_) | Type::Enum(_) => WireType::Varint,
    }
}

/// The last of a number's entries, or else its default.
fn last_of<'a>(entries: &[Entry<'a>], number: u32, wire: WireType) -> Read<&'a [u8]> {
    match entries.iter().rfind(|it| it.number == number) {
        Some(entry) => (entry.wire == wire).then_some(entry.bytes).ok_or(WRONG_TYPE),
        None if wire == WireType::LengthDelimited => Ok(&[]),
        None => Ok(&[0; 8]),
    }
}

impl<'a> Reader<'a> {
    /// The entries of the plan's fields, by rising number. A message in several parts is their sum.
    #[inline]
    fn entries<'b>(&mut self, plan: &'a Plan, parts: &[&'b [u8]]) -> Read<Vec<Entry<'b>>> {
        let (mut entries, mut has_rivals) = (Vec::with_capacity(plan.fields.len().min(64)), false);
        let field_of = |number| {
            plan.fields
                .binary_search_by_key(&number, |it| it.number)
                .ok()
                .map(|at| &plan.fields[at])
        };
        for mut rest in parts.iter().copied() {
            while !rest.is_empty() {
                let (number, wire) = decode_key(&mut rest).map_err(|_| "it has a malformed tag")?;
                let field = field_of(number);
                let bytes = content(number, wire, &mut rest)
                    .inspect_err(|_| self.fields.extend(field.map(|it| &*it.name)))?;
                entries.extend(field.map(|_| Entry { number, wire, bytes }));
                has_rivals |= field.is_some_and(|it| !it.rivals.is_empty());
            }
        }
        if has_rivals {
            // Setting one field of a `oneof` clears the others.
            let mut cleared = foldhash::HashSet::<u32>::default();
            entries.reverse();
            entries.retain(|entry| {
                cleared.extend(field_of(entry.number).iter().flat_map(|it| &it.rivals));
                !cleared.contains(&entry.number)
            });
            entries.reverse();
        }
        entries.sort_by_key(|it| it.number);
        Ok(entries)
    }

    fn message(&mut self, index: usize, parts: &[&[u8]]) -> Read<()> {
        self.depth += 1;
        if self.depth > MOST_DEPTH {
            return Err(TOO_DEEP);
        }
        let plan = &self.plans.messages[index];
        let entries = self.entries(plan, parts)?;
        match plan.form {
            Form::Object => self.object(plan, &entries)?,
            Form::Bare => {
                let is_set =
                    |field: &&Field| entries.first().is_none_or(|it| it.number == field.number);
                self.field(plan.fields.iter().find(is_set).ok_or(WRONG_TYPE)?, &entries)?;
            }
            Form::Timestamp => {
                let part = |number| varint(&mut last_of(&entries, number, WireType::Varint)?);
                let (seconds, nanos) = (part(1)? as i64, part(2)?);
                let since =
                    (nanos < 1_000_000_000).then(|| SignedDuration::new(seconds, nanos as i32));
                since
                    .and_then(|it| append_time(Clock::Instant, it, self.out))
                    .ok_or("it is no time within the years 0 to 9999")?;
            }
            Form::Any => self.any(&entries)?,
            Form::Text => {
                let message = DynamicMessage::decode(plan.descriptor.clone(), &*parts.concat())
                    .map_err(|_| WRONG_TYPE)?;
                serde_json::to_writer(&mut *self.out, &message)
                    .map_err(|_| "it is no valid duration or field mask")?;
            }
        }
        self.depth -= 1;
        Ok(())
    }

    #[inline]
    fn object(&mut self, plan: &'a Plan, mut entries: &[Entry<'_>]) -> Read<()> {
        let start = self.open(b'{');
        for field in &plan.fields {
            let own;
            (own, entries) =
                entries.split_at(entries.iter().take_while(|it| it.number == field.number).count());
            if field.count != Count::Optional || !own.is_empty() {
                self.separate(start)?;
                self.out.extend_from_slice(field.opening.as_bytes());
                self.field(field, own).inspect_err(|_| self.fields.push(&field.name))?;
            }
        }
        self.out.push(b'}');
        Ok(())
    }

    fn any(&mut self, entries: &[Entry<'_>]) -> Read<()> {
        let [url, payload] =
            [1, 2].map(|number| last_of(entries, number, WireType::LengthDelimited));
        if entries.is_empty() {
            self.out.extend_from_slice(b"{}");
            return Ok(());
        }
        let name =
            String::from_utf8_lossy(url?.rsplit(|byte| *byte == b'/').next().unwrap_or_default());
        let index = *self
            .plans
            .by_name
            .get(&*name)
            .ok_or("it is an `Any` of a type that the schema does not import")?;
        self.out.extend_from_slice(b"{\"@type\":");
        append_text(url?, self.out)?;
        if self.plans.messages[index].form != Form::Object {
            self.out.extend_from_slice(b",\"value\":");
            return self.message(index, &[payload?]).map(|()| self.out.push(b'}'));
        }
        // Its fields stand beside the type.
        let brace = self.out.len();
        self.message(index, &[payload?])?;
        if self.out.len() == brace + 2 {
            _ = self.out.remove(brace)
        } else {
            self.out[brace] = b','
        }
        Ok(())
    }

    fn open(&mut self, bracket: u8) -> usize {
        self.out.push(bracket);
        self.out.len()
    }

    /// Defaults can make JSON far larger than its payload, so this also bounds it.
    #[inline]
    fn separate(&mut self, start: usize) -> Read<()> {
        if self.out.len() > start {
            self.out.push(b',');
        }
        if self.out.len() > MAX_BYTES { Err(TOO_LARGE) } else { Ok(()) }
    }

    #[inline]
    fn field(&mut self, field: &Field, entries: &[Entry<'_>]) -> Read<()> {
        match (field.count, &field.kind) {
            (Count::Map, Type::Message(pair)) => self.map(&self.plans.messages[*pair], entries),
            (Count::List | Count::Map, _) => self.list(field, entries),
            (Count::One | Count::Optional, _) => self.single(field, entries),
        }
    }

    #[inline]
    fn single(&mut self, field: &Field, entries: &[Entry<'_>]) -> Read<()> {
        let Type::Message(index) = field.kind else {
            return self
                .scalar(&field.kind, &mut last_of(entries, field.number, wire_of(&field.kind))?);
        };
        if entries
            .iter()
            .any(|it| !matches!(it.wire, WireType::LengthDelimited | WireType::StartGroup))
        {
            return Err(WRONG_TYPE);
        }
        let parts = match entries {
            [only] => Cow::Borrowed(std::slice::from_ref(&only.bytes)),
            several => several.iter().map(|it| it.bytes).collect(),
        };
        self.message(index, &parts)
    }

    fn list(&mut self, field: &Field, entries: &[Entry<'_>]) -> Read<()> {
        let (start, may_be_packed) =
            (self.open(b'['), wire_of(&field.kind) != WireType::LengthDelimited);
        // An object in a list is two levels of JSON.
        self.depth += 1;
        for entry in entries {
            if may_be_packed && entry.wire == WireType::LengthDelimited {
                let mut rest = entry.bytes;
                while !rest.is_empty() {
                    self.separate(start)?;
                    self.scalar(&field.kind, &mut rest)?;
                }
            } else {
                self.separate(start)?;
                self.single(field, std::slice::from_ref(entry))?;
            }
        }
        self.depth -= 1;
        self.out.push(b']');
        Ok(())
    }

    fn map(&mut self, pair: &'a Plan, entries: &[Entry<'_>]) -> Read<()> {
        let [key, value] = &pair.fields[..] else { return Err(WRONG_TYPE) };
        let (start, quote) =
            (self.open(b'{'), (wire_of(&key.kind) != WireType::LengthDelimited).then_some(b'"'));
        self.depth += 1;
        for entry in entries {
            let bytes =
                last_of(std::slice::from_ref(entry), entry.number, WireType::LengthDelimited)?;
            let halves = self.entries(pair, &[bytes])?;
            let (keys, values) =
                halves.split_at(halves.partition_point(|it| it.number == key.number));
            self.separate(start)?;
            self.out.extend(quote);
            self.single(key, keys)?;
            self.out.extend(quote.into_iter().chain(*b":"));
            self.single(value, values)?;
        }
        self.depth -= 1;
        self.out.push(b'}');
        Ok(())
    }

    #[inline]
    fn scalar(&mut self, kind: &Type, rest: &mut &[u8]) -> Read<()> {
        let out = &mut *self.out;
        let signed = |zigzag: u64| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64);
        match kind {
            Type::Scalar(Kind::String) => append_text(rest, out)?,
            Type::Scalar(Kind::Double) => append_float(f64::from_le_bytes(array(rest)?), out),
            Type::Scalar(Kind::Float) => append_float(f32::from_le_bytes(array(rest)?), out),
            Type::Scalar(Kind::Fixed32) => append_number(u32::from_le_bytes(array(rest)?), out),
            Type::Scalar(Kind::Fixed64) => append_number(u64::from_le_bytes(array(rest)?), out),
            Type::Scalar(Kind::Sfixed32) => append_number(i32::from_le_bytes(array(rest)?), out),
            Type::Scalar(Kind::Sfixed64) => append_number(i64::from_le_bytes(array(rest)?), out),
            Type::Scalar(Kind::Int32) => append_number(varint(rest)? as i32, out),
            Type::Scalar(Kind::Int64) => append_number(varint(rest)? as i64, out),
            Type::Scalar(Kind::Uint32) => append_number(varint(rest)? as u32, out),
            Type::Scalar(Kind::Uint64) => append_number(varint(rest)?, out),
            Type::Scalar(Kind::Sint32) => {
                append_number(signed(u64::from(varint(rest)? as u32)), out)
            }
            Type::Scalar(Kind::Sint64) => append_number(signed(varint(rest)?), out),
            Type::Scalar(Kind::Bool) => {
                out.extend_from_slice(if varint(rest)? == 0 { b"false" } else { b"true" })
            }
            Type::Scalar(Kind::Bytes) => append_base64(rest, out),
            Type::Enum(names) => {
                let number = varint(rest)? as i32;
                match names.get(&number) {
                    Some(name) => out.extend_from_slice(name.as_bytes()),
                    None => append_number(number, out),
                }
            }
            Type::Scalar(Kind::Enum(_) | Kind::Message(_)) | Type::Message(_) => {
                return Err(WRONG_TYPE);
            }
        }
        Ok(())
    }
}
