//! A document and its tables.

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::path::Path;

use toml::de::DeTable;

use super::mistake::suggest;
use super::{ConfigError, Mistake, Setting, Snapshot, Value};

/// Room for thousands of jobs.
pub(crate) const MAX_DOCUMENT_BYTES: usize = 4 << 20;
pub(crate) const TOO_LARGE: &str = "it is larger than 4 MiB";
const MAX_MISTAKES: usize = 100;

/// The text being read, and the mistakes found in it so far.
pub(super) struct Document<'a> {
    text: &'a str,
    pub folder: &'a Path,
    /// A syntax error can swallow a key, which must not then be reported as missing.
    garbled: bool,
    /// Whether only the settings that are read must be sound.
    is_skimmed: Cell<bool>,
    mistakes: RefCell<Vec<Mistake>>,
}

impl Document<'_> {
    fn line_of(&self, position: usize) -> usize {
        let before = &self.text.as_bytes()[..position.min(self.text.len())];
        memchr::memchr_iter(b'\n', before).count() + 1
    }

    fn syntax_mistake(&self, error: &toml::de::Error) -> Mistake {
        let fix = if error.message().contains("recurs") {
            "nest keys, tables and lists no more than 80 levels deep"
        } else {
            "write each key once, as `key = \"value\"`, with plain spaces, quotes and line ends"
        };
        Mistake {
            line: self.line_of(error.span().map_or(0, |span| span.start)),
            problem: format!("this is not valid TOML: {}", error.message()),
            fix: fix.into(),
        }
    }

    pub fn report(&self, span: &Range<usize>, problem: String, fix: String) {
        let mut mistakes = self.mistakes.borrow_mut();
        if mistakes.len() <= MAX_MISTAKES {
            mistakes.push(Mistake { line: self.line_of(span.start), problem, fix });
        }
    }
}

/// Parses `text` and hands its top table to `read`. Relative paths start at `file`'s folder.
pub(crate) fn read_document<T>(
    text: &str,
    file: &Path,
    read: impl FnOnce(&mut Table<'_>) -> T,
) -> Result<T, ConfigError> {
    if text.len() > MAX_DOCUMENT_BYTES {
        let (problem, fix) = (TOO_LARGE.into(), "spread the jobs over several apps".into());
        return Err(ConfigError {
            file: file.to_owned(),
            mistakes: vec![Mistake { line: 1, problem, fix }],
        });
    }
    let (root, syntax_errors) = DeTable::parse_recoverable(text);
    let absolute = std::path::absolute(file).unwrap_or_else(|_| file.to_owned());
    let document = Document {
        text,
        folder: absolute.parent().unwrap_or(Path::new("")),
        garbled: !syntax_errors.is_empty(),
        is_skimmed: Cell::new(false),
        mistakes: RefCell::default(),
    };
    let settings = read(&mut Table::new(&document, root.get_ref(), String::new(), 0..0));

    let syntax_errors = if document.is_skimmed.get() { Vec::new() } else { syntax_errors };
    let mut mistakes: Vec<Mistake> =
        syntax_errors.iter().take(MAX_MISTAKES + 1).map(|it| document.syntax_mistake(it)).collect();
    mistakes.dedup_by_key(|mistake| mistake.line);
    let garbled_lines: Vec<usize> = mistakes.iter().map(|mistake| mistake.line).collect();
    let others = document.mistakes.into_inner().into_iter();
    mistakes.extend(others.filter(|mistake| !garbled_lines.contains(&mistake.line)));
    mistakes.sort_by_key(|mistake| mistake.line);
    mistakes.truncate(MAX_MISTAKES + 1);
    if let Some(last) = mistakes.get_mut(MAX_MISTAKES) {
        (last.problem, last.fix) =
            ("there are more mistakes".into(), "mend those above first".into());
    }
    if mistakes.is_empty() {
        Ok(settings)
    } else {
        Err(ConfigError { file: file.to_owned(), mistakes })
    }
}

/// A table being read. When it is dropped, each key that nobody asked for becomes a mistake.
pub(crate) struct Table<'a> {
    document: &'a Document<'a>,
    entries: &'a DeTable<'a>,
    path: String,
    span: Range<usize>,
    /// `None` once any key is allowed.
    known: Option<Vec<&'static str>>,
}

impl<'a> Table<'a> {
    pub(super) fn new(
        document: &'a Document<'a>,
        entries: &'a DeTable<'a>,
        path: String,
        span: Range<usize>,
    ) -> Self {
        Self { document, entries, path, span, known: Some(Vec::new()) }
    }

    fn path_of(&self, key: &str) -> String {
        if self.path.is_empty() { key.to_owned() } else { format!("{}.{key}", self.path) }
    }

    pub fn value(&mut self, key: &'static str) -> Option<Value<'a>> {
        if let Some(known) = &mut self.known {
            known.push(key);
        }
        let node = self.entries.get(key)?;
        Some(Value::new(self.document, node, self.path_of(key)))
    }

    /// Like [`Self::value`], but a missing key is a mistake, mended by `key = example`.
    pub fn required(&mut self, key: &'static str, example: &str) -> Option<Value<'a>> {
        let value = self.value(key);
        if value.is_none() && !self.document.garbled {
            let problem = format!("`{}` is missing", self.path_of(key));
            self.document.report(&self.span, problem, format!("add `{key} = {example}`"));
        }
        value
    }

    pub fn get<T: Setting>(&mut self, key: &'static str) -> Option<T> {
        T::read(&self.value(key)?)
    }

    /// Overwrites a default if the key is there.
    pub fn update<T: Setting>(&mut self, key: &'static str, setting: &mut T) {
        if let Some(value) = self.get(key) {
            *setting = value;
        }
    }

    pub fn table(&mut self, key: &'static str) -> Option<Table<'a>> {
        self.value(key)?.table()
    }

    pub fn snapshot(&self) -> Snapshot {
        Snapshot::of(self.entries)
    }

    /// What nobody asks for is then no mistake, even if it is not valid TOML.
    pub fn skim(&mut self) {
        self.document.is_skimmed.set(true);
        self.known = None;
    }

    /// Every entry, for a table whose keys are the user's to choose.
    pub fn entries(mut self) -> Vec<(&'a str, Value<'a>)> {
        self.known = None;
        let entries = self.entries.iter().map(|(key, node)| (&**key.get_ref(), node));
        entries
            .map(|(key, node)| (key, Value::new(self.document, node, self.path_of(key))))
            .collect()
    }

    /// [`Self::entries`], as the file has them.
    pub fn entries_in_order(self) -> Vec<(&'a str, Value<'a>)> {
        let mut entries = self.entries();
        entries.sort_by_key(|(_, value)| value.position());
        entries
    }

    /// Reads `type`. If that is wrong, the other keys cannot be judged, and any is allowed.
    pub fn kind<T: Copy>(&mut self, kinds: &[(&str, T)], example: &str) -> Option<T> {
        let kind = self.required("type", example).and_then(|value| value.choice(kinds));
        if kind.is_none() {
            self.known = None;
        }
        kind
    }
}

impl Drop for Table<'_> {
    fn drop(&mut self) {
        let Some(known) = &self.known else { return };
        for key in self.entries.keys() {
            let name = &**key.get_ref();
            if !known.contains(&name) {
                let problem = format!("`{}` is not a setting", self.path_of(name));
                self.document.report(&key.span(), problem, suggest(name, known));
            }
        }
    }
}
