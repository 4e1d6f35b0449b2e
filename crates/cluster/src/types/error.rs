use std::fmt;
use std::sync::Arc;

use kurier_protocol::{DecodeError, EncodeError, ErrorCode, UnsupportedApi};

use super::BrokerId;

/// What kind of thing went wrong.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A setting is unknown, has a bad value, or contradicts another.
    Config,
    /// A topic's name breaks Kafka's rules.
    InvalidTopic,
    /// A record cannot be sent as it is, for a reason other than its size.
    InvalidRecord,
    /// A record is over a size limit, kurier's or the broker's.
    RecordTooLarge,
    /// The producer had no room for the record.
    BufferFull,
    /// The producer or the consumer is closed.
    Closed,
    /// The topic does not exist.
    UnknownTopic,
    /// The topic has no such partition.
    UnknownPartition,
    /// A custom partitioner panicked or chose a partition that does not exist, or the topic has
    /// more partitions than the key hash supports.
    Partitioner,
    /// The topic's partition count is not the one that keys are placed by.
    PartitionCountChanged,
    /// A broker could not be reached, or its connection broke.
    Connection,
    /// A certificate was refused, the broker's or the client's, or TLS could not be agreed on.
    Tls,
    /// A login failed.
    Authentication,
    /// Time ran out. [`Error::cause`] is the last thing that went wrong, if anything did.
    TimedOut,
    /// A broker refused. See [`Error::code`].
    Rejected,
    /// The broker lacks something that is needed.
    Unsupported,
    /// A broker sent something that makes no sense.
    Protocol,
    /// An earlier record failed, and `stop.on.failure` is set. [`Error::cause`] is its error.
    Stopped,
    /// The record's transaction was given up before it was sent.
    Aborted,
    /// A record was sent outside a transaction, or a transactional call came out of turn.
    TransactionState,
    /// A newer producer has taken over the `transactional.id`, or its transaction timed out.
    Fenced,
    /// The record was withdrawn on request.
    #[doc(hidden)]
    Purged,
    /// The consumer does not own the partition, or lost it before its offset was committed.
    NotOwned,
    /// A processor's handler failed on every attempt that it was allowed.
    Handler,
    /// The call would have waited for work that its own thread has to do.
    WouldDeadlock,
    /// The operating system refused a thread or another resource.
    System,
}

/// The step of talking to a cluster at which an error arose.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
#[non_exhaustive]
pub enum Stage {
    /// Looking up a host name.
    Dns,
    /// Opening or keeping a TCP connection.
    Tcp,
    /// The TLS handshake.
    Tls,
    /// Agreeing on protocol versions.
    ApiVersions,
    /// Logging in.
    Sasl,
    /// Learning the brokers, the partitions and their leaders.
    Metadata,
    /// Getting a producer id.
    ProducerId,
    /// Writing records.
    Produce,
    /// Talking to a transaction's coordinator, or a group's.
    Transaction,
    /// Creating, growing or deleting a topic.
    Admin,
    /// Reading records.
    Fetch,
    /// Being a member of a consumer group, and storing its offsets.
    Group,
}

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Dns => "DNS",
            Self::Tcp => "TCP",
            Self::ApiVersions => "versions",
            Self::Metadata => "metadata",
            Self::ProducerId => "producer id",
            Self::Produce => "produce",
            Self::Tls => "TLS",
            Self::Sasl => "SASL",
            Self::Transaction => "transaction",
            Self::Admin => "admin",
            Self::Fetch => "fetch",
            Self::Group => "group",
        })
    }
}

/// An error from kurier. Its text names the cause and, where there is one, the fix.
///
/// It is one pointer wide and cheap to clone: all the records of a batch share one. kurier's errors
/// have no `source`, as each text is complete; each has a `cause` method instead.
#[derive(Clone)]
pub struct Error(Arc<Details>);

#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    message: String,
    broker: Option<i32>,
    stage: Option<Stage>,
    code: Option<ErrorCode>,
    cause: Option<Error>,
}

impl Error {
    /// What kind of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The id of the broker involved. A bootstrap address has none.
    pub fn broker(&self) -> Option<i32> {
        self.0.broker.or_else(|| self.cause()?.broker())
    }

    /// The step at which this error, or its cause, arose.
    pub fn stage(&self) -> Option<Stage> {
        self.0.stage.or_else(|| self.cause()?.stage())
    }

    /// The code that a broker answered with, in this error or its cause.
    pub fn code(&self) -> Option<ErrorCode> {
        self.0.code.or_else(|| self.cause()?.code())
    }

    /// The error that led to this one. Its text is already part of this one's.
    pub fn cause(&self) -> Option<&Error> {
        self.0.cause.as_ref()
    }
}

