//! Stopping a writer at each step of the protocol: for good, or while a rival writes.

use std::cell::Cell;
use std::fs;
use std::path::{Path, PathBuf};

use super::FileOutput;
use super::roller::Roller;
use super::tests::{dated, on_disk, stream};
use crate::handler::sequential::Writer;
use crate::model::{Acks, Problem};
use crate::record::{Encoding, Offset};

const RECORDS: Offset = 12;
/// They lie in two days, so each manifest names two files.
const SEALED_TOGETHER: Offset = 4;

thread_local! {
    static AT_STEP: Cell<Option<Box<dyn FnMut()>>> = Cell::default();
}

/// What the hook itself does has no steps.
pub fn step() {
    if let Some(mut hook) = AT_STEP.take() {
        hook();
        AT_STEP.set(Some(hook));
    }
}

/// Goes on from where the files end, as an owner does if Kafka's commit is behind.
fn write(root: &Path, end: Offset) -> Result<(), Problem> {
    let mut output = FileOutput::within(root, "{date}").unwrap();
    output.encoding = Encoding::Value;
    let (mut roller, next) = Roller::open(on_disk(&output), stream(), Acks::new(drop))?;
    for offset in next.unwrap_or(0)..end {
        roller.append(&dated(offset, offset % 2))?.unwrap();
        if (offset + 1) % SEALED_TOGETHER == 0 {
            roller.seal()?;
        }
    }
    roller.seal()
}

/// Writes all, and calls `act` at the step with that number. Returns whether there is one.
fn write_until(root: &Path, step: usize, act: impl FnOnce() + 'static) -> bool {
    let (mut act, mut steps, witness) = (Some(act), 0..=step, std::rc::Rc::new(Cell::new(false)));
    let has_acted = witness.clone();
    AT_STEP.set(Some(Box::new(move || {
        if let Some(act) = act.take_if(|_| steps.next() == Some(step)) {
            act();
            has_acted.set(true);
        }
    })));
    if let Err(problem) = write(root, RECORDS) {
        assert!(!problem.ends_job(true), "a rival is no lasting problem: {problem}");
    }
    AT_STEP.set(None);
    witness.get()
}

fn files(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect()
}

/// Leaves `root` as a kill at that step would: nothing that is dropped cleans up.
fn crash_at(root: &Path, step: usize) -> Option<tempfile::TempDir> {
    let image = tempfile::tempdir().unwrap();
    let (from, to) = (root.to_owned(), image.path().to_owned());
    let copy = move || {
        for file in files(&from) {
            let target = to.join(file.strip_prefix(&from).unwrap());
            fs::create_dir_all(target.parent().unwrap()).unwrap();
            fs::copy(file, target).unwrap();
        }
    };
    write_until(root, step, copy).then_some(image)
}

#[track_caller]
fn assert_recovers(root: &Path, what: &str) {
    // The draft of a fence that was never set is removed only by the next opening but one.
    (0..2).for_each(|_| write(root, RECORDS).unwrap());
    let (sealed, state): (Vec<_>, Vec<_>) =
        files(root).into_iter().partition(|it| it.extension().is_some_and(|it| it == "jsonl"));
    let text: String = sealed.iter().map(|file| fs::read_to_string(file).unwrap()).collect();
    let mut offsets: Vec<Offset> = text.lines().map(|line| line.parse().unwrap()).collect();
    offsets.sort();
    assert_eq!((offsets, state.len()), (Vec::from_iter(0..RECORDS), 1), "{what}");
}

#[test]
fn a_crash_at_any_step_and_another_while_recovering_leave_each_record_once() {
    let first_crash = |step| crash_at(tempfile::tempdir().unwrap().path(), step);
    let steps = (0..).take_while(|step| first_crash(*step).is_some()).count();
    assert!(steps > 20, "only {steps} steps were seen");
    for first in 0..steps {
        assert_recovers(first_crash(first).unwrap().path(), &format!("step {first}"));
        // These are the steps of opening, and a few more.
        for second in 0..12 {
            let Some(image) = crash_at(first_crash(first).unwrap().path(), second) else { break };
            assert_recovers(image.path(), &format!("steps {first} and {second}"));
        }
    }
}

#[test]
fn a_writer_that_freezes_at_any_step_and_wakes_after_its_rival_adds_nothing_twice() {
    for rivals_end in [0, 1, 6, RECORDS] {
        for step in 0.. {
            let root = tempfile::tempdir().unwrap();
            let shared = root.path().to_owned();
            if !write_until(root.path(), step, move || write(&shared, rivals_end).unwrap()) {
                break;
            }
            assert_recovers(root.path(), &format!("step {step}, a rival up to {rivals_end}"));
        }
    }
}
