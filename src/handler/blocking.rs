//! Blocking closures as handlers.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;
use tokio::runtime::{Builder, Handle, Runtime};

use super::Handler;
use super::closure::{self, RUN_TIME};
use crate::model::{BoxFuture, Calls, Failure, Outcome, Report, Sink};
use crate::record::Record;

/// Threads for users' closures alone. On the caller's runtime they would be capped at 512, would
/// starve file writes, and a hung one would keep the runtime from shutting down.
static THREADS: LazyLock<Runtime> = LazyLock::new(|| {
    let mut builder = Builder::new_current_thread();
    builder.max_blocking_threads(32_768).thread_name("kollector-handler");
    builder.build().expect("a runtime without drivers needs no resources")
});

/// Starts `call` at once. It can reach the caller's runtime, as under `spawn_blocking`.
fn on_thread(call: impl FnOnce() -> Outcome + Send + 'static) -> BoxFuture<'static, Outcome> {
    let runtime = Handle::current();
    let thread = THREADS.spawn_blocking(move || {
        let _entered = runtime.enter();
        catch_unwind(AssertUnwindSafe(call)).map_err(Failure::from_panic).flatten()
    });
    Box::pin(async { thread.await? })
}

pub(super) fn batch(handle: impl Fn(&[Record]) -> Outcome + Send + Sync + 'static) -> Handler {
    let handle = Arc::new(handle);
    closure::batch(move |records| {
        let handle = handle.clone();
        on_thread(move || handle(&records))
    })
}

pub(super) fn each(handle: impl Fn(&Record) -> Outcome + Send + Sync + 'static) -> Handler {
    closure::shared(Each(Arc::new(handle)), Calls::Run)
}

struct Each<H>(Arc<H>);

#[derive(Default)]
struct Progress {
    /// The index of the record under way, or of the last one that was.
    current: usize,
    /// Set by the worker: no further record may start.
    cut: bool,
}

impl<H: Fn(&Record) -> Outcome + Send + Sync + 'static> Sink for Each<H> {
    fn call<'a>(&'a self, records: &'a [Record]) -> BoxFuture<'a, Report> {
        let progress = Arc::new(Mutex::new(Progress::default()));
        let (handle, run, shared) = (self.0.clone(), records.to_vec(), progress.clone());
        let mut outcome = on_thread(move || {
            for (index, record) in run.iter().enumerate() {
                match &mut *shared.lock() {
                    Progress { cut: true, .. } if index > 0 => break,
                    Progress { current, .. } => *current = index,
                }
                handle(record)?;
            }
            Ok(())
        });
        Box::pin(async move {
            if records.len() == 1 {
                return Report::All(outcome.await);
            }
            let ended = tokio::time::timeout(RUN_TIME, &mut outcome).await;
            let mut progress = progress.lock();
            progress.cut = true;
            match ended {
                Ok(Ok(())) => Report::All(Ok(())),
                Ok(Err(failure)) => {
                    Report::Stopped { done: progress.current, failure: Some(failure) }
                }
                Err(_) => Report::Waiting { done: progress.current, outcome },
            }
        })
    }
}
