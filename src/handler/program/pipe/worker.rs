//! One long-lived child, and the calls that wait for its answers.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{ChildStdin, ChildStdout};
use tokio::sync::oneshot;
use tokio::task::JoinSet;

use crate::handler::program::child::Launcher;
use crate::handler::program::log::Log;
use crate::handler::service::{Answer, MAX_REPLY_BYTES, too_long};
use crate::model::Failure;

/// What stays allocated for reading answers.
const BUFFER_BYTES: usize = 64 * 1024;

/// The calls under way by their ids, the oldest first; or why the child has ended.
type Waiting = Mutex<Result<VecDeque<(String, oneshot::Sender<Answer>)>, Failure>>;

struct Input {
    /// `None` once it has been closed.
    pipe: Option<ChildStdin>,
    written: u64,
}

impl Input {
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
        self.written - unread.unwrap_or(0)
    }
}

/// Dropping it kills the child.
pub(super) struct Worker {
    input: tokio::sync::Mutex<Input>,
    waiting: Arc<Waiting>,
    supervisor: Mutex<JoinSet<()>>,
}

fn end(waiting: &Waiting, why: Failure) {
    let mut waiting = waiting.lock();
    if waiting.is_ok() {
        *waiting = Err(why);
    }
}

impl Worker {
    pub fn start(launcher: &Launcher) -> Result<Arc<Self>, Failure> {
        let (child, stdin, stdout) = launcher.start()?;
        // A batch then passes without the two processes taking turns.
        #[cfg(target_os = "linux")]
        let _ = rustix::pipe::fcntl_setpipe_size(&stdin, 256 * 1024);
        let waiting = Arc::new(Mutex::new(Ok(VecDeque::new())));
        let (shared, log, mut supervisor) = (waiting.clone(), launcher.log.clone(), JoinSet::new());
        supervisor.spawn(async move {
            let answers = read_answers(stdout, &shared, &log, child.pid);
            let ended = child.supervise(answers).await;
            end(&shared, ended.map_or_else(|failure| failure, |exit| Failure::retry(exit.message)));
        });
        let input = Input { pipe: Some(stdin), written: 0 };
        Ok(Arc::new(Self { input: input.into(), waiting, supervisor: supervisor.into() }))
    }

    /// How many calls it has unanswered, unless it has ended.
    pub fn load(&self) -> Option<usize> {
        self.waiting.lock().as_ref().ok().map(VecDeque::len)
    }

    pub fn book(self: &Arc<Self>, id: String) -> Call {
        let (sender, answer) = oneshot::channel();
        if let Ok(waiting) = &mut *self.waiting.lock() {
            waiting.push_back((id, sender));
        }
        Call { worker: self.clone(), answer, is_over: false }
    }

    /// Closes the child's input, and waits for its end.
    pub async fn dismiss(&self) {
        self.input.lock().await.pipe = None;
        let mut supervisor = std::mem::take(&mut *self.supervisor.lock());
        supervisor.join_next().await;
    }
}

/// Dropping it unanswered kills the child, which might otherwise still act on it.
pub(super) struct Call {
    worker: Arc<Worker>,
    answer: oneshot::Receiver<Answer>,
    is_over: bool,
}

impl Call {
    pub async fn exchange(mut self, line: Vec<u8>) -> Result<Answer, Failure> {
        let mut input = self.worker.input.lock().await;
        let start = input.written;
        input.write(&line).await;
        drop((input, line));
        let answer = (&mut self.answer).await;
        self.is_over = true;
        if let Ok(answer) = answer {
            return Ok(answer);
        }
        let why = self.worker.waiting.lock().as_ref().err().cloned();
        let why = why.expect("only its end drops a call");
        // A record that the child never read did not bring it down.
        let was_read = self.worker.input.lock().await.consumed() > start;
        Err(if was_read { why } else { Failure::unavailable(why) })
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        if !self.is_over {
            end(
                &self.worker.waiting,
                Failure::retry("the child was killed, since another of its calls timed out"),
            );
            self.worker.supervisor.lock().abort_all();
        }
    }
}

async fn read_answers(
    stdout: ChildStdout,
    waiting: &Waiting,
    log: &Log,
    pid: i32,
) -> Result<(), Failure> {
    let (mut stdout, mut line) = (BufReader::with_capacity(BUFFER_BYTES, stdout), Vec::new());
    loop {
        match (&mut stdout).take(MAX_REPLY_BYTES as u64 + 1).read_until(b'\n', &mut line).await? {
            0 => return Ok(()),
            len if len > MAX_REPLY_BYTES => return Err(too_long()),
            _ if pass_on(&line, waiting).is_some() || line.trim_ascii().is_empty() => {}
            _ => log.write(pid, "stdout", &line),
        }
        line.clear();
        line.shrink_to(BUFFER_BYTES);
    }
}

/// An answer needs a status, so that a child may print its input without finishing it.
fn pass_on(line: &[u8], waiting: &Waiting) -> Option<()> {
    let answer = Answer::parse(line).filter(|answer| answer.status.is_some())?;
    let mut waiting = waiting.lock();
    let calls = waiting.as_mut().ok()?;
    let index = calls.iter().position(|(id, _)| Some(id) == answer.id.as_ref())?;
    calls.remove(index)?.1.send(answer).ok()
}
