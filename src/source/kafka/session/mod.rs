//! The life of one consumer, on its thread. It never blocks on the queue, and never stops polling.

mod commits;
mod leaving;
mod opening;
mod pump;
mod steering;
mod turns;
mod watch;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use commits::Commits;
use crossbeam_channel::{Receiver, Select, Sender};
use pump::Backpressure;
use tokio::runtime::Handle;
use tokio::task::JoinSet;
use watch::Watch;

use super::Feed;
use super::open::Opening;
use super::partition::{Partition, Reader};
use super::survey::is_recreated;
use crate::kafka::{Code, Consumer, GroupEvent, Topic};
use crate::model::Problem;
use crate::queue::{Amount, Intake, Key, Phase, Signal};
use crate::record::{Offset, Origin};

const LONGEST_SLEEP: Duration = Duration::from_secs(1);
/// Joining normally takes far less, so this much deserves a reason.
const JOIN_PATIENCE: Duration = Duration::from_secs(5);

pub(super) enum Event {
    Group(GroupEvent),
    Queue(Signal),
    Topics(BTreeMap<String, Topic>),
    Opened(Origin, u64, Result<Opening, Problem>),
    Drained(Origin, Key, Result<(), Problem>),
    /// Of a partition that has reached its goal.
    Flushed(Key, Result<(), Problem>),
    /// The ends of the partitions that are being fetched.
    Looked(Result<BTreeMap<Origin, Offset>, Problem>),
    Stop(Instant),
}

pub(super) enum End {
    /// The consumer cannot go on, but a new one can.
    Restart,
    Finished,
    Failed(Problem),
}

pub(super) struct Session {
    feed: Arc<Feed>,
    intake: Arc<Intake>,
    consumer: Arc<Consumer>,
    runtime: Handle,
    tasks: JoinSet<()>,
    events: Sender<Event>,
    inbox: Receiver<Event>,
    subscribed: BTreeSet<String>,
    /// As this client knew them; the feed remembers those of earlier ones.
    first_topic_ids: BTreeMap<String, u128>,
    /// Since when the group has left the first subscription unanswered.
    joining_since: Option<Instant>,
    /// Until when an end waits for the group's answer. A client that closes while it joins never
    /// leaves, and its partitions then wait for its session to time out.
    join_awaited_until: Option<Instant>,
    partitions: BTreeMap<Origin, Partition>,
    openings: u64,
    /// The partitions that the group waits for, and their drain's deadline.
    revoking: Option<(Vec<Origin>, Instant)>,
    ending: Option<(End, Instant)>,
    commits: Commits,
    backpressure: Backpressure,
    unwoken: steering::Unwoken,
    watch: Watch,
    /// The job's part of the queue, as of the last chores.
    share: Amount,
    /// How many jobs there were then.
    jobs: usize,
    last_delivery: Instant,
    chores_at: Instant,
    /// Whether the chores are put off until something happens.
    is_dozing: bool,
}

impl Session {
    pub fn new(
        feed: Arc<Feed>,
        intake: Arc<Intake>,
        consumer: Arc<Consumer>,
        events: Sender<Event>,
        inbox: Receiver<Event>,
    ) -> Self {
        let now = Instant::now();
        Self {
            share: Amount::default(),
            jobs: 1,
            last_delivery: now,
            feed,
            intake,
            consumer,
            runtime: Handle::current(),
            tasks: JoinSet::new(),
            events,
            inbox,
            subscribed: BTreeSet::new(),
            first_topic_ids: BTreeMap::new(),
            joining_since: None,
            join_awaited_until: None,
            partitions: BTreeMap::new(),
            openings: 0,
            revoking: None,
            ending: None,
            commits: Commits::new(now),
            backpressure: Backpressure::default(),
            unwoken: Arc::default(),
            watch: Watch::new(now),
            chores_at: now,
            is_dozing: false,
        }
    }

    /// Returns the consumer too, since closing it may block.
    pub fn run(mut self) -> (End, Arc<Consumer>) {
        let mut woken_by = None;
        loop {
            let now = Instant::now();
            self.listen(woken_by.take(), now);
            if now >= self.chores_at {
                self.chores_at = now + LONGEST_SLEEP;
                self.do_chores(now);
                if let Some(end) = self.try_end(now) {
                    return (end, self.consumer);
                }
                self.is_dozing = self.is_settled();
                if self.is_dozing {
                    self.chores_at = now + self.consumer.longest_pause;
                }
            }
            if !self.pump(now) {
                woken_by = self.next_event();
            }
        }
    }

    /// Handles `first`, and all that has happened since.
    fn listen(&mut self, mut first: Option<Event>, now: Instant) {
        // Polling, even for nothing, is what keeps the membership.
        if (now >= self.chores_at || self.consumer.has_callbacks()) && !self.consumer.serve() {
            self.restart(now);
        }
        while let Some(event) = first.take().or_else(|| self.inbox.try_recv().ok()) {
            self.handle(event, now);
        }
    }

    /// Whether all that Kafka has delivered is committed, and nothing else is under way.
    fn is_settled(&mut self) -> bool {
        let is_settled =
            |partition: &mut Partition| partition.reader().is_some_and(|it| it.is_settled());
        !self.feed.has_goal()
            && self.deadline().is_none()
            && self.joining_since.is_none()
            && !self.subscribed.is_empty()
            && self.partitions.values_mut().all(is_settled)
    }

    /// `recv_deadline` would first yield the core, which on a busy machine costs milliseconds.
    fn next_event(&self) -> Option<Event> {
        let mut select = Select::new();
        select.recv(&self.inbox);
        select.select_deadline(self.chores_at).ok()?.recv(&self.inbox).ok()
    }

