//! What children print, as log lines.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};

use super::Program;
use crate::config::Secrets;
use crate::policy::Throttle;

const MAX_LINE_BYTES: usize = 4096;
const LINES_A_SECOND: u32 = 1000;
/// The values of variables with these in their names are secrets, unless they are very short.
const SECRET_NAMES: [&str; 6] = ["PASS", "SECRET", "TOKEN", "KEY", "CREDENTIAL", "AUTH"];

/// For all children of one job.
pub(super) struct Log {
    job: String,
    pub secrets: Secrets,
    throttle: Mutex<Throttle>,
}

fn password_of(url: &str) -> Option<&str> {
    let (login, _) = url.split_once("://")?.1.rsplit_once('@')?;
    Some(login.split_once(':')?.1)
}

impl Log {
    pub fn new(job: &str, program: &Program) -> Self {
        let inherited = std::env::vars_os().filter_map(|(name, value)| {
            Some((name.into_string().ok()?, value.into_string().ok()?))
        });
        let variables: Vec<_> = inherited.chain(program.env.clone()).collect();
        let is_secret =
            |name: &str| SECRET_NAMES.iter().any(|word| name.to_uppercase().contains(word));
        let named = variables
            .iter()
            .filter(|(name, _)| is_secret(name))
            .flat_map(|(_, value)| value.lines());
        let in_urls = variables.iter().filter_map(|(_, value)| password_of(value));
        let secrets = named.chain(in_urls).filter(|secret| secret.len() >= 6).collect();
        let throttle = Throttle::new(LINES_A_SECOND, Duration::from_secs(1));
        Self { job: job.to_owned(), secrets, throttle: throttle.into() }
    }

    /// A line as it may be shown.
    pub fn clean(&self, line: &[u8]) -> String {
        // Cut loosely first, so that the final cut splits no secret.
        let line = line[..line.len().min(4 * MAX_LINE_BYTES)].trim_ascii_end();
        let mut text = self.secrets.redact(&String::from_utf8_lossy(line));
        text.truncate(text.floor_char_boundary(MAX_LINE_BYTES));
        text
    }

    pub fn write(&self, pid: i32, stream: &str, line: &[u8]) {
        let Some(unlogged) = self.throttle.lock().admit(Instant::now()) else { return };
        // As a field, the line is escaped: it may quote a record.
        tracing::info!(job = self.job, pid, line = self.clean(line), unlogged, "{stream}");
    }

    /// Logs a stream until it ends, and keeps its last line that may name an error.
    pub async fn follow(
        &self,
        pid: i32,
        stream: &str,
        source: impl AsyncRead + Unpin,
        last: &mut Vec<u8>,
    ) {
        let (mut source, mut line, mut is_rest) = (BufReader::new(source), Vec::new(), false);
        let piece = 4 * MAX_LINE_BYTES as u64;
        while (&mut source).take(piece).read_until(b'\n', &mut line).await.is_ok_and(|len| len > 0)
        {
            if !std::mem::replace(&mut is_rest, !line.ends_with(b"\n"))
                && !line.trim_ascii().is_empty()
            {
                self.write(pid, stream, &line);
                // Node follows its error with a stack, the error's fields, and its own version.
                if !matches!(line[0], b' ' | b'\t' | b'}') && !line.starts_with(b"Node.js v") {
                    std::mem::swap(last, &mut line);
                }
            }
            line.clear();
        }
    }
}
