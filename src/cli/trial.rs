//! `kollector try`: what a job would do with a few records. It commits nothing.

use std::io::{Read, Write, stdout};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Serialize;
use serde_json::value::RawValue;

use super::Failed;
use crate::app::{Config, Job, Wiring};
use crate::handler::{Output, Setup};
use crate::kafka::Cluster;
use crate::model::{Acks, Calls, Destination, Failure, FailureKind, Report, Stream};
use crate::record::{ChunkBuilder, Origin, Parts, Record};

const MAX_INPUT_BYTES: u64 = 64 << 20;
const USUAL_COUNT: u16 = 3;

#[derive(clap::Args)]
pub(super) struct Trial {
    /// The job's name
    job: String,
    /// Take values from this file, one a line or as JSON, instead of from Kafka; - for stdin
    #[arg(long, value_name = "FILE")]
    input: Option<PathBuf>,
    /// How many records [default: 3 from Kafka, or all of the file]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    count: Option<u16>,
    /// Really call the handler. Answers are shown, and not written to `output`
    #[arg(long)]
    send: bool,
}

/// One call.
#[derive(Serialize)]
struct Finding {
    records: Vec<String>,
    /// What the handler gets, unless the records are refused before that.
    request: Option<String>,
    /// For each record, if it was sent or refused.
    outcomes: Vec<Ending>,
}

#[derive(Serialize)]
struct Ending {
    id: String,
    status: &'static str,
    error: Option<String>,
    output: Option<String>,
}

impl Ending {
    fn of(record: &Record, failure: Option<&Failure>, answers: &[Record]) -> Self {
        let status = match failure.map(Failure::kind) {
            None => "done",
            Some(FailureKind::Retry) => "retry",
            Some(FailureKind::Reject) => "reject",
            Some(FailureKind::Unavailable) => "unavailable",
        };
        let answer = answers.iter().find(|answer| answer.offset() == record.offset());
        let output =
            answer.map(|it| String::from_utf8_lossy(it.value().unwrap_or(b"null")).into_owned());
        Self { id: record.id(), status, error: failure.map(ToString::to_string), output }
    }
}

/// A terminal would act on a record's control characters.
fn printable(text: &str) -> String {
    let show = |it: char| {
        if it.is_control() && it != '\n' { it.escape_default().to_string() } else { it.into() }
    };
    text.chars().map(show).collect()
}

impl Finding {
    fn print(&self, json: bool) -> std::io::Result<()> {
        if json {
            return writeln!(stdout(), "{}", serde_json::json!(self));
        }
        let mut text = format!("--- {}\n", self.records.join(", "));
        text.extend(self.request.iter().map(|request| format!("{request}\n")));
        for Ending { id, status, error, output } in &self.outcomes {
            text += &format!("=> {id}: {status}");
            text.extend(error.iter().map(|error| format!(": {error}")));
            text.extend(output.iter().map(|output| format!(", with the output {output}")));
            text.push('\n');
        }
        write!(stdout(), "{}", printable(&text))
    }
}

/// JSON objects may be laid out in any way, or be one array. Any other file has a value a line.
fn read_values(file: &Path) -> Result<Vec<String>, Failed> {
    let unreadable = |why: &dyn std::fmt::Display| {
        Failed::Usage(format!("cannot read {}: {why}", file.display()))
    };
    let source: Box<dyn Read> = match file.to_str() {
        Some("-") => Box::new(std::io::stdin()),
        _ => Box::new(std::fs::File::open(file).map_err(|error| unreadable(&error))?),
    };
    let text = std::io::read_to_string(source.take(MAX_INPUT_BYTES + 1))
        .map_err(|error| unreadable(&error))?;
    if text.len() as u64 > MAX_INPUT_BYTES {
        return Err(unreadable(&"it is larger than 64 MiB"));
    }
    let text = text.trim_start_matches('\u{feff}');
    let documents = serde_json::Deserializer::from_str(text).into_iter::<&RawValue>();
    let documents =
        documents.map(|it| it.ok().map(RawValue::get).filter(|it| it.starts_with(['{', '['])));
    let listed = serde_json::from_str::<Vec<&RawValue>>(text).ok().and_then(|items| {
        items.into_iter().map(|it| Some(it.get()).filter(|it| it.starts_with('{'))).collect()
    });
    let values: Option<Vec<&str>> = listed.or_else(|| documents.collect());
    let values =
        values.unwrap_or_else(|| text.lines().filter(|line| !line.trim().is_empty()).collect());
    Ok(values.into_iter().map(str::to_owned).collect())
}

