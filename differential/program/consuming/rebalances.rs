use std::sync::Arc;
use std::thread;

use rdkafka::consumer::{
    BaseConsumer, CommitMode, Consumer, ConsumerContext, Rebalance, RebalanceProtocol,
};
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{ClientContext, Offset, TopicPartitionList};

use super::support::*;

fn protocol(consumer: &Member) -> &'static str {
    match consumer.rebalance_protocol() {
        RebalanceProtocol::None => "none",
        RebalanceProtocol::Eager => "eager",
        RebalanceProtocol::Cooperative => "cooperative",
    }
}

pub fn order(kind: &str, settings: Settings) {
    let (group, topic) = (new_name(), topic(4, &[]));
    let first = consumer(&group, settings);
    see(
        &format!("C01 {kind}: the protocol at first"),
        protocol(&first),
    );
    first.subscribe(&[&topic]).unwrap();
    poll_until(&[&first], || count_assigned(&first) == 4);
    see(
        &format!("C01 {kind}: alone"),
        (first.context().take(), protocol(&first)),
    );

    let second = subscriber(&group, &topic, settings);
    poll_until(&[&first, &second], || {
        count_assigned(&first) == 2 && count_assigned(&second) == 2
    });
    take_for(&first, 500);
    see(
        &format!("C01 {kind}: when another joins"),
        first.context().take(),
    );

    let own = first.assignment().unwrap();
    let refused = match first.rebalance_protocol() {
        RebalanceProtocol::Eager => [
            first.incremental_assign(&own),
            first.incremental_unassign(&own),
        ],
        _ => [first.assign(&own), first.incremental_assign(&own)],
    };
    see(&format!("C04 {kind}: the wrong calls"), refused);

    drop(second);
    poll_until(&[&first], || count_assigned(&first) == 4);
    see(
        &format!("C01 {kind}: when it leaves"),
        first.context().take(),
    );
    first.unsubscribe();
    poll_until(&[&first], || count_assigned(&first) == 0);
    see(&format!("C01 {kind}: unsubscribed"), first.context().take());
    see(
        &format!("C09 {kind}: rebalances are silent"),
        first.context().errors.lock().unwrap(),
    );
}

/// A revoke callback outlasts the session, and calls back in from two threads.
pub fn blocking() {
    let (group, topic) = (new_name(), filled(1, 5));
    let poller = thread::current().id();
    let name = topic.clone();
    let journal = Journal::with(move |consumer, rebalance| {
        let journal = consumer.context();
        if !matches!(rebalance, Rebalance::Revoke(_)) || journal.count("calls") > 0 {
            return;
        }
        thread::sleep(millis(7000));
        let stored = thread::scope(|scope| {
            scope
                .spawn(|| consumer.store_offset(&name, 0, 2))
                .join()
                .unwrap()
        });
        let calls = (
            stored,
            consumer.commit_consumer_state(CommitMode::Sync),
            consumer.committed(PATIENCE).map(|list| offsets(&list)),
            consumer.fetch_watermarks(&name, 0, PATIENCE),
            consumer.resume(&first_partition(&name)),
        );
        journal.note(format!("calls {calls:?}"));
        see(
            "C02 the callback's thread is the poller's",
            thread::current().id() == poller,
        );
        see(
            "C02 the member outlives a long callback",
            !consumer.assignment_lost(),
        );
        see("C03 calls in a revoke", calls);
    });
    let first = hooked(&group, &[NO_AUTO_COMMIT, NO_AUTO_STORE], journal);
    first.subscribe(&[&topic]).unwrap();
    take(&first, 5);

    let second = subscriber(&group, &topic, &[NO_AUTO_COMMIT]);
    let mut again = Vec::new();
    assert!(eventually(|| {
        again.extend(take_for(&first, 10));
        again.extend(take_for(&second, 10));
        again.len() >= 2
    }));
    see("C02 the next owner starts at the callback's commit", again);
}

pub fn chosen_offsets() {
    let topic = filled(1, 10);
    let journal = Journal::with(|_, rebalance| {
        if let Rebalance::Assign(list) = rebalance {
            see("C04 the offsets of an assignment", offsets(list));
            list.elements()[0].set_offset(Offset::Offset(6)).unwrap();
        }
    });
    let consumer = hooked(&new_name(), &[], journal);
    consumer.subscribe(&[&topic]).unwrap();
    see("C04 set in pre_rebalance", take(&consumer, 2));
    consumer
        .assign(&list(&topic, &[(0, Offset::Offset(1))]))
        .unwrap();
    see("C04 assigned while subscribed", take(&consumer, 2));
}

struct OwnRebalance(Arc<Journal>);

impl ClientContext for OwnRebalance {}

impl ConsumerContext for OwnRebalance {
    fn rebalance(
        &self,
        consumer: &BaseConsumer<Self>,
        code: RDKafkaRespErr,
        given: &mut TopicPartitionList,
    ) {
        let result = match code {
            RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS => consumer.assign(&list(
                given.elements()[0].topic(),
                &[(0, Offset::Offset(8))],
            )),
            _ => consumer.unassign(),
        };
        self.0
            .note(format!("{code:?} {:?} {result:?}", offsets(given)));
    }
}

pub fn own_rebalance() {
    let topic = filled(2, 10);
    let journal = Arc::new(Journal::default());
    let config = consumer_config(&new_name(), &[]);
    let consumer: BaseConsumer<_> = config
        .create_with_context(OwnRebalance(journal.clone()))
        .unwrap();
    consumer.subscribe(&[&topic]).unwrap();
    let read = take(&consumer, 2);
    let more = consumer.poll(millis(300)).is_some();
    drop(consumer);
    see("C04 a rebalance of one's own", (read, more, journal.take()));
}
