use std::sync::{Arc, Mutex};

use kurier::{
    ErrorKind, ExactlyOnce, GroupProtocol, Message, Processor, Reader, Record, Transaction,
};
use kurier_mock::{ErrorCode, Fault, RequestKind};
use kurier_tests::{Fixture, PATIENCE, assert_mentions, millis, wait_until};
use tokio::sync::{Barrier, Semaphore};
use tokio::time::timeout;

use crate::backend;

/// One partition, with a record for each letter of `keys`. A dash is a null key.
fn topic_of(keys: &str) -> (Fixture, Reader) {
    let test = backend().topic(1);
    let (producer, topic) = test.producer(|b| b);
    for key in keys.as_bytes().chunks(1) {
        topic
            .send_blocking(Record::from_parts(
                Some(key).filter(|key| key != b"-"),
                None,
            ))
            .unwrap();
    }
    producer.flush_blocking().unwrap();
    let reader = Reader::builder(&test.client, &test.name)
        .stop_at_end(true)
        .open();
    (test, reader)
}

async fn next(processor: &mut Processor) -> Result<Option<i64>, kurier::Error> {
    let checkpoint = timeout(PATIENCE, processor.next()).await.unwrap()?;
    Ok(checkpoint.map(|checkpoint| checkpoint.next_offset()))
}

#[tokio::test]
async fn different_keys_run_at_once() {
    let ((_test, reader), all_here) = (topic_of("abcabc"), Arc::new(Barrier::new(3)));
    let handler = move |_, _| {
        let all_here = all_here.clone();
        async move { timeout(PATIENCE, all_here.wait()).await.map(drop) }
    };
    Processor::new(reader, handler)
        .max_attempts(1)
        .run()
        .await
        .unwrap();
}

#[tokio::test]
async fn a_failing_record_holds_back_its_key_and_the_checkpoint_and_nothing_else() {
    for keys in ["baabbb", "b--bbb"] {
        let ((_test, reader), done) = (topic_of(keys), Arc::new(Mutex::new(Vec::new())));
        let seen = done.clone();
        let handler = move |message: Message, attempt| {
            assert!(
                (message.offset(), attempt) != (1, 1),
                "a panic is a failure too"
            );
            let mut done = seen.lock().unwrap();
            let fails = message.offset() == 1 && done.len() < 4;
            done.extend((!fails).then(|| message.offset()));
            async move { if fails { Err("not yet") } else { Ok(()) } }
        };
        let mut processor = Processor::new(reader, handler).retry_backoff(millis(1), millis(5));
        let mut checkpoints = Vec::new();
        while let Some(offset) = next(&mut processor).await.unwrap() {
            assert!((0..offset).all(|earlier| done.lock().unwrap().contains(&earlier)));
            checkpoints.push(offset);
        }
        assert_eq!(*done.lock().unwrap(), [0, 3, 4, 5, 1, 2]);
        assert!(
            checkpoints.is_sorted() && checkpoints.last() == Some(&6),
            "{checkpoints:?}"
        );
    }
}

#[tokio::test]
async fn a_record_that_has_used_its_attempts_ends_the_work_at_its_offset() {
    let (test, reader) = topic_of("aaab");
    let handler = |message: Message, _| async move {
        assert_ne!(message.offset(), 2, "it is behind the failed one");
        if message.offset() == 1 {
            Err("card declined")
        } else {
            Ok(())
        }
    };
    let mut processor = Processor::new(reader, handler).max_attempts(3);
    assert_eq!(next(&mut processor).await.unwrap(), Some(1));
    let error = next(&mut processor).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Handler);
    assert_mentions(
        error,
        &["attempt 3", &test.name, "offset 1", "card declined"],
    );
    assert_eq!(
        next(&mut processor).await.unwrap_err().kind(),
        ErrorKind::Handler
    );
}

