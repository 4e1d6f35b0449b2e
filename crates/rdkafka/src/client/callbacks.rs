//! Running a client's callbacks on the thread that polls.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant, UNIX_EPOCH};

use kurier::Token;

use super::notices::{Notice, Notices};
use crate::config::NativeClientConfig;
use crate::context::ClientContext;
use crate::error::{KafkaError, RDKafkaErrorCode};
use crate::logging::RDKafkaLogLevel;
use crate::util::Timeout;

/// The end of the year 9999, in milliseconds since 1970. A token that lasts longer is as good as
/// eternal, and every system's clock can hold this time.
const LATEST_EXPIRY_MILLIS: i64 = 253_402_300_800_000;

/// Keeps the first panic of several callbacks, so that the others still run.
#[derive(Default)]
pub(crate) struct Panics {
    first: Option<Box<dyn Any + Send>>,
}

impl Panics {
    #[inline]
    pub(crate) fn catch(&mut self, callback: impl FnOnce()) {
        if let Err(panic) = catch_unwind(AssertUnwindSafe(callback)) {
            self.first.get_or_insert(panic);
        }
    }
}

/// The user's context, and the notices that wait for it.
pub(crate) struct Callbacks<C> {
    context: Arc<C>,
    notices: Arc<Notices>,
    log_level: RDKafkaLogLevel,
    /// `sasl.oauthbearer.config`
    oauthbearer_config: Option<String>,
}

impl<C: ClientContext> Callbacks<C> {
    pub(super) fn new(
        context: Arc<C>,
        log_level: RDKafkaLogLevel,
        settings: &NativeClientConfig,
    ) -> Self {
        Self {
            context,
            notices: Arc::default(),
            log_level,
            oauthbearer_config: settings.given("sasl.oauthbearer.config").map(str::to_owned),
        }
    }

    pub(super) fn context(&self) -> &Arc<C> {
        &self.context
    }

    pub(crate) fn notices(&self) -> &Arc<Notices> {
        &self.notices
    }

    /// [`Callbacks::wait_until`], for work that ends by itself.
    pub(crate) fn wait_for<T>(&self, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        loop {
            if let Some(output) = self.wait_until(Timeout::Never.deadline(), work.as_mut()) {
                return output;
            }
        }
    }

    /// Blocks until `work` ends, or returns `None` at the deadline. Tokens are given meanwhile, since
    /// the work may need a login and the program may have no other thread that polls.
    pub(crate) fn wait_until<T>(
        &self,
        deadline: Instant,
        work: impl Future<Output = T>,
    ) -> Option<T> {
        let mut work = pin!(tokio::task::coop::unconstrained(work));
        let waker = self.waker();
        loop {
            let wake_count = self.notices.wake_count();
            while let Some(request) = self.notices.pop_token_request() {
                self.deliver(request);
            }
            if let Poll::Ready(output) = work.as_mut().poll(&mut Context::from_waker(&waker)) {
                return Some(output);
            }
            if Instant::now() >= deadline {
                return None;
            }
            self.notices.sleep(wake_count, deadline);
        }
    }

    pub(super) fn waker(&self) -> Waker {
        Waker::from(self.notices.clone())
    }

    pub(crate) fn waiting_notices(&self) -> usize {
        self.notices.len()
    }

    /// Runs callbacks until `work` ends, or returns `None` at the deadline. Callbacks that are
    /// waiting run even if the deadline has passed. A callback's panic goes on to the caller.
    ///
    /// `run_own_callbacks` runs those that only this kind of client has, such as a producer's
    /// delivery reports. It returns when it must next be called, if a timer needs that.
    pub(crate) fn serve_until<T>(
        &self,
        deadline: Instant,
        work: impl Future<Output = T>,
        run_own_callbacks: impl Fn(&mut Panics) -> Option<Instant>,
    ) -> Option<T> {
        // Inside a Tokio task its budget would run out, and only the blocked task can renew it.
        let mut work = pin!(tokio::task::coop::unconstrained(work));
        let waker = self.waker();
        loop {
            let wake_count = self.notices.wake_count();
            let mut panics = Panics::default();
            self.deliver_waiting_notices(&mut panics);
            let next_timer = run_own_callbacks(&mut panics);
            if let Some(panic) = panics.first {
                resume_unwind(panic);
            }
            if let Poll::Ready(output) = work.as_mut().poll(&mut Context::from_waker(&waker)) {
                return Some(output);
            }
            if Instant::now() >= deadline {
                return None;
            }
            let wake_at = next_timer.map_or(deadline, |timer| timer.min(deadline));
            self.notices.sleep(wake_count, wake_at);
        }
    }

    /// Leaves the notices that arrive meanwhile, so that a stream of them cannot outlast a deadline.
    fn deliver_waiting_notices(&self, panics: &mut Panics) {
        for _ in 0..self.notices.len() {
            if let Some(notice) = self.notices.pop() {
                panics.catch(|| self.deliver(notice));
            }
        }
    }

    /// Runs the callback that the notice is for.
    pub(crate) fn deliver(&self, notice: Notice) {
        match notice {
            Notice::Log(level, facility, line) => {
                if level as u8 <= self.log_level as u8 {
                    self.context.log(level, facility, &line);
                }
            }
            Notice::Error(code, reason) => self.context.error(KafkaError::Global(code), &reason),
            Notice::TokenWanted(reply) => {
                if !reply.is_canceled() {
                    let _ = reply.send(self.generate_token());
                }
            }
        }
    }

    fn generate_token(&self) -> Result<Token, String> {
        let config = self.oauthbearer_config.as_deref();
        match self.context.generate_oauth_token(config) {
            Ok(token) => {
                let millis = token.lifetime_ms.clamp(0, LATEST_EXPIRY_MILLIS);
                let expiry = UNIX_EPOCH + Duration::from_millis(millis as u64);
                Ok(Token::new(token.token, expiry))
            }
            Err(why) => {
                let reason = format!("generate_oauth_token failed: {why}");
                self.deliver(Notice::Error(RDKafkaErrorCode::Authentication, reason));
                Err(why.to_string())
            }
        }
    }
}
