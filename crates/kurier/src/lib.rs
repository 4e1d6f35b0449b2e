//! A Kafka client in pure Rust, which builds with no C compiler. By default it reports each record's
//! outcome, and its retries neither double nor reorder records. `docs/guarantees.md` lists the
//! exceptions.
//!
//! ```
//! use std::time::Duration;
//! use kurier::{Producer, Record};
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let cluster = kurier_mock::MockCluster::start(1)?;
//! # cluster.create_topic("orders", 12)?;
//! # let bootstrap = cluster.bootstrap();
//! let producer = Producer::builder(bootstrap) // "localhost:9092"
//!     .linger(Duration::from_millis(5))
//!     .set("compression.type", "lz4")
//!     .build()?;
//! let orders = producer.topic("orders")?;
//!
//! let receipt = orders.send(Record::new("PAID").key("order-1001")).await?; // its order is fixed
//! let ack = receipt.await?; // it is stored
//! assert_eq!((ack.partition(), ack.offset()), (6, Some(0)));
//!
//! producer.close(Duration::from_secs(10)).await?;
//! # Ok(()) }
//! ```
//!
//! # Sending many records
//!
//! Awaiting each [`Receipt`] before the next send costs a round trip for every record. Send first
//! and look later; or drop the receipts and let [`Producer::flush`] say whether any record failed.
//! No runtime is needed: each async call has a blocking twin, apart from those of a [`Processor`]
//! and of [`ExactlyOnce`].
//!
//! ```
//! use kurier::{Producer, Record};
//!
//! # let cluster = kurier_mock::MockCluster::start(3)?;
//! # cluster.create_topic("clicks", 6)?;
//! let producer = Producer::builder(cluster.bootstrap()).build()?;
//! let clicks = producer.topic("clicks")?;
//! for n in 0..10_000 {
//!     clicks.send_blocking(Record::new(&format!("click {n}")))?;
//! }
//! producer.flush_blocking()?;
//! assert_eq!(cluster.records("clicks")?.len(), 10_000);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # When a record fails
//!
//! A send that returns an [`Error`] has queued nothing. Once a record is accepted it gets exactly
//! one outcome: an [`Ack`], or a [`DeliveryError`] that gives its [`Fate`], the cause, and the
//! record itself.
//!
//! ```
//! use kurier::{ErrorCode, Fate, Producer, Record};
//! use kurier_mock::{Fault, MockCluster};
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let cluster = MockCluster::start(1)?;
//! cluster.create_topic("orders", 1)?;
//! cluster.inject(Fault::error(ErrorCode::TOPIC_AUTHORIZATION_FAILED));
//!
//! let orders = Producer::builder(cluster.bootstrap()).build()?.topic("orders")?;
//! let failure = orders.send(Record::new("PAID")).await?.await.unwrap_err();
//! assert_eq!(failure.cause().code(), Some(ErrorCode::TOPIC_AUTHORIZATION_FAILED));
//! if failure.fate() == Fate::NotWritten {
//!     orders.send(failure.record()).await?.await?; // cannot be a duplicate
//! }
//! # Ok(()) }
//! ```
//!
//! # Consuming
//!
//! A [`Consumer`] reads its share of a group's partitions, and commits only what you have marked
//! [done](Message::done). A [`Processor`] handles its keys in parallel, [`ExactlyOnce`] turns its
//! records into others within transactions, and a [`Reader`] reads a topic with no group.
//!
//! # Features
//!
//! None of them uses C.
//!
//! | Feature | Default | What it adds |
//! |---|---|---|
//! | `gzip`, `snappy`, `lz4`, `zstd` | on | A codec each |
//! | `tls` | on | TLS, with PEM certificates and keys |
//! | `scram` | on | SCRAM logins. PLAIN and OAUTHBEARER need no feature |
//! | `oidc` | on | Tokens from an OIDC provider |
//! | `aws` | on | Amazon MSK's IAM login, with keys from the environment |
//! | `aws-credentials` | off | AWS profiles, web identity, and container and instance roles |
//! | `google` | off | Google's managed Kafka, with Application Default Credentials |
//! | `keystores` | off | PKCS#12 and JKS stores |
//! | `rustls-0_23` | off | A rustls config of your own |
//! | `json` | off | JSON keys and values, through serde |
//!
//! # Stability
//!
//! What these pages show keeps working in later releases. Items that are hidden from them are for
//! kurier's own crates, and can change in any.

#![forbid(unsafe_code)]

pub use kurier_admin::{
    BrokerDescription, Client, NewTopic, PartitionDescription, Pending, TopicDescription,
};
#[cfg(feature = "rustls-0_23")]
pub use kurier_cluster::rustls as rustls_0_23;
pub use kurier_cluster::{
    Distribution, Error, ErrorKind, FetchingToken, Resolver, Resolving, SaslMechanism,
    SecurityProtocol, Stage, Token, TokenSource, TopicPartition,
};
pub use kurier_consumer::{
    Assignor, Batch, Checkpoint, CommitReport, Consumer, ConsumerBuilder, ConsumerMetrics,
    GapPolicy, GroupMember, GroupProtocol, Message, Notice, NoticeKind, OffsetReset, PartitionLag,
    PartitionStream, Position, Reader, ReaderBuilder, Undone,
};
pub use kurier_keys::KeyHash;
pub use kurier_processing::{ExactlyOnce, Processor};
pub use kurier_producer::{
    Ack, Acks, BrokerMetrics, Builder, CommitError, DeliveryError, Fate, FlushError, GroupOffsets,
    KeylessStrategy, Metrics, Partitioner, Producer, Receipt, Receipts, ReceiptsIter,
    RecordMetrics, Recovery, ResizePolicy, SendAllError, Stop, Topic, TopicView, Transaction,
    TransactionError, UnknownCommit, WaitError,
};
pub use kurier_protocol::{Compression, ErrorCode, Header, HeaderIter, Record};

/// What the calls of a [`Client`] take and give.
pub mod admin {
    pub use kurier_admin::{
        Acl, AclFilter, AclOperation, AclPattern, AclPermission, AclResource, ByPartition,
        ClusterDescription, ConfigChange, ConfigEntry, ConfigResource, ConfigSource,
        GroupDescription, GroupList, GroupSummary, Lag, MemberDescription, OffsetChange, ResetTo,
    };
}

/// Typed keys and values, with the bytes that Java's serializers give.
pub mod encoding {
    #[cfg(feature = "json")]
    pub use kurier_keys::Json;
    pub use kurier_keys::{Decode, Encode, EncodingError, Integer, Long, Text, Uuid};
}

/// Finding hot keys, and spreading them over several partitions.
pub mod keys {
    pub use kurier_keys::{SaltError, SaltPlan, SaltPlanBuilder, SubKey};
    pub use kurier_producer::{HotKey, KeyLoad, Spreader};
}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/admin.md")]
#[doc = include_str!("../../../docs/configuration.md")]
#[doc = include_str!("../../../docs/consuming.md")]
#[doc = include_str!("../../../docs/keys.md")]
#[doc = include_str!("../../../docs/processing.md")]
#[doc = include_str!("../../../docs/observability.md")]
#[doc = include_str!("../../../docs/reading.md")]
#[doc = include_str!("../../../docs/security.md")]
#[doc = include_str!("../../../docs/sending.md")]
#[doc = include_str!("../../../docs/transactions.md")]
struct Manual;
