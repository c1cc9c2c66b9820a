use std::fs;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::layout::Layout;
use super::manifests::{CommitError, Manifests, Staged};
use super::roller::Roller;
use super::{Compression, FileOutput};
use crate::handler::sequential::Writer;
use crate::model::{Acks, Stream};
use crate::record::{ChunkBuilder, Encoding, Format, Origin, Parts, Record};

fn stream() -> Stream {
    Stream::new(
        "shop.archive",
        &Origin { topic: "orders".into(), partition: 3 },
        0xabc,
        Format::Bytes,
    )
}

fn open(root: &Path) -> (Manifests, Option<i64>) {
    Manifests::open(root, root.join(".state"), "test".into()).unwrap()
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

/// The manifest is a sample of version 1, which every later release must open.
#[test]
fn opening_finishes_an_interrupted_publish_and_removes_the_rest() {
    let root = tempfile::tempdir().unwrap();
    let state = root.path().join(".state");
    fs::create_dir(&state).unwrap();
    let manifest = r#"{"version":1,"stream":"g orders/3","next_offset":12,"files":[
        {"staged":".staged-4-a","path":"day/moved.jsonl"},{"staged":".staged-4-b","path":"day/left.jsonl"}]}"#;
    fs::write(state.join(".manifest-5"), manifest).unwrap();
    fs::write(state.join(".staged-4-b"), "counts").unwrap();
    fs::write(state.join(".staged-4-c"), "never sealed").unwrap();

    assert_eq!(open(root.path()).1, Some(12));
    assert_eq!(fs::read_to_string(root.path().join("day/left.jsonl")).unwrap(), "counts");
    assert_eq!(names(&state), [".manifest-6"]);
}

#[test]
fn a_manifest_that_cannot_be_read_stops_the_stream() {
    for text in ["", r#"{"version":2,"stream":"","next_offset":1,"files":[]}"#] {
        let root = tempfile::tempdir().unwrap();
        fs::write(root.path().join(".manifest-1"), text).unwrap();
        let refused =
            Manifests::open(root.path(), root.path().into(), String::new()).err().unwrap();
        assert!(refused.to_string().contains("damaged, or was written by a later release"));
    }
}

#[test]
fn stored_names_stay_as_they_are() {
    let layout =
        Layout::parse(Path::new("/{etc}"), "out/t={topic}/{partition}/{date}/{hour}").unwrap();
    let period = layout.period_of(Some(1_798_887_599_999));
    assert_eq!(
        layout.sealed_path(&stream(), period, 42, Compression::Zstd),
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
        let (mut roller, _) = Roller::open(output.clone(), stream(), Acks::new(drop)).unwrap();
        for offset in 0..2000 {
            let (value, days) =
                (offset.to_string(), if offset < 1800 { offset % 2 } else { offset % 150 });
            let parts = Parts {
                offset,
                timestamp: days * 86_400_000,
                key: None,
                value: Some(value.as_bytes()),
            };
            let record: Record = ChunkBuilder::single(Arc::default(), parts, std::iter::empty());
            roller.append(&record).unwrap().unwrap();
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
        assert_eq!(Roller::open(output, stream(), Acks::new(drop)).unwrap().1, Some(2000));
    }
}

#[test]
fn large_and_small_writes_make_one_whole_file() {
    let root = tempfile::tempdir().unwrap();
    let mut output = FileOutput::within(root.path(), "out").unwrap();
    output.encoding = Encoding::Value;
    let (mut roller, _) = Roller::open(output, stream(), Acks::new(drop)).unwrap();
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
