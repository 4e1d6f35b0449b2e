use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::mocking::MockCluster;
use rdkafka::producer::*;

use crate::support::*;

/// All that a program can act on, which leaves out the sentence.
fn verdict(result: KafkaResult<()>) -> String {
    match result {
        Err(KafkaError::Transaction(error)) => {
            let flags = (
                error.is_fatal(),
                error.is_retriable(),
                error.txn_requires_abort(),
            );
            format!("{} {} {flags:?}", error.code(), error.name())
        }
        other => format!("{other:?}"),
    }
}

pub fn commits() {
    let topic = topic(1, &[("max.message.bytes", "1000")]);
    see(
        "18 not transactional",
        verdict(base(&[]).0.begin_transaction()),
    );
    let (producer, recorder) =
        recorded::<ThreadedProducer<_>>(&[("transactional.id", &new_name())]);
    let send = |payload: &str| {
        producer
            .send(record(&topic, payload))
            .map_err(|(error, _)| error)
    };
    see(
        "18 before init",
        (verdict(producer.begin_transaction()), send("early")),
    );
    see("18 the words of an error", producer.begin_transaction());
    producer.init_transactions(PATIENCE).unwrap();
    see(
        "18 before begin",
        (
            send("early"),
            verdict(producer.commit_transaction(PATIENCE)),
        ),
    );

    producer.begin_transaction().unwrap();
    see("18 begun twice", verdict(producer.begin_transaction()));
    send("kept").unwrap();
    see(
        "18 commit",
        (producer.commit_transaction(PATIENCE), recorder.outcomes()),
    );

    producer.begin_transaction().unwrap();
    send("dropped").unwrap();
    producer.flush(PATIENCE).unwrap();
    see("18 abort", producer.abort_transaction(PATIENCE));

    producer.begin_transaction().unwrap();
    send("also kept").unwrap();
    producer.commit_transaction(PATIENCE).unwrap();
    assert!(eventually(|| payloads(&topic).len() > 1));
    see(
        "18 what readers see",
        (payloads(&topic), producer.client().fatal_error()),
    );

    producer.begin_transaction().unwrap();
    send(&"x".repeat(2000)).unwrap();
    see(
        "18 a failed record",
        (verdict(producer.commit_transaction(PATIENCE)), send("late")),
    );
    see(
        "18 then an abort",
        (producer.abort_transaction(PATIENCE), recorder.outcomes()),
    );

    let (producer, _) = base(&[NOWHERE, ("transactional.id", "t")]);
    see(
        "18 init with no broker",
        verdict(producer.init_transactions(millis(300))),
    );

    let cluster = MockCluster::new(1).unwrap();
    let (producer, recorder) = base(&[
        ("bootstrap.servers", &cluster.bootstrap_servers()),
        ("transactional.id", "t"),
    ]);
    producer
        .init_transactions(PATIENCE)
        .and_then(|()| producer.begin_transaction())
        .unwrap();
    cluster.broker_round_trip_time(1, millis(500)).unwrap();
    crate::support::send(&producer, record("t", "x"));
    let commit = |time| verdict(producer.commit_transaction(time));
    let tries = (
        commit(millis(50)),
        producer.flush(PATIENCE),
        commit(millis(50)),
        commit(PATIENCE),
    );
    see(
        "18 commit again after a timeout",
        (tries, recorder.outcomes()),
    );
}

pub fn fencing() {
    for (moment, sends_after) in [("at the commit", false), ("at a send", true)] {
        let (topic, id) = (topic(1, &[]), new_name());
        let (old, recorder) = recorded::<ThreadedProducer<_>>(&[("transactional.id", &id)]);
        let send = || old.send(record(&topic, "x")).map_err(|(error, _)| error);
        old.init_transactions(PATIENCE)
            .and_then(|()| old.begin_transaction())
            .unwrap();
        send().and_then(|()| old.flush(PATIENCE)).unwrap();
        base(&[("transactional.id", &id)])
            .0
            .init_transactions(PATIENCE)
            .unwrap();
        if sends_after {
            send().unwrap();
        }
        see(
            &format!("18 fenced {moment}"),
            (
                verdict(old.commit_transaction(PATIENCE)),
                recorder.outcomes(),
            ),
        );
        see(
            &format!("18 an abort when fenced {moment}"),
            verdict(old.abort_transaction(PATIENCE)),
        );
        let fatal = old.client().fatal_error().map(|(code, _)| code);
        assert!(eventually(|| !recorder.errors().is_empty()));
        see(
            &format!("18 after being fenced {moment}"),
            (fatal, send(), recorder.errors(), payloads(&topic)),
        );
    }
}

pub fn watermarks() {
    let topic = topic(1, &[]);
    warmed(&[], &topic);
    let (producer, _) = base(&[("transactional.id", &new_name())]);
    producer.init_transactions(PATIENCE).unwrap();
    producer.begin_transaction().unwrap();
    send(&producer, record(&topic, "open"));
    producer.flush(PATIENCE).unwrap();
    let levels: [Settings; 2] = [&[], &[("isolation.level", "read_uncommitted")]];
    for settings in levels {
        let (asker, _) = base(settings);
        see(
            &format!("15 watermarks behind an open transaction, with {settings:?}"),
            asker.client().fetch_watermarks(&topic, 0, PATIENCE),
        );
    }
}

/// This needs a node of its own, which forgets a transactional id after a few idle seconds.
pub fn expiry() {
    let server = variable("KURIER_FORGETFUL_NODE");
    let topic = new_name();
    let (producer, recorder) = base(&[
        ("bootstrap.servers", &server),
        ("transactional.id", &new_name()),
    ]);
    let transact = |payload| {
        producer.begin_transaction()?;
        send(&producer, record(&topic, payload).partition(0));
        producer.commit_transaction(PATIENCE)
    };
    producer.init_transactions(PATIENCE).unwrap();
    transact("before").unwrap();
    producer.poll(millis(8000));

    see("18 an expired id", verdict(transact("lost")));
    see("18 the records of an expired id", recorder.outcomes());
    let aborted = verdict(producer.abort_transaction(PATIENCE));
    see("18 an abort with an expired id", aborted);
    see(
        "18 going on after an expired id",
        verdict(transact("after")),
    );
    let committed = || witness::read(&server, &topic, 1);
    eventually(|| committed().len() > 1);
    let payloads: Vec<_> = committed().into_iter().map(|one| one.payload).collect();
    see("18 what readers see after an expired id", payloads);
}
