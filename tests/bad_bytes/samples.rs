//! Well-formed input: batches in each codec, and each version of each message.

use fastrand::Rng;
use kurier_protocol::{
    Api, BatchHeader, Compression, Compressor, Header, HeaderVersion, Record, SizedRecord,
    for_each_api, sample,
};

const EACH: usize = 8;

pub fn batches() -> Vec<Vec<u8>> {
    let (mut random, text) = (Rng::with_seed(2), b"order-1001 PAID ".repeat(20));
    let mut batch = |compression| {
        let (count, mut body) = (random.u32(1..6), Vec::new());
        for index in 0..count {
            let mut field = || (random.u8(..4) > 0).then(|| &text[..random.usize(..text.len())]);
            let headers = [Header::new("a", "1"), Header::null("größe")];
            let record =
                Record::from_parts(field(), field()).headers(&headers[..index as usize % 3]);
            SizedRecord::new(&record).write(&mut body, random.i64(-99..99), index);
        }
        if let Some(mut compressor) = Compressor::new(compression, None) {
            body = compressor.compress(&body).unwrap().to_vec();
        }
        let last_offset_delta = count as i32 - 1;
        let header = BatchHeader {
            compression,
            count,
            last_offset_delta,
            ..Default::default()
        };
        [&header.encode(&body)[..], &body].concat()
    };
    Compression::ALL
        .repeat(EACH)
        .into_iter()
        .map(&mut batch)
        .collect()
}

pub fn requests() -> Vec<Vec<u8>> {
    fn add<A: Api>(all: &mut Vec<Vec<u8>>, random: &mut Rng) {
        for version in A::VERSIONS.flat_map(|version| [version; EACH]) {
            let form = (version, A::is_flexible(version));
            let mut frame = [
                &A::KEY.to_be_bytes()[..],
                &version.to_be_bytes(),
                b"1234\0\x02id",
            ]
            .concat();
            sample(&mut frame, &[], form, &mut |n| random.u32(..n));
            sample(&mut frame, A::REQUEST_SHAPE, form, &mut |n| random.u32(..n));
            all.push([&(frame.len() as u32).to_be_bytes()[..], &frame].concat());
        }
    }
    let (mut all, mut random) = (Vec::new(), Rng::with_seed(3));
    for_each_api!(add(&mut all, &mut random));
    all
}

pub fn responses() -> Vec<Vec<u8>> {
    fn add<A: Api>(all: &mut Vec<Vec<u8>>, random: &mut Rng) {
        for version in A::VERSIONS.flat_map(|version| [version; EACH]) {
            let (mut input, below) = (vec![A::KEY as u8, version as u8, 0, 0, 0, 1], &mut |n| {
                random.u32(..n)
            });
            sample(
                &mut input,
                &[],
                (version, A::Response::header_version(version) >= 1),
                below,
            );
            sample(
                &mut input,
                A::RESPONSE_SHAPE,
                (version, A::is_flexible(version)),
                below,
            );
            all.push(input);
        }
    }
    let (mut all, mut random) = (Vec::new(), Rng::with_seed(4));
    for_each_api!(add(&mut all, &mut random));
    all
}
