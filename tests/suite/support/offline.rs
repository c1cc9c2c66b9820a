use std::sync::{Arc, Mutex};

use kollector::{AppManager, Config, DeadLetter, Job, Record};

use super::{PATIENCE, eventually, started, status};

/// A job that takes offered records, and keeps its dead letters.
pub struct Offline {
    pub app: AppManager,
    dead: Arc<Mutex<Vec<DeadLetter>>>,
}

impl Offline {
    pub fn new(job: Job) -> Self {
        Self::with(Config::new("test"), job)
    }

    pub fn with(config: Config, job: Job) -> Self {
        let dead = Arc::<Mutex<Vec<_>>>::default();
        let kept = dead.clone();
        let job = job.on_dead_letter(move |letter| {
            kept.lock().unwrap().push(letter);
            async { Ok(()) }
        });
        Self { app: started(config, job), dead }
    }

    pub async fn offer(&self, records: impl IntoIterator<Item = Record>) {
        self.app.offer("job", records.into_iter().collect(), PATIENCE).await.unwrap();
    }

    pub async fn settled(&self) {
        eventually("all is finished", || status(&self.app).queued_records == 0).await;
    }

    pub async fn run(&self, records: impl IntoIterator<Item = Record>) {
        self.offer(records).await;
        self.settled().await;
    }

    pub async fn says(&self, words: &str) {
        eventually(&format!("it says {words}"), || super::says(&self.app, words)).await;
    }

    /// The value and the error of each dead letter, by offset.
    pub fn dead(&self) -> Vec<(String, String)> {
        let mut letters = self.dead.lock().unwrap().clone();
        letters.sort_by_key(|letter| letter.record.offset());
        let show = |it: &DeadLetter| (text(it.record.value()), it.failure.to_string());
        letters.iter().map(show).collect()
    }
}

pub fn text(bytes: Option<&[u8]>) -> String {
    String::from_utf8_lossy(bytes.unwrap_or(b"null")).into_owned()
}

pub fn values<const N: usize>(values: [&str; N]) -> [Record; N] {
    values.map(Record::new)
}

/// These numbers as values, over that many keys.
pub fn numbered(count: usize, keys: usize) -> impl Iterator<Item = Record> {
    (0..count).map(move |n| Record::new(n.to_string()).with_key(format!("k{}", n % keys)))
}

/// Each number below `count` is there, and the first of each follows the earlier ones of its key.
#[track_caller]
pub fn assert_first_effects_in_order(
    effects: impl IntoIterator<Item = usize>,
    count: usize,
    keys: usize,
) {
    let mut next: Vec<usize> = (0..keys).collect();
    for number in effects {
        let expected = &mut next[number % keys];
        assert!(number <= *expected, "{number} came before {expected}");
        *expected += if number == *expected { keys } else { 0 };
    }
    assert!(next.iter().all(|next| *next >= count), "some are missing: {next:?}");
}
