//! Moving a topic's keys to a new partition count.

use std::sync::Arc;
use std::time::Duration;

use kurier_cluster::io::IoThread;
use kurier_cluster::{Error, ErrorKind};

use crate::accumulator::{RecordAccumulator, TopicBuffer, closed_error};

pub(super) async fn adopt(
    accumulator: &Arc<RecordAccumulator>,
    topic: &Arc<TopicBuffer>,
    partitions: u32,
) -> Result<(), Error> {
    if partitions == 0 {
        return Err(Error::new(
            ErrorKind::Config,
            "a partition count is at least 1",
        ));
    }
    // This cursor only peeks, so that no handle's next flush misses a failure.
    let start = accumulator.failures.latest();
    if topic.partition_count() < partitions {
        // The caller may have no timer, so the wait runs on a thread that has one.
        let thread = IoThread::start("kurier-resize")?;
        let learning = thread
            .handle()
            .spawn(learn(accumulator.clone(), topic.clone(), partitions));
        learning
            .await
            .map_err(|stopped| Error::new(ErrorKind::System, stopped.to_string()))??;
    }
    let count = topic.key_rules.as_ref().map(|rules| &rules.count);
    let known = topic.partition_count();
    if known > partitions && !count.is_some_and(|count| count.may_use_fewer()) {
        let message = format!("the topic has {known} partitions; only `hold` can use fewer");
        return Err(Error::new(ErrorKind::PartitionCountChanged, message));
    }
    let flushed = accumulator.flush().await;
    flushed.and_then(|()| start.peek()).map_err(|failed| {
        let message = "the count was not adopted, as the flush before it failed";
        Error::new(failed.cause().kind(), message).caused_by(failed.cause().clone())
    })?;
    if let Some(count) = count {
        count.adopt(partitions);
    }
    Ok(())
}

/// Refreshes the metadata until it shows `partitions`, or the time for that is up.
async fn learn(
    accumulator: Arc<RecordAccumulator>,
    topic: Arc<TopicBuffer>,
    partitions: u32,
) -> Result<(), Error> {
    let asking = async {
        while topic.partition_count() < partitions && !accumulator.incomplete.is_finished() {
            accumulator.inbox.refresh(topic.index);
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    let grace = accumulator
        .config
        .missing_topic_grace
        .max(Duration::from_secs(1));
    let _ = tokio::time::timeout(grace, asking).await;
    match topic.partition_count() {
        known if known >= partitions => Ok(()),
        _ if accumulator.incomplete.is_finished() => Err(closed_error()),
        known => {
            let message = format!(
                "after {grace:?} (topic.metadata.propagation.max.ms), {known} partitions of topic \
                 {:?} are known, not {partitions}; grow the topic first",
                topic.name
            );
            Err(Error::new(ErrorKind::UnknownPartition, message))
        }
    }
}
