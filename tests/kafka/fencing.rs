//! Offsets in transactions, against a group that has a real member.

use std::process::{Child, Command, Stdio};

use kurier::{CommitError, ErrorCode, GroupOffsets, Record};
use kurier_tests::{assert_mentions, wait_until};

use crate::backend;

/// A member of a group, until it is dropped.
struct Member(Child);

impl Drop for Member {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[test]
fn offsets_that_name_no_member_are_taken_only_while_the_group_has_none() {
    let test = backend().topic(1);
    let group = &test.name;
    let (producer, topic) = test.producer(|b| b.transactional_id(&test.name));
    let commit_with_no_member = || {
        let transaction = producer.transaction_blocking().unwrap();
        transaction.send_blocking(&topic, Record::new("x")).unwrap();
        // A refusal shows in the commit too.
        let _ =
            transaction.send_offsets_blocking(GroupOffsets::new(group).offset(&test.name, 0, 0));
        transaction.commit_blocking()
    };
    // The first commit creates the group, and the second finds it empty.
    commit_with_no_member().unwrap();
    commit_with_no_member().unwrap();

    let printed = tempfile::tempfile().unwrap();
    let member = Command::new("kcat")
        .args([
            "-qu",
            "-b",
            &test.backend.bootstrap(),
            "-G",
            group,
            &test.name,
        ])
        .stdin(Stdio::null())
        .stdout(printed.try_clone().unwrap())
        .spawn();
    let _member = Member(member.unwrap());
    wait_until("kcat has joined and read", || {
        printed.metadata().unwrap().len() > 0
    });

    let outcome = commit_with_no_member();
    if !test.backend.is_at_least([3, 8]) {
        return outcome.expect("an older coordinator is not asked to check");
    }
    let Err(CommitError::Aborted(cause)) = outcome else {
        panic!("nothing fenced the offsets: {outcome:?}")
    };
    assert_eq!(cause.code(), Some(ErrorCode::UNKNOWN_MEMBER_ID));
    assert_mentions(cause, &["GroupOffsets::member"]);
}
