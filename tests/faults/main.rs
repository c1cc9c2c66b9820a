//! The program behind `scripts/faults`; see docs/guarantees.md.

mod brokers;
mod bucket;
#[path = "../checker/mod.rs"]
mod checker;
mod faults;
mod files;
mod fleet;
mod jobs;
mod load;
mod mirror;
mod process;
#[expect(dead_code, reason = "the other tests use the rest")]
#[path = "../suite/support/proxy.rs"]
mod proxy;
mod report;
mod rounds;
mod service;
mod table;
mod tape;
mod timed;
mod topics;
mod world;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use checker::Event;
use clap::Parser;
use clap::builder::PossibleValuesParser;
use world::World;

/// For anything that should take seconds.
const PATIENCE: Duration = Duration::from_secs(120);

/// Runs three copies of Kollector through faults, and checks what they did against the promises.
#[derive(Parser)]
#[command(bin_name = "scripts/faults")]
struct Settings {
    /// How long to go on. Even with 0, each fault happens
    #[arg(long, default_value_t = 30)]
    minutes: u64,
    /// Records a second, over all jobs
    #[arg(long, default_value_t = 10_000.0)]
    rate: f64,
    /// Picks the faults; their timing against Kollector still varies [default: at random]
    #[arg(long)]
    seed: Option<u64>,
    /// Only these faults
    #[arg(long, value_delimiter = ',', value_parser = fault_names())]
    only: Vec<String>,
    /// Only rolling restarts of all copies, which may stop no partition for over five seconds
    #[arg(long, conflicts_with = "only")]
    rolling: bool,
    /// Keep the logs, even without a violation
    #[arg(long)]
    keep: bool,
    #[arg(long, hide = true, env = "FAULTS_BINARY")]
    binary: PathBuf,
    #[arg(long, hide = true, env = "FAULTS_JARS")]
    jars: PathBuf,
    #[arg(long, hide = true, env = "TEST_POSTGRES")]
    postgres: String,
    #[arg(long, hide = true, env = "TEST_S3")]
    s3: String,
    /// Acts as a handler's child
    #[arg(long, hide = true)]
    relay: Option<String>,
    #[arg(long, hide = true)]
    once: bool,
}

fn fault_names() -> PossibleValuesParser {
    PossibleValuesParser::new(faults::FAMILIES.into_iter().flatten().map(|fault| fault.name))
}

async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !holds().await {
        assert!(Instant::now() < deadline, "waited in vain until {what}");
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

fn main() -> ExitCode {
    let settings = Settings::parse();
    if let Some(address) = &settings.relay {
        return service::relay(address, settings.once).unwrap_or(ExitCode::FAILURE);
    }
    // An observer that died unnoticed would make the run worthless.
    let print_panic = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        print_panic(panic);
        std::process::exit(2);
    }));
    run(&settings)
}

#[tokio::main]
async fn run(settings: &Settings) -> ExitCode {
    let folder = tempfile::Builder::new().prefix("kollector-faults.").tempdir().unwrap().keep();
    let seed = settings.seed.unwrap_or_else(|| fastrand::u64(..1_000_000));
    println!("seed {seed}, at {} ms; the logs are in {}", tape::now(), folder.display());
    // A new cluster is slow to elect its leaders and to warm up.
    tape::tape().announce(None, Event::Upset);
    let world = World::start(settings, &folder, settings.rate).await;
    let mut counts = rounds::Counts::new();
    let is_ready = world.recovers().await && world.recovers().await;
    world.calm_down().await;

    let (random, length) =
        (fastrand::Rng::with_seed(seed), Duration::from_secs(60 * settings.minutes));
    let began = tape::now();
    if is_ready && settings.rolling {
        counts = rounds::roll(world, random, length).await;
    } else if is_ready {
        counts = rounds::deal(world, random, length, &settings.only).await;
    }
    world.drain().await;
    (0..brokers::BROKERS).for_each(|broker| world.brokers.kill(broker));

    let samples = std::mem::take(&mut *world.samples.lock());
    let mut violations = report::print(&counts, &samples, began, settings.rolling);
    violations.extend(world.timed.report());
    if violations.is_empty() {
        println!("no violation in {} s", (tape::now() - began) / 1000);
        if !settings.keep {
            std::fs::remove_dir_all(folder).unwrap();
        }
        return ExitCode::SUCCESS;
    }
    violations.iter().for_each(|violation| println!("VIOLATION: {violation}"));
    println!("seed {seed}; the logs are in {}", folder.display());
    ExitCode::FAILURE
}
