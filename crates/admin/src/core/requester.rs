//! What a call can wait for: a reply, or a time.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use kurier_cluster::machine::{Cluster, NoAnswer, Peer, Reply, RequestOptions};
use kurier_cluster::state::{MetadataQuery, MetadataSnapshot};
use kurier_cluster::{ClientConfig, Error, ErrorKind, Time};
use kurier_protocol::messages::FetchRequest;
use kurier_protocol::{Api, ErrorCode};
use tokio::sync::oneshot;

use super::inbox::{Inbox, Order, QueuedRequest};

/// Later versions of Fetch take a topic's id in place of its name.
const LAST_FETCH_BY_NAME: i16 = 12;

/// One call's way to the cluster, and its rules for trying again.
pub(crate) struct Requester {
    inbox: Arc<Inbox>,
    pub(crate) config: Arc<ClientConfig>,
    /// When the call must have ended, if it waits for a cluster that cannot be reached. With
    /// `None` it fails as soon as the cluster is found unreachable.
    deadline: Option<Time>,
    /// When the call stops trying again.
    retry_until: Time,
    retries: u32,
    random: fastrand::Rng,
    /// The failure that the call last tried again after, unless a broker has answered since.
    last_error: Option<Error>,
}

impl Requester {
    /// It must be made within the call, where the core's time is current.
    pub(crate) fn new(
        inbox: Arc<Inbox>,
        config: Arc<ClientConfig>,
        timeout: Option<Duration>,
    ) -> Self {
        let now = inbox.now();
        Self {
            inbox,
            deadline: timeout.map(|timeout| now + timeout),
            retry_until: now + timeout.unwrap_or(config.request_timeout),
            retries: 0,
            random: fastrand::Rng::with_seed(now.as_nanos()),
            last_error: None,
            config,
        }
    }

    /// Brings the call's deadline to no later than `timeout` from now.
    pub(crate) fn end_within(&mut self, timeout: Duration) {
        let deadline = self
            .deadline
            .unwrap_or(Time::NEVER)
            .min(self.now() + timeout);
        self.deadline = Some(deadline);
        self.retry_until = deadline;
    }

    /// Lets a call with no deadline give up on the parts that fail for this long, so that one
    /// partition without a leader does not hold back the results for the others.
    pub(crate) fn settle_for_partial_results_after(&mut self, time: Duration) {
        if self.deadline.is_none() {
            self.retry_until = self.retry_until.min(self.now() + time);
        }
    }

    /// Whether the call fails as a whole when its time is up.
    pub(crate) fn has_deadline(&self) -> bool {
        self.deadline.is_some()
    }

    pub(crate) fn now(&self) -> Time {
        self.inbox.now()
    }

    /// Returns false, at the call's deadline, if that comes first.
    pub(crate) async fn sleep(&self, duration: Duration) -> bool {
        let wake_at = self.now() + duration;
        let deadline = self.deadline.unwrap_or(Time::NEVER);
        sleep_until(&self.inbox, wake_at.min(deadline)).await;
        wake_at < deadline
    }

    /// Waits for the backoff before another try, or returns `error` if the time for that is over.
    pub(crate) async fn back_off(&mut self, error: Error) -> Result<(), Error> {
        self.retries = self.retries.saturating_add(1);
        let wait = self
            .config
            .retry_backoff
            .after(self.retries, &mut self.random);
        if self.now() >= self.retry_until || !self.sleep(wait).await {
            return Err(error);
        }
        self.last_error = Some(error);
        Ok(())
    }

    /// Asks any broker for metadata. If a broker fails to answer, the next is asked.
    pub(crate) async fn metadata(
        &mut self,
        query: &MetadataQuery,
    ) -> Result<MetadataSnapshot, Error> {
        if self.config.bootstrap.is_empty() {
            return Err(Error::new(ErrorKind::Config, "bootstrap.servers is empty"));
        }
        loop {
            let (reply, answer) = oneshot::channel();
            let query = query.clone();
            let queued = Box::new(QueuedQuery { query, reply });
            self.inbox.push(Order::Send(Peer::AnyBroker, queued));
            let failure = match self.await_reply(answer).await {
                Ok(snapshot) => return Ok(snapshot),
                Err(failure) => failure,
            };
            if self.now() >= self.retry_until {
                return Err(failure.error);
            } else if failure.was_sent {
                // The connection has been closed, and its backoff paces the next try.
                self.last_error = Some(failure.error);
            } else if self.deadline.is_some() {
                self.back_off(failure.error).await?;
            } else {
                return Err(failure.error);
            }
        }
    }

