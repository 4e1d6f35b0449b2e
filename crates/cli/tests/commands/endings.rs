//! However `kurier produce` ends, its exit status and its report are true and complete.
#![cfg(unix)]

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdin, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use kurier_mock::{ErrorCode, Fault, MockCluster, RequestKind};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::{Ran, cluster, kurier, start};

/// A linger so long that a test which waits for it fails.
const LONG_LINGER: &str = "-X linger.ms=600000 -X delivery.timeout.ms=900000";

#[track_caller]
fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(
            started.elapsed().as_secs() < 60,
            "gave up waiting until {what}"
        );
        sleep(Duration::from_millis(2));
    }
}

/// A run of `kurier produce` whose standard input stays open until the test closes it.
struct Running {
    child: Option<Child>,
    stdin: Option<ChildStdin>,
}

impl Running {
    fn start(flags: &str, input: &[u8]) -> Self {
        let mut child = start(&format!("produce {flags}"));
        let mut stdin = child.stdin.take().unwrap();
        stdin.write_all(input).unwrap();
        Self {
            child: Some(child),
            stdin: Some(stdin),
        }
    }

    fn child(&mut self) -> &mut Child {
        self.child.as_mut().unwrap()
    }

    fn signal(&mut self, signal: Signal) {
        kill_process(Pid::from_child(self.child()), signal).unwrap();
    }

    fn close_input(&mut self) {
        self.stdin = None;
    }

