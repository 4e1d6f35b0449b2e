//! Key design, against a Java service and on a live topic.

use std::collections::HashMap;
use std::fmt::Write;
use std::sync::{Arc, Mutex};

use kurier::encoding::{Encode, Integer, Long, Uuid};
use kurier::keys::{SaltPlan, SubKey};
use kurier::{KeyHash, Message, Processor, Reader, Record};
use kurier_tests::{Fixture, millis, varied_keys};
use serde_json::{Value, json};

use crate::backend;
use crate::programs::{java, kcat, kurier, output};

const COUNTS: [u32; 5] = [1, 6, 12, 13, 1000];

#[derive(Default)]
struct Comparison {
    asked: String,
    ours: Vec<String>,
}

impl Comparison {
    fn add<T: Encode + SubKey + ?Sized>(&mut self, line: String, value: &T) {
        let key = value.encode().unwrap();
        let mut ours = hex::encode(&key);
        for buckets in [7, 8] {
            let plan = SaltPlan::builder()
                .hot_key("", buckets)
                .separator(" ")
                .build()
                .unwrap();
            ours += str::from_utf8(plan.salt_by_sub_key("", value).unwrap()).unwrap();
        }
        for (count, hash) in COUNTS
            .into_iter()
            .flat_map(|n| [(n, KeyHash::Jump), (n, KeyHash::Ketama)])
        {
            write!(ours, " {}", hash.partition(Some(&key), count).unwrap()).unwrap();
        }
        self.asked += &(line + "\n");
        self.ours.push(ours);
    }
}

#[test]
fn encodings_buckets_and_consistent_hashes_agree_with_java() {
    let (mut all, mut random) = (Comparison::default(), fastrand::Rng::with_seed(4));
    // The last one's hash code is the least of Java's integers.
    let chosen = [
        "",
        "order-1001",
        "Zoë",
        "注文-7",
        "🦀\0",
        "polygenelubricants",
    ]
    .map(str::to_owned);
    let made = (0..1000).map(|n| (0..n % 20).map(|_| random.char(..)).collect::<String>());
    for text in chosen.into_iter().chain(made) {
        all.add(format!("string {}", hex::encode(&text)), &text);
    }
    let edges = [
        0,
        1,
        -1,
        1001,
        i32::MIN.into(),
        i32::MAX.into(),
        i64::MIN,
        i64::MAX,
    ];
    for number in edges.into_iter().chain((0..1000).map(|_| random.i64(..))) {
        all.add(
            format!("integer {}", number as i32),
            &Integer::new(number as i32),
        );
        all.add(format!("long {number}"), &Long::new(number));
        let bits = (number as u128).wrapping_mul(0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835);
        all.add(format!("uuid {bits:032x}"), &Uuid::new(bits));
    }
    for bytes in varied_keys().into_iter().take(1000) {
        all.add(format!("bytes {}", hex::encode(&bytes)), &bytes[..]);
    }
    let counts = COUNTS.map(|count| count.to_string());
    let theirs = output(java().arg("Keys.java").args(counts), all.asked.as_bytes());
    let theirs: Vec<_> = str::from_utf8(&theirs).unwrap().lines().collect();
    assert_eq!(theirs.len(), all.ours.len());
    for ((asked, ours), theirs) in all.asked.lines().zip(&all.ours).zip(theirs) {
        assert_eq!(ours, theirs, "{asked}");
    }
}

fn skew(test: &Fixture) -> Value {
    let command = format!(
        "keys skew --json -b {} -t {}",
        test.backend.bootstrap(),
        test.name
    );
    serde_json::from_slice(&output(&mut kurier(&command), &[])).unwrap()
}

const ORDERS: u32 = 10_000;
const EVENTS: u8 = 4;

