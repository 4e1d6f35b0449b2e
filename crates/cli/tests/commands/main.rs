//! The `kurier` program, on the embedded cluster.

mod endings;
mod groups;
mod key_files;
mod keys;
mod loading;
mod login_gate;
mod logins;
mod operating;

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Output, Stdio};

use kurier_mock::{ErrorCode, Fault, MockCluster};
use serde_json::{Value, json};

struct Ran {
    status: Option<i32>,
    out: String,
    err: String,
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        Self {
            status: output.status.code(),
            out: String::from_utf8(output.stdout).unwrap(),
            err: String::from_utf8(output.stderr).unwrap(),
        }
    }
}

impl Ran {
    fn json_lines(&self) -> Vec<Value> {
        self.out
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }
}

fn start(arguments: &str) -> Child {
    let mut command = Command::new(env!("CARGO_BIN_EXE_kurier"));
    command
        .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."))
        .args(arguments.split(' '));
    command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap()
}

fn kurier(arguments: &str, input: &[u8]) -> Ran {
    let mut child = start(arguments);
    let mut stdin = child.stdin.take().unwrap();
    let output = std::thread::scope(|scope| {
        scope.spawn(move || stdin.write_all(input));
        child.wait_with_output().unwrap()
    });
    Ran::from(output)
}

fn cluster() -> (MockCluster, String) {
    let cluster = MockCluster::start(1).unwrap();
    cluster.create_topic("t", 1).unwrap();
    let flags = format!("-b {} -t t", cluster.bootstrap());
    (cluster, flags)
}

#[test]
fn the_readmes_first_command_prints_what_the_readme_shows() {
    let readme = include_str!("../../../../README.md");
    let command = readme
        .lines()
        .find_map(|line| line.strip_prefix("cargo run -- "))
        .unwrap();
    let ran = kurier(command, b"");
    assert_eq!(ran.status, Some(0), "{}", ran.err);
    assert!(
        ran.out.contains("murmur2") && readme.contains(&ran.out),
        "{}",
        ran.out
    );
}

#[test]
fn with_a_transactional_id_the_whole_input_is_committed_or_none_of_it() {
    let (cluster, flags) = cluster();
    let produce = |input: &[u8]| {
        kurier(
            &format!("produce {flags} -K : -X transactional.id=t"),
            input,
        )
    };
    let aborted = produce(&[&b"a:1\n"[..], &[b'x'; 3 << 20], b"\nb:2"].concat());
    assert!(
        aborted.status == Some(1) && aborted.err.contains("was aborted"),
        "{}",
        aborted.err
    );
    assert_eq!(produce(b"c:3\nd:4").status, Some(0));
    assert_eq!(cluster.committed_records("t").unwrap().len(), 2);
    assert_eq!(kurier(&format!("consume {flags} -e"), b"").out, "3\n4\n");
}

#[test]
fn flags_shape_the_record_and_its_bytes_are_kept() {
    let (cluster, flags) = cluster();
    let input = b"k\t\xff\tv \r\n\n\t\nplain";
    let ran = kurier(
        &format!("produce {flags} -K \\t -k other -Z -H a=1 -H a -z LZ4"),
        input,
    );
    assert_eq!(ran.status, Some(0), "{}", ran.err);
    let records = cluster.records("t").unwrap();
    let read: Vec<_> = records
        .iter()
        .map(|record| (record.key(), record.value()))
        .collect();
    let bytes = |bytes: &'static [u8]| Some(bytes);
    assert_eq!(
        read,
        [
            (bytes(b"k"), bytes(b"\xff\tv ")),
            (None, None),
            (bytes(b"other"), bytes(b"plain"))
        ]
    );
    assert_eq!(
        records[0].headers().collect::<Vec<_>>(),
        [("a", bytes(b"1")), ("a", None)]
    );
}

#[test]
fn the_report_has_each_lines_outcome_and_a_bad_line_fails_alone() {
    let (_cluster, flags) = cluster();
    let input = format!("a:1\n\nno key\nb:{}\nc:3\n", "x".repeat(3 << 20));
    let ran = kurier(&format!("produce {flags} -K : --report"), input.as_bytes());
    let report = ran.json_lines();
    assert_eq!(
        report[0],
        json!({"line": 1, "outcome": "written", "partition": 0, "offset": 0, "error": null})
    );
    let brief: Vec<_> = report
        .iter()
        .map(|line| format!("{} {}", line["line"], line["outcome"]))
        .collect();
    assert_eq!(
        brief,
        [
            r#"1 "written""#,
            r#"3 "written""#,
            r#"4 "not_written""#,
            r#"5 "written""#
        ]
    );
    assert_eq!(ran.status, Some(1));
    assert!(
        ran.err
            .contains("line 4: the line is longer than max.request.size")
    );
}

