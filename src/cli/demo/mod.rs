//! `kollector demo`: the service as `run` has it, on librdkafka's embedded broker.

mod shop;

use std::io::{IsTerminal, Write, stdout};
use std::net::Ipv4Addr;
use std::time::{Duration, Instant};

use rdkafka::ClientConfig;
use rdkafka::error::KafkaError;
use rdkafka::mocking::MockCluster;
use tokio::net::TcpListener;
use tokio::time::sleep;

use super::Failed;
use crate::admin::{Admin, serve};
use crate::app::{AppManager, Config, USUAL_ADDRESS};

const SETTINGS: &str = include_str!("appdata.toml");
const SECONDS_UNWATCHED: u32 = 12;
const INTRODUCTION: &str = "\
An embedded broker gets orders in waves, and four jobs are at work:
  archive  writes each order to files, exactly once
  notify   calls a webhook, each customer in order. One customer is hot, new ones are
           rejected, and once a minute the webhook is down
  export   sends batches within a rate, in a window that opens every other minute
  report   runs at the ticks of a trigger";

impl From<KafkaError> for Failed {
    fn from(error: KafkaError) -> Self {
        Self::Running(format!("the embedded broker failed: {error}"))
    }
}

pub(super) async fn demo(seconds: Option<u32>) -> Result<(), Failed> {
    // These clients come before the app's `Cluster`, which says why.
    openssl_sys::init();
    let (broker, began) = (MockCluster::new(1)?, Instant::now());
    // It creates no topic on request.
    let dead = ["archive", "notify", "export", "report"].map(|job| (format!("demo.{job}.dead"), 1));
    let others = [("orders", 4), ("demo.state", 2), ("demo.report.runs", 1)];
    for (topic, partitions) in
        others.map(|(name, count)| (name.to_owned(), count)).iter().chain(&dead)
    {
        broker.create_topic(topic, *partitions, 1)?;
    }
    let brokers = broker.bootstrap_servers();
    let producer = ClientConfig::new().set("bootstrap.servers", &brokers).create()?;
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let settings =
        SETTINGS.replace("BROKERS", &brokers).replace("SHOP", &listener.local_addr()?.to_string());
    tokio::spawn(serve(listener, shop::webhook(began)));

    let folder = std::env::temp_dir().join(format!("kollector-demo-{:08x}", fastrand::u32(..)));
    let file = folder.join(super::USUAL_FILE);
    std::fs::create_dir(&folder).and_then(|()| std::fs::write(&file, settings))?;
    let mut config = Config::load_whole(&file)?;
    config.kafka.is_embedded = true;
    let app = AppManager::new(config)?;
    let admin = Admin::start(&app).await?;
    let (address, folder) = (admin.address, folder.display());
    let port = if address == USUAL_ADDRESS { String::new() } else { format!(" --admin {address}") };
    writeln!(stdout(), "{INTRODUCTION}\n\nThe console is at http://{address}/")?;
    let seconds = seconds.or((!stdout().is_terminal()).then_some(SECONDS_UNWATCHED));
    let end = seconds.map_or("Ctrl-C stops it".into(), |it| format!("It stops after {it} s"));
    let program = std::env::current_exe()?;
    writeln!(stdout(), "In {folder}, try `{} why notify{port}`. {end}.\n", program.display())?;

    let show = async {
        let shown = tokio::select! {
            shown = report(&app, seconds.unwrap_or(u32::MAX)) => shown,
            failed = shop::send_orders(&producer, began) => failed.map_err(Failed::from),
        };
        app.shutdown().await?;
        shown
    };
    // A signal ends the service, and with it the show.
    tokio::select! {
        biased;
        ran = super::run::serve(&admin) => ran?,
        shown = show => shown?,
    }
    writeln!(stdout(), "\nAll jobs drained and committed. The archive is in {folder}")?;
    Ok(writeln!(stdout(), "Next: `kollector init` writes an appdata.toml for your own cluster.")?)
}

async fn report(app: &AppManager, seconds: u32) -> Result<(), Failed> {
    writeln!(stdout(), "second  workers  archived  notified  exported  reports  dead")?;
    for second in 1..=seconds {
        sleep(Duration::from_secs(1)).await;
        // Later lines would push the console's address out of sight.
        if second > SECONDS_UNWATCHED && second % 30 != 0 {
            continue;
        }
        let status = app.status();
        let done = |id| status.jobs.iter().find(|job| job.id == id).map_or(0, |job| job.done);
        let [archive, notify, export, report] = ["archive", "notify", "export", "report"].map(done);
        let (workers, dead) = (status.workers, status.jobs.iter().map(|job| job.dead).sum::<u64>());
        writeln!(
            stdout(),
            "{second:>6} {workers:>8} {archive:>9} {notify:>9} {export:>9} {report:>8} {dead:>5}"
        )?;
    }
    Ok(())
}
