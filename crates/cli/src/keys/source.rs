//! Where keys come from: a file, a topic, or the part of a topic that a group has yet to finish.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use kurier::{Position, Reader, ReaderBuilder};

use crate::WrongCall;
use crate::connection::Connection;
use crate::encoding::Encoding;
use crate::output::{Progress, counted};
use crate::records::FileForm;
use crate::{lines, values};

#[derive(clap::Args)]
#[command(next_help_heading = "Keys")]
#[command(group = clap::ArgGroup::new("place").args(["path", "file", "topic"]))]
pub struct Source {
    /// A file with one key on each line, unless a flag says otherwise [default: standard input]
    #[arg(value_name = "FILE")]
    path: Option<PathBuf>,
    /// The same, as `produce` takes it
    #[arg(short = 'l', long, value_name = "FILE")]
    file: Option<PathBuf>,
    #[command(flatten)]
    form: FileForm,
    /// Read this topic's keys, up to its present end
    #[arg(short = 't', long, conflicts_with = "form")]
    topic: Option<String>,
    /// Where to start in the topic, as in `consume` [default: beginning]
    #[arg(short = 'o', long, requires = "topic", value_parser = values::position, allow_negative_numbers = true)]
    offset: Option<Position>,
    /// Read only the records that this group has yet to finish. It commits nothing
    #[arg(short = 'G', long, requires = "topic", conflicts_with = "offset")]
    pub group: Option<String>,
    #[command(flatten)]
    connection: Connection,
}

/// Takes one record's key, and the partition that holds it if it came from a topic.
pub type Sink<'a> = dyn FnMut(Option<&[u8]>, Option<u32>) + 'a;

impl Source {
    pub fn encoding(&self) -> Encoding {
        self.form.encoding()
    }

    fn path(&self) -> Option<&Path> {
        self.path.as_deref().or(self.file.as_deref())
    }

    /// Whether a file, a topic or a file's form was named.
    pub fn is_named(&self) -> bool {
        self.path().is_some()
            || self.topic.is_some()
            || self.form.is_structured()
            || self.form.key_delimiter.is_some()
    }

    /// Whether someone is typing the keys at a terminal.
    fn is_typed(&self) -> bool {
        self.path().is_none() && self.topic.is_none() && io::stdin().is_terminal()
    }

    /// The topic's partition count, if the source is a topic.
    pub fn partitions(&self) -> Result<Option<u32>> {
        let Some(topic) = &self.topic else {
            if self.connection.is_given()? {
                bail!(WrongCall("name the topic to read with -t".into()));
            }
            return Ok(None);
        };
        self.connection.partition_count(topic).map(Some)
    }

    /// Gives every key to `sink`, and returns what the user should know of how they were read.
    pub fn read(&self, sink: &mut Sink<'_>) -> Result<Vec<String>> {
        let mut progress = Progress::new(!self.is_typed());
        let mut records = 0;
        let mut sink = |key: Option<&[u8]>, partition| {
            sink(key, partition);
            records += 1;
            if records % 65_536 == 0 {
                progress.show(|| format!("{} read", counted(records, "record")));
            }
        };
        let Some(topic) = &self.topic else {
            self.form.check_suits(self.path())?;
            return self.form.read(lines::open(self.path())?, None, |record| {
                sink(record.key, None);
                Ok(())
            });
        };
        let mut reader = self.reader(topic)?.stop_at_end(true).open();
        while let Some(message) = reader.recv_blocking()? {
            sink(message.key(), Some(message.partition()));
        }
        Ok(Vec::new())
    }

    fn reader(&self, topic: &str) -> Result<ReaderBuilder> {
        let client = self.connection.client()?;
        let mut reader = Reader::builder(&client, topic);
        let Some(group) = &self.group else {
            return Ok(reader.start(self.offset.unwrap_or(Position::Beginning)));
        };
        let lags = client.group_lag_in(group, topic).wait()?;
        ensure!(
            !lags.is_empty(),
            "group {group:?} does not read topic {topic:?}"
        );
        for (id, lag) in lags {
            let start = lag?
                .stored_offset()
                .map_or(Position::Beginning, Position::Nearest);
            reader = reader.partition(id.partition, start);
        }
        Ok(reader)
    }
}
