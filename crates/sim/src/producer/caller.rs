//! The application: it sends, cancels, flushes and closes, and tells the checker what it hears.
//!
//! A future is polled only after its waker was called, so a lost wake-up shows as a hang.

use std::collections::BTreeMap;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use kurier::{Error, ErrorKind, Fate, FlushError, Producer, Receipt, Record, Topic};
use kurier_checker::{History, Id};
use kurier_cluster::Time;

use super::audit::Label;
use super::plan::Plan;
use super::reached::Seen;
use super::reports::HookedOutcomes;
use super::transactions::{Answer, Stage, Step, TransactionCaller};
use crate::net::{Scheduler, TOPICS, WakeFlag, pick};

/// A record that owns its bytes.
struct Draft {
    id: Id,
    key: Option<[u8; 1]>,
    value: Vec<u8>,
    partition: Option<u32>,
}

impl Draft {
    fn record(&self) -> Record<'_> {
        Record::from_parts(self.key.as_ref().map(|key| &key[..]), Some(&self.value))
            .partition(self.partition)
    }
}

enum Done {
    Sent(Vec<(Id, Receipt)>, Option<Error>),
    /// With the records that it had to wait for.
    Flushed(Vec<Id>, Result<(), FlushError>),
    Transacted(Answer),
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
enum Kind {
    Send,
    SendAll,
    Flush,
    Close,
    Transact,
}

struct Call {
    kind: Kind,
    future: Pin<Box<dyn Future<Output = Done>>>,
    woken: Arc<WakeFlag>,
    deadline: Time,
}

pub struct Caller {
    /// `None` once dropped. All flushes go through this one handle.
    handles: Option<(Rc<Producer>, Vec<Topic>)>,
    calls: Vec<Call>,
    receipts: BTreeMap<Id, Receipt>,
    receipts_woken: Arc<WakeFlag>,
    /// Failures by receipts, less those that flush and close have reported: not and maybe written.
    unreported: [i64; 2],
    /// Flushes that wait together may each report the same failure.
    had_overlapping_flushes: bool,
    outcomes: usize,
    largest_value: usize,
    pub transactions: Option<TransactionCaller>,
}

impl Caller {
    pub fn new(producer: Producer, plan: &Plan) -> Result<Self> {
        let topics = TOPICS[..plan.cluster.topics.len()]
            .iter()
            .map(|name| producer.topic(name));
        let topics = topics.collect::<Result<_, _>>()?;
        Ok(Self {
            handles: Some((Rc::new(producer), topics)),
            calls: Vec::new(),
            receipts: BTreeMap::new(),
            receipts_woken: WakeFlag::new(),
            unreported: [0; 2],
            had_overlapping_flushes: false,
            outcomes: 0,
            largest_value: plan.largest_value,
            transactions: plan
                .transactions
                .then(|| TransactionCaller::new(plan.has_fatal_faults())),
        })
    }

    pub fn is_idle(&self) -> bool {
        self.calls.is_empty() && self.receipts.is_empty()
    }

    pub fn buffered_bytes(&self) -> usize {
        self.handles
            .as_ref()
            .map_or(0, |(producer, _)| producer.buffered_bytes())
    }

    fn draft(&self, topic: usize, scheduler: &mut Scheduler, history: &mut History) -> Draft {
        let id = history.offer(topic as u32);
        let random = &mut scheduler.random;
        let mut value = Label {
            id,
            topic: topic as u8,
        }
        .to_bytes();
        value.resize(value.len() + random.usize(..=self.largest_value), id as u8);
        let key = (random.u8(..4) > 0).then(|| [random.u8(..6)]);
        let partition =
            (random.u8(..12) == 0).then(|| pick(random, &[0, 0, 0, 1, 1, 2, 6, 99_999]));
        Draft {
            id,
            key,
            value,
            partition,
        }
    }

    fn start(&mut self, kind: Kind, deadline: Time, future: impl Future<Output = Done> + 'static) {
        self.calls.push(Call {
            kind,
            future: Box::pin(future),
            woken: WakeFlag::new(),
            deadline,
        });
    }

