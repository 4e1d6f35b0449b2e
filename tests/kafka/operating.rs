//! The admin calls and their commands, against Kafka's own tools and kcat.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::{SystemTime, UNIX_EPOCH};

use kurier::admin::{ConfigChange, ConfigResource, ConfigSource};
use kurier::{ErrorCode, Record, TopicPartition};
use kurier_tests::{Fixture, Sample, assert_mentions, varied_keys, wait_until};
use serde_json::{Value, json};

use crate::backend;
use crate::programs::{java, kcat, kurier, output};

#[track_caller]
fn json_of(test: &Fixture, arguments: &str) -> Value {
    let mut command = kurier(&format!(
        "{arguments} --json -b {}",
        test.backend.bootstrap()
    ));
    serde_json::from_slice(&output(&mut command, &[])).unwrap()
}

/// The rows of Kafka's group tool, each by its partition and then by heading.
fn group_tool(test: &Fixture, arguments: &str) -> BTreeMap<u64, BTreeMap<String, String>> {
    let mut tool = java();
    tool.args([
        "org.apache.kafka.tools.consumer.group.ConsumerGroupCommand",
        "--group",
        &test.name,
    ]);
    tool.args(["--bootstrap-server", &test.backend.bootstrap()])
        .args(arguments.split(' '));
    let printed = String::from_utf8(output(&mut tool, &[])).unwrap();
    let table = &printed[printed.find("GROUP").expect(&printed)..];
    let (headings, cells) = table.split_once('\n').unwrap();
    let headings: Vec<_> = headings.split_whitespace().map(str::to_owned).collect();
    let cells: Vec<_> = cells.split_whitespace().map(str::to_owned).collect();
    let rows = cells
        .chunks(headings.len())
        .map(|row| BTreeMap::from_iter(headings.iter().cloned().zip(row.iter().cloned())));
    rows.map(|row| (row["PARTITION"].parse().unwrap(), row))
        .collect()
}

#[track_caller]
fn assert_agree(
    ours: &Value,
    theirs: &BTreeMap<u64, BTreeMap<String, String>>,
    columns: &[(&str, &str)],
) {
    let partitions = ours["partitions"].as_array().unwrap();
    assert_eq!(partitions.len(), theirs.len(), "{ours} {theirs:?}");
    for partition in partitions {
        let row = &theirs[&partition["partition"].as_u64().unwrap()];
        for (field, heading) in columns {
            let ours = partition[field]
                .to_string()
                .replace('"', "")
                .replace("null", "-");
            assert_eq!(ours, row[*heading], "{partition} {row:?}");
        }
    }
}

const LAG_COLUMNS: [(&str, &str); 4] = [
    ("offset", "CURRENT-OFFSET"),
    ("end_offset", "LOG-END-OFFSET"),
    ("lag", "LAG"),
    ("client_id", "CLIENT-ID"),
];

