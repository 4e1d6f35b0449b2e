//! The course of one run: a storm, a recovery, an idle spell, a close, and the verdict.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use kurier_checker::{Ending, Outcome};
use kurier_cluster::Time;
use kurier_producer::internal::{Core, RecoveryPath};

use super::ProducerProgram;
use super::reached::Seen;
use super::transactions::{Stage, Step};
use crate::net::{AGES, Both, Event, Net, Program, TOPICS, pick};

const SECOND: Duration = Duration::from_secs(1);
const IDLE: Duration = Duration::from_secs(10);
/// The storm can leave dead connections and stale leaders, which only a failed send reveals.
const PROBE_ROUNDS: u32 = 8;

pub struct Story<'a> {
    net: &'a mut Net,
    producer: &'a mut ProducerProgram,
    /// The program that runs meanwhile.
    beside: &'a mut dyn Program,
}

impl<'a> Story<'a> {
    pub fn new(
        net: &'a mut Net,
        producer: &'a mut ProducerProgram,
        beside: &'a mut dyn Program,
    ) -> Self {
        Self {
            net,
            producer,
            beside,
        }
    }

    /// After this the cluster is healthy, and the producer has ended or has nothing to send.
    pub fn storm_and_recover(&mut self) -> Result<()> {
        self.storm()?;
        if self.producer.plan.ends_in_storm {
            self.end_in_storm()?;
            self.heal();
            self.await_end()
        } else {
            self.heal();
            self.recover()
        }
    }

    pub fn close_and_judge(&mut self) -> Result<()> {
        if !self.producer.plan.ends_in_storm {
            self.idle()?;
            self.producer.caller.close(SECOND, self.net.scheduler.now);
            self.await_end()?;
        }
        // Late requests still arrive.
        self.run_for(IDLE)?;
        self.judge()
    }

    fn run_until(
        &mut self,
        timeout: Duration,
        reached: impl Fn(&Net, &ProducerProgram) -> bool,
    ) -> Result<bool> {
        let mut programs = Both {
            main: self.producer,
            beside: self.beside,
        };
        self.net
            .run_until(&mut programs, timeout, |net, both| reached(net, both.main))
    }

    fn run_for(&mut self, time: Duration) -> Result<()> {
        self.run_until(time, |_, _| false)?;
        Ok(())
    }

    fn heal(&mut self) {
        self.net.heal(&mut Both {
            main: self.producer,
            beside: self.beside,
        });
    }

    fn transact(&mut self, step: Option<Step>) -> Result<()> {
        let ProducerProgram { caller, audit, .. } = self.producer;
        caller.transact(step, &mut self.net.scheduler, &mut audit.history)
    }

    fn storm(&mut self) -> Result<()> {
        self.transact(None)?;
        let scheduler = &mut self.net.scheduler;
        let plan = &self.producer.plan;
        let storm = plan.cluster.storm;
        // Calls and faults come in bursts, around the same few moments.
        let half = storm.as_micros() as u64 / 2;
        let moments: Vec<_> = (0..6).map(|_| scheduler.random.u64(..half)).collect();
        let strikes = pick(&mut scheduler.random, &[1, 4, 4, 12]);
        for number in 0..plan.calls + strikes {
            let moment = Duration::from_micros(pick(&mut scheduler.random, &moments));
            let at = Time::ZERO + moment + scheduler.span(100..=half);
            if number < strikes {
                scheduler.add(at, Event::Strike);
            } else {
                scheduler.add(at, Event::Call(self.producer.client));
            }
        }
        let percent = if plan.ends_in_storm {
            scheduler.random.u32(..100)
        } else {
            100
        };
        self.run_for(storm * percent / 100)
    }

    fn end_in_storm(&mut self) -> Result<()> {
        let scheduler = &mut self.net.scheduler;
        let caller = &mut self.producer.caller;
        if scheduler.one_in(4) {
            scheduler.counts.note(Seen::DropInStorm);
            caller.drop_handles();
        } else {
            scheduler.counts.note(Seen::CloseInStorm);
            let millis = pick(&mut scheduler.random, &[0, 1, 20, 500, 5000]);
            caller.close(Duration::from_millis(millis), scheduler.now);
        }
        self.run_for(self.net.plan.storm)
    }

    fn await_end(&mut self) -> Result<()> {
        let has_ended = self.run_until(AGES, |net, producer| {
            net.activity(producer.client).finished_at.is_some()
        })?;
        ensure!(has_ended, "the producer does not end");
        Ok(())
    }

    fn drain(&mut self) -> Result<()> {
        let is_idle = self.run_until(AGES, |_, producer| producer.caller.is_idle())?;
        ensure!(is_idle, "a call or a record hangs");
        Ok(())
    }