    pub fn call(
        &mut self,
        plan: &Plan,
        scheduler: &mut Scheduler,
        history: &mut History,
    ) -> Result<()> {
        // The records of a `send_all` are accepted unseen, so nothing may come between them.
        let in_bulk = self.calls.iter().any(|call| call.kind == Kind::SendAll);
        if in_bulk {
            return Ok(());
        }
        let Some((producer, topics)) = self.handles.clone() else {
            return Ok(());
        };
        if self.transactions.is_some() {
            let steps = [Step::Commit, Step::Commit, Step::Abort, Step::SendOffsets];
            let wanted = scheduler
                .one_in(4)
                .then(|| pick(&mut scheduler.random, &steps));
            self.begin(history);
            self.transact(wanted, scheduler, history)?;
        }
        let index = scheduler.random.usize(..topics.len());
        let topic = topics[index].clone();
        match scheduler.random.u8(..40) {
            0..16 => self.try_send(&topic, index, scheduler, history)?,
            16..29 => {
                let deadline = scheduler.now + producer.config().max_block;
                let draft = self.draft(index, scheduler, history);
                self.start(Kind::Send, deadline, async move {
                    single(draft.id, topic.send(draft.record()).await)
                });
                self.poll(scheduler, history)?;
                if self
                    .calls
                    .last()
                    .is_some_and(|call| call.kind == Kind::Send)
                {
                    scheduler.counts.note(Seen::SendWaited);
                }
            }
            29..32 if self.calls.is_empty() => self.send_all(topic, index, scheduler, history),
            32..35 if self.may_cancel() => self.cancel_one(scheduler),
            35 | 36 => {
                tracing::trace!("CALL flush");
                scheduler.counts.note(Seen::Flush);
                let earlier = self.receipts.keys().copied().collect();
                self.start(Kind::Flush, Time::NEVER, async move {
                    Done::Flushed(earlier, producer.flush().await)
                });
            }
            37 if plan.purges => {
                tracing::trace!("CALL purge");
                scheduler.counts.note(Seen::Purge);
                producer.purge(scheduler.random.bool());
            }
            _ => self.resume(scheduler, history),
        }
        Ok(())
    }

    fn try_send(
        &mut self,
        topic: &Topic,
        index: usize,
        scheduler: &mut Scheduler,
        history: &mut History,
    ) -> Result<()> {
        for _ in 0..pick(&mut scheduler.random, &[1, 1, 2, 8]) {
            let draft = self.draft(index, scheduler, history);
            let sent = topic.try_send(draft.record());
            self.finish(single(draft.id, sent), scheduler, history)?;
        }
        Ok(())
    }

    fn send_all(
        &mut self,
        topic: Topic,
        index: usize,
        scheduler: &mut Scheduler,
        history: &mut History,
    ) {
        let count = scheduler.random.usize(..12);
        let drafts: Vec<_> = (0..count)
            .map(|_| self.draft(index, scheduler, history))
            .collect();
        self.start(Kind::SendAll, Time::NEVER, async move {
            let records: Vec<_> = drafts.iter().map(Draft::record).collect();
            let (refusal, receipts) = match topic.send_all(&records).await {
                Ok(receipts) => (None, receipts),
                Err(error) => (Some(error.cause().clone()), error.into_receipts()),
            };
            let ids = drafts.iter().map(|draft| draft.id);
            Done::Sent(ids.zip(receipts).collect(), refusal)
        });
    }

    fn may_cancel(&self) -> bool {
        let must_finish = |call: &Call| matches!(call.kind, Kind::Close | Kind::Transact);
        !self.calls.is_empty() && !self.calls.iter().any(must_finish)
    }

    fn cancel_one(&mut self, scheduler: &mut Scheduler) {
        let index = scheduler.random.usize(..self.calls.len());
        let call = self.calls.remove(index);
        tracing::trace!("CALL cancels a {:?}", call.kind);
        if call.kind == Kind::Send {
            scheduler.counts.note(Seen::SendCancelled);
        } else {
            scheduler.counts.note(Seen::FlushCancelled);
        }
    }

    pub fn stage(&self) -> Option<Stage> {
        self.transactions
            .as_ref()
            .map(|transactions| transactions.stage)
    }

    pub fn begin(&mut self, history: &mut History) {
        if let Some(transactions) = &mut self.transactions
            && let Some((producer, _)) = &self.handles
        {
            transactions.begin(producer, history);
        }
    }

    /// See [`TransactionCaller::call`].
    pub fn transact(
        &mut self,
        wanted: Option<Step>,
        scheduler: &mut Scheduler,
        history: &mut History,
    ) -> Result<()> {
        if let Some(transactions) = &mut self.transactions
            && let Some((producer, _)) = self.handles.clone()
            && let Some((limit, call)) = transactions.call(producer, wanted, scheduler, history)
        {
            self.start(Kind::Transact, scheduler.now + limit, async {
                Done::Transacted(call.await)
            });
        }
        self.poll(scheduler, history)
    }

    pub fn resume(&mut self, scheduler: &mut Scheduler, history: &mut History) {
        for topic in self.handles.iter().flat_map(|(_, topics)| topics) {
            for stop in topic.stops() {
                tracing::trace!("CALL resumes {} {:?}", topic.name(), stop.partition());
                scheduler.counts.note(Seen::PartitionStopped);
                topic.resume(stop.partition());
                history.resumed();
            }
        }
    }

    /// Sends one small record to a partition, and returns its id if it was accepted.
    pub fn probe(
        &mut self,
        topic: usize,
        partition: u32,
        scheduler: &mut Scheduler,
        history: &mut History,
    ) -> Result<Option<Id>> {
        let Some((_, topics)) = &self.handles else {
            return Ok(None);
        };
        let id = history.offer(topic as u32);
        let value = Label {
            id,
            topic: topic as u8,
        }
        .to_bytes();
        let sent = topics[topic].try_send(Record::new(&value).key("k").partition(partition));
        let accepted = sent.is_ok().then_some(id);
        self.finish(single(id, sent), scheduler, history)?;
        Ok(accepted)
    }

