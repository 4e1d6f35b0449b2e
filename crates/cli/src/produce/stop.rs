//! Deciding that the reading must stop before the input's end.

use std::fmt;
use std::sync::OnceLock;
use std::thread;
use std::time::Duration;

use crate::interrupt::Interrupt;

/// The processes of a pipeline are signalled one after another, so a pipe can end a moment before
/// this process gets its own signal.
const LATE_SIGNAL: Duration = Duration::from_millis(250);

pub enum Reason {
    Interrupted,
    ReportFailed,
    /// This line failed, and `stop.on.failure` or a transaction forbids a gap.
    Failed {
        line: u64,
    },
    /// The input could not be read, for this cause.
    BadInput(String),
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Interrupted => f.write_str("interrupted"),
            Self::ReportFailed => f.write_str("cannot write the report"),
            Self::Failed { line } => write!(f, "stopped at line {line}"),
            Self::BadInput(cause) => f.write_str(cause),
        }
    }
}

/// Holds the first reason to stop. The input, the feed and the tally share it.
pub struct Stop {
    reason: OnceLock<Reason>,
    interrupt: Interrupt,
    has_report: bool,
    /// The end of a regular file is its own, and that of a pipe may be a signal's doing.
    input_is_regular_file: bool,
}

impl Stop {
    pub fn new(interrupt: Interrupt, has_report: bool, input_is_regular_file: bool) -> Self {
        Self {
            reason: OnceLock::new(),
            interrupt,
            has_report,
            input_is_regular_file,
        }
    }

    pub fn reason(&self) -> Option<&Reason> {
        self.reason.get()
    }

    pub fn set(&self, reason: Reason) {
        let _ = self.reason.set(reason);
    }

    /// Looks for a signal, and for a report whose reader has gone.
    pub fn check(&self) {
        if self.interrupt.has_arrived() {
            self.set(Reason::Interrupted);
        } else if self.has_report && standard_output_is_closed() {
            self.set(Reason::ReportFailed);
        }
    }

    /// Call this after the input's end, before a step that would do harm if a signal caused that
    /// end: sending a last line that has no delimiter, or committing.
    pub fn wait_for_late_signal(&self) {
        if !self.input_is_regular_file && self.reason().is_none() {
            thread::sleep(LATE_SIGNAL);
            self.check_stream_was_not_cut();
        }
    }

    /// A pipe that ends around the time of a signal cannot be taken for whole.
    pub fn check_stream_was_not_cut(&self) {
        if !self.input_is_regular_file && self.interrupt.has_arrived() {
            self.set(Reason::Interrupted);
        }
    }
}

/// A write would tell too, but a transaction's report is written only after the commit.
#[cfg(unix)]
fn standard_output_is_closed() -> bool {
    use rustix::event::{PollFd, PollFlags, Timespec, poll};

    let stdout = std::io::stdout();
    let mut watched = [PollFd::new(&stdout, PollFlags::OUT)];
    let polled = poll(&mut watched, Some(&Timespec::default()));
    polled.is_ok()
        && watched[0]
            .revents()
            .intersects(PollFlags::ERR | PollFlags::HUP)
}

#[cfg(not(unix))]
fn standard_output_is_closed() -> bool {
    false
}
