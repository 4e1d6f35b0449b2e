//! Appending against sealing, flushing, closing and sleeping, under shuttle. It switches threads
//! at every lock and atomic of `sync`, and reports a lost wake-up as a deadlock.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use kurier_checker::{History, Id, Outcome, Promise};
use kurier_cluster::ErrorKind;
use kurier_cluster::machine::{Action, ClientCore, Input};
use kurier_cluster::{Clock, VirtualClock};
use kurier_mock::Fault;
use kurier_mock::model::{Answer, Model};
use kurier_protocol::{ApiVersions, Compression, ErrorCode, Record};
use shuttle::future::block_on;
use shuttle::rand::{Rng, thread_rng};
use shuttle::thread;

use crate::internal::Core;
use crate::{Builder, Fate, Partitioner, Producer, Receipt, TopicView};

/// The clock jumps to a timer that is nearer than this. Any other never fires, so that it cannot
/// make up for a lost wake-up.
const SOON: Duration = Duration::from_millis(500);
const HOUR: Duration = Duration::from_secs(3600);

fn pick<T: Copy>(choices: &[T]) -> T {
    choices[thread_rng().gen_range(0..choices.len())]
}

struct Abstaining;

impl Partitioner for Abstaining {
    fn partition(&self, _: &Record<'_>, _: &TopicView<'_>) -> Option<u32> {
        None
    }
}

/// The I/O task, with a broker that answers at once.
fn drive(mut core: Core, clock: &VirtualClock, mut model: Model) -> Model {
    block_on(poll_fn(|cx| {
        while !core.is_finished() {
            let now = clock.now();
            let mut heard = false;
            core.run(now);
            while let Some(job) = core.next_job() {
                thread::spawn(|| job.run());
            }
            while let Some(action) = core.next_action() {
                heard = true;
                match action {
                    Action::Connect { id, .. } => {
                        core.handle(
                            id,
                            Input::Connected(ApiVersions::new(&model.api_versions())),
                            now,
                        );
                    }
                    Action::Write { id, frame } => {
                        core.handle(id, Input::Written(1), now);
                        let request = Bytes::from(frame.to_vec()).slice(4..);
                        if let Answer::Reply { frame, .. } = model.handle(1, &request, 0, false) {
                            core.handle(id, Input::Received(frame.slice(4..)), now);
                        }
                    }
                    Action::Close { .. } | Action::LogInAgain { .. } => {}
                }
            }
            if !heard && !core.is_finished() {
                match core.sleep(now, cx.waker()) {
                    wake_at if wake_at <= now + SOON => {
                        clock.set(wake_at.max(now));
                        // While time passes, other threads run.
                        thread::yield_now();
                    }
                    _ => return Poll::Pending,
                }
            }
        }
        Poll::Ready(())
    }));
    model
}

fn outcome(receipt: &Receipt) -> Outcome {
    match receipt.outcome().expect("a record has no outcome") {
        Ok(ack) => Outcome::Written {
            partition: ack.partition(),
            offset: ack.offset(),
        },
        Err(failure) => Outcome::Failed {
            partition: failure.partition(),
            fate: match failure.fate() {
                Fate::NotWritten => kurier_checker::Fate::NotWritten,
                Fate::MaybeWritten => kurier_checker::Fate::MaybeWritten,
            },
        },
    }
}

