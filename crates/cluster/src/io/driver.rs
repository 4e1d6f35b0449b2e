//! A client's I/O task: it runs the client's core, and carries out what the core decides.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{AcqRel, Release};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use tokio::time::{Instant, Sleep};

use super::sockets::Sockets;
use crate::config::ClientConfig;
use crate::machine::{ClientCore, Job};
use crate::runtime::IoThread;
use crate::types::{Clock, Time};

/// After this many rounds the task yields, so that it is a good guest on a shared runtime.
const ROUNDS_PER_POLL: usize = 16;
const LONGEST_SLEEP: Duration = Duration::from_secs(3600);

/// Runs a core over real sockets and a real clock. Dropping the driver drops the core.
#[derive(Debug)]
pub struct Driver<C> {
    sockets: Sockets,
    core: C,
    clock: Clock,
    jobs: JobQueue,
    /// The time for which the timer is set, once it has been set.
    timer_set_for: Option<Time>,
    /// When the core has asked to run next, and the waker by which its callers ask for it sooner.
    wake_at: Time,
    core_waker: Option<Arc<CoreWaker>>,
}

impl<C: ClientCore> Driver<C> {
    /// `config` and `clock` must be the ones that the core goes by.
    pub fn new(core: C, config: Arc<ClientConfig>, clock: Clock) -> Self {
        Self {
            sockets: Sockets::new(config),
            core,
            clock,
            jobs: JobQueue::default(),
            timer_set_for: None,
            wake_at: Time::ZERO,
            core_waker: None,
        }
    }

    /// Starts the driver on `thread`, and keeps the thread alive until the core has finished.
    pub fn spawn_on(self, thread: Arc<IoThread>) {
        thread.handle().clone().spawn(async move {
            self.run().await;
            drop(thread);
        });
    }

    /// [`Driver::spawn_on`], for a driver that has been running on another runtime.
    pub(super) fn move_to(mut self, thread: Arc<IoThread>) {
        self.core.leave_runtime();
        self.timer_set_for = None;
        self.wake_at = Time::ZERO;
        thread.handle().clone().spawn(async move {
            let now = self.clock.now();
            self.sockets
                .move_to_current_runtime(|id, input| self.core.handle(id, input, now));
            self.jobs.move_to_current_runtime();
            self.run().await;
            drop(thread);
        });
    }

    /// Runs until the core has finished.
    pub async fn run(mut self) {
        let mut timer = pin!(new_timer());
        poll_fn(|cx| self.poll(cx, timer.as_mut())).await;
    }

    pub(super) fn poll(&mut self, cx: &mut Context<'_>, mut timer: Pin<&mut Sleep>) -> Poll<()> {
        // The sockets come first: after a stall, answers that have arrived must beat their timeouts.
        let has_input = self.poll_sockets(cx);
        let core_waker = match self.core_waker.take() {
            Some(known) if known.task.will_wake(cx.waker()) => known,
            _ => CoreWaker::new(cx.waker()),
        };
        self.core_waker = Some(core_waker.clone());
        // A large response comes in many pieces, and the core has nothing to do until the last.
        let is_wanted = core_waker.was_woken.swap(false, AcqRel);
        if !has_input
            && !is_wanted
            && self.clock.now() < self.wake_at
            && self.set_timer(timer.as_mut(), self.wake_at, cx)
        {
            return Poll::Pending;
        }
        self.wake_at = Time::ZERO;
        let core_waker = Waker::from(core_waker);
        for _ in 0..ROUNDS_PER_POLL {
            let now = self.clock.now();
            self.core.run(now);
            if self.core.is_finished() {
                return Poll::Ready(());
            }
            while let Some(job) = self.core.next_job() {
                self.jobs.start(job);
            }
            while let Some(action) = self.core.next_action() {
                self.sockets.apply(action);
            }
            if self.poll_sockets(cx) {
                continue;
            }
            let wake_at = self.core.sleep(now, &core_waker);
            if wake_at > now && self.set_timer(timer.as_mut(), wake_at, cx) {
                self.wake_at = wake_at;
                return Poll::Pending;
            }
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }

    /// Returns whether anything happened.
    fn poll_sockets(&mut self, cx: &mut Context<'_>) -> bool {
        let mut input_time = None;
        self.sockets.poll(cx, &mut |id, input| {
            let now = *input_time.get_or_insert_with(|| self.clock.now());
            self.core.handle(id, input, now);
        });
        input_time.is_some()
    }

    /// Returns false if the time has already come. A timer that is set for sooner is left alone,
    /// because waking early costs less than moving the timer for every request.
    fn set_timer(
        &mut self,
        mut timer: Pin<&mut Sleep>,
        wake_at: Time,
        cx: &mut Context<'_>,
    ) -> bool {
        if self.timer_set_for.is_none_or(|set_for| wake_at < set_for) || timer.is_elapsed() {
            let now = self.clock.now();
            let wait = (wake_at - now).min(LONGEST_SLEEP);
            timer.as_mut().reset(Instant::now() + wait);
            self.timer_set_for = Some(now + wait);
        }
        timer.poll(cx).is_pending()
    }
}

/// Wakes the task, and tells it that the core is wanted and not only a socket.
#[derive(Debug)]
struct CoreWaker {
    task: Waker,
    was_woken: AtomicBool,
}

impl CoreWaker {
    /// It starts as woken, since the core has yet to be given it.
    fn new(task: &Waker) -> Arc<Self> {
        Arc::new(Self {
            task: task.clone(),
            was_woken: AtomicBool::new(true),
        })
    }
}

impl Wake for CoreWaker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.was_woken.store(true, Release);
        self.task.wake_by_ref();
    }
}

/// The timer that [`Driver::poll`] needs, on the current runtime.
pub(super) fn new_timer() -> Sleep {
    tokio::time::sleep(LONGEST_SLEEP)
}

/// Jobs that have not started. They wait here and not in the blocking pool, because a pool that
/// shuts down drops its queue, and the core would wait for those jobs for ever.
#[derive(Clone, Debug, Default)]
struct JobQueue(Arc<Mutex<VecDeque<Job>>>);

impl JobQueue {
    fn start(&self, job: Job) {
        self.lock().push_back(job);
        self.run_one();
    }

    fn move_to_current_runtime(&self) {
        let waiting = self.lock().len();
        for _ in 0..waiting {
            self.run_one();
        }
    }

    fn run_one(&self) {
        let queue = self.clone();
        tokio::task::spawn_blocking(move || {
            let next = queue.lock().pop_front();
            if let Some(job) = next {
                job.run();
            }
        });
    }

    fn lock(&self) -> MutexGuard<'_, VecDeque<Job>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
