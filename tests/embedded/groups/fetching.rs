//! Fetch sessions, replicas, fairness, memory, and replies that a seek has overtaken.

use std::collections::BTreeSet;

use kurier::{Compression, ErrorCode, ErrorKind, NoticeKind, Position, Record};
use kurier_mock::{Fault, MockCluster, RequestKind};
use kurier_protocol::messages::FetchRequest;
use kurier_tests::{Backend, Fixture, Proxy, await_partitions, millis, offsets, take, wait_until};

use super::wire::Requests;
use super::{await_end, member, stored};
use crate::backend;

fn on_one_broker(partitions: u32) -> Fixture {
    Backend::on(MockCluster::start(1).unwrap()).topic(partitions)
}

fn listed_partitions(fetch: &FetchRequest) -> Vec<i32> {
    let partitions = fetch.topics.iter().flat_map(|topic| &topic.partitions);
    partitions.map(|each| each.partition).collect()
}

#[test]
fn a_session_lists_only_what_has_changed_and_is_opened_again_when_the_broker_forgets_it() {
    let test = on_one_broker(20);
    let proxy = Proxy::start();
    let requests = Requests::through(&proxy);
    let fetches = || requests.of_kind::<FetchRequest>();
    let consumer = member(&test).resolver(proxy.resolver()).build().unwrap();
    await_partitions(&consumer, 20);
    await_end(&consumer, 0);
    let await_idle_fetch = || {
        let before = fetches().len();
        let is_idle = |fetch: &FetchRequest| fetch.session_epoch > 0 && fetch.topics.is_empty();
        wait_until("a Fetch lists nothing", || {
            fetches()[before..].iter().any(is_idle)
        });
    };
    await_idle_fetch();

    let settled = fetches().len();
    test.write_to_each(1, 1);
    take(&consumer, 1)[0].done();
    await_idle_fetch();
    let listed = BTreeSet::from_iter(fetches()[settled..].iter().flat_map(listed_partitions));
    assert_eq!(listed, [0].into());

    let session = fetches().pop().unwrap().session_id;
    test.mock().model().restart(1);
    test.write_to_each(20, 1);
    let partitions = BTreeSet::from_iter(take(&consumer, 20).iter().map(|each| each.partition()));
    assert_eq!(partitions.len(), 20);
    await_idle_fetch();
    assert_ne!(fetches().pop().unwrap().session_id, session);
    assert_eq!(consumer.metrics().fetch_errors(), 0);
}

#[test]
fn a_partition_that_is_given_up_is_taken_out_of_the_session() {
    let test = on_one_broker(1);
    let kept = test.named_topic("kept", 1);
    let proxy = Proxy::start();
    let requests = Requests::through(&proxy);
    let consumer = super::cooperative_member(&test).resolver(proxy.resolver());
    let consumer = consumer
        .subscribe([&test.name, &kept.name])
        .build()
        .unwrap();
    await_partitions(&consumer, 2);
    await_end(&consumer, 0);
    consumer.subscribe([&kept.name]).unwrap();
    wait_until("the session forgets the partition", || {
        let fetches = requests.of_kind::<FetchRequest>();
        fetches
            .iter()
            .any(|fetch| !fetch.forgotten_topics_data.is_empty())
    });
    test.write_to_each(1, 1000);
    kept.write_to_each(1, 1);
    assert_eq!(take(&consumer, 1)[0].topic(), "kept");
    assert!(consumer.metrics().fetched_bytes() < 1000);
}

#[test]
fn a_member_reads_from_the_replica_in_its_rack_and_from_the_leader_once_that_has_stopped() {
    let test = backend().topic(1);
    let mock = test.mock();
    mock.set_rack(1, "far").unwrap();
    mock.set_rack(2, "near").unwrap();
    let consumer = member(&test).set("client.rack", "near").build().unwrap();
    test.write_to_each(1, 2);
    assert_eq!(offsets(&take(&consumer, 2)), [0, 1]);

    let denied = Fault::error(ErrorCode::TOPIC_AUTHORIZATION_FAILED).request(RequestKind::Fetch);
    mock.inject(denied.broker(1).forever());
    test.write_to_each(1, 2);
    assert_eq!(offsets(&take(&consumer, 2)), [2, 3]);

    mock.clear_faults();
    mock.stop_broker(2).unwrap();
    test.write_to_each(1, 2);
    assert_eq!(offsets(&take(&consumer, 2)), [4, 5]);
}

#[test]
fn a_replica_that_cannot_be_connected_to_is_given_up_once_the_leader_no_longer_prefers_it() {
    let test = backend().topic(1);
    let mock = test.mock();
    mock.set_rack(2, "near").unwrap();
    test.write_to_each(1, 1);
    // The leader has yet to notice that its follower is gone.
    mock.stop_broker(2).unwrap();
    mock.model().broker(2).unwrap().is_running = true;
    let consumer = member(&test).set("client.rack", "near").build().unwrap();
    wait_until("the leader has named the replica", || {
        consumer.metrics().fetches() > 0
    });
    mock.model().broker(2).unwrap().is_running = false;
    assert_eq!(offsets(&take(&consumer, 1)), [0]);
}

#[test]
fn a_replica_that_is_behind_the_position_causes_no_reset() {
    let test = backend().topic(1);
    let mock = test.mock();
    mock.set_rack(2, "near").unwrap();
    test.write_to_each(1, 2);
    let behind = Fault::error(ErrorCode::OFFSET_OUT_OF_RANGE).request(RequestKind::Fetch);
    mock.inject(behind.broker(2).times(3));
    let consumer = member(&test).set("client.rack", "near").build().unwrap();
    assert_eq!(offsets(&take(&consumer, 2)), [0, 1]);
    assert_eq!((mock.pending_faults(), consumer.metrics().gaps()), (0, 0));
}

