//! kurier-rdkafka, under the name of rdkafka 0.38.

pub mod config;

pub use config::ClientConfig;
pub use kurier_rdkafka::*;
