//! `topic`, `group` and the `keys` commands that look at a live topic.

use kurier_mock::MockCluster;
use kurier_tests::assert_mentions;
use serde_json::{Value, json};

use crate::{Ran, kurier, start};

struct Operated(MockCluster);

impl Operated {
    /// Topic `t` has 6 partitions and 600 records, of which 300 have the key `hot`.
    fn new() -> Self {
        let operated = Self(MockCluster::start(3).unwrap());
        operated.json("topic create t --partitions 6");
        operated.write(0..300);
        operated
    }

    fn write(&self, keys: std::ops::Range<u32>) {
        let lines: String = keys
            .map(|number| format!("key-{number}:x\nhot:x\n"))
            .collect();
        assert_eq!(self.run("produce -t t -K :", &lines).status, Some(0));
    }

    fn run(&self, arguments: &str, input: &str) -> Ran {
        kurier(
            &format!("{arguments} -b {}", self.0.bootstrap()),
            input.as_bytes(),
        )
    }

    #[track_caller]
    fn json(&self, arguments: &str) -> Value {
        let ran = self.run(&format!("{arguments} --json"), "");
        assert_eq!(ran.status, Some(0), "{}", ran.err);
        ran.json_lines().remove(0)
    }

    fn partition_count(&self) -> Value {
        self.json("topic list")["topics"][0]["partitions"].clone()
    }
}

#[test]
fn growing_is_refused_while_a_group_is_behind_and_can_wait_or_be_forced() {
    let cluster = Operated::new();
    cluster.json("group reset billing -t t --to-earliest --execute");
    let refused = cluster.run("topic grow t --partitions 9", "");
    assert_eq!(
        (refused.status, cluster.partition_count()),
        (Some(1), json!(6))
    );
    assert_mentions(
        refused.out,
        &[
            "murmur2 moves",
            "301 of the topic's keys",
            "one old partition to another",
            "billing is 600 records behind",
        ],
    );
    assert_mentions(refused.err, &["--wait", "--force"]);
    assert_eq!(
        cluster
            .run("topic grow t --partitions 12 --wait 100ms", "")
            .status,
        Some(1)
    );

    let waiting = start(&format!(
        "topic grow t --partitions 12 --wait --json -b {}",
        cluster.0.bootstrap()
    ));
    assert_eq!(
        cluster.run("consume -G billing -t t -e", "").status,
        Some(0)
    );
    let grown = Ran::from(waiting.wait_with_output().unwrap())
        .json_lines()
        .remove(0);
    assert_eq!(
        (&grown["grown"], cluster.partition_count()),
        (&json!(true), json!(12))
    );
    assert!((0.4..0.6).contains(&grown["keys"]["keys_moved"].as_f64().unwrap()));
    assert_eq!(grown["keys"]["keys_moved_among_old"], 0.0);

    cluster.write(0..1);
    assert_eq!(
        cluster.json("topic grow t --partitions 24 --force --dry-run")["grown"],
        false
    );
    assert_eq!(
        cluster.json("topic grow t --partitions 24 --force")["lag"]["groups_behind"],
        json!([{"group": "billing", "records": 2}])
    );
    assert_eq!(cluster.partition_count(), 24);
}

#[test]
fn a_reset_changes_nothing_until_told_and_deleting_asks_first() {
    let cluster = Operated::new();
    cluster.json("group reset billing -t t --to-latest --execute");
    assert_mentions(
        cluster.run("group reset billing --shift-by -10", "").out,
        &["-10", "Nothing has changed"],
    );
    assert_eq!(cluster.json("group lag billing")["lag"], 0);
    cluster.json("group reset billing -t t:0,2 --shift-by -10 --execute");
    assert_eq!(cluster.json("group lag")["lag"], 20);
    assert_eq!(
        cluster
            .run("group reset billing -t t:0,9 --to-earliest --execute", "")
            .status,
        Some(1)
    );
    assert_eq!(cluster.json("group lag billing")["lag"], 20);
    assert_eq!(cluster.run("group lag mistyped", "").status, Some(1));

    for deletion in ["group delete billing", "topic delete t"] {
        assert_eq!(cluster.run(deletion, "").status, Some(2));
        assert_eq!(cluster.run(deletion, "n\n").status, Some(1));
        assert_eq!(cluster.run(deletion, "Y\r\n").status, Some(0));
    }
    assert_eq!(cluster.json("group list")["groups"], json!([]));
    assert_eq!(cluster.json("topic list")["topics"], json!([]));
}

#[test]
fn a_watch_prints_the_lag_again_and_again() {
    use std::io::{BufRead, BufReader};
    let cluster = Operated::new();
    cluster.json("group reset billing -t t --to-latest --execute");
    let mut watch = start(&format!(
        "group lag billing --watch 100ms --json -b {}",
        cluster.0.bootstrap()
    ));
    let lines = BufReader::new(watch.stdout.take().unwrap()).lines();
    let mut lags =
        lines.map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap()["lag"].clone());
    assert_eq!(lags.next().unwrap(), 0);
    cluster.write(0..5);
    assert!(lags.take(600).any(|lag| lag == 10));
    // Its reader has gone.
    assert_eq!(watch.wait().unwrap().code(), Some(0));
}

