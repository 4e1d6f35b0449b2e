use std::collections::{BTreeMap, BTreeSet};

use kurier::encoding::{Decode, Long};
use kurier::keys::{SaltPlan, Spreader, SubKey};
use kurier::{Builder, KeyHash, Record, ResizePolicy, Topic};
use kurier_tests::{assert_mentions, logged, millis, wait_until};

use crate::backend;

/// Two records in five are one customer's.
async fn send_skewed(topic: &Topic, records: u32) {
    for n in 0..records {
        let key = if n % 5 < 2 {
            "cust-big".to_owned()
        } else {
            format!("cust-{n}")
        };
        topic.send(Record::new("x").key(&key)).await.unwrap();
    }
}

#[test]
fn the_sketch_names_the_hot_key_and_its_partition() {
    let test = backend().topic(12);
    let home = KeyHash::Murmur2.partition(Some(b"cust-big"), 12).unwrap();
    let check = async |topic: &Topic| {
        send_skewed(topic, 100_000).await;
        topic
            .send(Record::new("keyless"))
            .await
            .unwrap()
            .await
            .unwrap();
        let load = topic.key_load().unwrap();
        let [hot] = load.hot_keys() else {
            panic!("{load:?}")
        };
        assert_eq!((hot.key(), hot.partition()), (&b"cust-big"[..], home));
        assert!(
            (0.35..0.45).contains(&hot.share()) && (4.8..6.0).contains(&load.skew()),
            "{load:?}"
        );
        assert_eq!(load.partition_shares().len(), 12);
        assert!(!format!("{load:?}").contains("cust"));
    };
    let log = logged(&test, |b| b.track_hot_keys(true), check);
    assert_eq!(log.matches("far more than its share").count(), 1);
    assert!(!log.contains("cust-"));
    assert!(test.producer(|b| b).1.key_load().is_none());
}

#[test]
fn the_warning_names_the_key_only_on_request_and_an_even_load_brings_none() {
    let test = backend().topic(12);
    let allowed = |b: Builder| b.set("hot.keys.enable", "true").set("hot.keys.log", "true");
    assert_mentions(
        logged(&test, allowed, async |t| send_skewed(t, 2000).await),
        &["cust-big"],
    );
    let even = async |topic: &Topic| {
        for n in 0..20_000 {
            topic
                .send(Record::new("x").key(&Long::new(n)))
                .await
                .unwrap();
        }
    };
    assert!(!logged(&test, allowed, even).contains("WARN"));
}

#[test]
fn each_policy_warns_once_of_a_new_count() {
    for (policy, warning) in [
        (ResizePolicy::Follow, "keys have moved"),
        (ResizePolicy::Hold, "keep to the held"),
        (ResizePolicy::Refuse, "are refused"),
    ] {
        let test = backend().topic(6);
        let grow = async |topic: &Topic| {
            topic.send(Record::new("x")).await.unwrap().await.unwrap();
            test.mock().grow_topic(&test.name, 12).unwrap();
            topic.adopt_partition_count(12).await.unwrap();
        };
        assert_eq!(
            logged(&test, |b| b.on_resize(policy), grow)
                .matches(warning)
                .count(),
            1
        );
    }
}

#[test]
fn a_held_count_outlasts_an_idle_topic_and_its_handles() {
    let test = backend().topic(6);
    let (producer, topic) = test.informed_producer(|b| {
        b.on_resize(ResizePolicy::Hold)
            .set("metadata.max.idle.ms", "300")
    });
    wait_until("the topic is forgotten", || {
        topic.partition_count().is_none()
    });
    drop(topic);
    test.mock().grow_topic(&test.name, 12).unwrap();
    // Unused topics are swept when another one goes idle.
    drop(producer.topic("other"));
    std::thread::sleep(millis(700));
    let receipt = producer
        .topic(&test.name)
        .unwrap()
        .send_blocking(Record::new("x").key("order-1001"));
    assert_eq!(receipt.unwrap().wait().unwrap().partition(), 0);
}

#[test]
fn a_spreader_keeps_the_keys_bytes_and_each_sub_key_in_one_partition() {
    let plan = SaltPlan::builder()
        .hot_key("cust-big", 8)
        .distinct_partitions(KeyHash::Murmur2, 12);
    let plan = plan.build().unwrap();
    let order_id =
        |record: &Record<'_>| Some(Long::decode(record.value_bytes()?).ok()?.java_hash_code());
    for ordered in [true, false] {
        let test = backend().topic(12);
        let spreader = match ordered {
            true => Spreader::new().by_sub_key(&test.name, plan.clone(), order_id),
            false => Spreader::new().unordered(&test.name, plan.clone()),
        };
        let (producer, topic) = test.producer(|b| b.partitioner(spreader));
        let other = producer.topic("other").unwrap();
        let elsewhere = |n| {
            other
                .send_blocking(Record::new(&Long::new(n)).key("cust-big"))
                .unwrap()
        };
        assert!(
            (0..9)
                .map(elsewhere)
                .all(|receipt| receipt.wait().unwrap().partition() == 0)
        );
        for (n, key) in (0..1000).flat_map(|n| [(n, "cust-big"), (n, "order-1001")]) {
            topic
                .send_blocking(Record::new(&Long::new(n % 50)).key(key))
                .unwrap();
        }
        producer.flush_blocking().unwrap();
        let (log, mut places) = (test.read(), BTreeMap::<_, BTreeSet<_>>::new());
        for message in &log {
            match message.key().unwrap() {
                b"cust-big" => {
                    _ = places
                        .entry(message.value())
                        .or_default()
                        .insert(message.partition())
                }
                other => assert_eq!((other, message.partition()), (&b"order-1001"[..], 6)),
            }
        }
        assert_eq!(places.values().flatten().collect::<BTreeSet<_>>().len(), 8);
        assert_eq!(
            places.values().all(|partitions| partitions.len() == 1),
            ordered
        );
    }
}
