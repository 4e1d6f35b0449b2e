//! `kurier keys`, on exports, on input without end, and on keys that would steer a terminal.

use std::io::Write;

use serde_json::{Value, json};

use crate::keys::{assert_refused, result};
use crate::{Ran, cluster, kurier, start};

/// The findings without their notes, and the notes as one text.
#[track_caller]
fn skew(flags: &str, input: &str) -> (Value, String) {
    let mut found = result(&format!("skew --partitions 4 {flags}"), input);
    let notes = found["notes"].take().to_string();
    (found, notes)
}

#[test]
fn rows_of_totals_and_units_are_passed_over_and_named() {
    let (clean, _) = skew("-", "a\nb\na\n");
    for (input, note) in [
        (
            "id,who,sum\n1,a,5\n2,b,6\n3,a,7\nTotal,,18\n",
            "totals: row 5 (Total,,18)",
        ),
        ("who,sum\na,5\nb,6\na,7\nTOTAL:,18\n,\n", "totals: row 5"),
        (
            "who;sum\na;5\nb;6\na;7\nSubtotal;18\nGrand total (EUR);1.018,00 €",
            "row 5 (Subtotal;18) and 1 more",
        ),
        (
            "day,who,sum\nMon,a,5\nMon Total,,5\nTue,b,6\nTue,a,7\nSumme,2,=SUM(C2:C5)",
            "row 3 (Mon Total,,5) and 1 more",
        ),
        (
            "id,who,sum\n,,EUR\n1,a,5\n2,b,6\n3,a,7\n",
            "row 2 (,,EUR), which holds units",
        ),
        (
            "who,sum,time\n-,[EUR],ms\na,5,1\nb,n/a,2\na,7,3\n",
            "holds units",
        ),
        (
            "Orders\nwho,note\n(name),(text)\na,x\nb,y\na,z\n",
            "row 3 ((name),(text)), which holds units",
        ),
    ] {
        let (found, notes) = skew("--column who", input);
        assert_eq!(found, clean, "{input:?}");
        assert!(notes.contains(note), "{input:?}: {notes}");
    }
}

#[test]
fn records_that_resemble_totals_or_units_are_counted() {
    for (input, null_keys, note) in [
        (
            "who,sum\ntotal,5\nb,6\ntotal,7\n",
            0,
            "labelled as totals: row 2 (total,5) and 1 more",
        ),
        ("who,city\na,Rome\nb,Oslo\nTotal,Paris\n", 0, "[]"),
        ("who\na\nb\nTotal\n", 0, "[]"),
        ("who,sum\na,n/a\nb,6\nc,7\n", 0, "[]"),
        ("who,tags\n(a),[1]\n(b),[2]\n(c),[]\n", 0, "[]"),
        (
            "id,who,sum\n1,,5\n2,b,6\nYhteensä,,11\n",
            2,
            "empty: row 2 (1,,5) and 1 more",
        ),
    ] {
        let (found, notes) = skew("--column who", input);
        assert_eq!(found["records"], 3, "{input:?}");
        assert_eq!(found["null_keys"], null_keys, "{input:?}");
        assert!(notes.contains(note), "{input:?}: {notes}");
    }
}

#[test]
fn a_title_is_not_taken_for_the_header_of_a_numbered_column() {
    let ran = kurier(
        "keys skew --partitions 4 --column 2",
        b"Orders,,\nid,who,sum\n1,a,5\n",
    );
    assert_refused(ran, "(Orders,,) seems to be a title");
    assert_eq!(
        skew("--column 2", ",who,sum\n0,a,5\n1,b,6\n").0["records"],
        2
    );
}

#[test]
fn numbers_that_an_export_rewrote_are_read_exactly_or_refused_or_noted() {
    let clean = skew("--encoding long", "7\n-125\n");
    assert_eq!(skew("--encoding long", "7.0\n-1.25E+02\n"), clean);
    for (input, cause) in [
        ("1.23457E+11", "lost its last digits"),
        ("9007199254740993.0", "lost its last digits"),
        ("1.000", "not a whole number"),
        ("1.25E+01", "not a whole number"),
    ] {
        let ran = kurier(
            "keys where --partitions 4 --encoding long",
            input.as_bytes(),
        );
        assert_refused(ran, cause);
    }
    let (found, notes) = skew("--column id", "id,n\n7.0,1\n");
    assert_eq!(found["hot_keys"][0]["key"], "7.0");
    assert!(notes.contains("written like 7.0"), "{notes}");
}

