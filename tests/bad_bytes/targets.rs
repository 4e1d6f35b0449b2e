//! Everything that reads bytes from a peer. The property tests and the fuzzers share it. Each
//! returns whether the input was accepted.

use bytes::{BufMut, Bytes, BytesMut};
use kurier_protocol::frame::{self, IncomingRequest};
use kurier_protocol::{
    Api, ApiVersions, Compression, Compressor, Decodable, FetchedBatch, FetchedBatches,
    SizedRecord, decompress, for_each_api,
};

const DECOMPRESSED_LIMIT: usize = 1 << 20;

/// One partition's records from a Fetch response, in any message format.
#[allow(dead_code, reason = "each fuzzer uses one target")]
pub fn batches(input: &[u8]) -> bool {
    let log = with_right_checksums(input);
    let mut accepted = false;
    for batch in FetchedBatches::new(log.into()).decompressed_limit(DECOMPRESSED_LIMIT) {
        accepted = batch.is_ok_and(|batch| read_records(&batch, input.len()));
        if !accepted {
            break;
        }
    }
    accepted
}

/// A message format in one byte, and then the messages inside a wrapper of that format. They are
/// compressed here, so that damage reaches the messages and does not stop at the codec.
#[allow(dead_code, reason = "each fuzzer uses one target")]
pub fn old_formats(input: &[u8]) -> bool {
    let [magic @ (0 | 1), messages @ ..] = input else {
        return false;
    };
    let mut compressor = Compressor::new(Compression::Snappy, None).unwrap();
    let value = compressor
        .compress(&with_right_checksums(messages))
        .unwrap();
    batches(&old_message(*magic, 1000, Compression::Snappy, value))
}

/// A message in format 0 or 1 with a key, and with its checksum left at zero.
pub fn old_message(magic: u8, offset: i64, codec: Compression, value: &[u8]) -> Vec<u8> {
    let mut content = vec![0, 0, 0, 0, magic, codec as u8];
    if magic == 1 {
        content.put_i64(1_500_000_000_000);
    }
    for field in [b"key", value] {
        content.put_i32(field.len() as i32);
        content.put_slice(field);
    }
    let len = content.len() as i32;
    [&offset.to_be_bytes()[..], &len.to_be_bytes(), &content].concat()
}

/// Gives each whole entry of a log the checksum that fits it. Otherwise the checksum would stop
/// nearly all damage, and the code behind it would go untested.
pub fn with_right_checksums(log: &[u8]) -> Vec<u8> {
    let mut log = log.to_vec();
    let mut rest = &mut log[..];
    while let Some((prefix, after_prefix)) = rest.split_at_mut_checked(12) {
        let len = u32::from_be_bytes(prefix[8..].try_into().unwrap());
        let Some((content, after_entry)) = after_prefix.split_at_mut_checked(len as usize) else {
            break;
        };
        match content.get(4) {
            Some(0 | 1) => {
                let checksum = crc32fast::hash(&content[4..]);
                content[..4].copy_from_slice(&checksum.to_be_bytes());
            }
            Some(2) if content.len() >= 9 => {
                let checksum = crc32c::crc32c(&content[9..]);
                content[5..9].copy_from_slice(&checksum.to_be_bytes());
            }
            _ => {}
        }
        rest = after_entry;
    }
    log
}

fn read_records(batch: &FetchedBatch, input_len: usize) -> bool {
    let Ok(body) = decompress(batch.header.compression, &batch.body, DECOMPRESSED_LIMIT) else {
        return false;
    };
    assert!(body.len() <= DECOMPRESSED_LIMIT.max(input_len));
    for record in batch.header.records(&body) {
        let Ok((_, record)) = record else {
            return false;
        };
        let sized = SizedRecord::new(&record);
        let mut written = Vec::new();
        sized.write(&mut written, 0, 0);
        assert_eq!(written.len(), sized.encoded_len(0, 0));
        let names: Vec<_> = record.header_iter().map(|header| header.name()).collect();
        assert_eq!(names.len(), record.header_iter().len());
    }
    true
}

/// A stream of request frames, as the embedded cluster reads them.
#[allow(dead_code, reason = "each fuzzer uses one target")]
pub fn frames(input: &[u8]) -> bool {
    fn decode<A: Api + Decodable>(request: &IncomingRequest, accepted: &mut bool) {
        *accepted |= request.key == A::KEY && request.decode::<A>().is_ok();
    }
    let mut stream = BytesMut::from(input);
    let mut accepted = false;
    while let Ok(Some(frame)) = frame::split_frame(&mut stream) {
        if let Ok(request) = IncomingRequest::parse(&frame) {
            for_each_api!(decode(&request, &mut accepted));
        }
    }
    accepted
}

/// An API key and a version, one byte each, and then a response.
#[allow(dead_code, reason = "each fuzzer uses one target")]
pub fn responses(input: &[u8]) -> bool {
    fn decode<A: Api>(key: i16, version: i16, frame: &Bytes, accepted: &mut bool) {
        *accepted |= key == A::KEY && frame::decode_response::<A>(frame, version).is_ok();
    }
    let [key, version, rest @ ..] = input else {
        return false;
    };
    let key = i16::from(*key);
    let version = i16::from(*version);
    let frame = Bytes::copy_from_slice(rest);
    if let Ok(response) = frame::decode_api_versions(&frame, version) {
        ApiVersions::new(&response);
    }
    let mut accepted = false;
    for_each_api!(decode(key, version, &frame, &mut accepted));
    accepted
}
