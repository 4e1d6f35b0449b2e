//! A record's time in the queue.

use std::thread;

use futures::FutureExt;
use futures::executor::block_on;
use rdkafka::Message;
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::mocking::MockCluster;
use rdkafka::producer::*;

use crate::support::*;

const LINGERING: (&str, &str) = ("linger.ms", "60000");

pub fn enqueue() {
    let (producer, _) = base(&[NOWHERE]);
    see(
        "04 with no broker",
        (0..5000)
            .filter_map(|_| send(&producer, record("t", "x")))
            .count(),
    );

    let topic = topic(1, &[]);
    let producer: FutureProducer = config(&[]).create().unwrap();
    let late = producer.send(FutureRecord::<(), _>::to(&topic).payload("late"), None);
    for n in 0..300 {
        drop(
            producer
                .send_result(FutureRecord::<(), _>::to(&topic).payload(&n.to_string()))
                .unwrap(),
        );
    }
    block_on(late).unwrap();
    see("04 order, with futures dropped", payloads(&topic));
}

pub fn queue_full() {
    let (topic, ten) = (topic(1, &[]), ("queue.buffering.max.messages", "10"));
    let (producer, recorder) = base(&[ten]);
    see(
        "05 twelve sends",
        [0; 12].map(|_| send(&producer, record(&topic, "x"))),
    );
    let back = producer
        .send(record(&topic, "back").delivery_opaque(7))
        .unwrap_err()
        .1;
    see(
        "05 the record comes back",
        (back.payload, back.delivery_opaque),
    );
    assert!(eventually(|| stored(&topic, 1).len() == 10));
    see(
        "05 stored and not polled",
        send(&producer, record(&topic, "x")),
    );
    see(
        "05 the count, with reports waiting",
        producer.in_flight_count(),
    );
    producer.flush(PATIENCE).unwrap();
    see(
        "05 after the reports",
        (recorder.count(), send(&producer, record(&topic, "x"))),
    );

    let (lingering, recorder) =
        base(&[("queue.buffering.max.messages", "1"), ("linger.ms", "5000")]);
    let sends = [0; 2].map(|_| send(&lingering, record(&topic, "x")));
    lingering.poll(millis(500));
    see("05 a full queue still lingers", (sends, recorder.count()));

    let accepted = |settings: Settings, payload: &str| {
        let (producer, _) = base(settings);
        (0..200_000)
            .take_while(|_| send(&producer, record("t", payload)).is_none())
            .count()
    };
    see("05 the default limit", accepted(&[NOWHERE], "x"));
    let (small, kilobyte) = (("queue.buffering.max.kbytes", "4096"), "x".repeat(1024));
    see(
        "05 the limit in bytes",
        accepted(&[NOWHERE, small], &kilobyte),
    );

    tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .build()
        .unwrap()
        .block_on(async {
            let one = [
                NOWHERE,
                ("queue.buffering.max.messages", "1"),
                ("message.timeout.ms", "1500"),
            ];
            let producer: FutureProducer = config(&one).create().unwrap();
            let record = || FutureRecord::<str, str>::to("t").key("k").payload("p");
            let failure = |(error, message)| (error, contents(&message));
            let _holds_the_place = producer.send_result(record()).unwrap();
            see(
                "05 one attempt",
                producer
                    .send(record(), millis(0))
                    .now_or_never()
                    .map(|r| r.map_err(failure)),
            );
            let start = std::time::Instant::now();
            let refused = producer.send(record(), millis(200)).await.map_err(failure);
            see(
                "05 attempts until the timeout",
                (refused, start.elapsed() >= millis(200)),
            );
            see(
                "05 attempts until there is room",
                producer.send(record(), None).await.map_err(failure),
            );
        });
}

pub fn immediate_errors() {
    let topic = topic(2, &[]);
    let (producer, recorder) = warmed(&[("message.max.bytes", "1000")], &topic);
    let largest = |headers: Option<OwnedHeaders>| {
        let fits = |&size: &usize| {
            let payload = "x".repeat(size);
            send(
                &producer,
                BaseRecord {
                    headers: headers.clone(),
                    ..record(&topic, &payload).key("key")
                },
            )
            .is_none()
        };
        (0..1100).rev().find(fits)
    };
    let headers = OwnedHeaders::new().insert(Header {
        key: "name",
        value: Some(&[0; 100]),
    });
    see(
        "06 the largest payload",
        (largest(None), largest(Some(headers))),
    );
    see(
        "06 too large",
        send(&producer, record(&topic, &"x".repeat(1000))),
    );
    see(
        "06 no such partition",
        [2, -7].map(|at| send(&producer, record(&topic, "x").partition(at))),
    );
    see(
        "06 a zero byte in the name",
        send(&producer, record("a\0b", "x")),
    );
    see(
        "06 no reports for those",
        (producer.flush(PATIENCE), recorder.outcomes()),
    );
    see(
        "06 an illegal name",
        send(&producer, record("two words", "x")),
    );

    let (producer, recorder) = base(&[]);
    let sent = send(&producer, record(&topic, "x").partition(9));
    see(
        "06 no such partition, before metadata",
        (sent, producer.flush(PATIENCE), recorder.outcomes()),
    );

    let missing = new_name();
    let (producer, recorder) = base(&[
        ("allow.auto.create.topics", "false"),
        ("topic.metadata.propagation.max.ms", "1000"),
    ]);
    let (first, waited) = timed(|| {
        (
            send(&producer, record(&missing, "x")),
            producer.flush(PATIENCE),
        )
    });
    see(
        "06 a missing topic",
        (
            first,
            waited >= millis(1000),
            recorder.outcomes(),
            recorder.contents(),
        ),
    );
    see(
        "06 a topic known to be missing",
        send(&producer, record(&missing, "x")),
    );
    warmed(&[], &missing);
    see(
        "06 once it exists",
        eventually(|| send(&producer, record(&missing, "x")).is_none()),
    );
}

