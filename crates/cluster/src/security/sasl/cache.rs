//! Keeps a token or AWS keys fresh, with no help from the application.

use std::pin::Pin;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use kurier_auth::{FetchFailure, Token};
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::runtime::IoThread;
use crate::types::{Backoff, Error, ErrorKind};

const RETRY: Backoff = Backoff::millis(100, 10_000);
/// After this many failures in a row, a login fails at once and does not wait for the next try.
const FAILURES_TO_REPORT: u32 = 3;
/// Timers stop while a machine is suspended, so the wall clock is read this often.
const CLOCK_CHECK: Duration = Duration::from_secs(5);

/// A token or a key, which expires.
pub(super) trait Credential: Clone + Send + Sync + 'static {
    /// How an error begins when there is none.
    const MISSING: &str;

    fn expires_at(&self) -> SystemTime;

    /// Fails if it must not be sent.
    fn check(&self) -> Result<(), &'static str> {
        Ok(())
    }

    fn life_left(&self) -> Option<Duration> {
        self.expires_at().duration_since(SystemTime::now()).ok()
    }
}

impl Credential for Token {
    const MISSING: &str = "the token source gave no token";

    fn expires_at(&self) -> SystemTime {
        self.expires_at()
    }

    fn check(&self) -> Result<(), &'static str> {
        self.check()
    }
}

#[cfg(feature = "aws")]
impl Credential for kurier_auth::aws::Keys {
    const MISSING: &str = "the login cannot be signed";

    fn expires_at(&self) -> SystemTime {
        self.expires_at
    }
}

type SourceError = Box<dyn std::error::Error + Send + Sync>;
type Fetching<C> = Pin<Box<dyn Future<Output = Result<C, SourceError>> + Send>>;
pub(super) type Fetch<C> = Arc<dyn Fn() -> Fetching<C> + Send + Sync>;

pub(super) struct Source<C> {
    pub(super) fetch: Fetch<C>,
    /// How long each call may take.
    pub(super) timeout: Duration,
    /// Whether the source logs the errors that it returns, so that they must not be logged again.
    pub(super) logs_errors: bool,
}

struct State<C> {
    credential: Option<C>,
    /// How many calls of the source have failed since one last succeeded.
    failures: u32,
    last_failure: Option<FetchFailure>,
}

impl<C: Credential> State<C> {
    fn new(credential: Option<C>) -> Self {
        Self {
            credential,
            failures: 0,
            last_failure: None,
        }
    }

    fn valid(&self) -> Option<&C> {
        let credential = self.credential.as_ref();
        credential.filter(|credential| credential.life_left().is_some())
    }

    fn is_settled(&self) -> bool {
        let was_refused = matches!(self.last_failure, Some(FetchFailure::Refused(_)));
        self.valid().is_some() || was_refused || self.failures >= FAILURES_TO_REPORT
    }

    fn why_missing(&self) -> Error {
        let (kind, why) = match &self.last_failure {
            Some(FetchFailure::Refused(why)) => (ErrorKind::Authentication, why.as_str()),
            // Nobody has refused anything, so the error is of a kind that lets records go on waiting.
            Some(FetchFailure::Unavailable(why)) => (ErrorKind::Connection, why.as_str()),
            None => (ErrorKind::Connection, "it has not answered"),
        };
        Error::new(kind, format!("{}: {why}", C::MISSING))
    }
}

pub(super) struct Cache<C> {
    state: watch::Receiver<State<C>>,
    refused: Arc<Notify>,
    /// The source has a thread of its own, so that it holds up no connection if it blocks.
    _thread: IoThread,
}

impl<C: Credential> Cache<C> {
    /// Starts calling `source`.
    pub(super) fn start(source: Source<C>) -> Result<Self, Error> {
        let (sender, receiver) = watch::channel(State::new(None));
        let refused = Arc::new(Notify::new());
        let refresher = Refresher {
            source,
            state: sender,
            refused: refused.clone(),
            random: fastrand::Rng::new(),
        };
        let thread = IoThread::start("kurier-token")?;
        thread.handle().spawn(refresher.run());
        Ok(Self {
            state: receiver,
            refused,
            _thread: thread,
        })
    }

