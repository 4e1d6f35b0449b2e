//! One process that reads a topic. It is slow, crashes, freezes, and resumes from its checkpoints.

use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use kurier::{Error, Position, Reader};
use kurier_cluster::Time;
use kurier_consumer::internal::Read;

use super::logs::Logs;
use super::plan::ReaderPlan;
use super::progress::Progress;
use super::reached::{Exemption, ReaderError, Reading, ReadingTransactions};
use super::verdict::{Case, Verdict};
use crate::net::{Activity, ClientId, Event, Net, WakeFlag};

/// More than the buffer counts for a batch, or for a partition's position, beside the records.
const BUFFER_ENTRY_BYTES: usize = 300;

enum Ending {
    /// The application gave the reader up.
    Dropped,
    EndReached,
    Failed(Error),
}

pub struct Application {
    pub client: ClientId,
    pub progress: Progress,
    plan: ReaderPlan,
    reader: Option<Reader>,
    woken: Arc<WakeFlag>,
    has_unpacked_records: bool,
    /// The caller takes nothing from the reader until then.
    busy_until: Time,
    /// When the application next opens a reader or, if it has one, crashes or freezes.
    next_step_at: Time,
    /// Since when the application has had to catch up.
    catching_up_since: Option<Time>,
    /// When the last reader that reached its end was opened.
    read_to_end_from: Option<Time>,
}

/// What the process does.
impl Application {
    pub fn new(net: &mut Net) -> Self {
        let plan = ReaderPlan::new(&net.plan, &mut net.scheduler.random);
        let mut application = Self {
            client: net.add_stopped_client(),
            progress: Progress::new(plan.start, Time::ZERO),
            plan,
            reader: None,
            woken: WakeFlag::new(),
            has_unpacked_records: false,
            busy_until: Time::ZERO,
            next_step_at: Time::NEVER,
            catching_up_since: None,
            read_to_end_from: None,
        };
        tracing::trace!("{:?}: {:?}", application.client, application.plan);
        let opens_at = net.scheduler.within(net.plan.storm / 2);
        application.step_at(opens_at, net);
        application
    }

    pub fn describe(&self) -> String {
        format!(
            "the reader of {:?} that is {:?}",
            self.plan.topic, self.client
        )
    }

    fn step_at(&mut self, at: Time, net: &mut Net) {
        self.next_step_at = at;
        net.scheduler.add(at, Event::Call(self.client));
    }

    /// After the storm, an application with no reader waits until it must catch up.
    fn plan_next_step(&mut self, net: &mut Net) {
        self.next_step_at = Time::NEVER;
        let has_step = match self.reader {
            Some(_) => net.is_storming() && self.plan.is_unstable,
            None if net.is_storming() => true,
            None => self.catching_up_since.is_some() && !self.has_caught_up(net),
        };
        if has_step {
            let at = net.scheduler.within(net.plan.storm / 2);
            self.step_at(at, net);
        }
    }

    pub fn start_catching_up(&mut self, net: &mut Net) {
        self.catching_up_since = Some(net.scheduler.now);
        self.plan_next_step(net);
    }

    pub fn call(&mut self, logs: &Logs, net: &mut Net) -> Result<()> {
        if net.scheduler.now < self.next_step_at {
            return Ok(());
        }
        if self.reader.is_none() {
            self.open(net)?;
        } else if net.is_storming() && net.scheduler.random.bool() {
            tracing::trace!("FAULT {:?} crashes", self.client);
            net.scheduler.counts.note(Reading::Crashed);
            net.crash(self.client);
            self.stop(Ending::Dropped, logs, net)?;
        } else if net.is_storming() {
            let until = net.scheduler.later(1000..=3_000_000);
            tracing::trace!("FAULT {:?} freezes until {until:?}", self.client);
            net.scheduler.counts.note(Reading::Froze);
            net.freeze(self.client, until);
            self.pause_until(until, net);
        }
        self.plan_next_step(net);
        Ok(())
    }

