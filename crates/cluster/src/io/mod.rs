//! The part that moves bytes, on Tokio.

mod connection;
mod dial;
mod driver;
mod guest;
mod large_frames;
mod probe;
mod session;
mod sockets;

pub use driver::Driver;
pub use guest::GuestDriver;
pub use probe::{Probe, probe};

pub use crate::runtime::{IoThread, block_on, block_on_with_checks};
