//! One exchange with a leader: finding where its partitions start, or fetching from them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;
use kurier_cluster::io::{LogPoint, Session};
use kurier_cluster::{Error, ErrorKind, Stage};
use kurier_protocol::messages::FetchRequest;
use kurier_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kurier_protocol::messages::fetch_response::AbortedTransaction;
use kurier_protocol::{Batches, ErrorCode, wire_topic_name};

use crate::{FetchedBatch, Position};

/// From the next version on, a Fetch names topics by id.
const LAST_FETCH_BY_NAME: i16 = 12;
const FETCH_BYTES: i32 = 4 << 20;
const PARTITION_BYTES: i32 = 1 << 20;
const FETCH_WAIT_MILLIS: i32 = 500;

/// How far a partition has been read.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Progress {
    Unplaced(Position),
    At { next: i64, end: i64 },
}

type ByPartition<T> = BTreeMap<u32, Result<T, Error>>;

pub(crate) struct Round {
    pub(crate) topic: Arc<str>,
    pub(crate) stop_at_end: bool,
    pub(crate) read_committed: bool,
    /// Those that have waited longest come first, as a broker fills its response in order.
    pub(crate) partitions: Vec<(u32, Progress)>,
}

#[derive(Default)]
pub(crate) struct Harvest {
    pub(crate) progress: ByPartition<Progress>,
    pub(crate) batches: Vec<FetchedBatch>,
}

impl Round {
    pub(crate) async fn run(&self, session: &mut Session) -> Result<Harvest, Error> {
        let unplaced: BTreeMap<_, _> = (self.partitions.iter())
            .filter_map(|&(partition, progress)| match progress {
                Progress::Unplaced(start) => Some((partition, start)),
                Progress::At { .. } => None,
            })
            .collect();
        if unplaced.is_empty() {
            self.fetch(session).await
        } else {
            self.place(session, &unplaced).await
        }
    }

    async fn place(
        &self,
        session: &mut Session,
        starts: &BTreeMap<u32, Position>,
    ) -> Result<Harvest, Error> {
        // The end is asked for first: a record that comes in between is then not passed over.
        let latest = || starts.keys().map(|&partition| (partition, LogPoint::End));
        let ends = self
            .list_offsets(session, latest(), self.read_committed)
            .await?;
        // An offset can lie beyond the start of a transaction that is still open.
        let log_ends = self.list_offsets(session, latest(), false).await?;
        let times = starts.iter().map(|(&partition, start)| match *start {
            Position::Time(millis) => (partition, LogPoint::Time(millis)),
            _ => (partition, LogPoint::Start),
        });
        let mut found = self
            .list_offsets(session, times, self.read_committed)
            .await?;
        let place = |(partition, end): (u32, Result<i64, Error>)| {
            let (start, found) = (starts.get(&partition)?, found.remove(&partition)?);
            let log_end = log_ends.get(&partition)?.clone();
            let progress = end.and_then(|end| {
                let log_end = log_end?;
                let next = match (*start, found?) {
                    (Position::Offset(at), first) if !(first..=log_end).contains(&at) => {
                        let held =
                            format_args!("it holds offsets {first} up to {log_end}, not {at}");
                        return Err(self
                            .refused(partition, ErrorCode::OFFSET_OUT_OF_RANGE)
                            .advising(held));
                    }
                    (Position::Offset(offset), _) => offset,
                    (Position::BeforeEnd(back), first) => {
                        end.saturating_sub_unsigned(back).max(first)
                    }
                    (Position::End, _) | (_, ..0) => end,
                    (_, found) => found,
                };
                Ok(Progress::At {
                    next,
                    end: if self.stop_at_end { end } else { i64::MAX },
                })
            });
            Some((partition, progress))
        };
        Ok(Harvest {
            progress: ends.into_iter().filter_map(place).collect(),
            batches: Vec::new(),
        })
    }

    async fn list_offsets(
        &self,
        session: &mut Session,
        points: impl Iterator<Item = (u32, LogPoint)>,
        committed: bool,
    ) -> Result<ByPartition<i64>, Error> {
        let found = session
            .list_offsets(&self.topic, points, committed)
            .await?
            .into_iter();
        Ok(found
            .map(|(p, offset)| (p, offset.map_err(|code| self.refused(p, code))))
            .collect())
    }

