//! Frames: a 4-byte length, a header, and one message.

use std::collections::VecDeque;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use kafka_protocol::protocol::{Decodable, HeaderVersion};

use crate::api::Api;
use crate::error::{DecodeError, EncodeError};
use crate::error_code::ErrorCode;
use crate::messages::{ApiVersionsRequest, ApiVersionsResponse};
use crate::reader::Reader;
use crate::shape::{self, Field};

/// The largest frame accepted, which is a broker's own default limit.
pub const MAX_FRAME_LEN: usize = 100 << 20;

/// A frame to write, in pieces, so that batches need not be copied into it.
#[derive(Clone, Debug, Default)]
pub struct Frame {
    /// The bytes, in order. No piece is empty.
    pub pieces: VecDeque<Bytes>,
}

impl Frame {
    /// The frame in one piece.
    pub fn to_vec(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(self.pieces.iter().map(Bytes::len).sum());
        for piece in &self.pieces {
            bytes.extend_from_slice(piece);
        }
        bytes
    }
}

/// The fields of a request's header that the sender chooses.
#[derive(Clone, Copy, Debug)]
pub struct RequestHeader<'a> {
    /// The version of the request.
    pub version: i16,
    /// The number that the response repeats.
    pub correlation_id: i32,
    /// The `client.id`, of at most `i16::MAX` bytes.
    pub client_id: &'a str,
}

impl RequestHeader<'_> {
    /// Starts a frame. [`set_length`] finishes it.
    pub(crate) fn write<A: Api>(&self, out: &mut Vec<u8>) {
        out.put_i32(0); // The length, which is not known yet.
        out.put_i16(A::KEY);
        out.put_i16(self.version);
        out.put_i32(self.correlation_id);
        // The client id's length is never compact, even in flexible versions.
        out.put_i16(self.client_id.len() as i16);
        out.put_slice(self.client_id.as_bytes());
        if A::is_flexible(self.version) {
            out.put_u8(0); // The header has no tagged fields.
        }
    }
}

/// Fills in the length at the start of `frame`. `shared_len` counts the bytes of the frame that are
/// in other pieces.
pub(crate) fn set_length(frame: &mut [u8], shared_len: usize) {
    let len = (frame.len() - 4 + shared_len) as u32;
    frame[..4].copy_from_slice(&len.to_be_bytes());
}

fn finish<A: Api>(
    mut out: Vec<u8>,
    message: &impl kafka_protocol::protocol::Encodable,
    version: i16,
) -> Result<Bytes, EncodeError> {
    message
        .encode(&mut out, version)
        .map_err(|error| EncodeError {
            api: A::NAME,
            version,
            reason: error.to_string(),
        })?;
    set_length(&mut out, 0);
    Ok(out.into())
}

/// Frames a request.
pub fn encode_request<A: Api>(
    header: RequestHeader<'_>,
    request: &A,
) -> Result<Frame, EncodeError> {
    let mut out = Vec::new();
    header.write::<A>(&mut out);
    Ok(Frame {
        pieces: [finish::<A>(out, request, header.version)?].into(),
    })
}

/// Takes the first whole frame out of `received`, without its length.
pub fn split_frame(received: &mut BytesMut) -> Result<Option<Bytes>, DecodeError> {
    let Some(&prefix) = received.first_chunk() else {
        return Ok(None);
    };
    let len = u32::from_be_bytes(prefix) as usize;
    if len > MAX_FRAME_LEN {
        return Err(match prefix {
            [0x15 | 0x16, 0x03, ..] => {
                DecodeError::Malformed("the peer speaks TLS on this port; check security.protocol")
            }
            [b'H', b'T', b'T', b'P'] => {
                DecodeError::Malformed("the peer speaks HTTP on this port, not Kafka's protocol")
            }
            _ => DecodeError::TooLarge {
                what: "a frame's size in bytes",
                limit: MAX_FRAME_LEN,
            },
        });
    }
    if received.len() - 4 < len {
        return Ok(None);
    }
    received.advance(4);
    Ok(Some(received.split_to(len).freeze()))
}

