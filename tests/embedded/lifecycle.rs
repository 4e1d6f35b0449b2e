//! Waiting for room, flush, close, drop, callbacks and runtimes.

use std::pin::pin;
use std::sync::{Arc, Mutex, mpsc};
use std::task::{Context, Waker};
use std::time::Duration;

use kurier::{ErrorCode, ErrorKind, Fate, Producer, Record, WaitError};
use kurier_mock::{Fault, RequestKind};
use kurier_tests::{PATIENCE, Sample, assert_mentions, failure, millis, wait_until};

use crate::backend;

fn poll_once<F: Future>(future: std::pin::Pin<&mut F>) -> bool {
    future
        .poll(&mut Context::from_waker(Waker::noop()))
        .is_ready()
}

#[tokio::test]
async fn waiters_are_admitted_in_order_and_a_dropped_send_queues_nothing() {
    let test = backend().topic(1);
    let (producer, topic) = test.informed_producer(|b| b.set("queue.buffering.max.messages", "10"));
    test.mock().pause_broker(1).unwrap();
    let values: Vec<_> = (0..1000).map(|n| n.to_string()).collect();
    let mut waiting = Vec::new();
    for value in &values {
        let (topic, value) = (topic.clone(), value.clone());
        let mut send = Box::pin(async move { topic.send(Record::new(&value)).await });
        if !poll_once(send.as_mut()) {
            waiting.push(send);
            assert!(!poll_once(pin!(
                producer
                    .topic(&test.name)
                    .unwrap()
                    .send(Record::new("dropped"))
            )));
        }
    }
    assert_eq!(waiting.len(), 990);
    assert_eq!(
        topic.try_send(Record::new("newcomer")).unwrap_err().kind(),
        ErrorKind::BufferFull
    );

    test.mock().resume_broker(1).unwrap();
    // Spawned backwards: the order was fixed by the first poll.
    for task in waiting
        .into_iter()
        .rev()
        .map(tokio::spawn)
        .collect::<Vec<_>>()
    {
        task.await.unwrap().unwrap();
    }
    producer.flush().await.unwrap();
    assert_eq!(test.values(), values);
}

/// A task waits for room with `own_sends` sends, ahead of another sender that is never polled again.
/// Returns how many more records the task can send once its first has been admitted.
async fn records_in_a_turn(own_sends: usize) -> usize {
    const ROOM: usize = 2000;
    let test = backend().topic(1);
    let (producer, topic) =
        test.informed_producer(|b| b.set("queue.buffering.max.messages", ROOM.to_string()));
    let task = tokio::spawn(async move {
        let record = Record::new("x");
        let fill = || (0..).take_while(|_| topic.try_send(record).is_ok()).count();
        test.mock().pause_broker(1).unwrap();
        assert_eq!(fill(), ROOM);
        let mut own = Vec::from_iter((0..own_sends).map(|_| Box::pin(topic.send(record))));
        for send in &mut own {
            assert!(!poll_once(send.as_mut()));
        }
        let mut other = pin!(topic.send(record));
        std::thread::scope(|scope| {
            scope.spawn(|| assert!(!poll_once(other.as_mut())));
        });
        test.mock().resume_broker(1).unwrap();
        producer.flush().await.unwrap();
        own.remove(0).await.unwrap();
        fill()
    });
    task.await.unwrap()
}

#[tokio::test]
async fn an_admitted_task_keeps_its_turn_for_a_limited_number_of_records() {
    // A record that opens or grows a batch counts twice.
    let records = records_in_a_turn(1).await;
    assert!((500..=1024).contains(&records), "{records}");
}

#[tokio::test]
async fn an_admitted_task_never_passes_a_waiting_send_of_its_own() {
    assert_eq!(records_in_a_turn(2).await, 0);
}