    async fn fetch(&self, session: &mut Session) -> Result<Harvest, Error> {
        let placed = self
            .partitions
            .iter()
            .filter_map(|&(partition, progress)| match progress {
                Progress::At { next, end } => Some((partition, (next, end))),
                Progress::Unplaced(_) => None,
            });
        let entry = |(partition, (next, _)): (u32, (i64, i64))| {
            FetchPartition::default()
                .with_partition(partition as i32)
                .with_fetch_offset(next)
                .with_partition_max_bytes(PARTITION_BYTES)
        };
        let topic = FetchTopic::default()
            .with_topic(wire_topic_name(&self.topic))
            .with_partitions(placed.clone().map(entry).collect());
        let request = FetchRequest::default()
            .with_max_wait_ms(FETCH_WAIT_MILLIS)
            .with_isolation_level(self.read_committed.into())
            .with_min_bytes(1)
            .with_max_bytes(FETCH_BYTES)
            .with_topics(vec![topic]);
        let (mut asked, mut harvest) = (placed.collect::<BTreeMap<_, _>>(), Harvest::default());
        for data in session
            .call_up_to(&request, LAST_FETCH_BY_NAME)
            .await?
            .responses
            .into_iter()
            .flat_map(|t| t.partitions)
        {
            let partition = data.partition_index as u32;
            let Some(range) = asked.remove(&partition) else {
                continue;
            };
            let fetched = (
                data.records.unwrap_or_default(),
                data.aborted_transactions.unwrap_or_default(),
            );
            let progress = (self.check(partition, data.error_code))
                .and_then(|()| self.split(partition, range, fetched, &mut harvest.batches));
            harvest.progress.insert(partition, progress);
        }
        Ok(harvest)
    }

    fn split(
        &self,
        partition: u32,
        (mut next, end): (i64, i64),
        (records, mut aborted): (Bytes, Vec<AbortedTransaction>),
        batches: &mut Vec<FetchedBatch>,
    ) -> Result<Progress, Error> {
        aborted.sort_unstable_by_key(|transaction| std::cmp::Reverse(transaction.first_offset));
        // The producers whose transaction at this point in the log will end in an abort.
        let mut doomed = BTreeSet::new();
        for batch in Batches::new(&records) {
            let batch = batch.map_err(|error| {
                let place = format_args!(
                    "topic {:?}, partition {partition}, offset {next}",
                    self.topic
                );
                Error::from(error).within(place).at(Stage::Fetch)
            })?;
            let header = batch.header;
            let after = header
                .base_offset
                .saturating_add(i64::from(header.last_offset_delta) + 1);
            while let Some(begun) = aborted.pop_if(|transaction| transaction.first_offset < after) {
                doomed.insert(*begun.producer_id);
            }
            let producer = header
                .stamp
                .filter(|stamp| stamp.transactional)
                .map(|s| s.producer_id);
            if header.control {
                producer.into_iter().for_each(|id| _ = doomed.remove(&id));
            } else if !producer.is_some_and(|id| doomed.contains(&id))
                && after > next
                && header.base_offset < end
            {
                let (topic, body) = (self.topic.clone(), records.slice_ref(batch.body()));
                batches.push(FetchedBatch {
                    topic,
                    partition,
                    header,
                    body,
                    wanted: next..end,
                });
            }
            next = next.max(after);
        }
        Ok(Progress::At { next, end })
    }

    fn check(&self, partition: u32, code: i16) -> Result<(), Error> {
        if code == 0 {
            Ok(())
        } else {
            Err(self.refused(partition, ErrorCode::new(code)))
        }
    }

    fn refused(&self, partition: u32, code: ErrorCode) -> Error {
        let what = format_args!("cannot read topic {:?}, partition {partition}", self.topic);
        Error::rejected(what, code, None).at(Stage::Fetch)
    }
}

/// Whether trying again could help.
pub(crate) fn may_pass(error: &Error) -> bool {
    let network = matches!(error.kind(), ErrorKind::Connection | ErrorKind::TimedOut);
    // The reader has connected before, so a certificate or a token is being replaced.
    error.is_security() || error.code().map_or(network, ErrorCode::is_retriable)
}