#[test]
fn a_busy_partition_starves_no_quiet_one_even_of_a_record_above_the_fetch_limit() {
    const BACKLOG: usize = 1500;
    for session_slots in [1000, 0] {
        let test = on_one_broker(11);
        let other = test.named_topic("z-other", 10);
        test.mock().model().fetch_session_slots = session_slots;
        let (producer, busy) = test.producer(|builder| builder.set("batch.num.messages", "2"));
        for _ in 0..BACKLOG {
            busy.send_blocking(Record::new(&[0; 500]).partition(0))
                .unwrap();
        }
        producer.flush_blocking().unwrap();
        let consumer = member(&test).subscribe([&test.name, &other.name]);
        let consumer = consumer
            .set("fetch.max.bytes", "2048")
            .buffer_memory(128 << 10);
        let consumer = consumer.build().unwrap();
        await_partitions(&consumer, 21);
        take(&consumer, 1)[0].done();

        for partition in 1..11 {
            busy.send_blocking(Record::new("x").partition(partition))
                .unwrap();
        }
        other.write_to_each(9, 1);
        let large = Record::new(&[0; 10_000]).partition(9);
        producer
            .topic(&other.name)
            .unwrap()
            .send_blocking(large)
            .unwrap();
        producer.flush_blocking().unwrap();
        let mut quiet = 0;
        let mut from_busy = 0;
        while quiet < 20 {
            let message = consumer.recv_blocking().unwrap().unwrap();
            if (message.topic(), message.partition()) == (&test.name, 0) {
                from_busy += 1;
            } else {
                quiet += 1;
            }
            message.done();
            assert!(from_busy < BACKLOG / 4, "{quiet} quiet records came");
        }
    }
}

#[test]
fn one_limit_covers_many_partitions_of_compressed_backlog_and_heartbeats_go_on_while_it_is_full() {
    const PARTITIONS: u32 = 200;
    const RECORDS: usize = 4;
    const VALUE: [u8; 10_000] = [0; 10_000];
    const LIMIT: usize = 1 << 20;
    let test = backend().topic(PARTITIONS);
    let (producer, topic) = test.producer(|builder| builder.compression(Compression::Lz4));
    for partition in 0..PARTITIONS {
        for _ in 0..RECORDS {
            topic
                .send_blocking(Record::new(&VALUE).partition(partition))
                .unwrap();
        }
    }
    producer.flush_blocking().unwrap();
    let consumer = member(&test)
        .buffer_memory(LIMIT)
        .set("fetch.buffer.wait.ms", "300");
    let consumer = consumer.build().unwrap();
    let mut held = Vec::new();
    let error = loop {
        match consumer.recv_blocking() {
            Ok(message) => held.push(message.unwrap()),
            Err(error) => break error,
        }
        assert!(held.len() * VALUE.len() <= LIMIT);
        assert!(consumer.metrics().buffered_bytes() <= LIMIT as u64);
    };
    assert_eq!(error.kind(), ErrorKind::WouldDeadlock);
    let heartbeats = test.mock().requests(RequestKind::Heartbeat) + 3;
    wait_until("heartbeats go on", || {
        test.mock().requests(RequestKind::Heartbeat) >= heartbeats
    });

    let rest = PARTITIONS as usize * RECORDS - held.len();
    for message in held {
        message.done();
    }
    for _ in 0..rest {
        consumer.recv_blocking().unwrap().unwrap().done();
    }
    consumer.commit_blocking().unwrap();
    assert!((0..PARTITIONS).all(|partition| stored(&test, partition) == Some(RECORDS as i64)));
}

#[test]
fn a_fetch_that_was_under_way_at_a_seek_changes_nothing() {
    for is_out_of_range in [false, true] {
        let test = backend().topic(1);
        let mock = test.mock();
        test.write_to_each(1, 10);
        let consumer = member(&test)
            .set("fetch.max.wait.ms", "20000")
            .build()
            .unwrap();
        for message in take(&consumer, 10) {
            message.done();
        }
        {
            // Both faults must strike the same request.
            let mut model = mock.model();
            model.inject(Fault::delay(millis(300)).request(RequestKind::Fetch));
            if is_out_of_range {
                model.inject(
                    Fault::error(ErrorCode::OFFSET_OUT_OF_RANGE).request(RequestKind::Fetch),
                );
            }
        }
        test.write_to_each(1, 5);
        wait_until("the reply is on its way", || mock.pending_faults() == 0);
        consumer.seek(&test.name, 0, Position::Offset(2)).unwrap();

        let messages = take(&consumer, 13);
        assert_eq!(offsets(&messages), Vec::from_iter(2..15));
        messages[0].done();
        consumer.commit_blocking().unwrap();
        assert_eq!(stored(&test, 0), Some(3));
        assert!(
            consumer
                .take_notices()
                .iter()
                .all(|each| each.kind() != NoticeKind::Gap)
        );
    }
}

#[test]
fn an_idle_partition_that_comes_back_after_a_rebalance_still_shows_its_lag() {
    let test = backend().topic(1);
    test.write_to_each(1, 1);
    let consumer = member(&test)
        .set("fetch.max.wait.ms", "20")
        .build()
        .unwrap();
    take(&consumer, 1)[0].done();
    wait_until("the session has the partition's end", || {
        consumer.metrics().fetches() > 2
    });
    consumer.subscribe([&test.name, "absent"]).unwrap();
    wait_until("it is back", || {
        consumer.metrics().partitions_assigned() == 2
    });
    wait_until("its lag is known", || {
        consumer.lag()[0].records() == Some(0)
    });
}