    fn open(&mut self, net: &mut Net) -> Result<()> {
        self.check_closed(net)?;
        let checkpoints = self.progress.reopen(net.scheduler.now)?;
        let start = self.progress.start;
        tracing::trace!(
            "CALL {:?} opens at {start:?} and {checkpoints:?}",
            self.client
        );
        net.scheduler.counts.note(Reading::Opened);
        if !checkpoints.is_empty() {
            net.scheduler.counts.note(Reading::Resumed);
        }
        let config = self.plan.config.clone();
        let seed = net.scheduler.random.u64(..);
        let (reader, core) =
            Reader::build_parts(config, self.plan.topic, start, &checkpoints, seed);
        net.start(self.client, core);
        self.reader = Some(reader);
        self.woken = WakeFlag::new();
        self.busy_until = Time::ZERO;
        Ok(())
    }

    fn pause_until(&mut self, until: Time, net: &mut Net) {
        self.busy_until = self.busy_until.max(until);
        net.scheduler.add(until, Event::Call(self.client));
    }

    /// Reads until the reader has nothing more, or the caller pauses.
    pub fn poll(&mut self, logs: &Logs, net: &mut Net) -> Result<()> {
        while self.busy_until <= net.scheduler.now
            && let Some(reader) = &mut self.reader
            && self.woken.take()
        {
            let buffered = reader.buffered_bytes();
            let waker = Waker::from(self.woken.clone());
            let polled = reader.poll_read(&mut Context::from_waker(&waker));
            // Until the position after them is read, unpacked records count too.
            if !self.has_unpacked_records {
                self.check_buffer(buffered, logs, net)?;
            }
            self.has_unpacked_records = matches!(polled, Poll::Ready(Ok(Some(Read::Message(_)))));
            let ending = match polled {
                Poll::Pending => continue,
                Poll::Ready(Ok(Some(read))) => {
                    self.take(read, net)?;
                    waker.wake();
                    continue;
                }
                Poll::Ready(Ok(None)) => Ending::EndReached,
                Poll::Ready(Err(error)) => Ending::Failed(error),
            };
            self.stop(ending, logs, net)?;
            self.plan_next_step(net);
        }
        Ok(())
    }

    fn take(&mut self, read: Read, net: &mut Net) -> Result<()> {
        tracing::trace!("{:?} reads {read:?}", self.client);
        let scheduler = &mut net.scheduler;
        let now = scheduler.now;
        let stores = scheduler.one_in(self.plan.store_odds);
        match read {
            _ if net.plan.has_liars() => {}
            Read::Message(message) => {
                scheduler.counts.note(Reading::Record);
                self.progress.take_message(&message, now)?;
                // A `Processor` gives such checkpoints.
                if stores && net.healed_at.is_none() && scheduler.one_in(4) {
                    scheduler.counts.note(Reading::CheckpointWithinBatch);
                    let checkpoint = message.checkpoint_at(message.offset() + 1);
                    self.progress.take_checkpoint(checkpoint, true, now)?;
                }
            }
            Read::Position(checkpoint) => self.progress.take_checkpoint(checkpoint, stores, now)?,
        }
        if scheduler.one_in(self.plan.pause_odds) {
            let longest = if net.healed_at.is_none() {
                500_000
            } else {
                5000
            };
            let until = scheduler.later(100..=longest);
            self.pause_until(until, net);
        }
        Ok(())
    }

    /// Drops the reader for good.
    pub fn close(&mut self, logs: &Logs, net: &mut Net) -> Result<()> {
        self.next_step_at = Time::NEVER;
        net.thaw(self.client);
        if self.reader.is_none() {
            return Ok(());
        }
        self.stop(Ending::Dropped, logs, net)
    }
}