#[test]
fn a_wait_for_room_ends_with_its_cause() {
    let test = backend().topic(1);
    let (_producer, topic) =
        test.informed_producer(|b| b.buffer_memory(8192).max_block(millis(500)));
    test.mock().stop_broker(1).unwrap();
    let error = std::iter::repeat_with(|| topic.send_blocking(Record::new(&[0; 500])))
        .find_map(Result::err);
    assert_mentions(
        error.unwrap(),
        &[
            "max.block.ms",
            "buffer.memory",
            "broker 1",
            "cannot connect",
        ],
    );
}

#[test]
fn send_all_says_how_many_it_accepted() {
    let test = backend().topic(1);
    let (_producer, topic) = test.producer(|b| b.max_request_size(1000));
    let records = [
        Record::new("a"),
        Record::new("b"),
        Record::new(&[0; 1000]),
        Record::new("c"),
    ];
    let error = topic.send_all_blocking(&records).unwrap_err();
    assert_eq!(
        (error.accepted(), error.cause().kind()),
        (2, ErrorKind::RecordTooLarge)
    );
    error.into_receipts().all_blocking().unwrap();
    assert_eq!(test.values(), ["a", "b"]);
}

#[test]
fn each_clone_hears_of_a_failure_once() {
    let test = backend().topic(1);
    let (producer, topic) = test.producer(|b| b);
    let clone = producer.clone();
    test.mock()
        .inject(Fault::error(ErrorCode::TOPIC_AUTHORIZATION_FAILED));
    topic.send_all_blocking(&[Record::new("a"); 3]).unwrap();
    for handle in [producer, clone] {
        let error = handle.flush_blocking().unwrap_err();
        assert_eq!((error.not_written(), error.maybe_written()), (3, 0));
        assert_mentions(error, &["TOPIC_AUTHORIZATION_FAILED", "ACLs"]);
        handle.flush_blocking().unwrap();
    }
}

#[test]
fn close_at_its_timeout_tells_the_sent_from_the_unsent() {
    let test = backend().topic(1);
    let (producer, topic) = test.producer(|b| b);
    test.mock().inject(Fault::stall());
    let sent = topic.try_send(Record::new("sent")).unwrap();
    wait_until("the broker has it", || {
        test.mock().requests(RequestKind::Produce) == 1
    });
    let unsent = topic.try_send(Record::new("unsent")).unwrap();

    let error = producer.clone().close_blocking(millis(100)).unwrap_err();
    assert_eq!((error.not_written(), error.maybe_written()), (1, 1));
    assert_eq!(
        [sent, unsent].map(|r| r.outcome().unwrap().unwrap_err().fate()),
        [Fate::MaybeWritten, Fate::NotWritten]
    );
    assert_eq!(
        topic.try_send(Record::new("late")).unwrap_err().kind(),
        ErrorKind::Closed
    );
    assert_eq!(test.values(), ["sent"]);
    assert_eq!(producer.buffered_bytes(), 0);
}

#[test]
fn records_drain_after_the_last_handle_is_dropped() {
    let test = backend().topic(1);
    let sent = Sample::value("x").send(&test.producer(|b| b.linger(Duration::from_secs(50))).1);
    test.assert_holds([sent]);
}

#[test]
fn huge_and_zero_timeouts_are_taken_as_they_are_meant() {
    let test = backend().topic(1);
    let (producer, topic) = test.producer(|b| {
        (b.linger(Duration::MAX)
            .delivery_timeout(Duration::MAX)
            .max_block(Duration::MAX))
        .request_timeout(Duration::MAX)
    });
    let sent = Sample::value("x").send(&topic);
    producer.close_blocking(Duration::MAX).unwrap();
    producer.close_blocking(Duration::ZERO).unwrap();
    producer.flush_blocking().unwrap();
    test.assert_holds([sent]);
}

