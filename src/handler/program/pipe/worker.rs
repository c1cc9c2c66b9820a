//! One long-lived child, and the task that talks to it.

use std::convert::Infallible;
use std::future::{pending, poll_fn};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{ChildStdin, ChildStdout};
use tokio::sync::{Notify, oneshot};
use tokio::task::JoinSet;

use super::calls::Calls;
use crate::handler::program::child::Launcher;
use crate::handler::program::log::Log;
use crate::handler::service::{Answer, MAX_REPLY_BYTES, too_long};
use crate::model::Failure;

/// What stays allocated for reading answers.
const BUFFER_BYTES: usize = 64 * 1024;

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
    pub fn start(launcher: &Launcher, in_flight: usize) -> Result<Arc<Self>, Failure> {
        let (child, stdin, stdout) = launcher.start()?;
        // A batch then passes without the two processes taking turns.
        #[cfg(target_os = "linux")]
        let _ = rustix::pipe::fcntl_setpipe_size(&stdin, 256 * 1024);
        let shared = Arc::new(Shared { calls: Calls::new(in_flight).into(), kill: Notify::new() });
        let (this, log, mut supervisor) = (shared.clone(), launcher.log.clone(), JoinSet::new());
        supervisor.spawn(async move {
            let (mut input, pid) = (Input { pipe: Some(stdin), written: 0 }, child.pid);
            let converse = async {
                // In this order, the next line follows an answer in the same poll.
                tokio::select! {
                    biased;
                    ended = read_answers(stdout, &this.calls, &log, pid) => ended,
                    never = input.feed(&this.calls) => match never {},
                }
            };
            let why = tokio::select! {
                ended = child.supervise(converse) => ended.map_or_else(|why| why, |it| Failure::retry(it.message)),
                () = this.kill.notified() => Failure::retry("the child was killed, since another of its calls timed out"),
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

    pub fn book(self: &Arc<Self>, id: String, line: Vec<u8>) -> Call {
        let (sender, answer) = oneshot::channel();
        let number = self.shared.calls.lock().book(id, line, sender);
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
        self.worker.shared.calls.lock().withdraw(self.number);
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

struct Input {
    /// `None` once it has been closed.
    pipe: Option<ChildStdin>,
    written: u64,
}

impl Input {
    async fn feed(&mut self, calls: &Mutex<Calls>) -> Infallible {
        while let Some(lines) = poll_fn(|context| calls.lock().poll_lines(context)).await {
            self.write(&lines).await;
        }
        self.pipe = None;
        pending().await
    }

    /// A failure means that the child has ended or closed its input, which shows in other ways.
    async fn write(&mut self, mut bytes: &[u8]) -> Option<()> {
        while !bytes.is_empty() {
            let len = self.pipe.as_mut()?.write(bytes).await.ok()?;
            (self.written, bytes) = (self.written + len as u64, &bytes[len..]);
        }
        Some(())
    }

    fn consumed(&self) -> u64 {
        let unread = self.pipe.as_ref().and_then(|pipe| rustix::io::ioctl_fionread(pipe).ok());
        self.written.saturating_sub(unread.unwrap_or(0))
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
            len if len > MAX_REPLY_BYTES => return Err(too_long()),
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
