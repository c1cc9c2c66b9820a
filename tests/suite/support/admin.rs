use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use serde_json::Value;

use super::{Ended, PATIENCE, Process, Site, eventually, millis};

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    /// In lower case.
    pub head: String,
    pub body: String,
}

/// `line` is like `GET /path`. The host is the address, unless `headers` has one.
pub fn request(address: &str, line: &str, headers: &[&str], body: &str) -> Reply {
    let mut socket = TcpStream::connect(address).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    let mut text = format!("{line} HTTP/1.1\r\nContent-Length: {}\r\n", body.len());
    text.extend(headers.iter().map(|header| format!("{header}\r\n")));
    if !text.contains("\r\nHost:") {
        text += &format!("Host: {address}\r\n");
    }
    socket.write_all(format!("{text}\r\n{body}").as_bytes()).unwrap();
    let mut reader = BufReader::new(socket);
    let lines = reader.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty());
    let head = Vec::from_iter(lines).join("\n").to_lowercase();
    let length =
        head.lines().find_map(|line| line.strip_prefix("content-length:")?.trim().parse().ok());
    let body = std::io::read_to_string(reader.take(length.unwrap_or(0))).unwrap();
    Reply { status: head[9..12].parse().unwrap(), head, body }
}

/// A running copy, and the way to its admin port.
pub struct Running<'a> {
    site: &'a Site,
    pub process: Process,
    pub address: String,
}

impl Site {
    pub async fn start(&self) -> Running<'_> {
        let process = self.spawn("run");
        let logged =
            || Some(process.stderr().split_once("address=")?.1.split_once('\n')?.0.to_owned());
        eventually("it logs its address", || logged().is_some()).await;
        let address = logged().unwrap().replace("0.0.0.0", "127.0.0.1");
        Running { site: self, process, address }
    }
}

impl Running<'_> {
    pub fn spawn(&self, arguments: &str) -> Process {
        self.site.spawn(&format!("{arguments} --admin {}", self.address))
    }

    pub async fn run(&self, arguments: &str) -> Ended {
        self.spawn(arguments).ended().await
    }

    /// Repeats a command until its output has all these words, and returns that output.
    pub async fn says(&self, arguments: &str, words: &[&str]) -> String {
        let began = std::time::Instant::now();
        loop {
            let ended = self.run(arguments).await;
            if words.iter().all(|it| ended.stdout.contains(it)) {
                return ended.stdout;
            }
            assert!(began.elapsed() < PATIENCE, "`{arguments}` never said {words:?}: {ended:#?}");
            tokio::time::sleep(millis(100)).await;
        }
    }

    pub fn ask(&self, line: &str, headers: &[&str]) -> Reply {
        request(&self.address, line, headers, "")
    }

    /// Waits until `holds` is true of what the API says.
    pub async fn shows(&self, path: &str, holds: impl Fn(&Value) -> bool) -> Value {
        let get =
            || serde_json::from_str(&self.ask(&format!("GET /api/{path}"), &[]).body).unwrap();
        let mut answer = Value::Null;
        eventually(&format!("{path} is as expected"), || {
            answer = get();
            holds(&answer)
        })
        .await;
        answer
    }
}
