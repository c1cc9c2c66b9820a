//! One long-lived child, and the task that talks to it.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::ChildStdout;
use tokio::sync::{Notify, oneshot};
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::calls::{Calls, Line};
use super::input::Input;
use crate::handler::program::child::Launcher;
use crate::handler::program::log::Log;
use crate::handler::service::{Answer, MAX_REPLY_BYTES, too_long};
use crate::model::Failure;

/// What stays allocated for reading answers.
const BUFFER_BYTES: usize = 64 * 1024;
/// How long a child whose output has ended gets to end too, so that its status can be named.
const EXIT_TIME: Duration = Duration::from_secs(1);

struct Shared {
    calls: Mutex<Calls>,
    kill: Notify,
}

/// Dropping it kills the child.
pub(super) struct Worker {
    shared: Arc<Shared>,
    supervisor: Mutex<JoinSet<()>>,
}

impl Worker {
    pub fn start(
        launcher: &Launcher,
        calls: Calls,
        timeout: Duration,
    ) -> Result<Arc<Self>, Failure> {
        let (child, stdin, stdout) = launcher.start(&[])?;
        let shared = Arc::new(Shared { calls: calls.into(), kill: Notify::new() });
        let (this, log, mut supervisor) = (shared.clone(), launcher.log.clone(), JoinSet::new());
        supervisor.spawn(async move {
            let (input, pid) = (Input::new(stdin), child.pid);
            let output_ended = Notify::new();
            let converse = async {
                // In this order, the next line follows an answer in the same poll.
                let ended = tokio::select! {
                    biased;
                    ended = read_answers(stdout, &this.calls, &log, pid) => ended,
                    never = input.feed(&this.calls) => match never {},
                };
                this.calls.lock().close();
                output_ended.notify_one();
                ended
            };
            let stays_mute = async {
                output_ended.notified().await;
                sleep(EXIT_TIME).await;
            };
            // Just ahead of the first call's timeout, which would blame its record.
            let stays_deaf = async {
                sleep(timeout.mul_f64(0.9)).await;
                if input.consumed() > 0 { pending().await }
            };
            let why = tokio::select! {
                ended = child.supervise(converse) => ended.map_or_else(|why| why, |it| Failure::retry(it.message)),
                () = this.kill.notified() => Failure::retry("the child was killed, since another of its calls timed out"),
                () = stays_mute => Failure::retry("the child closed its standard output"),
                () = stays_deaf => Failure::retry("the child did not start to read within the timeout"),
            };
            this.calls.lock().fail(&why, input.consumed());
        });
        Ok(Arc::new(Self { shared, supervisor: supervisor.into() }))
    }

    /// How many calls it has, unless it takes no more.
    pub fn load(&self) -> Option<usize> {
        let calls = self.shared.calls.lock();
        (!calls.is_closed).then(|| calls.len())
    }

    pub fn book(self: &Arc<Self>, line: Line) -> Call {
        let (sender, answer) = oneshot::channel();
        let number = self.shared.calls.lock().book(line, sender);
        Call { worker: self.clone(), number, answer }
    }

    /// Closes the child's input, and waits for its end.
    pub async fn dismiss(&self) {
        self.shared.calls.lock().close();
        let mut supervisor = std::mem::take(&mut *self.supervisor.lock());
        supervisor.join_next().await;
    }
}

/// Dropping it unanswered kills the child, which might otherwise still act on it.
pub(super) struct Call {
    worker: Arc<Worker>,
    number: u64,
    answer: oneshot::Receiver<Result<Answer, Failure>>,
}

impl Call {
    /// `None` if it was not sent, because the child ended or stayed busy for `patience`.
    pub async fn answer(mut self, patience: Duration) -> Option<Result<Answer, Failure>> {
        if let Ok(answer) = tokio::time::timeout(patience, &mut self.answer).await {
            return answer.ok();
        }
        {
            let mut calls = self.worker.shared.calls.lock();
            if !calls.is_awaited(self.number) {
                calls.withdraw(self.number);
            }
        }
        (&mut self.answer).await.ok()
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        if self.answer.is_terminated() {
            return;
        }
        let mut calls = self.worker.shared.calls.lock();
        calls.withdraw(self.number);
        if calls.is_unanswered(self.number) {
            calls.close();
            self.worker.shared.kill.notify_one();
        }
    }
}

async fn read_answers(
    stdout: ChildStdout,
    calls: &Mutex<Calls>,
    log: &Log,
    pid: i32,
) -> Result<(), Failure> {
    let (mut stdout, mut line) = (BufReader::with_capacity(BUFFER_BYTES, stdout), Vec::new());
    loop {
        match (&mut stdout).take(MAX_REPLY_BYTES as u64 + 1).read_until(b'\n', &mut line).await? {
            0 => return Ok(()),
            len if len > MAX_REPLY_BYTES && !line.ends_with(b"\n") => return Err(too_long()),
            _ if pass_on(&line, calls).is_some() || line.trim_ascii().is_empty() => {}
            _ => log.write(pid, "stdout", &line),
        }
        line.clear();
        line.shrink_to(BUFFER_BYTES);
    }
}

/// An answer needs a status, so that a child may print its input without finishing it.
fn pass_on(line: &[u8], calls: &Mutex<Calls>) -> Option<()> {
    let answer = Answer::parse(line).filter(|answer| answer.status.is_some())?;
    let sender = calls.lock().answered(answer.id.as_ref()?)?;
    sender.send(Ok(answer)).ok()
}
