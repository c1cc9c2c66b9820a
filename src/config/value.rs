//! One value of the file, and the plain types that it can be read as.

use std::path::{Path, PathBuf};

use toml::Spanned;
use toml::de::DeValue;

use super::Table;
use super::environment::{ExpandError, expand};
use super::mistake::suggest;
use super::table::Document;

/// A type that a value can be read as. `None` means that a mistake has been recorded.
pub(crate) trait Setting: Sized {
    fn read(value: &Value<'_>) -> Option<Self>;
}

/// A value, with its place in the file.
pub(crate) struct Value<'a> {
    document: &'a Document<'a>,
    node: &'a Spanned<DeValue<'a>>,
    path: String,
}

impl<'a> Value<'a> {
    pub(super) fn new(
        document: &'a Document<'a>,
        node: &'a Spanned<DeValue<'a>>,
        path: String,
    ) -> Self {
        Self { document, node, path }
    }

    /// Records a mistake. `problem` follows the setting's name, and must not quote the value,
    /// which may be a secret.
    pub fn mistake(&self, problem: impl AsRef<str>, fix: impl Into<String>) {
        let problem = format!("`{}` {}", self.path, problem.as_ref());
        self.document.report(&self.node.span(), problem, fix.into());
    }

    /// [`Self::mistake`], as the result of a read.
    pub fn refuse<T>(&self, problem: impl AsRef<str>, fix: impl Into<String>) -> Option<T> {
        self.mistake(problem, fix);
        None
    }

    pub fn read<T: Setting>(&self) -> Option<T> {
        T::read(self)
    }

    pub(super) fn position(&self) -> usize {
        self.node.span().start
    }

    pub fn is_table(&self) -> bool {
        self.node.get_ref().is_table()
    }

    pub fn table(&self) -> Option<Table<'a>> {
        match self.node.get_ref().as_table() {
            Some(entries) => {
                Some(Table::new(self.document, entries, self.path.clone(), self.node.span()))
            }
            None => self.refuse("must be a table", format!("put its keys under `[{}]`", self.path)),
        }
    }

    /// Reads each item of a list that is not empty. A lone value is a list of one.
    pub fn list<T>(&self, read: impl Fn(&Value<'a>) -> Option<T>) -> Option<Vec<T>> {
        let Some(nodes) = self.node.get_ref().as_array() else { return Some(vec![read(self)?]) };
        if nodes.is_empty() {
            return self.refuse("is an empty list", "add an item, or remove the key");
        }
        // Collected first, so that one bad item does not hide the next.
        let item = |node| read(&Value::new(self.document, node, self.path.clone()));
        nodes.iter().map(item).collect::<Vec<_>>().into_iter().collect()
    }

    /// Any single value as text, so that numbers too can come from the environment.
    pub fn text(&self) -> Option<String> {
        match self.node.get_ref() {
            DeValue::String(text) => self.expand(text, |plain| plain),
            DeValue::Integer(number) => Some(number.to_string()),
            DeValue::Float(number) => Some(number.to_string()),
            DeValue::Boolean(flag) => Some(flag.to_string()),
            DeValue::Datetime(time) => Some(time.to_string()),
            DeValue::Array(_) | DeValue::Table(_) => {
                self.refuse("must be a single value", "remove the brackets or braces")
            }
        }
    }

    /// Text in which braces have a meaning. Those that come from the environment are doubled.
    pub fn template(&self) -> Option<String> {
        let DeValue::String(text) = self.node.get_ref() else { return self.text() };
        self.expand(text, |it| it.replace('{', "{{").replace('}', "}}"))
    }

    fn expand(&self, text: &str, escape: fn(String) -> String) -> Option<String> {
        match expand(text, |name| std::env::var(name).ok().map(escape)) {
            Ok(text) if text.contains('\0') => self.refuse("holds a NUL character", "remove it"),
            Ok(text) => Some(text),
            Err(ExpandError::Unset(name)) => self.refuse(
                format!("needs the environment variable {name}, which is not set"),
                format!("set {name}, or give a default: `${{{name}:-default}}`"),
            ),
            Err(ExpandError::Malformed) => self.refuse(
                "holds a `${` that names no environment variable",
                "write `${NAME}` or `${NAME:-default}`, or `$${` for a literal `${`",
            ),
        }
    }

    /// Reads the text with `parse`; if that fails, the value "must be `expected`".
    pub fn parse<T>(
        &self,
        expected: &str,
        example: &str,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Option<T> {
        parse(self.text()?.trim()).or_else(|| {
            self.refuse(format!("must be {expected}"), format!("write it like {example}"))
        })
    }

    /// One of a few words, in any letter case.
    pub fn choice<T: Copy>(&self, choices: &[(&str, T)]) -> Option<T> {
        let text = self.text()?;
        let chosen = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text.trim()));
        chosen.map(|(_, choice)| *choice).or_else(|| {
            let names: Vec<&str> = choices.iter().map(|(name, _)| *name).collect();
            self.refuse("is not one of the choices", suggest(&text, &names))
        })
    }

    /// A whole number of at least 1.
    pub fn count(&self) -> Option<usize> {
        self.parse("a whole number from 1 to 4294967295", "10", |text| {
            text.parse::<u32>().ok().filter(|count| *count > 0).map(|count| count as usize)
        })
    }

    /// The folder at which relative paths start.
    pub fn folder(&self) -> &'a Path {
        self.document.folder
    }
}

impl Setting for String {
    fn read(value: &Value<'_>) -> Option<Self> {
        value.text()
    }
}

impl Setting for bool {
    fn read(value: &Value<'_>) -> Option<Self> {
        value.choice(&[("true", true), ("false", false)])
    }
}

impl Setting for usize {
    fn read(value: &Value<'_>) -> Option<Self> {
        value.count()
    }
}

impl Setting for PathBuf {
    fn read(value: &Value<'_>) -> Option<Self> {
        Some(value.folder().join(value.text()?))
    }
}

impl<T: Setting> Setting for Option<T> {
    fn read(value: &Value<'_>) -> Option<Self> {
        T::read(value).map(Some)
    }
}

impl<T: Setting> Setting for Vec<T> {
    fn read(value: &Value<'_>) -> Option<Self> {
        value.list(T::read)
    }
}
