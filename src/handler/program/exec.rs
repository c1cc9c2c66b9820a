//! The `exec` handler: a process for each call.

use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::Program;
use super::child::{Exit, Launcher};
use crate::handler::service::{MAX_REPLY_BYTES, Reply, Request, Service, too_long};
use crate::model::{Failure, Limits, Problem};
use crate::record::Encoding;

/// `EX_DATAERR` and `EX_UNAVAILABLE` of sysexits.h.
const REJECT: i32 = 65;
const UNAVAILABLE: i32 = 69;

pub(in crate::handler) struct Exec {
    launcher: Launcher,
    encoding: Encoding,
}

impl Exec {
    pub fn new(job: &str, program: &Program, encoding: Encoding) -> Self {
        Self { launcher: Launcher::new(job, program), encoding }
    }

    /// JSON ends in a line feed, for a shell's `read`. A lone value is passed on as it is.
    fn input(&self, request: Request<'_>) -> Result<Vec<u8>, Failure> {
        let mut input = request.body(self.encoding)?;
        input.extend(
            (self.encoding == Encoding::Envelope || request.single().is_none()).then_some(b'\n'),
        );
        Ok(input)
    }
}

impl Service for Exec {
    fn adjust(&self, limits: &mut Limits) {
        limits.may_queue = true;
    }

    async fn ask(&self, request: Request<'_>) -> Result<Reply, Failure> {
        let (input, log) = (self.input(request)?, &self.launcher.log);
        let (child, mut stdin, stdout) = self.launcher.start(&[])?;
        let (pid, mut printed) = (child.pid, Vec::new());
        let write = async move {
            // A program need not read its input.
            _ = stdin.write_all(&input).await;
            Ok(())
        };
        let read = async {
            if !request.wants_values() {
                log.follow(pid, "stdout", stdout, &mut Vec::new()).await;
            } else if stdout.take(MAX_REPLY_BYTES as u64 + 1).read_to_end(&mut printed).await?
                > MAX_REPLY_BYTES
            {
                return Err(too_long());
            }
            Ok(())
        };
        let converse = async { tokio::try_join!(write, read).map(drop) };
        let Exit { status, message } = child.supervise(converse).await?;
        match status.code() {
            Some(0) => {
                printed.pop_if(|last| *last == b'\n');
                Reply::of_body(request, printed, &log.secrets)
            }
            Some(REJECT) => Err(Failure::reject(message)),
            Some(UNAVAILABLE) => Err(Failure::unavailable(message)),
            _ => Err(Failure::retry(message)),
        }
    }

    fn preview(&self, request: Request<'_>) -> Result<String, Failure> {
        Ok(String::from_utf8_lossy(&request.body(self.encoding)?).into_owned())
    }

    fn validate(&self) -> Result<(), Problem> {
        self.launcher.locate().map(drop)
    }
}
