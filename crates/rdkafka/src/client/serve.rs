//! Running the callbacks.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant, UNIX_EPOCH};

use kurier::Token;
use kurier_producer::internal::CompletedBatch;

use super::events::{Event, Notice};
use super::{Client, ClientContext};
use crate::config::RDKafkaLogLevel;
use crate::error::{KafkaError, RDKafkaErrorCode};
use crate::sync::lock;

/// How often a producer that can fail for good is looked at, if nothing else happens.
const FATAL_CHECK: Duration = Duration::from_secs(1);

/// Keeps the first panic of several callbacks, so that it costs no other record its report.
#[derive(Default)]
pub(crate) struct Panics(Option<Box<dyn Any + Send>>);

impl Panics {
    #[inline]
    pub(crate) fn catch(&mut self, callback: impl FnOnce()) {
        if let Err(panic) = catch_unwind(AssertUnwindSafe(callback)) {
            self.0.get_or_insert(panic);
        }
    }
}

/// Runs the delivery callback for each record of a batch.
pub(crate) type Report<C> = fn(&Client<C>, &CompletedBatch, &mut Panics);

impl<C: ClientContext> Client<C> {
    /// Runs callbacks until `work` ends or the deadline passes, and those that wait even if it
    /// already has. A callback's panic goes on to the caller.
    pub(crate) fn serve_until<T>(
        &self,
        deadline: Instant,
        work: impl Future<Output = T>,
    ) -> Option<T> {
        // Inside a Tokio task its budget would run out, and only the blocked task can renew it.
        let mut work = pin!(tokio::task::coop::unconstrained(work));
        let waker = Waker::from(Arc::clone(&self.events));
        let mut poll = || work.as_mut().poll(&mut Context::from_waker(&waker));
        loop {
            let (backlog, mark) = self.events.backlog();
            let mut panics = Panics::default();
            for event in std::iter::from_fn(|| self.events.next()).take(backlog) {
                match event {
                    Event::Batch(batch) => self
                        .report
                        .iter()
                        .for_each(|f| f(self, &batch, &mut panics)),
                    Event::Notice(notice) => panics.catch(|| self.tell(notice)),
                }
            }
            let mut wake_at = deadline;
            panics.catch(|| wake_at = self.serve_timers(deadline));
            if let Some(panic) = panics.0 {
                std::panic::resume_unwind(panic);
            }
            match poll() {
                Poll::Ready(output) => return Some(output),
                Poll::Pending if Instant::now() >= deadline => return None,
                Poll::Pending => self.events.wait(mark, wake_at),
            }
        }
    }

    fn tell(&self, notice: Notice) {
        match notice {
            Notice::Log(level, ..) if level as u8 > self.log_level as u8 => {}
            Notice::Log(level, facility, line) => self.context.log(level, facility, &line),
            Notice::Error(code, reason) => self.context.error(KafkaError::Global(code), &reason),
            Notice::TokenWanted(reply) if reply.is_canceled() => {}
            Notice::TokenWanted(reply) => _ = reply.send(self.fetch_token()),
        }
    }

    fn fetch_token(&self) -> Result<Token, String> {
        let made = self
            .context
            .generate_oauth_token(self.settings.given("sasl.oauthbearer.config"));
        let made = made.map_err(|why| why.to_string()).inspect_err(|why| {
            let reason = format!("generate_oauth_token failed: {why}");
            self.tell(Notice::Error(RDKafkaErrorCode::Authentication, reason));
        })?;
        // Past the year 9999 is as good as never, and any system's clock can hold that.
        let millis = made.lifetime_ms.clamp(0, 253_402_300_800_000) as u64;
        Ok(Token::new(
            made.token,
            UNIX_EPOCH + Duration::from_millis(millis),
        ))
    }

    /// Returns when it is next needed, or `latest`.
    fn serve_timers(&self, mut latest: Instant) -> Instant {
        if self.can_die() && !self.has_told_death.load(Relaxed) {
            latest = latest.min(Instant::now() + FATAL_CHECK);
            if let Some((code, why)) = self.fatal_error()
                && !self.has_told_death.swap(true, Relaxed)
            {
                let reason = format!("Fatal error: {}: {why}", code.text());
                self.tell(Notice::Log(RDKafkaLogLevel::Emerg, "FATAL", reason.clone()));
                self.tell(Notice::Error(code, reason));
            }
        }
        let Some(gatherer) = &self.statistics else {
            return latest;
        };
        let (statistics, due) =
            lock(gatherer).gather_if_due(&self.producer, self.events.backlog().0);
        if let Some(json) = statistics.and_then(|statistics| serde_json::to_vec(&statistics).ok()) {
            self.context.stats_raw(&json);
        }
        latest.min(due)
    }
}
