//! Kafka's own jars, from Maven.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

/// The classpath of one release. The first call fetches it.
pub fn classpath(version: &str) -> Result<PathBuf> {
    let numbers = version
        .split('.')
        .map(str::parse::<u16>)
        .collect::<Result<Vec<_>, _>>();
    let numbers = numbers.unwrap_or_default();
    ensure!(
        numbers.len() == 3 && numbers[..2] >= [2, 1][..],
        "give a release from 2.1.0 on, such as 3.9.2"
    );
    let folder = crate::root().join("target/kafka/jars").join(version);
    if !folder.exists() {
        let broker = if numbers[..2] < [2, 4][..] {
            "kafka_2.12"
        } else {
            "kafka_2.13"
        };
        // Without a logging back end, a broker that fails to start says nothing.
        let mut wanted = vec![
            ("org.slf4j", "slf4j-simple", "1.7.36"),
            ("org.apache.kafka", broker, version),
        ];
        match numbers[0] {
            // The ZooKeeper client of the oldest releases fails on Java 17.
            2 => wanted.push(("org.apache.zookeeper", "zookeeper", "3.5.9")),
            3 => {}
            _ => wanted.push(("org.apache.kafka", "kafka-tools", version)),
        }
        let mut dependencies = String::new();
        for (group, name, version) in wanted {
            dependencies += &format!(
                "<dependency><groupId>{group}</groupId><artifactId>{name}</artifactId><version>{version}</version></dependency>"
            );
        }
        let partial = folder.with_file_name(format!("{version}-partial"));
        fs::create_dir_all(&partial)?;
        fs::write(
            partial.join("pom.xml"),
            format!(
                "<project><modelVersion>4.0.0</modelVersion><groupId>kurier</groupId>\
                 <artifactId>jars</artifactId><version>0</version>\
                 <dependencies>{dependencies}</dependencies></project>"
            ),
        )?;
        eprintln!("Fetching Kafka {version}");
        crate::run(
            Command::new("mvn")
                .args([
                    "--batch-mode",
                    "--quiet",
                    "dependency:copy-dependencies",
                    "-DoutputDirectory=.",
                ])
                .arg("-DexcludeArtifactIds=slf4j-log4j12,slf4j-reload4j,logback-classic")
                .current_dir(&partial)
                .stdout(std::io::stderr()),
        )?;
        fs::rename(partial, &folder)?;
    }
    Ok(folder.join("*"))
}

/// The folder of one release's JSON message specifications, which its client jar holds. The first
/// call fetches the jar.
pub fn message_specs(version: &str) -> Result<PathBuf> {
    let folder = crate::root().join("target/kafka/specs").join(version);
    if !folder.exists() {
        let partial = folder.with_file_name(format!("{version}-partial"));
        fs::create_dir_all(&partial)?;
        eprintln!("Fetching the client of Kafka {version}");
        fetch_jar(
            &format!("org.apache.kafka:kafka-clients:{version}"),
            &partial,
        )?;
        crate::run(
            Command::new("jar")
                .args([
                    "xf",
                    &format!("kafka-clients-{version}.jar"),
                    "common/message",
                ])
                .current_dir(&partial),
        )?;
        fs::rename(partial, &folder)?;
    }
    Ok(folder.join("common/message"))
}

/// The classpath of Amazon's own library for MSK's IAM login. The first call fetches it.
pub fn msk_signer() -> Result<PathBuf> {
    let folder = crate::root().join("target/kafka/jars/msk");
    if !folder.exists() {
        let partial = folder.with_file_name("msk-partial");
        fs::create_dir_all(&partial)?;
        fetch_jar(
            "software.amazon.msk:aws-msk-iam-auth:2.3.5:jar:all",
            &partial,
        )?;
        fs::rename(partial, &folder)?;
    }
    Ok(folder.join("*"))
}

fn fetch_jar(artifact: &str, folder: &Path) -> Result<()> {
    crate::run(
        Command::new("mvn")
            .args([
                "--batch-mode",
                "--quiet",
                "dependency:copy",
                "-DoutputDirectory=.",
            ])
            .arg(format!("-Dartifact={artifact}"))
            .current_dir(folder)
            .stdout(std::io::stderr()),
    )
}
