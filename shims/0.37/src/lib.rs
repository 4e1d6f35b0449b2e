//! kurier-rdkafka, under the name of rdkafka 0.37.

#[path = "../../0.38/src/config.rs"]
pub mod config;
pub mod producer;

pub use config::ClientConfig;
pub use kurier_rdkafka::*;
