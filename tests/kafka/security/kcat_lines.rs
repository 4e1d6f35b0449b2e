//! The same command lines, given to kcat and to kurier. They run on the single node, since a larger
//! cluster names a controller at random.

use std::io::Write;
use std::process::{Command, Stdio};

use kurier::{Header, Record};
use kurier_tests::Fixture;
use tempfile::TempDir;

use super::Listener::Plain;
use super::topic;
use crate::programs::kurier;

const T0: i64 = 1_700_000_000_000;

#[derive(Debug, PartialEq)]
struct Outcome {
    status: Option<i32>,
    /// Escaped, so that a difference can be read.
    printed: String,
}

/// The home folder holds the files that the lines name.
struct Shell {
    home: TempDir,
}

impl Shell {
    fn new() -> Self {
        let home = TempDir::new().unwrap();
        std::fs::create_dir_all(home.path().join("with-default/.config")).unwrap();
        let settings = format!("# Local\nmetadata.broker.list={}\n", Plain.address());
        let files = [
            ("kcat.conf", &*settings),
            ("with-default/.config/kcat.conf", &settings),
            ("one", "a:1\nb:2\n"),
            ("empty", ""),
        ];
        for (name, text) in files {
            std::fs::write(home.path().join(name), text).unwrap();
        }
        Self { home }
    }

    /// In `line`, `$K` is the program, `$B` the broker, `$T` the topic, and `$G` a group of the program's own.
    fn run(&self, is_kcat: bool, line: &str, topic: &str) -> Outcome {
        let program = if is_kcat {
            "kcat".into()
        } else {
            kurier("").get_program().to_owned()
        };
        let mut child = Command::new("bash")
            .args(["-o", "pipefail", "-s"])
            .current_dir(&self.home)
            .env("HOME", self.home.path())
            .env_remove("KCAT_CONFIG")
            .env("K", program)
            .envs([
                ("B", &*Plain.address()),
                ("T", topic),
                ("G", &format!("{topic}-{is_kcat}")),
            ])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        writeln!(child.stdin.take().unwrap(), "{{ {line}; }} </dev/null").unwrap();
        let ended = child.wait_with_output().unwrap();
        Outcome {
            status: ended.status.code(),
            printed: ended.stdout.escape_ascii().to_string(),
        }
    }
}

fn filled_topic() -> Fixture {
    let test = topic(3);
    let (producer, topic) = test.producer(|b| b);
    let headers = [
        Header::new("trace", "a\"b"),
        Header::null("none"),
        Header::new("trace", ""),
    ];
    let records = [
        Record::new("plain").key("k1"),
        Record::new("quote \" slash \\ / tab \t bell \x07 del \x7f é")
            .key("k2")
            .headers(&headers),
        Record::tombstone("k3"),
        Record::new(""),
        Record::new(b"\xff\x00\x1b").key(""),
        Record::new("last").key("k1"),
    ];
    for partition in 0..2 {
        for (second, record) in (0..).zip(records) {
            topic
                .send_blocking(record.partition(partition).timestamp(T0 + 1000 * second))
                .unwrap();
        }
    }
    producer.flush_blocking().unwrap();
    test
}

