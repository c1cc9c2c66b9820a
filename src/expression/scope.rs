//! What expressions see of one record.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use cel::common::types::{
    CelBool, CelBytes, CelInt, CelMap, CelMapKey, CelNull, CelOptional, CelString, CelTimestamp,
};
use cel::common::value::{CowVal, Val};
use cel::context::VariableResolver;
use cel::{Context, ExecutionError, IdedExpr};
use rustix::time::{ClockId, clock_gettime};

use super::compile::{ENV, Path, Question, Root};
use super::values;
use crate::record::{BadValue, Fields, Record, check_json, split_object};

/// For a loop whose every turn copies much.
const LONGEST_LOOP: Duration = Duration::from_secs(1);

/// A record's key or value.
pub(crate) enum Field<'a> {
    Null,
    Bytes(&'a [u8]),
    /// With its members, if it is an object.
    Json(&'a str, Fields<'a>),
}

impl<'a> Field<'a> {
    /// Checks JSON as it splits it.
    #[inline]
    pub fn new(bytes: Option<&'a [u8]>, is_json: bool) -> Result<Self, BadValue> {
        let Some(bytes) = bytes else { return Ok(Self::Null) };
        if !is_json {
            return Ok(Self::Bytes(bytes));
        }
        let mut members = Vec::with_capacity(16);
        let text = match bytes.trim_ascii_start().first() {
            Some(b'{') => split_object(bytes, &mut members)?,
            _ => check_json(bytes).and_then(|()| str::from_utf8(bytes).map_err(BadValue::new))?,
        };
        Ok(Self::Json(text.trim_ascii(), members))
    }

    fn json_at(&self, fields: &[String]) -> Option<&'a str> {
        let Self::Json(whole, members) = self else { return None };
        let find = |members: &Fields<'a>, name: &str| {
            members.iter().rfind(|it| it.0 == name).map(|it| it.1)
        };
        let Some((first, rest)) = fields.split_first() else { return Some(whole) };
        rest.iter().try_fold(find(members, first)?, |json, name| {
            let mut members = Vec::new();
            split_object(json.starts_with('{').then_some(json)?.as_bytes(), &mut members).ok()?;
            find(&members, name)
        })
    }
}

pub(crate) struct Scope<'a> {
    pub record: &'a Record,
    pub key: Field<'a>,
    pub value: Field<'a>,
}

fn text_or_bytes<'a>(bytes: Option<&'a [u8]>) -> Box<dyn Val + 'a> {
    match bytes.map(|bytes| str::from_utf8(bytes).map_err(|_| bytes)) {
        None => Box::new(CelNull),
        Some(Ok(text)) => Box::new(CelString::from(text)),
        Some(Err(bytes)) => Box::new(CelBytes::from(bytes)),
    }
}

