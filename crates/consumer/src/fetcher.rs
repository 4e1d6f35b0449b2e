//! The reader's task: it keeps one round going with each leader, and follows leaders that move.

use std::collections::BTreeMap;
use std::time::Duration;

use kurier_cluster::io::{Session, bootstrap, dial};
use kurier_cluster::{Address, Error, ErrorKind, Stage};
use kurier_protocol::messages::MetadataResponse;
use kurier_protocol::{ErrorCode, Uuid, check_topic_name};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::round::{Harvest, Progress, Round, may_pass};
use crate::{FetchedBatch, Position, ReaderBuilder};

/// Any broker can answer for metadata, so a silent one is soon given up for another.
const METADATA_PATIENCE: Duration = Duration::from_secs(5);
/// How often added partitions are looked for, if `metadata.max.age.ms` is longer.
const LONGEST_METADATA_AGE: Duration = Duration::from_secs(30);
/// A broker that answers at once with nothing must not make the reader spin.
const EMPTY_ROUND: Duration = Duration::from_millis(10);

struct Cursor {
    progress: Progress,
    /// `None` from a failure until the next metadata.
    leader: Option<i32>,
    busy: bool,
    /// The round that last brought it records.
    served: u64,
    trouble: Option<(Error, Instant)>,
}

impl Cursor {
    fn is_done(&self) -> bool {
        matches!(self.progress, Progress::At { next, end } if next >= end)
    }

    fn note(&mut self, error: Error) {
        let since = self
            .trouble
            .take()
            .map_or_else(Instant::now, |(_, since)| since);
        (self.leader, self.trouble) = (None, Some((error, since)));
    }
}

struct Finished {
    broker: i32,
    round: Round,
    result: Result<(Session, Harvest), Error>,
}

pub(crate) struct Fetcher {
    settings: ReaderBuilder,
    cursors: BTreeMap<u32, Cursor>,
    brokers: BTreeMap<i32, Address>,
    /// A broker's entry is `None` while a round has its connection.
    sessions: BTreeMap<i32, Option<Session>>,
    rounds: JoinSet<Finished>,
    rounds_done: u64,
    topic_id: Uuid,
    refresh_at: Instant,
    failures: u32,
    random: fastrand::Rng,
}

impl Fetcher {
    pub(crate) fn new(settings: ReaderBuilder) -> Self {
        Self {
            settings,
            cursors: BTreeMap::new(),
            brokers: BTreeMap::new(),
            sessions: BTreeMap::new(),
            rounds: JoinSet::new(),
            rounds_done: 0,
            topic_id: Uuid::nil(),
            refresh_at: Instant::now(),
            failures: 0,
            random: fastrand::Rng::new(),
        }
    }

    pub(crate) async fn run(
        &mut self,
        out: &mpsc::Sender<Result<Vec<FetchedBatch>, Error>>,
    ) -> Result<(), Error> {
        let topic = self.settings.topic.clone();
        check_topic_name(&topic).map_err(|why| Error::new(ErrorKind::InvalidTopic, why))?;
        let metadata = bootstrap(self.settings.client.config())
            .await?
            .metadata(&[&topic])
            .await?;
        self.take_metadata(&metadata)?;
        while !self.cursors.values().all(Cursor::is_done) {
            self.start_rounds();
            tokio::select! {
                biased;
                () = sleep_until(self.refresh_at) => self.refresh().await?,
                Some(Ok(finished)) = self.rounds.join_next() => {
                    let (batches, verdict) = self.take_round(finished);
                    if !batches.is_empty() {
                        let offered_at = Instant::now();
                        let _ = out.send(Ok(batches)).await;
                        // Time spent waiting for the caller is no broker's fault.
                        let troubles = self.cursors.values_mut().filter_map(|c| c.trouble.as_mut());
                        troubles.for_each(|(_, since)| *since += offered_at.elapsed());
                    }
                    verdict?;
                }
            }
        }
        Ok(())
    }

