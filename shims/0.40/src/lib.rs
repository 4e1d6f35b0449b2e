//! kurier-rdkafka, under the name of rdkafka 0.40.

pub use kurier_rdkafka::*;