fn send(producer: &Producer, sender: u8, promise: Promise) -> History {
    let topic = producer.topic("t").unwrap();
    let mut history = History::new(promise, HOUR);
    let mut receipts = Vec::new();
    for _ in 0..3 {
        let ids: Vec<_> = (0..pick(&[1, 1, 3])).map(|_| history.offer(0)).collect();
        let values: Vec<_> = ids
            .iter()
            .map(|&id| [[sender, id as u8]; 20].concat())
            .collect();
        let record = |value| {
            Record::from_parts(
                pick(&[None, Some(b"a"), Some(b"b")]).map(|k| &k[..]),
                Some(value),
            )
        };
        let records: Vec<_> = values.iter().map(|value| record(&value[..])).collect();
        let (accepted, refusal) = match records[..] {
            [one] => {
                block_on(topic.send(one)).map_or_else(|e| (vec![], Some(e)), |r| (vec![r], None))
            }
            _ => match block_on(topic.send_all(&records)) {
                Ok(all) => (all.into_iter().collect(), None),
                Err(error) => (error.receipts.into_iter().collect(), Some(error.cause)),
            },
        };
        assert!(refusal.is_none_or(|e| matches!(e.kind(), ErrorKind::Closed | ErrorKind::Stopped)));
        for (id, receipt) in ids.into_iter().zip(accepted) {
            history.accept(id, Duration::ZERO);
            receipts.push((id, receipt));
        }
    }
    match pick(&[0, 1, 2]) {
        0 => drop(block_on(producer.close(pick(&[Duration::ZERO, HOUR])))),
        1 if producer.config().linger < SOON => {
            for (_, receipt) in &mut receipts {
                let _ = block_on(receipt);
            }
        }
        _ => drop(block_on(producer.flush())),
    }
    for (id, receipt) in &receipts {
        history
            .resolve(*id, outcome(receipt), Duration::ZERO)
            .unwrap();
    }
    history
}

fn scenario() {
    let mut model = Model::new([("broker".to_owned(), 9092)]);
    model
        .create_topic("t", pick(&[1, 2]), Default::default())
        .unwrap();
    let code = pick(&[
        ErrorCode::MESSAGE_TOO_LARGE,
        ErrorCode::POLICY_VIOLATION,
        ErrorCode::REQUEST_TIMED_OUT,
    ]);
    model.inject(Fault::error(code).after(pick(&[0, 1, 99])));
    let promise = pick(&[Promise::OnceInOrder, Promise::OnceInOrder, Promise::Gapless]);
    let builder = Builder::new("broker")
        .linger(pick(&[Duration::ZERO, Duration::from_millis(5), HOUR]))
        .batch_size(pick(&[0, 200, 4096]))
        .buffer_memory(pick(&[1024, 2048, 1 << 20]))
        .buffer_memory_per_broker(pick(&[0, 0, 1000]))
        .set("queue.buffering.max.messages", pick(&["0", "0", "2"]))
        .compression(pick(&[
            Compression::None,
            Compression::None,
            Compression::Lz4,
        ]))
        .stop_on_failure(promise == Promise::Gapless)
        .configure(|config| {
            config.compression_jobs = Some(1);
            config.inline_compression_bytes = Some(0);
        });
    let builder = if pick(&[true, false, false]) {
        builder.partitioner(Abstaining)
    } else {
        builder
    };
    let clock = Arc::new(VirtualClock::default());
    let (producer, core) = builder
        .build_parts(Clock::Virtual(clock.clone()), 1)
        .unwrap();
    let io = thread::spawn(move || drive(core, &clock, model));
    let senders = [0, 1].map(|sender| {
        let producer = producer.clone();
        thread::spawn(move || send(&producer, sender, promise))
    });
    drop(producer);
    let histories = senders.map(|sender| sender.join().unwrap());
    let model = io.join().unwrap();
    for (sender, history) in (0..).zip(&histories) {
        let mut judge = history.judge();
        for (index, partition) in (0..).zip(&model.topics["t"].partitions) {
            let mut log = Vec::new();
            partition.log.for_each_record(|offset, record| {
                let own = record.value_bytes().filter(|value| value[0] == sender);
                log.extend(own.map(|value| (offset, Id::from(value[1]))));
            });
            judge.read(index, log).unwrap();
        }
        judge.finish().unwrap();
    }
}

/// `KURIER_SCHEDULES` sets how many are tried.
#[test]
fn no_schedule_loses_a_record_or_a_wake_up() {
    let schedules = std::env::var("KURIER_SCHEDULES").map_or(1500, |n| n.parse().unwrap());
    let mut config = shuttle::Config::new();
    config.stack_size = 1 << 20;
    let random = shuttle::scheduler::RandomScheduler::new_from_seed(1, schedules);
    shuttle::Runner::new(random, config.clone()).run(scenario);
    // This one holds a thread back for long, which chance seldom does.
    let stubborn = shuttle::scheduler::PctScheduler::new_from_seed(1, 3, schedules);
    shuttle::Runner::new(stubborn, config).run(scenario);
}
