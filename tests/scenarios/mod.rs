//! Scenarios that both the embedded cluster and Kafka can play. Each suite supplies `backend`.

mod admin;
mod delivery;
mod reading;
mod refusals;
mod resizing;
pub mod transactions;
