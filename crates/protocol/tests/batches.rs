//! Record batches and codecs, against `kafka-protocol`'s encoder and fixed bytes.

use bytes::{Bytes, BytesMut};
use kafka_protocol::records as reference;
use kurier_protocol::*;

fn encode(records: &[Record<'_>], stamp: Option<Stamp>) -> Vec<u8> {
    let times: Vec<i64> = records
        .iter()
        .map(|r| r.timestamp_millis().unwrap())
        .collect();
    let mut body = Vec::new();
    for (index, record) in records.iter().enumerate() {
        let sized = SizedRecord::new(record);
        let before = body.len();
        sized.write(&mut body, times[index] - times[0], index as u32);
        assert_eq!(
            body.len() - before,
            sized.encoded_len(times[index] - times[0], index as u32)
        );
    }
    let header = BatchHeader {
        count: records.len() as u32,
        last_offset_delta: records.len() as i32 - 1,
        base_timestamp: times[0],
        max_timestamp: *times.iter().max().unwrap(),
        stamp,
        ..BatchHeader::default()
    };
    [&header.encode(&body)[..], &body].concat()
}

#[test]
fn a_batch_has_the_same_bytes_as_the_reference_encoder_gives() {
    let values: Vec<Vec<u8>> = (0..200).map(|n| vec![n as u8; n * 3]).collect();
    let headers = [Header::new("trace", "abc")];
    let ours: Vec<_> = (values.iter().zip(1000..))
        .map(|(value, time)| {
            Record::new(value)
                .key("k")
                .headers(&headers)
                .timestamp(time)
        })
        .collect();
    let theirs: Vec<_> = (values.iter().zip(0..))
        .map(|(value, index)| reference::Record {
            transactional: true,
            control: false,
            delete_horizon: false,
            partition_leader_epoch: -1,
            producer_id: 77,
            producer_epoch: 3,
            timestamp_type: reference::TimestampType::Creation,
            offset: index,
            sequence: 40 + index as i32,
            timestamp: 1000 + index,
            key: Some("k".into()),
            value: Some(Bytes::copy_from_slice(value)),
            headers: [("trace".into(), Some("abc".into()))].into_iter().collect(),
        })
        .collect();
    let mut expected = BytesMut::new();
    let options = reference::RecordEncodeOptions {
        version: 2,
        compression: reference::Compression::None,
    };
    reference::RecordBatchEncoder::encode(&mut expected, &theirs, &options).unwrap();

    let stamp = Stamp {
        producer_id: 77,
        epoch: 3,
        sequence: Sequence(40),
        transactional: true,
    };
    assert_eq!(encode(&ours, Some(stamp)), expected);
    assert_eq!(Batch::parse(&expected).unwrap().header.stamp, Some(stamp));
}

#[test]
fn null_empty_duplicate_headers_and_falling_times_read_back() {
    let headers = [
        Header::new("a", "1"),
        Header::null("a"),
        Header::new("", ""),
        Header::null("é"),
    ];
    let fields = [None, Some(&b""[..]), Some(&b"\0\xff"[..])];
    let records: Vec<_> = (fields
        .iter()
        .flat_map(|key| fields.map(|value| (*key, value))))
    .zip([i64::MAX, 0, 5, 4, 3, 1 << 40, 7, 7, 7])
    .map(|((key, value), time)| {
        Record::from_parts(key, value)
            .headers(&headers)
            .timestamp(time)
    })
    .collect();
    let bytes = encode(&records, None);

    let batch = Batches::new(&bytes).next().unwrap().unwrap();
    let read: Vec<_> = batch
        .header
        .records(batch.body())
        .map(Result::unwrap)
        .collect();
    assert_eq!(read, (0..).zip(records).collect::<Vec<_>>());
    let again: Vec<_> = read.into_iter().map(|(_, record)| record).collect();
    assert_eq!(encode(&again, None), bytes);
}

#[test]
fn a_flipped_bit_fails_the_checksum_and_a_cut_tail_is_left_out() {
    let one = encode(&[Record::new("v").timestamp(1)], None);
    for at in 23..one.len() - 1 {
        let mut damaged = one.clone();
        damaged[at] ^= 1;
        assert_eq!(
            Batches::new(&damaged).next().unwrap().unwrap_err(),
            DecodeError::Checksum
        );
    }
    for cut in 0..one.len() {
        assert_eq!(
            Batches::new(&[&one, &one[..cut]].concat())
                .map(Result::unwrap)
                .count(),
            1
        );
    }
}

#[test]
fn sequences_wrap_after_the_largest_positive_number() {
    assert_eq!(Sequence(i32::MAX - 1).after(1), Sequence(i32::MAX));
    assert_eq!(Sequence(i32::MAX - 1).after(5), Sequence(3));
}

#[test]
fn each_codec_round_trips_with_a_reused_context_and_stops_at_the_limit() {
    let mut random = fastrand::Rng::with_seed(1);
    for &codec in &Compression::ALL[1..] {
        let mut compressor = Compressor::new(codec, None).unwrap();
        for len in [1, 100, 32_768, 65_534, 65_536, 200_000, 7] {
            for alphabet in [0, 3, 255] {
                let input: Vec<u8> = (0..len).map(|_| random.u8(0..=alphabet)).collect();
                let packed = compressor.compress(&input).unwrap();
                assert_eq!(
                    decompress(codec, packed, len).unwrap(),
                    input,
                    "{codec} {len}"
                );
                let refused = decompress(codec, packed, len - 1).unwrap_err();
                assert!(
                    matches!(refused, DecodeError::TooLarge { .. }),
                    "{codec}: {refused}"
                );
            }
        }
    }
}

#[test]
fn every_level_in_or_out_of_range_gives_a_working_compressor() {
    for codec in [Compression::Gzip, Compression::Zstd] {
        for level in -10..=25 {
            let mut compressor = Compressor::new(codec, Some(level)).unwrap();
            let packed = compressor.compress(&[7; 500]).unwrap();
            assert_eq!(
                *decompress(codec, packed, 500).unwrap(),
                [7; 500],
                "{codec} {level}"
            );
        }
    }
}

#[test]
fn a_bare_snappy_block_is_read() {
    assert_eq!(
        *decompress(Compression::Snappy, b"\x03\x08abc", 3).unwrap(),
        *b"abc"
    );
}

#[test]
fn a_header_name_that_is_not_utf_8_keeps_its_bytes() {
    let headers = [Header::new("a?", "1")];
    let mut bytes = encode(&[Record::new("").headers(&headers).timestamp(1)], None);
    let question_mark = bytes.iter().rposition(|&byte| byte == b'?').unwrap();
    bytes[question_mark] = 0xff;

    let batch = Batch::parse(&bytes).unwrap();
    let (_, record) = batch.header.records(batch.body()).next().unwrap().unwrap();
    let header = record.header_iter().next().unwrap();
    assert_eq!(header.name_bytes(), b"a\xff");
    assert_eq!(header.name(), "a\u{fffd}");
}
