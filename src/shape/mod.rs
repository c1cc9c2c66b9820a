//! What happens to records between the queue and the handler: decoding to JSON, `filter`, the
//! handler's own expressions, and `select`. The queue keeps the originals, for dead letters.

#[cfg(feature = "avro")]
mod avro;
mod decoder;
#[cfg(feature = "protobuf")]
mod protobuf;
mod registry;
#[cfg(any(feature = "avro", feature = "protobuf"))]
mod scalars;
mod schema;

use std::sync::Arc;
use std::time::{Duration, Instant};

use decoder::{Decoder, Recent};
pub use registry::Registry;
use registry::Schemas;
pub use schema::SchemaFile;

use crate::expression::{Expression, Field, Scope};
use crate::model::{BoxFuture, Failure, Outcome, Shaped, Shaper, Unshaped};
use crate::record::{BadValue, Column, Format, MAX_BYTES, Note, Record, Remaker};

/// A call's copies end at about this size, since decoding can make records many times larger.
const COPIED_BYTES: usize = 4 << 20;

/// And after this long, so that slow expressions hold up neither a stop nor the call's timeout.
const LONGEST_TURN: Duration = Duration::from_millis(100);

/// The settings of a job that bear on this.
#[derive(Default)]
pub(crate) struct Rules<'a> {
    pub value: (Format, Option<&'a SchemaFile>),
    pub key: (Format, Option<&'a SchemaFile>),
    pub filter: Option<&'a Expression>,
    pub select: Option<&'a Expression>,
    pub delete_when: Option<&'a Expression>,
    pub fillings: &'a [Expression],
}

pub(crate) struct Shape {
    value: Decoder,
    key: Decoder,
    filter: Option<Expression>,
    select: Option<Expression>,
    delete_when: Option<Expression>,
    fillings: Vec<Expression>,
    has_expressions: bool,
    schemas: Option<Arc<Schemas>>,
}

/// What is wrong with a job, and how to mend it.
type Mistake = (String, String);

#[derive(Default)]
struct Scratch {
    recent: [Recent; 2],
    key: Vec<u8>,
    value: Vec<u8>,
    selected: Vec<u8>,
}

fn failed(setting: &str) -> impl Fn(BadValue) -> BadValue {
    move |why| BadValue::new(format_args!("{setting} failed: {why}"))
}

impl Shape {
    /// `None` if records go as they are.
    pub fn new(
        rules: &Rules<'_>,
        registry: Option<&Registry>,
    ) -> Result<Option<Arc<Self>>, Mistake> {
        let Rules { value, key, filter, select, delete_when, fillings } = *rules;
        let expressions =
            Vec::from_iter([filter, select, delete_when].into_iter().flatten().chain(fillings));
        for (index, (format, name, setting)) in
            [(value.0, "value", "format"), (key.0, "key", "key_format")].into_iter().enumerate()
        {
            if format == Format::Bytes && expressions.iter().any(|it| it.reads_fields()[index]) {
                let problem = format!("names a field of the {name}, which is only bytes");
                return Err((problem, format!("set the source's `{setting}`, such as \"json\"")));
            }
        }
        let shape = Self {
            value: Decoder::new("value", value, registry.is_some())?,
            key: Decoder::new("key", key, registry.is_some())?,
            filter: filter.cloned(),
            select: select.cloned(),
            delete_when: delete_when.cloned(),
            fillings: fillings.to_vec(),
            has_expressions: !expressions.is_empty(),
            schemas: registry.map(|it| Schemas::new(it).into()),
        };
        let is_idle = !shape.has_expressions && (value.0, key.0) == (Format::Bytes, Format::Bytes);
        Ok((!is_idle).then(|| Arc::new(shape)))
    }

    /// Those that the value's schema file describes, unless `select` makes another value.
    pub fn columns(&self) -> Option<Vec<Column>> {
        self.value.columns().filter(|_| self.select.is_none())
    }

    /// Finds out whether the registry answers, if it is needed.
    pub async fn check(&self) -> Outcome {
        let is_needed = self.value.asks_registry() || self.key.asks_registry();
        let Some(schemas) = self.schemas.as_ref().filter(|_| is_needed) else { return Ok(()) };
        schemas.check().await
    }

    /// Returns whether the filter passes it.
    #[inline]
    fn shape_one<'a>(
        &self,
        record: &'a Record,
        scratch: &mut Scratch,
        copies: &mut Remaker<'a>,
    ) -> Result<bool, Unshaped> {
        Shaped::as_they_are(std::slice::from_ref(record), Format::Bytes)?;
        let (Scratch { recent: [for_key, for_value], key, value, selected }, schemas) =
            (scratch, self.schemas.as_deref());
        let key = record.key().map(|it| self.key.decode(it, schemas, for_key, key)).transpose()?;
        let is_as_it_is =
            self.value.format == Format::Json && self.has_expressions && !self.remakes_values();
        let mut value = match record.value() {
            // Splitting it checks it.
            Some(json) if is_as_it_is && !decoder::is_framed(json) => Some(json),
            Some(json) if self.value.format == Format::Json && self.select.is_some() => {
                Some(decoder::unframed_json(json))
            }
            other => {
                other.map(|it| self.value.decode(it, schemas, for_value, value)).transpose()?
            }
        };
        let mut note = None;
        if self.has_expressions {
            let scope = Scope {
                record,
                key: Field::new(key, self.key.is_used())?,
                value: Field::new(value, self.value.is_used())?,
            };
            if !self
                .filter
                .as_ref()
                .map_or(Ok(true), |it| it.holds(&scope).map_err(failed("`filter`")))?
            {
                return Ok(false);
            }
            note = self.note_on(&scope)?;
            if let Some(select) = self.select.as_ref().filter(|_| value.is_some()) {
                selected.clear();
                let appended = match note {
                    Some(Note::Deletion) => select.append_what_works(&scope, selected),
                    _ => select.append(&scope, selected),
                };
                value = match (appended, &note) {
                    (Ok(()), _) if selected.len() > MAX_BYTES => {
                        Err(BadValue::new("`select` gives over 32 MiB"))?
                    }
                    (Ok(()), _) => Some(selected),
                    // A deletion needs only the row's key, which the record's key may hold.
                    (Err(_), Some(Note::Deletion)) => None,
                    (Err(why), _) => Err(failed("`select`")(why))?,
                };
            }
        }
        let is_same = |new: Option<&[u8]>, old: Option<&[u8]>| {
            new.map(<[u8]>::as_ptr_range) == old.map(<[u8]>::as_ptr_range)
        };
        if note.is_none() && !self.remakes_values() && is_same(value, record.value()) {
            copies.keep(record);
        } else {
            copies.push(record, key, value, note);
        }
        Ok(true)
    }

    /// Whether even a value that is plain JSON needs a copy.
    fn remakes_values(&self) -> bool {
        self.select.is_some()
            || self.key.is_used()
            || self.delete_when.is_some()
            || !self.fillings.is_empty()
    }

    fn note_on(&self, scope: &Scope<'_>) -> Result<Option<Note>, BadValue> {
        if !self.fillings.is_empty() {
            let text = |(it, number): (&Expression, usize)| {
                it.text(scope).map_err(|why| {
                    failed(&format!("the expression in braces number {number}"))(why)
                })
            };
            return Ok(Some(Note::Fillings(
                self.fillings.iter().zip(1..).map(text).collect::<Result<_, _>>()?,
            )));
        }
        let condition = self.delete_when.as_ref().filter(|_| scope.record.value().is_some());
        let is_deletion =
            condition.map_or(Ok(false), |it| it.holds(scope).map_err(failed("`delete_when`")))?;
        Ok(is_deletion.then_some(Note::Deletion))
    }
}

