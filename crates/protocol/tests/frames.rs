//! Request and response frames.

use bytes::{Bytes, BytesMut};
use kafka_protocol::protocol::{Encodable, HeaderVersion};
use kurier_protocol::frame::{self, RequestHeader};
use kurier_protocol::messages::api_versions_response::ApiVersion;
use kurier_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kurier_protocol::messages::{self, *};
use kurier_protocol::*;

fn reference_produce(envelope: &ProduceEnvelope<'_>, version: i16) -> Vec<u8> {
    let topic_data = envelope.topics.iter().map(|topic| {
        let partitions = topic.batches.iter().map(|batch| {
            PartitionProduceData::default()
                .with_index(batch.partition as i32)
                .with_records(Some([&batch.header[..], &batch.body].concat().into()))
        });
        let data = TopicProduceData::default().with_partition_data(partitions.collect());
        match version {
            13 => data.with_topic_id(topic.id),
            _ => data.with_name(wire_topic_name(topic.name)),
        }
    });
    let id = envelope
        .transactional_id
        .map(|id| TransactionalId(id.to_owned().into()));
    let mut bytes = Vec::new();
    messages::RequestHeader::default()
        .with_request_api_version(version)
        .with_correlation_id(9)
        .with_client_id(Some("me".into()))
        .encode(&mut bytes, ProduceRequest::header_version(version))
        .unwrap();
    ProduceRequest::default()
        .with_transactional_id(id)
        .with_acks(envelope.acks)
        .with_timeout_ms(envelope.timeout_ms)
        .with_topic_data(topic_data.collect())
        .encode(&mut bytes, version)
        .unwrap();
    [&(bytes.len() as u32).to_be_bytes()[..], &bytes].concat()
}

#[test]
fn the_produce_envelope_matches_the_reference_byte_for_byte_and_shares_large_bodies() {
    let batches: Vec<_> = ([0, 65, 66, 1023, 1024, 70_000, 5000].into_iter().zip(0..))
        .map(|(len, n)| ProduceBatch {
            partition: n,
            header: [n as u8; BATCH_HEADER_LEN],
            body: vec![0xa0 + n as u8; len].into(),
        })
        .collect();
    let topics = [
        ProduceTopic {
            name: "orders",
            id: Uuid::from_u128(7),
            batches: &batches[..2],
        },
        ProduceTopic {
            name: &"t".repeat(249),
            id: Uuid::from_u128(8),
            batches: &batches[2..],
        },
    ];
    for version in ProduceRequest::VERSIONS {
        for transactional_id in [None, Some(""), Some("payments")] {
            let envelope = ProduceEnvelope {
                transactional_id,
                acks: -1,
                timeout_ms: 1500,
                topics: &topics,
            };
            let frame = envelope.encode(RequestHeader {
                version,
                correlation_id: 9,
                client_id: "me",
            });
            assert_eq!(
                frame.to_vec(),
                reference_produce(&envelope, version),
                "v{version}"
            );
            assert!(
                frame
                    .pieces
                    .iter()
                    .any(|piece| piece.as_ptr() == batches[5].body.as_ptr())
            );
            assert!(frame.pieces.iter().all(|piece| !piece.is_empty()));
        }
    }
}

/// Each of these makes `kafka-protocol` ask for tens of gigabytes.
#[test]
fn a_huge_element_count_is_an_error_and_not_an_abort() {
    let framed = |body: &[u8]| Bytes::from([&[0; 4], body].concat());
    let (count, compact) = ([0x7f, 0xff, 0xff, 0xff], [0xff, 0xff, 0xff, 0xff, 0x07]);

    assert!(frame::decode_response::<ProduceRequest>(&framed(&count), 7).is_err());
    assert!(frame::decode_api_versions(&framed(&[&[0, 0], &count[..]].concat()), 2).is_err());
    let metadata = framed(&[&[0; 5], &compact[..]].concat());
    assert!(frame::decode_response::<MetadataRequest>(&metadata, 12).is_err());
    // No topics, no throttle, then the count inside tag 0, with a true and a false tag length.
    for tag_len in [5, 0] {
        let tagged = framed(&[&[0, 1, 0, 0, 0, 0, 1, 0, tag_len], &compact[..]].concat());
        assert!(frame::decode_response::<ProduceRequest>(&tagged, 12).is_err());
    }
}

#[test]
fn a_peer_that_is_not_kafka_is_named() {
    let refusal = |bytes: &[u8]| frame::split_frame(&mut BytesMut::from(bytes)).unwrap_err();
    assert!(refusal(b"HTTP/1.1 400").to_string().contains("HTTP"));
    assert!(refusal(&[0x15, 3, 3, 0, 2]).to_string().contains("TLS"));
    assert!(matches!(refusal(&[0xff; 4]), DecodeError::TooLarge { .. }));
}

#[test]
fn the_highest_shared_version_wins_and_no_overlap_names_both_ranges() {
    let offer = |min, max| {
        let produce = ApiVersion::default()
            .with_min_version(min)
            .with_max_version(max);
        ApiVersions::new(&ApiVersionsResponse::default().with_api_keys(vec![produce]))
    };
    assert_eq!(offer(0, 7).highest::<ProduceRequest>(), Ok(7));
    assert_eq!(offer(9, 40).highest::<ProduceRequest>(), Ok(13));
    assert_eq!(
        offer(0, 13).highest_within::<ProduceRequest>(0..=11),
        Ok(11)
    );
    assert_eq!(
        offer(0, 2)
            .highest::<ProduceRequest>()
            .unwrap_err()
            .to_string(),
        "kurier needs Produce v3 to v13 here, and the broker offers v0 to v2"
    );
    assert!(offer(0, 7).highest::<MetadataRequest>().is_err());
}
