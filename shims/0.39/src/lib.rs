//! kurier-rdkafka, under the name of rdkafka 0.39.

pub use kurier_rdkafka::*;
