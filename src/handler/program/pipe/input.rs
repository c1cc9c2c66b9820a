//! A child's standard input, and how much of it the child has read.

use std::convert::Infallible;
use std::future::{pending, poll_fn};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use parking_lot::Mutex;
use tokio::io::AsyncWrite;
use tokio::process::ChildStdin;

use super::calls::Calls;

struct State {
    /// `None` once it has been closed.
    pipe: Option<ChildStdin>,
    written: u64,
}

pub(super) struct Input(Mutex<State>);

impl Input {
    pub fn new(pipe: ChildStdin) -> Self {
        // A batch then passes without the two processes taking turns.
        #[cfg(target_os = "linux")]
        let _ = rustix::pipe::fcntl_setpipe_size(&pipe, 256 * 1024);
        Self(State { pipe: Some(pipe), written: 0 }.into())
    }

    pub async fn feed(&self, calls: &Mutex<Calls>) -> Infallible {
        while let Some(lines) = poll_fn(|context| calls.lock().poll_lines(context)).await {
            let mut rest = &lines[..];
            poll_fn(|context| self.poll_write_all(context, &mut rest)).await;
        }
        self.0.lock().pipe = None;
        pending().await
    }

    /// A failure means that the child has ended or closed its input, which shows in other ways.
    fn poll_write_all(&self, context: &mut Context<'_>, bytes: &mut &[u8]) -> Poll<()> {
        let State { pipe, written } = &mut *self.0.lock();
        while let Some(pipe) = pipe.as_mut().filter(|_| !bytes.is_empty()) {
            let Ok(len) = ready!(Pin::new(pipe).poll_write(context, bytes)) else { break };
            (*written, *bytes) = (*written + len as u64, &bytes[len..]);
        }
        Poll::Ready(())
    }

    pub fn consumed(&self) -> u64 {
        let State { pipe, written } = &*self.0.lock();
        let unread = pipe.as_ref().and_then(|pipe| rustix::io::ioctl_fionread(pipe).ok());
        written.saturating_sub(unread.unwrap_or(0))
    }
}
