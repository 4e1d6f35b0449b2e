//! `produce` on CSV files, JSON files, and what `consume -J` prints.

use kurier_mock::MockCluster;
use kurier_tests::assert_mentions;
use serde_json::json;

use crate::{cluster, kurier};

fn stored(cluster: &MockCluster) -> Vec<(Option<String>, String)> {
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    let records = cluster.records("t").unwrap();
    let pairs = records
        .iter()
        .map(|each| (each.key().map(text), text(each.value().unwrap())));
    pairs.collect()
}

fn pairs(expected: &[(Option<&str>, &str)]) -> Vec<(Option<String>, String)> {
    let owned = expected
        .iter()
        .map(|(key, value)| (key.map(str::to_owned), (*value).to_owned()));
    owned.collect()
}

#[test]
fn a_csv_row_is_one_record_as_it_was_written_and_the_header_is_none() {
    let (cluster, flags) = cluster();
    let file = "\u{feff}Orders in May\r\n\r\nid;Customer;note\r\n1;ada;\"two\r\nlines; quoted\"\r\n\r\n2;\"b;ob\";\r\n3;;x";
    let ran = kurier(
        &format!("produce {flags} --column customer --report"),
        file.as_bytes(),
    );
    assert_eq!(ran.status, Some(0), "{}", ran.err);
    let expected = [
        (Some("ada"), "1;ada;\"two\r\nlines; quoted\""),
        (Some("b;ob"), "2;\"b;ob\";"),
        (None, "3;;x"),
    ];
    assert_eq!(stored(&cluster), pairs(&expected));
    let lines: Vec<_> = ran
        .json_lines()
        .iter()
        .map(|each| each["line"].clone())
        .collect();
    assert_eq!(lines, [4, 7, 8]);
}

#[test]
fn a_json_object_is_one_record_and_a_mistyped_field_sends_nothing() {
    let (cluster, flags) = cluster();
    let objects = [
        r#"{"n": 1}"#,
        r#"{"customer":{"id":"ada"}}"#,
        r#"{"customer":{"id":7}, "x":1.50}"#,
    ];
    let expected = pairs(&[
        (None, objects[0]),
        (Some("ada"), objects[1]),
        (Some("7"), objects[2]),
    ]);
    for (round, file) in [objects.join("\r\n"), format!("[{}]", objects.join(",\n"))]
        .iter()
        .enumerate()
    {
        let mistyped = kurier(
            &format!("produce {flags} --field client.id"),
            file.as_bytes(),
        );
        assert_eq!(
            (mistyped.status, stored(&cluster).len()),
            (Some(1), 3 * round)
        );
        assert_mentions(mistyped.err, &["no record has a field"]);
        let ran = kurier(
            &format!("produce {flags} --field customer.id"),
            file.as_bytes(),
        );
        assert_eq!(ran.status, Some(0), "{}", ran.err);
        assert_eq!(stored(&cluster)[3 * round..], expected);
    }
    let long = kurier(
        &format!("produce {flags} --field id"),
        "{}\n".repeat(2000).as_bytes(),
    );
    assert_eq!((long.status, stored(&cluster).len()), (Some(1), 6));
}

#[test]
fn a_salt_plan_spreads_a_hot_key_as_the_library_does() {
    let (cluster, flags) = cluster();
    let plan = kurier::keys::SaltPlan::builder()
        .hot_key("big", 4)
        .build()
        .unwrap();
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, plan.to_string()).unwrap();
    let flags = format!(
        "produce {flags} --column customer --salt-plan {}",
        file.path().display()
    );
    let rows = b"customer,order\nbig,a\nbig,b\nsmall,c\nbig,\n";
    assert_eq!(kurier(&flags, rows).status, Some(2));
    let ran = kurier(&format!("{flags} --sub-key order"), rows);
    assert_eq!(ran.status, Some(1));
    assert_mentions(ran.err, &["no value for --sub-key"]);
    let salted = |order: &str| {
        Some(String::from_utf8(plan.salt_by_sub_key("big", order).unwrap().to_vec()).unwrap())
    };
    let keys: Vec<_> = stored(&cluster).into_iter().map(|(key, _)| key).collect();
    assert_eq!(keys, [salted("a"), salted("b"), Some("small".to_owned())]);
    assert_ne!(keys[0], keys[1]);
}

#[test]
fn other_json_is_never_sent_as_a_tombstone() {
    let (cluster, flags) = cluster();
    let lines = format!(
        "{}\n{}\n",
        json!({"key": "a", "payload": "x"}),
        json!({"key": "b", "value": "y", "partition": 9})
    );
    let ran = kurier(
        &format!("produce {flags} -J --repartition"),
        lines.as_bytes(),
    );
    assert_eq!(
        (ran.status, stored(&cluster)),
        (Some(1), pairs(&[(Some("b"), "y")]))
    );
    assert_mentions(ran.err, &["it has no value", "--field"]);
}
