//! The part that moves bytes, on Tokio.

mod connection;
mod dial;
mod offsets;
mod runtime;
mod session;
mod sockets;

pub(crate) use connection::Connection;
pub use dial::{bootstrap, dial};
pub use offsets::LogPoint;
pub use runtime::{IoThread, block_on, block_on_with_checks};
pub use session::Session;
pub use sockets::Sockets;
