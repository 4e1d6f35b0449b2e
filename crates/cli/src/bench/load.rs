//! What a benchmark sends, and how.

use std::fmt;
use std::io::Write;

use clap::ValueEnum;
use kurier::{Builder, Compression, KeylessStrategy};
use serde::{Serialize, Serializer};

use crate::output::grouped;

#[derive(Clone, Copy, Debug, Eq, PartialEq, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Partitioner {
    RoundRobin,
    #[value(alias = "classic")]
    ClassicSticky,
    #[value(alias = "uniform")]
    UniformSticky,
    #[value(alias = "adaptive", alias = "sticky")]
    AdaptiveSticky,
    #[value(alias = "timed")]
    TimedSticky,
    Hashed,
}

impl Partitioner {
    pub fn keyless(self) -> Option<KeylessStrategy> {
        match self {
            Self::RoundRobin => Some(KeylessStrategy::RoundRobin),
            Self::ClassicSticky => Some(KeylessStrategy::ClassicSticky),
            Self::UniformSticky => Some(KeylessStrategy::UniformSticky),
            Self::AdaptiveSticky => Some(KeylessStrategy::AdaptiveSticky),
            Self::TimedSticky => Some(KeylessStrategy::TimedSticky),
            Self::Hashed => None,
        }
    }
}

impl fmt::Display for Partitioner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.keyless().map_or("hashed", KeylessStrategy::name))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Load {
    pub rate: u32,
    pub record_size: u32,
    pub partitions: u32,
    pub linger_ms: u32,
    pub batch_size: u32,
    #[serde(serialize_with = "codec_name")]
    pub compression: Compression,
    pub slow_broker_ms: u32,
}

fn codec_name<S: Serializer>(codec: &Compression, out: S) -> Result<S::Ok, S::Error> {
    out.serialize_str(codec.name())
}

impl Load {
    /// The parts of a load that a producer's settings decide.
    pub fn of_settings(builder: Builder) -> Self {
        let mut load = Self::default();
        drop(builder.configure(|config| {
            load.linger_ms = config.linger.as_millis().try_into().unwrap_or(u32::MAX);
            load.batch_size = config.batch_size.try_into().unwrap_or(u32::MAX);
            load.compression = config.compression;
        }));
        load
    }
}

impl fmt::Display for Load {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            record_size,
            partitions,
            linger_ms,
            batch_size,
            compression,
            ..
        } = self;
        match self.rate {
            0 => write!(f, "unpaced")?,
            rate => write!(f, "{} a second", grouped(rate.into()))?,
        }
        write!(
            f,
            ", {record_size} B records, {partitions} partitions, {linger_ms} ms linger, "
        )?;
        write!(f, "{batch_size} B batches, compression {compression}")?;
        match self.slow_broker_ms {
            0 => Ok(()),
            millis => write!(f, ", one broker {millis} ms slower"),
        }
    }
}

/// Values cut from JSON events, so that a codec has real work to do.
pub struct Values(Vec<u8>);

impl Values {
    pub fn new() -> Self {
        let mut random = fastrand::Rng::with_seed(1);
        let mut text = Vec::new();
        while text.len() < 4 << 20 {
            let status = ["CREATED", "PAID", "PACKED", "SHIPPED", "DELIVERED"][random.usize(..5)];
            let order = random.u32(..10_000_000);
            let customer = random.u32(..100_000);
            let cents = random.u32(..100_000);
            let trace = random.u32(..);
            let _ = write!(
                text,
                r#"{{"order":"order-{order}","customer":"cust-{customer}","status":"{status}","cents":{cents},"trace":"{trace:08x}"}}"#
            );
        }
        Self(text)
    }

    pub fn of_size(&self, size: u32) -> impl Iterator<Item = &[u8]> {
        let size = size as usize;
        self.0
            .chunks_exact(size.max(1))
            .map(move |value| &value[..size])
            .cycle()
    }
}
