//! The keys that the `hashed` runs send.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use kurier::{Position, Reader};

use crate::connection::Connection;
use crate::lines;
use crate::records::FileForm;

/// Reading stops at this many keys, and a run goes round them as often as it needs to.
const MOST_KEYS: usize = 1_000_000;
const MOST_BYTES: usize = 256 << 20;

#[derive(clap::Args)]
#[command(next_help_heading = "Keys")]
#[command(group = clap::ArgGroup::new("key_source").args(["keys", "keys_topic"]))]
pub struct KeySource {
    /// Send the keys of this file, which is read as `keys skew` reads it
    #[arg(long, value_name = "FILE")]
    keys: Option<PathBuf>,
    /// Send the keys of this topic's latest records. The runs use topics of their own
    #[arg(long, value_name = "TOPIC", conflicts_with = "form")]
    keys_topic: Option<String>,
    #[command(flatten)]
    form: FileForm,
}

/// The keys of some records, in order. A record with no key stays one.
#[derive(Default)]
pub struct Keys {
    keys: Vec<Option<Box<[u8]>>>,
    bytes: usize,
}

impl KeySource {
    pub fn is_given(&self) -> bool {
        self.keys.is_some() || self.keys_topic.is_some()
    }

    pub fn read(&self, connection: &Connection) -> Result<Keys> {
        let mut keys = Keys::default();
        if let Some(topic) = &self.keys_topic {
            keys.read_topic(topic, connection)?;
        } else if let Some(path) = &self.keys {
            self.form.check_suits(Some(path))?;
            let read = self.form.read(lines::open(Some(path))?, None, |record| {
                keys.push(record.key);
                // Only an error ends the reading early.
                ensure!(!keys.is_full());
                Ok(())
            });
            if !keys.is_full() {
                read?.iter().for_each(|note| tracing::warn!("{note}"));
            }
        } else {
            let has_form = self.form.is_structured() || self.form.key_delimiter.is_some();
            ensure!(
                !has_form,
                crate::WrongCall("name the file of keys with --keys".into())
            );
            (0..MOST_KEYS as u64).for_each(|number| keys.push(Some(&number.to_be_bytes())));
        }
        ensure!(
            keys.keys.iter().any(Option::is_some),
            "there are no keys to send"
        );
        Ok(keys)
    }
}

impl Keys {
    /// The key of the record with this number.
    pub fn get(&self, number: u64) -> Option<&[u8]> {
        self.keys[(number % self.keys.len() as u64) as usize].as_deref()
    }

    fn push(&mut self, key: Option<&[u8]>) {
        self.bytes += key.map_or(0, <[u8]>::len);
        self.keys.push(key.map(Box::from));
    }

    fn is_full(&self) -> bool {
        self.keys.len() >= MOST_KEYS || self.bytes >= MOST_BYTES
    }

    fn read_topic(&mut self, topic: &str, connection: &Connection) -> Result<()> {
        // Every partition is read from the same share of its length, so that a busy one gives more keys.
        let client = connection.client()?;
        let mut logs = Vec::new();
        for (id, log) in client.topic_offsets(topic).wait()? {
            logs.push((id.partition, log?));
        }
        let total: i64 = logs.iter().map(|(_, log)| log.end - log.start).sum();
        let share = (MOST_KEYS as f64 / total.max(1) as f64).min(1.0);
        let mut reader = Reader::builder(&client, topic).stop_at_end(true);
        for (partition, log) in logs {
            let wanted = ((log.end - log.start) as f64 * share).ceil() as u64;
            reader = reader.partition(partition, Position::BeforeEnd(wanted));
        }
        let mut reader = reader.open();
        while !self.is_full()
            && let Some(message) = reader.recv_blocking()?
        {
            self.push(message.key());
        }
        // The partitions come in long runs, which no writer would send.
        fastrand::Rng::with_seed(1).shuffle(&mut self.keys);
        Ok(())
    }
}
