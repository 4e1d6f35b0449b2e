//! Static members, which have a `group.instance.id`.

use std::io::Write;
use std::net::TcpStream;
use std::sync::mpsc;

use kurier::{ErrorKind, GroupProtocol, NoticeKind};
use kurier_mock::{Fault, RequestKind};
use kurier_tests::{
    PATIENCE, Proxy, Treatment, assert_mentions, await_notice, await_partitions, offsets,
    owned_partitions, take, wait_until,
};

use super::{PROTOCOLS, group_members, member};
use crate::backend;

#[test]
fn a_static_member_that_restarts_within_its_session_disturbs_nobody() {
    for protocol in PROTOCOLS {
        let test = backend().topic(4);
        let start = |id| {
            member(&test)
                .protocol(protocol)
                .instance_id(id)
                .build()
                .unwrap()
        };
        let mut members = [start("a"), start("b")];
        for consumer in &members {
            await_partitions(consumer, 2);
        }
        await_partitions(&members[0], 2);
        let generation = test.mock().model().group_generation(&test.name);
        // One of the two is a classic group's leader.
        for (index, id) in [(0, "a"), (1, "b")] {
            let share = owned_partitions(&members[index]);
            let revoked = members[1 - index].metrics().partitions_revoked();
            members[index].close_blocking(PATIENCE).unwrap();
            members[index] = start(id);
            await_partitions(&members[index], 2);
            assert_eq!(owned_partitions(&members[index]), share);
            assert_eq!(members[1 - index].metrics().partitions_revoked(), revoked);
        }
        assert_eq!(test.mock().model().group_generation(&test.name), generation);
    }
}

#[test]
fn a_static_leader_that_comes_back_gives_owners_to_partitions_that_were_added_meanwhile() {
    // Before version 9, JoinGroup does not tell it that it leads.
    for join_version in [7, 9] {
        let test = backend().topic(1);
        test.mock()
            .model()
            .offer_versions(RequestKind::JoinGroup, 2..=join_version);
        let start = || member(&test).instance_id("leader").build().unwrap();
        let first = start();
        await_partitions(&first, 1);
        first.close_blocking(PATIENCE).unwrap();
        test.client.grow_topic(&test.name, 3).wait().unwrap();
        await_partitions(&start(), 3);
    }
}

#[test]
fn where_the_broker_assigns_it_is_the_second_holder_of_an_instance_id_that_is_refused() {
    let test = backend().topic(1);
    let start = || {
        member(&test)
            .protocol(GroupProtocol::Consumer)
            .instance_id("only")
            .build()
            .unwrap()
    };
    let first = start();
    await_partitions(&first, 1);
    let error = start().recv_blocking().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Fenced);
    assert_mentions(error, &["\"only\""]);
    test.write_to_each(1, 1);
    assert_eq!(offsets(&take(&first, 1)), [0]);
    assert_eq!(first.metrics().partitions_lost(), 0);
}

#[test]
fn a_static_member_that_overran_the_poll_limit_comes_back_without_fencing_itself() {
    for protocol in PROTOCOLS {
        let test = backend().topic(1);
        test.write_to_each(1, 1);
        let consumer = member(&test).protocol(protocol).instance_id("only");
        let consumer = consumer.set("max.poll.interval.ms", "700").build().unwrap();
        let _slow = take(&consumer, 1);
        let members = group_members(&test);
        await_notice(&consumer, NoticeKind::Lost);
        assert_eq!(offsets(&take(&consumer, 1)), [0]);
        assert_eq!(group_members(&test), members);
    }
}

#[test]
fn a_static_member_outlives_an_earlier_join_of_its_own_that_arrives_late() {
    let test = backend().topic(1);
    let proxy = Proxy::start();
    let (hold, held) = mpsc::channel();
    let mut hold = Some(hold);
    proxy.tamper(move |chunk| {
        if chunk.request_key() == Some(RequestKind::JoinGroup as i16)
            && let Some(hold) = hold.take()
        {
            hold.send(chunk.bytes.clone()).unwrap();
            return Treatment::CutAfter(0);
        }
        Treatment::Pass
    });
    let consumer = member(&test)
        .resolver(proxy.resolver())
        .instance_id("only")
        .build()
        .unwrap();
    await_partitions(&consumer, 1);
    let members = group_members(&test);

    let mut late = TcpStream::connect(("127.0.0.1", test.mock().port(1).unwrap())).unwrap();
    late.write_all(&held.recv().unwrap()).unwrap();
    wait_until("the late join has replaced the member", || {
        group_members(&test) != members
    });
    await_notice(&consumer, NoticeKind::Lost);
    test.write_to_each(1, 1);
    assert_eq!(offsets(&take(&consumer, 1)), [0]);
}

#[test]
fn a_static_member_whose_joining_heartbeat_got_no_answer_does_not_fence_itself() {
    let test = backend().topic(1);
    test.write_to_each(1, 1);
    test.mock()
        .inject(Fault::lose_reply().request(RequestKind::ConsumerGroupHeartbeat));
    let consumer = member(&test)
        .protocol(GroupProtocol::Consumer)
        .instance_id("only");
    assert_eq!(offsets(&take(&consumer.build().unwrap(), 1)), [0]);
}
