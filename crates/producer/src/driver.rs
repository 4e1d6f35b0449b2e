//! The I/O task: it runs the core, and carries out what the core decides.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use kurier_cluster::Time;
use kurier_cluster::io::{IoThread, Sockets};
use tokio::time::{Instant, Sleep};

use crate::accumulator::RecordAccumulator;
use crate::core::Core;

/// After this many rounds the task yields, so that it is a good guest on a shared runtime.
const ROUNDS_PER_POLL: usize = 16;
const LONGEST_SLEEP: Duration = Duration::from_secs(3600);

/// Dropping it drops the core, which fails whatever has no outcome yet.
pub(crate) struct Driver {
    sockets: Sockets,
    core: Core,
    accumulator: Arc<RecordAccumulator>,
    /// What the timer is set for.
    armed: Time,
    _thread: Option<IoThread>,
}

impl Driver {
    pub(crate) fn new(core: Core, thread: Option<IoThread>) -> Self {
        let accumulator = core.accumulator().clone();
        let sockets = Sockets::new(Arc::new(accumulator.config.client.clone()));
        Self {
            sockets,
            core,
            accumulator,
            armed: Time::ZERO,
            _thread: thread,
        }
    }

    pub(crate) async fn run(mut self) {
        let mut timer = pin!(tokio::time::sleep(LONGEST_SLEEP));
        poll_fn(|cx| self.poll(cx, timer.as_mut())).await;
    }

    fn poll(&mut self, cx: &mut Context<'_>, mut timer: Pin<&mut Sleep>) -> Poll<()> {
        if let Some(pulse) = &self.accumulator.pulse {
            pulse.beat();
        }
        // Sockets first: after a stall, answers that have arrived must beat their timeouts.
        self.poll_sockets(cx);
        for _ in 0..ROUNDS_PER_POLL {
            let now = self.accumulator.clock.now();
            self.core.run(now);
            if self.core.is_finished() {
                return Poll::Ready(());
            }
            while let Some(job) = self.core.next_job() {
                tokio::task::spawn_blocking(|| job.run());
            }
            while let Some(action) = self.core.next_action() {
                self.sockets.apply(action);
            }
            if self.poll_sockets(cx) {
                continue;
            }
            let wake_at = self.core.sleep(now, cx.waker());
            if wake_at > now && self.arm(timer.as_mut(), wake_at, cx) {
                return Poll::Pending;
            }
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }

    /// Returns whether anything happened.
    fn poll_sockets(&mut self, cx: &mut Context<'_>) -> bool {
        let mut now = None;
        self.sockets.poll(cx, &mut |id, input| {
            self.core.handle(
                id,
                input,
                *now.get_or_insert_with(|| self.accumulator.clock.now()),
            );
        });
        now.is_some()
    }

    /// Returns false if the time has already come. A timer that is set for sooner is left alone:
    /// waking early costs less than moving it for every request.
    fn arm(&mut self, mut timer: Pin<&mut Sleep>, wake_at: Time, cx: &mut Context<'_>) -> bool {
        if wake_at < self.armed || self.armed == Time::ZERO || timer.is_elapsed() {
            let now = self.accumulator.clock.now();
            let wait = (wake_at - now).min(LONGEST_SLEEP);
            timer.as_mut().reset(Instant::now() + wait);
            self.armed = now + wait;
        }
        timer.poll(cx).is_pending()
    }
}
