//! A sink around a writer that blocks, takes one stream in order, and is durable when it says so.

use std::sync::Arc;
use std::time::Instant;

use tokio::sync::{Mutex, Semaphore};

use crate::model::{Ack, Acks, BoxFuture, Calls, Limits, Opened, Problem, Report, Sink};
use crate::record::{BadValue, Offset, Record};

pub(super) fn limits() -> Limits {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    Limits {
        // Each call takes a thread and a buffer. A few more than the cores wait for the disk.
        max_calls: (cores + 4).min(16),
        sequential: true,
        late_durability: true,
        ..Limits::new(Calls::Batch { max_records: 8192, max_bytes: 1 << 20 })
    }
}

/// A job's share of the blocking threads. Hundreds of its partitions may open or seal at once, and
/// would take them all, leaving none for other jobs or to look up a bucket's address.
#[derive(Clone)]
pub(super) struct Threads(Arc<Semaphore>);

impl Threads {
    /// Enough for the calls, and for `more` that wait for a server. Each costs memory of its own.
    pub fn new(more: usize) -> Self {
        Self(Semaphore::new(limits().max_calls + more).into())
    }

    pub async fn run<T: Send + 'static>(
        &self,
        act: impl FnOnce() -> Result<T, Problem> + Send + 'static,
    ) -> Result<T, Problem> {
        let turn = self.0.clone().acquire_owned().await;
        let ended = tokio::task::spawn_blocking(move || (act(), turn).0).await;
        ended.unwrap_or_else(|error| Err(Problem::lasting(error.to_string())))
    }
}

/// After a [`Problem`], a writer is dropped, with all that it has not reported durable.
pub(super) trait Writer: Send + 'static {
    /// The inner error refuses this record alone.
    fn append(&mut self, record: &Record) -> Result<Result<(), BadValue>, Problem>;

    /// Lets go of the memory that the call's records took.
    fn end_call(&mut self) -> Result<(), Problem>;

    /// Makes all that was appended durable.
    fn seal(&mut self) -> Result<(), Problem>;

    /// When [`Self::seal`] is next due.
    fn seal_at(&self) -> Option<Instant>;
}

pub(super) fn opened(
    writer: impl Writer,
    threads: Threads,
    acks: Acks,
    next_offset: Option<Offset>,
) -> Opened {
    let state = State { writer: Ok(writer), threads, acks, next: 0, timer: None };
    Opened { sink: Arc::new(Sequential(Arc::new(Mutex::new(state)))), next_offset }
}

struct State<W> {
    writer: Result<W, Problem>,
    threads: Threads,
    acks: Acks,
    /// A call that timed out still runs to its end, so its retry skips what is below this.
    next: Offset,
    /// The time for which a timer has been started.
    timer: Option<Instant>,
}

struct Sequential<W>(Arc<Mutex<State<W>>>);

impl<W: Writer> Sequential<W> {
    /// Runs `act` on a thread. Waiting for the lock takes none, however long a disk hangs.
    async fn with_writer<T: Send + 'static>(
        &self,
        act: impl FnOnce(&mut W, &mut Offset) -> Result<T, Problem> + Send + 'static,
    ) -> Result<T, Problem> {
        let mut guard = self.0.clone().lock_owned().await;
        let (this, threads) = (Self(self.0.clone()), guard.threads.clone());
        let thread = threads.run(move || {
            let state = &mut *guard;
            // Out of the state while in use, so that a panic too leaves no half-written file in it.
            let broken = Problem::lasting("the writer failed unexpectedly");
            let result =
                std::mem::replace(&mut state.writer, Err(broken)).and_then(|mut writer| {
                    let result = act(&mut writer, &mut state.next)?;
                    let due = writer.seal_at();
                    if let Some(due) =
                        due.filter(|_| std::mem::replace(&mut state.timer, due) != due)
                    {
                        this.seal_when(due);
                    }
                    state.writer = Ok(writer);
                    Ok(result)
                });
            if let Err(problem) = &result {
                state.writer = Err(problem.clone());
                state.acks.send(Ack::Lost(problem.clone()));
            }
            result
        });
        thread.await
    }

    fn seal_when(&self, due: Instant) {
        let state = Arc::downgrade(&self.0);
        tokio::spawn(async move {
            tokio::time::sleep_until(due.into()).await;
            let seal = move |writer: &mut W, _: &mut Offset| {
                if writer.seal_at() == Some(due) { writer.seal() } else { Ok(()) }
            };
            // A failure is reported through the acks.
            Self(state.upgrade()?).with_writer(seal).await.ok()
        });
    }
}

impl<W: Writer> Sink for Sequential<W> {
    fn call<'a>(&'a self, records: &'a [Record]) -> BoxFuture<'a, Report> {
        let records = records.to_vec();
        let write = self.with_writer(move |writer, next| {
            let mut done = records.partition_point(|record| record.offset < *next);
            let mut failure = None;
            for record in &records[done..] {
                if let Err(bad) = writer.append(record)? {
                    failure = Some(bad.into());
                    break;
                }
                (done, *next) = (done + 1, record.offset + 1);
            }
            writer.end_call().map(|()| Report::Stopped { done, failure })
        });
        // The loss has ended the claim; it is no fault of these records.
        Box::pin(async { write.await.unwrap_or(Report::Stopped { done: 0, failure: None }) })
    }

    fn flush(&self) -> BoxFuture<'_, Result<(), Problem>> {
        Box::pin(self.with_writer(|writer, _| writer.seal()))
    }
}
