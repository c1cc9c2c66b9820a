//! The `file` handler: each record exactly once, in a folder that all copies share.

#[cfg(test)]
mod crashes;
mod layout;
mod manifests;
mod part;
mod roller;
#[cfg(test)]
mod tests;

use std::io;
use std::path::Path;
use std::time::Duration;

use layout::Layout;
use roller::Roller;
use rustix::fs::Access;

use super::sequential;
use crate::config::{Bytes, Setting, Table, Value};
use crate::model::{Acks, BoxFuture, Destination, Limits, Opened, Problem, Stream};
use crate::record::Encoding;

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
            max_bytes: 128 << 20,
            max_age: Duration::from_secs(60),
        })
    }

    pub(super) fn read(table: &mut Table<'_>) -> Option<Self> {
        let output = table.required("path", "\"archive/{topic}/{date}\"").and_then(|path| {
            let fix = "write it like \"archive/{topic}/{partition}/{date}/{hour}\"";
            Self::within(path.folder(), &path.text()?).map_err(|why| path.mistake(why, fix)).ok()
        });
        let (encoding, compression) = (table.get("encoding"), table.get("compression"));
        let (mut max_bytes, mut max_age) = (None, None);
        if let Some(mut roll) = table.table("roll") {
            max_bytes = roll.get("max_bytes").map(|Bytes(bytes)| bytes);
            max_age = roll.value("max_age").and_then(|value| value.period());
        }
        let defaults = output?;
        Some(Self {
            encoding: encoding.unwrap_or_default(),
            compression: compression.unwrap_or_default(),
            max_bytes: max_bytes.unwrap_or(defaults.max_bytes),
            max_age: max_age.unwrap_or(defaults.max_age),
            ..defaults
        })
    }
}

fn cannot_write(root: &Path, error: &io::Error) -> Problem {
    Problem::lasting(format!("cannot write files in {}: {error}", root.display()))
}

impl Destination for FileOutput {
    fn limits(&self) -> Limits {
        sequential::limits()
    }

    fn open(&self, stream: &Stream, acks: Acks) -> BoxFuture<'_, Result<Opened, Problem>> {
        let (output, stream) = (self.clone(), stream.clone());
        let open = move || {
            let (roller, next_offset) = Roller::open(output, stream, acks.clone())?;
            Ok(sequential::opened(roller, acks, next_offset))
        };
        Box::pin(async {
            let opened = tokio::task::spawn_blocking(open).await;
            opened.unwrap_or_else(|error| Err(Problem::lasting(error.to_string())))
        })
    }

    fn check(&self) -> BoxFuture<'_, Result<(), Problem>> {
        let check = || {
            let root = std::path::absolute(self.layout.root())?;
            let nearest = root.ancestors().find(|folder| folder.exists()).unwrap_or(&root);
            // With the dot, a plain file fails as "not a directory".
            Ok(rustix::fs::access(nearest.join("."), Access::WRITE_OK | Access::EXEC_OK)?)
        };
        Box::pin(async move { check().map_err(|error| cannot_write(self.layout.root(), &error)) })
    }
}
