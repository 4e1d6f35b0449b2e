//! The values that every other module speaks in. It imports none of them.

mod address;
mod backoff;
mod clock;
mod distribution;
mod error;
mod ids;
mod security_protocol;
mod time;
mod wall_clock;

pub use address::Address;
pub use backoff::Backoff;
pub use clock::{Clock, VirtualClock};
pub use distribution::Distribution;
pub use error::{Error, ErrorKind, Stage};
pub use ids::{BrokerId, TopicPartition};
pub use security_protocol::SecurityProtocol;
pub use time::{Time, wire_millis};
