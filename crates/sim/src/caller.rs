//! The application: it sends, cancels, flushes and closes, and tells the checker what it hears.
//!
//! A future is polled only after its waker was called, so a lost wake-up shows as a hang.

use std::collections::BTreeMap;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use kurier::{Builder, Error, ErrorKind, Fate, FlushError, Producer, Receipt, Record, Topic};
use kurier_checker::{History, Id, Outcome};
use kurier_cluster::Time;

use crate::agenda::{Agenda, pick};
use crate::audit::{label, read_label};
use crate::clerk::{Answer, Clerk, Stage, Step};
use crate::counts::Seen;
use crate::plan::{Plan, TOPICS};

/// A waker that remembers being called.
#[derive(Default)]
pub struct Bell(AtomicBool);

impl Bell {
    pub fn rung() -> Arc<Self> {
        Arc::new(Self(AtomicBool::new(true)))
    }

    pub fn take(&self) -> bool {
        self.0.swap(false, Relaxed)
    }
}

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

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
    bell: Arc<Bell>,
    deadline: Time,
}

pub type Hooked = mpsc::Receiver<(Id, Outcome)>;

/// Has each outcome reported a second way, to be compared with the receipts.
pub fn hook(builder: Builder) -> (Builder, Option<Hooked>) {
    let (sender, outcomes) = mpsc::channel();
    let builder = builder.on_batch(move |batch| {
        for index in 0..batch.len() {
            let _ = sender.send((
                read_label(&batch.record(index)).0,
                batch.outcome(index).into(),
            ));
        }
    });
    (builder, Some(outcomes))
}

pub struct Caller {
    /// `None` once dropped. All flushes go through this one handle.
    handles: Option<(Rc<Producer>, Vec<Topic>)>,
    calls: Vec<Call>,
    receipts: BTreeMap<Id, Receipt>,
    receipts_bell: Arc<Bell>,
    /// Failures by receipts, less those that flush and close have reported: not and maybe written.
    unreported: [i64; 2],
    /// Flushes that wait together may each report the same failure.
    had_overlapping_flushes: bool,
    outcomes: usize,
    largest_value: usize,
    pub clerk: Option<Clerk>,
}

