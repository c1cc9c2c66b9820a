//! Three copies of Kollector. Each is a process for each group protocol, and both share its fate.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{ChildStderr, Stdio};

use parking_lot::Mutex;
use rustix::process::Signal;
use serde_json::Value;

use crate::checker::{Event, Offset};
use crate::jobs::{Destinations, Job, PROTOCOLS, TIMEOUT_MILLIS, appdata};
use crate::process::{Process, command};
use crate::tape::{now, tape};
use crate::until;

pub const COPIES: usize = 3;
/// Their `client.id`s, by which a proxy knows them.
pub const NAMES: [&str; COPIES] = ["copy-0", "copy-1", "copy-2"];
/// What all of them print to.
pub const STDOUT: &str = "stdout";

/// Warnings that come now and then in any case, and so explain no standstill.
const ROUTINE: [&str; 3] = ["an attempt failed", "a batch failed", "a record goes to dead"];

const UNREST: [&str; 3] = ["lost before the last commit", "cannot commit", "Timed out"];

pub struct Fleet {
    binary: PathBuf,
    folder: PathBuf,
    copies: Mutex<[Vec<Process>; COPIES]>,
}

impl Fleet {
    pub fn start(binary: &Path, folder: &Path, brokers: &str, destinations: &Destinations) -> Self {
        for protocol in PROTOCOLS {
            let file = folder.join(format!("{protocol}.toml"));
            fs::write(file, appdata(protocol, brokers, destinations)).unwrap();
        }
        let this = Self { binary: binary.into(), folder: folder.into(), copies: Mutex::default() };
        (0..COPIES).for_each(|copy| this.launch(copy));
        this
    }

    pub fn launch(&self, copy: usize) {
        let append = |name: &str| {
            File::options().create(true).append(true).open(self.folder.join(name)).unwrap()
        };
        let launch = |protocol: &str| {
            let mut command = command(&self.binary);
            command.args(["run", "-c", &format!("{protocol}.toml")]).current_dir(&self.folder);
            command.env("COPY", NAMES[copy]).env("KOLLECTOR_LOG_FORMAT", "json");
            let mut process = Process::spawn(command.stdout(append(STDOUT)).stderr(Stdio::piped()));
            let (stderr, kept) = (process.0.stderr.take().unwrap(), append("copies.log"));
            std::thread::spawn(move || read_log(NAMES[copy], stderr, kept));
            process
        };
        self.copies.lock()[copy] = PROTOCOLS.map(launch).into();
    }

    pub fn signal(&self, copy: usize, signal: Signal) {
        self.copies.lock()[copy].iter_mut().for_each(|process| process.signal(signal));
    }

    /// Returns whether it ended with success.
    pub async fn stop(&self, copy: usize, signal: Signal) -> bool {
        self.complain_of_deaths();
        let mut processes = std::mem::take(&mut self.copies.lock()[copy]);
        processes.iter_mut().for_each(|process| process.signal(signal));
        until("a copy stops", async || processes.iter_mut().all(|it| it.status().is_some())).await;
        processes.iter_mut().all(|process| process.status().is_some_and(|it| it.success()))
    }

    pub fn complain_of_deaths(&self) {
        for (name, processes) in NAMES.iter().zip(&mut *self.copies.lock()) {
            for mut dead in processes.extract_if(.., |process| process.status().is_some()) {
                tape().complain(format!("{name} ended by itself: {:?}", dead.status()));
            }
        }
    }

    /// The most that one of the copy's processes has.
    pub fn measure(&self, copy: usize, gauge: fn(&Process) -> Option<usize>) -> Option<usize> {
        self.copies.lock()[copy].iter().filter_map(gauge).max()
    }
}

fn read_log(copy: &str, stderr: ChildStderr, mut kept: File) {
    for line in BufReader::new(stderr).lines().map_while(Result::ok) {
        kept.write_all(format!("{} {copy} {line}\n", now()).as_bytes()).unwrap();
        if line.contains("panicked") {
            tape().complain(format!("{copy}: {line}"));
        }
        let entry: Value = serde_json::from_str(&line).unwrap_or_default();
        let message = entry["message"].as_str().unwrap_or_default();
        if UNREST.iter().any(|it| message.contains(it)) {
            tape().unrest = now();
        }
        let Some(job) = entry["job"].as_str().and_then(Job::named) else { continue };
        // An overloaded machine can do this, and such a call may have taken effect.
        if entry["error"].as_str().is_some_and(|it| it.contains("within the timeout")) {
            tape().shared.push((now() - TIMEOUT_MILLIS, Some(job), Event::Upset));
        }
        if message.starts_with("the consumer is replaced") {
            tape().note_replacement(job, message);
        }
        if entry["level"] == "WARN" && !ROUTINE.iter().any(|it| message.starts_with(it)) {
            tape().announce(Some(job), Event::Explained);
            note_gap(job, message);
        }
    }
}

fn note_gap(job: Job, message: &str) -> Option<()> {
    let (origin, gap) = message.split_once(": ")?;
    let streams = &mut tape().streams;
    let mut own = streams.iter_mut().filter(|stream| stream.job == job).rev().peekable();
    let present = own.peek()?.incarnation;
    if gap.starts_with("the topic was recreated") {
        let report = (now(), Event::GapReported(Box::new(0..Offset::MAX)));
        own.filter(|it| it.incarnation + 1 == present)
            .for_each(|it| it.events.push(report.clone()));
    } else if let ["offsets", first, "to", last, "were", "deleted", ..] =
        Vec::from_iter(gap.split(' '))[..]
    {
        let offsets = first.parse().ok()?..last.parse::<Offset>().ok()? + 1;
        let stream = own.find(|it| origin == format!("{}/{}", job.name(), it.partition))?;
        stream.events.push((now(), Event::GapReported(Box::new(offsets))));
    }
    Some(())
}
