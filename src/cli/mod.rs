//! The commands of the binary.

mod check;
mod demo;
mod init;
mod input;
mod logging;
mod orders;
mod run;
mod seek;
mod trial;

use std::io::{Write, stdout};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use logging::LogFormat;
use tracing::Level;

use crate::app::{Config, Error, Job};
use crate::model::Problem;

/// Gets every record of a Kafka topic handled: in key order, with retries, and with nothing lost.
#[derive(Parser)]
#[command(name = "kollector", version)]
struct Arguments {
    /// The configuration file
    #[arg(short, long, global = true, value_name = "FILE", default_value = "appdata.toml")]
    config: PathBuf,
    /// Print results as JSON
    #[arg(long, global = true)]
    json: bool,
    /// The form of the log, on stderr
    #[arg(long, global = true, value_enum, default_value_t, env = "KOLLECTOR_LOG_FORMAT")]
    log_format: LogFormat,
    /// error, warn, info, debug or trace [default: info]
    #[arg(long, global = true, value_name = "LEVEL", env = "KOLLECTOR_LOG")]
    log_level: Option<Level>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the jobs until SIGTERM or SIGINT
    Run {
        /// Stop once all that existed at the start is finished and committed
        #[arg(long)]
        until_drained: bool,
    },
    /// Show Kollector at work, on an embedded broker with generated traffic
    Demo {
        /// How long to run
        #[arg(long, default_value_t = 12)]
        seconds: u32,
    },
    /// Write a starter configuration file
    Init,
    /// Check the file, and that all it names can be reached
    Check {
        /// Check the file alone
        #[arg(long)]
        offline: bool,
    },
    /// Show what a job would do with a few records
    Try(trial::Trial),
    /// Keep a job from starting anything, on all copies, until it is resumed
    Pause(orders::Subject),
    /// Let a paused job go on
    Resume(orders::Subject),
    /// Fire a trigger now
    Fire {
        /// The trigger's name
        trigger: String,
    },
    /// Give a job without a source a run for each value on stdin
    Submit {
        /// The job's name
        job: String,
        /// Runs with the same key follow each other
        #[arg(long)]
        key: Option<String>,
    },
    /// Send a record that a job is holding to its dead letters
    Skip {
        /// The job's name
        job: String,
        /// The record, like orders/3/1042
        id: String,
    },
    /// Move a stopped job, or start its pull source over
    Seek(seek::Seek),
}

/// What a command has done, for people and for scripts.
struct Done {
    text: String,
    json: serde_json::Value,
}

fn find<'a, T>(
    kind: &str,
    name: &str,
    all: &'a [T],
    name_of: fn(&T) -> &str,
) -> Result<&'a T, Failed> {
    all.iter().find(|it| name_of(it) == name).ok_or_else(|| {
        let names = Vec::from_iter(all.iter().take(20).map(name_of)).join(", ");
        let names = if names.is_empty() { "none" } else { &names };
        Failed::Usage(format!("there is no enabled {kind} `{name}`; there is {names}"))
    })
}

fn find_job<'a>(config: &'a Config, name: &str) -> Result<&'a Job, Failed> {
    find("job", name, &config.jobs, Job::id)
}

/// How a command failed.
#[derive(Debug, thiserror::Error)]
enum Failed {
    #[error("{0}")]
    Usage(String),
    #[error("{0}")]
    Running(String),
}

impl From<Error> for Failed {
    fn from(error: Error) -> Self {
        match error {
            Error::Config(_) | Error::Invalid(_) => Self::Usage(error.to_string()),
            _ => Self::Running(error.to_string()),
        }
    }
}

impl From<Problem> for Failed {
    fn from(problem: Problem) -> Self {
        Self::Running(problem.to_string())
    }
}

impl From<std::io::Error> for Failed {
    fn from(error: std::io::Error) -> Self {
        Self::Running(error.to_string())
    }
}

impl Arguments {
    fn load(&self) -> Result<Config, Failed> {
        if !self.config.exists() {
            return Err(Failed::Usage(format!(
                "there is no {}; `kollector init` writes one",
                self.config.display()
            )));
        }
        let config = Config::load_as(&self.config, true)?;
        if config.jobs.is_empty() {
            return Err(Failed::Usage(format!("{} has no enabled job", self.config.display())));
        }
        Ok(config)
    }

    async fn execute(&self) -> Result<(), Failed> {
        match self.command {
            Command::Run { until_drained } => {
                run::run(self.load()?, until_drained, self.log_format).await
            }
            Command::Demo { seconds } => demo::demo(seconds).await,
            Command::Try(ref trial) => trial.run(self.load()?, self.json).await,
            Command::Init => init::init(&self.config, self.json),
            Command::Check { offline } => check::check(self.load()?, offline, self.json).await,
            Command::Pause(ref subject) => {
                self.print(orders::set_paused(&self.load()?, subject, true).await?)
            }
            Command::Resume(ref subject) => {
                self.print(orders::set_paused(&self.load()?, subject, false).await?)
            }
            Command::Fire { ref trigger } => {
                self.print(orders::fire(&self.load()?, trigger).await?)
            }
            Command::Submit { ref job, ref key } => {
                self.print(orders::submit(&self.load()?, job, key.as_deref()).await?)
            }
            Command::Skip { ref job, ref id } => {
                self.print(orders::skip(&self.load()?, job, id).await?)
            }
            Command::Seek(ref seek) => self.print(seek.run(&self.load()?).await?),
        }
    }

    fn print(&self, Done { text, json }: Done) -> Result<(), Failed> {
        Ok(writeln!(stdout(), "{}", if self.json { json.to_string() } else { text })?)
    }
}

/// Runs the command line, and returns 0 for success, 1 for a failure while running, and 2 for bad
/// usage or configuration.
pub fn main() -> ExitCode {
    let arguments = Arguments::parse();
    // The other commands tell their own story.
    let usual = if matches!(arguments.command, Command::Run { .. } | Command::Try(_)) {
        Level::INFO
    } else {
        Level::ERROR
    };
    logging::start(arguments.log_format, arguments.log_level.unwrap_or(usual));
    let ended = tokio::runtime::Runtime::new().map_err(Failed::from).and_then(|runtime| {
        let ended = runtime.block_on(arguments.execute());
        // A write to a hung disk or a full pipe must not keep the process alive.
        runtime.shutdown_background();
        ended
    });
    let Err(failed) = ended else { return ExitCode::SUCCESS };
    match arguments.log_format {
        LogFormat::Text => eprintln!("error: {failed}"),
        LogFormat::Json => tracing::error!("{failed}"),
    }
    ExitCode::from(if matches!(failed, Failed::Usage(_)) { 2 } else { 1 })
}
