//! `kurier keys`

use serde_json::{Value, json};

use crate::{Ran, cluster, kurier};

#[track_caller]
pub fn result(arguments: &str, input: impl AsRef<[u8]>) -> Value {
    let ran = kurier(&format!("keys {arguments} --json"), input.as_ref());
    assert_eq!(ran.status, Some(0), "{}", ran.err);
    ran.json_lines().remove(0)
}

#[track_caller]
pub fn assert_refused(ran: Ran, cause: &str) {
    let Ran { status, err, .. } = ran;
    assert!(
        matches!(status, Some(1 | 2)) && err.contains(cause),
        "{status:?}: {err}"
    );
}

/// 10,000 keys, of which `hot` has 40%.
fn skewed(hot: &str) -> String {
    (0..10_000)
        .map(|n| {
            if n % 5 < 2 {
                format!("{hot}\n")
            } else {
                format!("cust-{n}\n")
            }
        })
        .collect()
}

#[test]
fn where_prints_each_keys_partition_under_its_encoding() {
    assert_eq!(
        kurier("keys where --partitions 6 order-1001", b"").out,
        "order-1001\t0\n"
    );
    assert_eq!(
        kurier("keys where --partitions 12", b"order-1001\r\n\r\n21").out,
        "order-1001\t6\n21\t0\n"
    );
    assert_eq!(
        result("where --partitions 12 --hash CRC32 21", "")["partition"],
        4
    );
    let of = |flags| {
        result(&format!("where --partitions 1000 --encoding {flags}"), "")["partition"].clone()
    };
    assert_eq!(of("long 1001"), of("hex 00000000000003e9"));
    assert_ne!(of("long 1001"), of("string 1001"));
    assert_refused(
        kurier(
            "keys where --partitions 6 --encoding integer",
            b"1\n3000000000",
        ),
        "line 2",
    );
    assert_refused(
        kurier("keys where --partitions 20000 --hash ketama k", b""),
        "at most 16384",
    );
}

#[test]
fn skew_predicts_what_its_plan_then_does() {
    let before = result("skew --partitions 12", skewed("cust-big"));
    assert_eq!(
        (&before["hot_keys"][0]["records"], &before["distinct_keys"]),
        (&json!(4000), &json!(6001))
    );
    let plan: kurier::keys::SaltPlan = before["salting"]["plan"].as_str().unwrap().parse().unwrap();
    let salt = |(n, key)| {
        [
            plan.salt_by_sub_key(key, &format!("order-{n}")).unwrap(),
            b"\n",
        ]
        .concat()
    };
    let salted: Vec<_> = skewed("cust-big")
        .lines()
        .enumerate()
        .flat_map(salt)
        .collect();
    let after = result("skew --partitions 12", salted);
    let (predicted, real) = (
        before["salting"]["predicted_skew"].as_f64(),
        after["skew"].as_f64(),
    );
    assert!(
        (predicted.unwrap() - real.unwrap()).abs() < 0.1 && real < Some(1.25),
        "{predicted:?} {real:?}"
    );
    assert_eq!(after["salting"], Value::Null);
}

#[test]
fn no_suggested_form_is_a_key_in_use_however_rare() {
    let rare: String = (0..20_000).map(|n| format!("{n}\n")).collect();
    let found = result(
        "skew --partitions 12",
        format!("big#0\n{rare}{}", "big\n".repeat(20_000)),
    );
    assert!(
        found["salting"]["plan"]
            .as_str()
            .unwrap()
            .contains("\nbig ~")
    );
}

#[test]
fn a_hot_key_that_is_already_spread_is_not_salted_again() {
    let (cluster, flags) = cluster();
    cluster.grow_topic("t", 3).unwrap();
    for partition in 0..3 {
        kurier(
            &format!("produce {flags} -k big -p {partition}"),
            &b"x\n".repeat(50),
        );
    }
    assert_eq!(result(&format!("skew {flags}"), "")["salting"], Value::Null);
}

