//! Where a partition starts when its offset was never stored, has expired, or was cut from the log.

use kurier::{GapPolicy, NoticeKind, OffsetReset, Record};
use kurier_tests::{
    Fixture, PATIENCE, Proxy, assert_mentions, await_notice, await_partitions, offsets, take,
    wait_until,
};

use super::wire::OtherClient;
use super::{PROTOCOLS, await_end, cut_off, group_members, member, store_offset, stored};
use crate::backend;

#[test]
fn records_written_while_a_new_member_was_out_of_its_group_arrive_under_latest() {
    for commits_by_itself in ["true", "false"] {
        let test = backend().topic(1);
        test.write_to_each(1, 7);
        let proxy = Proxy::start();
        let consumer = member(&test)
            .resolver(proxy.resolver())
            .offset_reset(OffsetReset::Latest);
        let consumer = consumer
            .set("enable.auto.commit", commits_by_itself)
            .build()
            .unwrap();
        assert_mentions(
            await_notice(&consumer, NoticeKind::NoStoredOffset),
            &["at its end"],
        );
        await_end(&consumer, 7);

        cut_off(&proxy);
        OtherClient::connect(&test).remove(&group_members(&test)[0]);
        test.write_to_each(1, 100);
        proxy.stop_tampering();
        await_notice(&consumer, NoticeKind::Lost);
        assert_eq!(offsets(&take(&consumer, 100)), Vec::from_iter(7..107));
    }
}

#[test]
fn a_topic_that_comes_to_match_is_read_from_its_beginning_under_latest() {
    for protocol in PROTOCOLS {
        let test = backend().topic(1);
        test.write_to_each(1, 3);
        let proxy = Proxy::start();
        let consumer = member(&test).protocol(protocol).resolver(proxy.resolver());
        let consumer = consumer
            .subscribe_pattern("test-.*")
            .offset_reset(OffsetReset::Latest);
        let consumer = consumer.set("metadata.max.age.ms", "100").build().unwrap();
        await_end(&consumer, 3);
        // The member must not see the topic while it is still empty.
        cut_off(&proxy);
        test.named_topic("test-later", 1).write_to_each(1, 2);
        proxy.stop_tampering();
        let messages = take(&consumer, 2);
        assert_eq!(messages[0].topic(), "test-later");
        assert_eq!(offsets(&messages), [0, 1]);
    }
}

#[test]
fn a_live_member_keeps_its_place_when_the_offsets_expire_and_a_new_one_says_that_it_resets() {
    let test = backend().topic(1);
    let other = test.named_topic("other", 1);
    test.write_to_each(1, 5);
    store_offset(&test, 5);
    let idle = member(&test).build().unwrap();
    await_end(&idle, 5);
    test.mock().forget_group_offsets(&test.name);
    assert!(test.mock().group_offsets(&test.name).is_empty());
    idle.subscribe([&test.name, &other.name]).unwrap();
    await_partitions(&idle, 2);
    wait_until("the place is stored again", || stored(&test, 0) == Some(5));
    test.write_to_each(1, 1);
    assert_eq!(offsets(&take(&idle, 1)), [5]);
    idle.close_blocking(PATIENCE).unwrap();

    test.mock().forget_group_offsets(&test.name);
    let restarted = member(&test).build().unwrap();
    let notice = await_notice(&restarted, NoticeKind::NoStoredOffset);
    assert_mentions(notice, &[&test.name, "at its beginning"]);
    assert_eq!(offsets(&take(&restarted, 1)), [0]);
}

/// The log ends at 100, and the followers have it up to 80.
fn lagging_topic() -> Fixture {
    let test = backend().topic(1);
    test.write_to_each(1, 80);
    test.mock().model().followers_lag = true;
    let (producer, topic) = test.producer(|builder| builder.set("acks", "1"));
    for _ in 0..20 {
        topic.send_blocking(Record::new("lost")).unwrap();
    }
    producer.flush_blocking().unwrap();
    test
}

/// A follower takes over, and its log grows to 120.
fn cut_log_back(test: &Fixture) {
    {
        let mut model = test.mock().model();
        let partition = model.partition(&test.name, 0).unwrap();
        partition.elect(Some(2));
        assert!(partition.log.lose_unreplicated());
    }
    test.write_to_each(1, 40);
}

#[test]
fn a_log_that_was_cut_back_below_the_commit_is_reported_and_read_from_the_cut_or_fails_if_told_to()
{
    for policy in [GapPolicy::Report, GapPolicy::Fail] {
        for is_running in [true, false] {
            let test = lagging_topic();
            store_offset(&test, 100);
            assert_eq!(
                test.mock().group_offsets(&test.name)[0].leader_epoch,
                Some(0)
            );
            let proxy = Proxy::start();
            let start = || {
                member(&test)
                    .resolver(proxy.resolver())
                    .on_gap(policy)
                    .build()
                    .unwrap()
            };
            let running = is_running.then(start);
            if let Some(running) = &running {
                await_end(running, 100);
            }
            // The member must not see the log while it is shorter than its position.
            cut_off(&proxy);
            cut_log_back(&test);
            proxy.stop_tampering();

            let consumer = running.unwrap_or_else(start);
            if policy == GapPolicy::Fail {
                let error = consumer.recv_blocking().unwrap_err();
                assert_mentions(error, &["cut back to offset 80", "up to 100"]);
                continue;
            }
            assert_eq!(offsets(&take(&consumer, 40)), Vec::from_iter(80..120));
            let gap = await_notice(&consumer, NoticeKind::Gap);
            assert_eq!((gap.offset(), gap.resumed_at()), (Some(100), Some(80)));
        }
    }
}