/// The correlation id of a response frame.
pub fn correlation_id(frame: &[u8]) -> Result<i32, DecodeError> {
    Reader::new(frame).i32()
}

/// Decodes the response to an `A` of this version. No input makes it abort or panic.
pub fn decode_response<A: Api>(frame: &Bytes, version: i16) -> Result<A::Response, DecodeError> {
    let mut reader = Reader::new(frame);
    let _correlation_id = reader.i32()?;
    let tagged = A::Response::header_version(version) >= 1;
    let body = shape::walk(reader.rest(), &[], version, tagged)?;
    decode_body::<A, _>(frame.slice_ref(body), A::RESPONSE_SHAPE, version)
}

/// Decodes an ApiVersions response, which falls back to v0 if the broker lacks `version`.
pub fn decode_api_versions(
    frame: &Bytes,
    version: i16,
) -> Result<ApiVersionsResponse, DecodeError> {
    let code = Reader::new(frame.get(4..).unwrap_or_default()).i16()?;
    let refused = ErrorCode::new(code) == ErrorCode::UNSUPPORTED_VERSION;
    decode_response::<ApiVersionsRequest>(frame, if refused { 0 } else { version })
}

fn decode_body<A: Api, M: Decodable>(
    mut body: Bytes,
    shape: &[Field],
    version: i16,
) -> Result<M, DecodeError> {
    if !A::VERSIONS.contains(&version) {
        return Err(DecodeError::Message(format!(
            "{} v{version} is not supported",
            A::NAME
        )));
    }
    let trailing = shape::walk(&body, shape, version, A::is_flexible(version))?.len();
    let message =
        M::decode(&mut body, version).map_err(|error| DecodeError::Message(error.to_string()))?;
    debug_assert_eq!(
        trailing,
        body.len(),
        "the shape of {} v{version} is wrong",
        A::NAME
    );
    Ok(message)
}

#[cfg(feature = "broker")]
pub use broker::{IncomingRequest, encode_response};

#[cfg(feature = "broker")]
mod broker {
    use super::*;

    /// A request frame whose header has been read.
    #[derive(Clone, Debug)]
    pub struct IncomingRequest {
        /// The API key.
        pub key: i16,
        /// The version of the request.
        pub version: i16,
        /// The number that the response must repeat.
        pub correlation_id: i32,
        rest: Bytes,
    }

    impl IncomingRequest {
        /// Reads the header of a frame from [`split_frame`].
        pub fn parse(frame: &Bytes) -> Result<Self, DecodeError> {
            let mut reader = Reader::new(frame);
            let (key, version, correlation_id) = (reader.i16()?, reader.i16()?, reader.i32()?);
            let client_id_len = reader.i16()?.max(0);
            reader.take(client_id_len as usize)?;
            Ok(Self {
                key,
                version,
                correlation_id,
                rest: frame.slice_ref(reader.rest()),
            })
        }

        /// Decodes the message. No input makes it abort or panic.
        pub fn decode<A: Api + Decodable>(&self) -> Result<A, DecodeError> {
            let body = shape::walk(&self.rest, &[], self.version, A::is_flexible(self.version))?;
            decode_body::<A, A>(self.rest.slice_ref(body), A::REQUEST_SHAPE, self.version)
        }
    }

    /// Frames the response to an `A`, length included.
    pub fn encode_response<A: Api<Response: kafka_protocol::protocol::Encodable>>(
        correlation_id: i32,
        version: i16,
        response: &A::Response,
    ) -> Result<Bytes, EncodeError> {
        let mut out = Vec::with_capacity(256);
        out.put_i32(0);
        out.put_i32(correlation_id);
        if A::Response::header_version(version) >= 1 {
            out.put_u8(0);
        }
        finish::<A>(out, response, version)
    }
}
