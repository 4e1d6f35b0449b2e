//! A Java server that lives in a folder of its own, with its process id and its log.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};

pub struct Server {
    pub folder: PathBuf,
}

impl Server {
    pub fn config(&self) -> PathBuf {
        self.folder.join("server.properties")
    }

    pub fn java(&self, classpath: &Path) -> Result<Command> {
        let log = File::options()
            .create(true)
            .append(true)
            .open(self.folder.join("log"))?;
        let mut java = Command::new("java");
        java.args(["-Xmx768m", "-Dorg.slf4j.simpleLogger.showDateTime=true"])
            .args(["-Dzookeeper.admin.enableServer=false", "-cp"])
            .arg(classpath)
            .stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(log);
        Ok(java)
    }

    pub fn start(&self, classpath: &Path, options: &[String], class: &str) -> Result<()> {
        let started = self
            .java(classpath)?
            .args(options)
            .arg(class)
            .arg(self.config())
            .spawn();
        let mut child = started.context("cannot run java; is Java 17 or later installed?")?;
        fs::write(self.folder.join("pid"), child.id().to_string())?;
        thread::spawn(move || child.wait());
        Ok(())
    }

    /// A process id is reused in time, so it counts only while it still names this folder.
    pub fn pid(&self) -> Result<Option<Pid>> {
        let Ok(id) = fs::read_to_string(self.folder.join("pid")) else {
            return Ok(None);
        };
        let listing = Command::new("ps")
            .args(["-ww", "-o", "args=", "-p", &id])
            .output();
        let arguments =
            String::from_utf8_lossy(&listing.context("cannot run ps")?.stdout).into_owned();
        if !arguments.contains(&*self.config().to_string_lossy()) {
            return Ok(None);
        }
        Ok(Pid::from_raw(id.parse()?))
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        if let Some(pid) = self.pid()? {
            kill_process(pid, signal)?;
        }
        Ok(())
    }

    /// Sends the signal, and waits for the process to end.
    pub fn end(&self, signal: Signal) -> Result<()> {
        self.signal(signal)?;
        let started = Instant::now();
        while self.pid()?.is_some() {
            ensure!(
                started.elapsed() < Duration::from_secs(60),
                "{:?} did not end",
                self.folder
            );
            thread::sleep(Duration::from_millis(50));
        }
        Ok(())
    }

    pub fn end_of_log(&self) -> String {
        let log = fs::read_to_string(self.folder.join("log")).unwrap_or_default();
        let lines: Vec<_> = log.lines().collect();
        lines[lines.len().saturating_sub(15)..].join("\n")
    }
}