    fn wake_at(&mut self, time: Instant) {
        self.chores_at = self.chores_at.min(time);
    }

    fn note(&self, subject: &str, problem: Option<Problem>) {
        self.intake.journal().note(subject, problem);
    }

    fn readers(&mut self) -> impl Iterator<Item = (&Origin, &mut Reader)> {
        self.partitions
            .iter_mut()
            .filter_map(|(origin, partition)| Some((origin, partition.reader()?)))
    }

    fn reader_of(&mut self, origin: &Origin) -> Option<&mut Reader> {
        self.partitions.get_mut(origin)?.reader()
    }

    fn reader(&mut self, origin: &Origin, claim: Key) -> Option<&mut Reader> {
        self.reader_of(origin).filter(|reader| reader.claim.key() == claim)
    }

    /// Runs `task` on the runtime, and handles what it returns as an event.
    fn spawn(&mut self, task: impl Future<Output = Event> + Send + 'static) {
        let events = self.events.clone();
        self.tasks.spawn_on(async move { _ = events.send(task.await) }, &self.runtime);
    }

    fn handle(&mut self, event: Event, now: Instant) {
        match event {
            Event::Group(GroupEvent::Wake) => return,
            Event::Queue(Signal::Room) if !self.backpressure.any_paused => return,
            Event::Queue(Signal::Room | Signal::Hold) => {}
            Event::Group(GroupEvent::Assign(origins)) => self.assign(origins, now),
            Event::Group(GroupEvent::Revoke(origins)) => self.revoke(origins, now),
            Event::Group(GroupEvent::Committed(results)) => self.commit_ended(results, now),
            Event::Group(GroupEvent::Recreated) => self.restart_after_loss(now),
            Event::Group(GroupEvent::Unanswered) => self.watch.unanswered_at = Some(now),
            Event::Group(GroupEvent::Error(code, reason)) => self.group_failed(code, &reason),
            Event::Queue(Signal::Lost(claim, problem)) | Event::Flushed(claim, Err(problem)) => {
                self.lose(claim, problem, now)
            }
            Event::Topics(topics) => self.follow(topics, now),
            Event::Opened(origin, number, opening) => self.opened(origin, number, opening, now),
            Event::Drained(origin, claim, flushed) => self.drained(&origin, claim, flushed, now),
            Event::Flushed(_, Ok(())) => self.commits.hurry(now),
            Event::Looked(ends) => return self.looked(ends, now),
            Event::Stop(deadline) => self.end(End::Finished, deadline, Phase::Draining),
        }
        self.wake_at(now);
    }

    fn do_chores(&mut self, now: Instant) {
        while self.tasks.try_join_next().is_some() {}
        (self.share, self.jobs) = (self.intake.share(), self.intake.jobs());
        let problems = self.intake.problems();
        if let Some(problem) = problems.into_iter().find(|it| it.ends_job(self.feed.gives_up())) {
            self.end(End::Failed(problem), now + self.feed.drain_timeout, Phase::Draining);
        }
        if self.joining_since.take_if(|since| now >= *since + JOIN_PATIENCE).is_some() {
            let why = "a copy that died keeps its own until its session times out";
            let waiting =
                format!("the group `{}` has given this copy no partitions; {why}", self.feed.group);
            self.note("joining", Some(Problem::passing(waiting)));
        }
        self.open_due(now);
        self.take_turns(now);
        if self.intake.is_held() {
            self.let_go(now)
        } else {
            self.steer(now)
        }
        self.mind_rebalances(now);
        self.flush_at_goals(now);
        self.hurry_leavers(now);
        self.commit_if_due(now);
        self.try_hand_over(now);
    }

    fn group_failed(&self, code: Code, reason: &str) {
        let problem = match code {
            // The survey names these.
            Code::UnknownTopicOrPartition | Code::TopicAuthorizationFailed => return,
            Code::GroupAuthorizationFailed => self.consumer.problem(code),
            Code::InconsistentGroupProtocol
            | Code::InvalidSessionTimeout
            | Code::UnsupportedVersion
            | Code::UnsupportedAssignor
            | Code::GroupMaxSizeReached
            | Code::InvalidGroupId
            | Code::Fatal => {
                Problem::lasting(format!("cannot join the group `{}`: {reason}", self.feed.group))
            }
            _ => return tracing::warn!(job = self.intake.journal().job(), "{reason}"),
        };
        self.note("group", Some(problem));
    }

    /// A client that has known a topic's forerunner may never find some of its leaders.
    fn restart_if_recreated(&mut self, topic: &str, id: u128, now: Instant) {
        if is_recreated(*self.first_topic_ids.entry(topic.to_owned()).or_insert(id), id) {
            self.restart_after_loss(now);
        }
    }

    fn follow(&mut self, topics: BTreeMap<String, Topic>, now: Instant) {
        topics.iter().for_each(|(name, topic)| self.restart_if_recreated(name, topic.id, now));
        self.look(&topics, now);
        if self.ending.is_none() && topics.keys().any(|name| !self.subscribed.contains(name)) {
            let names: BTreeSet<String> = topics.into_keys().collect();
            let subscribed = self.consumer.subscribe(names.iter().map(String::as_str));
            if subscribed.is_ok() {
                self.joining_since = self.subscribed.is_empty().then_some(now);
                self.join_awaited_until = self.joining_since.map(|since| since + LONGEST_SLEEP);
                self.subscribed = names;
            }
            self.note("subscription", subscribed.err());
        }
    }
}
