//! One run of one Rust client. All go through the same sending loop.

mod confluent;
mod floor;
mod krafka;
mod kurier;
mod with_rdkafka {
    include!("rdkafka_api.rs");
}
mod with_drop_in {
    use kurier_rdkafka as rdkafka;
    include!("rdkafka_api.rs");
}

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use anyhow::Result;
use cpu_time::ProcessTime;

use crate::job::{Job, Measured};
use crate::load::{Cursor, Load};
use crate::peer::Peer;

/// Successes seen by callbacks. A static spares each callback an allocation and a reference count.
static CALLED_BACK: AtomicU64 = AtomicU64::new(0);

fn count_success() {
    CALLED_BACK.fetch_add(1, Ordering::Relaxed);
}

trait Client: Send + Sync + 'static {
    /// What a send gives back; nothing, if a callback sees the result.
    type Pending: Send;
    /// How many records one `send` takes.
    const RECORDS_PER_SEND: u64 = 1;

    fn send(&self, load: &mut Cursor) -> impl Future<Output = Result<Self::Pending>> + Send;

    /// How many of its records succeeded, if that is known yet.
    fn look(&self, pending: &mut Self::Pending) -> Option<u64>;

    fn flush(&self) -> impl Future<Output = Result<()>> + Send;

    /// Sends one record and waits for its acknowledgement.
    fn round_trip(&self, load: &mut Cursor) -> impl Future<Output = Result<()>> + Send;
}

#[derive(Default)]
struct Tally {
    sent: u64,
    acknowledged: u64,
    latencies: Vec<Duration>,
}

pub fn run(peer: Peer, job: Job) -> Result<Measured> {
    let load = Box::leak(Box::new(Load::new(&job)));
    let job = &*Box::leak(Box::new(job));
    let mut runtime = match std::thread::available_parallelism()?.get() {
        1 => tokio::runtime::Builder::new_current_thread(),
        _ => tokio::runtime::Builder::new_multi_thread(),
    };
    runtime.enable_all().build()?.block_on(async {
        match peer {
            Peer::Floor => {
                let mut floor = floor::Floor::connect(job, load)?;
                measure(job, async |until| floor.run(until)).await
            }
            Peer::Kurier | Peer::KurierOnRuntime => {
                drive(kurier::OneByOne::new(job)?, job, load).await
            }
            Peer::KurierSendAll => drive(kurier::InBulk::new(job)?, job, load).await,
            Peer::ConfluentKafka => drive(confluent::Confluent::new(job)?, job, load).await,
            Peer::Krafka => drive(krafka::Krafka::new(job).await?, job, load).await,
            Peer::Rdkafka | Peer::RdkafkaThreaded | Peer::RdkafkaFutures => {
                with_rdkafka::run(job, load).await
            }
            Peer::DropInThreaded | Peer::DropInFutures => with_drop_in::run(job, load).await,
            Peer::Java | Peer::FranzGo => anyhow::bail!("that client is a program of its own"),
        }
    })
}

async fn measure(
    job: &Job,
    mut phase: impl AsyncFnMut(Instant) -> Result<Tally>,
) -> Result<Measured> {
    let warm_up = phase(Instant::now() + Duration::from_secs_f64(job.warm_up_seconds)).await?;
    let (start, cpu) = (Instant::now(), ProcessTime::now());
    let mut timed = phase(start + Duration::from_secs_f64(job.seconds)).await?;
    let (seconds, cpu_seconds) = (start.elapsed().as_secs_f64(), cpu.elapsed().as_secs_f64());
    timed.latencies.sort();
    let micros = |percent: usize| {
        Some(
            timed
                .latencies
                .get(timed.latencies.len() * percent / 100)?
                .as_secs_f64()
                * 1e6,
        )
    };
    Ok(Measured {
        sent: warm_up.sent + timed.sent,
        acknowledged: warm_up.acknowledged + timed.acknowledged,
        timed: timed.sent,
        seconds,
        cpu_seconds,
        latency_micros: micros(50).zip(micros(99)),
        batch_bytes: None,
    })
}

async fn drive<C: Client>(client: C, job: &'static Job, load: &'static Load) -> Result<Measured> {
    let client = Arc::new(client);
    measure(job, async |until| {
        if job.one_at_a_time() {
            return one_at_a_time(&*client, load.cursor(), until).await;
        }
        let spawn = |_| tokio::spawn(stream(client.clone(), job, load.cursor(), until));
        let mut tally = Tally::default();
        for task in (0..job.tasks).map(spawn).collect::<Vec<_>>() {
            let done = task.await??;
            tally.sent += done.sent;
            tally.acknowledged += done.acknowledged;
        }
        tally.acknowledged += CALLED_BACK.swap(0, Ordering::Relaxed);
        Ok(tally)
    })
    .await
}

async fn stream<C: Client>(
    client: Arc<C>,
    job: &Job,
    mut load: Cursor,
    until: Instant,
) -> Result<Tally> {
    let sends_between_looks = (256 / C::RECORDS_PER_SEND).max(1);
    // Many tasks on one thread take turns only if they yield.
    let yield_every = if job.tasks > 1 && job.yield_every == 0 {
        256
    } else {
        job.yield_every
    };
    let (mut tally, mut pending) = (Tally::default(), VecDeque::new());
    let reap = |pending: &mut VecDeque<C::Pending>| {
        let mut succeeded = 0;
        while let Some(count) = pending.front_mut().and_then(|oldest| client.look(oldest)) {
            succeeded += count;
            pending.pop_front();
        }
        succeeded
    };
    while Instant::now() < until {
        for _ in 0..sends_between_looks {
            pending.push_back(client.send(&mut load).await?);
        }
        tally.sent += sends_between_looks * C::RECORDS_PER_SEND;
        tally.acknowledged += reap(&mut pending);
        if yield_every > 0 && tally.sent % yield_every == 0 {
            tokio::task::yield_now().await;
        }
    }
    client.flush().await?;
    tally.acknowledged += reap(&mut pending);
    Ok(tally)
}

async fn one_at_a_time(client: &impl Client, mut load: Cursor, until: Instant) -> Result<Tally> {
    let mut latencies = Vec::with_capacity(1 << 20);
    let mut start = Instant::now();
    while start < until {
        client.round_trip(&mut load).await?;
        let end = Instant::now();
        latencies.push(end - start);
        start = end;
    }
    Ok(Tally {
        sent: latencies.len() as u64,
        acknowledged: latencies.len() as u64,
        latencies,
    })
}

/// The result of a future that is already done.
fn peek<F: Future + Unpin>(future: &mut F) -> Option<F::Output> {
    let mut context = std::task::Context::from_waker(std::task::Waker::noop());
    // Past its budget, Tokio would call a finished future pending.
    match std::pin::pin!(tokio::task::unconstrained(future)).poll(&mut context) {
        std::task::Poll::Ready(output) => Some(output),
        std::task::Poll::Pending => None,
    }
}
