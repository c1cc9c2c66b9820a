//! Other people's encoders and readers, through the programs in `tests/python`.

use std::process::Command;

use super::{Process, Topic, brokers};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/python");

fn python(script: &str, arguments: &[&str]) -> Process {
    let python = std::env::var("TEST_PYTHON").expect("this test needs Python: use scripts/test");
    let mut command = Command::new(python);
    Process::spawn(command.arg("-B").arg(format!("{FOLDER}/{script}")).args(arguments), None)
}

pub fn schema_path(name: &str) -> String {
    format!("{FOLDER}/schemas/{name}")
}

/// The stand-in that Confluent's serializers have registered their schemas with.
pub struct Registry {
    pub url: String,
    _server: Process,
}

impl Registry {
    /// `kind` names a function of `serialize.py`, which fills the topic.
    pub async fn after_writing(topic: &Topic, kind: &str) -> Self {
        let server = python("serialize.py", &[&brokers(), &topic.name, kind]);
        Self { url: server.prints(1).await.remove(0), _server: server }
    }

    pub fn table(&self) -> String {
        format!("[registry]\nurl = '{}'\nusername = 'reader'\npassword = 'open-sesame'\n", self.url)
    }
}

/// Each row's cells, joined by `|`.
pub async fn read_with(reader: &str, what: &str) -> Vec<String> {
    python("read.py", &[reader, what])
        .ended()
        .await
        .assert(0, "")
        .stdout
        .lines()
        .map(Into::into)
        .collect()
}
