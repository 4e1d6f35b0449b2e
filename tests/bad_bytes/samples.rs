//! Well-formed input: batches in each codec, and each version of each message.

use fastrand::Rng;
use kurier_protocol::{
    Api, BatchHeader, Compression, Compressor, Field, Header, HeaderVersion, Record, Sampler,
    SizedRecord, for_each_api,
};

use crate::targets::{old_message, with_right_checksums};

const EACH: usize = 8;

pub fn batches() -> Vec<Vec<u8>> {
    let mut random = Rng::with_seed(2);
    let text = b"order-1001 PAID ".repeat(20);
    let mut batch = |compression| {
        let count = random.u32(1..6);
        let mut body = Vec::new();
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

/// Messages in format 0 or 1, with gaps between their offsets.
fn old_messages(magic: u8, random: &mut Rng) -> Vec<u8> {
    let mut messages = Vec::new();
    for index in 0..random.i64(1..5) {
        let value = &b"order-1001 PAID"[..random.usize(..15)];
        messages.extend(old_message(magic, 3 * index, Compression::None, value));
    }
    with_right_checksums(&messages)
}

/// Logs in formats 0 and 1, plain and in each codec.
pub fn old_logs() -> Vec<Vec<u8>> {
    let mut random = Rng::with_seed(6);
    let mut logs = Vec::new();
    for codec in Compression::ALL.repeat(EACH / 2) {
        for magic in [0, 1] {
            let mut log = old_messages(magic, &mut random);
            if let Some(mut compressor) = Compressor::new(codec, None) {
                log = old_message(magic, 1000, codec, compressor.compress(&log).unwrap());
            }
            logs.push(log);
        }
    }
    logs
}

/// The contents of wrappers, each after one byte for its format.
pub fn wrapped_messages() -> Vec<Vec<u8>> {
    let mut random = Rng::with_seed(7);
    let wrapped = |magic| [vec![magic], old_messages(magic, &mut random)].concat();
    [0, 1].repeat(EACH).into_iter().map(wrapped).collect()
}

/// A well-formed structure of this shape, with random contents.
fn structure(shape: &[Field], version: i16, flexible: bool, random: &mut Rng) -> Vec<u8> {
    let mut sampler = Sampler {
        version,
        flexible,
        below: &mut |bound| random.u32(..bound),
    };
    let mut bytes = Vec::new();
    sampler.structure(&mut bytes, shape);
    bytes
}

/// Request frames, each with its length.
pub fn requests() -> Vec<Vec<u8>> {
    fn add<A: Api>(all: &mut Vec<Vec<u8>>, random: &mut Rng) {
        for version in A::VERSIONS.flat_map(|version| [version; EACH]) {
            let flexible = A::is_flexible(version);
            let mut frame = A::KEY.to_be_bytes().to_vec();
            frame.extend(version.to_be_bytes());
            frame.extend(b"1234\0\x02id"); // The correlation id and the client id.
            frame.extend(structure(&[], version, flexible, random));
            frame.extend(structure(A::REQUEST_SHAPE, version, flexible, random));
            all.push([&(frame.len() as u32).to_be_bytes()[..], &frame].concat());
        }
    }
    let mut all = Vec::new();
    let mut random = Rng::with_seed(3);
    for_each_api!(add(&mut all, &mut random));
    all
}

/// A response frame, without its length.
pub fn response<A: Api>(version: i16, random: &mut Rng) -> Vec<u8> {
    let header_has_tags = A::Response::header_version(version) >= 1;
    let mut frame = b"1234".to_vec(); // The correlation id.
    frame.extend(structure(&[], version, header_has_tags, random));
    frame.extend(structure(
        A::RESPONSE_SHAPE,
        version,
        A::is_flexible(version),
        random,
    ));
    frame
}

/// Response frames, each after one byte for its API key and one for its version.
pub fn responses() -> Vec<Vec<u8>> {
    fn add<A: Api>(all: &mut Vec<Vec<u8>>, random: &mut Rng) {
        for version in A::VERSIONS.flat_map(|version| [version; EACH]) {
            let mut input = vec![A::KEY as u8, version as u8];
            input.extend(response::<A>(version, random));
            all.push(input);
        }
    }
    let mut all = Vec::new();
    let mut random = Rng::with_seed(4);
    for_each_api!(add(&mut all, &mut random));
    all
}