#[test]
fn where_says_that_white_space_is_part_of_a_key() {
    let ran = kurier("keys where --partitions 4", b"a \n");
    assert!(
        ran.out.starts_with("a \t") && ran.err.contains("white space"),
        "{}",
        ran.err
    );
}

#[test]
fn json_in_each_form_that_tools_export_gives_one_answer() {
    let clean = skew("-K :", "a:1\nb:2\nno key\n");
    assert_eq!(clean.0["null_keys"], 1);
    for input in [
        r#"[{"who":"a"},{"who":"b","x":["]"]},{}]"#,
        "\u{feff}\r\n[\r\n  {\r\n    \"who\": \"a\"\r\n  },\r\n  {\"Who\": \"b\"}, {\"who\": null}\r\n]\r\n",
        "[{\"who\":\"a\"}]\n[]\n[{\"who\":\"b\"},{}]\n",
        "{\n  \"who\": \"a\"\n}\n{\n  \"who\": \"b\"\n}\n{}\n",
    ] {
        assert_eq!(skew("--field who", input), clean, "{input:?}");
    }
    for (input, cause) in [
        (
            r#"[{"who":"a"},{"who":"b""#,
            "record 2: the JSON is cut short",
        ),
        (r#"[{"who":"a"},7]"#, "record 2: \"7\" is not a JSON object"),
        (r#"[{"who":"a"}] x"#, "not valid"),
        ("[]", "no records"),
    ] {
        let ran = kurier("keys skew --partitions 4 --field who", input.as_bytes());
        assert_refused(ran, cause);
    }
}

#[test]
fn a_json_array_may_be_longer_than_the_limit_on_one_record() {
    let record = json!({"who": "a", "note": "x".repeat(1 << 20)}).to_string();
    let (found, _) = skew("--field who", &format!("[{}]", vec![record; 17].join(",")));
    assert_eq!(found["records"], 17);
}

#[test]
fn an_endless_record_is_refused_before_much_of_it_is_read() {
    let skew = "keys skew --partitions 4";
    for (command, start_of_input, filler, mebibytes, cause) in [
        (
            "keys where --partitions 4".to_owned(),
            "",
            b'x',
            18,
            "line 1 is over",
        ),
        (skew.to_owned(), "a\n", b'x', 18, "line 2 is over"),
        (
            format!("{skew} --field who"),
            "[{\"who\":\"",
            b'x',
            18,
            "record 1: it is over",
        ),
        (
            format!("{skew} --column who"),
            "who,n\n\"",
            b'x',
            18,
            "row 2",
        ),
        (
            format!("{skew} --column who"),
            "who,n\n",
            b',',
            2,
            "over 100000 cells",
        ),
        (
            format!("{skew} --column who"),
            "",
            b',',
            2,
            "over 100000 cells",
        ),
    ] {
        let mut child = start(&command);
        let input = [start_of_input.as_bytes(), &vec![filler; mebibytes << 20]].concat();
        let written = child.stdin.take().unwrap().write_all(&input);
        assert_refused(Ran::from(child.wait_with_output().unwrap()), cause);
        assert!(written.is_err(), "{command} read it all");
    }
}

#[test]
fn no_output_passes_on_a_control_or_bidirectional_character() {
    let key = "a\x1b[2J\u{9b}\x7f\u{202e}\u{2066}\u{2028}z";
    let assert_escaped = |what: &str, text: &str| {
        let is_raw = |c: char| key.contains(c) && !c.is_ascii_graphic();
        assert!(
            !text.contains(is_raw) && text.contains("202e"),
            "{what}: {text:?}"
        );
    };
    let folder = tempfile::tempdir().unwrap();
    let page = folder.path().join("page.html");
    let (_cluster, flags) = cluster();
    let input = format!("{key}\n").repeat(50);
    kurier(
        &format!("produce {flags} -k {key} -H {key}"),
        input.as_bytes(),
    );
    for command in [
        "keys where --partitions 4".to_owned(),
        "keys where --partitions 4 --json".to_owned(),
        "keys where --partitions 4 --encoding long".to_owned(),
        "keys skew --partitions 4 --json".to_owned(),
        "keys skew --partitions 4 --column who".to_owned(),
        format!("keys skew --partitions 4 --html {}", page.display()),
        format!("keys skew {flags}"),
        format!("consume {flags} -e --json"),
        format!("produce {flags} -l {key}"),
    ] {
        let ran = kurier(&command, input.as_bytes());
        assert_escaped(&command, &(ran.out + &ran.err));
    }
    assert_escaped("the page", &std::fs::read_to_string(page).unwrap());
    assert_eq!(result("where --partitions 4", key)["key"], key);
}