    /// Sends one request, which `build` makes for the version that the peer speaks. It is given
    /// `request.timeout.ms`, and is not repeated.
    pub(crate) async fn send<A: Api<Response: Send> + 'static>(
        &mut self,
        peer: Peer,
        build: impl FnOnce(i16) -> A + Send + 'static,
    ) -> Reply<A::Response> {
        let (reply, answer) = oneshot::channel();
        let queued = Box::new(QueuedMessage {
            build: Box::new(build),
            reply,
        });
        self.inbox.push(Order::Send(peer, queued));
        self.await_reply(answer).await
    }

    /// [`Requester::send`], for a request that does no harm if it is repeated.
    pub(crate) async fn ask<A: Api<Response: Send> + 'static>(
        &mut self,
        peer: Peer,
        build: impl FnOnce(i16) -> A + Send + 'static,
    ) -> Result<A::Response, Error> {
        let reply = self.send(peer, build).await;
        reply
            .map(|answer| answer.response)
            .map_err(|lost| lost.error)
    }

    /// [`Requester::ask`], again and again while its failure may pass.
    pub(crate) async fn ask_until_answered<A: Api<Response: Send> + Clone + Send + 'static>(
        &mut self,
        peer: Peer,
        request: A,
    ) -> Result<A::Response, Error> {
        loop {
            self.metadata(&MetadataQuery::brokers()).await?;
            let request = request.clone();
            match self.ask(peer, |_| request).await {
                Err(error) if Self::may_pass(&error) => self.back_off(error).await?,
                result => return result,
            }
        }
    }

    /// Sends a request that must not be repeated once it may have arrived, since its second answer
    /// would mislead.
    pub(crate) async fn ask_once<A: Api<Response: Send> + Clone + Send + 'static>(
        &mut self,
        peer: Peer,
        request: A,
    ) -> Result<A::Response, Error> {
        loop {
            self.metadata(&MetadataQuery::brokers()).await?;
            let request = request.clone();
            match self.send(peer, |_| request).await {
                Ok(answer) => return Ok(answer.response),
                Err(lost) if lost.was_sent => {
                    return Err(lost.error.advising("the change may have taken effect"));
                }
                Err(lost) if Self::may_pass(&lost.error) => self.back_off(lost.error).await?,
                Err(lost) => return Err(lost.error),
            }
        }
    }

    /// At the call's deadline it gives the last failure. The request may then have been sent.
    async fn await_reply<T>(
        &mut self,
        answer: oneshot::Receiver<Result<T, NoAnswer>>,
    ) -> Result<T, NoAnswer> {
        let received = match self.deadline {
            Some(deadline) => until(&self.inbox, deadline, answer).await,
            None => Some(answer.await),
        };
        let error = match received {
            Some(Ok(Ok(response))) => {
                self.last_error = None;
                return Ok(response);
            }
            Some(Ok(Err(failure))) => return Err(failure),
            Some(Err(_)) => Error::new(ErrorKind::Closed, "the client's I/O task has stopped"),
            None => {
                let silence = || {
                    Error::new(
                        ErrorKind::TimedOut,
                        "no answer came within the call's timeout",
                    )
                };
                self.last_error.take().unwrap_or_else(silence)
            }
        };
        Err(NoAnswer {
            error,
            was_sent: true,
        })
    }

    /// Whether a request that only reads may fare better after a backoff and fresh metadata.
    pub(crate) fn may_pass(error: &Error) -> bool {
        match error.kind() {
            ErrorKind::Connection | ErrorKind::TimedOut => true,
            ErrorKind::Tls | ErrorKind::Authentication | ErrorKind::UnknownTopic => false,
            _ => error.code().is_some_and(ErrorCode::is_retriable),
        }
    }
}

async fn sleep_until(inbox: &Inbox, at: Time) {
    let (sender, timer) = oneshot::channel();
    inbox.push(Order::WakeAt(at, sender));
    let _ = timer.await;
}

/// The result of `work`, or `None` if `deadline` comes first.
async fn until<T>(inbox: &Inbox, deadline: Time, work: impl Future<Output = T>) -> Option<T> {
    let mut work = pin!(work);
    let mut timer = pin!(sleep_until(inbox, deadline));
    poll_fn(|cx| match work.as_mut().poll(cx) {
        Poll::Ready(result) => Poll::Ready(Some(result)),
        Poll::Pending => timer.as_mut().poll(cx).map(|()| None),
    })
    .await
}

fn never_sent(error: Error) -> NoAnswer {
    NoAnswer {
        error,
        was_sent: false,
    }
}

struct QueuedQuery {
    query: MetadataQuery,
    reply: oneshot::Sender<Result<MetadataSnapshot, NoAnswer>>,
}

impl QueuedRequest for QueuedQuery {
    fn send(self: Box<Self>, cluster: &mut Cluster<()>, _: Peer, now: Time) {
        let Self { query, reply } = *self;
        cluster.query_metadata(&query, now, |answer| {
            let _ = reply.send(answer.map_err(|error| NoAnswer {
                error,
                was_sent: true,
            }));
        });
    }

    fn fail(self: Box<Self>, error: Error) {
        let _ = self.reply.send(Err(never_sent(error)));
    }

    fn is_abandoned(&self) -> bool {
        self.reply.is_closed()
    }
}

struct QueuedMessage<A: Api> {
    build: Box<dyn FnOnce(i16) -> A + Send>,
    reply: oneshot::Sender<Reply<A::Response>>,
}

impl<A: Api<Response: Send> + 'static> QueuedRequest for QueuedMessage<A> {
    fn send(self: Box<Self>, cluster: &mut Cluster<()>, peer: Peer, now: Time) {
        let version = match cluster.version::<A>(peer) {
            Ok(version) if A::KEY == FetchRequest::KEY => version.min(LAST_FETCH_BY_NAME),
            Ok(version) => version,
            Err(unsupported) => return self.fail(unsupported.into()),
        };
        let Self { build, reply } = *self;
        let options = RequestOptions {
            versions: version..=version,
            timeout: Some(cluster.config().request_timeout),
        };
        cluster.send(peer, &build(version), options, now, |answer| {
            let _ = reply.send(answer);
        });
    }

    fn fail(self: Box<Self>, error: Error) {
        let _ = self.reply.send(Err(never_sent(error)));
    }

    fn is_abandoned(&self) -> bool {
        self.reply.is_closed()
    }
}
