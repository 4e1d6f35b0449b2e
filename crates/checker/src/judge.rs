//! Holding a history against the logs.

use std::collections::BTreeMap;

use kurier::Fate;

use crate::history::{Ending, Entry, Excuse, History, Id, Outcome, Promise, Violation};

/// What a history that passed came to.
#[derive(Clone, Debug, Default, Eq, PartialEq)]
#[allow(missing_docs, reason = "the fields count records by outcome")]
pub struct Tally {
    pub written: u64,
    pub not_written: u64,
    pub maybe_written: u64,
    /// The violations that were let pass.
    pub excused: BTreeMap<Excuse, u64>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Seen {
    /// The partition that it was last seen in.
    partition: Option<u32>,
    where_reported: bool,
    committed: bool,
}

/// Is shown each partition's log once, and then gives its verdict.
#[derive(Debug)]
pub struct Judge<'a> {
    history: &'a History,
    seen: Vec<Seen>,
    tally: Tally,
}

impl History {
    /// Starts on the logs, once the producer has closed.
    pub fn judge(&self) -> Judge<'_> {
        Judge::new(self)
    }
}

impl<'a> Judge<'a> {
    pub(crate) fn new(history: &'a History) -> Self {
        let seen = vec![Seen::default(); history.entries.len()];
        Self {
            history,
            seen,
            tally: Tally::default(),
        }
    }

    /// Takes one partition's whole log: each offset, in order, with the record there.
    pub fn read(
        &mut self,
        partition: u32,
        log: impl IntoIterator<Item = (i64, Id)>,
    ) -> Result<(), Violation> {
        use Promise::*;
        let History {
            promise, entries, ..
        } = self.history;
        let mut latest: Option<(u32, Id)> = None;
        for (at, id) in log {
            let Some(&Entry {
                accepted: Some((rank, _)),
                outcome,
                ..
            }) = entries.get(id as usize)
            else {
                return Err(Violation::NeverAccepted(id));
            };
            let seen = &mut self.seen[id as usize];
            let mut written = false;
            match outcome {
                Some(Outcome::Failed {
                    fate: Fate::NotWritten,
                    ..
                }) => {
                    return Err(Violation::WrittenAfterAll(id));
                }
                Some(Outcome::Written {
                    partition: reported,
                    offset,
                }) => {
                    seen.where_reported |= reported == partition && offset.is_none_or(|o| o == at);
                    written = true;
                }
                _ => {}
            }
            if seen.partition.replace(partition).is_some() {
                if !matches!(promise, AtLeastOnce | AtLeastOnceInOrder) {
                    self.breach(&[id], Violation::Doubled(id))?;
                }
                continue;
            }
            let ordered = match promise {
                Gapless | OnceInOrder => true,
                OnceWrittenInOrder | AtLeastOnceInOrder => written,
                AtLeastOnce | AtMostOnce => false,
            };
            match latest {
                _ if !ordered => {}
                Some((ahead, other)) if ahead > rank => {
                    self.breach(&[id, other], Violation::Reordered(id, other))?;
                }
                _ => latest = Some((rank, id)),
            }
        }
        Ok(())
    }

    /// Takes records that a reader of committed records sees.
    pub fn read_committed(&mut self, ids: impl IntoIterator<Item = Id>) -> Result<(), Violation> {
        ids.into_iter().try_for_each(|id| {
            let seen = self
                .seen
                .get_mut(id as usize)
                .ok_or(Violation::NeverAccepted(id))?;
            match std::mem::replace(&mut seen.committed, true) {
                true => self.breach(&[id], Violation::Doubled(id)),
                false => Ok(()),
            }
        })
    }

    /// The verdict on the records that the logs did not show.
    pub fn finish(mut self) -> Result<Tally, Violation> {
        for (id, entry) in (0..)
            .zip(&self.history.entries)
            .filter(|(_, e)| e.accepted.is_some())
        {
            match entry.outcome.ok_or(Violation::NoOutcome(id))? {
                Outcome::Failed {
                    fate: Fate::NotWritten,
                    ..
                } => self.tally.not_written += 1,
                Outcome::Failed {
                    fate: Fate::MaybeWritten,
                    ..
                } => self.tally.maybe_written += 1,
                written => {
                    self.tally.written += 1;
                    let unanswered = self.history.promise == Promise::AtMostOnce;
                    if !self.seen[id as usize].where_reported && !unanswered {
                        self.breach(&[id], Violation::Lost(id, written))?;
                    }
                }
            }
        }
        if self.history.promise == Promise::Gapless {
            self.find_gaps()?;
        }
        self.check_transactions().map(|()| self.tally)
    }

