//! One job's consumer.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer as _};
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::{Offset as Position, TopicPartitionList};

use super::context::{Context, Listener, code_of, origins};
use super::native::{self, Queues};
use super::properties::Role;
use super::{Cluster, Code, GroupEvent, Messages, REQUEST_TIMEOUT};
use crate::model::Problem;
use crate::record::{Offset, Origin};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Commit {
    pub offset: Offset,
    pub metadata: Vec<u8>,
}

/// A place in a partition.
#[derive(Clone, Copy)]
pub(crate) enum Edge {
    Start,
    /// Where the first open transaction starts, if there is one.
    End,
    /// The first record at or after this many milliseconds since the Unix epoch, or else the end.
    Time(i64),
}

/// Dropping it leaves the group, which can block for as long as the coordinator is down.
pub(crate) struct Consumer {
    group: String,
    is_observer: bool,
    /// How long it may go without [`Self::serve`], and safely keep its membership.
    pub longest_pause: Duration,
    /// A request to a leader may stand behind a fetch that waits for records.
    leader_timeout: Duration,
    queues: Queues,
    client: Arc<BaseConsumer<Context>>,
}

fn list_of<'a>(positions: impl IntoIterator<Item = (&'a Origin, Position)>) -> TopicPartitionList {
    let mut list = TopicPartitionList::new();
    for (origin, position) in positions {
        // Only a negative absolute offset is refused, and it would then be left invalid.
        _ = list.add_partition(&origin.topic, origin.partition).set_offset(position);
    }
    list
}

fn all_at<'a>(
    origins: impl IntoIterator<Item = &'a Origin>,
    position: Position,
) -> TopicPartitionList {
    list_of(origins.into_iter().map(|origin| (origin, position)))
}

impl Consumer {
    /// Its prefetch is sized for a job that may queue this many records and bytes. `listener` is
    /// also called on librdkafka's threads, and must not block.
    pub fn new(
        cluster: &Cluster,
        group: &str,
        (records, bytes): (usize, usize),
        fetch_wait: Option<Duration>,
        listener: impl Fn(GroupEvent) + Send + Sync + 'static,
    ) -> Result<Self, Problem> {
        // These count compressed bytes, and a fetch in flight overshoots the prefetch's limit.
        let fetch = (bytes / 32).clamp(128 << 10, 32 << 20);
        let mut own = vec![
            ("group.id", group.to_owned()),
            ("queued.min.messages", (records / 5).clamp(100, 1_000_000).to_string()),
            ("queued.max.messages.kbytes", (bytes / 8 / 1024).clamp(64, 1 << 20).to_string()),
            ("fetch.max.bytes", fetch.to_string()),
            ("max.partition.fetch.bytes", (fetch / 4).to_string()),
        ];
        own.extend(fetch_wait.map(|wait| ("fetch.wait.max.ms", wait.as_millis().to_string())));
        let (shared, listener): (_, Listener) = (&cluster.shared, Arc::new(listener));
        let config = shared.settings.client_config(
            Role::Consumer,
            &format!("kollector.{}", cluster.app()),
            &own,
        );
        let millis =
            |name| config.get(name).and_then(|it| it.parse().ok()).map(Duration::from_millis);
        let poll_limit = millis("max.poll.interval.ms").unwrap_or(Duration::from_secs(300));
        let client = config.create_with_context(Context::new(shared, listener.clone()));
        let client = Arc::new(client.map_err(|error| shared.not_created(&error))?);
        Ok(Self {
            group: group.to_owned(),
            is_observer: false,
            longest_pause: (poll_limit / 3).min(Duration::from_secs(10)),
            leader_timeout: REQUEST_TIMEOUT + millis("fetch.wait.max.ms").unwrap_or_default(),
            queues: Queues::new(Arc::clone(&client), listener),
            client,
        })
    }

    /// One that only asks about a group, and that nobody polls.
    pub fn observer(cluster: &Cluster, group: &str) -> Result<Self, Problem> {
        let mut observer = Self::new(cluster, group, (0, 0), None, drop)?;
        observer.is_observer = true;
        // An OAUTHBEARER token is asked for in a callback.
        observer.serve();
        Ok(observer)
    }

