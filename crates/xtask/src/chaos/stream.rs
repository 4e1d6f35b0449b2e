//! One producer, its topic and its steady load.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use kurier::ErrorKind;
use kurier_checker::{Promise, Tally};
use kurier_tests::{Fixture, Proxy, Trial};

const TICK: Duration = Duration::from_millis(10);

pub struct Stream {
    name: &'static str,
    pub topic: Fixture,
    trial: Trial,
    per_second: u64,
    fewest: u64,
}

impl Stream {
    pub fn new(
        name: &'static str,
        topic: Fixture,
        proxy: &Proxy,
        (promise, timeout): (Promise, Duration),
        (per_second, fewest): (u64, u64),
    ) -> Self {
        let producer = topic.producer(|builder| {
            (builder.resolver(proxy.resolver()).idempotence(true))
                .stop_on_failure(promise == Promise::Gapless)
                .batch_size(4096)
                .delivery_timeout(timeout)
                .max_block(timeout)
                .request_timeout(Duration::from_secs(3))
        });
        Self {
            name,
            topic,
            trial: Trial::new(producer, promise),
            per_second,
            fewest,
        }
    }

    pub fn send_until(&mut self, calm: &AtomicBool) -> Result<()> {
        let (started, mut sent) = (Instant::now(), 0);
        while !calm.load(Relaxed) || sent < self.fewest {
            let due = started.elapsed().as_millis() as u64 * self.per_second / 1000;
            while sent < due {
                match self.trial.offer(None) {
                    Err(error) if error.kind() == ErrorKind::Stopped => self.resume(),
                    offered => sent += offered.map(|_| 1)?,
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
        topic
            .stops()
            .iter()
            .for_each(|stop| topic.resume(stop.partition()));
        self.trial.history.resumed();
    }

    /// Every partition must take a record again, and then the logs must bear the producer out.
    pub fn judge(&mut self) -> Result<Tally> {
        for partition in 0..6 {
            self.trial
                .round_trip(partition)
                .context("delivery has not resumed")?;
        }
        let tally = self
            .trial
            .verdict(&self.topic)
            .with_context(|| format!("the {} stream", self.name))?;
        let Tally {
            written,
            not_written,
            maybe_written,
            ..
        } = tally;
        println!(
            "{}: {written} written, {not_written} not written, {maybe_written} maybe written",
            self.name
        );
        Ok(tally)
    }
}
