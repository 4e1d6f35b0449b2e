//! `cargo xtask shims`: one program depends on every version of rdkafka, and patches them all.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

const VERSIONS: [&str; 4] = ["0.37", "0.38", "0.39", "0.40"];

/// It sends with the oldest and the newest version, and reads with those between.
const PROGRAM: &str = include_str!("../../../shims/program.rs");

pub fn run() -> Result<()> {
    let folder = tempfile::tempdir()?;
    fs::create_dir(folder.path().join("src"))?;
    fs::write(folder.path().join("src/main.rs"), PROGRAM)?;

    write_manifest(folder.path(), by_path)?;
    check_has_no_librdkafka(folder.path())?;
    let mut cargo = crate::cargo();
    cargo.current_dir(&folder).arg("run");
    // `drop-in` has built most of the same crates there.
    let target = crate::root().join("differential/target");
    crate::run(cargo.arg("--target-dir").arg(target))?;

    // The code is what has just run, so it is enough that the patches apply.
    let repository = tempfile::tempdir()?;
    commit_working_tree(repository.path())?;
    let url = format!("file://{}", repository.path().display());
    write_manifest(folder.path(), |version| {
        format!("git = {url:?}, version = \"{version}\"")
    })?;
    check_has_no_librdkafka(folder.path())
}

/// Makes a new repository of the files as they stand, since the checkout may be shallow or have changes.
fn commit_working_tree(repository: &Path) -> Result<()> {
    crate::run(
        Command::new("git")
            .args(["init", "--quiet", "--bare"])
            .arg(repository),
    )?;
    for arguments in [
        "add --all",
        "-c user.name=xtask -c user.email=xtask@invalid commit --quiet --no-gpg-sign --message=Shims",
    ] {
        let mut git = Command::new("git");
        git.current_dir(crate::root())
            .env("GIT_DIR", repository)
            .env("GIT_WORK_TREE", crate::root());
        crate::run(git.args(arguments.split(' ')))?;
    }
    Ok(())
}

/// The keys of a dependency on the shim for this version of rdkafka.
pub fn by_path(version: &str) -> String {
    format!("path = {:?}", crate::root().join("shims").join(version))
}

/// Cargo only warns of a patch that it does not use, so the graph must be looked at.
pub fn check_has_no_librdkafka(package: &Path) -> Result<()> {
    let mut cargo = crate::cargo();
    cargo
        .current_dir(package)
        .args(["tree", "--all-features", "--prefix=none"]);
    let tree = crate::output_of(&mut cargo)?;
    let has = |name| {
        tree.lines()
            .any(|line| line.split(' ').next() == Some(name))
    };
    ensure!(
        has("kurier-rdkafka") && !has("rdkafka-sys"),
        "{} still builds librdkafka",
        package.display()
    );
    Ok(())
}

fn write_manifest(folder: &Path, source: impl Fn(&str) -> String) -> Result<()> {
    let mut dependencies = String::new();
    let mut patches = String::new();
    for version in VERSIONS {
        let name = format!("rdkafka_{}", version.replace('.', "_"));
        dependencies += &format!(
            "{name} = {{ package = \"rdkafka\", version = \"{version}\", features = [\"cmake-build\", \"ssl\"] }}\n"
        );
        patches += &format!(
            "{name} = {{ package = \"rdkafka\", {} }}\n",
            source(version)
        );
    }
    let manifest = format!(
        "[package]\nname = \"patched\"\nedition = \"2024\"\n\
         [dependencies]\ntokio = {{ version = \"1\", features = [\"macros\", \"rt\", \"time\"] }}\n{dependencies}\
         [patch.crates-io]\n{patches}\
         [profile.dev]\ndebug = false\n"
    );
    fs::write(folder.join("Cargo.toml"), manifest)?;
    // This lock file has the real rdkafka in it, as a user's has.
    fs::copy(
        crate::root().join("differential/Cargo.lock"),
        folder.join("Cargo.lock"),
    )?;
    Ok(())
}
