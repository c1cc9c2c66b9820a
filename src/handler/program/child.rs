//! Starting a child, and seeing it end.

use std::path::PathBuf;
use std::pin::pin;
use std::process::{ExitStatus, Stdio};
use std::sync::Arc;
use std::time::Duration;

use rustix::process::Pid;
use tokio::process::{ChildStdin, ChildStdout, Command};

use super::Program;
use super::group::Group;
use super::log::Log;
use crate::model::{Failure, Problem};

/// How long a child's streams are read after its end. Only a process that has left the group can
/// keep them open.
const LAST_WORDS: Duration = Duration::from_millis(250);

pub(crate) struct Launcher {
    program: Program,
    pub(super) log: Arc<Log>,
}

/// Dropping it kills the child and all that it has started.
pub(crate) struct Child {
    pub pid: i32,
    process: tokio::process::Child,
    group: Group,
    name: String,
    log: Arc<Log>,
}

pub(crate) struct Exit {
    pub status: ExitStatus,
    /// Names the program, the status, and the last line on its stderr.
    pub message: String,
}

impl Launcher {
    pub fn new(job: &str, program: &Program) -> Self {
        Self { program: program.clone(), log: Arc::new(Log::new(job, program)) }
    }

    fn cannot_run(&self, why: impl std::fmt::Display) -> String {
        format!("cannot run `{}`: {why}", self.program.name())
    }

    pub fn locate(&self) -> Result<PathBuf, Problem> {
        let Program { command, env, folder } = &self.program;
        let name = command.first().map_or("", String::as_str);
        let path = env.get("PATH").map(Into::into).or_else(|| std::env::var_os("PATH"));
        let folder = std::path::absolute(folder).unwrap_or_else(|_| folder.clone());
        which::which_in(name, path, &folder).map_err(|_| {
            Problem::lasting(self.cannot_run(
                match (name.contains('/'), folder.join(name).is_file()) {
                    (true, true) => "it is not executable; `chmod +x` mends that",
                    (true, false) => "there is no such file",
                    (false, true) => {
                        "it is not on the PATH; write `./` before a file of this folder"
                    }
                    (false, false) => "it is not on the PATH",
                },
            ))
        })
    }

    /// A program that cannot start is no fault of any record.
    pub fn start(
        &self,
        variables: &[(&str, String)],
    ) -> Result<(Child, ChildStdin, ChildStdout), Failure> {
        let Program { command, env, folder } = &self.program;
        let failed = |error: std::io::Error| {
            Failure::unavailable(match error.kind() {
                // The file itself has just been found.
                std::io::ErrorKind::NotFound => {
                    self.cannot_run("its `#!` line names no program; it may have Windows line ends")
                }
                _ => self.cannot_run(error),
            })
        };
        let mut process = Command::new(self.locate().map_err(Failure::unavailable)?)
            .args(&command[1..])
            .envs(env)
            .envs(variables.iter().cloned())
            .current_dir(folder)
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .map_err(failed)?;
        let pid =
            process.id().and_then(|id| Pid::from_raw(id as i32)).expect("it has not been awaited");
        let group = Group::led_by(pid).map_err(failed)?;
        let (stdin, stdout) =
            process.stdin.take().zip(process.stdout.take()).expect("both are piped");
        let (name, log) = (self.program.name().to_owned(), self.log.clone());
        Ok((Child { pid: pid.as_raw_pid(), process, group, name, log }, stdin, stdout))
    }
}

impl Child {
    /// Logs its stderr and runs `converse`, until the child ends or `converse` fails.
    pub async fn supervise(
        self,
        converse: impl Future<Output = Result<(), Failure>>,
    ) -> Result<Exit, Failure> {
        let Self { pid, mut process, group, name, log } = self;
        let (stderr, mut last_line) = (process.stderr.take().expect("it is piped"), Vec::new());
        let status = {
            let logging = async {
                log.follow(pid, "stderr", stderr, &mut last_line).await;
                Ok(())
            };
            let mut streams = pin!(futures_util::future::try_join(converse, logging));
            tokio::select! {
                ended = &mut streams => {
                    ended?;
                    process.wait().await?
                }
                status = process.wait() => {
                    drop(group);
                    tokio::time::timeout(LAST_WORDS, streams).await.ok().transpose()?;
                    status?
                }
            }
        };
        let colon = if last_line.is_empty() { "" } else { ": " };
        Ok(Exit {
            status,
            message: format!("`{name}` ended with {status}{colon}{}", log.clean(&last_line)),
        })
    }
}
