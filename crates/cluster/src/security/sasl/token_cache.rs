//! Keeping a token fresh, with no help from the application.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::{Token, TokenSource};
use crate::runtime::IoThread;
use crate::types::{Backoff, Error, ErrorKind};

const RETRY: Backoff = Backoff::millis(100, 10_000);
/// After this many in a row, a login fails at once and does not wait for the next try.
const FAILURES_TO_REPORT: u32 = 3;
/// Timers stop while a machine is suspended, so the wall clock is looked at this often.
const CLOCK_CHECK: Duration = Duration::from_secs(5);

#[derive(Default)]
struct State {
    token: Option<Token>,
    failures: u32,
    last_failure: Option<String>,
}

impl State {
    fn valid(&self) -> Option<&Token> {
        self.token
            .as_ref()
            .filter(|token| token.life_left().is_some())
    }

    fn why_none(&self) -> Error {
        let why = self
            .last_failure
            .as_deref()
            .unwrap_or("it has not answered");
        // No broker has refused anything, so records go on waiting.
        Error::new(
            ErrorKind::Connection,
            format!("the token source gave no token: {why}"),
        )
    }
}

pub(super) struct TokenCache {
    state: watch::Receiver<State>,
    refused: Arc<Notify>,
    /// Its own, so that a source that blocks holds up no connection.
    _thread: IoThread,
}

impl TokenCache {
    pub(super) fn start(source: Arc<dyn TokenSource>, patience: Duration) -> Result<Self, Error> {
        let ((publish, state), refused) =
            (watch::channel(State::default()), Arc::new(Notify::new()));
        let _thread = IoThread::start("kurier-token")?;
        _thread
            .handle()
            .spawn(keep_fresh(source, patience, publish, refused.clone()));
        Ok(Self {
            state,
            refused,
            _thread,
        })
    }

    /// Waits for a token that has not expired.
    pub(super) async fn current(&self) -> Result<Token, Error> {
        let settled =
            |state: &State| state.valid().is_some() || state.failures >= FAILURES_TO_REPORT;
        let _ = self.state.clone().wait_for(settled).await;
        let state = self.state.borrow();
        state.valid().cloned().ok_or_else(|| state.why_none())
    }

    pub(super) fn trouble(&self) -> Option<Error> {
        let state = self.state.borrow();
        state.valid().is_none().then(|| state.why_none())
    }

    pub(super) fn report_refused(&self) {
        self.refused.notify_waiters();
    }
}

async fn keep_fresh(
    source: Arc<dyn TokenSource>,
    patience: Duration,
    state: watch::Sender<State>,
    refused: Arc<Notify>,
) {
    let (mut failures, mut refusals, mut random) = (0_u32, 0_u32, fastrand::Rng::new());
    loop {
        let token = match fetch(source.clone(), patience).await {
            Ok(token) => token,
            Err(why) => {
                failures = failures.saturating_add(1);
                tracing::warn!(why, failures, "the token source failed");
                state.send_modify(|s| (s.failures, s.last_failure) = (failures, Some(why)));
                sleep(RETRY.after(failures, &mut random)).await;
                continue;
            }
        };
        let (fetched_at, use_for) = (
            SystemTime::now(),
            token.life_left().unwrap_or_default() / 5 * 4,
        );
        failures = 0;
        let refusal = refused.notified();
        state.send_replace(State {
            token: Some(token),
            ..State::default()
        });
        let aging = async {
            while let Some(left) = use_for.checked_sub(fetched_at.elapsed().unwrap_or_default()) {
                sleep(left.clamp(Duration::from_millis(1), CLOCK_CHECK)).await;
            }
        };
        refusals = tokio::select! {
            () = aging => 0,
            () = refusal => refusals.saturating_add(1),
        };
        // A source that keeps giving a token that is refused, or about to expire, is not hammered.
        if refusals > 0 || use_for < RETRY.base {
            sleep(RETRY.after(refusals, &mut random)).await;
        }
    }
}

async fn fetch(source: Arc<dyn TokenSource>, patience: Duration) -> Result<Token, String> {
    // A task of its own catches a panic, and the set's drop cancels it.
    let mut task = JoinSet::new();
    task.spawn(async move { source.token().await.map_err(|error| error.to_string()) });
    match timeout(patience, task.join_next()).await {
        Ok(Some(Ok(fetched))) => fetched.and_then(|token| Ok(token.check().map(|()| token)?)),
        Ok(_) => Err("it panicked".to_owned()),
        Err(_) => Err(format!("no answer in {patience:?}")),
    }
}
