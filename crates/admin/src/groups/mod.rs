//! Groups: listing, describing and deleting them, and reading and changing their offsets.

mod coordinator;
pub(crate) mod description;
mod growth_marks;
pub(crate) mod lag;
pub(crate) mod listing;
pub(crate) mod offsets;
pub(crate) mod reset;

use std::sync::Arc;

use kurier_cluster::Error;
use kurier_protocol::ErrorCode;
use kurier_protocol::messages::DeleteGroupsRequest;

pub use description::{GroupDescription, MemberDescription};
pub use lag::Lag;
pub use listing::{GroupList, GroupSummary};
pub use reset::{OffsetChange, ResetTo};

use crate::core::Requester;
use coordinator::{ask_coordinator, check, wire_id};

pub(crate) async fn delete(mut requester: Requester, group: Arc<str>) -> Result<(), Error> {
    let request = DeleteGroupsRequest::default().with_groups_names(vec![wire_id(&group)]);
    let deleted = ask_coordinator(
        &mut requester,
        &group,
        "delete",
        move |_| request,
        |response| {
            let result = response
                .results
                .first()
                .ok_or(ErrorCode::UNKNOWN_SERVER_ERROR)?;
            check(result.error_code)
        },
    );
    deleted.await.map_err(|error| match error.code() {
        Some(ErrorCode::NON_EMPTY_GROUP) => error.advising("stop its members first"),
        _ => error,
    })
}
