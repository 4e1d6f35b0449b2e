//! The outcomes that the `on_batch` hook reports, which must agree with the receipts.

use std::collections::BTreeSet;
use std::sync::mpsc;

use anyhow::{Result, ensure};
use kurier::Builder;
use kurier_checker::{History, Id, Outcome};

use super::audit::Label;

pub struct HookedOutcomes(mpsc::Receiver<(Id, Outcome)>);

pub fn add_hook(builder: Builder) -> (Builder, HookedOutcomes) {
    let (sender, outcomes) = mpsc::channel();
    let builder = builder.on_batch(move |batch| {
        for index in 0..batch.len() {
            let id = Label::of(&batch.record(index)).id;
            let _ = sender.send((id, batch.outcome(index).into()));
        }
    });
    (builder, HookedOutcomes(outcomes))
}

impl HookedOutcomes {
    /// Call it once the producer has ended, with the number of receipts that were resolved.
    pub fn check(&self, history: &History, receipts: usize) -> Result<()> {
        let mut heard = BTreeSet::new();
        for (id, outcome) in self.0.try_iter() {
            ensure!(
                history.outcome(id) == Some(outcome),
                "the hook differs on record {id}"
            );
            ensure!(heard.insert(id), "the hook heard twice of record {id}");
        }
        ensure!(heard.len() == receipts, "the hook missed a record");
        Ok(())
    }
}
