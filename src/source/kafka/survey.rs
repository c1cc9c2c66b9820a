//! Looking at the cluster from outside the group: which topics there are, what is wrong, and
//! whether all is drained.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use crossbeam_channel::Sender;
use regex_lite::Regex;

use super::session::Event;
use super::start::stored;
use super::{Feed, upgrade};
use crate::kafka::{Code, Consumer, Edge, Topic, blocking};
use crate::model::Problem;
use crate::queue::Intake;
use crate::record::Origin;

const INTERVAL: Duration = Duration::from_secs(10);
const TROUBLE_INTERVAL: Duration = Duration::from_secs(1);
/// How often other members' commits are looked at, when running until drained.
const GOAL_INTERVAL: Duration = Duration::from_millis(250);
/// librdkafka's work for a request grows with the square of its partitions.
const GOALS_AT_ONCE: usize = 64;
/// A cluster that has answered gets this long to come back from a restart, or to find a new
/// group its coordinator.
const OUTAGE_PATIENCE: Duration = Duration::from_secs(30);

/// The topics that a source names.
#[derive(Default)]
pub(super) struct Topics {
    pub found: BTreeMap<String, Topic>,
    problems: Vec<String>,
    any_denied: bool,
}

impl Topics {
    pub fn origins(&self) -> Vec<Origin> {
        let partitions = |(name, topic): (&String, &Topic)| {
            let name = name.clone();
            (0..topic.partitions).map(move |partition| Origin { topic: name.clone(), partition })
        };
        self.found.iter().flat_map(partitions).collect()
    }

    pub fn problem(&self) -> Result<(), Problem> {
        if self.problems.is_empty() {
            Ok(())
        } else {
            Err(Problem::lasting(self.problems.join("; ")))
        }
    }
}

/// Two ids differ only if both are known.
pub(super) fn is_recreated(known_id: u128, present_id: u128) -> bool {
    known_id != 0 && present_id != 0 && known_id != present_id
}

impl Feed {
    /// An errand has nothing left to read in a deleted topic. But a broker that has just started
    /// may not know a topic that is there.
    fn is_gone(&self, topic: &str, is_missing: bool) -> bool {
        let missing = &mut self.memory.lock().missing_since;
        if !is_missing || self.bounds().is_none() {
            missing.remove(topic);
            return false;
        }
        missing.entry(topic.to_owned()).or_insert_with(Instant::now).elapsed() > OUTAGE_PATIENCE
    }

    /// Patterns are matched here, since the two group protocols would match them differently.
    pub(super) fn find_topics(&self) -> Result<Topics, Problem> {
        let (patterns, mut names): (Vec<_>, Vec<_>) =
            self.source.topics.iter().cloned().partition(|it| it.starts_with('^'));
        let mut topics = Topics::default();
        let mut visible =
            if patterns.is_empty() { Vec::new() } else { self.cluster.topic_names()? };
        visible.retain(|name| {
            !name.starts_with("__")
                && *name != self.cluster.state_topic()
                && self.dead_letters.as_ref().is_none_or(|own| own.name() != name)
        });
        for pattern in patterns.iter().flat_map(|pattern| Regex::new(pattern)) {
            let before = names.len();
            names.extend(visible.iter().filter(|name| pattern.is_match(name)).cloned());
            if names.len() == before {
                topics.problems.push(format!("no topic matches `{pattern}`"));
            }
        }
        for (name, topic) in self.cluster.describe(names)? {
            let is_gone = self.is_gone(&name, topic == Err(Code::UnknownTopicOrPartition));
            match topic {
                _ if is_gone => {}
                Ok(topic) if topic.may_read => _ = topics.found.insert(name, topic),
                Ok(_) | Err(Code::TopicAuthorizationFailed) => {
                    topics.any_denied = true;
                    topics.problems.push(format!("an ACL denies reading the topic `{name}`"));
                }
                Err(Code::UnknownTopicOrPartition) => {
                    topics.problems.push(format!("the topic `{name}` does not exist"))
                }
                Err(code) => {
                    return Err(Problem::passing(format!(
                        "cannot describe the topic `{name}`: {code}"
                    )));
                }
            }
        }
        Ok(topics)
    }

