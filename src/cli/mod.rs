//! The commands of the binary.

mod check;
mod demo;
mod init;
mod logging;
mod run;
mod trial;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use logging::LogFormat;
use tracing::Level;

use crate::app::{Config, Error};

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
        }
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
