//! Printing the lines of `--report`.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Seek, Stdout, Write};

use anyhow::{Context, Result};

use super::outcome::{LineOutcome, Uncommitted};
use crate::output::json_line;

pub enum Report {
    Unwanted,
    Printing(BufWriter<Stdout>),
    /// No outcome is final before its transaction ends. Until then the lines wait in a temporary
    /// file, so that memory stays bounded.
    Held(BufWriter<File>),
    Failed(io::Error),
}

impl Report {
    pub fn new(wanted: bool, transactional: bool) -> Result<Self> {
        if !wanted {
            return Ok(Self::Unwanted);
        }
        if !transactional {
            return Ok(Self::Printing(BufWriter::new(io::stdout())));
        }
        let file = tempfile::tempfile().context(
            "cannot make a temporary file to hold the report until the commit; set TMPDIR",
        )?;
        Ok(Self::Held(BufWriter::new(file)))
    }

    pub fn add(&mut self, outcome: &LineOutcome) {
        let written = match self {
            Self::Printing(stdout) => json_line(stdout, outcome),
            Self::Held(file) => json_line(file, outcome),
            Self::Unwanted | Self::Failed(_) => return,
        };
        if let Err(error) = written {
            *self = Self::Failed(error);
        }
    }

    pub fn flush(&mut self) {
        let flushed = match self {
            Self::Printing(stdout) => stdout.flush(),
            Self::Held(file) => file.flush(),
            Self::Unwanted | Self::Failed(_) => return,
        };
        if let Err(error) = flushed {
            *self = Self::Failed(error);
        }
    }

    pub fn has_failed(&self) -> bool {
        matches!(self, Self::Failed(_))
    }

    /// Prints the lines that were held back. Fails if any line of the report is missing.
    pub fn finish(self, uncommitted: Option<&Uncommitted>) -> io::Result<()> {
        match self {
            Self::Unwanted => Ok(()),
            Self::Printing(mut stdout) => stdout.flush(),
            Self::Held(file) => print_held(file.into_inner()?, uncommitted),
            Self::Failed(error) => Err(error),
        }
    }
}

fn print_held(mut file: File, uncommitted: Option<&Uncommitted>) -> io::Result<()> {
    file.rewind()?;
    let mut stdout = BufWriter::new(io::stdout());
    for line in BufReader::new(file).lines() {
        let line = line?;
        if let Some(uncommitted) = uncommitted {
            let mut outcome: LineOutcome = serde_json::from_str(&line)?;
            outcome.withdraw(uncommitted);
            json_line(&mut stdout, &outcome)?;
        } else {
            writeln!(stdout, "{line}")?;
        }
    }
    stdout.flush()
}
