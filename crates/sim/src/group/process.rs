//! One run of a program that consumes: it works on several messages at once, finishes them in any
//! order, and drops some.

use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use anyhow::{Result, ensure};
use kurier::{CommitReport, Consumer, Error, ErrorKind, Message, NoticeKind};
use kurier_cluster::Time;

use super::ledger::{Finished, Ledger, OwnershipId};
use super::plan::MemberPlan;
use super::reached::Membership;
use crate::net::{ClientId, Event, Net, WakeFlag};

type Call = Pin<Box<dyn Future<Output = Result<CommitReport, Error>>>>;

struct Work {
    message: Message,
    ownership: OwnershipId,
}

struct Closing {
    call: Call,
    deadline: Time,
}

struct Committing {
    call: Call,
    finished: Vec<Finished>,
}

pub struct Process {
    pub consumer: Consumer,
    /// Whether it has dropped a message, which holds a commit back until the partition moves.
    pub has_dropped: bool,
    /// Whether the consumer may be told that another has its instance id.
    pub may_be_fenced: bool,
    client: ClientId,
    woken: Arc<WakeFlag>,
    /// By the time at which the work ends, and then in the order of arrival.
    in_hand: BTreeMap<(Time, u64), Work>,
    messages_taken: u64,
    /// The ownerships that have not been judged. Those that end in a close wait for its outcome.
    ownerships: Vec<OwnershipId>,
    /// The program asks for no record until then.
    stalled_until: Option<Time>,
    has_stalled: bool,
    closing: Option<Closing>,
    committing: Option<Committing>,
    has_identity: bool,
    /// How often the core had run at the last look.
    core_runs: u64,
}

impl Process {
    pub fn start(client: ClientId, plan: &MemberPlan, net: &mut Net) -> Result<Self> {
        let seed = net.scheduler.random.u64(..);
        let (consumer, core) = plan.settings.clone().build_parts(seed)?;
        net.start(client, core);
        Ok(Self {
            consumer,
            has_dropped: false,
            may_be_fenced: false,
            client,
            woken: WakeFlag::new(),
            in_hand: BTreeMap::new(),
            messages_taken: 0,
            ownerships: Vec::new(),
            stalled_until: None,
            has_stalled: false,
            closing: None,
            committing: None,
            has_identity: false,
            core_runs: 0,
        })
    }

    pub fn is_closing(&self) -> bool {
        self.closing.is_some()
    }

    pub fn close(&mut self, timeout: Duration, net: &mut Net) {
        tracing::trace!("CALL {:?} closes within {timeout:?}", self.client);
        let consumer = self.consumer.clone();
        let deadline = net.scheduler.now + timeout;
        net.scheduler.add(deadline, Event::Call(self.client));
        self.closing.get_or_insert(Closing {
            call: Box::pin(async move { consumer.close(timeout).await }),
            deadline,
        });
        self.waker().wake();
    }

    pub fn commit(&mut self, ledger: &Ledger) {
        tracing::trace!("CALL {:?} commits", self.client);
        let consumer = self.consumer.clone();
        self.committing = Some(Committing {
            call: Box::pin(async move { consumer.commit().await }),
            finished: ledger.finished_under(&self.ownerships),
        });
        self.waker().wake();
    }

    pub fn stall(&mut self, until: Time, net: &mut Net) {
        tracing::trace!("FAULT {:?} stalls until {until:?}", self.client);
        self.stalled_until = Some(until);
        self.has_stalled = true;
        net.scheduler.add(until, Event::Call(self.client));
    }

    fn waker(&self) -> Waker {
        Waker::from(self.woken.clone())
    }

    /// Returns how the consumer has closed, once it has.
    pub fn poll(
        &mut self,
        plan: &MemberPlan,
        ledger: &mut Ledger,
        net: &mut Net,
    ) -> Result<Option<Result<CommitReport, Error>>> {
        let now = net.scheduler.now;
        self.follow_core(ledger, net)?;
        while let Some(first) = self.in_hand.first_entry()
            && first.key().0 <= now
        {
            let work = first.remove();
            self.finish(&work, plan, ledger, net);
            self.waker().wake();
        }
        if self.stalled_until.take_if(|until| *until <= now).is_some() {
            self.waker().wake();
        }
        if self.woken.take() {
            self.receive(plan, ledger, net)?;
            self.poll_commit(ledger, net)?;
            return self.poll_close(ledger, net);
        }
        let is_overdue = self
            .closing
            .as_ref()
            .is_some_and(|closing| closing.deadline < now);
        ensure!(!is_overdue, "its close has outlasted the timeout");
        Ok(None)
    }

