//! The `file` and `s3` handlers: each record exactly once, in a folder that all copies share.

mod body;
#[cfg(feature = "s3")]
mod bucket;
#[cfg(test)]
mod crashes;
mod layout;
mod lines;
mod manifests;
#[cfg(feature = "parquet")]
mod parquet;
mod roller;
#[cfg(feature = "s3")]
mod s3_output;
mod settings;
mod store;
#[cfg(test)]
mod tests;

use std::io;
use std::sync::Arc;

use body::Form;
#[cfg(feature = "s3")]
pub(super) use bucket::Bucket;
use roller::Roller;
#[cfg(feature = "s3")]
pub use s3_output::S3Output;
pub use settings::{Compression, FileOutput};
pub(super) use store::{Disk, Store};

use super::sequential::{self, Threads};
use crate::model::{Acks, BoxFuture, Destination, Failure, Limits, Opened, Problem, Stream};
use crate::record::{Column, Record};

/// One job's files.
#[derive(Clone)]
pub(super) struct Archive {
    output: FileOutput,
    store: Arc<dyn Store>,
    form: Result<Arc<dyn Form>, Problem>,
    threads: Threads,
}

fn form_of(output: &FileOutput, described: Option<&[Column]>) -> Result<Arc<dyn Form>, Problem> {
    let columns = if output.needs_columns() { described } else { output.parquet.as_deref() };
    match columns {
        None => Ok(Arc::new(lines::LineForm::of(output))),
        #[cfg(feature = "parquet")]
        Some(columns) => match parquet::Table::new(columns.to_vec(), output) {
            Ok(table) => Ok(Arc::new(table)),
            Err(error) => Err(Problem::fatal(format!("its columns cannot be used: {error}"))),
        },
        #[cfg(not(feature = "parquet"))]
        Some(_) => Err(Problem::fatal("this build lacks the feature `parquet`")),
    }
}

impl Archive {
    /// `described` are the columns of the source's schema.
    pub fn new(output: &FileOutput, store: Arc<dyn Store>, described: Option<&[Column]>) -> Self {
        // For opens and seals, which wait much longer for a server.
        let threads = Threads::new(if store.is_remote() { 26 } else { 2 });
        Self { output: output.clone(), form: form_of(output, described), store, threads }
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
            self.form.clone()?;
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
        Ok(self.form.clone()?.preview(stream, records)?)
    }
}
