//! Scenarios that both the embedded cluster and Kafka can play. Each suite supplies `backend`.

mod admin;
mod delivery;
pub mod drop_in_exit;
pub mod exit;
pub mod group_positions;
pub mod groups;
mod processing;
pub mod reading;
mod reading_transactions;
mod refusals;
mod resizing;
pub mod transactions;