impl Caller {
    pub fn new(producer: Producer, plan: &Plan) -> Result<Self> {
        let topics = TOPICS[..plan.topics.len()]
            .iter()
            .map(|name| producer.topic(name));
        let topics = topics.collect::<Result<_, _>>()?;
        Ok(Self {
            handles: Some((Rc::new(producer), topics)),
            calls: Vec::new(),
            receipts: BTreeMap::new(),
            receipts_bell: Bell::rung(),
            unreported: [0; 2],
            had_overlapping_flushes: false,
            outcomes: 0,
            largest_value: plan.largest_value,
            clerk: plan
                .transactions
                .then(|| Clerk::new(plan.request_faults.iter().any(|f| f.may_be_fatal()))),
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

    fn draft(&self, topic: usize, agenda: &mut Agenda, history: &mut History) -> Draft {
        let (id, random) = (history.offer(topic as u32), &mut agenda.random);
        let mut value = label(id, topic);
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
            bell: Bell::rung(),
            deadline,
        });
    }

    pub fn call(&mut self, plan: &Plan, agenda: &mut Agenda, history: &mut History) -> Result<()> {
        // Its records are accepted unseen, so nothing may come between them.
        let in_bulk = self.calls.iter().any(|call| call.kind == Kind::SendAll);
        let Some((producer, topics)) = self.handles.clone().filter(|_| !in_bulk) else {
            return Ok(());
        };
        if self.clerk.is_some() {
            let steps = [Step::Commit, Step::Commit, Step::Abort, Step::SendOffsets];
            let wish = agenda.one_in(4).then(|| pick(&mut agenda.random, &steps));
            self.begin(history);
            self.transact(wish, agenda, history)?;
        }
        let index = agenda.random.usize(..topics.len());
        let topic = topics[index].clone();
        match agenda.random.u8(..40) {
            0..16 => {
                for _ in 0..pick(&mut agenda.random, &[1, 1, 2, 8]) {
                    let draft = self.draft(index, agenda, history);
                    let sent = topic.try_send(draft.record());
                    self.finish(single(draft.id, sent), agenda, history)?;
                }
            }
            16..29 => {
                let draft = self.draft(index, agenda, history);
                self.start(
                    Kind::Send,
                    agenda.now + producer.config().max_block,
                    async move { single(draft.id, topic.send(draft.record()).await) },
                );
                self.poll(agenda, history)?;
                if self
                    .calls
                    .last()
                    .is_some_and(|call| call.kind == Kind::Send)
                {
                    agenda.counts.note(Seen::SendWaited);
                }
            }
            29..32 if self.calls.is_empty() => {
                let count = agenda.random.usize(..12);
                let drafts: Vec<_> = (0..count)
                    .map(|_| self.draft(index, agenda, history))
                    .collect();
                self.start(Kind::SendAll, Time::NEVER, async move {
                    let records: Vec<_> = drafts.iter().map(Draft::record).collect();
                    let (refusal, receipts) = match topic.send_all(&records).await {
                        Ok(receipts) => (None, receipts),
                        Err(error) => (Some(error.cause().clone()), error.into_receipts()),
                    };
                    Done::Sent(
                        drafts.iter().map(|draft| draft.id).zip(receipts).collect(),
                        refusal,
                    )
                });
            }
            32..35
                if !self.calls.is_empty()
                    && self
                        .calls
                        .iter()
                        .all(|c| !matches!(c.kind, Kind::Close | Kind::Transact)) =>
            {
                let call = self.calls.remove(agenda.random.usize(..self.calls.len()));
                tracing::trace!("CALL cancels a {:?}", call.kind);
                let sending = call.kind == Kind::Send;
                agenda.counts.note(if sending {
                    Seen::SendCancelled
                } else {
                    Seen::FlushCancelled
                });
            }
            35 | 36 => {
                tracing::trace!("CALL flush");
                agenda.counts.note(Seen::Flush);
                let earlier = self.receipts.keys().copied().collect();
                self.start(Kind::Flush, Time::NEVER, async move {
                    Done::Flushed(earlier, producer.flush().await)
                });
            }
            37 if plan.purges => {
                tracing::trace!("CALL purge");
                agenda.counts.note(Seen::Purge);
                producer.purge(agenda.random.bool());
            }
            _ => self.resume(agenda, history),
        }
        Ok(())
    }

    pub fn stage(&self) -> Option<Stage> {
        self.clerk.as_ref().map(|clerk| clerk.stage)
    }

    pub fn begin(&mut self, history: &mut History) {
        if let Some((clerk, (producer, _))) = self.clerk.as_mut().zip(self.handles.as_ref()) {
            clerk.begin(producer, history);
        }
    }

    /// See [`Clerk::call`].
    pub fn transact(
        &mut self,
        wish: Option<Step>,
        agenda: &mut Agenda,
        history: &mut History,
    ) -> Result<()> {
        if let Some((clerk, (producer, _))) = self.clerk.as_mut().zip(self.handles.clone())
            && let Some((limit, call)) = clerk.call((producer, wish), agenda, history)
        {
            self.start(Kind::Transact, agenda.now + limit, async {
                Done::Transacted(call.await)
            });
        }
        self.poll(agenda, history)
    }

    pub fn resume(&mut self, agenda: &mut Agenda, history: &mut History) {
        for topic in self.handles.iter().flat_map(|(_, topics)| topics) {
            for stop in topic.stops() {
                tracing::trace!("CALL resumes {} {:?}", topic.name(), stop.partition());
                agenda.counts.note(Seen::PartitionStopped);
                topic.resume(stop.partition());
                history.resumed();
            }
        }
    }

    /// Sends one small record to a partition, and returns its id if it was accepted.
    pub fn probe(
        &mut self,
        (topic, partition): (usize, u32),
        agenda: &mut Agenda,
        history: &mut History,
    ) -> Result<Option<Id>> {
        let Some((_, topics)) = &self.handles else {
            return Ok(None);
        };
        let id = history.offer(topic as u32);
        let sent =
            topics[topic].try_send(Record::new(&label(id, topic)).key("k").partition(partition));
        let accepted = sent.is_ok().then_some(id);
        self.finish(single(id, sent), agenda, history)
            .map(|()| accepted)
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
    pub fn poll(&mut self, agenda: &mut Agenda, history: &mut History) -> Result<()> {
        let mut polls = 0;
        loop {
            self.poll_receipts(agenda, history)?;
            let Some(at) = self.calls.iter().position(|call| call.bell.take()) else {
                break;
            };
            let Call { future, bell, .. } = &mut self.calls[at];
            let waker = Waker::from(bell.clone());
            if let Poll::Ready(done) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
                self.calls.remove(at);
                self.finish(done, agenda, history)?;
            }
            polls += 1;
            ensure!(polls < 10_000, "waiting calls wake each other without end");
        }
        match self.calls.iter().find(|call| call.deadline < agenda.now) {
            Some(call) => bail!("a {:?} has outlasted its timeout", call.kind),
            None => Ok(()),
        }
    }

    fn poll_receipts(&mut self, agenda: &Agenda, history: &mut History) -> Result<()> {
        if !self.receipts_bell.take() {
            return Ok(());
        }
        let (waker, mut resolved) = (Waker::from(self.receipts_bell.clone()), Vec::new());
        self.receipts.retain(|&id, receipt| {
            let polled = receipt.poll_peek(&mut Context::from_waker(&waker));
            polled
                .map(|outcome| resolved.push((id, outcome)))
                .is_pending()
        });
        for (id, outcome) in resolved {
            tracing::trace!("record {id}: {outcome:?}");
            if let Err(failure) = &outcome {
                ensure!(
                    read_label(&failure.record()).0 == id,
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
            history.resolve(id, outcome.into(), agenda.elapsed())?;
        }
        Ok(())
    }

    fn finish(&mut self, done: Done, agenda: &mut Agenda, history: &mut History) -> Result<()> {
        match done {
            Done::Sent(accepted, refusal) => {
                for (id, receipt) in accepted {
                    tracing::trace!("CALL record {id} is accepted");
                    history.accept(id, agenda.elapsed());
                    self.receipts.insert(id, receipt);
                    self.receipts_bell.wake_by_ref();
                }
                if refusal.is_some_and(|error| error.kind() == ErrorKind::BufferFull) {
                    agenda.counts.note(Seen::BufferFull);
                }
            }
            Done::Transacted(result) => {
                self.clerk
                    .as_mut()
                    .map(|clerk| clerk.finish(result, agenda, history))
                    .transpose()?;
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
    pub fn check_reports(&self, hooked: Option<Hooked>, history: &History) -> Result<()> {
        let is_settled = |&left: &i64| left == 0 || left < 0 && self.had_overlapping_flushes;
        let all_told = self.handles.is_none() || self.unreported.iter().all(is_settled);
        ensure!(
            all_told,
            "flush and close are out by {:?} failures",
            self.unreported
        );
        let Some(hooked) = hooked else { return Ok(()) };
        let mut heard = BTreeMap::new();
        for (id, outcome) in hooked.try_iter() {
            ensure!(
                history.outcome(id) == Some(outcome),
                "the hook differs on record {id}"
            );
            ensure!(
                heard.insert(id, outcome).is_none(),
                "the hook heard twice of record {id}"
            );
        }
        ensure!(heard.len() == self.outcomes, "the hook missed a record");
        Ok(())
    }
}

fn single(id: Id, sent: Result<Receipt, Error>) -> Done {
    match sent {
        Ok(receipt) => Done::Sent(vec![(id, receipt)], None),
        Err(refusal) => Done::Sent(Vec::new(), Some(refusal)),
    }
}
