//! kurier's errors as librdkafka's codes.

use std::time::Duration;

use kurier::{DeliveryError, Error, ErrorCode, ErrorKind, Fate, Recovery, Stage, TransactionError};
use kurier_consumer::manual::CommitFailure;

use crate::error::{KafkaError, RDKafkaError, RDKafkaErrorCode as Code};
use crate::types::RDKafkaRespErr;

/// librdkafka looks for expired records this often, so a drop within this time purges them first.
const EXPIRY_INTERVAL: Duration = Duration::from_secs(1);

/// A broker's code, or `None` if it stands for success.
pub(crate) fn from_wire(number: i16) -> Option<RDKafkaRespErr> {
    let unknown = RDKafkaRespErr::RD_KAFKA_RESP_ERR_UNKNOWN;
    match number {
        0 => None,
        // librdkafka's negative numbers are for its own errors.
        ..0 => Some(unknown),
        1.. => Some(RDKafkaRespErr::from_number(number.into()).unwrap_or(unknown)),
    }
}

pub(crate) fn refusal_code(code: ErrorCode) -> Code {
    from_wire(code.number()).map_or(Code::NoError, Code::from)
}

/// The code for one partition's error in the result of an admin call.
pub(crate) fn partition_code(error: &Error) -> Code {
    error
        .code()
        .map_or(Code::BrokerTransportFailure, refusal_code)
}

/// The code for an error that a consumer gives from its poll.
pub(crate) fn consumption(error: &Error) -> Code {
    match (error.kind(), error.code()) {
        (_, Some(ErrorCode::OFFSET_OUT_OF_RANGE)) => Code::AutoOffsetReset,
        // There is no stored offset, and `auto.offset.reset` is `error`.
        (ErrorKind::Config, None) => Code::AutoOffsetReset,
        (ErrorKind::UnknownTopic, _) => Code::UnknownTopicOrPartition,
        _ => code(error),
    }
}

pub(crate) fn commit(failure: CommitFailure) -> Code {
    match failure {
        CommitFailure::NoOffset => Code::NoOffset,
        CommitFailure::AssignmentLost => Code::AssignmentLost,
        CommitFailure::NoCoordinator => Code::WaitingForCoordinator,
        CommitFailure::TimedOut => Code::RequestTimedOut,
        CommitFailure::Ended => Code::Fatal,
        CommitFailure::Refused(code) => refusal_code(code),
    }
}

/// The broker's own code if it gave one, and otherwise the nearest of the client's.
pub(crate) fn code(error: &Error) -> Code {
    let from_broker = error
        .code()
        .and_then(|code| from_wire(code.number()))
        .map(Code::from);
    match error.kind() {
        ErrorKind::TimedOut => Code::OperationTimedOut,
        ErrorKind::Fenced => Code::Fenced,
        ErrorKind::Authentication => Code::Authentication,
        ErrorKind::Tls => Code::SSL,
        ErrorKind::Connection => match error.stage() {
            Some(Stage::Dns) => Code::Resolve,
            Some(Stage::Sasl) => Code::Authentication,
            _ => Code::BrokerTransportFailure,
        },
        ErrorKind::BufferFull => Code::QueueFull,
        ErrorKind::UnknownPartition | ErrorKind::Partitioner => Code::UnknownPartition,
        ErrorKind::Closed => Code::BrokerDestroy,
        ErrorKind::Stopped => Code::Fatal,
        ErrorKind::TransactionState | ErrorKind::Aborted => Code::State,
        kind => from_broker.unwrap_or(match kind {
            ErrorKind::RecordTooLarge => Code::MessageSizeTooLarge,
            ErrorKind::InvalidTopic => Code::InvalidTopic,
            ErrorKind::Config | ErrorKind::InvalidRecord => Code::InvalidArgument,
            ErrorKind::Unsupported => Code::UnsupportedFeature,
            ErrorKind::Protocol => Code::BadMessage,
            ErrorKind::System => Code::CriticalSystemResource,
            _ => Code::Fail,
        }),
    }
}

/// The error of a client that could not be started.
pub(crate) fn creation(error: Error) -> KafkaError {
    KafkaError::ClientCreation(error.to_string())
}

/// The code for a record that was not queued.
pub(crate) fn refusal(error: &Error) -> Code {
    if error.kind() == ErrorKind::UnknownTopic {
        Code::UnknownTopic
    } else {
        code(error)
    }
}

/// The error in a failed record's delivery report.
pub(crate) fn delivery(failure: &DeliveryError) -> KafkaError {
    use ErrorKind::{Aborted, Closed, Fenced, Purged, Stopped, TimedOut};
    let id_has_expired = failure.cause().code() == Some(ErrorCode::INVALID_PRODUCER_ID_MAPPING);
    KafkaError::MessageProduction(match (failure.cause().kind(), failure.fate()) {
        (Purged | Closed | Aborted | Fenced | Stopped, Fate::NotWritten) => Code::PurgeQueue,
        (Purged | Closed | Aborted | Fenced | Stopped, Fate::MaybeWritten) => Code::PurgeInflight,
        (TimedOut, Fate::NotWritten) if failure.met_drop(EXPIRY_INTERVAL) => Code::PurgeQueue,
        (TimedOut, _) => Code::MessageTimedOut,
        // librdkafka learns of an expired transactional id before it sends, and purges its queue.
        (_, Fate::NotWritten) if id_has_expired => Code::PurgeQueue,
        _ => code(failure.cause()),
    })
}

pub(crate) fn transaction_code(error: &TransactionError) -> Code {
    let cause = error.cause();
    match (error.recovery(), cause.code()) {
        (Recovery::GiveUp, Some(ErrorCode::INVALID_PRODUCER_EPOCH)) => Code::Fenced,
        _ => code(cause),
    }
}

pub(crate) fn transaction(error: TransactionError) -> KafkaError {
    KafkaError::Transaction(RDKafkaError::new(
        transaction_code(&error),
        error.recovery(),
        &error,
    ))
}
