//! The processor on a group, and the exactly-once loop.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::RecvTimeoutError;
use std::sync::{Arc, Mutex};

use kurier::{Assignor, Consumer, ErrorKind, ExactlyOnce, Message, Processor, Record, Transaction};
use kurier_tests::{
    Fixture, PATIENCE, assert_mentions, millis, owned_partitions, take, wait_until,
};
use tokio::runtime::Runtime;

use crate::backend;

/// Writes the numbers as values, under 40 keys in turn.
fn write_numbers(test: &Fixture, numbers: std::ops::Range<u32>) {
    let (producer, topic) = test.producer(|b| b);
    for number in numbers {
        let key = format!("key-{}", number % 40);
        let value = number.to_string();
        topic.send_blocking(Record::new(&value).key(&key)).unwrap();
    }
    producer.flush_blocking().unwrap();
}

fn number(message: &Message) -> u32 {
    let text = str::from_utf8(message.value().unwrap()).unwrap();
    text.parse().unwrap()
}

#[track_caller]
fn assert_each_once_and_in_key_order(numbers: impl IntoIterator<Item = u32>, count: u32) {
    let mut by_key = BTreeMap::<_, Vec<_>>::new();
    for number in numbers {
        by_key.entry(number % 40).or_default().push(number);
    }
    for key in 0..40 {
        assert_eq!(by_key[&key], Vec::from_iter((key..count).step_by(40)));
    }
}

#[test]
fn processors_hand_over_with_each_record_once_and_each_key_in_order() {
    const RECORDS: u32 = 4000;
    let test = backend().topic(4);
    write_numbers(&test, 0..RECORDS);
    let runtime = Runtime::new().unwrap();
    let handled = Arc::new(Mutex::new(Vec::new()));
    let is_held_back = Arc::new(AtomicBool::new(true));
    let start = || {
        let consumer = test.member().build().unwrap();
        let handled = handled.clone();
        let is_held_back = is_held_back.clone();
        let processor = Processor::for_group(consumer.clone(), move |message: Message, _| {
            let handled = handled.clone();
            // One key is stuck during the handovers, so later records are done before earlier ones.
            let is_stuck = number(&message) == 47 && is_held_back.load(Relaxed);
            async move {
                tokio::time::sleep(millis(20)).await;
                if is_stuck {
                    return Err("not yet");
                }
                handled.lock().unwrap().push(number(&message));
                Ok(())
            }
        });
        let processor = processor.retry_backoff(millis(20), millis(20));
        (consumer, runtime.spawn(processor.run()))
    };
    let (first, first_run) = start();
    wait_until("work has begun", || handled.lock().unwrap().len() > 100);
    let (second, second_run) = start();
    wait_until("both have a share", || owned_partitions(&second).len() == 2);
    first.close_blocking(PATIENCE).unwrap();
    runtime.block_on(first_run).unwrap().unwrap();
    wait_until("one has all", || owned_partitions(&second).len() == 4);
    is_held_back.store(false, Relaxed);
    wait_until("no lag is left", || {
        second.lag().iter().all(|each| each.records() == Some(0))
    });
    second.close_blocking(PATIENCE).unwrap();
    runtime.block_on(second_run).unwrap().unwrap();
    assert_each_once_and_in_key_order(handled.lock().unwrap().iter().copied(), RECORDS);
}

