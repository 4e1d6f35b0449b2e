//! Members of a group, for tests.

use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};
use std::thread::JoinHandle;

use kurier::{CommitReport, Consumer, ConsumerBuilder, Message, Notice, NoticeKind, Record};

use crate::{Fixture, PATIENCE, millis, wait_until};

impl Fixture {
    /// A member of a group named as the topic, which soon hears of a rebalance.
    pub fn member(&self) -> ConsumerBuilder {
        Consumer::builder(self.backend.bootstrap())
            .group(&self.name)
            .subscribe([&self.name])
            .set("heartbeat.interval.ms", "100")
    }

    /// Writes this many more records to each of the first `partitions`.
    pub fn write_to_each(&self, partitions: u32, records: usize) {
        let (producer, topic) = self.producer(|b| b);
        for _ in 0..records {
            for partition in 0..partitions {
                topic
                    .send_blocking(Record::new("x").partition(partition))
                    .unwrap();
            }
        }
        producer.flush_blocking().unwrap();
    }
}

/// The next `count` messages, none of them marked done.
#[track_caller]
pub fn take(consumer: &Consumer, count: usize) -> Vec<Message> {
    let mut messages = Vec::new();
    wait_until("the messages have come", || {
        while messages.len() < count
            && let Poll::Ready(next) = consumer.poll_recv(&mut Context::from_waker(Waker::noop()))
        {
            messages.push(next.unwrap().expect("the consumer is closed"));
        }
        messages.len() == count
    });
    messages
}

pub fn owned_partitions(consumer: &Consumer) -> Vec<u32> {
    consumer.lag().iter().map(|each| each.partition()).collect()
}

#[track_caller]
pub fn await_partitions(consumer: &Consumer, count: usize) {
    wait_until("the member has its share", || consumer.lag().len() == count);
}

/// The next notice of this kind. Those of other kinds are dropped.
#[track_caller]
pub fn await_notice(consumer: &Consumer, kind: NoticeKind) -> Notice {
    let mut found = None;
    wait_until("the notice has come", || {
        found = consumer
            .take_notices()
            .into_iter()
            .find(|each| each.kind() == kind);
        found.is_some()
    });
    found.unwrap()
}

pub fn offsets(messages: &[Message]) -> Vec<i64> {
    messages.iter().map(Message::offset).collect()
}

/// A thread that takes a consumer's records, notes each in a shared list, and marks it done.
pub struct Worker {
    pub consumer: Consumer,
    thread: JoinHandle<()>,
}

impl Worker {
    pub fn start(builder: ConsumerBuilder, handled: &Arc<Mutex<Vec<(u32, i64)>>>) -> Self {
        let consumer = builder.build().unwrap();
        let own = consumer.clone();
        let handled = handled.clone();
        let thread = std::thread::spawn(move || {
            while let Some(message) = own.recv_blocking().unwrap() {
                // The pause keeps a message in hand when a rebalance comes.
                std::thread::sleep(millis(1));
                handled
                    .lock()
                    .unwrap()
                    .push((message.partition(), message.offset()));
                message.done();
            }
        });
        Self { consumer, thread }
    }

    pub fn close(self) -> CommitReport {
        let report = self.consumer.close_blocking(PATIENCE).unwrap();
        self.thread.join().unwrap();
        report
    }
}
