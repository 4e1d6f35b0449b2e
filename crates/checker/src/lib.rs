//! The one judge of every fault test. It is told what the producer accepted and reported, and then
//! what the broker's logs hold. It knows nothing of how the producer works.

#![forbid(unsafe_code)]

mod history;
mod judge;

pub use history::{Ending, Excuse, History, Id, Outcome, Promise, Violation};
pub use judge::{Judge, Tally};
pub use kurier::Fate;
