//! kurier against Kafka's Java client.

use kurier::{Compression, Reader};
use kurier_cluster::io::block_on;
use kurier_tests::{Fixture, PATIENCE, Sample, varied_keys};

use crate::backend;
use crate::programs::{java_reads, java_writes, kcat, output};

const PARTITIONS: usize = 12;

/// Whether any of the topic's batches is stored with this codec.
fn is_stored_with(test: &Fixture, codec: Compression) -> bool {
    let mut reader = Reader::builder(&test.client, &test.name)
        .stop_at_end(true)
        .open();
    std::iter::from_fn(|| block_on(reader.recv_batch()).unwrap())
        .any(|b| b.header.compression == codec)
}

#[test]
fn java_and_kcat_read_back_every_byte_of_a_long_stream_with_each_codec() {
    let records: u64 = std::env::var("KURIER_RECORDS").unwrap().parse().unwrap();
    for codec in Compression::ALL {
        let test = backend().topic(PARTITIONS as u32);
        let (producer, topic) = test.producer(|b| b.compression(codec));
        let receipts: Vec<_> = (0..records)
            .map(|n| Sample::numbered(n).send(&topic).1)
            .collect();
        producer.close_blocking(PATIENCE).unwrap();
        assert!(is_stored_with(&test, codec));

        // Offsets that count up in the order of sending mean that each key's order was kept.
        let mut logs = vec![Vec::new(); PARTITIONS];
        for (n, receipt) in (0..).zip(receipts) {
            let ack = receipt.wait().unwrap();
            let log = &mut logs[ack.partition() as usize];
            assert_eq!(ack.offset(), Some(log.len() as i64));
            log.push(n);
        }
        let mut next = [0; PARTITIONS];
        for (partition, offset, sample) in java_reads(&test, &[]) {
            let at = &mut next[partition as usize];
            assert_eq!(offset, *at as i64);
            assert_eq!(
                sample,
                Sample::numbered(logs[partition as usize][*at]),
                "{codec}"
            );
            *at += 1;
        }
        assert_eq!(next.iter().sum::<usize>() as u64, records);

        let format = ["-C", "-e", "-X", "check.crcs=true", "-f", "%p %o %k%s\\n"];
        let printed = output(
            kcat(&test.backend.bootstrap(), &test.name).args(format),
            &[],
        );
        let (mut rest, mut next) = (&printed[..], [0; PARTITIONS]);
        while let Some(space) = rest.iter().position(|&byte| byte == b' ') {
            let partition: usize = str::from_utf8(&rest[..space]).unwrap().parse().unwrap();
            let Sample { key, value, .. } = Sample::numbered(logs[partition][next[partition]]);
            let place = format!("{partition} {} ", next[partition]).into_bytes();
            let line = [place, key.unwrap(), value.unwrap(), vec![b'\n']].concat();
            rest = rest
                .strip_prefix(&line[..])
                .expect("kcat read something else");
            next[partition] += 1;
        }
        assert_eq!(next.iter().sum::<usize>() as u64, records);
        println!("{codec}: Java and kcat each read {records} records");
    }
}

/// Records that test a codec's framing: empty, incompressible, and longer than any block.
fn awkward_samples() -> Vec<Sample> {
    let mut random = fastrand::Rng::with_seed(3);
    let mut noise = |len| {
        std::iter::repeat_with(|| random.u8(..))
            .take(len)
            .collect::<Vec<_>>()
    };
    let half_noise = [noise(200_000), vec![b'a'; 200_000], noise(70_000)].concat();
    let values = [Vec::new(), noise(100_000), vec![0; 900_000], half_noise];
    let mut samples = Sample::null_and_empty_mixes();
    samples.extend(
        values
            .map(Sample::value)
            .into_iter()
            .chain((0..2000).map(Sample::numbered)),
    );
    samples
}

#[test]
fn each_side_reads_the_others_awkward_batches_with_each_codec() {
    let samples = awkward_samples();
    for codec in Compression::ALL {
        let test = backend().topic(1);
        java_writes(
            &test,
            &[&format!("compression.type={codec}"), "batch.size=200000"],
            &samples,
        );
        assert!(is_stored_with(&test, codec));
        assert!(
            test.read()
                .iter()
                .map(|m| Sample::of(&m.record(), false))
                .eq(samples.clone()),
            "{codec}"
        );

        let test = backend().topic(1);
        let (producer, topic) = test.producer(|b| b.compression(codec));
        samples
            .iter()
            .for_each(|sample| drop(sample.clone().send(&topic)));
        producer.close_blocking(PATIENCE).unwrap();
        assert!(
            java_reads(&test, &[])
                .map(|(.., sample)| sample)
                .eq(samples.clone()),
            "{codec}"
        );
        let printed = output(
            kcat(&test.backend.bootstrap(), &test.name).args(["-C", "-e", "-f", "%s"]),
            &[],
        );
        assert!(
            printed
                .into_iter()
                .eq(samples.iter().flat_map(|s| s.value.clone()).flatten()),
            "{codec}"
        );
    }
}

#[test]
fn varied_keys_land_where_java_puts_them() {
    let samples: Vec<_> = varied_keys()
        .into_iter()
        .map(|key| Sample {
            key: Some(key),
            ..Sample::value("")
        })
        .collect();
    for partitions in [7, 12] {
        let test = backend().topic(partitions);
        let (_producer, topic) = test.producer(|b| b);
        let ours: Vec<_> = samples
            .iter()
            .map(|sample| sample.clone().send(&topic).1)
            .collect();
        let javas = java_writes(&test, &[], &samples);
        assert_eq!(javas.len(), 10_000);
        for (receipt, (partition, _, sample)) in ours.into_iter().zip(javas) {
            assert_eq!(
                receipt.wait().unwrap().partition(),
                partition,
                "{:?}",
                sample.key
            );
        }
    }
}
