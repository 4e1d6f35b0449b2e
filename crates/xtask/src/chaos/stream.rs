//! One producer, its topic and its steady load.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use kurier::ErrorKind;
use kurier_checker::{Promise, Tally};
use kurier_tests::{Fixture, Proxy, Trial};

const TICK: Duration = Duration::from_millis(10);

/// What a stream sends, and what its producer must keep to.
#[derive(Clone, Copy)]
pub struct Load {
    pub name: &'static str,
    pub promise: Promise,
    pub delivery_timeout: Duration,
    pub records_per_second: u64,
    /// The stream goes on after the faults until it has sent this many.
    pub fewest_records: u64,
}

pub struct Stream {
    load: Load,
    pub topic: Fixture,
    trial: Trial,
}

impl Stream {
    pub fn new(load: Load, topic: Fixture, proxy: &Proxy) -> Self {
        let producer = topic.producer(|builder| {
            builder
                .resolver(proxy.resolver())
                .idempotence(true)
                .stop_on_failure(load.promise == Promise::Gapless)
                .batch_size(4096)
                .delivery_timeout(load.delivery_timeout)
                .max_block(load.delivery_timeout)
                .request_timeout(Duration::from_secs(3))
        });
        Self {
            load,
            topic,
            trial: Trial::new(producer, load.promise),
        }
    }

    pub fn send_until(&mut self, faults_over: &AtomicBool) -> Result<()> {
        let started = Instant::now();
        let mut sent = 0;
        while !faults_over.load(Relaxed) || sent < self.load.fewest_records {
            let due = started.elapsed().as_millis() as u64 * self.load.records_per_second / 1000;
            while sent < due {
                match self.trial.offer(None) {
                    Err(error) if error.kind() == ErrorKind::Stopped => self.resume(),
                    Err(error) => return Err(error.into()),
                    Ok(_) => sent += 1,
                }
            }
            self.trial.reap();
            sleep(TICK);
        }
        // An outcome is timed when it is taken, so none may wait for another stream's verdict.
        self.resume();
        Ok(())
    }

    fn resume(&mut self) {
        let _ = self.trial.producer.flush_blocking();
        self.trial.reap();
        let topic = &self.trial.topic;
        for stop in topic.stops() {
            topic.resume(stop.partition());
        }
        self.trial.history.resumed();
    }

    /// Every partition must take a record again, and then the logs must bear the producer out.
    pub fn judge(&mut self) -> Result<Tally> {
        for partition in 0..super::PARTITIONS {
            self.trial
                .round_trip(partition)
                .context("delivery has not resumed")?;
        }
        let tally = self
            .trial
            .verdict(&self.topic)
            .with_context(|| format!("the {} stream", self.load.name))?;
        let Tally {
            written,
            not_written,
            maybe_written,
            ..
        } = tally;
        println!(
            "{}: {written} written, {not_written} not written, {maybe_written} maybe written",
            self.load.name
        );
        Ok(tally)
    }
}
