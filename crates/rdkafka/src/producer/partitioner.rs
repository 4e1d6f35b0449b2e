//! Partitioners of the user's own.

use std::sync::{Arc, PoisonError, RwLock};

use kurier::{Record, TopicView};

use super::ProducerContext;
use crate::config::NativeClientConfig;
use crate::sentinels::PARTITION_UA;

/// Chooses partitions in place of the `partitioner` setting. Records with a null key are not put to
/// it unless `sticky.partitioning.linger.ms` is 0.
pub trait Partitioner {
    /// A partition below `partition_cnt`. Any other number fails the record.
    fn partition(
        &self,
        topic_name: &str,
        key: Option<&[u8]>,
        partition_cnt: i32,
        is_partition_available: impl Fn(i32) -> bool,
    ) -> i32;
}

/// The partitioner type of a context that has none.
#[derive(Clone)]
pub struct NoCustomPartitioner {}

impl Partitioner for NoCustomPartitioner {
    fn partition(&self, _: &str, _: Option<&[u8]>, _: i32, _: impl Fn(i32) -> bool) -> i32 {
        PARTITION_UA
    }
}

type Choose<'a> = Box<dyn Fn(Option<&[u8]>, &TopicView<'_>) -> i32 + Send + Sync + 'a>;

/// A context's partitioner, lent to kurier until the [`Loan`] is dropped.
pub(super) struct Lent {
    choose: Arc<RwLock<Option<Choose<'static>>>>,
    skips_null_keys: bool,
}

/// Dropping it takes the partitioner back, so that kurier cannot call it after its context has gone.
pub(super) struct Loan(Arc<RwLock<Option<Choose<'static>>>>);

impl Loan {
    /// `None` if the context has no partitioner.
    ///
    /// # Safety
    ///
    /// The loan must be dropped while all that `C` borrows is still alive.
    #[allow(unsafe_code)]
    pub(super) unsafe fn new<C: ProducerContext<Part>, Part: Partitioner>(
        context: Arc<C>,
    ) -> Option<Self> {
        context.get_custom_partitioner()?;
        let choose: Choose<'_> = Box::new(move |key, topic| {
            let has_leader = |partition: i32| topic.leader(partition as u32).is_some();
            context
                .get_custom_partitioner()
                .map_or(PARTITION_UA, |own| {
                    own.partition(
                        topic.name(),
                        key,
                        topic.partition_count() as i32,
                        has_leader,
                    )
                })
        });
        // SAFETY: only the lifetime changes. The loan's drop waits for any call, and frees the box.
        let choose = unsafe { std::mem::transmute::<Choose<'_>, Choose<'static>>(choose) };
        Some(Self(Arc::new(RwLock::new(Some(choose)))))
    }

    pub(super) fn lend(&self, settings: &NativeClientConfig) -> Lent {
        Lent {
            choose: self.0.clone(),
            skips_null_keys: settings.sticky_millis() > 0,
        }
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        *self.0.write().unwrap_or_else(PoisonError::into_inner) = None;
    }
}

impl kurier::Partitioner for Lent {
    fn partition(&self, record: &Record<'_>, topic: &TopicView<'_>) -> Option<u32> {
        if self.skips_null_keys && record.key_bytes().is_none() {
            return None;
        }
        let choose = self.choose.read().unwrap_or_else(PoisonError::into_inner);
        let partition = match &*choose {
            Some(choose) => choose(record.key_bytes(), topic),
            None => PARTITION_UA,
        };
        // A negative number becomes one that no topic has, so the record fails.
        Some(partition as u32)
    }
}