fn lag_and_reset_agree(protocol: &str) {
    let test = backend().topic(3);
    let group = &test.name;
    let now = SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap()
        .as_millis() as i64;
    let (producer, topic) = test.producer(|b| b.set("compression.type", "lz4"));
    // Partition N gets 10 N + 5 records at a time, a minute apart.
    let write = |first_minutes_ago: i64| {
        for partition in 0..3 {
            for minute in 0..10 * i64::from(partition) + 5 {
                let record = Record::new("x")
                    .partition(partition)
                    .timestamp(now - 60_000 * (first_minutes_ago - minute));
                topic.send_blocking(record).unwrap();
            }
        }
        producer.flush_blocking().unwrap();
    };
    write(200);
    let mut member = java();
    member.args([
        "Member.java",
        group,
        &format!("group.protocol={protocol}"),
        "client.id=billing",
        "auto.commit.interval.ms=100",
    ]);
    let mut member = member
        .arg(format!("bootstrap.servers={}", test.backend.bootstrap()))
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut handled = BufReader::new(member.stdout.take().unwrap()).lines();
    assert_eq!(handled.by_ref().take(45).count(), 45);
    let stored_sum = || {
        test.client
            .group_offsets(group)
            .wait()
            .unwrap()
            .into_values()
            .map(Result::unwrap)
            .sum::<i64>()
    };
    wait_until("Java has committed", || stored_sum() == 45);

    let described = json_of(&test, &format!("group describe {group}"));
    assert_eq!(
        (&described["type"], &described["state"]),
        (&json!(protocol), &json!("Stable"))
    );
    assert_eq!(
        described["members"][0]["partitions"]
            .as_array()
            .unwrap()
            .len(),
        3
    );
    let listed = test.client.list_groups().wait().unwrap().groups;
    assert!(
        listed
            .iter()
            .any(|each| each.id == *group && each.kind == protocol)
    );
    assert_agree(
        &json_of(&test, &format!("group lag {group}")),
        &group_tool(&test, "--describe"),
        &LAG_COLUMNS,
    );
    let refused = test
        .client
        .set_group_offsets(group, [(TopicPartition::new(&**group, 0), 0)])
        .wait();
    assert_mentions(refused.unwrap_err(), &["has members"]);
    assert_eq!(
        test.client.delete_group(group).wait().unwrap_err().code(),
        Some(ErrorCode::NON_EMPTY_GROUP)
    );

    let pid = rustix::process::Pid::from_child(&member);
    rustix::process::kill_process(pid, rustix::process::Signal::TERM).unwrap();
    member.wait().unwrap();
    wait_until("Java has left", || {
        test.client
            .describe_group(group)
            .wait()
            .unwrap()
            .members
            .is_empty()
    });
    write(100);
    let deleted = test
        .client
        .delete_records([(TopicPartition::new(&**group, 2), 3)])
        .wait()
        .unwrap();
    assert_eq!(
        Vec::from_iter(deleted.into_values().map(Result::unwrap)),
        [3]
    );

    let datetime = humantime::format_rfc3339_millis(
        UNIX_EPOCH + kurier_tests::millis(now as u64 - 90 * 60_000 - 1),
    );
    let targets = [
        "--to-earliest".to_owned(),
        "--to-offset 20".into(),
        format!("--to-datetime {datetime}"),
        "--shift-by -7".into(),
    ];
    for target in targets {
        let ours = json_of(&test, &format!("group reset {group} -t {group} {target}"));
        let theirs = group_tool(
            &test,
            &format!("--reset-offsets --dry-run --topic {group} {target}"),
        );
        assert_agree(&ours, &theirs, &[("new_offset", "NEW-OFFSET")]);
    }
    assert_eq!(stored_sum(), 45);
    json_of(
        &test,
        &format!("group reset {group} --shift-by 2 --execute"),
    );
    let lag = json_of(&test, &format!("group lag {group}"));
    assert_agree(&lag, &group_tool(&test, "--describe"), &LAG_COLUMNS);
    assert_eq!(lag["lag"], 45 - 3 * 2);
    // Each partition's next record is in the middle of a batch.
    let seconds_since_start = (SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap()
        .as_millis() as i64
        - now) as f64
        / 1000.0;
    let age_at_start = lag["seconds_behind"].as_f64().unwrap() - seconds_since_start;
    assert!((97.5 * 60.0..=98.0 * 60.0).contains(&age_at_start), "{lag}");
    assert_eq!(
        json_of(&test, &format!("group delete {group} --yes"))["groups"][0]["deleted"],
        true
    );
}

#[test]
fn lag_and_reset_agree_with_kafkas_tool_for_a_classic_java_group() {
    lag_and_reset_agree("classic");
}

#[test]
fn lag_and_reset_agree_with_kafkas_tool_for_a_java_group_of_kip_848() {
    if backend().is_at_least([4, 0]) {
        return lag_and_reset_agree("consumer");
    }
    let unknown = backend().topic(1).client.describe_group("absent").wait();
    assert_eq!(
        unknown.unwrap_err().code(),
        Some(ErrorCode::GROUP_ID_NOT_FOUND)
    );
}

#[test]
fn a_group_is_not_behind_by_the_marker_of_a_transaction() {
    let test = backend().topic(1);
    let (producer, topic) = test.producer(|b| b.set("transactional.id", &test.name));
    let transaction = producer.transaction_blocking().unwrap();
    transaction.send_blocking(&topic, Record::new("x")).unwrap();
    transaction.commit_blocking().unwrap();
    wait_until("the marker is written", || {
        test.client.offsets(&test.name, 0).wait().unwrap().end == 2
    });
    let id = TopicPartition::new(&*test.name, 0);
    for (offset, is_behind) in [(0, true), (1, false)] {
        test.client
            .set_group_offsets(&test.name, [(id.clone(), offset)])
            .wait()
            .unwrap();
        let lag = test
            .client
            .group_lag(&test.name)
            .wait()
            .unwrap()
            .remove(&id)
            .unwrap()
            .unwrap();
        assert_eq!(
            (lag.records(), lag.is_behind()),
            (Some(2 - offset as u64), is_behind)
        );
    }
}

