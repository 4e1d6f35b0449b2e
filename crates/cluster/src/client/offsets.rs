//! Where a partition's log begins and ends.

use std::sync::Arc;

use kurier_protocol::ErrorCode;

use super::admin::Admin;
use super::{BrokerDescription, TopicDescription};
use crate::io::{LogPoint, dial};
use crate::types::{Error, ErrorKind, Stage};

impl Admin {
    pub(super) async fn offsets(mut self, partition: u32) -> Result<std::ops::Range<i64>, Error> {
        let name = &self.topic;
        let refused = |code| {
            let what = format_args!("cannot find the offsets of {name:?}, partition {partition}");
            Error::rejected(what, code, None).at(Stage::Fetch)
        };
        let metadata = self.entry.metadata(&[name]).await?;
        let topic = TopicDescription::read(name, &metadata)?;
        let Some(found) = topic
            .partitions()
            .iter()
            .find(|p| p.partition() == partition)
        else {
            let message = format!("topic {name:?} has no partition {partition}");
            return Err(Error::new(ErrorKind::UnknownPartition, message));
        };
        let leader = (BrokerDescription::list(&metadata).into_iter())
            .find(|broker| Some(broker.id()) == found.leader())
            .ok_or_else(|| refused(ErrorCode::LEADER_NOT_AVAILABLE))?;
        let patience = self.config.setup_timeout.base;
        let mut session = dial(Arc::clone(&self.config), leader.address, patience).await?;
        let mut find = async |point| {
            let found = session
                .list_offsets(name, [(partition, point)], false)
                .await?
                .pop_first();
            let found = found.map_or(Err(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION), |(_, at)| at);
            found.map_err(refused)
        };
        Ok(find(LogPoint::Start).await?..find(LogPoint::End).await?)
    }
}
