//! The keys and values of a run, made beforehand so that making them is not measured.

use bytes::Bytes;

use crate::job::Job;

const KEYS: usize = 1 << 16;
/// More than a batch holds, so that a codec never meets a value twice.
const VALUE_POOL_BYTES: usize = 2 << 20;
const PAGE: usize = 4096;

pub struct Load {
    keys: Vec<u8>,
    values: Vec<u8>,
    key_bytes: usize,
    value_bytes: usize,
    /// From one value's start to the next one's.
    value_stride: usize,
    topics: usize,
}

impl Load {
    pub fn new(job: &Job) -> Self {
        let mut rng = fastrand::Rng::with_seed(1);
        let keys = (0..KEYS * job.key_bytes)
            .map(|_| rng.alphanumeric() as u8)
            .collect();
        let count = VALUE_POOL_BYTES.div_ceil(job.value_bytes);
        // On some CPUs a long copy is many times slower at certain offsets within a page. If all
        // values had one offset, a client's cost would depend on where its buffers happen to lie.
        let gap = if job.value_bytes.is_multiple_of(PAGE) {
            200
        } else {
            0
        };
        let value_stride = job.value_bytes + gap;
        let values = (0..count)
            .flat_map(|_| order(&mut rng, value_stride))
            .collect();
        Self {
            keys,
            values,
            key_bytes: job.key_bytes,
            value_bytes: job.value_bytes,
            value_stride,
            topics: job.topics,
        }
    }

    pub fn cursor(&'static self) -> Cursor {
        Cursor {
            load: self,
            key_at: 0,
            value_at: 0,
            topic: 0,
        }
    }
}

/// An order as JSON, cut to `len` bytes.
fn order(rng: &mut fastrand::Rng, len: usize) -> Vec<u8> {
    let mut text = format!(r#"{{"order":"{:016x}","items":["#, rng.u64(..));
    while text.len() < len {
        let status = ["reserved", "packed", "shipped", "returned"][rng.usize(..4)];
        text += &format!(
            r#"{{"sku":"SKU-{:06}","quantity":{},"cents":{},"status":"{status}"}},"#,
            rng.u32(..1_000_000),
            rng.u32(1..10),
            rng.u32(100..50_000),
        );
    }
    text.truncate(len);
    text.into_bytes()
}

#[derive(Clone, Copy)]
pub struct Item {
    pub key: Option<&'static [u8]>,
    pub value: &'static [u8],
}

impl Item {
    /// For clients that own their records: no copy and no reference count.
    pub fn shared(self) -> (Option<Bytes>, Bytes) {
        (
            self.key.map(Bytes::from_static),
            Bytes::from_static(self.value),
        )
    }
}

/// Goes round the load.
pub struct Cursor {
    load: &'static Load,
    key_at: usize,
    value_at: usize,
    topic: usize,
}

impl Cursor {
    /// The index of the topic whose turn it is.
    #[inline]
    pub fn next_topic(&mut self) -> usize {
        self.topic += 1;
        if self.topic == self.load.topics {
            self.topic = 0;
        }
        self.topic
    }

    #[inline]
    pub fn next(&mut self) -> Item {
        fn take(pool: &'static [u8], at: &mut usize, len: usize) -> &'static [u8] {
            let start = if *at == pool.len() { 0 } else { *at };
            *at = start + len;
            &pool[start..*at]
        }
        let Load {
            keys,
            values,
            key_bytes,
            value_bytes,
            value_stride,
            ..
        } = self.load;
        Item {
            key: (*key_bytes > 0).then(|| take(keys, &mut self.key_at, *key_bytes)),
            value: &take(values, &mut self.value_at, *value_stride)[..*value_bytes],
        }
    }
}
