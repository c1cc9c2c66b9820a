//! Which topics are read, and from where.

use kollector::{Job, KafkaSource, Start};
use rdkafka::admin::{AdminOptions, NewPartitions};
use rdkafka::producer::BaseRecord;

use crate::support::*;

fn from(topic: &Topic, id: &str, start: Start, seen: &Seen) -> Job {
    let mut source = KafkaSource::new([&topic.name]);
    source.start = start;
    Job::new(id).source(source).handler(seen.handler())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_new_group_starts_at_a_time_or_at_another_groups_commits() {
    let topic = Topic::new(2).await;
    for (partition, time) in [(0, 1000), (0, 2000), (0, 3000), (1, 1000)] {
        topic
            .writer
            .send(
                BaseRecord::<(), _>::to(&topic.name)
                    .partition(partition)
                    .timestamp(time)
                    .payload("v"),
            )
            .unwrap();
    }
    flush(&topic.writer);
    let (timed, copied) = (Seen::default(), Seen::default());
    drain(topic.config(), from(&topic, "job", Start::Time(1500), &timed)).await.unwrap();
    assert_eq!((timed.sorted_offsets(), topic.committed()), (vec![1, 2], vec![3, 1]));

    topic.fill(0..2, 2);
    drain(topic.config(), from(&topic, "heir", Start::Group(topic.group()), &copied))
        .await
        .unwrap();
    assert_eq!(copied.sorted_offsets(), [1, 3]);
    let misspelt =
        drain(topic.config(), from(&topic, "lost", Start::Group("nobody".into()), &copied)).await;
    assert!(misspelt.unwrap_err().to_string().contains("`nobody`, which has no commits"));
}

#[tokio::test(flavor = "multi_thread")]
async fn latest_applies_once_and_skips_nothing_of_a_later_partition() {
    let (topic, seen) = (Topic::new(1).await, Seen::default());
    topic.fill(0..10, 10);
    drain(topic.config(), from(&topic, "job", Start::Latest, &seen)).await.unwrap();
    assert_eq!((seen.len(), topic.committed()), (0, vec![10]));

    admin()
        .create_partitions([&NewPartitions::new(&topic.name, 2)], &AdminOptions::new())
        .await
        .unwrap();
    let writer: Writer = client(&[]).create().unwrap();
    (0..2).for_each(|at| {
        writer.send(BaseRecord::<(), _>::to(&topic.name).partition(at).payload("v")).unwrap()
    });
    flush(&writer);
    drain(topic.config(), from(&topic, "job", Start::Latest, &seen)).await.unwrap();
    assert_eq!(seen.sorted_offsets(), [0, 10]);
}

#[tokio::test(flavor = "multi_thread")]
async fn patterns_and_missing_topics_are_picked_up_but_never_the_jobs_own_dead_letters() {
    let (first, seen) = (Topic::new(1).await, Seen::default());
    let dead = Topic::named(format!("{}.dead", first.group()), 1, &[]).await;
    let missing = format!("late-{}", first.name);
    [&first, &dead].iter().for_each(|topic| topic.fill(0..1, 1));
    let topics = [format!("^{}", first.name), missing.clone()];
    let app = started(first.config(), Job::new("job").topics(topics).handler(seen.handler()));
    eventually("one runs and the other is named", || {
        seen.len() == 1 && says(&app, &format!("`{missing}` does not exist"))
    })
    .await;

    for name in [format!("{}-eu", first.name), missing] {
        Topic::named(name, 1, &[]).await.fill(0..1, 1);
    }
    eventually("the new topics are read", || seen.len() == 3 && status(&app).reasons.is_empty())
        .await;
    assert!(status(&app).streams == 3 && seen.records().iter().all(|it| it.topic() != dead.name));
}
