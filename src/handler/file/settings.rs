//! The `file` handler's settings, which `s3` shares.

use std::path::Path;
use std::time::Duration;

use super::layout::Layout;
use crate::config::{Bytes, Setting, Table, Value};
use crate::model::Problem;
use crate::record::{Column, ColumnType, Encoding};

/// How files are compressed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Compression {
    /// `.jsonl`
    #[default]
    None,
    /// `.jsonl.gz`
    Gzip,
    /// `.jsonl.zst`
    Zstd,
}

impl Setting for Compression {
    fn read(value: &Value<'_>) -> Option<Self> {
        value.choice(&[("none", Self::None), ("gzip", Self::Gzip), ("zstd", Self::Zstd)])
    }
}

/// The settings of [`Handler::file`](crate::Handler::file).
///
/// ```
/// use kollector::{Compression, FileOutput, Handler};
///
/// let mut output = FileOutput::new("archive/{topic}/{date}")?;
/// output.compression = Compression::Zstd;
/// let handler = Handler::file(output);
/// # Ok::<(), kollector::Problem>(())
/// ```
#[derive(Clone, Debug)]
pub struct FileOutput {
    pub(super) layout: Layout,
    /// What each line holds.
    pub encoding: Encoding,
    /// How files are compressed.
    pub compression: Compression,
    /// If set, files are Parquet with zstd, in place of lines. With no columns here, they are those
    /// of the source's schema file. It needs the feature `parquet`.
    pub parquet: Option<Vec<Column>>,
    /// A file is sealed once it is this large.
    pub max_bytes: usize,
    /// A file is sealed this long after its first record was written.
    pub max_age: Duration,
}

impl FileOutput {
    /// `path` is a folder. It may hold `{topic}`, `{partition}`, and the `{date}` and `{hour}` of
    /// the record's time in UTC.
    ///
    /// # Errors
    /// If it holds any other placeholder.
    pub fn new(path: &str) -> Result<Self, Problem> {
        Self::within(Path::new(""), path).map_err(|why| Problem::fatal(format!("the path {why}")))
    }

    pub(super) fn within(folder: &Path, path: &str) -> Result<Self, &'static str> {
        Ok(Self {
            layout: Layout::parse(folder, path)?,
            encoding: Encoding::default(),
            compression: Compression::default(),
            parquet: None,
            max_bytes: 128 << 20,
            max_age: Duration::from_secs(60),
        })
    }

    pub(in crate::handler) fn read(table: &mut Table<'_>) -> Option<Self> {
        let output = table.required("path", "\"archive/{topic}/{date}\"").and_then(|path| {
            let fix = "write it like \"archive/{topic}/{partition}/{date}/{hour}\"";
            Self::within(path.folder(), &path.text()?).map_err(|why| path.mistake(why, fix)).ok()
        });
        Self::read_rest(table, output, usize::MAX)
    }

    /// All but the path, which `defaults` has unless it was wrong.
    pub(super) fn read_rest(
        table: &mut Table<'_>,
        defaults: Option<Self>,
        largest: usize,
    ) -> Option<Self> {
        let encodings = [
            ("envelope", Some(Encoding::Envelope)),
            ("value", Some(Encoding::Value)),
            #[cfg(feature = "parquet")]
            ("parquet", None),
        ];
        let lines = table
            .value("encoding")
            .and_then(|it| it.choice(&encodings))
            .unwrap_or(Some(Encoding::Envelope));
        let compression = table.value("compression").and_then(|value| match value.read()? {
            Compression::None | Compression::Gzip if lines.is_none() => {
                value.refuse("is always zstd for Parquet", "remove it")
            }
            compression => Some(compression),
        });
        let columns = table.value("columns").and_then(|value| match lines {
            None => read_columns(&value),
            Some(_) => value.refuse(
                "is only for Parquet",
                "add `encoding = \"parquet\"`, or use the job's `select`",
            ),
        });
        let (mut max_bytes, mut max_age) = (None, None);
        if let Some(mut roll) = table.table("roll") {
            max_bytes = roll.value("max_bytes").and_then(|value| match value.read()? {
                Bytes(bytes) if bytes > largest => {
                    value.refuse("is too large for S3", "use at most \"64GiB\"")
                }
                Bytes(bytes) => Some(bytes),
            });
            max_age = roll.value("max_age").and_then(|value| value.period());
        }
        let defaults = defaults?;
        Some(Self {
            encoding: lines.unwrap_or_default(),
            compression: compression.unwrap_or_default(),
            parquet: lines.is_none().then(|| columns.unwrap_or_default()),
            max_bytes: max_bytes.unwrap_or(defaults.max_bytes),
            max_age: max_age.unwrap_or(defaults.max_age),
            ..defaults
        })
    }

    pub(in crate::handler) fn needs_columns(&self) -> bool {
        self.parquet.as_ref().is_some_and(Vec::is_empty)
    }

    pub(super) fn extension(&self) -> &'static str {
        match self.compression {
            _ if self.parquet.is_some() => "parquet",
            Compression::None => "jsonl",
            Compression::Gzip => "jsonl.gz",
            Compression::Zstd => "jsonl.zst",
        }
    }
}

fn read_columns(value: &Value<'_>) -> Option<Vec<Column>> {
    let entries = value.table()?.entries_in_order().into_iter();
    // A mistaken type is reported, and must not pass for having no columns.
    let column = |(name, kind): (&str, Value<'_>)| Column {
        name: name.into(),
        kind: kind.read().unwrap_or(ColumnType::Json),
    };
    Some(entries.map(column).collect())
}
