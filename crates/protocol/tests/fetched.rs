//! Splitting a Fetch response into batches. The Kafka suite compares the old formats with Java.

use bytes::{BufMut, Bytes};
use kurier_protocol::*;

/// One message in format 0 or 1, with a null key.
fn message(magic: u8, offset: i64, codec: Compression, value: &[u8]) -> Vec<u8> {
    let mut checked = vec![magic, codec as u8];
    if magic == 1 {
        checked.put_i64(1000);
    }
    checked.put_i32(-1);
    checked.put_i32(value.len() as i32);
    checked.put_slice(value);

    let mut entry = Vec::new();
    entry.put_i64(offset);
    entry.put_i32(4 + checked.len() as i32);
    entry.put_u32(crc32fast::hash(&checked));
    entry.put_slice(&checked);
    entry
}

fn plain(magic: u8, offsets: &[i64]) -> Vec<u8> {
    let one = |&offset| message(magic, offset, Compression::None, b"value");
    offsets.iter().flat_map(one).collect()
}

fn wrapper(magic: u8, offset: i64, inner: &[u8]) -> Vec<u8> {
    let mut compressor = Compressor::new(Compression::Gzip, None).unwrap();
    message(
        magic,
        offset,
        Compression::Gzip,
        compressor.compress(inner).unwrap(),
    )
}

fn format_2(base_offset: i64) -> Vec<u8> {
    let mut body = Vec::new();
    SizedRecord::new(&Record::new("value")).write(&mut body, 0, 0);
    let header = BatchHeader {
        base_offset,
        leader_epoch: Some(7),
        count: 1,
        ..BatchHeader::default()
    };
    [&header.encode(&body)[..], &body].concat()
}

fn offsets(log: &[u8]) -> Result<Vec<i64>, DecodeError> {
    let mut offsets = Vec::new();
    for batch in FetchedBatches::new(Bytes::copy_from_slice(log)) {
        let batch = batch?;
        for record in batch.header.records(&batch.body) {
            offsets.push(record?.0);
        }
    }
    Ok(offsets)
}

#[test]
fn a_batch_in_format_2_shares_the_fetched_bytes_and_has_its_leader_epoch() {
    let log = Bytes::from(format_2(5));
    let batch = FetchedBatches::new(log.clone()).next().unwrap().unwrap();
    assert_eq!(batch.body.as_ptr(), log[BATCH_HEADER_LEN..].as_ptr());
    assert_eq!(batch.header.leader_epoch, Some(7));
    assert_eq!(log[12..16], 7_i32.to_be_bytes());
}

#[test]
fn inner_offsets_are_absolute_in_format_0_and_relative_in_format_1() {
    let absolute = wrapper(0, 109, &plain(0, &[102, 103, 109]));
    assert_eq!(offsets(&absolute), Ok(vec![102, 103, 109]));
    let relative = wrapper(1, 109, &plain(1, &[2, 3, 9]));
    assert_eq!(offsets(&relative), Ok(vec![102, 103, 109]));
    let unassigned = wrapper(1, 0, &plain(1, &[0, 1, 2]));
    assert_eq!(offsets(&unassigned), Ok(vec![0, 1, 2]));
}

#[test]
fn in_each_format_a_cut_tail_is_left_out_and_a_flipped_bit_is_an_error() {
    let entries = [
        plain(0, &[1]),
        plain(1, &[1]),
        wrapper(1, 1, &plain(1, &[0])),
        format_2(1),
    ];
    for entry in entries {
        for cut in 0..entry.len() {
            let log = [&format_2(0), &entry[..cut]].concat();
            assert_eq!(offsets(&log), Ok(vec![0]));
        }
        let mut damaged = entry.clone();
        *damaged.last_mut().unwrap() ^= 1;
        let mut batches = FetchedBatches::new([damaged, entry].concat().into());
        assert_eq!(batches.next().unwrap().unwrap_err(), DecodeError::Checksum);
        assert!(batches.next().is_none());
    }
}

#[test]
fn a_broken_wrapper_is_an_error_and_never_a_shorter_batch() {
    let two = plain(1, &[0, 1]);
    let cases = [
        (
            wrapper(1, 9, &two[..two.len() - 1]),
            "in the middle of a message",
        ),
        (wrapper(1, 9, &[]), "is empty"),
        (wrapper(1, 9, &plain(0, &[0])), "another format"),
        (
            wrapper(1, 9, &wrapper(1, 1, &two)),
            "another compressed message",
        ),
        (wrapper(1, 9, &plain(1, &[1, 1])), "do not rise"),
        (wrapper(1, 9, &plain(1, &[0, 1 << 31])), "too far apart"),
        (wrapper(1, 9, &plain(1, &[0, 10])), "too low"),
        (message(3, 9, Compression::None, b""), "format 3"),
    ];
    for (log, words) in cases {
        let error = offsets(&log).unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
}

#[test]
fn each_wrapper_is_expanded_only_when_it_is_reached_and_only_up_to_the_limit() {
    let small = plain(1, &[0]);
    let large = wrapper(1, 2, &plain(1, &[0, 1]));
    let log = [wrapper(1, 0, &small), large.clone()].concat();
    let mut batches = FetchedBatches::new(log.into()).decompressed_limit(small.len());
    assert_eq!(batches.next().unwrap().unwrap().header.count, 1);
    assert_eq!(batches.remaining_len(), large.len());
    let refused = batches.next().unwrap().unwrap_err();
    assert!(matches!(refused, DecodeError::TooLarge { .. }), "{refused}");
}
