//! `kurier consume -G` and `-f`.

use std::io::{BufRead, BufReader, Read};
use std::time::Duration;

use crate::{cluster, kurier, start};

fn numbers(range: std::ops::Range<u32>) -> String {
    range.map(|number| format!("{number}\n")).collect()
}

#[test]
fn each_run_of_a_group_goes_on_where_the_last_stopped_printing() {
    let (_cluster, flags) = cluster();
    kurier(&format!("produce {flags}"), numbers(0..10).as_bytes());
    let consume = |more: &str| {
        let ran = kurier(&format!("consume {flags} -G billing {more}"), b"");
        assert_eq!((ran.status, ran.err.as_str()), (Some(0), ""));
        ran.out
    };
    assert_eq!(consume("-c 3"), numbers(0..3));
    assert_eq!(consume("-c 2"), numbers(3..5));
    assert_eq!(consume("-e"), numbers(5..10));
    assert_eq!(consume("-e"), "");
    assert_eq!(consume("-o -4 -c 1"), numbers(6..7));
    assert_eq!(consume("-o stored -e"), numbers(7..10));
}

#[test]
fn a_member_with_no_share_is_at_its_end_and_takes_over_at_the_stored_offset() {
    let (cluster, flags) = cluster();
    kurier(&format!("produce {flags}"), numbers(0..5).as_bytes());
    let owner = kurier::Consumer::builder(cluster.bootstrap())
        .group("g")
        .subscribe(["t"]);
    let owner = owner.set("group.protocol", "consumer").build().unwrap();
    owner.recv_blocking().unwrap().unwrap().done();
    let consume =
        format!("consume {flags} -G g -X group.protocol=consumer -X heartbeat.interval.ms=10");
    let standby = start(&format!("{consume} -o end -c 4"));
    while cluster.model().group_members("g").len() < 2 {
        std::thread::sleep(Duration::from_millis(10));
    }
    let idle = kurier(&format!("{consume} -e"), b"");
    assert_eq!((idle.status, idle.out.as_str()), (Some(0), ""));
    std::thread::sleep(Duration::from_secs(1));
    owner.close_blocking(Duration::from_secs(10)).unwrap();
    assert_eq!(
        standby.wait_with_output().unwrap().stdout,
        numbers(1..5).as_bytes()
    );
}

#[test]
fn a_group_reads_several_topics_and_a_plain_reader_says_that_it_cannot() {
    let (cluster, flags) = cluster();
    cluster.create_topic("u", 1).unwrap();
    kurier(&format!("produce {flags}"), b"a\n");
    kurier(&format!("produce -b {} -t u", cluster.bootstrap()), b"b\n");
    let ran = kurier(&format!("consume {flags} u -G g -c 2 -f %t:%s\\n"), b"");
    let mut lines = Vec::from_iter(ran.out.lines());
    lines.sort();
    assert_eq!(lines, ["t:a", "u:b"]);
    let refused = kurier(&format!("consume {flags} -t u"), b"");
    assert_eq!(refused.status, Some(2));
    assert!(refused.err.contains("-G"), "{}", refused.err);
}

#[test]
fn a_format_prints_each_of_kcats_tokens() {
    let (_cluster, flags) = cluster();
    kurier(
        &format!("produce {flags} -K : -H a=1 -H b=2"),
        b"key:value\nbare\n",
    );
    let format = "%t/%p/%o|%K|%k|%S|%s|%h|%R|100%%\\t\\x41\\n";
    let ran = kurier(&format!("consume {flags} -e -f {format}"), b"");
    assert_eq!(
        ran.out,
        "t/0/0|3|key|5|value|a=1,b=2|\0\0\0\x05|100%\tA\nt/0/1|-1||4|bare|a=1,b=2|\0\0\0\x04|100%\tA\n"
    );
    let escapes = r#"\\n\"\65\0101\0"#;
    let ran = kurier(&format!("consume {flags} -c 1 -f {escapes}"), b"");
    assert_eq!(ran.out, "\\n\"AA\0");
    let refused = kurier(&format!("consume {flags} -e -f %z"), b"");
    assert_eq!(refused.status, Some(2));
}

#[test]
fn records_that_a_closed_pipe_did_not_take_are_not_committed() {
    let (_cluster, flags) = cluster();
    kurier(&format!("produce {flags}"), numbers(0..5).as_bytes());
    let mut child = start(&format!("consume {flags} -G g"));
    let mut out = BufReader::new(child.stdout.take().unwrap());
    out.read_exact(&mut [0; 10]).unwrap();
    drop(out);
    kurier(&format!("produce {flags}"), numbers(5..10).as_bytes());
    assert_eq!(child.wait().unwrap().code(), Some(0));
    assert_eq!(
        kurier(&format!("consume {flags} -G g -e"), b"").out,
        numbers(5..10)
    );
}

#[cfg(unix)]
#[test]
fn a_signal_commits_what_was_printed_and_leaves_the_group() {
    use rustix::process::{Pid, Signal, kill_process};

    for signal in [Signal::INT, Signal::TERM] {
        let (_cluster, flags) = cluster();
        // If the first member did not leave, the second would wait out this session.
        let flags =
            format!("{flags} -G g -X session.timeout.ms=1800000 -X max.poll.interval.ms=1800000");
        let produce = flags.split(" -G").next().unwrap();
        kurier(&format!("produce {produce}"), numbers(0..5).as_bytes());
        let mut child = start(&format!("consume {flags}"));
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
        assert_eq!(lines.nth(4).unwrap().unwrap(), "4");
        kill_process(Pid::from_child(&child), signal).unwrap();
        assert_eq!(child.wait().unwrap().code(), Some(0));
        kurier(&format!("produce {produce}"), numbers(5..7).as_bytes());
        assert_eq!(
            kurier(&format!("consume {flags} -e"), b"").out,
            numbers(5..7)
        );
    }
}
