//! Scripted faults.

use std::time::Duration;

use kurier_protocol::ErrorCode;

macro_rules! request_kinds {
    ($($name:ident = $key:literal,)*) => {
        /// A request that the embedded cluster serves.
        #[derive(Clone, Copy, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
        #[non_exhaustive]
        pub enum RequestKind {
            $(#[doc = concat!("API key ", $key, ".")] $name = $key,)*
        }

        impl RequestKind {
            /// The request with this API key, if it is served.
            #[doc(hidden)]
            pub fn from_key(key: i16) -> Option<Self> {
                match key {
                    $($key => Some(Self::$name),)*
                    _ => None,
                }
            }
        }
    };
}

request_kinds! {
    Produce = 0,
    Fetch = 1,
    ListOffsets = 2,
    Metadata = 3,
    OffsetCommit = 8,
    OffsetFetch = 9,
    FindCoordinator = 10,
    JoinGroup = 11,
    Heartbeat = 12,
    LeaveGroup = 13,
    SyncGroup = 14,
    DescribeGroups = 15,
    ListGroups = 16,
    ApiVersions = 18,
    CreateTopics = 19,
    DeleteTopics = 20,
    InitProducerId = 22,
    OffsetForLeaderEpoch = 23,
    AddPartitionsToTxn = 24,
    AddOffsetsToTxn = 25,
    EndTxn = 26,
    TxnOffsetCommit = 28,
    CreatePartitions = 37,
    DeleteGroups = 42,
    ConsumerGroupHeartbeat = 68,
    ConsumerGroupDescribe = 69,
}

/// What becomes of a whole request.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Mishap {
    LoseRequest,
    LoseReply,
    Stall,
    Delay(Duration),
    Throttle(Duration),
}

/// An error for one entry of a request.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Refusal {
    pub(crate) code: ErrorCode,
    pub(crate) after_append: bool,
}

#[derive(Clone, Copy, Debug)]
enum Effect {
    Mishap(Mishap),
    Refusal(Refusal),
}

/// Something that goes wrong, for [`MockCluster::inject`](crate::MockCluster::inject).
///
/// It strikes the next Produce request once, unless it is narrowed or repeated. An error counts
/// once for each partition that it refuses. At a coordinator it refuses the whole request and
/// counts once, unless it is narrowed to a topic or a partition.
#[derive(Clone, Debug)]
#[must_use]
pub struct Fault {
    effect: Effect,
    request: RequestKind,
    broker: Option<i32>,
    topic: Option<String>,
    partition: Option<u32>,
    skip: u64,
    times: u64,
}

impl Fault {
    fn new(effect: Effect) -> Self {
        let request = RequestKind::Produce;
        Self {
            effect,
            request,
            broker: None,
            topic: None,
            partition: None,
            skip: 0,
            times: 1,
        }
    }

    /// The broker does nothing, and answers with this error.
    pub fn error(code: ErrorCode) -> Self {
        Self::new(Effect::Refusal(Refusal {
            code,
            after_append: false,
        }))
    }

    /// The broker stores the batch, if its rules allow, and still answers with this error.
    pub fn error_after_append(code: ErrorCode) -> Self {
        Self::new(Effect::Refusal(Refusal {
            code,
            after_append: true,
        }))
    }

    /// The broker does nothing, and closes the connection.
    pub fn lose_request() -> Self {
        Self::new(Effect::Mishap(Mishap::LoseRequest))
    }

    /// The broker carries out the request, and closes the connection without answering.
    pub fn lose_reply() -> Self {
        Self::new(Effect::Mishap(Mishap::LoseReply))
    }

    /// The broker carries out the request, and is then silent on that connection for good.
    pub fn stall() -> Self {
        Self::new(Effect::Mishap(Mishap::Stall))
    }

    /// The broker carries out the request and answers late. Later requests wait their turn.
    pub fn delay(delay: Duration) -> Self {
        Self::new(Effect::Mishap(Mishap::Delay(delay)))
    }

    /// The broker answers, asks for this pause, and reads nothing during it, as under a quota.
    pub fn throttle(pause: Duration) -> Self {
        Self::new(Effect::Mishap(Mishap::Throttle(pause)))
    }

