//! The application's transactions: it does what each error tells it to, and tells the checker.

use std::rc::Rc;
use std::time::Duration;

use anyhow::{Result, ensure};
use kurier::{ErrorCode, ErrorKind, GroupOffsets, Producer, Recovery, TransactionError};
use kurier_checker::{Ending, History};
use kurier_mock::model::Model;

use super::reached::Transacted;
use crate::net::{Scheduler, TOPICS, pick};

const GROUP: &str = "readers";

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Step {
    Init,
    SendOffsets,
    Commit,
    Abort,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Stage {
    Owes(Step),
    Waiting,
    Idle,
    Open,
    Dead,
}

pub struct Answer {
    step: Step,
    result: Result<(), TransactionError>,
}

pub struct TransactionCaller {
    pub stage: Stage,
    /// By transaction: whether it sent offsets.
    offsets: Vec<bool>,
    /// Whether a broker may give any error at all.
    has_fatal_faults: bool,
}

impl TransactionCaller {
    pub fn new(has_fatal_faults: bool) -> Self {
        Self {
            stage: Stage::Owes(Step::Init),
            offsets: Vec::new(),
            has_fatal_faults,
        }
    }

    pub fn begin(&mut self, producer: &Producer, history: &mut History) {
        if self.stage == Stage::Idle {
            tracing::trace!("CALL begins transaction {}", self.offsets.len());
            self.stage = producer
                .begin_transaction()
                .map_or(Stage::Dead, |()| Stage::Open);
            history.begin_transaction();
            self.offsets.push(false);
        }
    }

    /// Makes the call that is owed, or else `wanted` if a transaction is open. It gives the call's
    /// time limit too.
    pub fn call(
        &mut self,
        producer: Rc<Producer>,
        wanted: Option<Step>,
        scheduler: &mut Scheduler,
        history: &mut History,
    ) -> Option<(Duration, impl Future<Output = Answer> + use<>)> {
        let step = match self.stage {
            Stage::Owes(step) => step,
            Stage::Open => wanted?,
            _ => return None,
        };
        tracing::trace!("CALL {step:?}");
        let mut limit = Duration::from_millis(pick(&mut scheduler.random, &[1, 50, 5000, 5000]));
        match step {
            Step::Commit => history.end_transaction(Ending::Unknown),
            Step::SendOffsets => {
                limit = producer.config().transaction_timeout;
                *self.offsets.last_mut()? = true;
            }
            _ => {}
        }
        self.stage = Stage::Waiting;
        // Each transaction has a partition of its own among the group's offsets.
        let offsets = GroupOffsets::new(GROUP).offset(TOPICS[0], self.offsets.len() as u32, 1);
        let call = async move {
            let result = match step {
                Step::Init => producer.init_within(limit).await,
                Step::SendOffsets => producer.send_offsets_to_transaction(offsets).await,
                Step::Commit => producer.commit_within(limit).await,
                Step::Abort => producer.abort_within(limit).await,
            };
            Answer { step, result }
        };
        Some((limit, call))
    }

    pub fn finish(
        &mut self,
        answer: Answer,
        scheduler: &mut Scheduler,
        history: &mut History,
    ) -> Result<()> {
        let Answer { step, result } = answer;
        tracing::trace!("{step:?}: {result:?}");
        let mut note = |what: Transacted| scheduler.counts.note(what);
        if step == Step::Commit {
            history.end_transaction(match &result {
                Ok(()) => Ending::Committed,
                Err(error) if error.may_have_committed() => Ending::Unknown,
                Err(_) => Ending::Aborted,
            });
        }
        let Err(error) = result else {
            self.stage = if step == Step::SendOffsets {
                Stage::Open
            } else {
                Stage::Idle
            };
            match step {
                Step::Init => {}
                Step::SendOffsets => {
                    note(Transacted::OffsetsStored);
                }
                Step::Commit => note(Transacted::Committed),
                Step::Abort => note(Transacted::Aborted),
            }
            return Ok(());
        };
        let cause = error.cause();
        self.stage = match error.recovery() {
            Recovery::Retry => {
                note(Transacted::ToldToRetry);
                Stage::Owes(step)
            }
            Recovery::Abort => {
                note(Transacted::ToldToAbort);
                Stage::Owes(Step::Abort)
            }
            // The producer was closed under it.
            Recovery::Misuse if cause.to_string().contains("no transaction is open") => Stage::Dead,
            recovery => {
                let expected = matches!(
                    cause.kind(),
                    ErrorKind::Fenced | ErrorKind::Closed | ErrorKind::Unsupported
                ) || cause.code() == Some(ErrorCode::INVALID_PRODUCER_ID_MAPPING)
                    || error.may_have_committed();
                ensure!(
                    recovery == Recovery::GiveUp && (expected || self.has_fatal_faults),
                    "{step:?} failed: {error}"
                );
                if cause.kind() == ErrorKind::Fenced {
                    note(Transacted::Fenced);
                }
                if error.may_have_committed() {
                    note(Transacted::GaveUpInDoubt);
                }
                Stage::Dead
            }
        };
        Ok(())
    }

    /// A group's offsets share their transaction's fate.
    pub fn check_offsets(&self, model: &Model, history: &History) -> Result<()> {
        for (number, (sent, ending)) in (1..).zip(self.offsets.iter().zip(history.endings())) {
            let stored = model.group_offset(GROUP, TOPICS[0], number).is_some();
            let right = match ending {
                Ending::Committed => stored == *sent,
                Ending::Aborted => !stored,
                Ending::Unknown => true,
            };
            ensure!(
                right,
                "transaction {} is {ending:?}; its offsets are stored: {stored}",
                number - 1
            );
        }
        Ok(())
    }
}
