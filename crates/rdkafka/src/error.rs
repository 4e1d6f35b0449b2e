//! Errors. Their values and their texts are rdkafka's.

use std::error::Error;
use std::ffi::NulError;
use std::fmt;
use std::sync::Arc;

pub use crate::types::RDKafkaErrorCode;
use crate::types::{RDKafkaConfRes, RDKafkaRespErr};

/// What most calls return.
pub type KafkaResult<T> = Result<T, KafkaError>;

/// A value that can also stand for success.
pub trait IsError {
    /// Whether it stands for a failure.
    fn is_error(&self) -> bool;
}

impl IsError for RDKafkaRespErr {
    fn is_error(&self) -> bool {
        !matches!(self, Self::RD_KAFKA_RESP_ERR_NO_ERROR)
    }
}

impl IsError for RDKafkaConfRes {
    fn is_error(&self) -> bool {
        !matches!(self, Self::RD_KAFKA_CONF_OK)
    }
}

impl IsError for RDKafkaError {
    fn is_error(&self) -> bool {
        self.code.raw().is_error()
    }
}

/// A transactional call's error, with what to do about it. Two are equal if their codes are.
#[derive(Clone)]
pub struct RDKafkaError {
    code: RDKafkaErrorCode,
    recovery: kurier::Recovery,
    text: Arc<str>,
}

impl RDKafkaError {
    pub(crate) fn new(
        code: RDKafkaErrorCode,
        recovery: kurier::Recovery,
        text: impl ToString,
    ) -> Self {
        Self {
            code,
            recovery,
            text: text.to_string().into(),
        }
    }

    /// The code.
    pub fn code(&self) -> RDKafkaErrorCode {
        self.code
    }

    /// The code's C name, without its prefix.
    pub fn name(&self) -> String {
        self.code.c_name()
    }

    /// The cause, in words.
    pub fn string(&self) -> String {
        self.text.to_string()
    }

    /// Whether the producer is finished.
    pub fn is_fatal(&self) -> bool {
        self.recovery == kurier::Recovery::GiveUp
    }

    /// Whether to make the same call again.
    pub fn is_retriable(&self) -> bool {
        self.recovery == kurier::Recovery::Retry
    }

    /// Whether to abort the transaction, after which another can begin.
    pub fn txn_requires_abort(&self) -> bool {
        self.recovery == kurier::Recovery::Abort
    }
}

impl PartialEq for RDKafkaError {
    fn eq(&self, other: &Self) -> bool {
        self.code == other.code
    }
}

impl Eq for RDKafkaError {}

impl fmt::Display for RDKafkaError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl fmt::Debug for RDKafkaError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "RDKafkaError({self})")
    }
}

impl Error for RDKafkaError {}

/// Any error.
#[derive(Clone, Eq, PartialEq)]
#[non_exhaustive]
pub enum KafkaError {
    /// An admin call's arguments are wrong.
    AdminOpCreation(String),
    /// An admin call failed as a whole.
    AdminOp(RDKafkaErrorCode),
    /// The client went away first.
    Canceled,
    /// A setting was refused: how, why, its key and its value.
    ClientConfig(RDKafkaConfRes, String, String, String),
    /// The settings contradict each other, or ask for something that is not offered.
    ClientCreation(String),
    /// A commit failed.
    ConsumerCommit(RDKafkaErrorCode),
    /// A consumer could not start closing.
    ConsumerQueueClose(RDKafkaErrorCode),
    /// A flush ran out of time.
    Flush(RDKafkaErrorCode),
    /// Trouble with the client as a whole.
    Global(RDKafkaErrorCode),
    /// The groups could not be listed.
    GroupListFetch(RDKafkaErrorCode),
    /// A consumer has met trouble, and goes on.
    MessageConsumption(RDKafkaErrorCode),
    /// A consumer is finished.
    MessageConsumptionFatal(RDKafkaErrorCode),
    /// A record was refused, or was not acknowledged.
    MessageProduction(RDKafkaErrorCode),
    /// A question to the cluster got no answer.
    MetadataFetch(RDKafkaErrorCode),
    /// This crate never gives it, and neither does rdkafka.
    NoMessageReceived,
    /// A name or a setting holds a zero byte.
    Nul(NulError),
    /// One partition of a list has this error.
    OffsetFetch(RDKafkaErrorCode),
    /// The partition has no more records for now (`enable.partition.eof`).
    PartitionEOF(i32),
    /// A pause or a resume failed.
    PauseResume(String),
    /// A rebalance callback was given an error.
    Rebalance(RDKafkaErrorCode),
    /// A seek was refused.
    Seek(String),
    /// A list lacks the partition, or the offset is invalid.
    SetPartitionOffset(RDKafkaErrorCode),
    /// An offset could not be stored.
    StoreOffset(RDKafkaErrorCode),
    /// A subscription or an assignment was refused.
    Subscription(String),
    /// A transactional call failed.
    Transaction(RDKafkaError),
    /// A call to the mock cluster failed.
    MockCluster(RDKafkaErrorCode),
}