    /// The program's output must fit in its pipes.
    fn finish(mut self) -> Ran {
        wait_until("the program ends", || {
            self.child().try_wait().unwrap().is_some()
        });
        Ran::from(self.child.take().unwrap().wait_with_output().unwrap())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Some(child) = &mut self.child {
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}

fn wait_for_records(cluster: &MockCluster, count: usize) {
    wait_until("the records are stored", || {
        cluster.records("t").unwrap().len() >= count
    });
}

fn outcomes(ran: &Ran) -> Vec<String> {
    let outcome = |line: &Value| line["outcome"].as_str().unwrap().to_owned();
    ran.json_lines().iter().map(outcome).collect()
}

fn summary(ran: &Ran) -> Value {
    let line = ran.err.lines().find(|line| line.starts_with('{'));
    serde_json::from_str(line.expect(&ran.err)).unwrap()
}

#[test]
fn a_signal_fails_the_run_and_the_half_line_is_reported_and_not_stored() {
    for signal in [Signal::INT, Signal::TERM, Signal::HUP] {
        for writer_dies in [false, true] {
            let (cluster, flags) = cluster();
            let flags = format!("{flags} -K: --report --json");
            let mut running = Running::start(&flags, b"a:amount=100\nb:amount=12");
            wait_for_records(&cluster, 1);
            running.signal(signal);
            if writer_dies {
                running.close_input();
            }
            let ran = running.finish();
            assert_eq!(ran.status, Some(1), "{}", ran.err);
            assert_eq!(outcomes(&ran), ["written", "not_written"]);
            assert_eq!(summary(&ran)["not_written"], 1);
            assert_eq!(cluster.records("t").unwrap().len(), 1);
        }
    }
}

#[test]
fn a_signal_that_comes_twice_is_one_request_and_the_records_are_still_sent() {
    let (cluster, flags) = cluster();
    cluster.inject(Fault::delay(Duration::from_millis(500)));
    let mut running = Running::start(&format!("{flags} --report"), b"a\nb\n");
    wait_until("a record is sent", || {
        cluster.requests(RequestKind::Produce) > 0
    });
    running.signal(Signal::TERM);
    running.signal(Signal::INT);
    let ran = running.finish();
    assert_eq!(outcomes(&ran), ["written", "written"], "{}", ran.err);
}

#[test]
fn a_later_signal_gives_up_and_still_finishes_the_report() {
    let (cluster, flags) = cluster();
    cluster.inject(Fault::stall().forever());
    let mut running = Running::start(&format!("{flags} --report"), b"a\nhalf");
    wait_until("a record is sent", || {
        cluster.requests(RequestKind::Produce) > 0
    });
    running.signal(Signal::INT);
    let mut warning = String::new();
    let stderr = running.child().stderr.as_mut().unwrap();
    BufReader::new(stderr).read_line(&mut warning).unwrap();
    assert!(warning.contains("Ctrl-C again"), "{warning}");
    sleep(Duration::from_millis(1100));
    running.signal(Signal::INT);
    let ran = running.finish();
    assert_eq!(ran.status, Some(1));
    assert_eq!(outcomes(&ran), ["maybe_written", "not_written"]);
}

#[test]
fn lines_that_were_read_behind_a_stop_are_reported() {
    let (cluster, flags) = cluster();
    let flags = format!("{flags} --report -X stop.on.failure=true -X max.request.size=1000");
    let input = format!("a\n{}\nb\nc\n", "x".repeat(2000));
    let ran = Running::start(&flags, input.as_bytes()).finish();
    assert_eq!(ran.status, Some(1));
    assert_eq!(
        outcomes(&ran),
        ["written", "not_written", "not_written", "not_written"]
    );
    assert_eq!(cluster.records("t").unwrap().len(), 1);
}

#[test]
fn stop_on_failure_stops_at_a_line_that_the_broker_fails() {
    let (cluster, flags) = cluster();
    cluster.inject(Fault::error(ErrorCode::TOPIC_AUTHORIZATION_FAILED));
    // The input stays open, so only the failure can end the command.
    let ran = Running::start(&format!("{flags} --report -X stop.on.failure=true"), b"a\n").finish();
    assert_eq!(ran.status, Some(1));
    assert_eq!(outcomes(&ran), ["not_written"]);
}

#[test]
fn a_hang_up_does_not_stop_a_command_under_nohup() {
    let (cluster, flags) = cluster();
    let mut child = Command::new("nohup")
        .args([env!("CARGO_BIN_EXE_kurier"), "produce"])
        .args(flags.split(' '))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut stdin = child.stdin.take().unwrap();
    stdin.write_all(b"a\n").unwrap();
    wait_for_records(&cluster, 1);
    kill_process(Pid::from_child(&child), Signal::HUP).unwrap();
    stdin.write_all(b"b\n").unwrap();
    wait_for_records(&cluster, 2);
    drop(stdin);
    assert_eq!(child.wait().unwrap().code(), Some(0));
}

#[test]
fn no_record_of_an_aborted_transaction_is_reported_as_written() {
    let (cluster, flags) = cluster();
    let flags = format!("{flags} --report --json -X transactional.id=t");
    let mut running = Running::start(&flags, b"a\nb\n");
    wait_for_records(&cluster, 2);
    running.signal(Signal::INT);
    let aborted = running.finish();
    assert_eq!(aborted.status, Some(1));
    assert_eq!(outcomes(&aborted), ["not_written", "not_written"]);
    assert_eq!(aborted.json_lines()[0]["offset"], Value::Null);
    assert_eq!(summary(&aborted)["written"], 0);
    assert_eq!(summary(&aborted)["not_written"], 2);

    let committed = kurier(&format!("produce {flags}"), b"c\nd\n");
    assert_eq!(committed.status, Some(0), "{}", committed.err);
    assert_eq!(outcomes(&committed), ["written", "written"]);
    assert_eq!(cluster.committed_records("t").unwrap().len(), 2);
}

#[test]
fn a_commit_that_fails_decides_every_lines_outcome() {
    for (fault, outcome) in [
        (Fault::error(ErrorCode::PRODUCER_FENCED), "not_written"),
        (Fault::lose_reply().forever(), "maybe_written"),
    ] {
        let (cluster, flags) = cluster();
        cluster.inject(fault.request(RequestKind::EndTxn));
        let flags = format!("{flags} --report -X transactional.id=t");
        let mut running = Running::start(&flags, b"a\nb\n");
        running.close_input();
        wait_until("the commit is sent", || {
            cluster.requests(RequestKind::EndTxn) > 0
        });
        if outcome == "maybe_written" {
            // Only a second request to stop ends the wait for the commit.
            running.signal(Signal::INT);
            let stderr = running.child().stderr.as_mut().unwrap();
            let mut warnings = BufReader::new(stderr).lines();
            warnings
                .find(|line| line.as_ref().unwrap().contains("Ctrl-C"))
                .unwrap()
                .unwrap();
            sleep(Duration::from_millis(1100));
            running.signal(Signal::INT);
        }
        let ran = running.finish();
        assert_eq!(ran.status, Some(1));
        assert_eq!(outcomes(&ran), [outcome, outcome], "{}", ran.err);
    }
}

#[test]
fn a_closed_report_stops_the_sending_and_aborts_a_transaction() {
    for (settings, visible) in [("", 1), (" -X transactional.id=t", 0)] {
        let (cluster, flags) = cluster();
        let mut running = Running::start(&format!("{flags} --report{settings}"), b"a\n");
        wait_for_records(&cluster, 1);
        running.child().stdout = None;
        let ran = running.finish();
        assert_eq!(ran.status, Some(1));
        assert!(ran.err.contains("cannot write the report"), "{}", ran.err);
        assert_eq!(cluster.committed_records("t").unwrap().len(), visible);
    }
}

#[test]
fn the_end_of_the_input_ends_the_linger() {
    for settings in [
        "",
        " -X transactional.id=t -X transaction.timeout.ms=900000",
    ] {
        let (cluster, flags) = cluster();
        let mut running = Running::start(&format!("{flags} {LONG_LINGER}{settings}"), b"a\nb");
        running.close_input();
        let ran = running.finish();
        assert_eq!(ran.status, Some(0), "{}", ran.err);
        assert_eq!(cluster.committed_records("t").unwrap().len(), 2);
    }
}

#[test]
fn a_lingering_record_does_not_hold_up_a_long_input() {
    let (cluster, flags) = cluster();
    cluster.grow_topic("t", 64).unwrap();
    let mut file = tempfile::NamedTempFile::new().unwrap();
    // The first key is alone in its partition, so its batch never fills.
    file.write_all(format!("rare:x\n{}", "k:x\n".repeat(140_000)).as_bytes())
        .unwrap();
    let flags = format!("{flags} {LONG_LINGER} -K: -l {}", file.path().display());
    let ran = Running::start(&flags, b"").finish();
    assert!(ran.out.starts_with("Wrote 140,001 records"), "{}", ran.err);
}