    /// Waits for a credential that has not expired.
    pub(super) async fn current(&self) -> Result<C, Error> {
        // If the refresher has gone, the state that it left still gives the answer.
        let _ = self.state.clone().wait_for(State::is_settled).await;
        let state = self.state.borrow();
        let credential = state.valid().cloned();
        credential.ok_or_else(|| state.why_missing())
    }

    /// Why there is no valid credential, if there is none.
    pub(super) fn last_error(&self) -> Option<Error> {
        let state = self.state.borrow();
        state.valid().is_none().then(|| state.why_missing())
    }

    /// Asks for a new credential, because a broker has refused the current one.
    pub(super) fn report_refused(&self) {
        self.refused.notify_waiters();
    }
}

/// The task that calls the source.
struct Refresher<C> {
    source: Source<C>,
    state: watch::Sender<State<C>>,
    refused: Arc<Notify>,
    random: fastrand::Rng,
}

struct Failure {
    why: FetchFailure,
    is_logged: bool,
}

impl<C: Credential> Refresher<C> {
    async fn run(mut self) {
        let mut refusals = 0_u32;
        loop {
            let credential = self.fetch_until_given().await;
            let fetched_at = SystemTime::now();
            let use_for = credential.life_left().unwrap_or_default() / 5 * 4;
            // The wait for a refusal starts before any login can see the credential.
            let refusal = self.refused.notified();
            self.state.send_replace(State::new(Some(credential)));
            refusals = tokio::select! {
                () = sleep_by_wall_clock(fetched_at, use_for) => 0,
                () = refusal => refusals.saturating_add(1),
            };
            // A source may keep giving a credential that is refused or is about to expire. The
            // pause keeps it from being called in a tight loop.
            if refusals > 0 || use_for < RETRY.base {
                sleep(RETRY.after(refusals, &mut self.random)).await;
            }
        }
    }

    async fn fetch_until_given(&mut self) -> C {
        let mut failures = 0_u32;
        loop {
            let Failure { why, is_logged } = match self.fetch().await {
                Ok(credential) => return credential,
                Err(failure) => failure,
            };
            failures = failures.saturating_add(1);
            if !is_logged {
                tracing::warn!(why = why.to_string(), failures, "the token source failed");
            }
            self.state.send_modify(|state| {
                state.failures = failures;
                state.last_failure = Some(why);
            });
            sleep(RETRY.after(failures, &mut self.random)).await;
        }
    }

    async fn fetch(&self) -> Result<C, Failure> {
        let unlogged = |why: &str| Failure {
            why: FetchFailure::Unavailable(why.to_owned()),
            is_logged: false,
        };
        // A task of its own catches a panic in the source, and dropping the set cancels the call.
        let mut task = JoinSet::new();
        let fetch = self.source.fetch.clone();
        task.spawn(async move { fetch().await.map_err(classify) });
        let limit = self.source.timeout;
        let Ok(joined) = timeout(limit, task.join_next()).await else {
            return Err(unlogged(&format!("no answer in {limit:?}")));
        };
        let Some(Ok(answer)) = joined else {
            return Err(unlogged("it panicked"));
        };
        let credential = answer.map_err(|why| Failure {
            why,
            is_logged: self.source.logs_errors,
        })?;
        credential.check().map_err(unlogged)?;
        if let Ok(ago) = credential.expires_at().elapsed() {
            return Err(unlogged(&format!(
                "the token had already expired, {} s ago; check this machine's clock",
                ago.as_secs()
            )));
        }
        Ok(credential)
    }
}

/// Only the built-in sources tell a refusal from an outage.
fn classify(error: SourceError) -> FetchFailure {
    match error.downcast() {
        Ok(failure) => *failure,
        Err(other) => FetchFailure::Unavailable(other.to_string()),
    }
}

/// Ends when the wall clock shows that `time` has passed since `start`.
async fn sleep_by_wall_clock(start: SystemTime, time: Duration) {
    while let Some(left) = time.checked_sub(start.elapsed().unwrap_or_default()) {
        sleep(left.clamp(Duration::from_millis(1), CLOCK_CHECK)).await;
    }
}
