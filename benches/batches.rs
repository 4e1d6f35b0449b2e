//! Encoding and decoding one batch of 1,000 keyed records.

use divan::counter::ItemsCount;
use divan::{Bencher, black_box};
use kurier_protocol::{
    Batch, BatchHeader, Compression, Compressor, MAX_DECOMPRESSED_LEN, Record, SizedRecord,
};

const RECORDS: u32 = 1000;

fn main() {
    divan::main();
}

fn events() -> Vec<(String, String)> {
    let mut rng = fastrand::Rng::with_seed(1);
    let event = |_| {
        let (order, cents) = (rng.u32(..1_000_000), rng.u32(..100_000));
        let value = format!(
            r#"{{"order":{order},"status":"PAID","cents":{cents},"currency":"EUR","channel":"web","country":"DE"}}"#
        );
        (format!("order-{order:010}"), value)
    };
    (0..RECORDS).map(event).collect()
}

struct Encoder {
    compression: Compression,
    compressor: Option<Compressor>,
    body: Vec<u8>,
}

impl Encoder {
    fn new(compression: Compression) -> Self {
        Self {
            compression,
            compressor: Compressor::new(compression, None),
            body: Vec::new(),
        }
    }

    fn encode(&mut self, events: &[(String, String)]) -> ([u8; 61], &[u8]) {
        self.body.clear();
        for (index, (key, value)) in (0..).zip(events) {
            SizedRecord::new(&Record::new(value).key(key)).write(&mut self.body, 0, index);
        }
        let body = match &mut self.compressor {
            Some(compressor) => compressor.compress(&self.body).expect("JSON shrinks"),
            None => &self.body,
        };
        let header = BatchHeader {
            base_offset: 0,
            leader_epoch: None,
            compression: self.compression,
            log_append_time: false,
            control: false,
            last_offset_delta: RECORDS as i32 - 1,
            base_timestamp: 0,
            max_timestamp: 0,
            stamp: None,
            count: RECORDS,
        };
        (header.encode(body), body)
    }
}

#[divan::bench(args = Compression::ALL)]
fn encode(bencher: Bencher, compression: Compression) {
    let (events, mut encoder) = (events(), Encoder::new(compression));
    bencher
        .counter(ItemsCount::new(RECORDS))
        .bench_local(|| encoder.encode(black_box(&events)).0);
}

#[divan::bench(args = Compression::ALL)]
fn decode(bencher: Bencher, compression: Compression) {
    let mut encoder = Encoder::new(compression);
    let (header, body) = encoder.encode(&events());
    let bytes = [&header, body].concat();
    bencher.counter(ItemsCount::new(RECORDS)).bench_local(|| {
        let batch = Batch::parse(black_box(&bytes)).unwrap();
        batch.verify().unwrap();
        let body = batch.decompress(MAX_DECOMPRESSED_LEN).unwrap();
        let decoded = batch
            .header
            .records(&body)
            .filter(|record| black_box(record).is_ok())
            .count();
        assert_eq!(decoded, RECORDS as usize);
    });
}
