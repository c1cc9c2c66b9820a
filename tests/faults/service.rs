//! What the `http`, `pipe` and `exec` jobs call. Their children only relay lines to it.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Bytes;
use axum::http::StatusCode;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::json;

use crate::jobs::Handler;
use crate::tape::{Mark, Stream, now, tape};

const HTTP_CALL: Duration = Duration::from_millis(10);
const RECORDS_PER_RETRY: u32 = 500;

/// Picks records by their stream and their key.
type Rule = Box<dyn Fn(&Stream, u16) -> bool + Send>;

#[derive(Default)]
pub struct Moods {
    /// These are refused as unavailable.
    pub outage: Option<Rule>,
    pub stuck: Option<Rule>,
    /// How many of the next relayed calls take effect, and then kill their child.
    pub crashes: usize,
}

#[derive(Default)]
pub struct Service(pub Mutex<Moods>);

#[derive(Deserialize)]
struct Batch {
    id: String,
    records: Vec<Envelope>,
}

#[derive(Deserialize)]
struct Envelope {
    id: String,
    value: Mark,
}

impl Service {
    /// Returns the address for requests, and that for lines.
    pub async fn listen(self: &Arc<Self>) -> (String, String) {
        let web = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let lines = TcpListener::bind("127.0.0.1:0").unwrap();
        let addresses = [web.local_addr(), lines.local_addr()].map(|it| it.unwrap().to_string());
        let this = self.clone();
        let post = axum::routing::post(async move |body| this.answer_request(body).await);
        tokio::spawn(axum::serve(web, axum::Router::new().route("/", post)).into_future());
        let this = self.clone();
        std::thread::spawn(move || {
            for child in lines.incoming().flatten() {
                let this = this.clone();
                std::thread::spawn(move || this.answer_lines(&child));
            }
        });
        addresses.into()
    }

    /// Returns each record's status. An `exec` call has one for all its records.
    fn handle(&self, marks: &[Mark]) -> Vec<&'static str> {
        let (moods, mut tape) = (self.0.lock(), tape());
        let judge = |mark: &Mark| {
            let stream = &tape.streams[mark.stream];
            let key = stream.inputs[mark.number as usize].lane.expect("these records have keys");
            if moods.outage.iter().chain(&moods.stuck).any(|refuses| refuses(stream, key)) {
                "unavailable"
            } else if fastrand::u32(..RECORDS_PER_RETRY) == 0 {
                "retry"
            } else {
                "done"
            }
        };
        let mut statuses: Vec<_> = marks.iter().map(judge).collect();
        if tape.streams[marks[0].stream].job.handler() == Handler::Exec {
            let worst = *statuses.iter().max().expect("a call has records");
            statuses.fill(worst);
        }
        for (mark, _) in marks.iter().zip(&statuses).filter(|(_, status)| **status == "done") {
            tape.effect(now(), *mark);
        }
        statuses
    }

    async fn answer_request(&self, body: Bytes) -> StatusCode {
        let status = self.handle(&[Mark::ending(&body)])[0];
        tokio::time::sleep(HTTP_CALL).await;
        match status {
            "done" => StatusCode::OK,
            "retry" => StatusCode::INTERNAL_SERVER_ERROR,
            _ => StatusCode::SERVICE_UNAVAILABLE,
        }
    }

    fn answer_lines(&self, mut child: &TcpStream) -> Option<()> {
        for line in BufReader::new(child).lines() {
            // A kill can tear the line.
            let Batch { id, records } = serde_json::from_str(&line.ok()?).ok()?;
            let statuses = self.handle(&Vec::from_iter(records.iter().map(|it| it.value)));
            let mut moods = self.0.lock();
            if moods.crashes > 0 {
                moods.crashes -= 1;
                break;
            }
            drop(moods);
            let failed = records.iter().zip(statuses).filter(|(_, status)| *status != "done");
            let failed =
                failed.map(|(record, status)| json!({ "id": record.id, "status": status }));
            let answer = json!({ "id": id, "status": "done", "records": Vec::from_iter(failed) });
            child.write_all(format!("{answer}\n").as_bytes()).ok()?;
        }
        Some(())
    }
}

/// The child of a `pipe` job, or with `is_once` of an `exec` job.
pub fn relay(address: &str, is_once: bool) -> io::Result<ExitCode> {
    let service = TcpStream::connect(address)?;
    service.set_nodelay(true)?;
    let mut answers = BufReader::new(&service).lines();
    for line in io::stdin().lines() {
        (&service).write_all((line? + "\n").as_bytes())?;
        let answer = answers.next().ok_or(io::ErrorKind::UnexpectedEof)??;
        match is_once {
            false => writeln!(io::stdout(), "{answer}")?,
            true if answer.contains("unavailable") => return Ok(69.into()),
            true if answer.contains("retry") => return Ok(ExitCode::FAILURE),
            true => {}
        }
    }
    Ok(ExitCode::SUCCESS)
}
