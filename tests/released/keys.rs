//! Where keys go and how they are salted, against what the last release gave. A difference would
//! move users' keys to other partitions, so `keys.txt` is never made again from newer code.

use std::fmt::Write;

use kurier::encoding::{Encode, Integer, Long, Text, Uuid};
use kurier::keys::{SaltPlan, Spreader, SubKey};
use kurier::{Builder, KeyHash, Record};
use kurier_mock::MockCluster;

const SAVED: &str = include_str!("keys.txt");

const HASHES: [KeyHash; 8] = [
    KeyHash::Murmur2,
    KeyHash::Murmur2All,
    KeyHash::Crc32,
    KeyHash::Crc32All,
    KeyHash::Fnv1a,
    KeyHash::Fnv1aAll,
    KeyHash::Jump,
    KeyHash::Ketama,
];

/// The null key, keys of each length up to 40 with bytes of every value, and ordinary keys.
fn keys(ordinary: u32) -> Vec<Option<Vec<u8>>> {
    let mut keys = vec![None];
    for len in 0..=40_usize {
        keys.push(Some(
            (0..len).map(|at| (at * 97 + len * 31) as u8).collect(),
        ));
    }
    keys.extend((0..ordinary).map(|n| Some(format!("order-{n}").into_bytes())));
    keys
}

fn shown(partitions: impl IntoIterator<Item = Option<u32>>) -> String {
    let word = |partition: Option<u32>| partition.map_or("-".to_owned(), |n| n.to_string());
    partitions
        .into_iter()
        .map(word)
        .collect::<Vec<_>>()
        .join(" ")
}

fn write_partition_maps(out: &mut String) {
    let keys = keys(5000);
    for hash in HASHES {
        for count in [1, 2, 7, 12, 13, 100, 1000] {
            let map: Vec<_> = keys
                .iter()
                .map(|key| hash.partition(key.as_deref(), count))
                .collect();
            let checksum = crc32fast::hash(shown(map.clone()).as_bytes());
            let first = shown(map.into_iter().take(20));
            writeln!(out, "{hash} over {count}: {first} ... {checksum:08x}").unwrap();
        }
    }
}

fn write_encodings(out: &mut String) {
    fn write(out: &mut String, name: &str, key: &(impl Encode + SubKey + ?Sized)) {
        let bytes = hex::encode(key.encode().unwrap());
        writeln!(out, "{name}: {bytes}, hash code {}", key.java_hash_code()).unwrap();
    }
    write(out, "str", "Zoë 😀");
    write(out, "bytes", &b"\0\x7f\x80\xff"[..]);
    write(out, "Text", &Text(-1001));
    write(out, "Integer", &Integer::new(-1001));
    write(out, "Long", &Long::new(-1001 << 30));
    write(
        out,
        "Uuid",
        &Uuid::new(0xf81d_4fae_7dec_11d0_a765_00a0_c91e_6bf6),
    );
}

fn plans() -> Vec<SaltPlan> {
    let hot = || SaltPlan::builder().hot_key("cust-big", 8);
    let mut builders = vec![
        hot(),
        hot().separator("_").first_number(1),
        hot().hot_key("", 2).hot_key(b"a b\"%+\n\xff", 3),
        SaltPlan::builder().hot_key_with_suffixes("cust-big", ["-east", "-west", " é"]),
    ];
    builders.extend(HASHES.map(|hash| hot().distinct_partitions(hash, 12)));
    builders
        .into_iter()
        .map(|builder| builder.build().unwrap())
        .collect()
}

fn write_salted_keys(out: &mut String) {
    for plan in plans() {
        let stored = plan.to_string();
        assert_eq!(stored.parse::<SaltPlan>().unwrap(), plan);
        out.push_str(&stored);
        for n in -10..10 {
            let by_text = plan
                .salt_by_sub_key("cust-big", &format!("order-{n}"))
                .unwrap();
            let by_number = plan
                .salt_by_sub_key("cust-big", &Long::new(n << 29))
                .unwrap();
            for salted in [by_text, by_number] {
                assert_eq!(plan.unsalt(salted), b"cust-big");
                write!(out, "{},", salted["cust-big".len()..].escape_ascii()).unwrap();
            }
        }
        out.push('\n');
    }
}

/// Where a producer puts keys, for each way of choosing its hash.
fn write_producers(out: &mut String) {
    let cluster = MockCluster::start(1).unwrap();
    cluster.create_topic("orders", 12).unwrap();
    let empty_file = tempfile::NamedTempFile::new().unwrap();
    let plain = || Builder::new(cluster.bootstrap());
    let value_as_sub_key = |record: &Record<'_>| Some(record.value_bytes()?.java_hash_code());
    let spreader = Spreader::new().by_sub_key("orders", plans().remove(0), value_as_sub_key);
    let mut builders = vec![
        ("default", plain()),
        ("Java file", plain().java_properties(&empty_file)),
        (
            "librdkafka file",
            plain().librdkafka_properties(&empty_file),
        ),
        ("pinned", plain().pin_partitions("orders", 7)),
        ("Spreader", plain().partitioner(spreader)),
    ];
    for name in "consistent consistent_random murmur2 murmur2_random fnv1a fnv1a_random".split(' ')
    {
        builders.push((name, plain().set("partitioner", name)));
    }
    for hash in HASHES {
        builders.push((
            hash.name(),
            plain().set("partitioner.key.hash", hash.name()),
        ));
    }

    // Some hashes send the null and the empty key to a random partition, so those are left out.
    let mut keys: Vec<_> = keys(10).into_iter().skip(32).flatten().collect();
    keys.extend(vec![b"cust-big".to_vec(); 8]);
    for (name, builder) in builders {
        let orders = builder.build().unwrap().topic("orders").unwrap();
        let mut receipts = Vec::new();
        for (number, key) in keys.iter().enumerate() {
            let value = number.to_string();
            receipts.push(orders.send_blocking(Record::new(&value).key(key)).unwrap());
        }
        let acks = receipts.into_iter().map(|receipt| receipt.wait().unwrap());
        writeln!(
            out,
            "producer, {name}: {}",
            shown(acks.map(|ack| Some(ack.partition())))
        )
        .unwrap();
    }
}

fn report() -> String {
    let mut out = String::new();
    write_partition_maps(&mut out);
    write_encodings(&mut out);
    write_salted_keys(&mut out);
    write_producers(&mut out);
    out
}

#[test]
fn partitions_salted_keys_and_stored_plans_are_those_of_the_release() {
    let report = report();
    for (ours, saved) in report.lines().zip(SAVED.lines()) {
        assert_eq!(ours, saved);
    }
    assert_eq!(report.lines().count(), SAVED.lines().count());
}
