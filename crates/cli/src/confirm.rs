//! Asking before something is deleted.

use std::io::{self, BufRead, Read, Write};

use anyhow::{Result, bail};
use kurier_keys::Shown;

use crate::WrongCall;

/// An answer is a word, and standard input may be anything.
const LONGEST_ANSWER: u64 = 100;

#[derive(clap::Args)]
pub struct Confirmation {
    /// Delete without asking
    #[arg(short = 'y', long)]
    yes: bool,
}

impl Confirmation {
    pub fn is_needed(&self) -> bool {
        !self.yes
    }

    /// Fails unless the user agrees.
    pub fn ask(&self, question: &str) -> Result<()> {
        if self.yes {
            return Ok(());
        }
        write!(io::stderr(), "{} [y/N] ", Shown(question.as_bytes()))?;
        let mut answer = Vec::new();
        io::stdin()
            .lock()
            .take(LONGEST_ANSWER)
            .read_until(b'\n', &mut answer)?;
        match &answer.trim_ascii().to_ascii_lowercase()[..] {
            b"y" | b"yes" => Ok(()),
            _ if answer.is_empty() => {
                writeln!(io::stderr())?;
                bail!(WrongCall(
                    "nothing was deleted, as no answer came; add --yes".into()
                ))
            }
            _ => bail!("nothing was deleted"),
        }
    }
}
