//! One run of the core: callers' mail, timers, and the steps of a close.

use std::fmt;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use kurier_cluster::machine::{Action, ClientCore, ConnectionId, Input, Job};
use kurier_cluster::{Error, ErrorKind, Time};

use super::RecoveryPath;
use super::partition_queue::InFlight;
use super::sender::Sender;
use crate::accumulator::{Command, Mail, RecordAccumulator};

/// How often idle topics and pooled buffers are looked for.
const SWEEP_INTERVAL: Duration = Duration::from_secs(2);
/// After a close has timed out, callbacks get this long to hear of the records that it failed.
const CALLBACK_GRACE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
enum Life {
    Running,
    Closing {
        deadline: Time,
    },
    /// Every record has its outcome, and a callback still holds some.
    AwaitingCallbacks {
        until: Time,
    },
    Finished,
}

/// Everything that is decided for each batch: sequences, retries, leaders and deadlines.
pub struct Core {
    accumulator: Arc<RecordAccumulator>,
    sender: Sender,
    /// Empty between runs. It is kept so that its lists are reused.
    mail: Mail,
    /// While batches are filling fast, when to look for more without being woken.
    nap_until: Time,
    sweep_at: Time,
    life: Life,
}

impl Core {
    pub(crate) fn new(accumulator: Arc<RecordAccumulator>, seed: u64) -> Self {
        Self {
            sender: Sender::new(accumulator.clone(), seed),
            accumulator,
            mail: Mail::default(),
            nap_until: Time::ZERO,
            sweep_at: Time::NEVER,
            life: Life::Running,
        }
    }

    /// How often a way of recovering has been taken.
    pub fn times_taken(&self, path: RecoveryPath) -> u64 {
        self.sender.times_taken(path)
    }

    fn is_working(&self) -> bool {
        matches!(self.life, Life::Running | Life::Closing { .. })
    }

    fn next_deadline(&self, now: Time) -> Time {
        let mut deadline = self.sender.deadline(now).min(self.sweep_at);
        if self.nap_until > now {
            deadline = deadline.min(self.nap_until);
        }
        deadline.min(self.accumulator.budget.wait_queue.deadline())
    }

    fn read_mail(&mut self, now: Time) {
        let mut mail = std::mem::take(&mut self.mail);
        self.accumulator.inbox.collect(&mut mail);
        if mail.full_bytes > 0 {
            mail.full_bytes = 0;
            self.nap_until = now + self.accumulator.inbox.nap;
        }
        if !mail.partitions.is_empty() || !mail.refresh.is_empty() {
            self.sweep_at = self.sweep_at.min(now + SWEEP_INTERVAL);
        }
        for topic in std::mem::take(&mut mail.refresh) {
            self.sender.refresh_topic(topic, now);
        }
        self.sender.notice_batches(&mail.partitions, now);
        mail.partitions.clear();
        if let Some(until) = mail.hurry.take() {
            self.sender.end_linger(until);
        }
        for command in mail.commands.drain(..) {
            self.obey(command, now);
        }
        self.mail = mail;
    }

    fn obey(&mut self, command: Command, now: Time) {
        match command {
            Command::Close { mut deadline } => {
                self.sender.end_linger(Time::NEVER);
                if let Life::Closing { deadline: earlier } = self.life {
                    deadline = deadline.min(earlier);
                }
                self.life = Life::Closing { deadline };
            }
            Command::QueueSnapshot(reply) => {
                // The caller may have stopped waiting.
                let _ = reply.send(self.sender.queue_snapshot());
            }
            Command::Purge { in_flight, done } => {
                let reason = Error::new(ErrorKind::Purged, "it was withdrawn by a purge");
                let in_flight = if in_flight {
                    InFlight::Fail
                } else {
                    InFlight::Keep
                };
                self.sender.abandon_all(&reason, in_flight, now);
                let _ = done.send(());
            }
            Command::Compressed(done) => self.sender.take_compressed(done, now),
            Command::Placed { topic } => self.sender.take_placed(topic, now),
            Command::Skewed { topic, partition } => {
                if let Some(topic) = self.accumulator.topics.by_index(topic)
                    && let Some(load) = topic.key_load(now)
                {
                    load.warn_of_skew(&topic.name, partition, self.accumulator.config.log_hot_keys);
                }
            }
        }
    }