#[test]
fn a_rate_needs_more_partitions_for_a_hot_key_or_cannot_be_met() {
    let needed = |consumer| {
        let flags = format!("skew --partitions 12 --target-rate 1000 --consumer-rate {consumer}");
        let capacity = &result(&flags, skewed("big"))["capacity"];
        (
            capacity["partitions_if_even"].as_u64(),
            capacity["partitions_for_these_keys"].as_u64(),
        )
    };
    assert_eq!(needed(100), (Some(10), None));
    // The hot key leaves 100 a second of room, and the other keys bring 600.
    assert!(matches!(needed(500), (Some(2), Some(6 | 7))));
}

#[test]
fn counts_that_are_estimates_are_named() {
    assert_eq!(
        result("skew --partitions 3", "a\nb\na")["estimates"],
        json!([])
    );
    let late: String = (0..30_000)
        .map(|n| format!("{}\n", n.min(20_000)))
        .collect();
    let found = result("skew --partitions 3", late);
    assert_eq!(found["estimates"], json!(["hot_keys"]));
    assert_eq!(found["hot_keys"].as_array().unwrap().len(), 1);
    assert!(found["hot_keys"][0]["records_at_most"].as_u64() > Some(10_000));
}

#[test]
fn files_as_people_save_them_give_one_answer() {
    let answer = |flags, input| {
        let mut found = result(&format!("skew --partitions 4 {flags}"), input);
        found["notes"].take();
        found
    };
    let clean = answer("-", "Zoë\na,b\nZoë\n");
    for (flags, input) in [
        ("-K :", "Zoë:1:2\r\n \r\na,b:\nZoë:3"),
        ("--column customer", "id,customer\n1,Zoë\n2,\"a,b\"\n3,Zoë"),
        (
            "--column customer",
            "\u{feff}Customer;Sum\r\nZoë;1,5\r\n;\r\n\r\na,b;2\r\nZoë;3;\r\n",
        ),
        (
            "--column customer",
            "sep=\t\nCustomer\t\nOrders, May\n\nid\tCUSTOMER\n1\tZoë\n2\ta,b\n3\tZoë",
        ),
        (
            "--column customer",
            "id | customer\r1 | Zoë\r2 | \"a,b\"\rid | customer\r3 | Zoë\r",
        ),
        ("--column customer", "customer\nZoë\na,b\n\"Zoë\""),
        ("--column 2", "id;who\n2;Zoë\n2;a,b\n3;Zoë"),
        ("--column 2 --no-header", "2;Zoë\n2;a,b\n2;Zoë"),
        (
            "--field who.id",
            "{\"who\":{\"id\":\"Zo\\u00eb\"}}\r\n\r\n{\"who.id\":\"a,b\"}\n {\"WHO\": {\"Id\": \"Zoë\"}}",
        ),
    ] {
        assert_eq!(answer(flags, input), clean, "{input:?}");
    }
}

#[test]
fn a_file_that_is_ambiguous_or_broken_is_refused_with_the_cause() {
    for (flags, input, cause) in [
        ("--column who", "id;name\n1;a", "seems to be: id, name"),
        (
            "--column who",
            "id,kind\n1,who\n2,who",
            "no column is named",
        ),
        (
            "--column who",
            "id,kind\n1,a\n2,who\n3,b",
            "no column is named",
        ),
        ("--column who", "who,who\n1,2", "several columns"),
        (
            "--column who",
            "who,sum\na,1\nb,1,5",
            "row 3 (b,1,5) has 3 cells",
        ),
        (
            "--column who",
            "who,sum\r\na,1\r\nTotal: 1",
            "row 3 (Total: 1) has 1 cell",
        ),
        (
            "--column who",
            "who,note\na,\"open\nb,2",
            "row 2 (a,open\\nb,2): a quote is never closed",
        ),
        ("--column 1", "Orders\nwho,sum\na,1", "title"),
        ("--column who", "who,sum\n", "no records"),
        ("--field who", "{\"name\":1}", "the first has: name"),
        ("--field who", "[[1]]", "not a JSON object"),
        ("--field who", "{\"who\":{}}", "several values"),
        ("-K :", "a=1\nb=2", "check -K"),
        ("examples/customers.csv", "", "--column"),
    ] {
        assert_refused(
            kurier(
                &format!("keys skew --partitions 4 {flags}"),
                input.as_bytes(),
            ),
            cause,
        );
    }
}