/// One customer places two orders in five. A value is the order's id and the event's number.
fn send_orders(test: &Fixture, plan: &SaltPlan) {
    let (producer, topic) = test.producer(|b| b);
    for first in (0..ORDERS).step_by(50) {
        for (event, n) in (0..EVENTS).flat_map(|event| (first..first + 50).map(move |n| (event, n)))
        {
            let customer = if n % 5 < 2 {
                "cust-big".to_owned()
            } else {
                format!("cust-{}", n % 2999)
            };
            let order = format!("order-{n}");
            let key = plan.salt_by_sub_key(&customer, &order).unwrap();
            topic
                .send_blocking(Record::new(&format!("{order} {event}")).key(key))
                .unwrap();
        }
    }
    producer.flush_blocking().unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn the_suggested_salting_evens_the_load_and_keeps_each_orders_events_in_order() {
    let plain = backend().topic(12);
    send_orders(&plain, &SaltPlan::builder().build().unwrap());
    let before = skew(&plain);
    let hottest = &before["hot_keys"][0];
    assert_eq!(
        (&hottest["key"], &hottest["share"]),
        (&json!("cust-big"), &json!(0.4))
    );
    assert_eq!(
        before["topic"]["writers"],
        json!([{"hash": "murmur2", "partitions": 12, "share": 1.0}])
    );

    let plan: SaltPlan = before["salting"]["plan"].as_str().unwrap().parse().unwrap();
    let salted = backend().topic(12);
    send_orders(&salted, &plan);
    let after = skew(&salted)["skew"].as_f64().unwrap();
    println!(
        "skew {} before, {} predicted, {after} after",
        before["skew"], before["salting"]["predicted_skew"]
    );
    assert!(after < 1.5);

    let handled = Arc::new(Mutex::new(HashMap::<String, Vec<u8>>::new()));
    let log = handled.clone();
    let handler = move |message: Message, _| {
        let (log, plan) = (log.clone(), plan.clone());
        async move {
            for _ in 0..fastrand::u8(..4) {
                tokio::task::yield_now().await;
            }
            if fastrand::u8(..10) == 0 {
                return Err("at random");
            }
            let value = str::from_utf8(message.value().unwrap()).unwrap();
            let (order, event) = value.split_once(' ').unwrap();
            let customer = plan.unsalt(message.key().unwrap()).escape_ascii();
            log.lock()
                .unwrap()
                .entry(format!("{customer} {order}"))
                .or_default()
                .push(event.parse().unwrap());
            Ok(())
        }
    };
    let reader = Reader::builder(&salted.client, &salted.name)
        .stop_at_end(true)
        .open();
    let processor = Processor::new(reader, handler).retry_backoff(millis(1), millis(10));
    processor.max_attempts(20).run().await.unwrap();
    let handled = handled.lock().unwrap();
    assert_eq!(handled.len(), ORDERS as usize);
    assert!(
        handled
            .values()
            .all(|events| events.iter().copied().eq(0..EVENTS))
    );
    assert_eq!(
        handled
            .keys()
            .filter(|order| order.starts_with("cust-big "))
            .count(),
        4000
    );
}

#[test]
fn skew_finds_that_kcat_and_kurier_hash_one_topics_keys_differently() {
    let test = backend().topic(12);
    let (bootstrap, lines) = (
        test.backend.bootstrap(),
        (0..300).map(|n| format!("k{n}:v\n")),
    );
    let lines: String = lines.collect();
    output(
        kcat(&bootstrap, &test.name).args(["-P", "-K:"]),
        lines.as_bytes(),
    );
    let alone = skew(&test);
    assert_eq!(
        (&alone["hash"], &alone["topic"]["split_keys"]),
        (&json!("crc32"), &json!(0))
    );

    output(
        &mut kurier(&format!("produce -b {bootstrap} -t {} -K :", test.name)),
        lines.as_bytes(),
    );
    let both = &skew(&test)["topic"];
    let differ = |n: &u32| {
        let place = |hash: KeyHash| hash.partition(Some(format!("k{n}").as_bytes()), 12);
        place(KeyHash::Crc32) != place(KeyHash::Murmur2)
    };
    assert_eq!(both["split_keys"], (0..300).filter(differ).count());
    assert_eq!(
        [&both["writers"][0]["hash"], &both["writers"][1]["hash"]],
        ["murmur2", "crc32"]
    );
}