#[test]
fn keys_are_judged_under_the_present_count_and_a_lag_is_told_by_its_keys() {
    let cluster = Operated::new();
    assert_eq!(
        cluster.json("topic create t --partitions 3 --if-not-exists")["created"],
        false
    );
    assert_eq!(cluster.json("topic describe t")["records"], 600);
    cluster.json("topic grow t --partitions 12");
    let hot_partition = cluster.json("keys where -t t hot")["partition"].clone();
    assert_eq!(
        hot_partition,
        kurier::KeyHash::Murmur2
            .partition(Some(b"hot"), 12)
            .unwrap()
    );

    let skew = cluster.json("keys skew -t t");
    assert_eq!(
        (&skew["empty_partitions"], &skew["hot_keys"][0]["partition"]),
        (&json!([]), &hot_partition)
    );
    assert_eq!(skew["topic"]["stored_records_by_partition"][11], 0);

    cluster.json("group reset billing -t t --to-latest --execute");
    assert_eq!(cluster.json("keys skew -t t --group billing")["records"], 0);
    cluster.write(0..7);
    let lag = cluster.json("keys skew -t t --group billing");
    assert_eq!(
        (
            &lag["records"],
            &lag["hot_keys"][0]["key"],
            &lag["hot_keys"][0]["records"]
        ),
        (&json!(14), &json!("hot"), &json!(7))
    );
}

#[test]
fn a_benchmark_sends_the_keys_of_a_file_or_a_topic() {
    let cluster = Operated::new();
    let flags = "bench --partitioner hashed --partitions 6 --seconds 0.2 --json";
    let busiest_share = |ran: Ran| {
        let loads: Vec<f64> = serde_json::from_value(
            ran.json_lines()[0]["results"][0]["records_by_partition"].clone(),
        )
        .expect(&ran.err);
        loads.iter().copied().fold(0.0, f64::max) / loads.iter().sum::<f64>()
    };
    assert_eq!(
        busiest_share(kurier(
            &format!("{flags} --keys - --column who"),
            b"who,n\nada,1\nada,2\n"
        )),
        1.0
    );
    assert!((0.5..0.7).contains(&busiest_share(
        cluster.run(&format!("{flags} --keys-topic t"), "")
    )));
}

#[test]
fn completions_know_the_commands() {
    assert_mentions(
        kurier("completions bash", b"").out,
        &["--to-earliest", "--if-not-exists"],
    );
}

#[test]
fn a_reset_and_a_replay_keep_the_order_across_a_growth() {
    let cluster = Operated::new();
    let consume = || {
        cluster.run("consume -G billing -t t -e -K : -X auto.offset.reset=latest -X group.growth.order.ms=1", "").out
    };
    assert_eq!(consume(), "");
    cluster.json("group reset billing --to-earliest --execute");
    cluster.json("topic grow t --partitions 12 --force");
    let later: String = (0..300)
        .map(|number| format!("key-{number}:later\n"))
        .collect();
    cluster.run("produce -t t -K :", &later);
    for _replay in [false, true] {
        let printed = consume();
        let place = |line: String| printed.find(&line).expect(&line);
        assert!(
            (0..300)
                .all(|number| place(format!("key-{number}:x"))
                    < place(format!("key-{number}:later")))
        );
        cluster.json("group reset billing --to-earliest --execute");
    }
}

#[test]
fn a_closed_pipe_neither_stops_a_growth_nor_hides_a_refusal() {
    let cluster = Operated::new();
    let grow = |count: u32| {
        let mut child = start(&format!(
            "topic grow t --partitions {count} -b {}",
            cluster.0.bootstrap()
        ));
        drop(child.stdout.take());
        child.wait().unwrap().code()
    };
    assert_eq!((grow(12), cluster.partition_count()), (Some(0), json!(12)));
    cluster.json("group reset billing -t t --to-earliest --execute");
    assert_eq!((grow(24), cluster.partition_count()), (Some(1), json!(12)));
}

#[test]
fn a_copy_into_more_partitions_warns_that_its_keys_are_misplaced() {
    let cluster = Operated::new();
    let printed = cluster.run("consume -t t -e -J", "").out;
    for (name, partitions) in [("same", 6), ("wider", 7)] {
        cluster.json(&format!("topic create {name} --partitions {partitions}"));
        let copied = cluster.run(&format!("produce -t {name} -J"), &printed);
        assert_eq!(
            copied.err.contains("--repartition"),
            partitions == 7,
            "{}",
            copied.err
        );
    }
}