    /// Strikes this kind of request in place of Produce.
    pub fn request(self, request: RequestKind) -> Self {
        Self { request, ..self }
    }

    /// Strikes only at this broker.
    pub fn broker(self, id: i32) -> Self {
        Self {
            broker: Some(id),
            ..self
        }
    }

    /// Strikes only this topic. A fault that is not an error needs a Produce request that has it.
    pub fn topic(self, name: impl Into<String>) -> Self {
        Self {
            topic: Some(name.into()),
            ..self
        }
    }

    /// Strikes only this partition.
    pub fn partition(self, partition: u32) -> Self {
        Self {
            partition: Some(partition),
            ..self
        }
    }

    /// Lets this many chances pass first.
    pub fn after(self, skip: u64) -> Self {
        Self { skip, ..self }
    }

    /// Strikes this many times.
    pub fn times(self, times: u64) -> Self {
        Self { times, ..self }
    }

    /// Strikes until the faults are cleared.
    pub fn forever(self) -> Self {
        self.times(u64::MAX)
    }

    fn covers(&self, topic: Option<&str>, partition: Option<u32>) -> bool {
        self.topic
            .as_deref()
            .is_none_or(|wanted| topic == Some(wanted))
            && self
                .partition
                .is_none_or(|wanted| partition == Some(wanted))
    }
}

/// The faults still to come. Of two that match, the earlier strikes.
#[derive(Debug, Default)]
pub(crate) struct Script(Vec<Fault>);

/// What becomes of a whole request, in a queue of such answers.
#[doc(hidden)]
#[derive(Clone, Copy, Debug)]
pub enum Verdict {
    Serve,
    HangUp,
    /// Every entry of the request gets this error.
    Refuse(ErrorCode),
}

impl Script {
    pub(crate) fn add(&mut self, fault: Fault) {
        if fault.times > 0 {
            self.0.push(fault);
        }
    }

    pub(crate) fn clear(&mut self) {
        self.0.clear();
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    /// `entries` are the partitions that a Produce request writes to.
    pub(crate) fn mishap<'a>(
        &mut self,
        request: RequestKind,
        broker: i32,
        entries: impl Iterator<Item = (&'a str, u32)> + Clone,
    ) -> Option<Mishap> {
        self.strike(request, broker, |fault| {
            let Effect::Mishap(mishap) = fault.effect else {
                return None;
            };
            let named = |(topic, partition)| fault.covers(Some(topic), Some(partition));
            (fault.covers(None, None) || entries.clone().any(named)).then_some(mishap)
        })
    }

    pub(crate) fn refusal(
        &mut self,
        request: RequestKind,
        broker: i32,
        topic: Option<&str>,
        partition: Option<u32>,
    ) -> Option<Refusal> {
        self.strike(request, broker, |fault| match fault.effect {
            Effect::Refusal(refusal) if fault.covers(topic, partition) => Some(refusal),
            _ => None,
        })
    }

    /// Like [`Script::refusal`], for a request that the faults which name no entry have had their
    /// chance at.
    pub(crate) fn narrowed_refusal(
        &mut self,
        request: RequestKind,
        broker: i32,
        topic: &str,
        partition: u32,
    ) -> Option<Refusal> {
        self.strike(request, broker, |fault| match fault.effect {
            _ if fault.covers(None, None) => None,
            Effect::Refusal(refusal) if fault.covers(Some(topic), Some(partition)) => Some(refusal),
            _ => None,
        })
    }

    fn strike<T>(
        &mut self,
        request: RequestKind,
        broker: i32,
        effect: impl Fn(&Fault) -> Option<T>,
    ) -> Option<T> {
        let mut struck = None;
        for fault in &mut self.0 {
            let is_here = fault.request == request && fault.broker.is_none_or(|id| id == broker);
            if !is_here {
                continue;
            }
            match effect(fault) {
                Some(_) if fault.skip > 0 => fault.skip -= 1,
                Some(effect) if struck.is_none() => {
                    struck = Some(effect);
                    fault.times -= 1;
                }
                _ => {}
            }
        }
        self.0.retain(|fault| fault.times > 0);
        struck
    }
}
