//! Whether a hot key slows the partitions that do not hold it, under a processor on a group.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use kurier::{Consumer, Message, Processor, Producer, Record};
use kurier_mock::MockCluster;
use tokio::sync::Notify;

const RECORDS: u32 = 100_000;
const PARTITIONS: u32 = 12;
const HANDLER_TIME: Duration = Duration::from_millis(5);

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

#[tokio::main]
async fn main() -> Result<()> {
    // With the larger records, the hot partition alone holds more than a consumer fetches ahead.
    for value_bytes in [1, 1000] {
        compare(&vec![0; value_bytes]).await?;
    }
    Ok(())
}

async fn compare(value: &[u8]) -> Result<()> {
    let cluster = MockCluster::start(3)?;
    cluster.create_topic("orders", PARTITIONS)?;
    let producer = Producer::builder(cluster.bootstrap()).build()?;
    let orders = producer.topic("orders")?;
    let hot_partition = orders
        .send(Record::new(value).key("hot"))
        .await?
        .await?
        .partition();
    for number in 1..RECORDS {
        let key = if number % 10 < 3 {
            "hot".to_owned()
        } else {
            number.to_string()
        };
        orders.send(Record::new(value).key(&key)).await?;
    }
    producer.flush().await?;

    let all = 0..PARTITIONS;
    let others = all.clone().filter(|&partition| partition != hot_partition);
    let without = time_for_others(&cluster, "without", others, hot_partition).await?;
    let with = time_for_others(&cluster, "with", all, hot_partition).await?;
    println!(
        "With values of {} B, the other partitions took {without:.2?} alone, and {with:.2?} beside the hot one.",
        value.len()
    );
    Ok(())
}

async fn time_for_others(
    cluster: &MockCluster,
    group: &str,
    partitions: impl Iterator<Item = u32>,
    hot_partition: u32,
) -> Result<Duration> {
    let stats = cluster.stats("orders")?;
    let records = u64::from(RECORDS) - stats[hot_partition as usize].records();
    let progress = Arc::new((AtomicU64::new(records), Notify::new()));
    let started = Instant::now();
    let consumer = Consumer::builder(cluster.bootstrap())
        .group(group)
        .assign(partitions.map(|partition| ("orders", partition)))
        .build()?;
    let shared = progress.clone();
    let processor = Processor::for_group(consumer.clone(), move |message: Message, _| {
        let shared = shared.clone();
        async move {
            tokio::time::sleep(HANDLER_TIME).await;
            let (left, finished) = &*shared;
            if message.partition() != hot_partition && left.fetch_sub(1, Relaxed) == 1 {
                finished.notify_one();
            }
            Ok::<_, String>(())
        }
    });
    let run = tokio::spawn(processor.run());
    progress.1.notified().await;
    let took = started.elapsed();
    consumer.close(Duration::from_secs(10)).await?;
    run.await??;
    Ok(took)
}
