//! What became of one line.

use kurier::{Fate, Receipt, WaitError};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Written,
    NotWritten,
    MaybeWritten,
}

/// A line that was read, with its record's receipt or the reason why it was not sent.
pub struct PendingLine {
    pub line: u64,
    pub sent: Result<Receipt, String>,
}

/// A line's outcome, as `--report` prints it.
#[derive(Deserialize, Serialize)]
pub struct LineOutcome {
    pub line: u64,
    pub outcome: Outcome,
    pub partition: Option<u32>,
    pub offset: Option<i64>,
    pub error: Option<String>,
}

/// A transaction that is not known to have committed. Its outcome replaces that of each record.
pub struct Uncommitted {
    pub outcome: Outcome,
    pub message: String,
}

impl PendingLine {
    pub fn has_outcome(&self) -> bool {
        match &self.sent {
            Ok(receipt) => receipt.outcome().is_some(),
            Err(_) => true,
        }
    }

    pub fn wait(self) -> LineOutcome {
        let line = self.line;
        let failed = |outcome, partition, error| LineOutcome {
            line,
            outcome,
            partition,
            offset: None,
            error: Some(error),
        };
        let receipt = match self.sent {
            Ok(receipt) => receipt,
            Err(refusal) => return failed(Outcome::NotWritten, None, refusal),
        };
        match receipt.wait() {
            Ok(ack) => LineOutcome {
                line,
                outcome: Outcome::Written,
                partition: Some(ack.partition()),
                offset: ack.offset(),
                error: None,
            },
            Err(WaitError::Failed(failure)) => {
                let outcome = match failure.fate() {
                    Fate::NotWritten => Outcome::NotWritten,
                    Fate::MaybeWritten => Outcome::MaybeWritten,
                };
                failed(outcome, failure.partition(), failure.cause().to_string())
            }
            Err(other) => failed(Outcome::MaybeWritten, None, other.to_string()),
        }
    }
}

impl LineOutcome {
    /// A line that failed by itself keeps its own error, which says why the transaction failed.
    pub fn withdraw(&mut self, uncommitted: &Uncommitted) {
        self.outcome = uncommitted.outcome;
        self.offset = None;
        self.error
            .get_or_insert_with(|| uncommitted.message.clone());
    }
}