    /// Takes note of what the core's last run has done.
    fn follow_core(&mut self, ledger: &mut Ledger, net: &mut Net) -> Result<()> {
        let runs = net.activity(self.client).runs;
        if std::mem::replace(&mut self.core_runs, runs) == runs {
            return Ok(());
        }
        let identity = self.consumer.member();
        let had_identity = std::mem::replace(&mut self.has_identity, identity.is_some());
        if identity.is_some() {
            let standing = ledger.standing(self.client);
            standing.identity = identity;
            if !had_identity {
                standing.heard_at = net.scheduler.now;
            }
        }
        let mut may_repeat = false;
        for notice in self.consumer.take_notices() {
            ensure!(
                notice.kind() != NoticeKind::Gap,
                "the log has no gap: {notice}"
            );
            if matches!(notice.kind(), NoticeKind::Lost | NoticeKind::CommitFailed) {
                let has_cause = net.has_had_faults || self.has_stalled || self.is_closing();
                ensure!(has_cause, "no fault justifies its notice: {notice}");
                net.scheduler.counts.note(Membership::Lost);
                may_repeat = true;
            }
        }
        if may_repeat {
            self.ownerships.retain(|&id| ledger.is_current(id));
        } else if !self.is_closing() {
            let ended: Vec<_> = self
                .ownerships
                .extract_if(.., |id| !ledger.is_current(*id))
                .collect();
            for id in ended {
                ledger.note_clean_end(id, net);
            }
        }
        Ok(())
    }

    fn finish(&mut self, work: &Work, plan: &MemberPlan, ledger: &mut Ledger, net: &mut Net) {
        let Work { message, ownership } = work;
        let is_dropped = net.is_storming() && net.scheduler.one_in(plan.drop_odds);
        let fate = if is_dropped { "drops" } else { "finishes" };
        tracing::trace!(
            "{:?} {fate} {}-{}:{}",
            self.client,
            message.topic(),
            message.partition(),
            message.offset()
        );
        if is_dropped {
            self.has_dropped = true;
            net.scheduler.counts.note(Membership::RecordDropped);
        } else {
            ledger.note_done(*ownership, message.offset());
            message.done();
        }
    }

    fn receive(&mut self, plan: &MemberPlan, ledger: &mut Ledger, net: &mut Net) -> Result<()> {
        let waker = self.waker();
        let mut cx = Context::from_waker(&waker);
        while self.in_hand.len() < plan.most_in_hand
            && !self.is_closing()
            && self.stalled_until.is_none()
        {
            let polled = if plan.takes_batches {
                let polled = self.consumer.poll_recv_batch(&mut cx);
                polled.map_ok(|batch| batch.map(|batch| batch.messages().collect()))
            } else {
                let polled = self.consumer.poll_recv(&mut cx);
                polled.map_ok(|message| message.map(|message| vec![message]))
            };
            match polled {
                Poll::Pending => break,
                Poll::Ready(Ok(messages)) => {
                    ensure!(messages.is_some(), "it has ended without being closed");
                    for message in messages.into_iter().flatten() {
                        self.take(message, plan, ledger, net)?;
                    }
                }
                Poll::Ready(Err(error)) => {
                    let had_late_request = ledger.standing(self.client).late_request_at.is_some();
                    let may_be_fenced = self.may_be_fenced || had_late_request;
                    ensure!(
                        error.kind() == ErrorKind::Fenced && may_be_fenced,
                        "no fault justifies its error: {error}"
                    );
                    net.scheduler.counts.note(Membership::Fenced);
                    self.close(Duration::from_secs(1), net);
                }
            }
        }
        Ok(())
    }

    fn take(
        &mut self,
        message: Message,
        plan: &MemberPlan,
        ledger: &mut Ledger,
        net: &mut Net,
    ) -> Result<()> {
        tracing::trace!(
            "{:?} gets {}-{}:{}",
            self.client,
            message.topic(),
            message.partition(),
            message.offset()
        );
        net.scheduler.counts.note(Membership::Record);
        let ownership = ledger.take_delivery(self.client, &message, net)?;
        if !self.ownerships.contains(&ownership) {
            self.ownerships.push(ownership);
        }
        let longest = if net.is_storming() {
            plan.longest_work
        } else {
            1000
        };
        let ends_at = net.scheduler.later(longest / 100..=longest);
        net.scheduler.add(ends_at, Event::Call(self.client));
        self.messages_taken += 1;
        self.in_hand
            .insert((ends_at, self.messages_taken), Work { message, ownership });
        Ok(())
    }

    fn poll_commit(&mut self, ledger: &Ledger, net: &mut Net) -> Result<()> {
        let waker = self.waker();
        if let Some(committing) = &mut self.committing
            && let Poll::Ready(outcome) = committing
                .call
                .as_mut()
                .poll(&mut Context::from_waker(&waker))
        {
            if outcome.is_ok() {
                net.scheduler.counts.note(Membership::CommitAwaited);
                ledger.check_committed(&committing.finished, &net.brokers.model)?;
            }
            self.committing = None;
        }
        Ok(())
    }

    fn poll_close(
        &mut self,
        ledger: &mut Ledger,
        net: &mut Net,
    ) -> Result<Option<Result<CommitReport, Error>>> {
        let waker = self.waker();
        let Some(closing) = &mut self.closing else {
            return Ok(None);
        };
        let Poll::Ready(outcome) = closing.call.as_mut().poll(&mut Context::from_waker(&waker))
        else {
            return Ok(None);
        };
        tracing::trace!("{:?} has closed: {outcome:?}", self.client);
        ensure!(!net.is_running(self.client), "its core outlives the close");
        ensure!(
            net.connections.open_sockets(self.client).is_empty(),
            "a connection outlives the close"
        );
        if outcome.is_ok() {
            for &id in &self.ownerships {
                ledger.note_clean_end(id, net);
            }
        }
        Ok(Some(outcome))
    }
}
