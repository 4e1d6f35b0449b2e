//! `.properties` files, as Kafka's own tools read them.

use fastrand::Rng;
use kurier_cluster::ClientConfig;
use kurier_cluster::config::{Dialect, load_file};

use crate::programs::{java, output};

/// Pieces that may stand anywhere in a value. They include ISO-8859-1, UTF-8, bytes that only
/// Unicode counts as white space, escapes, and each way to go on to the next line.
const PIECES: &[&[u8]] = &[
    b"a",
    b"7",
    b" ",
    b"\t",
    b"\x0c",
    b"\x1f",
    b"=",
    b":",
    b"#",
    b"!",
    b"\xe9",
    b"\xa0",
    b"\x85",
    b"\xc3\xa0",
    b"\\u00e9",
    b"\\u20AC",
    b"\\ud83d\\ude00",
    b"\\t",
    b"\\ ",
    b"\\=",
    b"\\q",
    b"\\\n",
    b"\\\r\n \t",
    b"\\\r\xa0",
    b"\\\n#",
];
/// Escapes that JAAS undoes after the file's own have been undone.
const JAAS_ESCAPES: &[&[u8]] = &[
    b"\\\\n",
    b"\\\\a",
    b"\\\\b",
    b"\\\\f",
    b"\\\\v",
    b"\\\\\"",
    b"\\\\\\\\",
    b"\\\\101",
    b"\\\\7",
    b"\\\\47",
];
const LINES_BEFORE: &[&[u8]] = &[
    b"",
    b"# Gr\xfc\xdfe \\\n",
    b"\\\n! a comment\r",
    b"client.id=earlier\n",
    b"request.timeout.ms=soon\nrequest.timeout.ms=5\n",
    b"application.id=billing\ninput.topic.name=orders\nzookeeper.connect=localhost:2181\n",
];
const KEYS: &[&[u8]] = &[
    b"client.id",
    b" \x0cclient.id",
    b"client\\.\\u0069d",
    b"client.\\\n  id",
];
const SEPARATORS: &[&[u8]] = &[b"=", b":", b" ", b"\x0c", b" = ", b"\t:\x0c"];

fn pick(choices: &[&'static [u8]], random: &mut Rng) -> &'static [u8] {
    choices[random.usize(..choices.len())]
}

fn random_file(random: &mut Rng) -> Vec<u8> {
    let mut file = b"bootstrap.servers=127.0.0.1:1\n".to_vec();
    for choices in [LINES_BEFORE, KEYS, SEPARATORS] {
        file.extend(pick(choices, random));
    }
    for _ in 0..random.u8(..6) {
        file.extend(pick(PIECES, random));
    }
    file.extend(
        b"\n\nsasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule \\\n",
    );
    file.extend(b"  required username=\"alice\" password=\"");
    for _ in 0..random.u8(..4) {
        file.extend(pick(PIECES, random));
        file.extend(pick(JAAS_ESCAPES, random));
    }
    file.extend(b"\";");
    file
}

#[test]
fn a_file_gives_the_values_that_kafkas_tools_get_from_the_same_bytes() {
    let folder = tempfile::tempdir().unwrap();
    let mut random = Rng::with_seed(1);
    let paths: Vec<_> = (0..500)
        .map(|n| folder.path().join(n.to_string()))
        .collect();
    for path in &paths {
        std::fs::write(path, random_file(&mut random)).unwrap();
    }
    let printed = output(java().arg("PropertiesFiles.java").args(&paths), &[]);
    let printed = String::from_utf8(printed).unwrap();
    assert_eq!(printed.lines().count(), paths.len());

    let text = |digits| String::from_utf8(hex::decode(digits).unwrap()).unwrap();
    for (path, line) in paths.iter().zip(printed.lines()) {
        let file = std::fs::read(path).unwrap().escape_ascii().to_string();
        let (client_id, password) = line.split_once(' ').unwrap();
        let mut config = ClientConfig::default();
        load_file(&mut config, path, Dialect::Java).expect(&file);
        assert_eq!(config.client_id, text(client_id), "{file}");
        assert_eq!(
            config.security.sasl.password,
            text(password).into(),
            "{file}"
        );
    }
}