    /// Fails the sends that have waited for room for all of `max.block.ms`.
    fn end_waits_for_room(&self, now: Time) {
        let wait_queue = &self.accumulator.budget.wait_queue;
        if wait_queue.deadline() > now {
            return;
        }
        let config = &self.accumulator.config;
        let message = format!(
            "no room for the record came in {:?} (max.block.ms): records are being sent faster \
             than the cluster takes them, and fill their share of buffer.memory ({} bytes)",
            config.max_block, config.buffer_memory
        );
        let cause = self.sender.last_error().cloned();
        wait_queue.dismiss(
            now,
            &Error::new(ErrorKind::BufferFull, message).caused_by(cause),
        );
    }

    /// Frees pooled buffers and forgets topics that have gone unused.
    fn sweep(&mut self, now: Time) {
        let holds_memory = self.accumulator.budget.trim_pool();
        let next_idle_at = self.sender.retire_idle_topics(now);
        let meter = &self.accumulator.meter;
        self.accumulator
            .topics
            .remove_unused(|topic| meter.retire(&topic.meter));
        self.sweep_at = now + SWEEP_INTERVAL;
        if !holds_memory {
            self.sweep_at = self.sweep_at.max(next_idle_at);
        }
    }

    fn advance_close(&mut self, now: Time) {
        if let Life::Closing { deadline } = self.life {
            if self.sender.is_throttled(now) {
                self.accumulator.note_progress();
            }
            if deadline <= now || self.sender.is_drained() {
                self.sender
                    .abandon_all(&closed_first(), InFlight::Fail, now);
                // Unsent batches have just been reported as not written, so nothing more may leave.
                self.sender.disconnect(now);
                self.life = Life::AwaitingCallbacks {
                    until: now + CALLBACK_GRACE,
                };
            }
        }
        if let Life::AwaitingCallbacks { until } = self.life {
            self.accumulator.inbox.collect(&mut Mail::default());
            self.fail_leftovers();
            if until <= now || self.accumulator.incomplete.is_empty() {
                self.finish();
            }
        }
    }

    fn finish(&mut self) {
        self.life = Life::Finished;
        self.accumulator.finish();
        self.fail_leftovers();
    }

    /// A job that was placing staged records may have made more batches since the rest were failed.
    fn fail_leftovers(&self) {
        let reason = closed_first();
        for topic in self.accumulator.topics.all() {
            self.accumulator.fail_unsealed(&topic, &reason);
        }
    }
}

fn closed_first() -> Error {
    Error::new(ErrorKind::Closed, "the producer closed first")
}

impl ClientCore for Core {
    fn handle(&mut self, id: ConnectionId, input: Input, now: Time) {
        self.sender.handle(id, input, now);
    }

    fn run(&mut self, now: Time) {
        if let Some(detector) = &self.accumulator.deadlock_detector {
            detector.note_run();
        }
        if self.is_working() {
            self.sender.take_events(now);
            self.read_mail(now);
            self.sender.run_timers(now);
            self.end_waits_for_room(now);
            if self.sweep_at <= now {
                self.sweep(now);
            }
            self.sender.serve_transaction(now);
        }
        self.advance_close(now);
        if self.is_working() {
            self.sender.send_requests(now);
        }
    }

    fn next_action(&mut self) -> Option<Action> {
        self.sender.next_action()
    }

    fn next_job(&mut self) -> Option<Job> {
        self.sender.next_job()
    }

    fn sleep(&self, now: Time, waker: &Waker) -> Time {
        let deadline = match self.life {
            Life::Finished => Time::NEVER,
            Life::AwaitingCallbacks { until } => until,
            Life::Closing { deadline } => deadline.min(self.next_deadline(now)),
            Life::Running => self.next_deadline(now),
        };
        self.accumulator.inbox.sleep(deadline, waker)
    }

    fn leave_runtime(&mut self) {
        if let Some(detector) = &self.accumulator.deadlock_detector {
            detector.switch_off();
        }
    }

    fn is_finished(&self) -> bool {
        self.life == Life::Finished
    }
}

impl Drop for Core {
    fn drop(&mut self) {
        if self.is_finished() {
            return;
        }
        self.accumulator.refuse_records();
        let message = "the producer's I/O task stopped: it panicked, or its runtime shut down \
                       and no thread could be started in its place";
        let reason = Error::new(ErrorKind::Closed, message);
        self.sender
            .abandon_all(&reason, InFlight::Fail, self.accumulator.clock.now());
        self.finish();
    }
}

impl fmt::Debug for Core {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Core")
            .field("life", &self.life)
            .finish_non_exhaustive()
    }
}
