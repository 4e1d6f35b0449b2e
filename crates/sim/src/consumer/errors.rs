//! Which of a reader's errors the faults justify.

use std::time::Duration;

use kurier::{Error, ErrorCode, ErrorKind, Position};
use kurier_cluster::Time;

use super::reached::ReaderError;
use super::verdict::Case;
use crate::net::{Net, RequestFault};

/// No fault of the storm, such as a connection that has silently died, is felt for longer than this.
const AFTERMATH: Duration = Duration::from_secs(20);

impl Case<'_> {
    /// The fault that explains an error with which the core finished at `failed_at`, if any does.
    pub fn justify(&self, error: &Error, failed_at: Time, net: &Net) -> Option<ReaderError> {
        let calm_from = net.healed_at.map_or(Time::NEVER, |at| at + AFTERMATH);
        let may_be_struck = net.has_had_faults && failed_at < calm_from;
        let has_fault = |fault| may_be_struck && net.plan.request_faults.contains(&fault);
        let has_lasted = failed_at - self.progress.opened_at >= self.plan.config.retry_timeout;
        let is_at_start = !self.progress.has_read;
        match (error.kind(), error.code()) {
            (ErrorKind::TimedOut, _)
                if has_lasted && (may_be_struck || self.has_lost_its_end()) =>
            {
                Some(ReaderError::TimedOut)
            }
            (ErrorKind::TimedOut, _) if has_lasted => self.justify_missing_topic(),
            // A reader that cannot find its topic for the whole retry timeout gives the last error.
            (_, Some(ErrorCode::UNKNOWN_SERVER_ERROR | ErrorCode::LEADER_NOT_AVAILABLE))
                if is_at_start && has_lasted && has_fault(RequestFault::MetadataError) =>
            {
                Some(ReaderError::TimedOut)
            }
            (_, Some(ErrorCode::OFFSET_OUT_OF_RANGE)) => self.justify_out_of_range(),
            (
                _,
                Some(ErrorCode::TOPIC_AUTHORIZATION_FAILED | ErrorCode::INVALID_TOPIC_EXCEPTION),
            ) if has_fault(RequestFault::MetadataError) => Some(ReaderError::Refused),
            (ErrorKind::UnknownTopic | ErrorKind::UnknownPartition, _) => {
                let may_be_refused = is_at_start && has_fault(RequestFault::MetadataError);
                self.justify_missing_topic()
                    .or(may_be_refused.then_some(ReaderError::Refused))
            }
            (ErrorKind::Connection | ErrorKind::TimedOut | ErrorKind::Protocol, _)
                if is_at_start && may_be_struck =>
            {
                Some(ReaderError::UnreachableAtStart)
            }
            _ => None,
        }
    }

    /// Whether the error is that of a read to the end which waited in vain for a transaction.
    pub fn timed_out_behind_transaction(&self, error: &Error, failed_at: Time) -> bool {
        let opened_at = self.progress.opened_at;
        let mut extents = self
            .partitions()
            .flat_map(|each| each.current.extents(opened_at..=failed_at));
        error
            .cause()
            .is_some_and(|cause| cause.to_string().contains("is still open"))
            && self.plan.config.stop_at_end
            && self.is_read_committed()
            && failed_at - opened_at >= self.plan.config.retry_timeout
            && extents.any(|extent| extent.has_open_transaction)
    }

    /// Whether the log may no longer reach the end that the reader was to stop at.
    fn has_lost_its_end(&self) -> bool {
        let opened_at = self.progress.opened_at;
        let was_truncated = self
            .partitions()
            .any(|each| each.was_truncated_since(opened_at));
        self.plan.config.stop_at_end && was_truncated
    }

    fn justify_missing_topic(&self) -> Option<ReaderError> {
        let progress = self.progress;
        let first = self.logs.named(self.plan.topic).last();
        if self
            .logs
            .was_deleted_since(self.plan.topic, progress.began_at)
        {
            return Some(ReaderError::TopicRecreated);
        }
        let newest = self.logs.named(self.plan.topic).next();
        let was_missing = newest.is_none_or(|topic| {
            topic.created_at >= progress.opened_at || topic.deleted_at < Time::NEVER
        });
        // A broker that is behind misleads only about a topic that has changed.
        let has_changed = first.is_some_and(|topic| {
            let has_grown = topic.partitions.iter().any(|each| each.added_at.is_some());
            topic.created_at > Time::ZERO || topic.deleted_at < Time::NEVER || has_grown
        });
        if was_missing {
            Some(ReaderError::TopicMissing)
        } else if has_changed && progress.had_stale_metadata_since(progress.began_at) {
            Some(ReaderError::StaleMetadata)
        } else {
            None
        }
    }

    fn justify_out_of_range(&self) -> Option<ReaderError> {
        let progress = self.progress;
        // OffsetForLeaderEpoch and ListOffsets name the topic, whichever the release.
        if self
            .logs
            .was_deleted_since(self.plan.topic, progress.began_at)
            || self.may_confuse_topics()
        {
            return Some(ReaderError::TopicRecreated);
        }
        let topic = self.logs.named(self.plan.topic).next()?;
        for (index, history) in (0..).zip(&topic.partitions) {
            let extents = history.current.extents(progress.opened_at..=self.now);
            let read = progress.partitions.get(&index);
            let wanted = match (read, progress.start) {
                (Some(read), _) => read.next_offset,
                (None, Position::Offset(offset)) => offset,
                (None, _) => extents.first()?.start,
            };
            if wanted < extents.last()?.start {
                return Some(ReaderError::Gap);
            }
            // An added partition starts at its beginning, and not at the offset.
            if read.is_none()
                && history.added_at.is_some()
                && extents.first()?.start < extents.last()?.start
            {
                return Some(ReaderError::Gap);
            }
            if read.is_none() && extents.iter().any(|extent| extent.end < wanted) {
                return Some(ReaderError::OffsetPastEnd);
            }
            // A reader that looks for a transaction's end has fetched past what it has given.
            let since = read.map_or(progress.opened_at, |read| read.opened_at);
            let mut extents = history.current.extents(since..=self.now).iter();
            let has_lost_position = extents.any(|extent| extent.cut_to < wanted);
            if has_lost_position || (self.is_read_committed() && self.has_lost_its_end()) {
                return Some(ReaderError::Truncation);
            }
        }
        None
    }
}
