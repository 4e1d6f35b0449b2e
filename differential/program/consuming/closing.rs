//! The ways in which a member leaves its group.

use std::thread;

use rdkafka::consumer::{Consumer, Rebalance, StreamConsumer};
use rdkafka::mocking::MockCluster;
use rdkafka::{Message, Offset};

use super::support::*;

const SHORT_POLL_INTERVAL: (&str, &str) = ("max.poll.interval.ms", "6000");

fn count_members(group: &str) -> usize {
    let groups = admin(&[])
        .inner()
        .fetch_group_list(Some(group), PATIENCE)
        .unwrap();
    groups.groups()[0].members().len()
}

pub fn stalling() {
    let (group, topic) = (new_name(), filled(1, 5));
    let member = subscriber(
        &group,
        &topic,
        &[SHORT_POLL_INTERVAL, ("auto.commit.interval.ms", "600000")],
    );
    take(&member, 2);
    member.context().take();
    see(
        "C16 the member leaves",
        eventually(|| count_members(&group) == 0),
    );
    see(
        "C16 the next polls",
        (take(&member, 2), member.context().take()),
    );
    see("C16 nothing was committed", committed(&group, &topic));
}

pub fn parked_stream() {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .build()
        .unwrap();
    runtime.block_on(async {
        let topic = topic(1, &[]);
        let config = consumer_config(&new_name(), &[SHORT_POLL_INTERVAL]);
        let consumer: StreamConsumer<_> = config.create_with_context(Journal::default()).unwrap();
        consumer.subscribe(&[&topic]).unwrap();
        let writer = thread::spawn(move || {
            thread::sleep(millis(9000));
            append(&topic, 0..1, 1);
        });
        let received = consumer.recv().await.map(|message| message.offset());
        see("C16 a parked stream", (received, consumer.context().take()));
        writer.join().unwrap();
    });
}

pub fn dropping() {
    let (group, topic) = (new_name(), filled(1, 5));
    let dropper = thread::current().id();
    let journal = Journal::with(move |consumer, rebalance| {
        if let Rebalance::Revoke(_) = rebalance {
            consumer.context().note(format!(
                "on the dropping thread: {}",
                thread::current().id() == dropper
            ));
        }
    });
    // rdkafka's drop polls, and would now and then store the offsets of records that it throws away.
    let member = hooked(&group, &[NO_AUTO_STORE], journal);
    member.subscribe(&[&topic]).unwrap();
    take(&member, 2);
    member.store_offset(&topic, 0, 1).unwrap();
    let journal = member.context().clone();
    journal.take();
    drop(member);
    see(
        "C20 dropped",
        (
            journal.take(),
            committed(&group, &topic),
            count_members(&group),
        ),
    );

    let closing = subscriber(&group, &topic, &[NO_AUTO_COMMIT]);
    take(&closing, 1);
    let started = (closing.closed(), closing.close_queue());
    poll_until(&[&closing], || closing.closed());
    see(
        "C20 close_queue",
        (started, committed(&group, &topic), count_members(&group)),
    );

    let fixed = subscriber(
        &group,
        &topic,
        &[NO_AUTO_STORE, ("group.instance.id", "one")],
    );
    fixed
        .store_offset_from_message(&next(&fixed).unwrap())
        .unwrap();
    drop(fixed);
    see(
        "C20 a static member",
        (committed(&group, &topic), count_members(&group)),
    );

    let other_group = new_name();
    let by_hand = consumer(&other_group, &[NO_AUTO_STORE]);
    by_hand
        .assign(&list(&topic, &[(0, Offset::Offset(3))]))
        .unwrap();
    by_hand
        .store_offset_from_message(&next(&by_hand).unwrap())
        .unwrap();
    drop(by_hand);
    see("C20 assigned by hand", committed(&other_group, &topic));
}

pub fn dropping_with_no_broker() {
    let cluster = MockCluster::new(1).unwrap();
    cluster.create_topic("t", 1, 1).unwrap();
    let servers = cluster.bootstrap_servers();
    let mock = ("bootstrap.servers", servers.as_str());
    drop(warmed(&[mock], "t"));
    let member = subscriber("g", "t", &[mock, ("session.timeout.ms", "10000")]);
    see("C20 a group in MockCluster", take(&member, 1));
    cluster.broker_down(1).unwrap();
    thread::sleep(millis(200));
    let ((), took) = timed(|| drop(member));
    see(
        "C20 with no broker, the drop ends within 7 s",
        took < millis(7000),
    );
}
