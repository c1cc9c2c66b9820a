//! The commands of the binary.

mod check;
mod client;
mod dead;
mod demo;
mod errands;
mod init;
mod input;
mod logging;
mod run;
mod schema;
mod seek;
mod status;
mod submit;
mod text;
mod trial;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use client::Client;
use hyper::Method;
use logging::LogFormat;
use text::{print, printable};
use tracing::Level;

use crate::admin::{Done, Failed, find_job, orders};
use crate::app::Config;

const USUAL_FILE: &str = "appdata.toml";

/// Gets every record of a Kafka topic handled: in key order, with retries, and with nothing lost.
#[derive(Parser)]
#[command(name = "kollector", version)]
struct Arguments {
    /// The configuration file
    #[arg(short, long, global = true, value_name = "FILE", default_value = USUAL_FILE, env = "KOLLECTOR_CONFIG")]
    config: PathBuf,
    /// The admin port of the copy to ask [default: the file's]
    #[arg(long, global = true, value_name = "HOST:PORT", env = "KOLLECTOR_ADMIN")]
    admin: Option<String>,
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
    /// Run the jobs until SIGTERM or SIGINT; SIGHUP reloads the file
    Run {
        /// Stop once all that existed at the start is finished and committed
        #[arg(long)]
        until_drained: bool,
    },
    /// Show Kollector at work, on an embedded broker with generated traffic
    Demo {
        /// How long to run [default: until Ctrl-C on a terminal, else 12]
        #[arg(long)]
        seconds: Option<u32>,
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
    /// Show each job's state, lag and rate, and what each copy owns
    Status,
    /// Say why a job is not moving, until when, and what would help
    Why {
        /// The job's name
        job: String,
    },
    /// Read dead letters, or run them again
    #[command(subcommand)]
    Dead(dead::Dead),
    /// Handle old records again, beside the running job
    Replay(errands::Replay),
    /// Have one running copy take on its changed file
    Reload,
    /// Shut or open one running copy's gate
    #[command(subcommand)]
    Intake(Gate),
    /// Keep a job from starting anything, on all copies, until it is resumed
    Pause(Subject),
    /// Let a paused job go on
    Resume(Subject),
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
    /// Print the JSON Schema of the file, for editors
    Schema,
    /// Print a shell's completions
    Completions { shell: clap_complete::Shell },
}

#[derive(clap::Args)]
struct Subject {
    /// The job's name
    job: String,
    /// It is the name of a trigger
    #[arg(long)]
    trigger: bool,
}

#[derive(Subcommand)]
enum Gate {
    /// Take no more records; what is queued still runs
    Stop,
    /// Take records again
    Resume,
}

impl Arguments {
    fn file(&self) -> Result<&Path, Failed> {
        let name = self.config.display();
        let missing = || Failed::Usage(format!("there is no {name}; `kollector init` writes one"));
        self.config.exists().then_some(&*self.config).ok_or_else(missing)
    }

    fn load(&self) -> Result<Config, Failed> {
        Ok(Config::load_whole(self.file()?)?)
    }

    /// It needs no file, unless one is named.
    fn client(&self) -> Result<Client, Failed> {
        let has_file = self.config.exists() || self.config != Path::new(USUAL_FILE);
        let head = if has_file { Some(Config::load_head(self.file()?)?) } else { None };
        Client::new(head, self.admin.as_deref())
    }

    async fn set_paused(&self, subject: &Subject, is_paused: bool) -> Result<Done, Failed> {
        let config = self.load()?;
        orders::set_paused(&config, &config.fleet(), &subject.job, subject.trigger, is_paused).await
    }

    async fn execute(&self) -> Result<(), Failed> {
        let done = match &self.command {
            Command::Run { until_drained } => {
                return run::run(self.load()?, *until_drained, self.log_format).await;
            }
            Command::Demo { seconds } => return demo::demo(*seconds).await,
            Command::Try(trial) => return trial.run(self.load()?, self.json).await,
            Command::Init => return init::init(&self.config, self.json),
            Command::Check { offline } => {
                return check::check(self.load()?, *offline, self.json).await;
            }
            Command::Dead(dead) => return dead.run(self).await,
            Command::Schema => return Ok(print(format_args!("{:#}", schema::schema()))?),
            Command::Completions { shell } => return Ok(completions(*shell)?),
            Command::Status => status::status(&self.client()?).await,
            Command::Why { job } => status::why(&self.client()?, job).await,
            Command::Replay(replay) => replay.run(&self.client()?).await,
            Command::Reload => self.client()?.order(Method::POST, "reload").await,
            Command::Intake(Gate::Stop) => self.client()?.order(Method::POST, "intake/stop").await,
            Command::Intake(Gate::Resume) => {
                self.client()?.order(Method::POST, "intake/resume").await
            }
            Command::Pause(subject) => self.set_paused(subject, true).await,
            Command::Resume(subject) => self.set_paused(subject, false).await,
            Command::Fire { trigger } => {
                let config = self.load()?;
                orders::fire(&config, &config.fleet(), trigger).await
            }
            Command::Skip { job, id } => {
                let config = self.load()?;
                orders::skip(&config, &config.fleet(), job, id).await
            }
            Command::Submit { job, key } => {
                submit::submit(&self.load()?, job, key.as_deref()).await
            }
            Command::Seek(seek) => seek.run(&self.load()?).await,
        };
        self.print(done?)
    }

    fn print(&self, Done { text, json }: Done) -> Result<(), Failed> {
        Ok(print(if self.json { json.to_string() } else { text })?)
    }
}

fn completions(shell: clap_complete::Shell) -> std::io::Result<()> {
    // Straight to a closed pipe, it would panic.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "kollector", &mut script);
    std::io::Write::write_all(&mut std::io::stdout(), &script)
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
        LogFormat::Text => eprintln!("error: {}", printable(&failed.to_string())),
        LogFormat::Json => tracing::error!("{failed}"),
    }
    ExitCode::from(if matches!(failed, Failed::Usage(_)) { 2 } else { 1 })
}
