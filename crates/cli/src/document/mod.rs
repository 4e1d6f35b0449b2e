//! A report that is written once, and shown on a terminal or as a page.

mod chart;
mod page;
mod plot;

use std::ffi::OsStr;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Serialize;

use crate::output;
pub use chart::{Bar, Bars, Mark};
pub use plot::{Series, columns, lines};

/// Where a report goes.
#[derive(clap::Args)]
#[command(next_help_heading = "Output")]
pub struct Destination {
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    /// Also write a self-contained page with charts
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
}

impl Destination {
    /// Refuses to replace a file that is not a page, since a slip of the hand could name the input.
    pub fn check(&self) -> Result<()> {
        let Some(path) = &self.html else {
            return Ok(());
        };
        let is_page = |extension: &OsStr| {
            ["html", "htm"]
                .iter()
                .any(|e| extension.eq_ignore_ascii_case(e))
        };
        let may_replace = !path.is_file() || path.extension().is_some_and(is_page);
        ensure!(
            may_replace,
            "{path:?} exists and is not a page; name a new file"
        );
        Ok(())
    }

    /// Prints the document, or `result` as JSON, and writes the page even if the printing fails.
    pub fn deliver(&self, document: &Document, result: &impl Serialize) -> Result<()> {
        let out = &mut io::stdout().lock();
        let printed = if self.json {
            output::json_line(out, result)
        } else {
            document.write_text(out)
        };
        if let Some(path) = &self.html {
            self.check()?;
            std::fs::write(path, page::render(document))
                .with_context(|| format!("cannot write {path:?}"))?;
        }
        Ok(printed?)
    }
}

/// A report. Apart from the figures, its strings are plain text, which the page escapes.
pub struct Document {
    title: String,
    blocks: Vec<Block>,
}

enum Block {
    Heading(String),
    Text(String),
    Code(String),
    Table {
        headings: Vec<&'static str>,
        text_columns: usize,
        rows: Vec<Vec<String>>,
    },
    Bars(Bars),
    /// A chart that a terminal does not show.
    Figure {
        name: String,
        svg: String,
    },
}

impl Document {
    pub fn new(title: impl Into<String>) -> Self {
        Self {
            title: title.into(),
            blocks: Vec::new(),
        }
    }

    pub fn heading(&mut self, text: impl Into<String>) {
        self.blocks.push(Block::Heading(text.into()));
    }

    pub fn text(&mut self, text: impl Into<String>) {
        self.blocks.push(Block::Text(text.into()));
    }

    pub fn code(&mut self, text: impl Into<String>) {
        self.blocks.push(Block::Code(text.into()));
    }

    /// The first `text_columns` are set left, the rest right.
    pub fn table(
        &mut self,
        headings: &[&'static str],
        text_columns: usize,
        rows: impl IntoIterator<Item = Vec<String>>,
    ) {
        self.blocks.push(Block::Table {
            headings: headings.to_vec(),
            text_columns,
            rows: rows.into_iter().collect(),
        });
    }

    pub fn bars(&mut self, bars: Bars) {
        self.blocks.push(Block::Bars(bars));
    }

    pub fn figure(&mut self, name: String, svg: String) {
        self.blocks.push(Block::Figure { name, svg });
    }

    /// Writes each figure to a file of its own.
    pub fn save_figures(&self, folder: &Path) -> Result<()> {
        let failure = || format!("cannot write charts to {folder:?}");
        std::fs::create_dir_all(folder).with_context(failure)?;
        for block in &self.blocks {
            if let Block::Figure { name, svg } = block {
                std::fs::write(folder.join(format!("{name}.svg")), svg).with_context(failure)?;
            }
        }
        Ok(())
    }

    fn write_text(&self, out: &mut impl Write) -> io::Result<()> {
        writeln!(out, "{}", self.title)?;
        for block in &self.blocks {
            match block {
                Block::Heading(text) => writeln!(out, "\n{}", text.to_uppercase())?,
                Block::Text(text) => writeln!(out, "{text}")?,
                Block::Code(text) => {
                    for line in text.lines() {
                        writeln!(out, "    {line}")?;
                    }
                }
                Block::Table {
                    headings,
                    text_columns,
                    rows,
                } => {
                    output::table(out, headings, *text_columns, rows.iter().cloned())?;
                }
                Block::Bars(bars) => bars.write_text(out)?,
                Block::Figure { .. } => {}
            }
        }
        Ok(())
    }
}