impl KafkaError {
    /// The code, for the variants that rdkafka gives one for.
    pub fn rdkafka_error_code(&self) -> Option<RDKafkaErrorCode> {
        match self {
            Self::Transaction(error) => Some(error.code),
            _ => self.source()?.downcast_ref().copied(),
        }
    }

    /// The words that its texts begin with, and what follows them.
    fn parts(&self) -> (&'static str, String) {
        let (title, detail): (_, &dyn fmt::Display) = match self {
            Self::AdminOpCreation(why) => ("Admin operation creation error", why),
            Self::AdminOp(code) => ("Admin operation error", code),
            Self::Canceled => ("KafkaError (Client dropped)", &""),
            Self::ClientConfig(_, why, key, value) => {
                ("Client config error", &format!("{why} {key} {value}"))
            }
            Self::ClientCreation(why) => ("Client creation error", why),
            Self::ConsumerCommit(code) => ("Consumer commit error", code),
            Self::ConsumerQueueClose(code) => ("Consumer queue close error", code),
            Self::Flush(code) => ("Flush error", code),
            Self::Global(code) => ("Global error", code),
            Self::GroupListFetch(code) => ("Group list fetch error", code),
            Self::MessageConsumption(code) | Self::MessageConsumptionFatal(code) => {
                ("Message consumption error", code)
            }
            Self::MessageProduction(code) => ("Message production error", code),
            Self::MetadataFetch(code) => ("Metadata fetch error", code),
            Self::NoMessageReceived => ("No message received within the given poll interval", &""),
            Self::Nul(_) => ("FFI nul error", &""),
            Self::OffsetFetch(code) => ("Offset fetch error", code),
            Self::PartitionEOF(partition) => ("Partition EOF", partition),
            Self::PauseResume(why) => ("Pause/resume error", why),
            Self::Rebalance(code) => ("Rebalance error", code),
            Self::Seek(why) => ("Seek error", why),
            Self::SetPartitionOffset(code) => ("Set partition offset error", code),
            Self::StoreOffset(code) => ("Store offset error", code),
            Self::Subscription(why) => ("Subscription error", why),
            Self::Transaction(error) => ("Transaction error", error),
            Self::MockCluster(code) => ("Mock cluster error", code),
        };
        (title, detail.to_string())
    }
}

impl fmt::Display for KafkaError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (title, detail) = self.parts();
        match self {
            Self::Canceled | Self::NoMessageReceived | Self::Nul(_) => f.write_str(title),
            Self::MessageConsumptionFatal(_) => write!(f, "(Fatal) {title}: {detail}"),
            Self::MetadataFetch(_) => write!(f, "Meta data fetch error: {detail}"),
            _ => write!(f, "{title}: {detail}"),
        }
    }
}

impl fmt::Debug for KafkaError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (title, detail) = self.parts();
        match self {
            Self::Canceled | Self::NoMessageReceived => f.write_str(title),
            Self::Nul(_) => f.write_str("FFI null error"),
            Self::MessageConsumptionFatal(_) => write!(f, "(Fatal) KafkaError ({title}: {detail})"),
            _ => write!(f, "KafkaError ({title}: {detail})"),
        }
    }
}

impl Error for KafkaError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        match self {
            Self::ConsumerCommit(code)
            | Self::ConsumerQueueClose(code)
            | Self::Flush(code)
            | Self::Global(code)
            | Self::GroupListFetch(code)
            | Self::MessageConsumption(code)
            | Self::MessageConsumptionFatal(code)
            | Self::MessageProduction(code)
            | Self::MetadataFetch(code)
            | Self::OffsetFetch(code)
            | Self::Rebalance(code)
            | Self::SetPartitionOffset(code)
            | Self::StoreOffset(code)
            | Self::MockCluster(code) => Some(code),
            Self::Transaction(error) => Some(error),
            _ => None,
        }
    }
}

impl From<NulError> for KafkaError {
    fn from(error: NulError) -> Self {
        Self::Nul(error)
    }
}

/// rdkafka hands names to C, and so refuses this before anything else.
pub(crate) fn refuse_nul(text: &str) -> KafkaResult<()> {
    Ok(std::ffi::CString::new(text).map(drop)?)
}
