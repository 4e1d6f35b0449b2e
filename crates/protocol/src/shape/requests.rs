//! The shapes of requests, which the embedded cluster must not trust either.

use super::*;

/// Transactional id, acks, timeout, topics.
pub(crate) const PRODUCE: &[Field] = &[
    TEXT,
    I16,
    I32,
    list(&[TEXT.until(12), UUID.since(13), list(&[I32, BLOB])]),
];

pub(crate) const FETCH: &[Field] = &[
    I32,          // replica id
    I32,          // longest wait
    I32,          // fewest bytes
    I32,          // most bytes
    I8,           // isolation level
    I32.since(7), // session id
    I32.since(7), // session epoch
    list(&[
        TEXT,
        list(&[I32, I32.since(9), I64, I32.since(12), I64.since(5), I32]),
    ]),
    list(&[TEXT, INT32S]).since(7), // forgotten topics
    TEXT.since(11),                 // rack
    TEXT.tag(0),                    // cluster id
];

pub(crate) const LIST_OFFSETS: &[Field] = &[
    I32,
    I8.since(2),
    list(&[TEXT, list(&[I32, I32.since(4), I64])]),
];

/// Topics, whether to create them, and two flags for authorized operations.
pub(crate) const METADATA: &[Field] = &[
    list(&[UUID.since(10), TEXT]),
    I8.since(4),
    I8.since(8).until(10),
    I8.since(8),
];

pub(crate) const FIND_COORDINATOR: &[Field] = &[TEXT, I8.since(1)];

pub(crate) const API_VERSIONS: &[Field] = &[TEXT.since(3), TEXT.since(3)];

pub(crate) const CREATE_TOPICS: &[Field] = &[
    list(&[TEXT, I32, I16, list(&[I32, INT32S]), list(&[TEXT, TEXT])]),
    I32,
    I8,
];

pub(crate) const DELETE_TOPICS: &[Field] = &[TEXTS, I32];

pub(crate) const INIT_PRODUCER_ID: &[Field] = &[TEXT, I32, I64.since(3), I16.since(3)];

pub(crate) const CREATE_PARTITIONS: &[Field] = &[list(&[TEXT, I32, list(&[INT32S])]), I32, I8];

pub(crate) const SASL_HANDSHAKE: &[Field] = &[TEXT];

pub(crate) const SASL_AUTHENTICATE: &[Field] = &[BLOB];

pub(crate) const ADD_PARTITIONS_TO_TXN: &[Field] = &[TEXT, I64, I16, list(&[TEXT, INT32S])];

pub(crate) const ADD_OFFSETS_TO_TXN: &[Field] = &[TEXT, I64, I16, TEXT];

pub(crate) const END_TXN: &[Field] = &[TEXT, I64, I16, I8];

pub(crate) const TXN_OFFSET_COMMIT: &[Field] = &[
    TEXT,          // transactional id
    TEXT,          // group
    I64,           // producer id
    I16,           // epoch
    I32.since(3),  // generation
    TEXT.since(3), // member
    TEXT.since(3), // instance
    list(&[TEXT, list(&[I32, I64, I32.since(2), TEXT])]),
];
