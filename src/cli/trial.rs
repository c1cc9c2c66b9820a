//! `kollector try`: what a job would do with a few records. It commits nothing.

use std::io::{Write, stdout};
use std::path::PathBuf;
use std::sync::Arc;

use serde::Serialize;

use super::input::read_values;
use super::submit::as_run;
use super::text::{print, printable};
use super::{Failed, find_job};
use crate::app::{Config, Job, Wiring};
use crate::calendar::wall;
use crate::fleet::Fleet;
use crate::handler::{Output, Setup};
use crate::model::{
    Acks, Calls, Destination, Failure, FailureKind, Report, Shaped, Shaper, Stream,
};
use crate::record::{ChunkBuilder, Format, Origin, Parts, Record};

const USUAL_COUNT: u16 = 3;

#[derive(clap::Args)]
pub(super) struct Trial {
    /// The job's name
    job: String,
    /// Take values from this file, one a line or as JSON, instead of from the source; - for stdin
    #[arg(long, value_name = "FILE")]
    input: Option<PathBuf>,
    /// How many records [default: 3 from the source, or all of the file]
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

impl Finding {
    fn print(&self, json: bool) -> std::io::Result<()> {
        if json {
            return print(serde_json::json!(self));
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

impl Trial {
    async fn records(
        &self,
        job: &Job,
        config: &Config,
        fleet: &Arc<Fleet>,
    ) -> Result<Vec<(Stream, Vec<Record>)>, Failed> {
        let Wiring { feed, puller, .. } = Wiring::of(job, config, fleet);
        let takes_runs = feed.as_ref().is_some_and(|feed| feed.runs.is_some());
        let count = self.count.unwrap_or(USUAL_COUNT).into();
        let file = match (&self.input, &feed, puller) {
            (Some(file), ..) => file,
            (None, Some(feed), _) if !takes_runs => return Ok(feed.clone().sample(count).await?),
            (None, _, Some(puller)) => return Ok(puller.sample(count).await?),
            _ => return Ok(Vec::new()),
        };
        let group = feed.as_ref().map_or(config.app.as_str(), |feed| feed.group());
        let format = job
            .kafka_source(&config.app)
            .map(|it| it.format)
            .or(job.pull.as_ref().map(|it| it.format));
        let origin = Arc::new(Origin { topic: "input".into(), partition: 0 });
        let timestamp = wall();
        let record = |(value, offset): (String, _)| {
            let parts = Parts { offset, timestamp, key: None, value: Some(value.as_bytes()) };
            ChunkBuilder::single(origin.clone(), parts, std::iter::empty())
        };
        let values =
            read_values(file)?.into_iter().take(self.count.map_or(usize::MAX, usize::from));
        Ok(vec![(
            Stream::new(group, &origin, 0, format.unwrap_or_default()),
            values
                .map(|it| if takes_runs { as_run(it) } else { it })
                .zip(0..)
                .map(record)
                .collect(),
        )])
    }

    /// Values from a file are text, so they stand for what decoding would give.
    fn shape(
        &self,
        job: &Job,
        config: &Config,
        fleet: &Arc<Fleet>,
    ) -> Result<Option<Arc<dyn Shaper>>, Failed> {
        let mut job = job.clone();
        if let Some(source) =
            job.source.as_mut().filter(|it| self.input.is_some() && it.format != Format::Bytes)
        {
            (source.format, source.schema) = (Format::Json, None);
        }
        Ok(Wiring::of(&job, config, fleet).shape?.map(|shape| shape as _))
    }

    pub async fn run(&self, config: Config, json: bool) -> Result<(), Failed> {
        let job = find_job(&config, &self.job)?;
        let handler = job.handler.as_ref().expect("the binary's jobs have handlers");
        let (fleet, answers) = (config.fleet(), Arc::default());
        let output = job.output.as_ref().map(|_| Output::Kept(Arc::clone(&answers)));
        let shape = self.shape(job, &config, &fleet)?;
        let destination = handler.destination(&Setup {
            job: job.id(),
            policy: &job.policy,
            cluster: &fleet.topic.cluster,
            output,
            columns: Wiring::of(job, &config, &fleet).shape?.and_then(|shape| shape.columns()),
        });
        let size = match (destination.limits().calls, job.policy.batch) {
            (Calls::Batch { .. }, Some(batch)) => batch.max_records,
            _ => 1,
        };
        let (mut total, mut failed) = (0, 0);
        for (mut stream, records) in self.records(job, &config, &fleet).await? {
            // As a stream of its own, it moves no progress and uses up no idempotency key.
            stream.incarnation = fastrand::u128(..);
            stream.format = shape.as_ref().map_or(stream.format, |shape| shape.format());
            let mut rest = &records[..];
            while !rest.is_empty() {
                let next = &rest[..size.min(rest.len())];
                let shaped = match &shape {
                    Some(shape) => shape.shape_learning(next).await,
                    None => Shaped::as_they_are(next, stream.format).map_err(Failure::from),
                };
                let taken =
                    rest.split_off(..shaped.as_ref().map_or(1, |it| it.len)).unwrap_or_default();
                let call = shaped.as_ref().map_or(taken, |shaped| shaped.records(taken));
                let left_out =
                    taken.iter().filter(|it| call.iter().all(|passed| passed.offset != it.offset));
                for id in left_out.map(Record::id) {
                    let filtered =
                        Ending { id: id.clone(), status: "filtered", error: None, output: None };
                    Finding { records: vec![id], request: None, outcomes: vec![filtered] }
                        .print(json)?;
                    total += 1;
                }
                if call.is_empty() {
                    continue;
                }
                let request = shaped
                    .as_ref()
                    .map_err(Failure::clone)
                    .and_then(|_| destination.preview(&stream, call));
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