#[doc(hidden)]
impl Error {
    #[cold]
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        let message = message.into();
        Self(Arc::new(Details {
            kind,
            message,
            broker: None,
            stage: None,
            code: None,
            cause: None,
        }))
    }

    /// A broker's refusal of `what`, with the broker's words and our advice.
    pub fn rejected(what: impl fmt::Display, code: ErrorCode, words: Option<&str>) -> Self {
        let kind = match code {
            ErrorCode::UNKNOWN_TOPIC_OR_PARTITION | ErrorCode::UNKNOWN_TOPIC_ID => {
                ErrorKind::UnknownTopic
            }
            ErrorCode::INVALID_TOPIC_EXCEPTION => ErrorKind::InvalidTopic,
            ErrorCode::MESSAGE_TOO_LARGE | ErrorCode::RECORD_LIST_TOO_LARGE => {
                ErrorKind::RecordTooLarge
            }
            ErrorCode::SASL_AUTHENTICATION_FAILED
            | ErrorCode::UNSUPPORTED_SASL_MECHANISM
            | ErrorCode::ILLEGAL_SASL_STATE => ErrorKind::Authentication,
            _ => ErrorKind::Rejected,
        };
        let mut message = format!("{what}: {code}");
        if let Some(words) = words.filter(|words| !words.is_empty()) {
            // Quoted and cut short, so that a broker cannot forge or flood a log line.
            message += &format!(" {:?}", words.chars().take(500).collect::<String>());
        }
        if let Some(advice) = advice(code) {
            message += &format!("; {advice}");
        }
        Self::new(kind, message).with(|details| details.code = Some(code))
    }

    /// The same facts, in other words.
    #[must_use]
    pub fn retold(&self, text: impl fmt::Display) -> Self {
        Self(Arc::new(Details {
            kind: self.kind(),
            message: text.to_string(),
            broker: self.broker(),
            stage: self.stage(),
            code: self.code(),
            cause: None,
        }))
    }

    pub fn is_security(&self) -> bool {
        matches!(self.kind(), ErrorKind::Tls | ErrorKind::Authentication)
    }

    #[must_use]
    pub fn at(self, stage: Stage) -> Self {
        self.with(|details| details.stage = Some(stage))
    }

    #[must_use]
    pub fn on_broker(self, broker: impl Into<Option<BrokerId>>) -> Self {
        self.with(|details| details.broker = broker.into().map(|id| id.0))
    }

    /// [`Error::at`], unless the error has a stage already.
    #[must_use]
    pub fn or_at(self, stage: Stage) -> Self {
        let stage = self.stage().unwrap_or(stage);
        self.at(stage)
    }

    #[must_use]
    pub fn caused_by(self, cause: impl Into<Option<Error>>) -> Self {
        self.with(|details| details.cause = cause.into())
    }

    /// Puts `context` before the message.
    #[must_use]
    pub fn within(self, context: impl fmt::Display) -> Self {
        self.with(|details| details.message = format!("{context}: {}", details.message))
    }

    /// Puts `advice` after the message.
    #[must_use]
    pub fn advising(self, advice: impl fmt::Display) -> Self {
        self.with(|details| details.message += &format!("; {advice}"))
    }

    fn with(mut self, change: impl FnOnce(&mut Details)) -> Self {
        change(Arc::make_mut(&mut self.0));
        self
    }
}

fn advice(code: ErrorCode) -> Option<&'static str> {
    Some(match code {
        ErrorCode::UNKNOWN_TOPIC_OR_PARTITION => "check the topic's name, or create it",
        ErrorCode::MESSAGE_TOO_LARGE => "shrink the record, or raise the topic's max.message.bytes",
        ErrorCode::RECORD_LIST_TOO_LARGE => "shrink the record, or raise the topic's segment.bytes",
        ErrorCode::NOT_ENOUGH_REPLICAS | ErrorCode::NOT_ENOUGH_REPLICAS_AFTER_APPEND => {
            "fewer replicas are in sync than the topic's min.insync.replicas"
        }
        ErrorCode::TOPIC_AUTHORIZATION_FAILED => "the topic's ACLs do not allow this principal",
        ErrorCode::SASL_AUTHENTICATION_FAILED => "check the credentials",
        ErrorCode::SECURITY_DISABLED => {
            "the brokers have no authorizer.class.name, so they keep no ACLs"
        }
        ErrorCode::GROUP_AUTHORIZATION_FAILED => "the group's ACLs do not allow this principal",
        ErrorCode::TRANSACTIONAL_ID_AUTHORIZATION_FAILED => {
            "the transactional id's ACLs do not allow this principal"
        }
        ErrorCode::INVALID_TRANSACTION_TIMEOUT => {
            "lower transaction.timeout.ms to the broker's transaction.max.timeout.ms"
        }
        ErrorCode::INVALID_TIMESTAMP => {
            "check the record's time against the topic's message.timestamp.before.max.ms and \
             message.timestamp.after.max.ms"
        }
        ErrorCode::INVALID_TOPIC_EXCEPTION => {
            "the name is illegal, or the topic is internal to Kafka"
        }
        _ => return None,
    })
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)?;
        self.cause()
            .map_or(Ok(()), |cause| write!(f, "; cause: {cause}"))
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.kind())
    }
}

impl std::error::Error for Error {}

#[doc(hidden)]
impl From<DecodeError> for Error {
    fn from(error: DecodeError) -> Self {
        Self::new(ErrorKind::Protocol, format!("unreadable response: {error}"))
    }
}

#[doc(hidden)]
impl From<EncodeError> for Error {
    fn from(error: EncodeError) -> Self {
        Self::new(ErrorKind::Unsupported, error.to_string())
    }
}

#[doc(hidden)]
impl From<UnsupportedApi> for Error {
    fn from(error: UnsupportedApi) -> Self {
        Self::new(ErrorKind::Unsupported, error.to_string())
    }
}
