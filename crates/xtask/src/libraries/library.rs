//! The libraries, where each comes from, and the one change that moves it to kurier.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Library {
    SeaStreamer,
    Arroyo,
    Ruststream,
    Numaflow,
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Client {
    Rdkafka,
    Kurier,
}

const NUMAFLOW_TAG: &str = "v1.8.3";

/// What `numaflow-kafka` inherits from the workspace that it is lifted out of.
const NUMAFLOW_WORKSPACE: &str = r#"
[workspace.lints.rust]
unsafe_code = "forbid"
[workspace.dependencies]
bytes = "1"
futures = "0.3"
thiserror = "2"
tokio = { version = "1", features = ["macros", "rt-multi-thread", "time"] }
tokio-util = { version = "0.7", features = ["rt"] }
tracing = "0.1"
uuid = "1"
"#;

/// Numaflow's features that build OpenSSL, Kerberos, curl and zstd, none of which its tests use.
const NUMAFLOW_VENDORED: &str =
    r#", "ssl-vendored", "gssapi-vendored", "sasl", "curl", "curl-static", "zstd""#;

impl Library {
    /// The arguments of each `cargo test` that is run.
    pub fn suites(self) -> &'static [&'static str] {
        match self {
            Self::SeaStreamer => &[
                "--tests --features test,executables",
                "--tests --features test,runtime-smol",
            ],
            Self::Arroyo => &["--tests"],
            Self::Ruststream => {
                &["--features testing --test integration_rdkafka --test conformance_rdkafka"]
            }
            Self::Numaflow => &["--lib --all-features"],
        }
    }

    /// Tests mostly wait on the broker, so more of them run at once than there are cores.
    pub fn test_threads(self) -> &'static str {
        match self {
            // Its tests share one group to warm up, and take each other's records.
            Self::Ruststream => "1",
            _ => "8",
        }
    }

    /// Puts the library's source at `package`, set to build with this client.
    pub fn fetch(self, client: Client, package: &Path, numaflow: &str) -> Result<()> {
        let parent = package.parent().context("the package has no folder")?;
        fs::create_dir_all(parent)?;
        let scratch = tempfile::tempdir_in(parent)?;
        let source = scratch.path().join("source");
        let download = |name, version| download(name, version, scratch.path(), &source);
        match self {
            Self::SeaStreamer => download("sea-streamer-kafka", "1.0.0-rc.2")?,
            Self::Arroyo => download("sentry_arroyo", "2.49.0")?,
            Self::Ruststream => download("ruststream-rdkafka", "0.7.1")?,
            Self::Numaflow => lift_numaflow(numaflow, scratch.path(), &source)?,
        }
        let shim = if let Self::Numaflow = self {
            "0.38"
        } else {
            "0.39"
        };
        let patch = format!(
            "\n[patch.crates-io]\nrdkafka = {{ {} }}\n",
            crate::shims::by_path(shim)
        );
        edit_manifest(&source, |manifest| match client {
            Client::Rdkafka => manifest.replace(NUMAFLOW_VENDORED, ""),
            Client::Kurier => manifest + &patch,
        })?;
        Ok(fs::rename(source, package)?)
    }
}

/// Has Cargo download a crate, as the dependency of an empty package in `scratch`.
fn download(name: &str, version: &str, scratch: &Path, destination: &Path) -> Result<()> {
    let manifest = format!(
        "[package]\nname = \"empty\"\nedition = \"2024\"\n[lib]\npath = \"lib.rs\"\n[dependencies]\n{name} = \"={version}\"\n"
    );
    fs::write(scratch.join("Cargo.toml"), manifest)?;
    fs::write(scratch.join("lib.rs"), "")?;
    let mut cargo = crate::cargo();
    cargo
        .current_dir(scratch)
        .args(["metadata", "--format-version=1"]);
    let metadata: serde_json::Value = serde_json::from_str(&crate::output_of(&mut cargo)?)?;
    let mut packages = metadata["packages"].as_array().into_iter().flatten();
    let manifest = packages.find(|package| package["name"] == name);
    let source = manifest
        .and_then(|package| Path::new(package["manifest_path"].as_str()?).parent())
        .with_context(|| format!("Cargo did not download {name}"))?;
    crate::run(Command::new("cp").arg("-R").arg(source).arg(destination))
}

fn lift_numaflow(repository: &str, scratch: &Path, destination: &Path) -> Result<()> {
    let clone = &scratch.join("clone");
    let mut git = Command::new("git");
    git.args([
        "clone",
        "--quiet",
        "--depth=1",
        "--filter=blob:none",
        "--no-checkout",
        "--branch",
        NUMAFLOW_TAG,
        "--",
        repository,
    ]);
    crate::run(git.arg(clone))?;
    let folder = "rust/extns/numaflow-kafka";
    crate::run(Command::new("git").current_dir(clone).args([
        "checkout",
        NUMAFLOW_TAG,
        "--",
        folder,
    ]))?;
    fs::rename(clone.join(folder), destination)?;
    edit_manifest(destination, |manifest| manifest + NUMAFLOW_WORKSPACE)
}

fn edit_manifest(package: &Path, edit: impl FnOnce(String) -> String) -> Result<()> {
    let path = package.join("Cargo.toml");
    Ok(fs::write(&path, edit(fs::read_to_string(&path)?))?)
}
