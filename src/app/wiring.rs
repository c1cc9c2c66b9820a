//! A job's ties to its source, to the fleet and to its destination.

use std::sync::Arc;

use super::{Config, Job};
use crate::fleet::Fleet;
use crate::handler::{Output, Setup};
use crate::kafka::{Cluster, DeadLetterTopic, TopicWriter};
use crate::model::{Destination, Problem};
use crate::shape::Shape;
use crate::source::{Feed, Puller, Reach};

pub(crate) struct Wiring {
    pub feed: Option<Arc<Feed>>,
    pub puller: Option<Arc<Puller>>,
    /// Unless it is needed only if an operator skips a record.
    pub dead_letters: Option<Arc<DeadLetterTopic>>,
    pub destination: Option<Arc<dyn Destination>>,
    pub shape: Result<Option<Arc<Shape>>, Problem>,
}

impl Wiring {
    pub fn of(job: &Job, config: &Config, fleet: &Arc<Fleet>) -> Self {
        let cluster = &fleet.topic.cluster;
        let dead_letters =
            job.dead_letter_topic_in(&config.app).filter(|_| job.expects_dead_letters());
        let dead_letters =
            dead_letters.map(|name| DeadLetterTopic::new(cluster, job.family(), &name));
        let output =
            job.output.as_ref().map(|topic| Output::Topic(TopicWriter::new(cluster, topic)));
        let shape =
            job.shape(config).map_err(|(problem, _)| Problem::fatal(format!("it {problem}")));
        let columns = shape.iter().flatten().find_map(|shape| shape.columns());
        let setup = Setup { job: job.id(), policy: &job.policy, cluster, output, columns };
        let puller = |source| Puller::new(fleet, job.id(), source, job.policy.rate, job.takes_runs);
        Self {
            feed: Self::feed(job, config, cluster, dead_letters.clone()),
            puller: job.pull.clone().map(puller),
            dead_letters,
            shape,
            destination: job.handler.as_ref().map(|handler| handler.destination(&setup)),
        }
    }

    pub(super) fn feed(
        job: &Job,
        config: &Config,
        cluster: &Arc<Cluster>,
        dead_letters: Option<Arc<DeadLetterTopic>>,
    ) -> Option<Arc<Feed>> {
        let (source, drain_timeout) =
            (job.kafka_source(&config.app)?, config.scheduler.drain_timeout);
        let reach = match &job.errand {
            Some((_, bounds)) => Reach::Within(bounds.clone()),
            None if job.until_drained => Reach::Drained,
            None => Reach::Endless,
        };
        Some(Feed::new(cluster, job.id(), source, dead_letters, reach, drain_timeout))
    }
}
