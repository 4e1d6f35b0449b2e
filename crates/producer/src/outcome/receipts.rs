use std::fmt;
use std::future::poll_fn;
use std::sync::Arc;

use super::cell::Found;
use super::{DeliveryError, OutcomeCell, Receipt, WaitError};
use crate::blocking;

/// For how many partitions the latest cell is remembered, so that their records can share it.
const RECENT: usize = 64;

/// The receipts of one [`Topic::send_all`](crate::Topic::send_all), in the order of its records.
pub struct Receipts {
    cells: Vec<Arc<OutcomeCell>>,
    /// For each record, an index into `cells` and its index in that batch.
    places: Vec<(u32, u32)>,
    /// By partition, the index in `cells` of that partition's latest cell.
    recent: Box<[u32; RECENT]>,
}

impl Receipts {
    pub(crate) fn with_capacity(records: usize) -> Self {
        let places = Vec::with_capacity(records);
        Self {
            cells: Vec::new(),
            places,
            recent: Box::new([0; RECENT]),
        }
    }

    #[inline]
    pub(crate) fn push(&mut self, partition: u32, cell: &Arc<OutcomeCell>, index: u32) {
        let at = &mut self.recent[partition as usize % RECENT];
        if !self
            .cells
            .get(*at as usize)
            .is_some_and(|known| Arc::ptr_eq(known, cell))
        {
            *at = self.cells.len() as u32;
            self.cells.push(cell.clone());
        }
        self.places.push((*at, index));
    }

    /// How many records there are.
    pub fn len(&self) -> usize {
        self.places.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.places.is_empty()
    }

    /// The receipt of the record at `index`.
    pub fn get(&self, index: usize) -> Option<Receipt> {
        let &(cell, index) = self.places.get(index)?;
        Some(Receipt::new(&self.cells[cell as usize], index))
    }

    /// Each record's receipt, in order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = Receipt> {
        self.places
            .iter()
            .map(|&(cell, index)| Receipt::new(&self.cells[cell as usize], index))
    }

    /// Waits for every record, and returns the first failure if there was one. The other failures
    /// are left for their receipts or for a flush.
    pub async fn all(&self) -> Result<(), DeliveryError> {
        // Most often every batch has been written, and no record needs a look of its own.
        if self.cells.iter().all(|cell| cell.is_written()) {
            return Ok(());
        }
        let mut result = Ok(());
        for &(cell, index) in &self.places {
            let outcome = match self.cells[cell as usize].look_up(index) {
                Found::Outcome(outcome) => outcome,
                Found::Waiting(place) => {
                    let mut receipt = Receipt::new(place.cell, place.index);
                    poll_fn(|cx| receipt.poll_peek(cx)).await
                }
            };
            if result.is_ok()
                && let Err(error) = outcome
            {
                result = Err(error);
            }
        }
        result.map_err(DeliveryError::taken)
    }

    /// The blocking twin of [`Receipts::all`].
    pub fn all_blocking(&self) -> Result<(), WaitError> {
        blocking::block_on(
            self.cells
                .first()
                .and_then(|cell| cell.deadlock_detector.as_deref()),
            self.all(),
        )
        .map_err(WaitError::WouldDeadlock)?
        .map_err(WaitError::Failed)
    }
}

impl fmt::Debug for Receipts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Receipts")
            .field("len", &self.len())
            .finish_non_exhaustive()
    }
}

impl IntoIterator for Receipts {
    type Item = Receipt;
    type IntoIter = ReceiptsIter;

    fn into_iter(self) -> ReceiptsIter {
        ReceiptsIter {
            receipts: self,
            next: 0,
        }
    }
}

/// Each [`Receipt`] of a [`Receipts`].
#[derive(Debug)]
pub struct ReceiptsIter {
    receipts: Receipts,
    next: usize,
}

impl Iterator for ReceiptsIter {
    type Item = Receipt;

    fn next(&mut self) -> Option<Receipt> {
        let receipt = self.receipts.get(self.next)?;
        self.next += 1;
        Some(receipt)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        let left = self.receipts.len() - self.next;
        (left, Some(left))
    }
}

impl ExactSizeIterator for ReceiptsIter {}