    async fn refresh(&mut self) -> Result<(), Error> {
        let config = self.settings.client.config().clone();
        let candidates: Vec<_> = self.brokers.values().chain(&config.bootstrap).collect();
        let Some(address) = self.random.choice(candidates).cloned() else {
            return Ok(());
        };
        let silent = address.blame(Error::new(ErrorKind::TimedOut, "no answer to Metadata"));
        let asking = async {
            dial(config, address, METADATA_PATIENCE)
                .await?
                .metadata(&[&self.settings.topic])
                .await
        };
        let answer = timeout(METADATA_PATIENCE, asking)
            .await
            .unwrap_or(Err(silent));
        match answer.and_then(|metadata| self.take_metadata(&metadata)) {
            Err(error) if !may_pass(&error) => return Err(error),
            Err(error) => {
                let lost = self
                    .cursors
                    .values_mut()
                    .filter(|c| c.leader.is_none() && !c.is_done());
                lost.for_each(|cursor| cursor.note(error.clone()));
                self.refresh_at = Instant::now() + LONGEST_METADATA_AGE;
                self.refresh_soon();
            }
            Ok(()) => {}
        }
        let patience = self.settings.patience;
        let mut troubles = self
            .cursors
            .iter()
            .filter_map(|(p, c)| Some((p, c.trouble.as_ref()?)));
        match troubles.find(|(_, (_, since))| since.elapsed() > patience) {
            Some((partition, (cause, _))) => {
                let message = format!("partition {partition} could not be read for {patience:?}");
                Err(Error::new(ErrorKind::TimedOut, message).caused_by(cause.clone()))
            }
            None => Ok(()),
        }
    }

    fn refresh_soon(&mut self) {
        self.failures = self.failures.saturating_add(1);
        let wait = self
            .settings
            .client
            .config()
            .retry_backoff
            .after(self.failures, &mut self.random);
        self.refresh_at = self
            .refresh_at
            .min(Instant::now() + wait.min(LONGEST_METADATA_AGE));
    }

    fn take_metadata(&mut self, metadata: &MetadataResponse) -> Result<(), Error> {
        let ReaderBuilder {
            topic: name,
            assigned,
            takes_all,
            start,
            stop_at_end,
            client,
            ..
        } = &self.settings;
        let refused = |code| {
            Error::rejected(format_args!("cannot read topic {name:?}"), code, None)
                .at(Stage::Metadata)
        };
        let topic = match metadata.topics.first() {
            None => return Err(refused(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)),
            Some(topic) if topic.error_code != 0 => {
                return Err(refused(ErrorCode::new(topic.error_code)));
            }
            Some(topic) => topic,
        };
        let (first, count) = (self.cursors.is_empty(), topic.partitions.len() as u32);
        if let Some((partition, _)) = assigned.range(count..).next().filter(|_| first) {
            let message =
                format!("partition {partition} does not exist: topic {name:?} has {count}");
            return Err(Error::new(ErrorKind::UnknownPartition, message));
        }
        if first {
            self.topic_id = topic.topic_id;
        } else if self.topic_id != topic.topic_id
            && !self.topic_id.is_nil()
            && !topic.topic_id.is_nil()
        {
            let message = format!("topic {name:?} was deleted and made again; open a new reader");
            return Err(Error::new(ErrorKind::UnknownTopic, message));
        }
        let listed = metadata.brokers.iter();
        self.brokers = listed
            .filter_map(|b| {
                Some((
                    *b.node_id,
                    Address::advertised(*b.node_id, &b.host, b.port)?,
                ))
            })
            .collect();

        for entry in &topic.partitions {
            let partition = entry.partition_index as u32;
            let start = assigned
                .get(&partition)
                .copied()
                .or(match (takes_all, first) {
                    (false, _) => None,
                    (true, true) => Some(*start),
                    (true, false) => (!stop_at_end).then_some(Position::Beginning),
                });
            if let Some(progress) = start.map(Progress::Unplaced) {
                let new = Cursor {
                    progress,
                    leader: None,
                    busy: false,
                    served: 0,
                    trouble: None,
                };
                self.cursors.entry(partition).or_insert(new);
            }
            if let Some(cursor) = self.cursors.get_mut(&partition).filter(|c| !c.is_done()) {
                cursor.leader = Some(*entry.leader_id).filter(|id| self.brokers.contains_key(id));
                if cursor.leader.is_none() {
                    cursor.note(refused(ErrorCode::LEADER_NOT_AVAILABLE));
                }
            }
        }
        let age = client
            .config()
            .metadata_max_age
            .clamp(Duration::from_millis(100), LONGEST_METADATA_AGE);
        self.refresh_at = Instant::now() + age;
        if self
            .cursors
            .values()
            .any(|cursor| cursor.leader.is_none() && !cursor.is_done())
        {
            self.refresh_soon();
        }
        Ok(())
    }