    /// Commits the open transaction if there is one and it can, and otherwise aborts it.
    fn end_transaction(&mut self) -> Result<()> {
        let give_up_at = self.net.scheduler.now + AGES;
        while !matches!(
            self.producer.caller.stage(),
            None | Some(Stage::Idle | Stage::Dead)
        ) {
            ensure!(
                self.net.scheduler.now < give_up_at,
                "a transaction does not end"
            );
            self.transact(Some(Step::Commit))?;
            self.drain()?;
        }
        Ok(())
    }

    /// Every partition must take records again, with no restart, unless the producer is fenced.
    fn recover(&mut self) -> Result<()> {
        self.drain()?;
        self.end_transaction()?;
        for round in 1..=PROBE_ROUNDS {
            if self.probe_all()? {
                self.net.scheduler.counts.note(Seen::Recovered);
                return Ok(());
            }
            if self.producer.caller.stage() == Some(Stage::Dead) {
                return Ok(());
            }
            let seconds = if self.net.plan.has_liars() {
                100
            } else {
                round
            };
            self.run_for(SECOND * seconds)?;
        }
        bail!("delivery has not resumed after {PROBE_ROUNDS} tries")
    }

    /// Sends a record to every partition, and returns whether all were written.
    fn probe_all(&mut self) -> Result<bool> {
        let mut all_written = true;
        for (topic, name) in TOPICS[..self.net.plan.topics.len()].iter().enumerate() {
            for partition in 0..self.net.brokers.model.topic(name)?.partitions.len() {
                let log_end = |net: &Net| {
                    let partitions = &net.brokers.model.topics[*name].partitions;
                    partitions[partition].log.end_offset()
                };
                let end_before = log_end(self.net);
                let scheduler = &mut self.net.scheduler;
                let ProducerProgram { caller, audit, .. } = self.producer;
                caller.resume(scheduler, &mut audit.history);
                caller.begin(&mut audit.history);
                let id = caller.probe(topic, partition as u32, scheduler, &mut audit.history)?;
                self.drain()?;
                self.end_transaction()?;
                let history = &self.producer.audit.history;
                let ending = history.endings().last();
                all_written &= ending.is_none_or(|&ending| ending == Ending::Committed);
                let outcome = id.and_then(|id| history.outcome(id));
                // With acks=0 the outcome comes before the broker has read anything.
                all_written &= matches!(outcome, Some(Outcome::Written { .. }))
                    && self.run_until(SECOND, |net, _| log_end(net) > end_before)?;
            }
        }
        Ok(all_written)
    }

    /// With nothing to send, the producer holds no memory and does next to nothing.
    fn idle(&mut self) -> Result<()> {
        self.run_for(IDLE)?;
        let before = self.net.activity(self.producer.client).clone();
        self.run_for(IDLE)?;
        let after = self.net.activity(self.producer.client);
        let requests = after.requests - before.requests;
        let runs = after.runs - before.runs;
        ensure!(
            requests <= 8 && runs <= 100,
            "idle, the producer sent {requests} requests and ran {runs} times"
        );
        let held = self.producer.caller.buffered_bytes();
        ensure!(held == 0, "idle, the producer holds {held} bytes");
        Ok(())
    }

    fn judge(&mut self) -> Result<()> {
        let net = &mut *self.net;
        let ProducerProgram {
            client,
            caller,
            audit,
            hooked_outcomes,
            ..
        } = &*self.producer;
        ensure!(caller.is_idle(), "a call or a record outlives the producer");
        let sockets = net.connections.open_sockets(*client);
        ensure!(sockets.is_empty(), "a connection outlives the producer");
        caller.check_reports(hooked_outcomes.as_ref(), &audit.history)?;
        for &path in RecoveryPath::ALL {
            let core: &Core = net.core(*client).context("the producer has no core")?;
            let times = core.times_taken(path);
            net.scheduler.counts.add(path, times);
        }
        let counts = &mut net.scheduler.counts;
        counts.add(Seen::SequenceWrapped, audit.sequence_wraps);
        if net.plan.has_liars() {
            return Ok(());
        }
        net.brokers.model.expire_transactions(i64::MAX);
        if let Some(transactions) = &caller.transactions {
            transactions.check_offsets(&net.brokers.model, &audit.history)?;
        }
        let tally = audit.verdict(&net.brokers.model, &net.brokers.deleted_topics)?;
        counts.add(Seen::RecordWritten, tally.written);
        counts.add(Seen::RecordNotWritten, tally.not_written);
        counts.add(Seen::RecordMaybeWritten, tally.maybe_written);
        for (excuse, records) in tally.excused {
            counts.add(excuse, records);
        }
        Ok(())
    }
}
