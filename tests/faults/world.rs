//! All that runs during a trial, and what watches it.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use rustix::process::Signal;
use tokio::task::JoinSet;
use tokio::time::{Instant, interval, sleep};

use crate::brokers::Brokers;
use crate::bucket::Bucket;
use crate::checker::{Event, Millis};
use crate::files::{Disk, Tail};
use crate::fleet::{COPIES, Fleet, STDOUT};
use crate::jobs::{Destinations, Job};
use crate::load::{Load, TICK};
use crate::mirror::Mirror;
use crate::process::Process;
use crate::service::Service;
use crate::table::Table;
use crate::tape::{now, tape};
use crate::timed::Timed;
use crate::topics::{self, Watcher};
use crate::{PATIENCE, Settings, until};

const QUIET_MILLIS: Millis = 4000;

/// What was measured of the copies' processes.
#[derive(Default)]
pub struct Samples {
    /// Of all copies, all the time.
    pub mebibytes: Vec<usize>,
    /// Of the copy that is never restarted, after each recovery.
    pub resting_mebibytes: Vec<usize>,
    pub resting_descriptors: Vec<usize>,
}

pub struct World {
    pub fleet: Fleet,
    pub loads: Vec<Load>,
    pub brokers: Brokers,
    pub service: Arc<Service>,
    pub table: Table,
    pub disk: Disk,
    pub bucket: Bucket,
    mirror: Mirror,
    pub timed: Arc<Timed>,
    pub samples: Mutex<Samples>,
    watcher: Watcher,
    tail: Mutex<Tail>,
    chores: Mutex<JoinSet<()>>,
}

impl World {
    pub async fn start(settings: &Settings, folder: &Path, rate: f64) -> &'static Self {
        let disk = Disk::mount(&folder.join("disk"));
        let brokers = Brokers::start(&settings.jars, folder).await;
        let loads: Vec<Load> = Job::all().map(|job| Load::new(job, rate)).collect();
        topics::create(&brokers).await;
        join_all(loads.iter().map(|load| load.begin(&brokers))).await;
        let (table, service) = (Table::create(&settings.postgres).await, Arc::<Service>::default());
        let (web_address, relay_address) = service.listen().await;
        let (timed, timed_address) = Timed::start(&brokers, &table).await;
        let (bucket, mirror) =
            (Bucket::new(&settings.s3).await, Mirror::start(&brokers, &table).await);
        let destinations = Destinations {
            bucket: bucket.settings(),
            timed_address,
            folder: disk.folder.display().to_string(),
            database_url: table.proxied_url(),
            web_address,
            // A build during the run may replace the file.
            relay: format!("/proc/{}/exe", std::process::id()),
            relay_address,
        };
        let fleet = Fleet::start(&settings.binary, folder, &brokers.proxied(), &destinations);
        let (watcher, tail) =
            (Watcher::start(&brokers).await, Tail::of(&folder.join(STDOUT)).into());
        let (samples, chores) = Default::default();
        let this = Self {
            fleet,
            loads,
            brokers,
            service,
            table,
            disk,
            bucket,
            mirror,
            timed,
            samples,
            watcher,
            tail,
            chores,
        };
        let this: &Self = Box::leak(Box::new(this));
        this.every(TICK, || this.loads.iter().for_each(Load::tick));
        (0..3).for_each(|_| _ = tokio::spawn(this.timed.write_rows(&this.table)));
        this.every(TICK, || this.mirror.tick());
        tokio::spawn(async {
            loop {
                sleep(TICK).await;
                this.bucket.sweep().await;
            }
        });
        this.every(TICK / 5, || this.read_files());
        this.every(TICK, || {
            let sizes =
                (0..COPIES).filter_map(|it| this.fleet.measure(it, Process::resident_mebibytes));
            this.samples.lock().mebibytes.extend(sizes);
        });
        this
    }

    /// Late turns are made up for, so the load keeps its rate.
    fn every(&self, period: Duration, act: impl Fn() + Send + 'static) {
        self.chores.lock().spawn(async move {
            let mut turns = interval(period);
            loop {
                turns.tick().await;
                act();
            }
        });
    }

    fn read_files(&self) {
        let mut tail = self.tail.lock();
        tail.read();
        self.disk.sweep();
    }

    pub fn load(&self, job: Job) -> &Load {
        &self.loads[job.index()]
    }

    /// Resolves once all that has been sent until now is committed, to whether that came in time.
    pub async fn recovers(&self) -> bool {
        let streams =
            Vec::from_iter(self.loads.iter().flat_map(|it| it.flow.lock().streams.clone()));
        let mut awaited =
            Vec::from_iter(streams.iter().map(|it| (*it, tape().streams[*it].inputs.len())));
        let has_failed = !tape().complaints.is_empty();
        let deadline = Instant::now() + if has_failed { PATIENCE / 10 } else { PATIENCE };
        while !awaited.is_empty() && Instant::now() < deadline {
            sleep(TICK).await;
            awaited.retain(|(stream, sent)| tape().streams[*stream].committed < *sent as i64);
        }
        self.fleet.complain_of_deaths();
        let mut tape = tape();
        for (stream, _) in &awaited {
            let (name, offset) = (tape.streams[*stream].name(), tape.streams[*stream].committed);
            tape.complain(format!("{name} has not recovered; its commit is at {offset}"));
        }
        tape.complaints.is_empty()
    }

    /// The cluster can go on dropping members for a while after all have caught up.
    pub async fn calm_down(&self) {
        until("the groups are calm", async || now() - tape().unrest > QUIET_MILLIS).await;
        tape().announce(None, Event::Calm);
        self.table.sweep().await;
        let mut samples = self.samples.lock();
        samples.resting_mebibytes.extend(self.fleet.measure(0, Process::resident_mebibytes));
        samples.resting_descriptors.extend(self.fleet.measure(0, Process::descriptors));
    }

    /// Ends the load, lets the copies finish it, and completes the tape.
    pub async fn drain(&self) {
        join_all(self.loads.iter().map(Load::pause)).await;
        self.recovers().await;
        self.timed.finish(&self.table).await;
        self.mirror.finish(&self.table).await;
        if join_all((0..COPIES).map(|copy| self.fleet.stop(copy, Signal::TERM)))
            .await
            .contains(&false)
        {
            tape().complain("a copy failed at the last stop".into());
        }
        let mut chores = std::mem::take(&mut *self.chores.lock());
        chores.shutdown().await;
        self.watcher.catch_up().await;
        self.table.sweep().await;
        self.bucket.sweep().await;
        self.read_files();
        // The watcher may be noting the last record that it took.
        sleep(TICK).await;
    }
}
