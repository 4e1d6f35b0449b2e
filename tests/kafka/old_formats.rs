//! Message formats 0 and 1, as Kafka's own code writes and reads them.

use kurier::{Compression, Record};
use kurier_protocol::{FetchedBatches, MAX_DECOMPRESSED_LEN, decompress};

use crate::backend;
use crate::programs::{java, output};

#[test]
fn a_log_of_mixed_formats_gives_the_records_that_java_reads() {
    let printed = String::from_utf8(output(java().arg("OldFormats.java"), &[])).unwrap();
    let mut lines = printed.lines();
    let log = hex::decode(lines.next().unwrap()).unwrap();
    let shown = |field: Option<&[u8]>| field.map_or("null".to_owned(), hex::encode);

    let mut records = 0;
    for batch in FetchedBatches::new(log.into()) {
        let batch = batch.unwrap();
        let header = batch.header;
        let body = decompress(header.compression, &batch.body, MAX_DECOMPRESSED_LEN).unwrap();
        let mut last_offset = -1;
        let mut max_timestamp = -1;
        for record in header.records(&body) {
            let (offset, record) = record.unwrap();
            assert_ne!(record.timestamp_millis(), Some(-1));
            let timestamp = record.timestamp_millis().unwrap_or(-1);
            let ours = format!(
                "{offset} {timestamp} {} {} {}",
                header.log_append_time,
                shown(record.key_bytes()),
                shown(record.value_bytes()),
            );
            assert_eq!(Some(&*ours), lines.next());
            last_offset = offset;
            max_timestamp = max_timestamp.max(timestamp);
            records += 1;
        }
        assert_eq!(
            header.base_offset + i64::from(header.last_offset_delta),
            last_offset
        );
        assert_eq!(header.max_timestamp, max_timestamp);
    }
    assert_eq!(lines.next(), None);
    // Four codecs, five pairs of format and timestamp type, and three batches of each.
    assert_eq!(records, 4 * 5 * (1 + 20 + 300));
}

/// Only brokers before 3.0 still store the old formats, so on a later one this reads format 2.
#[test]
fn a_reader_reads_a_topic_in_the_oldest_format_that_the_broker_stores() {
    let stores_old_formats = !backend().is_at_least([3, 0]);
    for (release, has_times) in [("0.9.0", !stores_old_formats), ("0.10.2", true)] {
        let test = backend().topic_with(1, |topic| {
            if stores_old_formats {
                topic.config("message.format.version", release)
            } else {
                topic
            }
        });
        let mut sent = Vec::new();
        for codec in [
            Compression::None,
            Compression::Gzip,
            Compression::Snappy,
            Compression::Lz4,
        ] {
            let (producer, topic) = test.producer(|b| b.idempotence(false).compression(codec));
            for number in 0..3 {
                let value = format!("{codec} {number} ").repeat(50);
                topic.send_blocking(Record::new(&value)).unwrap();
                sent.push(value);
            }
            producer.flush_blocking().unwrap();
        }
        assert_eq!(test.values(), sent);
        for (offset, message) in (0..).zip(test.read()) {
            assert_eq!(message.offset(), offset);
            assert_eq!(message.record().timestamp_millis().is_some(), has_times);
        }
    }
}