    /// No excuse covers these.
    fn check_transactions(&self) -> Result<(), Violation> {
        let mut first_of = BTreeMap::new();
        for ((id, entry), seen) in (0..).zip(&self.history.entries).zip(&self.seen) {
            let Some(transaction) = entry.transaction else {
                continue;
            };
            let (first, is_seen) = *first_of.entry(transaction).or_insert((id, seen.committed));
            match (self.history.endings()[transaction as usize], seen.committed) {
                (Ending::Committed, false) => return Err(Violation::CommittedUnseen(id)),
                (Ending::Aborted, true) => return Err(Violation::AbortedSeen(id)),
                _ if is_seen != seen.committed => return Err(Violation::Torn(first, id)),
                _ => {}
            }
        }
        Ok(())
    }

    fn find_gaps(&mut self) -> Result<(), Violation> {
        let entries = &self.history.entries;
        let mut accepted: Vec<_> = (0..)
            .zip(entries)
            .filter(|(_, e)| e.accepted.is_some())
            .collect();
        accepted.sort_by_key(|(_, entry)| entry.accepted);
        // By topic and partition: the resumes before its latest stop, and a record missing since,
        // with the resumes that did not yet accept that gap.
        let mut stops = BTreeMap::<(u32, u32), (u32, Option<(u32, Id)>)>::new();
        for (id, entry) in accepted {
            let stored_in = self.seen[id as usize].partition;
            if let Some(&(_, Some((resumes, gap)))) =
                stored_in.and_then(|p| stops.get(&(entry.topic, p)))
                && entry.resumes.0 <= resumes
            {
                self.breach(&[id, gap], Violation::Gap(id, gap))?;
            }
            if let Some(Outcome::Failed {
                partition: Some(partition),
                ..
            }) = entry.outcome
            {
                let own = (entry.resumes.1, None);
                let stop = stops.entry((entry.topic, partition)).or_insert(own);
                // One that stood behind an earlier failure belongs to that stop.
                if entry.resumes.0 > stop.0 {
                    *stop = own;
                }
                // A purge fails unsent records while earlier ones are still in flight.
                let resumes = stop.0.min(entry.resumes.1);
                stop.1 = stop.1.max(stored_in.is_none().then_some((resumes, id)));
            }
        }
        Ok(())
    }

