//! The shapes of responses, for the versions in [`crate::Api::VERSIONS`].

use super::*;

/// Node id, host, port, rack.
const ENDPOINT: &[Field] = &[I32, TEXT, I32, TEXT];
/// Leader id and epoch.
const LEADER: Field = nested(&[I32, I32]);

pub(crate) const PRODUCE: &[Field] = &[
    list(&[TEXT.until(12), UUID.since(13), list(PRODUCE_PARTITION)]),
    I32,
    list(ENDPOINT).since(10).tag(0),
];
const PRODUCE_PARTITION: &[Field] = &[
    I32,                         // index
    I16,                         // error
    I64,                         // base offset
    I64,                         // log append time
    I64.since(5),                // log start offset
    list(&[I32, TEXT]).since(8), // record errors
    TEXT.since(8),               // error message
    LEADER.since(10).tag(0),
];

pub(crate) const FETCH: &[Field] = &[
    I32,
    I16.since(7),
    I32.since(7),
    list(&[TEXT, list(FETCH_PARTITION)]),
];
const FETCH_PARTITION: &[Field] = &[
    I32,                        // index
    I16,                        // error
    I64,                        // high watermark
    I64,                        // last stable offset
    I64.since(5),               // log start offset
    list(&[I64, I64]),          // aborted transactions
    I32.since(11),              // preferred read replica
    BLOB,                       // records
    nested(&[I32, I64]).tag(0), // diverging epoch
    LEADER.tag(1),
    nested(&[I64, I32]).tag(2), // snapshot id
];

pub(crate) const LIST_OFFSETS: &[Field] = &[
    I32.since(2),
    list(&[TEXT, list(&[I32, I16, I64, I64, I32.since(4)])]),
];

pub(crate) const METADATA: &[Field] = &[
    I32.since(3), // throttle time
    list(ENDPOINT),
    TEXT.since(2), // cluster id
    I32,           // controller
    list(&[
        I16,
        TEXT,
        UUID.since(10),
        I8,
        list(METADATA_PARTITION),
        I32.since(8),
    ]),
    I32.since(8).until(10), // authorized operations
    I16.since(13),          // error
];
/// Error, index, leader, leader epoch, replicas, in-sync replicas, offline replicas.
const METADATA_PARTITION: &[Field] =
    &[I16, I32, I32, I32.since(7), INT32S, INT32S, INT32S.since(5)];

pub(crate) const FIND_COORDINATOR: &[Field] = &[I32.since(1), I16, TEXT.since(1), I32, TEXT, I32];

pub(crate) const API_VERSIONS: &[Field] = &[
    I16, // error
    list(&[I16, I16, I16]),
    I32.since(1),                   // throttle time
    list(&[TEXT, I16, I16]).tag(0), // supported features
    I64.tag(1),                     // finalized features epoch
    list(&[TEXT, I16, I16]).tag(2), // finalized features
    I8.tag(3),                      // ready for migration from ZooKeeper
];

pub(crate) const CREATE_TOPICS: &[Field] = &[I32, list(CREATED_TOPIC)];
const CREATED_TOPIC: &[Field] = &[
    TEXT,
    UUID.since(7),
    I16,                                      // error
    TEXT,                                     // error message
    I32.since(5),                             // partitions
    I16.since(5),                             // replication factor
    list(&[TEXT, TEXT, I8, I8, I8]).since(5), // configs
    I16.tag(0),                               // config error
];

pub(crate) const DELETE_TOPICS: &[Field] = &[I32, list(&[TEXT, I16, TEXT.since(5)])];

pub(crate) const INIT_PRODUCER_ID: &[Field] = &[I32, I16, I64, I16];

pub(crate) const CREATE_PARTITIONS: &[Field] = &[I32, list(&[TEXT, I16, TEXT])];

pub(crate) const SASL_HANDSHAKE: &[Field] = &[I16, TEXTS];

pub(crate) const SASL_AUTHENTICATE: &[Field] = &[I16, TEXT, BLOB, I64.since(1)];

/// The throttle time, and an error for each partition.
pub(crate) const ADD_PARTITIONS_TO_TXN: &[Field] = &[I32, list(&[TEXT, list(&[I32, I16])])];

pub(crate) const ADD_OFFSETS_TO_TXN: &[Field] = &[I32, I16];

pub(crate) const END_TXN: &[Field] = &[I32, I16, I64.since(5), I16.since(5)];

pub(crate) const TXN_OFFSET_COMMIT: &[Field] = ADD_PARTITIONS_TO_TXN;
