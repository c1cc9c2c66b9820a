use std::fs;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::layout::Layout;
use super::manifests::{CommitError, Entry, Manifest, Manifests};
use super::roller::Roller;
use super::store::Staged;
use super::{Archive, Disk};
use super::{Compression, FileOutput};
use crate::fuzz::{fuzz, fuzz_text};
use crate::handler::sequential::Writer;
use crate::model::{Acks, Stream};
use crate::record::{ChunkBuilder, Encoding, Format, Origin, Parts, Record};

fn stays_within(path: &Path) -> bool {
    path.is_relative() && path.iter().all(|name| name != "..")
}

/// Its value is its offset.
pub(super) fn dated(offset: i64, days: i64) -> Record {
    let value = offset.to_string();
    let parts =
        Parts { offset, timestamp: days * 86_400_000, key: None, value: Some(value.as_bytes()) };
    ChunkBuilder::single(Arc::default(), parts, std::iter::empty())
}

pub(super) fn stream() -> Stream {
    Stream::new(
        "shop.archive",
        &Origin { topic: "orders".into(), partition: 3 },
        0xabc,
        Format::Bytes,
    )
}

pub(super) fn on_disk(output: &FileOutput) -> Archive {
    Archive::new(output, Arc::new(Disk), None)
}

fn open(root: &Path) -> (Manifests, Option<i64>) {
    Manifests::open(Arc::new(Disk), root, root.join(".state"), "test".into()).unwrap()
}

fn staged(manifests: &Manifests, text: &str, path: &str) -> Vec<(Staged, PathBuf)> {
    let mut staged = manifests.stage().unwrap();
    staged.file.write_all(text.as_bytes()).unwrap();
    vec![(staged, path.into())]
}

fn names(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).unwrap();
    let mut names: Vec<_> =
        entries.map(|it| it.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

#[test]
fn a_stale_writer_publishes_nothing_however_far_behind_it_is() {
    for later_commits in [0, 3] {
        let root = tempfile::tempdir().unwrap();
        let (mut stale, _) = open(root.path());
        let (mut owner, _) = open(root.path());
        (0..later_commits).for_each(|next| owner.commit(Some(next), Vec::new()).unwrap());
        let files = staged(&stale, "stale", "stale.jsonl");
        assert!(matches!(stale.commit(Some(99), files), Err(CommitError::Fenced)));

        let files = staged(&owner, "owner", "owner.jsonl");
        owner.commit(Some(7), files).unwrap();
        assert_eq!(open(root.path()).1, Some(7));
        assert_eq!(names(root.path()), [".state", "owner.jsonl"]);
        assert_eq!(names(&root.path().join(".state")).len(), 1);
    }
}

#[test]
fn a_damaged_manifest_is_refused_or_moves_files_only_within_the_root() {
    fuzz(&[include_str!("../../../tests/samples/manifest-1.json")], |bytes| {
        let Some(manifest) = Manifest::parse(bytes) else { return false };
        for Entry { staged, path } in manifest.files {
            assert!(stays_within(&path) && Path::new(&staged).components().count() == 1);
        }
        true
    });
}

#[test]
fn a_damaged_path_is_refused_or_keeps_its_files_within_its_root() {
    fuzz_text(&["out/{topic}/{date}/{hour}", "/a/t={topic}-{partition}/b", "out"], |path| {
        let Ok(layout) = Layout::parse(Path::new("/etc"), path) else { return false };
        let sealed = layout.sealed_path(&stream(), (0, None), 42, "jsonl");
        assert!(stays_within(&sealed) && !sealed.to_str().unwrap().contains(['{', '}']));
        true
    });
}

#[test]
fn a_manifest_that_cannot_be_read_stops_the_stream() {
    for text in ["", r#"{"version":2,"stream":"","next_offset":1,"files":[]}"#] {
        let root = tempfile::tempdir().unwrap();
        fs::write(root.path().join(".manifest-1"), text).unwrap();
        let refused =
            Manifests::open(Arc::new(Disk), root.path(), root.path().into(), String::new())
                .err()
                .unwrap();
        assert!(refused.to_string().contains("damaged, or was written by a later release"));
    }
}

#[test]
fn stored_names_stay_as_they_are() {
    let layout =
        Layout::parse(Path::new("/{etc}"), "out/t={topic}/{partition}/{date}/{hour}").unwrap();
    let period = layout.period_of(Some(1_798_887_599_999));
    assert_eq!(
        layout.sealed_path(&stream(), (period, None), 42, "jsonl.zst"),
        Path::new("t=orders/3/2027-01-02/10/orders-3-00000000000000000042-aa978ec9.jsonl.zst")
    );
    assert_eq!(
        layout.state_folder(&stream()),
        Path::new("/{etc}/out/.kollector/.00000000000000000000000000000abc-3-aa978ec9")
    );
    for path in ["", "out/{day}", "out/{topic", "{topic}/../x", "~/out"] {
        assert!(Layout::parse(Path::new(""), path).is_err(), "{path}");
    }
}

#[test]
fn compressed_files_of_many_writes_and_days_hold_each_line_once() {
    for compression in [Compression::None, Compression::Gzip, Compression::Zstd] {
        let root = tempfile::tempdir().unwrap();
        let mut output = FileOutput::within(root.path(), "{date}").unwrap();
        (output.compression, output.encoding, output.max_bytes) =
            (compression, Encoding::Value, 300);
        let (mut roller, _) = Roller::open(on_disk(&output), stream(), Acks::new(drop)).unwrap();
        for offset in 0..2000 {
            let days = if offset < 1800 { offset % 2 } else { offset % 150 };
            roller.append(&dated(offset, days)).unwrap().unwrap();
            roller.end_call().unwrap();
        }
        roller.seal().unwrap();

        let mut text = String::new();
        for day in names(root.path()).iter().skip(1).map(|day| root.path().join(day)) {
            for file in names(&day).iter().map(|name| fs::File::open(day.join(name)).unwrap()) {
                let mut reader: Box<dyn Read> = match compression {
                    Compression::None => Box::new(file),
                    Compression::Gzip => Box::new(flate2::read::MultiGzDecoder::new(file)),
                    Compression::Zstd => Box::new(zstd::Decoder::new(file).unwrap()),
                };
                reader.read_to_string(&mut text).unwrap();
            }
        }
        let mut offsets: Vec<i64> = text.lines().map(|line| line.parse().unwrap()).collect();
        offsets.sort();
        assert_eq!(offsets, Vec::from_iter(0..2000));
        assert_eq!(
            Roller::open(on_disk(&output), stream(), Acks::new(drop)).unwrap().1,
            Some(2000)
        );
    }
}

#[test]
fn large_and_small_writes_make_one_whole_file() {
    let root = tempfile::tempdir().unwrap();
    let mut output = FileOutput::within(root.path(), "out").unwrap();
    output.encoding = Encoding::Value;
    let (mut roller, _) = Roller::open(on_disk(&output), stream(), Acks::new(drop)).unwrap();
    let mut expected = String::new();
    for count in [1, 30_000, 3, 100, 5000, 1] {
        for _ in 0..count {
            let line = format!("{:0101}\n", expected.len());
            roller.append(&Record::new(line.trim_end())).unwrap().unwrap();
            expected += &line;
        }
        roller.end_call().unwrap();
    }
    roller.seal().unwrap();
    let folder = root.path().join("out");
    assert!(fs::read_to_string(folder.join(&names(&folder)[1])).unwrap() == expected);
}
