//! An input that ends early when the run is stopped, and takes no byte from its source after that.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek};
use std::path::Path;

use anyhow::Result;

use super::stop::{Reason, Stop};
use crate::lines;

pub enum Source {
    /// A regular file, a pipe or a terminal. It has no buffer, which could hide bytes from `poll`.
    File(File),
    /// Standard input on a system without `poll`. A stop takes effect when its read returns.
    Blocking(io::Stdin),
}

impl Source {
    pub fn open(path: Option<&Path>) -> Result<Self> {
        if let Some(file) = lines::open_file(path)? {
            return Ok(Self::File(file));
        }
        #[cfg(unix)]
        if let Ok(descriptor) = std::os::fd::AsFd::as_fd(&io::stdin()).try_clone_to_owned() {
            return Ok(Self::File(descriptor.into()));
        }
        Ok(Self::Blocking(io::stdin()))
    }

    pub fn is_regular_file(&self) -> bool {
        self.regular_file_len().is_some()
    }

    fn regular_file_len(&self) -> Option<u64> {
        let Self::File(file) = self else {
            return None;
        };
        let metadata = file.metadata().ok()?;
        metadata.is_file().then_some(metadata.len())
    }

    /// Whether this is a regular file of which every byte has been read.
    fn is_exhausted(&mut self) -> bool {
        let len = self.regular_file_len();
        match (self, len) {
            (Self::File(file), Some(len)) => file.stream_position().is_ok_and(|at| at == len),
            _ => false,
        }
    }

    /// Waits a short while for bytes or for the end. Returns whether a read can go ahead.
    fn is_readable(&self) -> bool {
        #[cfg(unix)]
        if let Self::File(file) = self {
            use rustix::event::{PollFd, PollFlags, Timespec, poll};

            let timeout = Timespec {
                tv_sec: 0,
                tv_nsec: 100_000_000,
            };
            let polled = poll(&mut [PollFd::new(file, PollFlags::IN)], Some(&timeout));
            return !matches!(polled, Ok(0) | Err(rustix::io::Errno::INTR));
        }
        true
    }

    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self {
            Self::File(file) => file.read(buffer),
            Self::Blocking(stdin) => stdin.read(buffer),
        }
    }
}

/// To its reader, a stop or a failed read looks like the end of the input, so that the bytes
/// already read are still split into lines. [`Stop::reason`] tells the two apart.
pub struct Input<'a> {
    source: Source,
    stop: &'a Stop,
}

impl<'a> Input<'a> {
    pub fn new(source: Source, stop: &'a Stop) -> Self {
        Self { source, stop }
    }
}

impl Read for Input<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            // A signal cuts nothing from a file that has been read to its end.
            if !self.source.is_exhausted() {
                self.stop.check();
            }
            if self.stop.reason().is_some() {
                return Ok(0);
            }
            if !self.source.is_readable() {
                continue;
            }
            match self.source.read(buffer) {
                Ok(len) => return Ok(len),
                Err(error) => {
                    if !matches!(error.kind(), ErrorKind::Interrupted | ErrorKind::WouldBlock) {
                        self.stop
                            .set(Reason::BadInput(format!("cannot read the input: {error}")));
                    }
                }
            }
        }
    }
}