#[test]
fn a_topic_is_described_with_its_offsets_its_bytes_and_the_configs_that_were_changed() {
    let test = backend().topic_with(2, |topic| {
        topic
            .config("retention.ms", "-1")
            .config("segment.ms", "9000000")
    });
    let name = &test.name;
    let (producer, topic) = test.producer(|b| b);
    for second in 1..=3 {
        topic
            .send_blocking(
                Record::new(&[7; 1000])
                    .partition(1)
                    .timestamp(1000 * second),
            )
            .unwrap();
    }
    producer.flush_blocking().unwrap();
    let by_time = test.client.offsets_by_time(name, 1500).wait().unwrap();
    assert_eq!(
        Vec::from_iter(by_time.into_values().map(Result::unwrap)),
        [None, Some(1)]
    );
    let deleted = test
        .client
        .delete_records([0, 1, 5].map(|number| (TopicPartition::new(&**name, number), 1)))
        .wait()
        .unwrap();
    let outcomes = deleted
        .into_values()
        .map(|result| result.map_err(|error| error.code().unwrap()));
    assert_eq!(
        Vec::from_iter(outcomes),
        [
            Err(ErrorCode::OFFSET_OUT_OF_RANGE),
            Ok(1),
            Err(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)
        ]
    );

    let resource = ConfigResource::Topic(name.clone());
    let wrong = test
        .client
        .alter_config(resource.clone(), [ConfigChange::set("segment.ms", "soon")])
        .wait();
    if !test.backend.is_at_least([2, 3]) {
        return assert_eq!(wrong.unwrap_err().kind(), kurier::ErrorKind::Unsupported);
    }
    assert_mentions(wrong.unwrap_err(), &["segment.ms"]);
    json_of(
        &test,
        &format!(
            "topic config {name} --set max.message.bytes=5000 --unset segment.ms --append cleanup.policy=compact"
        ),
    );
    let expected = json!({"retention.ms": "-1", "max.message.bytes": "5000", "cleanup.policy": "delete,compact"});
    let mut described = Value::Null;
    wait_until("the configs show", || {
        described = json_of(&test, &format!("topic describe {name}"));
        described["configs"] == expected
    });
    let second = &described["partitions"][1];
    assert_eq!(
        [
            &second["start_offset"],
            &second["end_offset"],
            &described["records"]
        ],
        [1, 3, 2]
    );
    assert!(
        (3000..3500).contains(&described["bytes"].as_u64().unwrap()),
        "{described}"
    );

    let cluster = json_of(&test, "cluster");
    assert_eq!(cluster["brokers"].as_array().unwrap().len(), 3);
    let of_broker = test
        .client
        .describe_config(ConfigResource::Broker(2))
        .wait()
        .unwrap();
    assert!(of_broker.iter().any(|entry| entry.name == "num.partitions" && entry.source == ConfigSource::BrokerFile));
    assert_mentions(
        test.client
            .list_acls(Default::default())
            .wait()
            .unwrap_err(),
        &["no authorizer.class.name"],
    );
}

/// Every byte of every record, by partition and offset.
fn as_kcat_reads(test: &Fixture, format: &str) -> Vec<u8> {
    let partitions = test
        .client
        .describe_topic(&test.name)
        .wait()
        .unwrap()
        .partitions()
        .len();
    let read = |partition: usize| {
        let mut command = kcat(&test.backend.bootstrap(), &test.name);
        output(
            command.args([
                "-C",
                "-e",
                "-Xfetch.wait.max.ms=10",
                "-p",
                &partition.to_string(),
                "-f",
                format,
            ]),
            &[],
        )
    };
    (0..partitions).flat_map(read).collect()
}

#[test]
fn a_topic_that_is_copied_through_json_equals_its_source() {
    let (source, copy) = (backend().topic(3), backend().topic(3));
    let (producer, topic) = source.producer(|b| b);
    let keys = varied_keys();
    let samples = (0..2000)
        .map(Sample::numbered)
        .chain(Sample::null_and_empty_mixes());
    for (partition, sample) in (0..3).cycle().zip(samples) {
        sample.send_to(&topic, Some(partition));
    }
    for bytes in &keys {
        topic.send_blocking(Record::new(bytes).key(bytes)).unwrap();
    }
    let odd_name = [kurier::Header::from_parts(b"\xff", Some(b"\xfe"))];
    topic
        .send_blocking(Record::new("\u{202e}\r\n").headers(&odd_name))
        .unwrap();
    producer.flush_blocking().unwrap();
    let bootstrap = source.backend.bootstrap();
    let printed = output(
        &mut kurier(&format!("consume -b {bootstrap} -t {} -e -J", source.name)),
        &[],
    );
    output(
        &mut kurier(&format!("produce -b {bootstrap} -t {} -J", copy.name)),
        &printed,
    );
    let [source, copy] =
        [source, copy].map(|test| as_kcat_reads(&test, "%p %o %T %K %k %S %s %h\n"));
    assert!(source == copy && source.len() > 100_000);
}

#[test]
fn a_csv_file_and_a_json_lines_file_load_keyed_by_a_field() {
    let test = backend().topic(1);
    let produce = |flag: &str, file: &str| {
        output(
            &mut kurier(&format!(
                "produce -b {} -t {} {flag}",
                test.backend.bootstrap(),
                test.name
            )),
            file.as_bytes(),
        )
    };
    produce(
        "--column customer",
        "id,Customer,note\r\n1,ada,\"a,\nb\"\r\n2,\"o'b\"\"\",\r\n",
    );
    produce(
        "--field customer.id",
        "{\"customer\":{\"id\":\"bob\"}}\n\n{\"customer\": null}\n",
    );
    let expected = "ada|1,ada,\"a,\nb\";o'b\"|2,\"o'b\"\"\",;bob|{\"customer\":{\"id\":\"bob\"}};|{\"customer\": null};";
    assert_eq!(
        String::from_utf8(as_kcat_reads(&test, "%k|%s;")).unwrap(),
        expected
    );
}
