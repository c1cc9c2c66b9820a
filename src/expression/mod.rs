//! CEL expressions on records. The `cel` library evaluates them; here they learn to read only the
//! fields that they name, and to copy those as text.

mod compile;
mod scope;
mod template;
mod values;

use std::fmt;
use std::sync::Arc;

use cel::common::types::CelBool;
use compile::{Compiler, Form, Path, Root};
pub(crate) use scope::{Field, Scope};
pub(crate) use template::Template;

use crate::config::{Setting, Value};
use crate::model::Problem;
use crate::record::{BadValue, append_compact, append_string};

struct Compiled {
    form: Form,
    paths: Vec<Path>,
}

/// A [CEL](https://cel.dev) expression on a record's `value`, `key`, `headers`, `topic`,
/// `partition`, `offset`, `timestamp` and `id`.
///
/// ```
/// use kollector::{Expression, Job};
///
/// let job = Job::new("large")
///     .filter(Expression::new("value.total > 100")?)
///     .select(Expression::new("{'id': value.id, 'at': timestamp}")?);
/// # Ok::<(), kollector::Problem>(())
/// ```
#[derive(Clone)]
pub struct Expression(Arc<Compiled>);

impl Expression {
    /// # Errors
    /// If it is malformed, too long, or names an unknown variable or function.
    pub fn new(text: &str) -> Result<Self, Problem> {
        Self::compile(text).map_err(|why| Problem::fatal(format!("the expression {why}")))
    }

    fn compile(text: &str) -> Result<Self, String> {
        let mut compiler = Compiler::default();
        let form = compiler.compile(text)?;
        Ok(compiler.finish(form))
    }

    /// For `select`, which may also be a table of expressions.
    pub(crate) fn read_selection(value: &Value<'_>) -> Option<Self> {
        fn form(value: &Value<'_>, compiler: &mut Compiler) -> Option<Form> {
            if !value.is_table() {
                return compiler
                    .compile(&value.text()?)
                    .map_err(|why| value.mistake(why, FIX))
                    .ok();
            }
            let entries = value.table()?.entries_in_order().into_iter();
            let fields =
                Vec::from_iter(entries.map(|(name, it)| Some((name.into(), form(&it, compiler)?))));
            fields.into_iter().collect::<Option<_>>().map(Form::Object)
        }
        let mut compiler = Compiler::default();
        form(value, &mut compiler).map(|form| compiler.finish(form))
    }

    /// Whether it names a field of the value, and of the key.
    pub(crate) fn reads_fields(&self) -> [bool; 2] {
        [Root::Value, Root::Key]
            .map(|root| self.0.paths.iter().any(|it| it.root == root && !it.fields.is_empty()))
    }

    pub(crate) fn holds(&self, scope: &Scope<'_>) -> Result<bool, BadValue> {
        self.is_true(&self.0.form, scope)
    }

    fn is_true(&self, form: &Form, scope: &Scope<'_>) -> Result<bool, BadValue> {
        if let Form::Computed(condition) = form {
            return scope.evaluate(&self.0.paths, condition, |result| {
                let other =
                    || format!("it gives a {}, not true or false", result.get_type().name());
                result.downcast_ref::<CelBool>().map(|it| *it.inner()).ok_or_else(other)
            });
        }
        let mut json = Vec::new();
        self.append_form(form, scope, &mut json)?;
        serde_json::from_slice(&json).map_err(|_| BadValue::new("it gives neither true nor false"))
    }

    /// Appends the result as compact JSON.
    pub(crate) fn append(&self, scope: &Scope<'_>, out: &mut Vec<u8>) -> Result<(), BadValue> {
        self.append_form(&self.0.form, scope, out)
    }

    /// For a deletion, which may lack all but its row's key: leaves out the fields that fail.
    pub(crate) fn append_what_works(
        &self,
        scope: &Scope<'_>,
        out: &mut Vec<u8>,
    ) -> Result<(), BadValue> {
        let Form::Object(fields) = &self.0.form else { return self.append(scope, out) };
        let works =
            |(_, form): &&(String, Form)| self.append_form(form, scope, &mut Vec::new()).is_ok();
        self.append_object(fields.iter().filter(works), scope, out)
    }

    fn append_object<'a>(
        &self,
        fields: impl Iterator<Item = &'a (String, Form)>,
        scope: &Scope<'_>,
        out: &mut Vec<u8>,
    ) -> Result<(), BadValue> {
        out.push(b'{');
        for (index, (name, form)) in fields.enumerate() {
            out.extend((index > 0).then_some(b','));
            append_string(name.as_bytes(), out);
            out.push(b':');
            self.append_form(form, scope, out)?;
        }
        out.push(b'}');
        Ok(())
    }

    fn append_form(
        &self,
        form: &Form,
        scope: &Scope<'_>,
        out: &mut Vec<u8>,
    ) -> Result<(), BadValue> {
        match form {
            Form::Copied(path, computed) => match scope.json_at(&self.0.paths[*path]) {
                Some(json) if json.starts_with(['{', '[']) => append_compact(json.as_bytes(), out),
                Some(scalar) => out.extend_from_slice(scalar.as_bytes()),
                // That says why it is missing, or reads what is no JSON.
                None => return self.append_form(computed, scope, out),
            },
            Form::Computed(expression) => {
                scope.evaluate(&self.0.paths, expression, |it| values::append(it, out))?
            }
            Form::Bounded(expression) => scope.append_bounded(&self.0.paths, expression, out)?,
            Form::Choice(parts) => {
                let [condition, yes, no] = &**parts;
                return self.append_form(
                    if self.is_true(condition, scope)? { yes } else { no },
                    scope,
                    out,
                );
            }
            Form::Object(fields) => self.append_object(fields.iter(), scope, out)?,
        }
        Ok(())
    }

    /// A string without its quotes, or a number or a truth value as JSON has it.
    pub(crate) fn text(&self, scope: &Scope<'_>) -> Result<String, BadValue> {
        let mut json = Vec::new();
        self.append(scope, &mut json)?;
        match json.first() {
            Some(b'"') => serde_json::from_slice(&json).map_err(BadValue::new),
            Some(b'{' | b'[' | b'n') => {
                Err(BadValue::new("it gives null, a list or a map, which is no text"))
            }
            _ => String::from_utf8(json).map_err(BadValue::new),
        }
    }
}

const FIX: &str = "write CEL, like \"value.total > 100 && key != 'test'\"";

impl Setting for Expression {
    fn read(value: &Value<'_>) -> Option<Self> {
        Self::compile(&value.text()?).map_err(|why| value.mistake(why, FIX)).ok()
    }
}

impl fmt::Debug for Expression {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Expression").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests;