impl<'a> Scope<'a> {
    fn field(&self, root: Root) -> Option<&Field<'a>> {
        match root {
            Root::Value => Some(&self.value),
            Root::Key => Some(&self.key),
            _ => None,
        }
    }

    pub(super) fn json_at(&self, path: &Path) -> Option<&'a str> {
        self.field(path.root)?.json_at(&path.fields)
    }

    fn read(&self, path: &Path) -> Option<Box<dyn Val + 'a>> {
        let record = self.record;
        Some(match (path.root, self.field(path.root)) {
            _ if path.asks == Question::IsThere => {
                Box::new(CelBool::from(self.json_at(path).is_some()))
            }
            _ if path.asks == Question::Optional => match self.json_at(path) {
                Some(json) => Box::new(CelOptional::of(values::from_json(json)?)),
                None => Box::new(CelOptional::none()),
            },
            _ if path.asks == Question::Nullness
                && self.json_at(path).is_some_and(|json| json != "null") =>
            {
                Box::new(CelBool::from(true))
            }
            (_, Some(Field::Null)) if path.fields.is_empty() => Box::new(CelNull),
            (_, Some(Field::Bytes(bytes))) if path.fields.is_empty() => text_or_bytes(Some(bytes)),
            (Root::Value | Root::Key, _) => values::from_json(self.json_at(path)?)?,
            (Root::Headers, _) => {
                let headers = record.headers().filter_map(|header| {
                    Some((
                        CelMapKey::from(str::from_utf8(header.name).ok()?),
                        text_or_bytes(header.value),
                    ))
                });
                Box::new(CelMap::from(HashMap::from_iter(headers)))
            }
            (Root::Topic, _) => Box::new(CelString::from(record.topic())),
            (Root::Partition, _) => Box::new(CelInt::from(i64::from(record.partition()))),
            (Root::Offset, _) => Box::new(CelInt::from(record.offset())),
            (Root::Timestamp, _) => {
                match record.timestamp().and_then(chrono::DateTime::from_timestamp_millis) {
                    Some(time) => Box::new(CelTimestamp::from(time.fixed_offset())),
                    None => Box::new(CelNull),
                }
            }
            (Root::Id, _) => Box::new(CelString::from(record.id())),
        })
    }

    pub(super) fn evaluate<T>(
        &self,
        paths: &[Path],
        expression: &IdedExpr,
        take: impl FnOnce(&dyn Val) -> Result<T, String>,
    ) -> Result<T, BadValue> {
        let variables = Variables { scope: self, paths };

        let mut context = Context::with_env(ENV.with(Arc::clone));
        context.set_variable_resolver(&variables);

        let result =
            cel::Value::resolve_val(expression, &context).map_err(|error| variables.explain(error));
        result.and_then(|result| take(&*result)).map_err(BadValue::new)
    }

    pub(super) fn append_bounded(
        &self,
        paths: &[Path],
        expression: &IdedExpr,
        out: &mut Vec<u8>,
    ) -> Result<(), BadValue> {
        let (variables, started) = (Variables { scope: self, paths }, OnceLock::new());
        // By the thread's own clock, so that a frozen process rejects no record.
        let deadline = || {
            let now = Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default();
            now > *started.get_or_init(|| now) + LONGEST_LOOP
        };
        let mut context = Context::with_env(ENV.with(Arc::clone));
        context.set_variable_resolver(&variables);
        context.set_interrupt(&deadline);
        match context
            .resolve(expression)
            .map_err(|error| BadValue::new(variables.explain(error)))?
        {
            cel::Value::Bytes(json) => out.extend_from_slice(&json),
            _ => unreachable!("it ends in a call that gives bytes"),
        }
        Ok(())
    }
}

struct Variables<'s, 'a> {
    scope: &'s Scope<'a>,
    paths: &'s [Path],
}

impl Variables<'_, '_> {
    fn path(&self, name: &str) -> Option<&Path> {
        self.paths.get(name.strip_prefix('#')?.parse::<usize>().ok()?)
    }

    fn explain(&self, error: ExecutionError) -> String {
        match &error {
            ExecutionError::UndeclaredReference(name) if let Some(path) = self.path(name) => {
                match (path.root, self.scope.field(path.root)) {
                    (Root::Value, Some(Field::Null)) => {
                        "the value is null; test `value != null` first".into()
                    }
                    _ if self.scope.json_at(path).is_some() => {
                        format!("`{}` holds text that is no Unicode", path.shown())
                    }
                    _ => format!("there is no `{}`; `has(…)` tests for a field", path.shown()),
                }
            }
            ExecutionError::Interrupted => format!("it has taken more than {LONGEST_LOOP:?}"),
            _ => {
                let read =
                    self.paths.iter().filter(|path| path.asks == Question::Value).filter_map(
                        |path| {
                            Some(format!(
                                "`{}` is a {}",
                                path.shown(),
                                self.scope.read(path)?.get_type().name()
                            ))
                        },
                    );
                let mut read = Vec::from_iter(read.take(4));
                read.dedup();
                // The library's other messages can quote whole values.
                let message = match &error {
                    ExecutionError::UnsupportedBinaryOperator(name, ..) => format!(
                        "`{name}` does not take these types (`double(…)` makes numbers alike)"
                    ),
                    _ => error.to_string(),
                };
                let context = if read.is_empty() {
                    String::new()
                } else {
                    format!(", where {}", read.join(" and "))
                };
                format!("{}{context}", &message[..message.floor_char_boundary(200)])
            }
        }
    }
}

impl VariableResolver for Variables<'_, '_> {
    fn resolve<'b>(&'b self, name: &str) -> Option<CowVal<'b, 'b>> {
        Some(CowVal::Owned(self.scope.read(self.path(name)?)?))
    }
}
