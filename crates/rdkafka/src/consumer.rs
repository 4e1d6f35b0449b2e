//! Only the trait that programs put on a context which their producer shares. To consume, keep
//! rdkafka beside this crate.

use std::time::Duration;

use crate::context::ClientContext;
use crate::error::KafkaResult;
use crate::topic_partition_list::TopicPartitionList;
use crate::util::Timeout;

/// A consumer's callbacks. Nothing in this crate calls them.
pub trait ConsumerContext: ClientContext + Sized {
    /// Takes the outcome of a commit.
    fn commit_callback(&self, _result: KafkaResult<()>, _offsets: &TopicPartitionList) {}

    /// How often a consumer looks for events.
    fn main_queue_min_poll_interval(&self) -> Timeout {
        Duration::from_secs(1).into()
    }
}

/// A context with the default callbacks.
#[derive(Clone, Debug, Default)]
pub struct DefaultConsumerContext;

impl ClientContext for DefaultConsumerContext {}

impl ConsumerContext for DefaultConsumerContext {}
