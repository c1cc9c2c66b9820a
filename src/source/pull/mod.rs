//! Sources that are asked for records, from a checkpoint that the state topic keeps.

mod command;
mod pages;
#[cfg(feature = "postgres")]
mod postgres;
mod puller;
mod shard;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
#[cfg(feature = "postgres")]
pub use postgres::PostgresInput;
pub(crate) use puller::Puller;

use crate::config::Table;
use crate::handler::Program;
use crate::model::{BoxFuture, Problem};
use crate::record::{Format, Origin, Record};

/// Each takes a connection or a process, and all could fall to one copy.
const MOST_SHARDS: u32 = 256;

/// What a [`Fetcher`] is asked for.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Fetch {
    /// That of the last page, if there has been one.
    pub checkpoint: Option<String>,
    /// Which part of the source, from 0.
    pub shard: u32,
    /// How many parts there are.
    pub shards: u32,
    /// About how many records are wanted. More are taken too.
    pub size: usize,
    /// Records that are made with it need not be copied again.
    origin: Arc<Origin>,
}

/// What a [`Fetcher`] has found.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Page {
    /// Those with the same key run in this order.
    pub records: Vec<Record>,
    /// Where the next fetch starts, in up to 64 KiB. `None` keeps the last one.
    pub checkpoint: Option<String>,
    /// Whether to fetch again at once. If not, the source counts as drained.
    pub has_more: bool,
}

impl Page {
    /// One that says that there may be more, unless it is empty.
    pub fn new(records: Vec<Record>, checkpoint: impl Into<String>) -> Self {
        Self { has_more: !records.is_empty(), records, checkpoint: Some(checkpoint.into()) }
    }
}

/// Reads one shard of a source, a page at a time.
///
/// ```
/// use kollector::{Fetch, Fetcher, Job, Page, Problem, PullSource, Record};
///
/// struct Numbers;
///
/// impl Fetcher for Numbers {
///     async fn fetch(&mut self, fetch: Fetch) -> Result<Page, Problem> {
///         let first = fetch.checkpoint.and_then(|text| text.parse().ok()).unwrap_or(0);
///         let end = (first + fetch.size).min(1_000_000);
///         let records = (first..end).map(|number| Record::new(number.to_string()));
///         Ok(Page::new(records.collect(), end.to_string()))
///     }
/// }
///
/// let job = Job::new("numbers").pull(PullSource::new(|| Numbers));
/// ```
pub trait Fetcher: Send + 'static {
    /// After a problem it is asked again, with a backoff. At the source's `timeout` it is
    /// dropped, and another is made.
    fn fetch(&mut self, fetch: Fetch) -> impl Future<Output = Result<Page, Problem>> + Send;

    /// Finds out, changing nothing, whether it could fetch.
    fn check(&mut self) -> impl Future<Output = Result<(), Problem>> + Send {
        async { Ok(()) }
    }
}

trait AnyFetcher: Send {
    fn fetch(&mut self, fetch: Fetch) -> BoxFuture<'_, Result<Page, Problem>>;
    fn check(&mut self) -> BoxFuture<'_, Result<(), Problem>>;
}

impl<F: Fetcher> AnyFetcher for F {
    fn fetch(&mut self, fetch: Fetch) -> BoxFuture<'_, Result<Page, Problem>> {
        Fetcher::fetch(self, fetch).boxed()
    }

    fn check(&mut self) -> BoxFuture<'_, Result<(), Problem>> {
        Fetcher::check(self).boxed()
    }
}

/// When a shard fetches its next page.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    /// Once all of the last is finished or written.
    #[default]
    Barrier,
    /// While up to a page of earlier records is still under way.
    Stream,
}

/// It is given the job's id.
type Make = dyn Fn(&str) -> Box<dyn AnyFetcher> + Send + Sync;

/// A source that is asked for records. Each is delivered at least once.
#[derive(Clone)]
pub struct PullSource {
    make: Arc<Make>,
    /// The most records to ask for at once.
    pub fetch: usize,
    /// How long a shard waits once it has drained its source.
    pub idle_delay: Duration,
    /// How long a fetch may take.
    pub timeout: Duration,
    /// Whether the job ends, for good, once all shards have drained their source.
    pub once: bool,
    /// When a shard fetches its next page.
    pub mode: Mode,
    /// How many parts the source has, up to 256. They spread over the copies.
    pub shards: u32,
    /// What the values are.
    pub format: Format,
}

type Reader = fn(&mut Table<'_>) -> Option<PullSource>;

impl PullSource {
    pub(crate) const TYPES: &[(&str, Reader)] = &[
        ("command", |table| Program::read(table).map(Self::command)),
        #[cfg(feature = "postgres")]
        ("postgres", |table| PostgresInput::read(table).map(Self::postgres)),
    ];

    /// `make` is called whenever this copy takes on a shard.
    pub fn new<F: Fetcher>(make: impl Fn() -> F + Send + Sync + 'static) -> Self {
        Self::made_by(Format::Bytes, move |_| make())
    }

    fn made_by<F: Fetcher>(
        format: Format,
        make: impl Fn(&str) -> F + Send + Sync + 'static,
    ) -> Self {
        Self {
            make: Arc::new(move |job| Box::new(make(job))),
            fetch: 1000,
            idle_delay: Duration::from_secs(1),
            timeout: Duration::from_secs(60),
            once: false,
            mode: Mode::default(),
            shards: 1,
            format,
        }
    }

    /// Runs a program for each fetch, which prints records and then a checkpoint.
    pub fn command(program: Program) -> Self {
        Self::made_by(Format::Json, move |job| command::Command::new(job, &program))
    }

    /// Follows a table or a view, in the order of a cursor.
    #[cfg(feature = "postgres")]
    pub fn postgres(input: PostgresInput) -> Self {
        let settle = input.settle;
        let usual = Self::made_by(Format::Json, move |_| postgres::TableReader::new(&input));
        Self { fetch: 20_000, timeout: usual.timeout.saturating_add(settle), ..usual }
    }

    /// Reads the keys of its type with `own`, and those that all types share.
    pub(crate) fn read(table: &mut Table<'_>, own: Reader) -> Option<Self> {
        let source = own(table);
        let (fetch, once, shards) =
            (table.get("fetch"), table.get("once"), table.get::<usize>("shards"));
        let [idle_delay, timeout] = ["idle_delay", "timeout"].map(|key| table.value(key)?.period());
        let modes = [("barrier", Mode::Barrier), ("stream", Mode::Stream)];
        let mode = table.value("mode").and_then(|it| it.choice(&modes));
        source.map(|source| Self {
            fetch: fetch.unwrap_or(source.fetch),
            idle_delay: idle_delay.unwrap_or(source.idle_delay),
            timeout: timeout.unwrap_or(source.timeout),
            once: once.unwrap_or(source.once),
            mode: mode.unwrap_or(source.mode),
            shards: shards.map_or(source.shards, |shards| shards as u32),
            ..source
        })
    }

    pub(crate) fn is_valid(&self) -> bool {
        let is_wait = |it: &Duration| !it.is_zero() && *it <= crate::config::LONGEST;
        self.fetch > 0
            && (1..=MOST_SHARDS).contains(&self.shards)
            && [self.idle_delay, self.timeout].iter().all(is_wait)
    }
}

impl fmt::Debug for PullSource {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("PullSource").field("shards", &self.shards).finish_non_exhaustive()
    }
}