#[test]
fn a_stuck_key_holds_up_no_other_partition_and_keeps_the_member_in_its_group() {
    let test = backend().topic(4);
    test.write_to_each(4, 6000);
    let member = test.member().set("max.poll.interval.ms", "3000");
    let consumer = member.build().unwrap();
    let processor = Processor::for_group(consumer.clone(), |message: Message, _| async move {
        if message.partition() == 0 {
            Err("stuck")
        } else {
            Ok(())
        }
    });
    let runtime = Runtime::new().unwrap();
    let run = runtime.spawn(processor.max_pending(400, 1 << 20).run());
    wait_until("the other partitions are done", || {
        let done = Vec::from_iter(consumer.lag().iter().map(|each| each.done_before()));
        done == [Some(0), Some(6000), Some(6000), Some(6000)]
    });
    assert!(consumer.lag()[0].position() < Some(6000));
    for partition in 1..4 {
        consumer.pause(&test.name, partition).unwrap();
    }
    std::thread::sleep(millis(4000));
    assert_eq!(consumer.metrics().partitions_lost(), 0);
    let report = consumer.close_blocking(PATIENCE).unwrap();
    assert_eq!(
        Vec::from_iter(report.undone().iter().map(|each| each.offset())),
        [0]
    );
    runtime.block_on(run).unwrap().unwrap();
}

#[test]
fn a_handler_that_outlasts_the_handover_is_cancelled_and_its_record_is_handled_again() {
    let test = backend().topic(1);
    test.write_to_each(1, 1);
    let consumer = test.member().revoke_timeout(millis(50)).build().unwrap();
    let (attempts, started) = std::sync::mpsc::channel();
    let processor = Processor::for_group(consumer.clone(), move |_, _| {
        let (running, cancelled) = std::sync::mpsc::channel::<()>();
        attempts.send(cancelled).unwrap();
        async move {
            let _running = running;
            std::future::pending::<Result<(), String>>().await
        }
    });
    let runtime = Runtime::new().unwrap();
    let run = runtime.spawn(processor.max_attempts(1).run());
    let first = started.recv_timeout(PATIENCE).unwrap();
    consumer.subscribe([&test.name, "absent"]).unwrap();
    assert_eq!(
        first.recv_timeout(PATIENCE),
        Err(RecvTimeoutError::Disconnected)
    );
    let second = started.recv_timeout(PATIENCE).unwrap();
    consumer.close_blocking(millis(2000)).unwrap();
    assert_eq!(
        second.recv_timeout(PATIENCE),
        Err(RecvTimeoutError::Disconnected)
    );
    runtime.block_on(run).unwrap().unwrap();
}

#[test]
fn the_exactly_once_loop_refuses_to_start_at_the_latest_offset() {
    let test = backend().topic(1);
    let (producer, _) = test.producer(|b| b.transactional_id(&test.name));
    let refusal = ExactlyOnce::new(test.member().set("auto.offset.reset", "latest"), producer);
    assert_mentions(refusal.unwrap_err(), &["latest", "skip"]);
}

fn failing_at_three(consumer: Consumer) -> Processor {
    let handler = |message: Message, _| async move {
        if number(&message) == 3 {
            Err("no such account")
        } else {
            Ok(())
        }
    };
    Processor::for_group(consumer, handler).retry_backoff(millis(1), millis(1))
}

#[test]
fn a_commit_passes_a_failed_record_only_once_the_dead_letter_topic_has_it() {
    let test = backend().topic(1);
    let dead = test.named_topic(&format!("{}-dead", test.name), 1);
    write_numbers(&test, 0..10);
    let runtime = Runtime::new().unwrap();

    let (_producer, too_small) = dead.producer(|b| b.max_request_size(100));
    let processor = failing_at_three(test.member().build().unwrap());
    let processor = processor.dead_letter(too_small, 2).max_attempts(4);
    let error = runtime.block_on(processor.run()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Handler);
    assert_mentions(error, &["offset 3", "dead-letter"]);

    let (_producer, topic) = dead.producer(|b| b);
    let consumer = test.member().build().unwrap();
    let run = runtime.spawn(
        failing_at_three(consumer.clone())
            .dead_letter(topic, 2)
            .run(),
    );
    wait_until("all is done", || {
        consumer.lag().first().and_then(|each| each.done_before()) == Some(10)
    });
    consumer.close_blocking(PATIENCE).unwrap();
    runtime.block_on(run).unwrap().unwrap();
    let [letter] = &dead.read()[..] else {
        panic!("there must be one dead letter")
    };
    assert_eq!((letter.key(), number(letter)), (Some(&b"key-3"[..]), 3));
    let record = letter.record();
    let values = Vec::from_iter(record.header_iter().map(|header| header.value().unwrap()));
    assert_eq!(
        values,
        [test.name.as_bytes(), b"0", b"3", b"no such account"]
    );
}

