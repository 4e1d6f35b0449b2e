//! Running the judges.

use std::io::Write;
use std::process::{Command, Stdio};

use kurier_tests::{Fixture, Sample};

/// A program's standard output. It must succeed.
#[track_caller]
pub fn output(command: &mut Command, input: &[u8]) -> Vec<u8> {
    let piped = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let mut child = piped
        .spawn()
        .unwrap_or_else(|error| panic!("cannot run {piped:?}: {error}"));
    let mut stdin = child.stdin.take().unwrap();
    let output = std::thread::scope(|scope| {
        scope.spawn(move || stdin.write_all(input));
        child.wait_with_output().unwrap()
    });
    assert!(
        output.status.success(),
        "{command:?}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    output.stdout
}

/// `arguments` are separated by spaces.
pub fn kurier(arguments: &str) -> Command {
    let test_program = std::env::current_exe().unwrap();
    let mut command = Command::new(test_program.ancestors().nth(2).unwrap().join("kurier"));
    command
        .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/.."))
        .args(arguments.split(' '));
    command
}

pub fn kcat(bootstrap: &str, topic: &str) -> Command {
    let mut command = Command::new("kcat");
    command.args(["-q", "-b", bootstrap, "-t", topic]);
    command
}

pub fn java() -> Command {
    let mut command = Command::new("java");
    command.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/java"));
    command.args(["-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-cp"]);
    command.arg(std::env::var("KURIER_KAFKA_CLASSPATH").unwrap());
    command.arg("-Dorg.slf4j.simpleLogger.defaultLogLevel=error");
    command
}

/// A record, its partition and its offset.
pub type Placed = (u32, i64, Sample);

pub fn java_reads(test: &Fixture, settings: &[&str]) -> impl Iterator<Item = Placed> + use<> {
    oracle("read", test, settings, &[])
}

pub fn java_writes(test: &Fixture, settings: &[&str], samples: &[Sample]) -> Vec<Placed> {
    fn put(out: &mut Vec<u8>, field: Option<&[u8]>) {
        out.extend(field.map_or(-1, |bytes| bytes.len() as i32).to_be_bytes());
        out.extend(field.unwrap_or_default());
    }
    let mut input = (samples.len() as i32).to_be_bytes().to_vec();
    for Sample {
        key,
        value,
        headers,
        ..
    } in samples
    {
        put(&mut input, key.as_deref());
        put(&mut input, value.as_deref());
        input.extend((headers.len() as i32).to_be_bytes());
        for (name, value) in headers {
            put(&mut input, Some(name.as_bytes()));
            put(&mut input, value.as_deref());
        }
    }
    oracle("write", test, settings, &input).collect()
}

fn oracle(
    job: &str,
    test: &Fixture,
    settings: &[&str],
    input: &[u8],
) -> impl Iterator<Item = Placed> + use<> {
    let bootstrap = format!("bootstrap.servers={}", test.backend.bootstrap());
    let bytes = output(
        java()
            .args(["Oracle.java", job, &test.name, &bootstrap])
            .args(settings),
        input,
    );
    let mut fields = Fields { bytes, at: 0 };
    std::iter::from_fn(move || {
        (fields.at < fields.bytes.len()).then(|| {
            let (partition, offset) = (fields.number(4) as u32, fields.number(8));
            let (key, value) = (fields.field(), fields.field());
            let headers = (0..fields.number(4))
                .map(|_| {
                    (
                        String::from_utf8(fields.field().unwrap()).unwrap(),
                        fields.field(),
                    )
                })
                .collect();
            (
                partition,
                offset,
                Sample {
                    key,
                    value,
                    headers,
                    timestamp: None,
                },
            )
        })
    })
}

struct Fields {
    bytes: Vec<u8>,
    at: usize,
}

impl Fields {
    fn take(&mut self, len: usize) -> &[u8] {
        self.at += len;
        &self.bytes[self.at - len..self.at]
    }

    fn number(&mut self, len: usize) -> i64 {
        let bytes = self.take(len);
        bytes[1..]
            .iter()
            .fold(i64::from(bytes[0] as i8), |sum, &byte| {
                sum << 8 | i64::from(byte)
            })
    }

    fn field(&mut self) -> Option<Vec<u8>> {
        usize::try_from(self.number(4))
            .ok()
            .map(|len| self.take(len).to_vec())
    }
}
