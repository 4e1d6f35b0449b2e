//! Where records go, and what is stored and reported.

use std::collections::BTreeSet;
use std::sync::Mutex;

use futures::executor::block_on;
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::*;
use rdkafka::util::current_time_millis;
use rdkafka::{ClientContext, Message};

use crate::support::*;

pub fn partitioning() {
    let keys: Vec<_> = (0..400)
        .map(|n| format!("{}{n}", "ké".repeat(n % 9)))
        .collect();
    let names = "consistent consistent_random murmur2 murmur2_random fnv1a fnv1a_random";
    for name in names.split(' ').map(Some).chain([None]) {
        let topic = topic(7, &[]);
        let (producer, _) = base(name.map(|name| ("partitioner", name)).as_slice());
        keys.iter()
            .for_each(|key| assert_eq!(send(&producer, record(&topic, "").key(key)), None));
        if name.is_some_and(|name| name != "consistent_random") {
            send(&producer, record(&topic, "").key(""));
        }
        if name.is_some_and(|name| !name.ends_with("random")) {
            send(&producer, record(&topic, ""));
        }
        producer.flush(PATIENCE).unwrap();
        let places: Vec<_> = stored(&topic, 7)
            .into_iter()
            .map(|r| (r.partition, r.key))
            .collect();
        see(&format!("01 keys under {name:?}"), places);
    }

    let topic = topic(7, &[]);
    let partitions_used = |settings: Settings, key: Option<&str>, pause: u64| {
        let (producer, recorder) = warmed(settings, &topic);
        for _ in 0..40 {
            send(
                &producer,
                BaseRecord {
                    key,
                    ..record(&topic, "")
                },
            );
            std::thread::sleep(millis(pause));
        }
        producer.flush(PATIENCE).unwrap();
        let used = |heard: &mut Heard| {
            heard
                .reports
                .iter()
                .map(|r| r.message.partition())
                .collect()
        };
        recorder.heard::<BTreeSet<_>>(used).len().min(2)
    };
    let for_long = [("sticky.partitioning.linger.ms", "60000")];
    see("01 null keys stick", partitions_used(&for_long, None, 0));
    see(
        "01 empty keys stick",
        partitions_used(&for_long, Some(""), 0),
    );
    see("01 null keys move on", partitions_used(&[], None, 6));
    see(
        "01 no stickiness without linger",
        partitions_used(&[("linger.ms", "0")], None, 0),
    );
    see(
        "01 random ignores keys",
        partitions_used(&[("partitioner", "random")], Some("k"), 6),
    );
}

/// It borrows, as a `BaseProducer`'s context may.
struct ByLength<'a>(&'a Mutex<Vec<String>>);

impl ClientContext for ByLength<'_> {}

impl ProducerContext<Self> for ByLength<'_> {
    type DeliveryOpaque = ();

    fn delivery(&self, _: &DeliveryResult<'_>, (): ()) {}

    fn get_custom_partitioner(&self) -> Option<&Self> {
        Some(self)
    }
}

impl Partitioner for ByLength<'_> {
    fn partition(
        &self,
        _: &str,
        key: Option<&[u8]>,
        count: i32,
        is_up: impl Fn(i32) -> bool,
    ) -> i32 {
        self.0
            .lock()
            .unwrap()
            .push(format!("{key:?} {count} {} {}", is_up(0), is_up(count)));
        key.map_or(0, |key| key.len() as i32)
    }
}

pub fn custom_partitioner() {
    for sticky in ["10", "0"] {
        let (topic, asked) = (topic(3, &[]), Mutex::default());
        // rdkafka crashes on a custom partitioner unless some topic key is set.
        let settings = [("sticky.partitioning.linger.ms", sticky), ("acks", "all")];
        let producer: BaseProducer<_, ByLength> = config(&settings)
            .create_with_context(ByLength(&asked))
            .unwrap();
        let send = |key| {
            let sent = producer.send(BaseRecord::<str, ()> {
                key,
                ..BaseRecord::to(&topic)
            });
            producer.flush(PATIENCE).unwrap();
            sent.map_err(|(error, _)| error)
        };
        // librdkafka has no leaders yet when it places the first record.
        send(Some("")).unwrap();
        asked.lock().unwrap().clear();
        let sent = [Some("a"), None, Some(""), Some("bb"), Some("too long")].map(send);
        let keyed = stored(&topic, 3)
            .into_iter()
            .filter_map(|r| Some((r.partition, r.key?)));
        see(
            &format!("01 custom partitioner, sticky {sticky}"),
            (sent, keyed.collect::<Vec<_>>(), &asked),
        );
    }
}