impl Trial {
    async fn records(
        &self,
        job: &Job,
        config: &Config,
        cluster: &Arc<Cluster>,
    ) -> Result<Vec<(Stream, Vec<Record>)>, Failed> {
        let (Some(feed), Some(source)) = (Wiring::of(job, config, cluster).feed, &job.source)
        else {
            return Ok(Vec::new());
        };
        let Some(file) = &self.input else {
            let sample = feed.sample(self.count.unwrap_or(USUAL_COUNT).into()).await;
            return sample.map_err(|problem| Failed::Running(problem.to_string()));
        };
        let origin = Arc::new(Origin { topic: "input".into(), partition: 0 });
        let timestamp = jiff::Timestamp::now().as_millisecond();
        let record = |(value, offset): (String, _)| {
            let parts = Parts { offset, timestamp, key: None, value: Some(value.as_bytes()) };
            ChunkBuilder::single(origin.clone(), parts, std::iter::empty())
        };
        let values =
            read_values(file)?.into_iter().take(self.count.map_or(usize::MAX, usize::from));
        Ok(vec![(
            Stream::new(feed.group(), &origin, 0, source.format),
            values.zip(0..).map(record).collect(),
        )])
    }

    pub async fn run(&self, config: Config, json: bool) -> Result<(), Failed> {
        let found = config.jobs.iter().find(|job| job.id() == self.job);
        let Some((job, handler)) = found.and_then(|job| Some((job, job.handler.as_ref()?))) else {
            let names: Vec<_> = config.jobs.iter().map(Job::id).collect();
            return Err(Failed::Usage(format!(
                "there is no enabled job `{}`; there is {}",
                self.job,
                names.join(", ")
            )));
        };
        let (cluster, answers) = (Cluster::new(&config.app, config.kafka.clone()), Arc::default());
        let output = job.output.as_ref().map(|_| Output::Kept(Arc::clone(&answers)));
        let destination = handler.destination(&Setup {
            job: job.id(),
            policy: &job.policy,
            cluster: &cluster,
            output,
        });
        let size = match (destination.limits().calls, job.policy.batch) {
            (Calls::Batch { .. }, Some(batch)) => batch.max_records,
            _ => 1,
        };
        let (mut total, mut failed) = (0, 0);
        for (mut stream, records) in self.records(job, &config, &cluster).await? {
            // As a stream of its own, it moves no progress and uses up no idempotency key.
            stream.incarnation = fastrand::u128(..);
            let is_well_formed =
                |record: &Record| stream.format.first_bad(std::slice::from_ref(record)).is_none();
            let runs = records.chunk_by(|a, b| is_well_formed(a) && is_well_formed(b));
            for call in runs.flat_map(|run| run.chunks(size)) {
                let bad = stream.format.first_bad(call).map(|(_, bad)| bad.into());
                let request = bad.map_or_else(|| destination.preview(&stream, call), Err);
                let failures = match &request {
                    Err(failure) => vec![Some(failure.clone()); call.len()],
                    Ok(_) if self.send => send(&*destination, &stream, call, job).await,
                    Ok(_) => Vec::new(),
                };
                (total, failed) = (total + call.len(), failed + failures.iter().flatten().count());
                let answers = std::mem::take(&mut *answers.lock());
                let outcomes = call
                    .iter()
                    .zip(&failures)
                    .map(|(it, why)| Ending::of(it, why.as_ref(), &answers));
                let records = call.iter().map(Record::id).collect();
                Finding { records, request: request.ok(), outcomes: outcomes.collect() }
                    .print(json)?;
            }
        }
        destination.close().await;
        match (total, failed) {
            (0, _) => {
                Err(Failed::Running("there is no record to try; give some with --input".into()))
            }
            (_, 0) => Ok(()),
            _ => Err(Failed::Running(format!("{failed} of {total} records failed"))),
        }
    }
}

/// One attempt. Returns each record's failure, if it has one.
async fn send(
    destination: &dyn Destination,
    stream: &Stream,
    records: &[Record],
    job: &Job,
) -> Vec<Option<Failure>> {
    let call = async {
        let sink =
            destination.open(stream, Acks::new(drop)).await.map_err(Failure::unavailable)?.sink;

        let late = |_| destination.limits().timed_out(job.policy.timeout);
        let report =
            tokio::time::timeout(job.policy.timeout, sink.call(records)).await.map_err(late)?;
        sink.flush().await.map_err(Failure::unavailable).map(|()| report)
    };
    let mut failures = vec![None; records.len()];
    match call.await.unwrap_or_else(Report::from) {
        Report::All(outcome) => failures.fill(outcome.err()),
        Report::Except(failed) => {
            failed.into_iter().for_each(|(index, why)| failures[index] = Some(why))
        }
        Report::Stopped { done, failure } => {
            failures[done..].fill(Some(Failure::retry("it was not started")));
            failures.iter_mut().skip(done).zip(failure).for_each(|(slot, why)| *slot = Some(why));
        }
        Report::Waiting { .. } | Report::Delivering(_) => {
            unreachable!("only closures and topics for answers report these")
        }
    }
    failures
}
