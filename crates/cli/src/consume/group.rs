//! `kurier consume -G`: printing a group's share of its topics, and committing what has been printed.

use std::collections::HashMap;
use std::io::{self, Write};
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use anyhow::Result;
use kurier::{Batch, Consumer, Message, PartitionStream, Position, TopicPartition};

use crate::interrupt::Interrupt;
use crate::output::{Output, buffered_output};

/// How long the last commit, and leaving the group, may take.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(10);
/// How long the command gets to end by itself once its consumer has closed.
const EXIT_GRACE: Duration = Duration::from_secs(2);
/// How often an idle command looks whether it is at the end. Reaching the end wakes nobody.
const END_POLL_INTERVAL: Duration = Duration::from_millis(100);
/// A member that has had no partition for this many heartbeats has been given none. Until then its
/// share may be on the way from another member.
const HEARTBEATS_TO_SETTLE: u32 = 4;

pub struct GroupRun {
    pub consumer: Consumer,
    /// Where the partitions of the first assignment start, in place of their stored offsets. Those
    /// that come later go on where another member left them, or its records would be skipped.
    pub start: Option<Position>,
    pub count: u64,
    pub exits_at_end: bool,
}

impl GroupRun {
    pub fn run(self, print: impl FnMut(&mut Output, &Message) -> io::Result<()>) -> Result<()> {
        // A record that could not be printed is left for the next run, and the error says why.
        self.consumer.expect_drops();
        close_on_signal(&self.consumer)?;
        let printed = self.print_records(print);
        self.consumer.close_blocking(CLOSE_TIMEOUT)?;
        printed
    }

    fn print_records(
        &self,
        mut print: impl FnMut(&mut Output, &Message) -> io::Result<()>,
    ) -> Result<()> {
        let mut out = buffered_output();
        let waker = Waker::from(Arc::new(Unpark(thread::current())));
        let mut context = Context::from_waker(&waker);
        let mut streams = Vec::new();
        let mut start = self.start;
        let mut ends = HashMap::new();
        let mut idle_since = None;
        let mut left = self.count;
        while left > 0 {
            while let Poll::Ready(next) = self.consumer.poll_next_partition(&mut context) {
                let Some(mut stream) = next? else {
                    return Ok(());
                };
                if let Some(start) = start {
                    stream.seek(start);
                }
                streams.push(stream);
            }
            if streams.is_empty() && self.consumer.member().is_some() {
                idle_since.get_or_insert_with(Instant::now);
            } else {
                idle_since = None;
            }
            let settling_time = self.consumer.config().heartbeat_interval * HEARTBEATS_TO_SETTLE;
            let has_no_share = idle_since.is_some_and(|since| since.elapsed() >= settling_time);
            if has_no_share || !streams.is_empty() {
                start = None;
            }
            let most = usize::try_from(left).unwrap_or(usize::MAX);
            if let Some(batch) = take_in_turn(&mut streams, most, &mut context)? {
                for message in batch.messages() {
                    print(&mut out, &message)?;
                }
                out.flush()?;
                batch.done();
                left -= batch.len() as u64;
            } else if self.exits_at_end && (has_no_share || self.is_at_end(&streams, &mut ends)) {
                break;
            } else {
                thread::park_timeout(END_POLL_INTERVAL);
            }
        }
        Ok(())
    }

    /// A partition is at its end once it has reached the end that was first seen for it. The latest
    /// end would not do: after a growth, the new partitions always trail it.
    fn is_at_end(
        &self,
        streams: &[PartitionStream],
        ends: &mut HashMap<TopicPartition, i64>,
    ) -> bool {
        let partitions = self.consumer.lag();
        let mut is_at_end = !streams.is_empty() && partitions.len() == streams.len();
        for each in &partitions {
            let id = TopicPartition::new(each.topic(), each.partition());
            let first_end = each
                .end()
                .map(|end| end.min(*ends.entry(id).or_insert(end)));
            is_at_end &= each.records() == Some(0)
                || first_end.is_some_and(|end| each.done_before() >= Some(end));
        }
        is_at_end
    }
}

/// Records from the first stream that has any, which then goes last. Streams that have ended are dropped.
fn take_in_turn(
    streams: &mut Vec<PartitionStream>,
    most: usize,
    context: &mut Context<'_>,
) -> Result<Option<Batch>> {
    let mut index = 0;
    while let Some(stream) = streams.get_mut(index) {
        match stream.poll_recv_up_to(most, context)? {
            Poll::Ready(Some(batch)) => {
                streams.rotate_left(index + 1);
                return Ok(Some(batch));
            }
            Poll::Ready(None) => drop(streams.remove(index)),
            Poll::Pending => index += 1,
        }
    }
    Ok(None)
}

/// The close does not depend on the main thread, which may be blocked on a full pipe.
fn close_on_signal(consumer: &Consumer) -> Result<()> {
    let consumer = consumer.clone();
    Interrupt::catch(move |request| {
        if request > 1 {
            std::process::exit(1);
        }
        let consumer = consumer.clone();
        thread::spawn(move || {
            let _ = consumer.close_blocking(CLOSE_TIMEOUT);
            thread::sleep(EXIT_GRACE);
            tracing::warn!("standard output takes no more; what it lacks has not been committed");
            std::process::exit(1);
        });
    })?;
    Ok(())
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}