#[test]
fn a_failure_callback_can_neither_deadlock_nor_stop_the_producer() {
    let test = backend().topic(1);
    let (handle, (seen, heard)) = (Arc::new(Mutex::new(None::<Producer>)), mpsc::channel());
    let inner = handle.clone();
    let (producer, topic) = test.producer(|b| {
        b.on_failure(move |failure| {
            let flushed = inner
                .lock()
                .unwrap()
                .take()
                .map(|producer| producer.flush_blocking());
            let refusal = flushed.map(|result| result.unwrap_err().cause().kind());
            seen.send((failure.record().value_bytes().unwrap().to_vec(), refusal))
                .unwrap();
            panic!("as the test intends");
        })
    });
    *handle.lock().unwrap() = Some(producer.clone());
    test.mock()
        .inject(Fault::error(ErrorCode::POLICY_VIOLATION));
    topic
        .send_all_blocking(&[Record::new("a"), Record::new("b")])
        .unwrap();
    assert_eq!(producer.flush_blocking().unwrap_err().not_written(), 2);
    let heard: Vec<_> = heard.try_iter().collect();
    assert_eq!(
        heard,
        [
            (b"a".to_vec(), Some(ErrorKind::WouldDeadlock)),
            (b"b".to_vec(), None)
        ]
    );
    test.assert_holds([Sample::value("after").send(&topic)]);
}

#[tokio::test]
async fn on_the_callers_runtime_a_blocking_call_is_refused_and_harms_nothing() {
    let test = backend().topic(1);
    let (producer, topic) = test.producer(|b| b.runtime(tokio::runtime::Handle::current()));
    topic.send(Record::new("a")).await.unwrap().await.unwrap();
    let receipt = topic.try_send(Record::new("b")).unwrap();
    assert!(matches!(receipt.wait(), Err(WaitError::WouldDeadlock(_))));
    assert_eq!(
        producer.flush_blocking().unwrap_err().cause().kind(),
        ErrorKind::WouldDeadlock
    );
    assert_eq!(receipt.await.unwrap().offset(), Some(1));
    let elsewhere =
        tokio::task::spawn_blocking(move || topic.send_blocking(Record::new("c")).unwrap().wait());
    assert_eq!(elsewhere.await.unwrap().unwrap().offset(), Some(2));
    producer.close(PATIENCE).await.unwrap();
}

#[test]
fn an_unreachable_broker_is_named_and_the_others_go_on() {
    let test = backend().topic(3);
    let (_producer, topic) = test.informed_producer(|b| b.delivery_timeout(millis(3000)));
    test.mock().stop_broker(2).unwrap();
    let lost = topic.try_send(Record::new("lost").partition(1)).unwrap();
    let kept = [0, 2].map(|partition| Sample::value("kept").send_to(&topic, Some(partition)));
    let failure = failure(lost);
    assert_eq!(
        (failure.fate(), failure.cause().broker()),
        (Fate::NotWritten, Some(2))
    );
    assert_mentions(
        failure,
        &[
            "delivery.timeout.ms",
            &test.mock().port(2).unwrap().to_string(),
            "refused",
        ],
    );
    test.mock().start_broker(2).unwrap();
    test.assert_holds(kept);
}

#[test]
fn a_topic_alone_can_close_and_a_failure_keeps_its_fate_through_a_question_mark() {
    let test = backend().topic(2);
    let last = |_: &Record<'_>, topic: &kurier::TopicView<'_>| Some(topic.partition_count() - 1);
    let shared: Arc<dyn kurier::Partitioner> = Arc::new(last);
    let topic = test.producer(|b| b.partitioner(shared)).1;
    let send = || -> Result<u32, kurier::Error> {
        Ok(topic.try_send(Record::new("x"))?.wait()?.partition())
    };
    assert_eq!(send().unwrap(), 1);
    test.mock()
        .inject(Fault::error(ErrorCode::POLICY_VIOLATION));
    let error = send().unwrap_err();
    assert_eq!(
        (error.kind(), error.code()),
        (ErrorKind::Rejected, Some(ErrorCode::POLICY_VIOLATION))
    );
    assert_mentions(error, &["was not written"]);
    topic.producer().close_blocking(PATIENCE).unwrap();
    assert_eq!(send().unwrap_err().kind(), ErrorKind::Closed);
}
