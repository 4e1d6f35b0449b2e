//! Message formats 0 and 1, as Kafka's own code writes and reads them.

use kurier_protocol::{FetchedBatches, MAX_DECOMPRESSED_LEN, decompress};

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