#[tokio::test]
async fn limits_bound_what_is_started_and_a_stop_lets_it_finish() {
    type Limit = fn(Processor) -> Processor;
    let limits: [(Limit, i64); 4] = [
        (|p| p.concurrency(2), 2),
        (|p| p.max_pending(3, usize::MAX), 3),
        (|p| p.max_pending(100, 1), 1),
        (|p| p.order_by(|message| message.offset() % 4), 4),
    ];
    for (limit, allowed) in limits {
        let (_test, reader) = topic_of("abcdefgh");
        let (started, gate) = (Arc::new(Semaphore::new(0)), Arc::new(Semaphore::new(0)));
        let (starts, held) = (started.clone(), gate.clone());
        let mut processor = limit(Processor::new(reader, move |_, _| {
            starts.add_permits(1);
            let held = held.clone();
            async move { held.acquire().await.map(drop) }
        }));
        let enough = async {
            started.acquire_many(allowed as u32).await.unwrap().forget();
            tokio::time::sleep(millis(50)).await;
        };
        tokio::select! {
            () = enough => processor.stop(),
            ended = next(&mut processor) => panic!("{ended:?}"),
        }
        gate.add_permits(1);
        let mut last = None;
        while let Some(offset) = next(&mut processor).await.unwrap() {
            last = Some(offset);
        }
        assert_eq!((last, started.available_permits()), (Some(allowed), 0));
    }
}

#[tokio::test]
async fn a_stuck_key_halts_only_its_own_partition_though_its_backlog_would_fill_the_reader() {
    const STUCK_RECORDS: i64 = 300;
    const OTHER_RECORDS: i64 = 2000;
    let test = backend().topic(2);
    let (producer, topic) = test.producer(|b| b);
    for (partition, count, size) in [(0, STUCK_RECORDS, 100_000), (1, OTHER_RECORDS, 10_000)] {
        let value = vec![0; size];
        for _ in 0..count {
            topic
                .send(Record::new(&value).partition(partition))
                .await
                .unwrap();
        }
    }
    producer.flush().await.unwrap();
    let reader = Reader::builder(&test.client, &test.name)
        .stop_at_end(true)
        .open();
    let gate = Arc::new(Semaphore::new(0));
    let handled = Arc::new(Mutex::new([Vec::new(), Vec::new()]));
    let seen = handled.clone();
    let handler = move |message: Message, _| {
        let gate = gate.clone();
        let seen = seen.clone();
        async move {
            if message.partition() == 0 {
                drop(gate.acquire().await);
            } else if message.offset() == OTHER_RECORDS - 1 {
                gate.add_permits(1);
            }
            seen.lock().unwrap()[message.partition() as usize].push(message.offset());
            Ok::<_, String>(())
        }
    };
    let run = Processor::new(reader, handler)
        .max_pending(100, usize::MAX)
        .run();
    timeout(PATIENCE, run).await.unwrap().unwrap();
    let expected = [STUCK_RECORDS, OTHER_RECORDS].map(|count| Vec::from_iter(0..count));
    assert!(*handled.lock().unwrap() == expected);
}

#[tokio::test]
async fn a_partition_that_is_held_back_outlives_an_error_that_has_passed() {
    let test = backend().topic(2);
    test.write_to_each(1, 10);
    let reader = Reader::builder(&test.client, &test.name)
        .retry_timeout(millis(1500))
        .open();
    let stuck = |_, _| std::future::pending::<Result<(), String>>();
    let mut processor = Processor::new(reader, stuck).max_pending(4, usize::MAX);
    assert!(timeout(millis(500), processor.next()).await.is_err());
    let refusal = Fault::error(ErrorCode::NOT_LEADER_OR_FOLLOWER);
    test.mock()
        .inject(refusal.request(RequestKind::ListOffsets).partition(0));
    while test.mock().model().pending_faults() > 0 {
        assert!(timeout(millis(100), processor.next()).await.is_err());
    }
    assert!(timeout(millis(2500), processor.next()).await.is_err());
}

#[test]
fn without_a_runtime_or_its_timer_there_is_an_error_and_no_panic() {
    let failing = |reader| Processor::new(reader, |_, _| async { Err("no") }).run();
    let (_test, reader) = topic_of("a");
    assert_mentions(
        kurier_cluster::io::block_on(failing(reader)).unwrap_err(),
        &["Tokio"],
    );
    let (_test, reader) = topic_of("a");
    let runtime = tokio::runtime::Builder::new_current_thread()
        .build()
        .unwrap();
    assert_mentions(runtime.block_on(failing(reader)).unwrap_err(), &["timer"]);
}