#[test]
fn a_line_without_the_key_delimiter_is_sent_with_a_null_key() {
    let (cluster, flags) = cluster();
    let ran = kurier(
        &format!("produce {flags} -K:"),
        b"abc:\n:v\nnokey\nnor this\n",
    );
    assert_eq!(ran.status, Some(0), "{}", ran.err);
    assert_eq!(ran.err.matches("null key").count(), 1, "{}", ran.err);
    let records = cluster.records("t").unwrap();
    let keys: Vec<_> = records.iter().map(|record| record.key()).collect();
    assert_eq!(keys, [Some(&b"abc"[..]), Some(b""), None, None]);
    assert_eq!(records[2].value(), Some(&b"nokey"[..]));
}

#[test]
fn a_topic_that_the_send_creates_is_announced() {
    let cluster = MockCluster::builder()
        .auto_create_topics(4)
        .start()
        .unwrap();
    for (topic, settings) in [("odrers", ""), ("ordres", " -X delivery.timeout.ms=60000")] {
        let command = format!(
            "produce -b {} -t {topic} --json{settings}",
            cluster.bootstrap()
        );
        let first = kurier(&command, b"x\n");
        assert!(
            first.err.contains("was created with 4 partitions"),
            "{}",
            first.err
        );
        assert_eq!(first.json_lines()[0]["topic_created"], true);
        let second = kurier(&command, b"x\n");
        assert_eq!(second.err, "");
        assert_eq!(second.json_lines()[0]["topic_created"], false);
    }
}

#[test]
fn a_record_in_doubt_is_reported_so() {
    let (cluster, flags) = cluster();
    cluster.inject(Fault::error_after_append(ErrorCode::UNKNOWN_SERVER_ERROR));
    let ran = kurier(&format!("produce {flags} --report"), b"x");
    assert_eq!(
        (ran.status, &ran.json_lines()[0]["outcome"]),
        (Some(1), &json!("maybe_written"))
    );
}

#[test]
fn a_wrong_call_exits_with_2_and_a_failure_with_1() {
    let (cluster, flags) = cluster();
    cluster.stop_broker(1).unwrap();
    for (arguments, status, words) in [
        ("produce -t t".to_owned(), 2, "-b"),
        ("produce --embedded -t a/b".to_owned(), 2, "a/b"),
        (format!("produce {flags} -X lingr.ms=1"), 2, "linger.ms"),
        (format!("produce {flags} -X hunter2"), 2, "KEY=VALUE"),
        (
            format!("produce {flags} -l no-such-file"),
            1,
            "no-such-file",
        ),
        (format!("produce {flags}"), 1, "cannot connect"),
    ] {
        let ran = kurier(&arguments, b"x\n");
        assert_eq!(ran.status, Some(status), "{arguments}: {}", ran.err);
        assert!(
            ran.err.contains(words) && !ran.err.contains("hunter2"),
            "{arguments}: {}",
            ran.err
        );
    }
}