impl Shaper for Shape {
    fn format(&self) -> Format {
        if self.value.is_used() || self.select.is_some() { Format::Json } else { Format::Bytes }
    }

    fn shape(&self, records: &[Record]) -> Result<Shaped, Unshaped> {
        let is_plain =
            self.value.format == Format::Json && !self.has_expressions && !self.key.is_used();
        if is_plain && !records[0].value().is_some_and(decoder::is_framed) {
            return Ok(Shaped::as_they_are(records, Format::Json)?);
        }
        let mut copies = Remaker::new(self.format() == Format::Json, self.key.is_used(), records);
        let (mut scratch, mut places, mut len) = (Scratch::default(), Vec::new(), 0);
        let started = (records.len() > 1).then(Instant::now);
        let is_late = |len: usize| {
            (len.is_power_of_two() || len % 64 == 63)
                && started.is_some_and(|it| it.elapsed() > LONGEST_TURN)
        };
        while let Some(record) =
            records.get(len).filter(|_| copies.bytes < COPIED_BYTES && !is_late(len))
        {
            match self.shape_one(record, &mut scratch, &mut copies) {
                Ok(is_passed) => places.extend(is_passed.then_some(len)),
                Err(why) if len == 0 => return Err(why),
                Err(_) => break,
            }
            len += 1;
        }
        Ok(Shaped { len, copies: Some((copies.finish(), places)) })
    }

    fn learn(&self, id: u32) -> BoxFuture<'_, Outcome> {
        Box::pin(async move {
            let schemas = self.schemas.clone().ok_or(Failure::reject("there is no registry"))?;
            // In a task, so that it outlasts a caller's short poll.
            tokio::spawn(async move { schemas.learn(id).await }).await?
        })
    }
}
