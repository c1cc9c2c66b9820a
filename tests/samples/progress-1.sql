CREATE TABLE kollector_progress (
    target text, consumer_group text, topic text, topic_id text, partition integer,
    version smallint NOT NULL, next_offset bigint NOT NULL,
    PRIMARY KEY (target, consumer_group, topic, topic_id, partition)
);
INSERT INTO kollector_progress VALUES ('t', 'GROUP', 'TOPIC', 'TOPIC_ID', 0, 1, 12);
