//! Turning a line into a record.

use std::ffi::OsString;

use kurier::{Header, Record};
use memchr::memmem;

use crate::values::{self, Delimiter};

/// How a line becomes a record.
#[derive(clap::Args)]
pub struct Shape {
    /// Split each line into key and value at the first DELIM (a line without one has no key); takes \t and \xNN
    #[arg(short = 'K', long, value_name = "DELIM", value_parser = values::delimiter, allow_hyphen_values = true)]
    key_delimiter: Option<Delimiter>,
    /// The key of each record that does not bring its own
    #[arg(short = 'k', long, allow_hyphen_values = true)]
    key: Option<OsString>,
    /// A header for each record; NAME alone has a null value; may be repeated
    #[arg(short = 'H', long = "header", value_name = "NAME=VALUE")]
    headers: Vec<String>,
    /// Send to this partition, whatever the key; -1 is any
    #[arg(short = 'p', long, value_name = "N", allow_negative_numbers = true, value_parser = clap::value_parser!(i32).range(-1..))]
    partition: Option<i32>,
    /// Send an empty key or value as null
    #[arg(short = 'Z', long)]
    null_if_empty: bool,
}

impl Shape {
    pub fn headers(&self) -> Vec<Header<'_>> {
        self.headers
            .iter()
            .map(|text| match text.split_once('=') {
                Some((name, value)) => Header::new(name, value),
                None => Header::null(text),
            })
            .collect()
    }

    /// Whether lines are to bring their own keys, with no key to fall back on.
    pub fn expects_keys(&self) -> bool {
        self.key_delimiter.is_some() && self.key.is_none()
    }

    /// Splits off the line's own key, if it has one.
    pub fn split<'a>(&self, line: &'a [u8]) -> (Option<&'a [u8]>, &'a [u8]) {
        if let Some(Delimiter(delimiter)) = &self.key_delimiter
            && let Some(at) = memmem::find(line, delimiter)
        {
            return (Some(&line[..at]), &line[at + delimiter.len()..]);
        }
        (None, line)
    }

    pub fn record<'a>(&'a self, own_key: Option<&'a [u8]>, value: &'a [u8]) -> Record<'a> {
        let key = own_key.or(self.key.as_ref().map(|key| key.as_encoded_bytes()));
        let is_kept = |bytes: &&[u8]| !(self.null_if_empty && bytes.is_empty());
        // -1 stands for any partition.
        let partition = self
            .partition
            .and_then(|partition| u32::try_from(partition).ok());
        Record::from_parts(key.filter(is_kept), Some(value).filter(is_kept)).partition(partition)
    }
}
