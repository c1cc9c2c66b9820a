//! What the `file` and `stdout` jobs write to.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use crate::checker::Millis;
use crate::process::{Process, command};
use crate::tape::{Mark, now, since_start, tape};

fn note_lines(time: Millis, text: &[u8]) {
    let marks: Vec<Mark> = text.split_inclusive(|byte| *byte == b'\n').map(Mark::ending).collect();
    let mut tape = tape();
    marks.into_iter().for_each(|mark| tape.effect(time, mark));
}

/// A file system small enough to fill. It is mounted for one process, which needs no root.
pub struct Disk {
    pub folder: PathBuf,
    _holder: Process,
}

impl Disk {
    pub fn mount(point: &Path) -> Self {
        fs::create_dir(point).unwrap();
        let script =
            r#"mount -t tmpfs -o size=64m faults "$0" && echo mounted && exec sleep infinity"#;
        let mut unshare = command("unshare");
        unshare.args(["--map-root-user", "--mount", "sh", "-c", script]).arg(point);
        let mut holder = Process::spawn(unshare.stdout(Stdio::piped()));
        let is_mounted = BufReader::new(holder.0.stdout.take().unwrap()).lines().next().is_some();
        assert!(is_mounted, "a full disk needs user namespaces, which this system does not allow");
        Self {
            folder: format!("/proc/{}/root{}", holder.0.id(), point.display()).into(),
            _holder: holder,
        }
    }

    /// Takes all free room, for as long as the file is kept.
    pub fn fill(&self) -> File {
        let mut ballast = tempfile::tempfile_in(&self.folder).unwrap();
        let full = io::copy(&mut io::repeat(0), &mut ballast).unwrap_err();
        assert_eq!(full.kind(), io::ErrorKind::StorageFull);
        ballast
    }

    /// Reads and removes the sealed files. Each took effect when it was moved into place.
    pub fn sweep(&self) {
        let paths = fs::read_dir(&self.folder).unwrap().map(|entry| entry.unwrap().path());
        let mut sealed =
            Vec::from_iter(paths.filter(|it| it.extension().is_some_and(|it| it == "jsonl")));
        sealed.sort();
        for path in sealed {
            let facts = fs::metadata(&path).unwrap();
            let moved_at = since_start(facts.ctime() * 1000 + facts.ctime_nsec() / 1_000_000);
            note_lines(moved_at, &fs::read(&path).unwrap());
            fs::remove_file(path).unwrap();
        }
    }
}

/// Follows the file that all copies append their output to.
pub struct Tail {
    file: File,
    unfinished: Vec<u8>,
    /// Whatever is read next was written after this.
    read_at: Millis,
}

impl Tail {
    pub fn of(path: &Path) -> Self {
        Self { file: File::open(path).unwrap(), unfinished: Vec::new(), read_at: 0 }
    }

    pub fn read(&mut self) {
        let written_after = std::mem::replace(&mut self.read_at, now());
        self.file.read_to_end(&mut self.unfinished).unwrap();
        let whole = memchr::memrchr(b'\n', &self.unfinished).map_or(0, |last| last + 1);
        note_lines(written_after, self.unfinished.drain(..whole).as_slice());
    }
}