#[test]
fn json_numbers_keep_their_digits_and_a_missing_field_is_no_key() {
    let found = result(
        "skew --partitions 4 --field n",
        "{\"n\":123456789012345678901}\n{\"n\":null}\n{}",
    );
    assert_eq!(
        (&found["hot_keys"][0]["key"], &found["null_keys"]),
        (&json!("123456789012345678901"), &json!(2))
    );
    assert!(
        found["notes"][0]
            .as_str()
            .unwrap()
            .contains("--encoding long")
    );
}

#[test]
fn a_key_stays_text_in_the_page_and_on_the_terminal_and_a_plan_is_never_replaced() {
    let folder = tempfile::tempdir().unwrap();
    let (page, plan) = (folder.path().join("page"), folder.path().join("plan"));
    let command = format!(
        "keys skew --partitions 12 --html {} --plan {}",
        page.display(),
        plan.display()
    );
    let ran = kurier(&command, skewed("<script>\x1b[2J").as_bytes());
    assert!(
        ran.out.contains("<script>\\u{1b}[2J") && !ran.out.contains('\x1b'),
        "{}",
        ran.out
    );
    let page = std::fs::read_to_string(page).unwrap();
    assert!(page.contains("&lt;script&gt;") && !page.contains("<script") && page.contains("<svg"));
    assert!(
        std::fs::read_to_string(plan)
            .unwrap()
            .contains("\n<script>%1B[2J #")
    );
    assert_refused(kurier(&command, b"a"), "exists");
}

#[test]
fn resize_counts_keys_and_traffic_apart() {
    let moved = |found: Value, share: &str| {
        let hashes = found["hashes"].as_array().unwrap().iter();
        hashes
            .map(|hash| (hash[share].as_f64().unwrap() * 100.0).round() as u32)
            .collect::<Vec<_>>()
    };
    let made_up = moved(result("resize --from 12 --to 13", ""), "keys_moved");
    assert!(matches!(made_up[..], [92, 92, 92, 8, 5..12]), "{made_up:?}");
    // Of these two, only the first moves under murmur2.
    let own = result(
        "resize --from 6 --to 12 -",
        "order-1001\norder-1001\norder-1001\n21",
    );
    assert_eq!(
        (
            moved(own.clone(), "keys_moved")[0],
            moved(own, "records_moved")[0]
        ),
        (50, 75)
    );
}

#[test]
fn a_grown_topic_shows_its_old_count_and_its_split_keys() {
    let (cluster, flags) = cluster();
    let lines: String = (0..200).map(|n| format!("order-{n}:x\n")).collect();
    for partitions in [6, 12] {
        cluster.grow_topic("t", partitions).unwrap();
        assert_eq!(
            kurier(&format!("produce {flags} -K :"), lines.as_bytes()).status,
            Some(0)
        );
    }
    let topic = &result(&format!("skew {flags}"), "")["topic"];
    let counts: Vec<_> = topic["writers"]
        .as_array()
        .unwrap()
        .iter()
        .map(|w| &w["partitions"])
        .collect();
    assert_eq!(counts, [12, 6]);
    let moved = &result(&format!("resize {flags} --to 6"), "")["hashes"][0]["keys_moved"];
    assert_eq!(
        topic["split_keys"].as_f64().map(|split| split / 200.0),
        moved.as_f64()
    );
}

#[test]
fn consume_prints_bytes_as_they_are_or_as_json() {
    let (_cluster, flags) = cluster();
    kurier(
        &format!("produce {flags} -K : -Z -H h=1"),
        b"a:1\nb:\n:\xff",
    );
    assert_eq!(
        kurier(&format!("consume {flags} -c 2 -K ="), b"").out,
        "a=1\nb=\n"
    );
    let lines = kurier(&format!("consume {flags} -p 0 -o -2 -e --json"), b"").json_lines();
    assert_eq!(
        (lines.len(), &lines[0]["offset"], lines[0].get("value")),
        (2, &json!(1), Some(&Value::Null))
    );
    assert_eq!(lines[1]["value_base64"], "/w==");
    assert_eq!(lines[1]["headers"], json!([{"name": "h", "value": "1"}]));
    assert_refused(
        kurier(&format!("consume {flags} -p 0 -o 9"), b""),
        "offsets 0 up to 3",
    );
}
