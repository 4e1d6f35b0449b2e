//! Delivery reports: the batches that have their outcome, and wait for the delivery callback.

use std::cell::Cell;
use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::task::Waker;

use kurier_producer::internal::CompletedBatch;

use super::{Partitioner, ProducerContext};
use crate::client::Panics;
use crate::config::NativeClientConfig;
use crate::message::BorrowedMessage;
use crate::sync::lock;
use crate::util::IntoOpaque;

thread_local! {
    /// The address of the [`Reports`] whose delivery callback this thread is in.
    static REPORTING_FOR: Cell<usize> = const { Cell::new(0) };
}

pub(super) struct Reports<C> {
    /// This queue needs no bound, because each batch in it keeps its share of the producer's.
    batches: Arc<Mutex<VecDeque<CompletedBatch>>>,
    /// `delivery.report.only.error`
    only_errors: bool,
    /// [`report_batch`], for the context's type of partitioner.
    report_batch: fn(&Self, &C, &CompletedBatch, &mut Panics),
}

impl<C> Reports<C> {
    pub(super) fn new<Part: Partitioner>(settings: &NativeClientConfig) -> Self
    where
        C: ProducerContext<Part>,
    {
        Self {
            batches: Arc::default(),
            only_errors: settings.value("delivery.report.only.error"),
            report_batch: report_batch::<C, Part>,
        }
    }

    /// The hook through which the I/O task hands batches over, and wakes the threads that poll.
    pub(super) fn hook(&self, pollers: Waker) -> Box<dyn Fn(CompletedBatch) + Send + Sync> {
        // A batch that is kept holds the I/O task up, so the queue must go when the producer does.
        let batches = Arc::downgrade(&self.batches);
        Box::new(move |batch| {
            if let Some(batches) = batches.upgrade() {
                lock(&batches).push_back(batch);
                pollers.wake_by_ref();
            }
        })
    }

    pub(super) fn waiting_batches(&self) -> usize {
        lock(&self.batches).len()
    }

    /// Runs the delivery callback for the records that wait. It leaves the batches that arrive
    /// meanwhile, so that a stream of them cannot outlast a deadline.
    pub(super) fn deliver_waiting(&self, context: &C, panics: &mut Panics) {
        let outer = REPORTING_FOR.replace(self.address());
        for _ in 0..self.waiting_batches() {
            let Some(batch) = lock(&self.batches).pop_front() else {
                break;
            };
            (self.report_batch)(self, context, &batch, panics);
        }
        REPORTING_FOR.set(outer);
    }

    /// Whether the caller is inside this producer's delivery callback.
    pub(super) fn is_in_callback(&self) -> bool {
        REPORTING_FOR.get() == self.address()
    }

    fn address(&self) -> usize {
        Arc::as_ptr(&self.batches).addr()
    }
}

fn report_batch<C: ProducerContext<Part>, Part: Partitioner>(
    reports: &Reports<C>,
    context: &C,
    batch: &CompletedBatch,
    panics: &mut Panics,
) {
    for index in 0..batch.len() {
        panics.catch(|| {
            let pointer = std::ptr::with_exposed_provenance_mut(batch.token(index) as usize);
            // SAFETY: `send` made the token from this type, and a record is in one completed batch.
            #[allow(unsafe_code)]
            let opaque = unsafe { C::DeliveryOpaque::from_ptr(pointer) };
            let result = BorrowedMessage::report(batch, index);
            if result.is_err() || !reports.only_errors {
                context.delivery(&result, opaque);
            }
        });
    }
}
