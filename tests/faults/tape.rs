//! The record of a run, which everything that observes it writes to.

use std::sync::LazyLock;
use std::time::SystemTime;

use parking_lot::{Mutex, MutexGuard};
use serde::Deserialize;

use crate::checker::{Event, History, Input, Millis, Offset, Terms};
use crate::jobs::{Handler, Job};

static TAPE: LazyLock<Mutex<Tape>> = LazyLock::new(Mutex::default);
static START: LazyLock<Millis> = LazyLock::new(unix_millis);

pub fn tape() -> MutexGuard<'static, Tape> {
    TAPE.lock()
}

fn unix_millis() -> Millis {
    SystemTime::UNIX_EPOCH.elapsed().expect("the clock is set").as_millis() as Millis
}

/// Brokers, the database and the file system all read this machine's clock.
pub fn since_start(unix_millis: Millis) -> Millis {
    unix_millis - *START
}

pub fn now() -> Millis {
    LazyLock::force(&START);
    since_start(unix_millis())
}

/// Each record's value.
#[derive(Clone, Copy, Debug, Deserialize)]
pub struct Mark {
    pub stream: usize,
    /// Its offset, since one idempotent producer at a time writes the partition.
    pub number: Offset,
}

impl Mark {
    /// It skips what a bad record, or a line that a kill has torn, has before it.
    pub fn ending(text: &[u8]) -> Self {
        let start = memchr::memrchr(b'{', text).unwrap_or(0);
        serde_json::from_slice(&text[start..])
            .unwrap_or_else(|_| panic!("no such record was sent: {}", text.escape_ascii()))
    }
}

/// One partition, until its topic is recreated.
pub struct Stream {
    pub job: Job,
    pub incarnation: usize,
    pub partition: i32,
    pub inputs: Vec<Input>,
    /// How many of them Kafka has acknowledged.
    pub acknowledged: usize,
    pub committed: Offset,
    pub events: Vec<(Millis, Event)>,
}

impl Stream {
    /// The offset after the last acknowledged record.
    pub fn end(&self) -> Offset {
        self.acknowledged as Offset
    }

    pub fn name(&self) -> String {
        format!("{}/{} (topic {})", self.job.name(), self.partition, self.incarnation + 1)
    }

    pub fn into_history(mut self, shared: &[(Millis, Option<Job>, Event)]) -> History {
        let own = shared.iter().filter(|(_, job, _)| job.is_none_or(|job| job == self.job));
        self.events.extend(own.map(|(time, _, event)| (*time, event.clone())));
        // Within one millisecond, Kollector has the benefit of the doubt.
        self.events.sort_by_key(|(time, event)| match event {
            Event::Dead(_) => (*time, 0),
            Event::Committed(_) => (*time, 2),
            _ => (*time, 1),
        });
        let terms = Terms {
            is_exactly_once: matches!(
                self.job.handler(),
                Handler::File | Handler::S3 | Handler::Postgres
            ),
            commit_delay: 4000,
            longest_silence: 25_000,
        };
        History { terms, inputs: self.inputs, events: self.events }
    }
}

#[derive(Default)]
pub struct Tape {
    pub streams: Vec<Stream>,
    /// Events for all streams of one job, or of all jobs.
    pub shared: Vec<(Millis, Option<Job>, Event)>,
    /// Violations that are no part of a stream's history.
    pub complaints: Vec<String>,
    pub longest_metadata: usize,
    /// When a copy last had trouble with its group.
    pub unrest: Millis,
    /// Of consumers that had stalled.
    pub replacements: usize,
}

impl Tape {
    pub fn add_stream(&mut self, job: Job, incarnation: usize, partition: i32) -> usize {
        let (inputs, events) = (Vec::new(), Vec::new());
        self.streams.push(Stream {
            job,
            incarnation,
            partition,
            inputs,
            acknowledged: 0,
            committed: 0,
            events,
        });
        self.streams.len() - 1
    }

    pub fn effect(&mut self, time: Millis, mark: Mark) {
        self.streams[mark.stream].events.push((time, Event::Effect(mark.number)));
    }

    pub fn announce(&mut self, job: Option<Job>, event: Event) {
        self.shared.push((now(), job, event));
    }

    pub fn note_replacement(&mut self, job: Job, why: &str) {
        self.replacements += 1;
        let own = self.shared.iter().filter(|(_, of, _)| of.is_none_or(|of| of == job));
        let mut moods = own.filter(|(.., event)| matches!(event, Event::Upset | Event::Calm));
        // This one comes a survey or two after its cause.
        let follows_timeout = why.contains("a heartbeat timed out") && now() - self.unrest < 30_000;
        if matches!(moods.next_back(), Some((.., Event::Calm))) && !follows_timeout {
            self.complain(format!("{}: with no fault, {why}", job.name()));
        }
    }

    pub fn complain(&mut self, complaint: String) {
        println!("VIOLATION at {} ms: {complaint}", now());
        self.complaints.push(complaint);
    }
}
