//! CEL's values from JSON, and back.

use std::any::Any;
use std::borrow::Cow;
use std::collections::HashMap;

use base64::Engine;
use cel::ExecutionError;
use cel::common::traits::{
    Adder, Comparer, Divider, Indexer, Multiplier, Negator, Subtractor, Zeroer,
};
use cel::common::types::{
    CelBool, CelBytes, CelDouble, CelDuration, CelInt, CelList, CelMap, CelMapKey, CelNull,
    CelOptional, CelString, CelTimestamp, CelUInt, Type,
};
use cel::common::value::{CowVal, Val};
use serde_json::value::RawValue;

use crate::record::{MAX_BYTES, append_string, split_object};

/// A double to the library, which keeps its text for when it reaches a result unchanged.
#[derive(Clone, Debug)]
struct Digits {
    number: CelDouble,
    text: Box<str>,
}

macro_rules! as_its_number {
    ($($method:ident: $operator:ident),*) => {$(
        fn $method<'b, 'v>(&'b self) -> Option<&'b (dyn $operator + 'v)> where Self: 'v {
            Some(&self.number)
        }
    )*};
}

impl Val for Digits {
    as_its_number!(as_adder: Adder, as_subtractor: Subtractor, as_multiplier: Multiplier, as_divider: Divider, as_negator: Negator);

    fn get_type(&self) -> &Type {
        Self::cel_type()
    }

    fn cel_type() -> &'static Type {
        CelDouble::cel_type()
    }

    fn as_comparer(&self) -> Option<&dyn Comparer> {
        Some(&self.number)
    }

    fn as_zeroer(&self) -> Option<&dyn Zeroer> {
        Some(&self.number)
    }

    fn as_indexer<'b, 'v>(&'b self) -> Option<&'b (dyn Indexer + 'v)>
    where
        Self: 'v,
    {
        Some(self)
    }

    fn equals(&self, other: &dyn Val) -> bool {
        self.number.equals(other)
    }

    fn clone_as_boxed<'v>(&self) -> Box<dyn Val + 'v>
    where
        Self: 'v,
    {
        Box::new(self.clone())
    }

    fn as_any(&self) -> Option<&dyn Any> {
        Some(&self.number)
    }
}

/// A downcast must give the double, so the text is asked for by the index null.
impl Indexer for Digits {
    fn get<'b, 'v>(&'b self, index: &dyn Val) -> Result<CowVal<'b, 'v>, ExecutionError>
    where
        Self: 'v,
    {
        let misuse = || ExecutionError::UnexpectedType { got: "double".into(), want: "map".into() };
        index
            .downcast_ref::<CelNull>()
            .map(|_| CowVal::owned(CelString::from(self.text.to_string())))
            .ok_or_else(misuse)
    }

    fn steal<'v>(self: Box<Self>, index: &dyn Val) -> Result<Box<dyn Val + 'v>, ExecutionError>
    where
        Self: 'v,
    {
        Ok(self.get(index)?.into_owned())
    }
}

/// `json` has been checked, but may still escape half of a surrogate pair.
pub(super) fn from_json<'a>(json: &'a str) -> Option<Box<dyn Val + 'a>> {
    let json = json.trim_ascii();
    Some(match json.as_bytes().first()? {
        b'n' => Box::new(CelNull),
        first @ (b't' | b'f') => Box::new(CelBool::from(*first == b't')),
        b'"' if json.contains('\\') => {
            Box::new(CelString::from(serde_json::from_str::<String>(json).ok()?))
        }
        b'"' => Box::new(CelString::from(&json[1..json.len() - 1])),
        b'[' => {
            let items: Vec<&RawValue> = serde_json::from_str(json).ok()?;
            Box::new(CelList::from(
                items.into_iter().map(|it| from_json(it.get())).collect::<Option<Vec<_>>>()?,
            ))
        }
        b'{' => {
            let mut members = Vec::new();
            split_object(json.as_bytes(), &mut members).ok()?;
            let member = |(name, json): (Cow<'a, str>, _)| {
                Some((CelMapKey::String(name.into()), from_json(json)?))
            };
            Box::new(CelMap::from(
                members.into_iter().map(member).collect::<Option<HashMap<_, _>>>()?,
            ))
        }
        _ if let Ok(number) = json.parse::<i64>() => Box::new(CelInt::from(number)),
        _ if let Ok(number) = json.parse::<u64>() => Box::new(CelUInt::from(number)),
        _ => Box::new(Digits { number: json.parse::<f64>().ok()?.into(), text: json.into() }),
    })
}

fn append_all<T>(
    brackets: &[u8; 2],
    items: impl IntoIterator<Item = T>,
    out: &mut Vec<u8>,
    mut append: impl FnMut(T, &mut Vec<u8>) -> Result<(), String>,
) -> Result<(), String> {
    out.push(brackets[0]);
    for (index, item) in items.into_iter().enumerate() {
        out.extend((index > 0).then_some(b','));
        append(item, out)?;
    }
    out.push(brackets[1]);
    Ok(())
}

/// A map's members come in the order of their names, since it keeps none.
pub(super) fn append(value: &dyn Val, out: &mut Vec<u8>) -> Result<(), String> {
    if out.len() > MAX_BYTES {
        return Err("its result is over the limit of 32 MiB".into());
    }
    let bare = if let Some(text) = value.downcast_ref::<CelString<'_>>() {
        append_string(text.as_bytes(), out);
        return Ok(());
    } else if let Some(number) = value.downcast_ref::<CelInt>() {
        number.inner().to_string()
    } else if let Some(number) = value.downcast_ref::<CelUInt>() {
        number.inner().to_string()
    } else if let Some(number) = value.downcast_ref::<CelDouble>() {
        let digits = value.as_indexer().and_then(|it| it.get(&CelNull).ok());
        let digits = digits.and_then(|it| Some(it.downcast_ref::<CelString<'_>>()?.to_string()));
        let computed = || serde_json::Number::from_f64(**number).map(|it| it.to_string());
        digits.or_else(computed).ok_or("it gives a number that is not finite")?
    } else if let Some(truth) = value.downcast_ref::<CelBool>() {
        truth.inner().to_string()
    } else if let Some(map) = value.downcast_ref::<CelMap<'_>>() {
        let mut members = Vec::from_iter(map.inner());
        members.sort_unstable_by_key(|(name, _)| *name);
        return append_all(b"{}", members, out, |(name, member), out| {
            let quote = (!matches!(name, CelMapKey::String(_))).then_some(b'"');
            out.extend(quote);
            append(name.inner(), out)?;
            out.extend(quote.into_iter().chain(*b":"));
            append(&**member, out)
        });
    } else if let Some(list) = value.downcast_ref::<CelList<'_>>() {
        return append_all(b"[]", list.inner(), out, |item, out| append(&**item, out));
    } else if let Some(optional) = value.downcast_ref::<CelOptional<'_>>() {
        return append(optional.inner().unwrap_or(&CelNull), out);
    } else if let Some(time) = value.downcast_ref::<CelTimestamp>() {
        format!(
            "\"{}\"",
            time.inner().to_utc().to_rfc3339_opts(chrono::SecondsFormat::AutoSi, true)
        )
    } else if let Some(duration) = value.downcast_ref::<CelDuration>() {
        format!("\"{}s\"", duration.as_seconds_f64())
    } else if let Some(bytes) = value.downcast_ref::<CelBytes<'_>>() {
        format!("\"{}\"", base64::engine::general_purpose::STANDARD.encode(bytes.inner()))
    } else if value.downcast_ref::<CelNull>().is_some() {
        "null".into()
    } else {
        return Err(format!("it gives a {}, which JSON cannot hold", value.get_type().name()));
    };
    out.extend_from_slice(bare.as_bytes());
    Ok(())
}