fn headers() -> OwnedHeaders {
    let add =
        |all: OwnedHeaders, (key, value): (_, Option<&str>)| all.insert(Header { key, value });
    [
        ("b", Some("1")),
        ("a", None),
        ("b", Some("")),
        ("", Some("é")),
    ]
    .into_iter()
    .fold(OwnedHeaders::new(), add)
}

pub fn reports() {
    let payload = "compressible ".repeat(4);
    for codec in ["none", "gzip", "snappy", "lz4", "zstd"] {
        let topic = topic(1, &[]);
        let (producer, recorder) = recorded::<ThreadedProducer<_>>(&[("compression.type", codec)]);
        for opaque in 0..20 {
            let record = record(&topic, &payload)
                .key("k")
                .headers(headers())
                .timestamp(7);
            producer.send(record.delivery_opaque(opaque)).unwrap();
        }
        assert!(eventually(|| recorder.count() == 20));
        drop(producer);
        let opaques: Vec<_> =
            recorder.heard(|heard| heard.reports.iter().map(|r| r.opaque).collect());
        see(
            &format!("07 reports with {codec}"),
            (opaques, recorder.outcomes(), recorder.contents()),
        );
        see(&format!("07 stored with {codec}"), stored(&topic, 1));
    }

    let topic = topic(
        1,
        &[("max.message.bytes", "200"), ("cleanup.policy", "compact")],
    );
    let (producer, recorder) = base(&[("delivery.report.only.error", "true")]);
    let large = "x".repeat(300);
    for record in [
        record(&topic, "fine").key("k"),
        record(&topic, &large).key("k"),
        record(&topic, "no key"),
    ] {
        send(&producer, record.headers(headers()));
        producer.flush(PATIENCE).unwrap();
    }
    see("07 only errors, from the broker", recorder.outcomes());
    see("07 refused records", recorder.contents());

    let (producer, recorder) = base(&[("acks", "2")]);
    send(&producer, record(&crate::support::topic(1, &[]), "x"));
    producer.flush(PATIENCE).unwrap();
    see("07 with acks=2", recorder.outcomes());

    let (producer, recorder) = base(&[("acks", "0")]);
    send(&producer, record(&topic, "unanswered").key("k"));
    see(
        "07 with acks=0",
        (
            producer.flush(PATIENCE),
            recorder.outcomes(),
            recorder.contents(),
        ),
    );
}

pub fn fields() {
    let (topic, stamped) = (
        topic(1, &[]),
        topic(1, &[("message.timestamp.type", "LogAppendTime")]),
    );
    let (producer, start): (FutureProducer, _) =
        (config(&[]).create().unwrap(), current_time_millis());
    let send = |record: FutureRecord<str, str>| block_on(producer.send(record, None)).unwrap();
    let plain = || FutureRecord::to(&topic);
    for (key, payload) in [
        (None, None),
        (Some(""), None),
        (None, Some("")),
        (Some("k"), Some("\0")),
    ] {
        let record = FutureRecord {
            key,
            payload,
            ..plain().timestamp(1234).headers(headers())
        };
        see(
            &format!("17 delivery of {key:?} and {payload:?}"),
            send(record),
        );
    }
    see("17 stored", stored(&topic, 1));

    let told = [plain(), plain().timestamp(0).partition(-1)]
        .map(|record| send(record).timestamp.to_millis());
    let kept: Vec<_> = stored(&topic, 1)[4..]
        .iter()
        .map(|record| Some(record.timestamp))
        .collect();
    see(
        "17 no time and zero are now",
        (told == *kept, told.map(|time| time >= Some(start))),
    );
    let appended = send(FutureRecord::to(&stamped).timestamp(1234)).timestamp;
    see(
        "17 the broker's time",
        (
            format!("{appended:?}").starts_with("LogAppend"),
            appended.to_millis() >= Some(start),
        ),
    );
    let negative = block_on(producer.send(plain().timestamp(-5), None));
    see(
        "17 a negative time",
        negative.map(drop).map_err(|(error, _)| error),
    );
}
