//! The course of one run: a storm, a recovery, an idle spell, a close, and the verdict.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use kurier_checker::{Ending, Outcome};
use kurier_cluster::Time;
use kurier_cluster::machine::ClientCore;
use kurier_producer::internal::RecoveryPath;

use crate::agenda::{Event, pick};
use crate::clerk::{Stage, Step};
use crate::counts::{Count, Counts, Seen};
use crate::plan::TOPICS;
use crate::world::World;

const SECOND: Duration = Duration::from_secs(1);
/// Longer than any timeout of a run, and than the longest throttle that the producer believes.
const AGES: Duration = Duration::from_secs(1000);
const IDLE: Duration = Duration::from_secs(10);
/// The storm can leave dead connections and stale leaders, which only a failed send reveals.
const PROBE_ROUNDS: u32 = 8;

pub fn play(seed: u64, transactions: bool) -> Result<Counts> {
    let mut world = World::new(seed, transactions)?;
    world.storm()?;
    if world.plan.ends_in_storm {
        world.end_in_storm()?;
    } else {
        world.heal();
        world.recover()?;
        world.idle()?;
        world.caller.close(SECOND, world.agenda.now);
    }
    world.conclude()
}

impl World {
    fn storm(&mut self) -> Result<()> {
        self.caller
            .transact(None, &mut self.agenda, &mut self.audit.history)?;
        let Self { agenda, plan, .. } = self;
        // Calls and faults come in bursts, around the same few moments.
        let micros = plan.storm.as_micros() as u64;
        let moments: Vec<_> = (0..6).map(|_| agenda.random.u64(..micros / 2)).collect();
        let strikes = pick(&mut agenda.random, &[1, 4, 4, 12]);
        for n in 0..plan.calls + strikes {
            let moment = Duration::from_micros(pick(&mut agenda.random, &moments));
            let at = Time::ZERO + moment + agenda.span(100..=micros / 2);
            agenda.add(
                at,
                if n < strikes {
                    Event::Strike
                } else {
                    Event::Call
                },
            );
        }
        let share = if plan.ends_in_storm {
            agenda.random.u32(..100)
        } else {
            100
        };
        self.run_for(self.plan.storm * share / 100)
    }

    fn end_in_storm(&mut self) -> Result<()> {
        if self.agenda.one_in(4) {
            self.agenda.counts.note(Seen::DropInStorm);
            self.caller.drop_handles();
        } else {
            self.agenda.counts.note(Seen::CloseInStorm);
            let timeout = pick(&mut self.agenda.random, &[0, 1, 20, 500, 5000]);
            self.caller
                .close(Duration::from_millis(timeout), self.agenda.now);
        }
        self.run_for(self.plan.storm)?;
        self.heal();
        Ok(())
    }

    fn drain(&mut self) -> Result<()> {
        ensure!(
            self.run_until(AGES, |world| world.caller.is_idle())?,
            "a call or a record hangs"
        );
        Ok(())
    }

    /// Commits the open transaction if there is one and it can, and otherwise aborts it.
    fn end_transaction(&mut self) -> Result<()> {
        let give_up = self.agenda.now + AGES;
        while !matches!(self.caller.stage(), None | Some(Stage::Idle | Stage::Dead)) {
            ensure!(self.agenda.now < give_up, "a transaction does not end");
            self.caller.transact(
                Some(Step::Commit),
                &mut self.agenda,
                &mut self.audit.history,
            )?;
            self.drain()?;
        }
        Ok(())
    }

    /// Every partition must take records again, with no restart, unless the producer is fenced.
    fn recover(&mut self) -> Result<()> {
        self.drain()?;
        self.end_transaction()?;
        for round in 0..PROBE_ROUNDS {
            if self.probe_all()? {
                self.agenda.counts.note(Seen::Recovered);
                return Ok(());
            } else if self.caller.stage() == Some(Stage::Dead) {
                return Ok(());
            }
            self.run_for(
                SECOND
                    * if self.plan.has_liars() {
                        100
                    } else {
                        1 + round
                    },
            )?;
        }
        bail!("delivery has not resumed after {PROBE_ROUNDS} tries")
    }

    fn probe_all(&mut self) -> Result<bool> {
        let mut all_written = true;
        for (topic, name) in TOPICS[..self.plan.topics.len()].iter().enumerate() {
            for partition in 0..self.brokers.model.topic(name)?.partitions.len() as u32 {
                let end = |world: &Self| {
                    world.brokers.model.topics[*name].partitions[partition as usize]
                        .log
                        .end_offset()
                };
                let (before, history) = (end(self), &mut self.audit.history);
                self.caller.resume(&mut self.agenda, history);
                self.caller.begin(history);
                let id = self
                    .caller
                    .probe((topic, partition), &mut self.agenda, history)?;
                self.drain()?;
                self.end_transaction()?;
                all_written &= self
                    .audit
                    .history
                    .endings()
                    .last()
                    .is_none_or(|&e| e == Ending::Committed);
                let outcome = id.and_then(|id| self.audit.history.outcome(id));
                // With acks=0 the outcome comes before the broker has read anything.
                all_written &= matches!(outcome, Some(Outcome::Written { .. }))
                    && self.run_until(SECOND, |world| end(world) > before)?;
            }
        }
        Ok(all_written)
    }

    /// With nothing to send, it holds no memory and does next to nothing.
    fn idle(&mut self) -> Result<()> {
        self.run_for(IDLE)?;
        let (requests, runs) = (self.agenda.counts.of(Seen::Request), self.runs);
        self.run_for(IDLE)?;
        let (requests, runs) = (
            self.agenda.counts.of(Seen::Request) - requests,
            self.runs - runs,
        );
        ensure!(
            requests <= 8 && runs <= 100,
            "idle, it sent {requests} requests and ran {runs} times"
        );
        let held = self.caller.buffered_bytes();
        ensure!(held == 0, "idle, it holds {held} bytes");
        Ok(())
    }

    fn conclude(mut self) -> Result<Counts> {
        ensure!(
            self.run_until(AGES, |world| world.core.is_finished())?,
            "the producer does not end"
        );
        // Late requests still arrive.
        self.run_for(IDLE)?;
        ensure!(
            self.caller.is_idle(),
            "a call or a record outlives the producer"
        );
        ensure!(
            self.network.open_count() == 0,
            "a connection outlives the producer"
        );
        self.caller
            .check_reports(self.hooked, &self.audit.history)?;
        let mut counts = self.agenda.counts;
        for &path in RecoveryPath::ALL {
            counts.add(Count::Recovery(path), self.core.times_taken(path));
        }
        if !self.plan.has_liars() {
            self.brokers.model.expire_transactions(i64::MAX);
            if let Some(clerk) = &self.caller.clerk {
                clerk.check_offsets(&self.brokers.model, &self.audit.history)?;
            }
            let tally = self.audit.verdict(&self.brokers.model)?;
            counts.add(Count::Seen(Seen::RecordWritten), tally.written);
            counts.add(Count::Seen(Seen::RecordNotWritten), tally.not_written);
            counts.add(Count::Seen(Seen::RecordMaybeWritten), tally.maybe_written);
            tally
                .excused
                .into_iter()
                .for_each(|(why, n)| counts.add(Count::Excused(why), n));
        }
        Ok(counts)
    }
}
