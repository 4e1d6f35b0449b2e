//! Groups that kurier shares with Java's consumer and with kcat. Whoever joins first is the leader.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};

use kurier_tests::{Fixture, Worker, owned_partitions, wait_until};

use crate::backend;
use crate::programs::java;

const PARTITIONS: u32 = 4;

type Handled = Arc<Mutex<Vec<(u32, i64)>>>;

/// Another client's member, which prints each record's partition and offset.
struct Peer(Child);

impl Peer {
    fn start(mut command: Command, handled: &Handled) -> Self {
        let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        let handled = handled.clone();
        std::thread::spawn(move || {
            for line in lines.map_while(Result::ok) {
                let (partition, offset) = line.split_once(' ').unwrap();
                let place = (partition.parse().unwrap(), offset.parse().unwrap());
                handled.lock().unwrap().push(place);
            }
        });
        Self(child)
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// The partitions in which the record at this offset was handled.
fn handled_at(handled: &Handled, offset: i64) -> BTreeSet<u32> {
    let handled = handled.lock().unwrap();
    let at_offset = handled.iter().filter(|place| place.1 == offset);
    at_offset.map(|place| place.0).collect()
}

fn shares_a_group(peer: impl Fn(&Fixture) -> Command + Sync) {
    let check = |kurier_is_first: bool| {
        let test = backend().topic(PARTITIONS);
        let ours = Handled::default();
        let theirs = Handled::default();
        let start_kurier = || {
            let builder = kurier::Consumer::builder(test.backend.bootstrap());
            Worker::start(builder.group(&test.name).subscribe([&test.name]), &ours)
        };
        let start_peer = || Peer::start(peer(&test), &theirs);
        let await_all = |handled| {
            wait_until("the first has read all", || {
                handled_at(handled, 0).len() == 4
            });
        };
        test.write_to_each(PARTITIONS, 1);
        let (worker, _peer) = if kurier_is_first {
            let worker = start_kurier();
            await_all(&ours);
            (worker, start_peer())
        } else {
            let peer = start_peer();
            await_all(&theirs);
            (start_kurier(), peer)
        };
        wait_until("kurier has half", || {
            owned_partitions(&worker.consumer).len() == 2
        });
        test.write_to_each(PARTITIONS, 1);
        wait_until("each has read its half", || {
            handled_at(&ours, 1).len() == 2 && handled_at(&theirs, 1).len() == 2
        });
        assert!(handled_at(&ours, 1).is_disjoint(&handled_at(&theirs, 1)));
        if kurier_is_first {
            assert_eq!(
                handled_at(&theirs, 0),
                BTreeSet::new(),
                "the handover doubled records"
            );
        }
        worker.close();
        test.write_to_each(PARTITIONS, 1);
        wait_until("the peer has taken over", || {
            handled_at(&theirs, 2).len() == 4
        });
    };
    std::thread::scope(|scope| {
        scope.spawn(|| check(true));
        check(false);
    });
}

fn kcat_member(test: &Fixture, settings: &[&str]) -> Command {
    let mut command = Command::new("kcat");
    command.args([
        "-q",
        "-u",
        "-b",
        &test.backend.bootstrap(),
        "-f",
        "%p %o\\n",
    ]);
    for setting in settings.iter().chain(&["auto.offset.reset=earliest"]) {
        command.args(["-X", setting]);
    }
    command.args(["-G", &test.name, &test.name]);
    command
}

fn java_member(test: &Fixture, settings: &[&str]) -> Command {
    let bootstrap = format!("bootstrap.servers={}", test.backend.bootstrap());
    let mut command = java();
    command
        .args(["Member.java", &test.name, &bootstrap])
        .args(settings);
    command
}

#[test]
fn a_member_with_no_settings_shares_a_group_with_an_eager_kcat() {
    shares_a_group(|test| kcat_member(test, &[]));
}

#[test]
fn a_member_with_no_settings_shares_a_group_with_a_cooperative_kcat() {
    shares_a_group(|test| kcat_member(test, &["partition.assignment.strategy=cooperative-sticky"]));
}

#[test]
fn a_member_with_no_settings_shares_a_group_with_java() {
    shares_a_group(|test| java_member(test, &[]));
}

#[test]
fn a_member_with_no_settings_shares_a_group_with_java_under_its_newest_protocol() {
    let newest = if backend().is_at_least([4, 0]) {
        "group.protocol=consumer"
    } else {
        "partition.assignment.strategy=org.apache.kafka.clients.consumer.RoundRobinAssignor"
    };
    shares_a_group(|test| java_member(test, &[newest]));
}