#[test]
fn a_line_is_sent_and_reported_as_it_arrives() {
    let (_cluster, flags) = cluster();
    let mut child = start(&format!("produce {flags} --report"));
    writeln!(child.stdin.as_ref().unwrap(), "first").unwrap();
    // The pipe stays open, since a report whose reader has gone is a failure.
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    let report = lines.next().unwrap().unwrap();
    assert!(report.contains(r#""outcome":"written""#));
    assert!(child.wait().unwrap().success());
}

#[cfg(unix)]
#[test]
fn ctrl_c_flushes_what_was_read() {
    use rustix::process::{Pid, Signal, kill_process};

    let (cluster, flags) = cluster();
    let mut child = start(&format!(
        "produce {flags} -K : -X linger.ms=50000 -X batch.num.messages=2"
    ));
    let mut stdin = child.stdin.take().unwrap();
    // The first two fill a batch. Once the pipe has taken a megabyte more, the third has been read.
    stdin.write_all(b"a:1\nb:2\n").unwrap();
    while cluster.records("t").unwrap().len() < 2 {
        assert!(child.try_wait().unwrap().is_none());
        std::thread::sleep(std::time::Duration::from_millis(5));
    }
    stdin
        .write_all(&[&b"c:3"[..], &[b'\n'; 1 << 20]].concat())
        .unwrap();
    assert_eq!(cluster.records("t").unwrap().len(), 2);
    kill_process(Pid::from_child(&child), Signal::INT).unwrap();
    let output = child.wait_with_output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(output.stdout.starts_with(b"Wrote 3 records"));
    assert_eq!(cluster.records("t").unwrap().len(), 3);
}

#[test]
fn topic_commands_print_the_topic() {
    let (cluster, _) = cluster();
    let topic = |arguments| {
        kurier(
            &format!("topic {arguments} -b {} --json", cluster.bootstrap()),
            b"",
        )
    };
    let count = |ran: Ran| ran.json_lines()[0]["partitions"].as_array().unwrap().len();
    assert_eq!(count(topic("create u --partitions 2")), 2);
    assert_eq!(count(topic("grow u --partitions 5")), 5);
    assert_eq!(count(topic("describe u")), 5);
    assert_eq!(topic("delete u --yes").status, Some(0));
    assert_eq!(topic("describe u").status, Some(1));
}

#[test]
fn bench_runs_each_partitioner_under_each_load() {
    let ran = kurier(
        "bench --json --seconds 0.1 --rate 1000 --partitions 2,4 --partitioner round-robin,hashed",
        b"",
    );
    let results = ran.json_lines()[0]["results"].as_array().unwrap().clone();
    assert_eq!(
        results
            .iter()
            .map(|run| &run["records"])
            .collect::<Vec<_>>(),
        [100; 4]
    );
    assert_eq!(results[2]["records_by_partition"], json!([25, 25, 25, 25]));
}

#[test]
fn bench_takes_from_the_settings_what_no_flag_gives() {
    let settings = "-X linger.ms=7 -X batch.size=999 -X compression.type=lz4 --batch-size 500";
    let ran = kurier(
        &format!("bench --json --seconds 0.01 --partitioner hashed {settings}"),
        b"",
    );
    let load = &ran.json_lines()[0]["results"][0]["load"];
    let taken = json!([load["linger_ms"], load["batch_size"], load["compression"]]);
    assert_eq!(taken, json!([7, 500, "lz4"]));
}

#[test]
fn bench_says_when_it_could_not_keep_up() {
    let ran = kurier(
        "bench --seconds 0.01 --rate 4000000000 --partitioner adaptive",
        b"",
    );
    assert!(
        ran.out.contains("adaptive-sticky could not keep up: 39,"),
        "{}{}",
        ran.out,
        ran.err
    );
}

#[test]
fn bench_reports_the_runs_before_one_that_fails() {
    let sizes = "--record-size 10,5000 -X max.request.size=2000";
    let ran = kurier(
        &format!("bench --json --seconds 0.01 --partitioner hashed {sizes}"),
        b"",
    );
    assert!(
        ran.status == Some(1) && ran.err.contains("max.request.size"),
        "{}",
        ran.err
    );
    assert_eq!(ran.json_lines()[0]["results"].as_array().unwrap().len(), 1);
}

#[test]
fn bench_charts_a_sweep_in_a_page_that_loads_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let (page, charts) = (folder.path().join("a.html"), folder.path().join("charts"));
    let load =
        "--seconds 0.1 --rate 900 --partitions 3 --slow-broker-ms 0,1 --partitioner round-robin";
    let ran = kurier(
        &format!(
            "bench {load} --html {} --svg {}",
            page.display(),
            charts.display()
        ),
        b"",
    );
    assert!(
        ran.out.contains("slow %") && ran.out.contains("33.3"),
        "{}",
        ran.out
    );
    let page = std::fs::read_to_string(page).unwrap();
    for name in ["batch", "slow-share", "shares-2"] {
        assert!(
            page.contains(&std::fs::read_to_string(charts.join(format!("{name}.svg"))).unwrap())
        );
    }
    assert!(!page.contains("src=") && !page.contains("href="));
}

#[test]
fn check_names_the_stage_that_fails() {
    let (cluster, flags) = cluster();
    let ran = kurier(&format!("check {flags}"), b"");
    assert!(
        ran.status == Some(0) && ran.out.contains("DNS, TCP, versions"),
        "{}",
        ran.out
    );
    let failed = |flags: &str| {
        let ran = kurier(&format!("check {flags} --json"), b"");
        assert_eq!(
            (ran.status, &ran.json_lines()[0]["ok"]),
            (Some(1), &json!(false))
        );
        let steps = ran.json_lines()[0]["steps"].as_array().unwrap().clone();
        steps
            .iter()
            .find(|step| step["status"] == "failed")
            .unwrap()["stage"]
            .clone()
    };
    assert_eq!(failed(&format!("{flags}-missing")), "metadata");
    cluster.stop_broker(1).unwrap();
    assert_eq!(failed(&flags), "tcp");
}