    /// Finds the topics, and does what must be done once before joining the group.
    fn look(&self, consumer: &Weak<Consumer>, job: &str) -> Result<Topics, Problem> {
        self.runs.iter().try_for_each(|topic| topic.prepare(false))?;
        let topics = self.find_topics()?;
        if topics.found.is_empty() {
            self.runs.iter().for_each(|topic| topic.doubt());
        }
        self.memory.lock().has_reached_cluster = true;
        for (name, topic) in &topics.found {
            let mut memory = self.memory.lock();
            memory.topic_ids.entry(name.clone()).or_insert(topic.id);
            memory.first_partitions.entry(name.clone()).or_insert(topic.partitions);
        }
        if let Some(bounds) = self.bounds() {
            self.memory.lock().goal = Some(Arc::new(bounds.goal(&topics)));
        } else if !self.memory.lock().has_started {
            let consumer = upgrade(consumer)?;
            self.seed(&consumer, &topics, job)?;
            let goal = self
                .has_goal()
                .then(|| consumer.offsets(&topics.origins(), Edge::End))
                .transpose()?;
            let mut memory = self.memory.lock();
            // A topic that is created later is new; one that is only hidden may be old.
            memory.has_started = !(topics.found.is_empty() && topics.any_denied);
            memory.goal = goal.map(Arc::new);
        }
        Ok(topics)
    }

    fn has_reached_goal(
        &self,
        consumer: &Weak<Consumer>,
        topics: &Topics,
    ) -> Result<bool, Problem> {
        let Some(goal) = self.memory.lock().goal.clone() else { return Ok(false) };
        let consumer = upgrade(consumer)?;
        for origins in Vec::from_iter(goal.keys().cloned()).chunks(GOALS_AT_ONCE) {
            let commits = consumer.committed(origins)?;
            let is_reached = |origin: &Origin| {
                let (commit, topic) = (commits.get(origin), topics.found.get(&origin.topic));
                commit.zip(topic).is_some_and(|(it, topic)| {
                    it.offset >= goal[origin] && !is_recreated(stored(it).topic_id, topic.id)
                })
            };
            if !origins.iter().all(is_reached) {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

/// Keeps the session and the journal informed. Resolves if the job is drained.
pub(super) async fn run(
    feed: &Arc<Feed>,
    intake: &Intake,
    consumer: Weak<Consumer>,
    events: &Sender<Event>,
) {
    let journal = intake.journal();
    let mut fine_until = Instant::now();
    loop {
        let (this, weak, job) = (feed.clone(), consumer.clone(), journal.job().to_owned());
        let topics = match blocking(move || this.look(&weak, &job)).await {
            Ok(topics) => Arc::new(topics),
            Err(problem) => {
                let is_lasting = !feed.memory.lock().has_reached_cluster
                    || Instant::now() >= fine_until + OUTAGE_PATIENCE;
                journal.note(
                    "cluster",
                    Some(if is_lasting { problem.at_least_lasting() } else { problem }),
                );
                tokio::time::sleep(TROUBLE_INTERVAL).await;
                continue;
            }
        };
        fine_until = Instant::now() + INTERVAL;
        journal.note("cluster", None);
        journal.note("topics", topics.problem().err());
        intake.set_all_partitions(topics.found.values().map(|it| it.partitions as usize).sum());
        let watches_goal = feed.has_goal() && topics.problem().is_ok();
        if watches_goal && is_drained(feed, &consumer, &topics).await {
            return;
        } else if watches_goal || !feed.gives_up() {
            _ = events.send(Event::Topics(topics.found.clone()));
        }
        if let Some(topic) = feed.dead_letters.clone().filter(|_| !topics.found.is_empty()) {
            journal.note("dead letters", blocking(move || topic.prepare(false)).await.err());
        }

        let pause =
            tokio::time::sleep(if topics.problem().is_ok() { INTERVAL } else { TROUBLE_INTERVAL });
        let drained = async {
            while !is_drained(feed, &consumer, &topics).await {
                _ = tokio::time::timeout(GOAL_INTERVAL, feed.committed.notified()).await;
            }
        };
        tokio::select! {
            () = pause => {}
            () = drained, if watches_goal => return,
        }
    }
}

/// What keeps this from being answered is reported by the survey or the session.
async fn is_drained(feed: &Arc<Feed>, consumer: &Weak<Consumer>, topics: &Arc<Topics>) -> bool {
    let (feed, consumer, topics) = (feed.clone(), consumer.clone(), topics.clone());
    blocking(move || feed.has_reached_goal(&consumer, &topics)).await == Ok(true)
}