#[test]
fn input_is_not_copied_twice_when_its_partition_is_lost_and_comes_back_in_the_same_epoch() {
    let input = backend().topic(1);
    let mock = input.mock();
    input.write_to_each(1, 3);
    mock.create_topic("copies", 1).unwrap();
    let refuse = |kind| {
        let refusal = Fault::error(ErrorCode::COORDINATOR_LOAD_IN_PROGRESS);
        mock.inject(refusal.request(kind).times(u64::MAX));
    };
    refuse(RequestKind::TxnOffsetCommit);
    let (producer, _) = input.producer(|b| b.transactional_id("copier"));
    let copies = producer.topic("copies").unwrap();
    let member = input
        .member()
        .protocol(GroupProtocol::Consumer)
        .set("session.timeout.ms", "1000");
    let copier = ExactlyOnce::new(member, producer).unwrap();
    let consumer = copier.consumer().clone();
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let run = runtime.spawn(
        copier.run(async move |_: &Message, transaction: &Transaction| {
            transaction
                .send(&copies, Record::new("copy"))
                .await
                .map(drop)
        }),
    );
    wait_until("the offsets are on their way", || {
        mock.requests(RequestKind::TxnOffsetCommit) > 0
    });
    refuse(RequestKind::ConsumerGroupHeartbeat);
    wait_until("the partition is lost", || {
        consumer.metrics().partitions_lost() > 0
    });
    mock.clear_faults();
    refuse(RequestKind::TxnOffsetCommit);
    wait_until("it is back", || {
        consumer.lag().iter().any(|lag| lag.position().is_some())
    });
    mock.clear_faults();
    wait_until("no lag is left", || {
        consumer.lag().iter().any(|lag| lag.records() == Some(0))
    });
    consumer.close_blocking(PATIENCE).unwrap();
    runtime.block_on(run).unwrap().unwrap();
    assert_eq!(mock.committed_records("copies").unwrap().len(), 3);
}

#[tokio::test]
async fn an_exactly_once_transform_that_turns_slow_still_commits_often_and_skips_nothing() {
    const QUICK: i64 = 600;
    const SLOW: i64 = 40;
    let cluster = kurier_mock::MockCluster::builder()
        .auto_create_topics(1)
        .start()
        .unwrap();
    let builder = || kurier::Producer::builder(cluster.bootstrap());
    let filler = builder().linger(PATIENCE).build().unwrap();
    let input = filler.topic("in").unwrap();
    for number in 0..QUICK + SLOW {
        input.try_send(Record::new(&number.to_be_bytes())).unwrap();
    }
    filler.flush().await.unwrap();

    let producer = builder().transactional_id("copier").build().unwrap();
    let output = producer.topic("out").unwrap();
    let reading = kurier::Consumer::builder(cluster.bootstrap()).group("copiers");
    let copier = ExactlyOnce::new(reading.subscribe(["in"]), producer).unwrap();
    let committed = || cluster.committed_records("out").unwrap_or_default();
    let running = copier.run(async |message: &Message, transaction: &Transaction| {
        if message.offset() >= QUICK {
            // A transaction ends within 200 ms, which is time for five of these records.
            let first_uncommitted = (committed().len() as i64).max(QUICK);
            assert!(message.offset() - first_uncommitted <= 5);
            tokio::time::sleep(millis(40)).await;
        }
        let record = Record::from_parts(None, message.value());
        transaction.send(&output, record).await.map(drop)
    });
    let copied = async {
        while (committed().len() as i64) < QUICK + SLOW {
            tokio::time::sleep(millis(10)).await;
        }
    };
    tokio::select! {
        ended = running => panic!("the loop ended: {ended:?}"),
        copied = timeout(PATIENCE, copied) => copied.unwrap(),
    }
    let number_of = |value: &[u8]| i64::from_be_bytes(value.try_into().unwrap());
    let numbers = committed()
        .into_iter()
        .map(|record| number_of(record.value().unwrap()));
    assert_eq!(Vec::from_iter(numbers), Vec::from_iter(0..QUICK + SLOW));
}
