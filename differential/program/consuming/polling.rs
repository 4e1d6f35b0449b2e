use std::collections::BTreeSet;
use std::thread;

use futures::executor::block_on;
use futures::{FutureExt, StreamExt};
use rdkafka::consumer::{CommitMode, Consumer, StreamConsumer};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseRecord, Producer};
use rdkafka::util::Timeout;
use rdkafka::{Message, Offset};

use super::support::*;

pub fn early_returns() {
    let topic = filled(1, 1);
    let member = consumer(&new_name(), &[]);
    see("C08 a new consumer", member.poll(millis(0)).is_none());
    let (nothing, took) = timed(|| member.poll(millis(300)).is_none());
    see("C08 the whole timeout", (nothing, took >= millis(290)));
    member.subscribe(&[&topic]).unwrap();
    let (nothing, took) = timed(|| member.poll(PATIENCE).is_none());
    see(
        "C08 after a rebalance",
        (nothing, took < PATIENCE / 2, member.context().take()),
    );

    let patient = subscriber(&new_name(), &topic, &[]);
    see(
        "C08 with no timeout",
        patient
            .poll(Timeout::Never)
            .map(|item| item.map(|message| message.offset())),
    );
    append(&topic, 0..1, 1);
    see(
        "C08 iter",
        patient
            .iter()
            .next()
            .map(|item| item.map(|message| message.offset())),
    );
}

pub fn ends() {
    let topic = topic(1, &[]);
    let member = assigned(&topic, Offset::Beginning, &[EOF, NO_AUTO_COMMIT]);
    see("C12 from an assign", position(&member));
    see(
        "C11 an empty partition",
        (take(&member, 1), take_for(&member, 300)),
    );
    append(&topic, 0..1, 1);
    see("C11 a new end", (take(&member, 2), take_for(&member, 300)));
    see("C12 after a record", position(&member));

    let (producer, _) = base(&[("transactional.id", &new_name())]);
    producer.init_transactions(PATIENCE).unwrap();
    producer.begin_transaction().unwrap();
    assert_eq!(send(&producer, record(&topic, "open")), None);
    producer.flush(PATIENCE).unwrap();
    let late = assigned(&topic, Offset::Beginning, &[EOF]);
    see("C11 an open transaction", take(&late, 2));
    let reckless = assigned(
        &topic,
        Offset::Beginning,
        &[EOF, ("isolation.level", "read_uncommitted")],
    );
    see("C11 read_uncommitted", take(&reckless, 3));
    producer.commit_transaction(PATIENCE).unwrap();
    see("C11 its commit", take(&member, 2));
    member.commit_consumer_state(CommitMode::Sync).unwrap();
    see(
        "C12 past a marker",
        (
            position(&member),
            offsets(&member.committed(PATIENCE).unwrap()),
        ),
    );

    let quiet = assigned(&topic, Offset::Beginning, &[]);
    see(
        "C11 off by default",
        (take(&quiet, 2), take_for(&quiet, 300)),
    );
}

pub fn messages() {
    let topic = topic(1, &[]);
    let (producer, _) = base(&[("compression.type", "zstd")]);
    let headers = OwnedHeaders::new()
        .insert(Header {
            key: "a",
            value: Some("1"),
        })
        .insert(Header {
            key: "a",
            value: None::<&str>,
        });
    send(
        &producer,
        record(&topic, "abc")
            .key("k")
            .headers(headers)
            .timestamp(77),
    );
    send(&producer, record(&topic, "").key(""));
    send(&producer, BaseRecord::with_opaque_to(&topic, 0));
    producer.flush(PATIENCE).unwrap();

    let member = assigned(&topic, Offset::Beginning, &[]);
    let mut held = [(); 3].map(|()| next(&member).unwrap());
    take_for(&member, 100);
    let read = || held.each_ref().map(contents);
    see(
        "C24 held across polls and threads",
        thread::scope(|scope| scope.spawn(read).join().unwrap()),
    );
    let first = &mut held[0];
    let lengths = (first.key_len(), first.payload_len());
    see(
        "C24 the other fields",
        (first.topic() == topic, first.timestamp(), lengths),
    );
    // SAFETY: nothing else refers to the payload.
    unsafe { first.payload_mut() }.unwrap()[0] = b'A';
    see(
        "C24 changed in place",
        (first.payload_view::<str>(), contents(&first.detach())),
    );
}