/// The checks.
impl Application {
    /// Drops the reader, and judges what it gave. If the checkpoints can no longer be used, the
    /// application discards them, as the error tells its user to.
    fn stop(&mut self, ending: Ending, logs: &Logs, net: &mut Net) -> Result<()> {
        self.reader = None;
        let now = net.scheduler.now;
        if net.plan.has_liars() {
            net.scheduler.counts.note(Exemption::BrokersLied);
            net.crash(self.client);
            return Ok(());
        }
        let case = Case {
            plan: &self.plan,
            progress: &self.progress,
            logs,
            release: net.plan.release,
            now,
            has_ended: matches!(ending, Ending::EndReached),
        };
        let mut starts_afresh = false;
        if let Verdict::Exempt(exemption) = case.judge(&mut net.scheduler.counts)? {
            net.scheduler.counts.note(exemption);
            starts_afresh = true;
        }
        match ending {
            Ending::Dropped => {}
            Ending::EndReached => {
                ensure!(
                    self.plan.config.stop_at_end,
                    "a reader with no end has ended"
                );
                net.scheduler.counts.note(Reading::EndReached);
                self.read_to_end_from = Some(self.progress.opened_at);
            }
            Ending::Failed(error) => {
                tracing::trace!("{:?} fails: {error}", self.client);
                let failed_at = net.activity(self.client).finished_at.unwrap_or(now);
                if case.timed_out_behind_transaction(&error, failed_at) {
                    net.scheduler
                        .counts
                        .note(ReadingTransactions::TimedOutBehindTransaction);
                } else if let Some(cause) = case.justify(&error, failed_at, net) {
                    use ReaderError::*;
                    net.scheduler.counts.note(cause);
                    starts_afresh |= !matches!(cause, Refused | UnreachableAtStart | TimedOut);
                } else {
                    bail!("no fault justifies its error: {error} ({:?})", error.kind());
                }
            }
        }
        if starts_afresh {
            let start = match self.progress.start {
                Position::Offset(_) => Position::Beginning,
                start => start,
            };
            self.progress = Progress::new(start, now);
        }
        Ok(())
    }

    /// The room that a Fetch reserves may be filled twice over, since the buffer counts more for a
    /// batch than the wire does. Beyond that, a response's first batch comes whole.
    fn check_buffer(&self, buffered: usize, logs: &Logs, net: &mut Net) -> Result<()> {
        let memory = self.plan.config.fetched_memory();
        if buffered <= memory || net.plan.has_liars() {
            return Ok(());
        }
        net.scheduler.counts.note(Reading::BufferFilled);
        let topics = logs.named(self.plan.topic);
        let partitions = topics
            .map(|topic| topic.partitions.len())
            .max()
            .unwrap_or(0);
        let per_response = logs.largest_batch + BUFFER_ENTRY_BYTES;
        let limit = 2 * memory
            + usize::from(net.plan.brokers) * per_response
            + partitions * BUFFER_ENTRY_BYTES;
        ensure!(
            buffered <= limit,
            "it holds {buffered} bytes, under a limit of {memory}"
        );
        Ok(())
    }

    /// Whether the last checkpoints leave no lag.
    pub fn has_caught_up(&self, net: &Net) -> bool {
        if self.plan.config.stop_at_end {
            return self.reader.is_none() && self.read_to_end_from >= self.catching_up_since;
        }
        let Some(topic) = net.brokers.model.topics.get(self.plan.topic) else {
            return false;
        };
        for (index, partition) in (0..).zip(&topic.partitions) {
            let end = partition.log.end_offset();
            let has_no_lag = match self.progress.partitions.get(&index) {
                Some(read) => read.checkpoint_offset == Some(end),
                None => {
                    partition.log.start_offset() == end
                        || self.progress.start == Position::Offset(end)
                }
            };
            if !has_no_lag {
                return false;
            }
        }
        self.reader.is_some()
    }

    /// With nothing to read, each leader holds one Fetch after another, and little else happens.
    pub fn check_idle(&self, before: &Activity, time: Duration, net: &Net) -> Result<()> {
        let after = net.activity(self.client);
        let requests = after.requests - before.requests;
        let runs = after.runs - before.runs;
        let fetches = time.div_duration_f64(self.plan.config.fetch_max_wait) as u64;
        // A reader of an empty topic counts as caught up at once. It may still be looking up its
        // offsets, and retrying with backoff until a metadata request of the storm has timed out.
        let limit = u64::from(net.plan.brokers) * (fetches + 12) + 60;
        ensure!(
            requests <= limit && runs <= 8 * limit,
            "idle, {} sent {requests} requests and ran {runs} times",
            self.describe()
        );
        Ok(())
    }

    pub fn check_closed(&self, net: &Net) -> Result<()> {
        ensure!(!net.is_running(self.client), "a core outlives its reader");
        let sockets = net.connections.open_sockets(self.client);
        ensure!(sockets.is_empty(), "a connection outlives its reader");
        Ok(())
    }
}
