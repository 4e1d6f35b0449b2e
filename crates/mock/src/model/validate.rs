//! The checks that a batch passes before its sequence is looked at.

use kurier_protocol::{
    Batch, BatchHeader, Compression, DecodeError, ErrorCode, MAX_DECOMPRESSED_LEN, ProduceEnvelope,
};

use super::{Call, TopicConfig};

/// The first Produce version whose brokers say INVALID_RECORD.
const INVALID_RECORD_SINCE: i16 = 8;

/// Why a batch is refused.
pub(super) struct Rejection {
    pub(super) code: ErrorCode,
    /// The index of each record at fault, and what is wrong with it.
    pub(super) culprits: Vec<(i32, &'static str)>,
}

impl From<ErrorCode> for Rejection {
    fn from(code: ErrorCode) -> Self {
        Self {
            code,
            culprits: Vec::new(),
        }
    }
}

fn invalid(call: Call) -> ErrorCode {
    match call.version {
        INVALID_RECORD_SINCE.. => ErrorCode::INVALID_RECORD,
        _ => ErrorCode::CORRUPT_MESSAGE,
    }
}

/// The checks that need only the header.
pub(super) fn check_header<'a>(
    call: Call,
    bytes: &'a [u8],
    config: &TopicConfig,
) -> Result<Batch<'a>, ErrorCode> {
    let batch = Batch::parse(bytes).map_err(|error| match error {
        DecodeError::Magic(0 | 1) | DecodeError::Truncated => invalid(call),
        _ => ErrorCode::CORRUPT_MESSAGE,
    })?;
    let header = batch.header;
    if header.compression == Compression::Zstd && call.version < ProduceEnvelope::ZSTD_SINCE {
        Err(ErrorCode::UNSUPPORTED_COMPRESSION_TYPE)
    } else if batch.bytes().len() != bytes.len() || header.base_offset != 0 {
        Err(invalid(call))
    } else if bytes.len() > config.max_batch_bytes {
        Err(ErrorCode::MESSAGE_TOO_LARGE)
    } else if header.count == 0
        || i64::from(header.count) != i64::from(header.last_offset_delta) + 1
        || header.control
        || header.stamp.is_some_and(|stamp| stamp.sequence.0 < 0)
    {
        Err(invalid(call))
    } else {
        Ok(batch)
    }
}

/// Checks the checksum and every record, and returns the header as it is to be stored.
pub(super) fn check_records(
    call: Call,
    batch: &Batch<'_>,
    config: &TopicConfig,
) -> Result<BatchHeader, Rejection> {
    batch.verify().map_err(|_| ErrorCode::CORRUPT_MESSAGE)?;
    let body = batch
        .decompress(MAX_DECOMPRESSED_LEN)
        .map_err(|_| ErrorCode::UNKNOWN_SERVER_ERROR)?;
    let mut rejection = Rejection::from(invalid(call));
    let mut max_timestamp = -1;
    for (index, record) in (0..).zip(batch.header.records(&body)) {
        let (offset, record) = record.map_err(|_| invalid(call))?;
        if offset != i64::from(index) && batch.header.compression != Compression::None {
            return Err(ErrorCode::UNKNOWN_SERVER_ERROR.into());
        }
        let time = record.timestamp_millis().unwrap_or(-1);
        max_timestamp = max_timestamp.max(time);
        let ahead = time.saturating_sub(call.now_millis);
        let untimely =
            ahead > config.max_millis_after || ahead.saturating_neg() > config.max_millis_before;
        if config.compacted && record.key_bytes().is_none() {
            rejection
                .culprits
                .push((index, "a compacted topic takes no record without a key"));
        } else if untimely && time != -1 && !config.log_append_time {
            rejection.code = ErrorCode::INVALID_TIMESTAMP;
            rejection
                .culprits
                .push((index, "the record's timestamp is out of range"));
        }
    }
    if !rejection.culprits.is_empty() {
        return Err(rejection);
    }
    let TopicConfig {
        log_append_time, ..
    } = *config;
    let max_timestamp = if log_append_time {
        call.now_millis
    } else {
        max_timestamp
    };
    Ok(BatchHeader {
        log_append_time,
        max_timestamp,
        ..batch.header
    })
}