pub fn streams() {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .build()
        .unwrap();
    runtime.block_on(async {
        let (group, topic) = (new_name(), topic(1, &[]));
        let config = consumer_config(&group, &[NO_AUTO_COMMIT]);
        let consumer: StreamConsumer = config.create().unwrap();
        consumer.subscribe(&[&topic]).unwrap();
        for _ in 0..20 {
            assert!(
                tokio::time::timeout(millis(10), consumer.recv())
                    .await
                    .is_err()
            );
        }
        append(&topic, 0..1, 20);
        let mut raced = Vec::new();
        assert!(eventually(|| {
            drop(consumer.recv());
            raced.extend(
                consumer
                    .stream()
                    .next()
                    .now_or_never()
                    .flatten()
                    .map(|item| item.unwrap().offset()),
            );
            raced.len() == 10
        }));
        consumer.commit_consumer_state(CommitMode::Sync).unwrap();
        see(
            "C15 cancelled calls take nothing",
            (raced, committed(&group, &topic)),
        );

        let take_ten = || {
            block_on(
                consumer
                    .stream()
                    .take(10)
                    .map(|item| item.unwrap().offset())
                    .collect::<Vec<_>>(),
            )
        };
        let shared: BTreeSet<_> = thread::scope(|scope| {
            let streams = [scope.spawn(take_ten), scope.spawn(take_ten)];
            append(&topic, 0..1, 10);
            streams
                .into_iter()
                .flat_map(|stream| stream.join().unwrap())
                .collect()
        });
        see("C15 two streams share the records", shared);
    });
}

pub fn statistics() {
    let topic = filled(1, 10);
    let settings = [
        NO_AUTO_COMMIT,
        NO_AUTO_STORE,
        ("statistics.interval.ms", "50"),
    ];
    let member = subscriber(&new_name(), &topic, &settings);
    let fresh = || {
        take_for(&member, 400);
        member.context().statistics.lock().unwrap().take().unwrap()
    };
    take(&member, 10);
    let before = fresh();
    let partition = &before.topics[&topic].partitions[&0];
    see(
        "C25 lags that are unknown",
        (partition.consumer_lag, partition.consumer_lag_stored),
    );
    see(
        "C25 offsets that are unknown",
        (partition.stored_offset, partition.committed_offset),
    );

    member
        .commit(&list(&topic, &[(0, Offset::Offset(3))]), CommitMode::Sync)
        .unwrap();
    member.store_offset(&topic, 0, 5).unwrap();
    let after = fresh();
    let partition = &after.topics[&topic].partitions[&0];
    see(
        "C25 lags",
        (partition.consumer_lag, partition.consumer_lag_stored),
    );
    see(
        "C25 the log",
        (
            partition.lo_offset,
            partition.hi_offset,
            partition.ls_offset,
        ),
    );
    let own = (
        partition.next_offset,
        partition.app_offset,
        partition.stored_offset,
        partition.committed_offset,
    );
    see("C25 the consumer's offsets", own);
    let queue = (
        partition.fetchq_cnt,
        partition.fetchq_size,
        after.replyq < 10,
    );
    see("C25 the queues", queue);
    see(
        "C25 the partition",
        (
            partition.desired,
            &partition.fetch_state,
            partition.leader,
            partition.rxmsgs,
        ),
    );
    see("C25 the client", (&after.client_type, after.rxmsgs));
    let group = after.cgrp.unwrap();
    see(
        "C25 the group",
        (
            group.state,
            group.join_state,
            group.assignment_size,
            group.rebalance_cnt,
        ),
    );
}
