use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::thread;

use rdkafka::consumer::base_consumer::PartitionQueue;
use rdkafka::consumer::{Consumer, Rebalance, StreamConsumer};
use rdkafka::error::KafkaResult;
use rdkafka::producer::Producer;
use rdkafka::{Message, Offset};

use super::support::*;

fn take_from(queue: &PartitionQueue<Journal>, count: usize) -> Vec<KafkaResult<(i32, i64)>> {
    let next = || queue.poll(PATIENCE).unwrap();
    (0..count)
        .map(|_| next().map(|message| (message.partition(), message.offset())))
        .collect()
}

pub fn splitting() {
    let topic = filled(3, 2);
    let itself = Arc::new(OnceLock::<Weak<Member>>::new());
    let queues = Arc::new(Mutex::new(Vec::new()));
    let (weak, split) = (itself.clone(), queues.clone());
    let journal = Journal::with(move |_, rebalance| {
        if let Rebalance::Assign(list) = rebalance {
            let consumer = weak.get().unwrap().upgrade().unwrap();
            let topic = list.elements()[0].topic().to_owned();
            *split.lock().unwrap() = [0, 1]
                .map(|partition| consumer.split_partition_queue(&topic, partition).unwrap())
                .into();
        }
    });
    let member = hooked(&new_name(), &[EOF], journal);
    itself.set(Arc::downgrade(&member)).unwrap();
    member.subscribe(&[&topic]).unwrap();
    let main = [(); 3].map(|()| next(&member).map(|message| message.partition()));
    see("C13 the main queue", (main, take_for(&member, 300)));
    let queues: Vec<PartitionQueue<_>> = std::mem::take(&mut queues.lock().unwrap());
    see(
        "C13 one queue, while the other is left",
        take_from(&queues[1], 3),
    );
    let again = member.split_partition_queue(&topic, 0).unwrap();
    see(
        "C13 split again",
        (take_from(&queues[0], 1), take_from(&again, 2)),
    );
    see("C12 with split queues", position(&member));

    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .build()
        .unwrap();
    runtime.block_on(async {
        let consumer: Arc<StreamConsumer> =
            Arc::new(consumer_config(&new_name(), &[]).create().unwrap());
        let queue = consumer.split_partition_queue(&topic, 1).unwrap();
        consumer
            .assign(&list(
                &topic,
                &[(0, Offset::Offset(1)), (1, Offset::Offset(0))],
            ))
            .unwrap();
        let received = [queue.recv().await, consumer.recv().await];
        see(
            "C13 streams",
            received.map(|item| item.map(|message| (message.partition(), message.offset()))),
        );
    });
}

pub fn waking() {
    let topic = topic(1, &[]);
    let member = hooked(&new_name(), &[EOF], Journal::default());
    let mut queue = member.split_partition_queue(&topic, 0).unwrap();
    let wakes = Arc::new(AtomicUsize::new(0));
    let (counter, poller) = (wakes.clone(), thread::current().id());
    queue.set_nonempty_callback(move || {
        counter.fetch_add(usize::from(thread::current().id() != poller), SeqCst);
    });
    let drain = || {
        std::iter::from_fn(|| queue.poll(millis(0)).map(|item| item.is_ok()))
            .filter(|&is_record| is_record)
            .count()
    };
    let wakes_after_a_while = || {
        assert!(eventually(|| wakes.load(SeqCst) > 0));
        thread::sleep(millis(400));
        wakes.swap(0, SeqCst)
    };
    member
        .assign(&list(&topic, &[(0, Offset::Beginning)]))
        .unwrap();
    see("C14 an end wakes", (wakes_after_a_while(), drain()));
    append(&topic, 0..1, 2);
    thread::sleep(millis(200));
    append(&topic, 0..1, 2);
    see(
        "C14 once until it is drained",
        (wakes_after_a_while(), drain()),
    );
    append(&topic, 0..1, 1);
    see("C14 and then again", (wakes_after_a_while(), drain()));
}

/// One partition has three times what the queues may hold, and nobody polls it.
pub fn starving() {
    let topic = topic(2, &[]);
    let (producer, _) = base(&[]);
    let payload = "x".repeat(100_000);
    for _ in 0..250 {
        assert_eq!(send(&producer, record(&topic, &payload).partition(0)), None);
    }
    producer.flush(PATIENCE).unwrap();
    let member = hooked(
        &new_name(),
        &[("queued.max.messages.kbytes", "8000")],
        Journal::default(),
    );
    let queues = [0, 1].map(|partition| member.split_partition_queue(&topic, partition).unwrap());
    member
        .assign(&list(
            &topic,
            &[(0, Offset::Beginning), (1, Offset::Beginning)],
        ))
        .unwrap();
    take_for(&member, 1000);
    append(&topic, 1..2, 2);
    see(
        "C13 a full queue starves no other",
        take_from(&queues[1], 2),
    );
    let offsets = take_from(&queues[0], 250)
        .into_iter()
        .map(|item| item.unwrap().1);
    see("C13 the full queue is whole", offsets.eq(0..250));
}