    fn breach(&mut self, records: &[Id], violation: Violation) -> Result<(), Violation> {
        let excuse = records
            .iter()
            .find_map(|&id| self.history.entries[id as usize].excuse);
        *self
            .tally
            .excused
            .entry(excuse.ok_or(violation)?)
            .or_default() += 1;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    const NOT: Outcome = Outcome::Failed {
        partition: Some(0),
        fate: Fate::NotWritten,
    };
    const MAYBE: Outcome = Outcome::Failed {
        partition: Some(0),
        fate: Fate::MaybeWritten,
    };

    fn at(offset: i64) -> Outcome {
        Outcome::Written {
            partition: 0,
            offset: Some(offset),
        }
    }

    fn history(promise: Promise, outcomes: &[Outcome]) -> History {
        let mut history = History::new(promise, Duration::from_secs(1));
        for &outcome in outcomes {
            let id = history.offer(0);
            history.accept(id, Duration::ZERO);
            history.resolve(id, outcome, Duration::ZERO).unwrap();
        }
        history
    }

    fn verdict(history: &History, log: &[Id]) -> Result<Tally, Violation> {
        let mut judge = history.judge();
        judge.read(0, (0..).zip(log.iter().copied()))?;
        judge.finish()
    }

    #[test]
    fn each_way_that_a_log_can_disagree_is_caught() {
        let history = history(Promise::OnceInOrder, &[MAYBE, at(1), NOT]);
        assert_eq!(verdict(&history, &[0, 1]).unwrap().written, 1);
        assert_eq!(verdict(&history, &[0]), Err(Violation::Lost(1, at(1))));
        assert_eq!(verdict(&history, &[1]), Err(Violation::Lost(1, at(1))));
        assert_eq!(verdict(&history, &[0, 1, 0]), Err(Violation::Doubled(0)));
        assert_eq!(verdict(&history, &[1, 0]), Err(Violation::Reordered(0, 1)));
        assert_eq!(
            verdict(&history, &[0, 1, 2]),
            Err(Violation::WrittenAfterAll(2))
        );
        assert_eq!(
            verdict(&history, &[0, 1, 3]),
            Err(Violation::NeverAccepted(3))
        );
    }

    #[test]
    fn a_missing_second_or_late_outcome_is_caught() {
        let mut history = history(Promise::AtMostOnce, &[NOT]);
        assert_eq!(
            history.resolve(0, NOT, Duration::ZERO),
            Err(Violation::SecondOutcome(0))
        );
        let id = history.offer(0);
        let late = Duration::from_millis(1001);
        history.accept(id, Duration::ZERO);
        assert_eq!(verdict(&history, &[]), Err(Violation::NoOutcome(1)));
        assert_eq!(
            history.resolve(id, NOT, late),
            Err(Violation::Late(1, late))
        );
    }

    #[test]
    fn a_gap_is_caught_unless_a_resume_came_after_it() {
        assert_eq!(
            verdict(&history(Promise::Gapless, &[NOT, at(0)]), &[1]),
            Err(Violation::Gap(1, 0))
        );
        let mut resumed = history(Promise::Gapless, &[NOT]);
        resumed.resumed();
        let id = resumed.offer(0);
        resumed.accept(id, Duration::ZERO);
        resumed.resolve(id, at(0), Duration::ZERO).unwrap();
        assert!(verdict(&resumed, &[id]).is_ok());
    }

    #[test]
    fn a_resume_accepts_a_gap_even_if_an_earlier_record_fails_after_it() {
        let mut history = History::new(Promise::Gapless, Duration::ZERO);
        let [flying, purged, next] = [(); 3].map(|()| history.offer(0));
        for id in [flying, purged] {
            history.accept(id, Duration::ZERO);
        }
        history.resolve(purged, NOT, Duration::ZERO).unwrap();
        history.resumed();
        history.accept(next, Duration::ZERO);
        for id in [flying, next] {
            history.resolve(id, MAYBE, Duration::ZERO).unwrap();
        }
        assert!(verdict(&history, &[flying, next]).is_ok());
        assert_eq!(
            verdict(&history, &[next]),
            Err(Violation::Gap(next, flying))
        );
    }

    #[test]
    fn a_transaction_is_seen_whole_or_not_at_all_as_its_ending_says() {
        let verdict = |ending, visible: &[Id]| {
            let mut history = History::new(Promise::OnceInOrder, Duration::ZERO);
            history.begin_transaction();
            for offset in 0..2 {
                let id = history.offer(0);
                history.accept(id, Duration::ZERO);
                history.resolve(id, at(offset), Duration::ZERO).unwrap();
            }
            history.end_transaction(ending);
            let mut judge = history.judge();
            judge
                .read(0, [(0, 0), (1, 1)])
                .and(judge.read_committed(visible.iter().copied()))?;
            judge.finish().map(drop)
        };
        assert_eq!(
            verdict(Ending::Committed, &[0]),
            Err(Violation::CommittedUnseen(1))
        );
        assert_eq!(
            verdict(Ending::Aborted, &[1]),
            Err(Violation::AbortedSeen(1))
        );
        assert_eq!(verdict(Ending::Unknown, &[1]), Err(Violation::Torn(0, 1)));
        assert_eq!(
            verdict(Ending::Unknown, &[]).and(verdict(Ending::Unknown, &[0, 1])),
            Ok(())
        );
    }

    #[test]
    fn a_weaker_promise_or_an_excuse_allows_only_what_it_names() {
        let retried = history(Promise::AtLeastOnceInOrder, &[at(2), at(1)]);
        assert!(verdict(&retried, &[0, 1, 0]).is_ok());
        assert_eq!(
            verdict(&retried, &[1, 1, 0]),
            Err(Violation::Reordered(0, 1))
        );

        let mut forgotten = history(Promise::OnceInOrder, &[at(1), at(2)]);
        forgotten.excuse(0, Excuse::ProducerForgotten);
        assert_eq!(
            verdict(&forgotten, &[0, 0, 1]).unwrap().excused[&Excuse::ProducerForgotten],
            1
        );
        assert_eq!(
            verdict(&forgotten, &[0, 0, 1, 1]),
            Err(Violation::Doubled(1))
        );
    }
}
