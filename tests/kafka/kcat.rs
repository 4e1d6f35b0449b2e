//! kurier against librdkafka, through kcat.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use kurier::{Builder, Compression, Reader, Record};
use kurier_cluster::io::block_on;
use kurier_tests::varied_keys;

use crate::backend;
use crate::programs::{kcat, kurier, output};

#[test]
fn varied_keys_land_where_librdkafka_puts_them() {
    let keys = varied_keys();
    let lines = keys
        .iter()
        .flat_map(|key| [key, &b"<key-ends>kcat<record-ends>"[..]].concat());
    let lines: Vec<u8> = lines.collect();
    for name in [
        "consistent",
        "consistent_random",
        "fnv1a",
        "fnv1a_random",
        "murmur2",
        "murmur2_random",
    ] {
        let test = backend().topic(13);
        let mut command = kcat(&test.backend.bootstrap(), &test.name);
        command.args([
            "-P",
            "-K",
            "<key-ends>",
            "-D",
            "<record-ends>",
            "-X",
            &format!("partitioner={name}"),
        ]);
        output(&mut command, &lines);
        let theirs = test.read();
        assert_eq!(theirs.len(), keys.len());

        let (_producer, topic) = test.producer(|b| b.set("partitioner", name));
        let send = |key| {
            topic
                .send_blocking(Record::from_parts(key, Some(b"kurier")))
                .unwrap()
        };
        let ours: Vec<_> = theirs.iter().map(|message| send(message.key())).collect();
        for (message, receipt) in theirs.iter().zip(ours) {
            let key = message.key().expect("kcat should keep an empty key");
            let keyless = name == "consistent_random" && key.is_empty();
            assert!(
                keyless || receipt.wait().unwrap().partition() == message.partition(),
                "{name} {key:?}"
            );
        }
    }
}

#[test]
fn kcat_writes_to_and_reads_from_the_embedded_cluster() {
    struct Ended(std::process::Child);
    impl Drop for Ended {
        fn drop(&mut self) {
            let _ = (self.0.kill(), self.0.wait());
        }
    }
    let mut mock = Ended(
        kurier("mock --brokers 3")
            .stdout(Stdio::piped())
            .spawn()
            .unwrap(),
    );
    let bootstrap = BufReader::new(mock.0.stdout.take().unwrap())
        .lines()
        .next()
        .unwrap()
        .unwrap();
    let client = Builder::new(&bootstrap).build_client().unwrap();
    let mut lines: Vec<_> = (0..3000)
        .map(|n| format!("key-{}:event {n:050}", n % 100))
        .collect();
    lines.sort();
    for codec in Compression::ALL {
        let settings = [
            "-P",
            "-K:",
            "-X",
            "enable.idempotence=true",
            "-X",
            &format!("compression.codec={codec}"),
        ];
        output(
            kcat(&bootstrap, codec.name()).args(settings),
            lines.join("\n").as_bytes(),
        );
        let mut reader = Reader::builder(&client, codec.name())
            .stop_at_end(true)
            .open();
        assert!(
            std::iter::from_fn(|| block_on(reader.recv_batch()).unwrap())
                .any(|b| b.header.compression == codec)
        );

        let printed = output(
            kcat(&bootstrap, codec.name()).args(["-C", "-e", "-K:", "-X", "check.crcs=true"]),
            &[],
        );
        let mut read: Vec<_> = str::from_utf8(&printed).unwrap().lines().collect();
        read.sort();
        assert_eq!(read, lines, "{codec}");
    }
}