    pub fn problem(&self, code: Code) -> Problem {
        if self.is_observer {
            self.serve();
        }
        // A request about a denied group merely times out; the cause comes as a callback.
        let is_denied = self.client.context().is_group_denied.swap(false, Ordering::Relaxed);
        let (group, code) =
            (&self.group, if is_denied { Code::GroupAuthorizationFailed } else { code });
        match code {
            Code::GroupAuthorizationFailed => {
                Problem::lasting(format!("an ACL denies reading as the group `{group}`"))
            }
            Code::TopicAuthorizationFailed => {
                Problem::lasting(format!("an ACL denies the group `{group}` a topic"))
            }
            Code::OperationTimedOut | Code::BrokerTransportFailure | Code::AllBrokersDown => {
                Problem::passing(self.client.context().shared.unreachable(code))
            }
            code => Problem::passing(format!("a request for the group `{group}` failed: {code}")),
        }
    }

    fn checked<T>(&self, result: KafkaResult<T>) -> Result<T, Problem> {
        result.map_err(|error| self.problem(code_of(error)))
    }

    pub fn subscribe<'a>(&self, topics: impl Iterator<Item = &'a str>) -> Result<(), Problem> {
        self.checked(self.client.subscribe(&topics.collect::<Vec<_>>()))
    }

    /// Runs the callbacks that are due. Returns `false` if the consumer must be replaced.
    pub fn serve(&self) -> bool {
        loop {
            // Records come by the data queue, so one here would be out of order.
            if let Some(Ok(_) | Err(KafkaError::MessageConsumptionFatal(_))) =
                self.client.poll(Duration::ZERO)
            {
                return false;
            }
            if !self.has_callbacks() {
                return true;
            }
        }
    }

    pub fn has_callbacks(&self) -> bool {
        self.queues.has_control_events()
    }

    pub fn take(&self) -> Messages<'_> {
        self.queues.take()
    }

    /// Accepts partitions, paused.
    pub fn assign(&self, origins: &[Origin]) -> Result<(), Problem> {
        let _known: Vec<_> = origins.iter().map(|origin| self.queues.forward(origin)).collect();
        self.pause(origins);
        // Any absolute offset spares a lookup; a seek follows before the first fetch.
        self.checked(self.client.incremental_assign(&all_at(origins, Position::Offset(0))))
    }

    pub fn unassign(&self, origins: &[Origin]) -> Result<(), Problem> {
        self.checked(self.client.incremental_unassign(&all_at(origins, Position::Invalid)))
    }

    /// Whether the partitions may already belong to another member.
    pub fn is_assignment_lost(&self) -> bool {
        self.client.assignment_lost()
    }

    /// Also discards their prefetch. If it fails, the caller discards what arrives.
    pub fn pause(&self, origins: &[Origin]) {
        if !origins.is_empty() {
            _ = self.client.pause(&all_at(origins, Position::Invalid));
        }
    }

    /// Fetches from these offsets on, paused or not before. Returns the partitions for which that
    /// has taken effect; the others are not yet started, and need another try.
    pub fn fetch_from(&self, offsets: &BTreeMap<Origin, Offset>) -> Vec<Origin> {
        let list =
            list_of(offsets.iter().map(|(origin, offset)| (origin, Position::Offset(*offset))));
        let Ok(list) = self.client.seek_partitions(list, REQUEST_TIMEOUT) else {
            return Vec::new();
        };
        let has_moved = list.elements().into_iter().map(|element| element.error().is_ok());
        let moved: Vec<Origin> = origins(&list)
            .into_iter()
            .zip(has_moved)
            .filter_map(|(origin, ok)| ok.then_some(origin))
            .collect();
        if self.client.resume(&all_at(&moved, Position::Invalid)).is_ok() {
            moved
        } else {
            Vec::new()
        }
    }

    pub fn cached_end(&self, origin: &Origin) -> Offset {
        native::cached_end(&self.client, origin)
    }

    fn commit_list(commits: Vec<(Origin, Offset, String)>) -> TopicPartitionList {
        let mut list = TopicPartitionList::new();
        for (origin, offset, metadata) in commits {
            let mut element = list.add_partition(&origin.topic, origin.partition);
            _ = element.set_offset(Position::Offset(offset));
            element.set_metadata(metadata);
        }
        list
    }

    /// [`GroupEvent::Committed`] follows.
    pub fn start_commit(&self, commits: Vec<(Origin, Offset, String)>) -> Result<(), Code> {
        native::commit(&self.queues, &Self::commit_list(commits))
    }

    /// Commits from outside the group, which Kafka allows only while it has no members. It blocks.
    pub fn seed(&self, commits: Vec<(Origin, Offset, String)>) -> Result<(), Problem> {
        match self.client.commit(&Self::commit_list(commits), CommitMode::Sync).map_err(code_of) {
            Err(Code::UnknownMemberId) => {
                Err(Problem::passing(format!("the group `{}` has running members", self.group)))
            }
            ended => ended.map_err(|code| self.problem(code)),
        }
    }

    /// The group's commits for those of `origins` that have one. It blocks.
    pub fn committed(&self, origins: &[Origin]) -> Result<BTreeMap<Origin, Commit>, Problem> {
        if origins.is_empty() {
            return Ok(BTreeMap::new());
        }
        let began = Instant::now();
        let list = loop {
            match self
                .client
                .committed_offsets(all_at(origins, Position::Invalid), REQUEST_TIMEOUT)
                .map_err(code_of)
            {
                // As on a new cluster, whose topic of offsets is being created.
                Err(
                    Code::NotCoordinator
                    | Code::CoordinatorLoadInProgress
                    | Code::CoordinatorNotAvailable,
                ) if began.elapsed() < REQUEST_TIMEOUT => {
                    std::thread::sleep(Duration::from_millis(50))
                }
                answer => break answer.map_err(|code| self.problem(code))?,
            }
        };
        let commit = |((origin, offset), metadata): ((_, Option<_>), &[u8])| {
            Some((origin, Commit { offset: offset?, metadata: metadata.to_vec() }))
        };
        Ok(self
            .offsets_in(&list)?
            .into_iter()
            .zip(native::metadata_of(&list))
            .filter_map(commit)
            .collect())
    }

    /// It blocks.
    pub fn offsets(
        &self,
        origins: &[Origin],
        edge: Edge,
    ) -> Result<BTreeMap<Origin, Offset>, Problem> {
        if origins.is_empty() {
            return Ok(BTreeMap::new());
        }
        // The ends come first, so that nothing written in between is skipped.
        let mut found = match edge {
            Edge::Time(_) => self.offsets(origins, Edge::End)?,
            _ => BTreeMap::new(),
        };
        let time = match edge {
            Edge::Start => Position::Beginning,
            Edge::End => Position::End,
            Edge::Time(millis) => Position::Offset(millis.max(0)),
        };
        let list = self
            .checked(self.client.offsets_for_times(all_at(origins, time), self.leader_timeout))?;
        found.extend(self.offsets_in(&list)?.into_iter().filter_map(|(at, it)| Some((at, it?))));
        if found.len() == origins.len() {
            Ok(found)
        } else {
            Err(self.problem(Code::LeaderNotAvailable))
        }
    }

    fn offsets_in(
        &self,
        list: &TopicPartitionList,
    ) -> Result<Vec<(Origin, Option<Offset>)>, Problem> {
        let elements = list.elements();
        self.checked(elements.iter().try_for_each(|element| element.error()))?;
        let offsets =
            elements.iter().map(|element| element.offset().to_raw().filter(|offset| *offset >= 0));
        Ok(origins(list).into_iter().zip(offsets).collect())
    }
}

impl Drop for Consumer {
    fn drop(&mut self) {
        self.client.context().closing.store(true, Ordering::Relaxed);
    }
}