/// Each line, with the exit status that both must give.
const READING: [(&str, i32); 38] = [
    ("$K -C -b $B -t $T -p 0 -e", 0),
    ("$K -b $B -t $T -C -e -q | sort", 0),
    ("$K -Ceq -b $B -t $T -p1 -K: -Z", 0),
    (r"$K -C -b $B -t $T -p 0 -e -K '\t' -D '|'", 0),
    (r"$K -C -b $B -t $T -p 0 -e -D '\x1e' -u", 0),
    ("$K -C -b $B -t $T -p 0 -e -D ''", 0),
    (
        r"$K -C -b $B -t $T -p 0 -e -f '%t %p %o %T %K %S [%k] [%s] %h 100%%\n'",
        0,
    ),
    (r"$K -C -b $B -t $T -p 0 -e -Z -f '%R%k=%s'", 0),
    ("$K -C -b $B -t $T -p 0 -e -J", 0),
    ("$K -C -b $B -t $T -p 0 -c 2 -J -D ,", 0),
    ("$K -C -b $B -t $T -p 0 -o 4 -e", 0),
    ("$K -C -b $B -t $T -p 0 -o 99 -e", 0),
    (r"$K -C -b $B -t $T -o -2 -e -f '%p %o\n' | sort", 0),
    ("$K -C -b $B -t $T -o end -e", 0),
    ("$K -C -b $B -t $T -p 1 -o beginning -c 3", 0),
    (r"$K -C -b $B -t $T -p 0 -o s@1700000001500 -e -f '%o\n'", 0),
    (
        r"$K -C -b $B -t $T -p 0 -o s@1700000001000 -o e@1700000004000 -f '%o\n'",
        0,
    ),
    ("$K -C -b $B -t $T -p 2 -e", 0),
    ("$K -C -b $B -t $T -p 7 -e", 1),
    ("$K -C -b $B -t absent-$T -e", 1),
    ("$K -C -b $B -e >/dev/null", 1),
    ("$K -C -t $T -e >/dev/null", 1),
    ("$K -C -b $B -t $T -e -X no.such.key=1", 1),
    (
        "$K -C -X bootstrap.servers=$B -X fetch.wait.max.ms=10 -t $T -p 0 -c 1",
        0,
    ),
    ("$K -F kcat.conf -C -t $T -p 0 -c 1", 0),
    ("$K -F absent.conf -C -b $B -t $T -e", 1),
    ("KCAT_CONFIG=kcat.conf $K -C -t $T -p 0 -c 1", 0),
    ("HOME=with-default $K -C -t $T -p 0 -c 1", 0),
    (r"$K -b $B -G $G -e $T", 0),
    (
        r"$K -b $B -G 2$G -X auto.offset.reset=earliest -e -f '%p %o\n' $T | sort; echo again; $K -b $B -G 2$G -e -X auto.offset.reset=earliest $T",
        0,
    ),
    (r"$K -b $B -G 3$G -o beginning -e -q -J ^$T | sort", 0),
    ("$K -L -b $B -t $T", 0),
    ("$K -L -b $B -t $T -J", 0),
    ("$K -L -b $B | grep -A 3 $T", 0),
    (
        "$K -L -b $B -t absent-$T -X allow.auto.create.topics=false",
        0,
    ),
    (
        "$K -Q -b $B -t $T:1:1700000002500 -t $T:0:-1 -t $T:2:1700000000000",
        0,
    ),
    ("$K -Q -b $B -t $T:0:-2 -t $T:1:1700000005000 -J", 0),
    ("$K -Q -b $B -t $T", 1),
];

/// kcat then reads what each program has written.
const WRITING: [(&str, i32); 8] = [
    (r"printf 'a\r\n\nb' | $K -P -b $B -t $T -p 1", 0),
    (
        r"seq 40 | sed 's/.*/key-&:&/' | $K -b $B -t $T -K: -z lz4",
        0,
    ),
    (
        r"printf 'k::;;::v;;k::v::w;;k2::' | $K -P -b $B -t $T -D ';;' -K :: -Z -k fixed -H a=1 -H b",
        0,
    ),
    (r"seq 9 | $K -P -b $B -t $T -k same -c 4 -T -q", 0),
    ("$K -P -b $B -t $T -p 0 one empty one", 0),
    (
        "$K -P -F kcat.conf -t $T -K : -l one -X partitioner=murmur2_random",
        0,
    ),
    ("$K -P -b $B -t $T -l absent", 1),
    (
        "echo x | $K -P -b $B -t $T -p 9 -X topic.metadata.propagation.max.ms=100",
        1,
    ),
];

#[test]
fn reading_listing_and_querying_print_the_same_and_end_the_same() {
    let test = filled_topic();
    let shell = Shell::new();
    let mut differences = Vec::new();
    for (line, status) in READING {
        let theirs = shell.run(true, line, &test.name);
        let ours = shell.run(false, line, &test.name);
        if ours != theirs || theirs.status != Some(status) {
            differences.push(format!("{line}\n  kcat: {theirs:?}\nkurier: {ours:?}"));
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

#[test]
fn sending_stores_the_same_records_in_the_same_partitions() {
    let shell = Shell::new();
    let read_back =
        r"$K -C -b $B -t $T -e -X fetch.wait.max.ms=10 -f '%p %o %K %S %k %s %h\n' | sort";
    for (line, status) in WRITING {
        let [theirs, ours] = [true, false].map(|is_kcat| {
            let test = topic(3);
            (
                shell.run(is_kcat, line, &test.name),
                shell.run(true, read_back, &test.name),
            )
        });
        assert_eq!(ours, theirs, "{line}");
        assert_eq!(
            (theirs.0.status, theirs.1.printed.is_empty()),
            (Some(status), status != 0),
            "{line}"
        );
    }
}