    fn start_rounds(&mut self) {
        let mut by_leader: BTreeMap<i32, Vec<(&u32, &mut Cursor)>> = BTreeMap::new();
        for entry in self
            .cursors
            .iter_mut()
            .filter(|(_, cursor)| !cursor.busy && !cursor.is_done())
        {
            let is_free = |leader: &i32| !matches!(self.sessions.get(leader), Some(None));
            if let Some(leader) = entry.1.leader.filter(is_free) {
                by_leader.entry(leader).or_default().push(entry);
            }
        }
        for (broker, mut cursors) in by_leader {
            let Some(address) = self.brokers.get(&broker).cloned() else {
                continue;
            };
            cursors.sort_by_key(|(_, cursor)| cursor.served);
            cursors
                .iter_mut()
                .for_each(|(_, cursor)| cursor.busy = true);
            let round = Round {
                topic: self.settings.topic.clone(),
                stop_at_end: self.settings.stop_at_end,
                read_committed: self.settings.read_committed,
                partitions: cursors
                    .iter()
                    .map(|&(&p, ref cursor)| (p, cursor.progress))
                    .collect(),
            };
            let kept = self
                .sessions
                .insert(broker, None)
                .flatten()
                .filter(|s| s.address == address);
            let config = self.settings.client.config().clone();
            self.rounds.spawn(async move {
                let (started, patience) = (Instant::now(), config.setup_timeout.base);
                let exchange = async {
                    let mut session = match kept {
                        Some(session) => session,
                        None => dial(config, address, patience).await?,
                    };
                    let harvest = round.run(&mut session).await?;
                    if harvest.batches.is_empty() {
                        sleep(EMPTY_ROUND.saturating_sub(started.elapsed())).await;
                    }
                    Ok((session, harvest))
                };
                Finished {
                    broker,
                    result: exchange.await,
                    round,
                }
            });
        }
    }

    /// The batches are good even if the verdict ends the reader.
    fn take_round(&mut self, finished: Finished) -> (Vec<FetchedBatch>, Result<(), Error>) {
        let Finished {
            broker,
            round,
            result,
        } = finished;
        self.sessions.remove(&broker);
        self.rounds_done += 1;
        let (mut harvest, failure) = match result {
            Ok((session, harvest)) => {
                self.sessions.insert(broker, Some(session));
                (harvest, None)
            }
            Err(error) => (Harvest::default(), Some(error)),
        };
        let (mut verdict, mut troubled) = (Ok(()), false);
        for (partition, _) in round.partitions {
            let Some(cursor) = self.cursors.get_mut(&partition) else {
                continue;
            };
            cursor.busy = false;
            match harvest
                .progress
                .remove(&partition)
                .or(failure.clone().map(Err))
            {
                Some(Ok(progress)) => (cursor.progress, cursor.trouble) = (progress, None),
                Some(Err(error)) if may_pass(&error) => {
                    tracing::debug!(partition, %error, "a fetch failed");
                    cursor.note(error);
                    troubled = true;
                }
                Some(Err(error)) => verdict = Err(error.on_broker(broker)),
                None => {}
            }
        }
        for batch in &harvest.batches {
            self.cursors
                .entry(batch.partition)
                .and_modify(|c| c.served = self.rounds_done);
        }
        if troubled {
            self.refresh_soon();
        } else if self.cursors.values().all(|cursor| cursor.trouble.is_none()) {
            self.failures = 0;
        }
        (harvest.batches, verdict)
    }
}