#[test]
fn the_exactly_once_loop_writes_each_input_once_through_aborts_and_handovers() {
    const RECORDS: u32 = 3000;
    if !backend().is_at_least([2, 5]) {
        return loop_says_that_the_broker_is_too_old();
    }
    for assignor in [Assignor::Range, Assignor::CooperativeSticky] {
        let input = backend().topic(4);
        let output = input.named_topic(&format!("{}-out", input.name), 3);
        let runtime = Runtime::new().unwrap();
        let calls = Arc::new(AtomicUsize::new(0));
        let start = |name: &str| {
            let (producer, topic) =
                output.producer(|b| b.transactional_id(format!("{}-{name}", input.name)));
            let copier = ExactlyOnce::new(input.member().assignors([assignor]), producer).unwrap();
            let consumer = copier.consumer().clone();
            let calls = calls.clone();
            let run = copier.run(async move |message: &Message, transaction: &Transaction| {
                let copy = Record::from_parts(message.key(), message.value());
                transaction
                    .send(&topic, copy)
                    .await
                    .map_err(|error| error.to_string())?;
                if [100, 1150, 2500].contains(&calls.fetch_add(1, Relaxed)) {
                    return Err("a passing fault".to_owned());
                }
                Ok(())
            });
            (consumer, runtime.spawn(run))
        };
        write_numbers(&input, 0..1000);
        let (first, first_run) = start("first");
        wait_until("work has begun", || calls.load(Relaxed) > 200);
        let (second, second_run) = start("second");
        write_numbers(&input, 1000..2000);
        wait_until("both have a share", || owned_partitions(&second).len() == 2);
        write_numbers(&input, 2000..RECORDS);
        first.close_blocking(PATIENCE).unwrap();
        runtime.block_on(first_run).unwrap().unwrap();
        wait_until("no lag is left", || {
            let lag = second.lag();
            lag.len() == 4 && lag.iter().all(|each| each.records() == Some(0))
        });
        second.close_blocking(PATIENCE).unwrap();
        runtime.block_on(second_run).unwrap().unwrap();
        assert!(calls.load(Relaxed) > RECORDS as usize);
        assert_each_once_and_in_key_order(output.read().iter().map(number), RECORDS);
    }
}

fn loop_says_that_the_broker_is_too_old() {
    let test = backend().topic(1);
    write_numbers(&test, 0..1);
    let (producer, _) = test.producer(|b| b.transactional_id(&test.name));
    let copier = ExactlyOnce::new(test.member(), producer)
        .unwrap()
        .max_attempts(2);
    let run = copier.run(async |_: &Message, _: &Transaction| Ok::<_, String>(()));
    assert_mentions(Runtime::new().unwrap().block_on(run).unwrap_err(), &["2.5"]);
}

#[test]
fn a_transform_that_keeps_failing_ends_the_loop_and_commits_nothing_past_it() {
    let test = backend().topic(1);
    write_numbers(&test, 0..5);
    let (producer, _) = test.producer(|b| b.transactional_id(&test.name));
    let copier = ExactlyOnce::new(test.member(), producer)
        .unwrap()
        .max_attempts(3);
    let mut seen = BTreeSet::new();
    let run = copier.run(async |message: &Message, _: &Transaction| {
        seen.insert(number(message));
        if number(message) == 0 {
            Err("it is malformed")
        } else {
            Ok(())
        }
    });
    let error = Runtime::new().unwrap().block_on(run).unwrap_err();
    assert_mentions(error, &["3 transactions", "offset 0", "it is malformed"]);
    assert_eq!(seen, BTreeSet::from([0]));
    assert_eq!(take(&test.member().build().unwrap(), 1)[0].offset(), 0);
}
