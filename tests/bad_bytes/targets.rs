//! Everything that reads bytes from a peer. The property tests and the fuzzers share it. Each
//! returns whether the input was accepted.

use bytes::{Bytes, BytesMut};
use kurier_protocol::frame::{self, IncomingRequest};
use kurier_protocol::{Api, ApiVersions, Batches, Decodable, SizedRecord, for_each_api};

const DECOMPRESSED_LIMIT: usize = 1 << 20;

/// A run of record batches. The checksum is ignored, so that it shields nothing behind it.
#[allow(dead_code, reason = "each fuzzer uses one target")]
pub fn batches(input: &[u8]) -> bool {
    let mut accepted = !input.is_empty();
    for batch in Batches::new(input) {
        let Ok(batch) = batch else { return false };
        accepted &= batch.verify().is_ok();
        let Ok(body) = batch.decompress(DECOMPRESSED_LIMIT) else {
            return false;
        };
        assert!(body.len() <= DECOMPRESSED_LIMIT.max(input.len()));
        for record in batch.header.records(&body) {
            let Ok((_, record)) = record else {
                return false;
            };
            let (sized, mut again) = (SizedRecord::new(&record), Vec::new());
            sized.write(&mut again, 0, 0);
            assert_eq!(again.len(), sized.encoded_len(0, 0));
            assert_eq!(
                record
                    .header_iter()
                    .map(|h| h.name())
                    .collect::<Vec<_>>()
                    .len(),
                record.header_iter().len()
            );
        }
    }
    accepted
}

/// A stream of request frames, as the embedded cluster reads them.
#[allow(dead_code, reason = "each fuzzer uses one target")]
pub fn frames(input: &[u8]) -> bool {
    fn decode<A: Api + Decodable>(request: &IncomingRequest, accepted: &mut bool) {
        *accepted |= request.key == A::KEY && request.decode::<A>().is_ok();
    }
    let (mut stream, mut accepted) = (BytesMut::from(input), false);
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
    fn decode<A: Api>((key, version): (i16, i16), frame: &Bytes, accepted: &mut bool) {
        *accepted |= key == A::KEY && frame::decode_response::<A>(frame, version).is_ok();
    }
    let [key, version, rest @ ..] = input else {
        return false;
    };
    let (api, frame) = (
        (i16::from(*key), i16::from(*version)),
        Bytes::copy_from_slice(rest),
    );
    let _ = frame::decode_api_versions(&frame, api.1).map(|response| ApiVersions::new(&response));
    let mut accepted = false;
    for_each_api!(decode(api, &frame, &mut accepted));
    accepted
}
