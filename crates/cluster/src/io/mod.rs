//! The part that moves bytes, on Tokio.

mod connection;
mod dial;
mod offsets;
mod session;
mod sockets;

pub use crate::runtime::{IoThread, block_on, block_on_with_checks};
pub(crate) use connection::Connection;
pub use dial::{bootstrap, dial};
pub use offsets::LogPoint;
pub use session::Session;
pub use sockets::Sockets;
