//! Keeps an OAUTHBEARER token fresh, with no help from the application.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::token::{Token, TokenSource};
use crate::runtime::IoThread;
use crate::types::{Backoff, Error, ErrorKind};

const RETRY: Backoff = Backoff::millis(100, 10_000);
/// After this many failures in a row, a login fails at once and does not wait for the next try.
const FAILURES_TO_REPORT: u32 = 3;
/// Timers stop while a machine is suspended, so the wall clock is read this often.
const CLOCK_CHECK: Duration = Duration::from_secs(5);

#[derive(Default)]
struct State {
    token: Option<Token>,
    /// How many calls of the source have failed since one last gave a token.
    failures: u32,
    last_failure: Option<String>,
}

impl State {
    fn valid_token(&self) -> Option<&Token> {
        let token = self.token.as_ref();
        token.filter(|token| token.life_left().is_some())
    }

    fn why_no_token(&self) -> Error {
        let why = self.last_failure.as_deref();
        let why = why.unwrap_or("it has not answered");
        // No broker has refused anything, so the error is of a kind that lets records go on waiting.
        Error::new(
            ErrorKind::Connection,
            format!("the token source gave no token: {why}"),
        )
    }
}

pub(super) struct TokenCache {
    state: watch::Receiver<State>,
    refused: Arc<Notify>,
    /// The source has a thread of its own, so that it holds up no connection if it blocks.
    _thread: IoThread,
}

impl TokenCache {
    /// Starts calling `source`. Each call may take `timeout`.
    pub(super) fn start(
        source: Arc<dyn TokenSource>,
        timeout: Duration,
        source_logs_errors: bool,
    ) -> Result<Self, Error> {
        let (sender, receiver) = watch::channel(State::default());
        let refused = Arc::new(Notify::new());
        let refresher = Refresher {
            source,
            source_logs_errors,
            timeout,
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

    /// Waits for a token that has not expired.
    pub(super) async fn current(&self) -> Result<Token, Error> {
        let is_settled =
            |state: &State| state.valid_token().is_some() || state.failures >= FAILURES_TO_REPORT;
        // If the refresher has gone, the state that it left still gives the answer.
        let _ = self.state.clone().wait_for(is_settled).await;
        let state = self.state.borrow();
        let token = state.valid_token().cloned();
        token.ok_or_else(|| state.why_no_token())
    }

    /// Why there is no valid token, if there is none.
    pub(super) fn last_error(&self) -> Option<Error> {
        let state = self.state.borrow();
        state.valid_token().is_none().then(|| state.why_no_token())
    }

    /// Asks for a new token, because a broker has refused the current one.
    pub(super) fn report_refused(&self) {
        self.refused.notify_waiters();
    }
}

/// The task that calls the source.
struct Refresher {
    source: Arc<dyn TokenSource>,
    source_logs_errors: bool,
    timeout: Duration,
    state: watch::Sender<State>,
    refused: Arc<Notify>,
    random: fastrand::Rng,
}

struct Failure {
    why: String,
    is_logged: bool,
}

impl Refresher {
    async fn run(mut self) {
        let mut refusals = 0_u32;
        loop {
            let token = self.fetch_until_given().await;
            let fetched_at = SystemTime::now();
            let use_for = token.life_left().unwrap_or_default() / 5 * 4;
            // The wait for a refusal starts before any login can see the token.
            let refusal = self.refused.notified();
            self.state.send_replace(State {
                token: Some(token),
                ..State::default()
            });
            refusals = tokio::select! {
                () = sleep_by_wall_clock(fetched_at, use_for) => 0,
                () = refusal => refusals.saturating_add(1),
            };
            // A source may keep giving a token that is refused or is about to expire. The pause
            // keeps it from being called in a tight loop.
            if refusals > 0 || use_for < RETRY.base {
                sleep(RETRY.after(refusals, &mut self.random)).await;
            }
        }
    }

    async fn fetch_until_given(&mut self) -> Token {
        let mut failures = 0_u32;
        loop {
            let Failure { why, is_logged } = match self.fetch().await {
                Ok(token) => return token,
                Err(failure) => failure,
            };
            failures = failures.saturating_add(1);
            if !is_logged {
                tracing::warn!(why, failures, "the token source failed");
            }
            self.state.send_modify(|state| {
                state.failures = failures;
                state.last_failure = Some(why);
            });
            sleep(RETRY.after(failures, &mut self.random)).await;
        }
    }

    async fn fetch(&self) -> Result<Token, Failure> {
        let unlogged = |why: &str| Failure {
            why: why.to_owned(),
            is_logged: false,
        };
        // A task of its own catches a panic in the source, and dropping the set cancels the call.
        let mut task = JoinSet::new();
        let source = self.source.clone();
        task.spawn(async move { source.token().await.map_err(|error| error.to_string()) });
        let Ok(joined) = timeout(self.timeout, task.join_next()).await else {
            return Err(unlogged(&format!("no answer in {:?}", self.timeout)));
        };
        let Some(Ok(answer)) = joined else {
            return Err(unlogged("it panicked"));
        };
        let token = answer.map_err(|why| Failure {
            why,
            is_logged: self.source_logs_errors,
        })?;
        token.check().map_err(unlogged)?;
        Ok(token)
    }
}

/// Ends when the wall clock shows that `time` has passed since `start`.
async fn sleep_by_wall_clock(start: SystemTime, time: Duration) {
    while let Some(left) = time.checked_sub(start.elapsed().unwrap_or_default()) {
        sleep(left.clamp(Duration::from_millis(1), CLOCK_CHECK)).await;
    }
}
