//! What copies tell each other through the state topic: pauses, grants of rates, who holds which
//! work, and checkpoints. Each copy reads all of it, in one order, into a [`Board`].

mod board;
mod entries;
mod follower;
mod roster;
mod sharing;
mod steward;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Once, Weak};
use std::time::Duration;

pub(crate) use board::{Board, Sight};
pub(crate) use entries::{Order, Progress, decode, encode, keys};
use parking_lot::Mutex;
use roster::Roster;
pub(crate) use roster::TRIGGERS;
use serde::Serialize;
pub(crate) use sharing::Tenure;
pub(crate) use steward::{attend, supply_rate};
use tokio::sync::Notify;

use crate::calendar::wall;
use crate::kafka::{Cluster, Letter, OwnTopic};
use crate::model::Problem;
use crate::record::Offset;

/// The partition that all copies read. It has no transactions, which could hold them up.
const BOARD: i32 = 0;
/// The partition for what triggers remember.
pub(crate) const TICKS: i32 = 1;
/// How long an entry may take to come back, before the reader is replaced.
const ECHO_TIMEOUT: Duration = Duration::from_secs(5);

/// How long a passing problem is waited out: not all brokers know a new topic at once.
const OPEN_PATIENCE: Duration = Duration::from_secs(7);

pub(crate) struct Fleet {
    pub topic: Arc<OwnTopic>,
    /// This copy's name. Names sort by age.
    pub copy: String,
    board: Mutex<Board>,
    /// Locked before the board.
    roster: Mutex<Roster>,
    /// Why the roster's last entry was not written.
    trouble: Mutex<Option<Problem>>,
    /// The board has read on.
    advanced: Notify,
    /// The board has changed in more than a rate, or the roster has.
    changed: Notify,
    /// The roster has news for the other copies.
    has_news: Notify,
    /// Whether the topic is to be created if it is missing.
    is_needed: AtomicBool,
    is_reader_suspect: AtomicBool,
    is_closed: AtomicBool,
    nudges: (crossbeam_channel::Sender<()>, crossbeam_channel::Receiver<()>),
    follower: Once,
    speaker: Once,
}

impl Fleet {
    pub fn new(cluster: &Arc<Cluster>) -> Arc<Self> {
        let copy = format!("{:012x}{:08x}", wall(), fastrand::u32(..));
        Arc::new(Self {
            topic: OwnTopic::for_state(cluster),
            roster: Roster::new(&copy, cluster.session_timeout()).into(),
            copy,
            board: Mutex::default(),
            trouble: Mutex::default(),
            advanced: Notify::new(),
            changed: Notify::new(),
            has_news: Notify::new(),
            is_needed: false.into(),
            is_reader_suspect: false.into(),
            is_closed: false.into(),
            nudges: crossbeam_channel::bounded(1),
            follower: Once::new(),
            speaker: Once::new(),
        })
    }

    /// Starts reading the topic. Only if it `is_needed` is it created.
    pub fn follow(self: &Arc<Self>, is_needed: bool) {
        if is_needed && !self.is_needed.swap(true, Ordering::Relaxed) {
            _ = self.nudges.0.try_send(());
        }
        self.follower.call_once(|| follower::start(self));
    }

    /// Ends its thread and its task, within seconds.
    pub fn close(&self) {
        self.is_closed.store(true, Ordering::Relaxed);
    }

    fn if_open(weak: &Weak<Self>) -> Option<Arc<Self>> {
        weak.upgrade().filter(|fleet| !fleet.is_closed.load(Ordering::Relaxed))
    }

    pub fn look<T>(&self, look: impl FnOnce(&Board) -> T) -> T {
        look(&self.board.lock())
    }

    /// Resolves once `find` finds something on the board. Rates and reports are not watched.
    pub async fn until<T>(&self, mut find: impl FnMut(&Board) -> Option<T>) -> T {
        loop {
            let changed = self.changed.notified();
            if let Some(found) = self.look(&mut find) {
                return found;
            }
            changed.await;
        }
    }

    /// For a command: reads the topic to its end, or finds that it cannot.
    pub async fn open(self: &Arc<Self>, is_needed: bool) -> Result<(), Problem> {
        if is_needed {
            self.topic.ready().await?;
        }
        self.follow(is_needed);
        let is_open = |sight| sight == Sight::Read || (sight == Sight::Absent && !is_needed);
        let ended =
            |it: &Board| it.problem.clone().map(Err).or(is_open(it.sight).then_some(Ok(())));
        let settled = |it: &Board| {
            ended(it).filter(|end| end.as_ref().err().is_none_or(|it| it.ends_job(true)))
        };
        match tokio::time::timeout(OPEN_PATIENCE, self.until(settled)).await {
            Ok(end) => end,
            Err(_) => self.until(ended).await,
        }
    }

    pub async fn put(&self, key: &str, entry: &impl Serialize) -> Result<Offset, Problem> {
        self.write(key, Some(encode(entry))).await
    }

    pub async fn remove(&self, key: &str) -> Result<Offset, Problem> {
        self.write(key, None).await
    }

    /// Resolves once the entry is stored, which may be before it is on the board.
    pub async fn post(&self, key: &str, value: Option<Vec<u8>>) -> Result<Offset, Problem> {
        self.topic.ready().await?;
        let (topic, partition) = (self.topic.name.as_str(), Some(BOARD));
        let posted =
            self.topic.cluster.post(&[Letter { topic, partition, key: Some(key), value }]).await;
        Ok(posted.inspect_err(|_| self.suspect_reader())?[0].offset)
    }

    /// Resolves once the entry, and so all before it, is on the board.
    async fn write(&self, key: &str, value: Option<Vec<u8>>) -> Result<Offset, Problem> {
        let (offset, topic) = (self.post(key, value).await?, &self.topic.name);
        let echo = async {
            loop {
                let advanced = self.advanced.notified();
                if self.look(|board| board.next > offset) {
                    return offset;
                }
                advanced.await;
            }
        };
        tokio::time::timeout(ECHO_TIMEOUT, echo).await.map_err(|_| {
            self.suspect_reader();
            Problem::passing(format!("what was written to `{topic}` cannot be read back"))
        })
    }

    fn suspect_reader(&self) {
        self.topic.doubt();
        self.is_reader_suspect.store(true, Ordering::Relaxed);
    }

    /// Asks all shards of a pull job to drain their source. Returns the number of this call.
    pub async fn wake(&self, job: &str) -> Result<Offset, Problem> {
        self.put(&keys::wake(job), &entries::Flag {}).await
    }

    pub async fn set_paused(&self, key: &str, is_paused: bool) -> Result<Offset, Problem> {
        self.write(key, is_paused.then(|| encode(&entries::Flag {}))).await
    }

    /// Above that of every entry, and so of every tenure, so far.
    pub fn next_offset(&self) -> Offset {
        self.look(|board| board.next)
    }

    /// Makes `progress` the shard's, under a tenure's `epoch`, and clears away earlier tenures'.
    pub async fn save(
        &self,
        (job, shard): (&str, u32),
        epoch: Offset,
        progress: &Progress,
    ) -> Result<(), Problem> {
        let key = keys::progress(job, shard, epoch);
        self.put(&key, progress).await?;
        let tenures = self.look(|board| board.tenures(job, shard));
        for earlier in
            tenures.iter().take_while(|it| **it != key).filter(|_| tenures.contains(&key))
        {
            self.remove(earlier).await?;
        }
        Ok(())
    }
}