    pub fn close(&mut self, timeout: Duration, now: Time) {
        tracing::trace!("CALL close in {timeout:?}");
        let Some((producer, _)) = self.handles.clone() else {
            return;
        };
        let earlier = self.receipts.keys().copied().collect();
        self.start(Kind::Close, now + timeout, async move {
            Done::Flushed(earlier, producer.close(timeout).await)
        });
    }

    /// Calls under way keep the producer alive until they end.
    pub fn drop_handles(&mut self) {
        tracing::trace!("CALL drops the handles");
        self.handles = None;
    }

    /// Polls whatever has been woken, until nothing has.
    pub fn poll(&mut self, scheduler: &mut Scheduler, history: &mut History) -> Result<()> {
        let mut polls = 0;
        loop {
            self.poll_receipts(scheduler, history)?;
            let Some(at) = self.calls.iter().position(|call| call.woken.take()) else {
                break;
            };
            let Call { future, woken, .. } = &mut self.calls[at];
            let waker = Waker::from(woken.clone());
            if let Poll::Ready(done) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
                self.calls.remove(at);
                self.finish(done, scheduler, history)?;
            }
            polls += 1;
            ensure!(polls < 10_000, "waiting calls wake each other without end");
        }
        match self.calls.iter().find(|call| call.deadline < scheduler.now) {
            Some(call) => bail!("a {:?} has outlasted its timeout", call.kind),
            None => Ok(()),
        }
    }

    fn poll_receipts(&mut self, scheduler: &Scheduler, history: &mut History) -> Result<()> {
        if !self.receipts_woken.take() {
            return Ok(());
        }
        let waker = Waker::from(self.receipts_woken.clone());
        let mut resolved = Vec::new();
        for (&id, receipt) in &mut self.receipts {
            if let Poll::Ready(outcome) = receipt.poll_peek(&mut Context::from_waker(&waker)) {
                resolved.push((id, outcome));
            }
        }
        for (id, outcome) in resolved {
            self.receipts.remove(&id);
            tracing::trace!("record {id}: {outcome:?}");
            if let Err(failure) = &outcome {
                ensure!(
                    Label::of(&failure.record()).id == id,
                    "record {id} came back as another"
                );
                let counts = !matches!(
                    failure.cause().kind(),
                    ErrorKind::Aborted | ErrorKind::Purged
                );
                self.unreported[usize::from(failure.fate() == Fate::MaybeWritten)] +=
                    i64::from(counts);
            }
            self.outcomes += 1;
            history.resolve(id, outcome.into(), scheduler.elapsed())?;
        }
        Ok(())
    }

    fn finish(
        &mut self,
        done: Done,
        scheduler: &mut Scheduler,
        history: &mut History,
    ) -> Result<()> {
        match done {
            Done::Sent(accepted, refusal) => {
                for (id, receipt) in accepted {
                    tracing::trace!("CALL record {id} is accepted");
                    history.accept(id, scheduler.elapsed());
                    self.receipts.insert(id, receipt);
                    self.receipts_woken.wake_by_ref();
                }
                if refusal.is_some_and(|error| error.kind() == ErrorKind::BufferFull) {
                    scheduler.counts.note(Seen::BufferFull);
                }
            }
            Done::Transacted(result) => {
                if let Some(transactions) = &mut self.transactions {
                    transactions.finish(result, scheduler, history)?;
                }
            }
            Done::Flushed(earlier, report) => {
                let open = earlier.iter().find(|&&id| history.outcome(id).is_none());
                ensure!(
                    open.is_none(),
                    "a flush returned before record {open:?} had its outcome"
                );
                if let Err(report) = report {
                    self.had_overlapping_flushes |= self
                        .calls
                        .iter()
                        .any(|call| matches!(call.kind, Kind::Flush | Kind::Close));
                    self.unreported[0] -= report.not_written() as i64;
                    self.unreported[1] -= report.maybe_written() as i64;
                }
            }
        }
        Ok(())
    }

    /// Once the producer has ended, every way of hearing of outcomes must have told the same story.
    pub fn check_reports(&self, hooked: Option<&HookedOutcomes>, history: &History) -> Result<()> {
        let is_settled = |&left: &i64| left == 0 || left < 0 && self.had_overlapping_flushes;
        let all_told = self.handles.is_none() || self.unreported.iter().all(is_settled);
        ensure!(
            all_told,
            "flush and close are out by {:?} failures",
            self.unreported
        );
        hooked.map_or(Ok(()), |hooked| hooked.check(history, self.outcomes))
    }
}

fn single(id: Id, sent: Result<Receipt, Error>) -> Done {
    match sent {
        Ok(receipt) => Done::Sent(vec![(id, receipt)], None),
        Err(refusal) => Done::Sent(Vec::new(), Some(refusal)),
    }
}
