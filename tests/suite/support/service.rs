use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use super::{Topic, brokers, eventually};

pub const BINARY: &str = env!("CARGO_BIN_EXE_kollector");

/// Hands a dead copy's partitions over quickly.
pub const QUICK_GROUP: &str = "properties = { 'session.timeout.ms' = 2000, 'heartbeat.interval.ms' = 200, 'fetch.wait.max.ms' = 50 }";

/// A folder with an `appdata.toml`.
pub struct Site(TempDir);

impl Site {
    pub fn new(appdata: &str) -> Self {
        let site = Self(tempfile::tempdir().unwrap());
        fs::write(site.path("appdata.toml"), appdata).unwrap();
        site
    }

    /// One job on the topic. `kafka` holds more lines of that table.
    pub fn with(topic: &Topic, brokers: &str, kafka: &str, handler: &str) -> Self {
        let name = &topic.name;
        Self::new(&format!(
            "app = '{name}'\nadmin.listen = '127.0.0.1:0'\n\
             jobs.job.source = {{ type = 'kafka', topics = ['{name}'] }}\n\
             jobs.job.handler = {{ {handler} }}\n[kafka]\nbrokers = ['{brokers}']\n{kafka}"
        ))
    }

    /// An app of the topic's name with these tables, in which `TOPIC` stands for that name.
    pub fn of(topic: &Topic, tables: &str) -> Self {
        let (name, brokers) = (&topic.name, brokers());
        let head =
            format!("app = '{name}'\nadmin.listen = '127.0.0.1:0'\n[kafka]\nbrokers = '{brokers}'");
        Self::new(&format!("{head}\n{QUICK_GROUP}\n{}", tables.replace("TOPIC", name)))
    }

    pub fn edit(&self, from: &str, to: &str) {
        let appdata = fs::read_to_string(self.path("appdata.toml")).unwrap();
        assert!(appdata.contains(from));
        fs::write(self.path("appdata.toml"), appdata.replace(from, to)).unwrap();
    }

    /// None if the file is missing.
    pub fn lines(&self, name: &str) -> Vec<String> {
        fs::read_to_string(self.path(name)).unwrap_or_default().lines().map(Into::into).collect()
    }

    pub async fn run_with_input(&self, arguments: &str, input: &str) -> Ended {
        fs::write(self.path("stdin"), input).unwrap();
        Process::spawn(self.command(arguments).stdin(File::open(self.path("stdin")).unwrap()), None)
            .ended()
            .await
    }

    /// Adds lines such as `output = 'x'` to the job.
    pub fn and(self, lines: &str) -> Self {
        let lines: String = lines.lines().map(|line| format!("jobs.job.{line}\n")).collect();
        let appdata = fs::read_to_string(self.path("appdata.toml")).unwrap();
        fs::write(self.path("appdata.toml"), lines + &appdata).unwrap();
        self
    }

    pub fn printing(topic: &Topic) -> Self {
        Self::with(topic, &brokers(), "", "type = 'stdout'")
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(BINARY);
        command.args(arguments.split_whitespace()).current_dir(self.0.path());
        command
    }

    pub fn spawn(&self, arguments: &str) -> Process {
        Process::spawn(&mut self.command(arguments), None)
    }

    pub async fn run(&self, arguments: &str) -> Ended {
        self.spawn(arguments).ended().await
    }
}

/// Files under a folder, apart from those whose names start with a dot.
pub fn visible_files(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().map(Result::unwrap);
    let visible = entries
        .filter(|it| !it.file_name().as_encoded_bytes().starts_with(b"."))
        .map(|it| it.path());
    visible.flat_map(|path| if path.is_dir() { visible_files(&path) } else { vec![path] }).collect()
}

#[derive(Debug)]
pub struct Ended {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Ended {
    #[track_caller]
    pub fn assert(&self, code: i32, words: &str) -> &Self {
        assert!(
            self.code == Some(code) && (self.stderr.contains(words) || self.stdout.contains(words)),
            "{self:#?}"
        );
        self
    }
}

/// A child that is killed when this is dropped.
pub struct Process {
    pub child: Child,
    output: TempDir,
}

impl Process {
    pub fn spawn(command: &mut Command, stdout: Option<Stdio>) -> Self {
        let output = tempfile::tempdir().unwrap();
        let file = |name| Stdio::from(File::create(output.path().join(name)).unwrap());
        for (name, _) in std::env::vars().filter(|(name, _)| name.starts_with("KOLLECTOR_")) {
            command.env_remove(name);
        }
        let child = command
            .stdout(stdout.unwrap_or(file("stdout")))
            .stderr(file("stderr"))
            .spawn()
            .unwrap();
        Self { child, output }
    }

    pub fn stdout(&self) -> String {
        fs::read_to_string(self.output.path().join("stdout")).unwrap()
    }

    pub fn stderr(&self) -> String {
        fs::read_to_string(self.output.path().join("stderr")).unwrap()
    }

    pub async fn logs(&self, words: &str) {
        eventually(&format!("the log says {words}"), || self.stderr().contains(words)).await;
    }

    pub async fn prints(&self, lines: usize) -> Vec<String> {
        eventually(&format!("it prints {lines} lines"), || {
            self.stdout().matches('\n').count() >= lines
        })
        .await;
        self.stdout().lines().map(Into::into).collect()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub async fn stop(self, signal: Signal) -> Ended {
        self.signal(signal);
        self.ended().await
    }

    pub async fn ended(mut self) -> Ended {
        eventually("the process ends", || self.child.try_wait().unwrap().is_some()).await;
        Ended {
            code: self.child.wait().unwrap().code(),
            stdout: self.stdout(),
            stderr: self.stderr(),
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("--- the process's log:\n{}", self.stderr());
        }
    }
}
