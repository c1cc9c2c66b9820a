//! The `file` and `s3` handlers: each record exactly once, in a folder that all copies share.

#[cfg(feature = "s3")]
mod bucket;
#[cfg(test)]
mod crashes;
mod layout;
mod manifests;
#[cfg(feature = "parquet")]
mod parquet;
mod part;
mod roller;
#[cfg(feature = "s3")]
mod s3_output;
mod store;
#[cfg(test)]
mod tests;

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

#[cfg(feature = "s3")]
pub(super) use bucket::Bucket;
use layout::Layout;
use roller::Roller;
#[cfg(feature = "s3")]
pub use s3_output::S3Output;
pub(super) use store::{Disk, Store};

use super::Setup;
use super::sequential::{self, Threads};
use crate::config::{Bytes, Setting, Table, Value};
use crate::model::{Acks, BoxFuture, Destination, Failure, Limits, Opened, Problem, Stream};
use crate::record::{Column, Encoding, LineEncoder, Record};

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
    layout: Layout,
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

    fn within(folder: &Path, path: &str) -> Result<Self, &'static str> {
        Ok(Self {
            layout: Layout::parse(folder, path)?,
            encoding: Encoding::default(),
            compression: Compression::default(),
            parquet: None,
            max_bytes: 128 << 20,
            max_age: Duration::from_secs(60),
        })
    }

    pub(super) fn read(table: &mut Table<'_>) -> Option<Self> {
        let output = table.required("path", "\"archive/{topic}/{date}\"").and_then(|path| {
            let fix = "write it like \"archive/{topic}/{partition}/{date}/{hour}\"";
            Self::within(path.folder(), &path.text()?).map_err(|why| path.mistake(why, fix)).ok()
        });
        Self::read_rest(table, output, usize::MAX)
    }

    /// All but the path, which `defaults` has unless it was wrong.
    fn read_rest(table: &mut Table<'_>, defaults: Option<Self>, largest: usize) -> Option<Self> {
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

    pub(super) fn needs_columns(&self) -> bool {
        self.parquet.as_ref().is_some_and(Vec::is_empty)
    }

    fn extension(&self) -> &'static str {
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
        kind: kind.read().unwrap_or(crate::record::ColumnType::Json),
    };
    Some(entries.map(column).collect())
}

/// One job's files.
#[derive(Clone)]
pub(super) struct Archive {
    output: FileOutput,
    store: Arc<dyn Store>,
    #[cfg(feature = "parquet")]
    table: Option<Arc<parquet::Table>>,
    /// Why its columns cannot be used.
    fault: Option<Problem>,
    threads: Threads,
}

impl Archive {
    #[cfg(feature = "parquet")]
    pub fn new(output: &FileOutput, store: Arc<dyn Store>, setup: &Setup<'_>) -> Self {
        let columns = if output.needs_columns() { &setup.columns } else { &output.parquet };
        let table = columns
            .clone()
            .map(|it| parquet::Table::new(it, output.needs_columns()).map(Arc::new))
            .transpose();
        let fault = table
            .as_ref()
            .err()
            .map(|error| Problem::fatal(format!("its columns cannot be used: {error}")));
        let threads = Threads::new(store.spare_threads());
        Self { output: output.clone(), store, table: table.ok().flatten(), fault, threads }
    }

    #[cfg(not(feature = "parquet"))]
    pub fn new(output: &FileOutput, store: Arc<dyn Store>, _: &Setup<'_>) -> Self {
        let fault = output
            .parquet
            .as_ref()
            .map(|_| Problem::fatal("this build lacks the feature `parquet`"));
        Self { output: output.clone(), threads: Threads::new(store.spare_threads()), store, fault }
    }

    fn cannot_write(&self, error: &io::Error) -> Problem {
        Problem::lasting(format!(
            "cannot write files in {}: {error}",
            self.store.describe(self.output.layout.root())
        ))
    }

    fn on_thread<T: Send + 'static>(
        &self,
        act: impl FnOnce(Self) -> Result<T, Problem> + Send + 'static,
    ) -> BoxFuture<'_, Result<T, Problem>> {
        let this = self.clone();
        Box::pin(async {
            self.fault.clone().map_or(Ok(()), Err)?;
            self.threads.run(|| act(this)).await
        })
    }
}

impl Destination for Archive {
    fn limits(&self) -> Limits {
        sequential::limits()
    }

    fn open(&self, stream: &Stream, acks: Acks) -> BoxFuture<'_, Result<Opened, Problem>> {
        let stream = stream.clone();
        self.on_thread(move |this| {
            let threads = this.threads.clone();
            let (roller, next_offset) = Roller::open(this, stream, acks.clone())?;
            Ok(sequential::opened(roller, threads, acks, next_offset))
        })
    }

    fn check(&self) -> BoxFuture<'_, Result<(), Problem>> {
        self.on_thread(|this| {
            this.store.check(this.output.layout.root()).map_err(|error| this.cannot_write(&error))
        })
    }

    fn preview(&self, stream: &Stream, records: &[Record]) -> Result<String, Failure> {
        #[cfg(feature = "parquet")]
        if let Some(table) = &self.table {
            return records.iter().map(|record| Ok(table.preview(record)?)).collect();
        }
        Ok(LineEncoder::new(self.output.encoding, stream.format).preview(records)?)
    }
}
