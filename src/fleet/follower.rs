//! The thread that reads the state topic into the board, for as long as the fleet is in use.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};
use std::time::Duration;

use super::{BOARD, Board, Fleet, Sight};
use crate::kafka::{Extent, Tail};
use crate::model::Problem;
use crate::record::Origin;

/// How often a missing topic is looked for: the first `pause` of an app creates it.
const LOOK_AGAIN: Duration = Duration::from_secs(3);
const TROUBLE_DELAY: Duration = Duration::from_millis(500);

pub(super) fn start(fleet: &Arc<Fleet>) {
    let (weak, nudges) = (Arc::downgrade(fleet), fleet.nudges.1.clone());
    let thread = std::thread::Builder::new().name("kollector-state".into()).spawn(move || {
        while let Some(pause) = follow(&weak) {
            _ = nudges.recv_timeout(pause);
        }
    });
    if let Err(error) = thread {
        fleet.report(Some(Problem::fatal(format!("cannot start a thread: {error}"))));
    }
}

/// Returns when to try again, or `None` once nobody needs the board.
fn follow(weak: &Weak<Fleet>) -> Option<Duration> {
    let fleet = Fleet::if_open(weak)?;
    let (mut tail, topic_id) = match fleet.find_topic() {
        Ok(Some(found)) => found,
        Ok(None) => return Some(LOOK_AGAIN),
        Err(problem) => {
            fleet.report(Some(problem));
            return Some(TROUBLE_DELAY);
        }
    };
    drop(fleet);
    // Compaction may have removed deletions that an earlier reader missed, so each starts afresh.
    let mut unshown = Some(Board::new(Sight::Read, topic_id));
    loop {
        // An empty topic is read before any fetch.
        let is_first = unshown.is_some() && tail.has_reached_end();
        let (records, fleet) =
            (if is_first { Ok(Vec::new()) } else { tail.read() }, Fleet::if_open(weak)?);
        let Ok(records) = records.map_err(|problem| fleet.report(Some(problem))) else {
            fleet.topic.doubt();
            return Some(TROUBLE_DELAY);
        };
        let (mut shown, mut has_changed) = (fleet.board.lock(), false);
        for record in &records {
            let key = String::from_utf8_lossy(record.key().unwrap_or_default());
            let (board, place) =
                (unshown.as_mut().unwrap_or(&mut shown), (record.offset, record.timestamp));
            has_changed |= board.apply(place, &key, record.value(), &fleet.copy);
        }
        if let Some(board) = unshown.take_if(|_| tail.has_reached_end()) {
            (*shown, has_changed) = (board, true);
        }
        drop(shown);
        fleet.advanced.notify_waiters();
        if has_changed {
            fleet.changed.notify_waiters();
        }
        // A reader that is still catching up is slow, and another would be no faster.
        let is_catching_up = unshown.is_some() && !records.is_empty();
        if fleet.is_reader_suspect.swap(false, Ordering::Relaxed) && !is_catching_up {
            return Some(Duration::ZERO);
        }
    }
}

impl Fleet {
    fn report(&self, problem: Option<Problem>) {
        self.board.lock().problem = problem;
        self.changed.notify_waiters();
    }

    /// Returns a reader of the topic, and its id.
    fn find_topic(&self) -> Result<Option<(Tail, u128)>, Problem> {
        let is_needed = self.is_needed.load(Ordering::Relaxed);
        // At the start, Kafka being out of reach is more likely a mistake than an outage.
        let at_start = |problem: Problem| match self.look(|board| board.sight) {
            Sight::Unknown => problem.at_least_lasting(),
            _ => problem,
        };
        let prepared = if is_needed { self.topic.prepare(false) } else { Ok(()) };
        let name = self.topic.name.clone();
        let Some(topic) = self.topic.describe().map_err(at_start)? else {
            self.topic.doubt();
            let unreadable =
                || Problem::passing(format!("cannot read `{name}`; an ACL may deny it"));
            let problem = prepared.err().or_else(|| is_needed.then(unreadable));
            *self.board.lock() = Board::new(Sight::Absent, 0);
            self.report(problem);
            return Ok(None);
        };
        let origin = Origin { topic: name, partition: BOARD };
        Ok(Some((
            Tail::new(&self.topic.cluster, &origin.topic, &origin, (None, Extent::Endless))?,
            topic.id,
        )))
    }
}