pub fn polling() {
    let (topic, here) = (topic(1, &[]), thread::current().id());
    let ran_here = |recorder: &Recorder| recorder.heard(|heard| heard.reports[0].thread == here);
    let (producer, recorder) = base(&[]);
    send(&producer, record(&topic, "x"));
    assert!(eventually(|| stored(&topic, 1).len() == 1));
    let before = recorder.count();
    let ((), waited) = timed(|| producer.poll(millis(1000)));
    see(
        "08 only in poll",
        (
            before,
            recorder.count(),
            ran_here(&recorder),
            waited >= millis(1000),
        ),
    );

    let (producer, recorder) = recorded::<ThreadedProducer<_>>(&[]);
    producer.send(record(&topic, "x")).unwrap();
    see(
        "08 on a thread of its own",
        (eventually(|| recorder.count() == 1), ran_here(&recorder)),
    );
    // Its callback now blocks on the recorder.
    recorder.heard(|_| {
        for count in [3, 4] {
            producer.send(record(&topic, "x")).unwrap();
            see(
                &format!("08 record {count} passes a callback"),
                eventually(|| stored(&topic, 1).len() == count),
            );
        }
    });
}

pub fn flushing() {
    let topic = topic(1, &[]);
    let (producer, recorder) = base(&[("linger.ms", "2000")]);
    (0..50).for_each(|_| _ = send(&producer, record(&topic, "x")));
    see(
        "09 flush",
        (
            producer.flush(PATIENCE),
            recorder.count(),
            producer.in_flight_count(),
        ),
    );
    see("09 with nothing queued", producer.flush(millis(0)));

    let (producer, _) = recorded::<ThreadedProducer<_>>(&[NOWHERE]);
    producer.send(record("t", "x")).unwrap();
    let (flushed, waited) = timed(|| producer.flush(millis(300)));
    see(
        "09 out of time",
        (
            flushed,
            waited >= millis(300),
            eventually(|| producer.in_flight_count() == 1),
        ),
    );
}

pub fn dropping() {
    let topic = topic(1, &[]);
    let (producer, recorder) = base(&[LINGERING]);
    (0..3).for_each(|_| _ = send(&producer, record(&topic, "x").partition(0)));
    drop(producer);
    see("10 queued", (recorder.outcomes(), stored(&topic, 1).len()));

    let (producer, recorder) = base(&[NOWHERE]);
    send(&producer, record("t", "x").partition(0));
    drop(producer);
    see(
        "10 queued, with no broker",
        (recorder.outcomes(), recorder.contents()),
    );

    let settings = [NOWHERE, ("message.timeout.ms", "3000")];
    let producer: FutureProducer = config(&settings).create().unwrap();
    let mut queued = producer
        .send_result(FutureRecord::<(), str>::to("t").payload("x"))
        .unwrap();
    drop(producer.clone());
    let pending = (&mut queued).now_or_never().is_none();
    drop(producer);
    let outcome =
        block_on(queued).map(|result| result.map_err(|(error, what)| (error, contents(&what))));
    see("10 a future", (pending, outcome));

    let hasty: FutureProducer = config(&[NOWHERE, ("message.timeout.ms", "1")])
        .create()
        .unwrap();
    let queued = hasty
        .send_result(FutureRecord::<str, str>::to("t").payload("x"))
        .unwrap();
    drop(hasty);
    see(
        "10 a future that is about to expire",
        block_on(queued).unwrap().unwrap_err().0,
    );

    let cluster = MockCluster::new(1).unwrap();
    let slow = |purge: Option<PurgeConfig>| {
        cluster.broker_round_trip_time(1, millis(0)).unwrap();
        let (producer, recorder) =
            warmed(&[("bootstrap.servers", &cluster.bootstrap_servers())], "t");
        cluster.broker_round_trip_time(1, millis(3000)).unwrap();
        send(&producer, record("t", "x"));
        producer.poll(millis(1000));
        if let Some(flags) = purge {
            producer.purge(flags);
            producer.flush(PATIENCE).unwrap();
        }
        drop(producer);
        recorder.outcomes()
    };
    see("10 in flight", slow(None));
    see(
        "10 a purge of the queue",
        slow(Some(PurgeConfig::default().queue())),
    );
    see(
        "10 a purge of only what is in flight",
        slow(Some(PurgeConfig::default().inflight())),
    );
}

pub fn expiry() {
    let (producer, recorder) = base(&[NOWHERE, ("message.timeout.ms", "500")]);
    let (_, waited) = timed(|| {
        (
            send(&producer, record("t", "x").key("k")),
            producer.flush(PATIENCE),
        )
    });
    let topic = recorder.heard(|heard| heard.reports[0].message.topic().to_owned());
    see(
        "11 with no broker",
        (
            recorder.outcomes(),
            recorder.contents(),
            topic,
            waited >= millis(500),
        ),
    );

    let (producer, recorder) = base(&[NOWHERE, ("message.timeout.ms", "0")]);
    send(&producer, record("t", "x"));
    producer.poll(millis(1500));
    see("11 with no limit", recorder.count());
}
