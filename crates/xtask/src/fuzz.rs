//! `cargo xtask fuzz`

use std::process::Command;

use anyhow::Result;

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(default_values = ["batches", "frames", "old_formats", "responses"])]
    targets: Vec<String>,
    /// How long each target runs
    #[arg(long, default_value_t = 600)]
    seconds: u32,
}

pub fn run(arguments: Arguments) -> Result<()> {
    let Arguments { targets, seconds } = arguments;
    let samples = ["test", "--package=kurier-tests", "--test=bad_bytes"];
    crate::run(
        crate::cargo()
            .args(samples)
            .env("KURIER_CORPUS", crate::root().join("fuzz/corpus")),
    )?;
    for target in &targets {
        // This is rustup's `cargo`, which can pick the nightly toolchain.
        let mut fuzz = Command::new("cargo");
        fuzz.current_dir(crate::root()).args([
            "+nightly",
            "fuzz",
            "run",
            "--debug-assertions",
            "--release",
            target,
        ]);
        fuzz.args([
            "--",
            "-malloc_limit_mb=32",
            "-timeout=5",
            &format!("-max_total_time={seconds}"),
        ]);
        crate::run(&mut fuzz)?;
    }
    Ok(())
}
