use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::mocking::{MockCluster, MockCoordinator};
use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};
use rdkafka::{ClientConfig, Offset};

use super::support::*;

pub fn surfacing() {
    let missing = new_name();
    let member = subscriber(
        &new_name(),
        &missing,
        &[("topic.metadata.propagation.max.ms", "100")],
    );
    see(
        "C10 a missing topic",
        (take(&member, 1), take_for(&member, 1500)),
    );
    see(
        "C09 the callback hears it too",
        member.context().errors.lock().unwrap(),
    );
    see(
        "C10 the subscription stays",
        member.subscription().unwrap().count(),
    );

    let topic = filled(1, 3);
    let strict = [("auto.offset.reset", "error")];
    let unplaced = subscriber(&new_name(), &topic, &strict);
    see("C10 no offset", take(&unplaced, 1));
    let beyond = assigned(&topic, Offset::Offset(99), &strict);
    see("C10 out of range", take(&beyond, 1));
    beyond
        .assign(&list(&topic, &[(0, Offset::Offset(1))]))
        .unwrap();
    see("C09 the consumer goes on", take(&beyond, 2));
}

pub fn no_broker() {
    let member = subscriber(&new_name(), "t", &[NOWHERE]);
    see("C09 no broker", take(&member, 1));
    see(
        "C09 no broker, in the callback",
        member.context().errors.lock().unwrap().first(),
    );
}

pub fn fencing() {
    let (group, topic) = (new_name(), topic(1, &[]));
    let instance = [("group.instance.id", "one")];
    let first = subscriber(&group, &topic, &instance);
    poll_until(&[&first], || count_assigned(&first) == 1);
    let second = subscriber(&group, &topic, &instance);
    poll_until(&[&second], || count_assigned(&second) == 1);
    let error = next(&first).err();
    see(
        "C10 a fenced static member",
        (error, first.client().fatal_error().map(|(code, _)| code)),
    );
}

pub fn no_group() {
    let topic = filled(1, 3);
    let loner: BaseConsumer = config(&[]).create().unwrap();
    let partitions = loner
        .fetch_metadata(Some(&topic), PATIENCE)
        .unwrap()
        .topics()[0]
        .partitions()
        .len();
    let queries = (
        partitions,
        loner.fetch_watermarks(&topic, 0, PATIENCE),
        loner.group_metadata().is_none(),
    );
    see("C22 queries", queries);
    let at_one = list(&topic, &[(0, Offset::Offset(1))]);
    see("C22 subscribe", loner.subscribe(&[&topic]));
    see(
        "C22 assign",
        (loner.assign(&at_one), loner.incremental_assign(&at_one)),
    );
    see("C22 commit", loner.commit(&at_one, CommitMode::Sync));
    see(
        "C22 assignment",
        (loner.assignment().err(), loner.subscription().err()),
    );
    see(
        "C22 committed",
        loner.committed_offsets(at_one.clone(), PATIENCE).err(),
    );

    let group = new_name();
    let by_hand = consumer(&group, &[]);
    by_hand.assign(&at_one).unwrap();
    let read = take(&by_hand, 2);
    let commit = by_hand.commit_consumer_state(CommitMode::Sync);
    let members = by_hand
        .fetch_group_list(Some(&group), PATIENCE)
        .unwrap()
        .groups()[0]
        .members()
        .len();
    see(
        "C22 assigned, with a group",
        (read, commit, committed(&group, &topic), members),
    );
}

pub fn creation() {
    let is_refused = |settings: Settings| {
        matches!(
            config(settings).create::<BaseConsumer>(),
            Err(KafkaError::ClientCreation(_))
        )
    };
    let group = ("group.id", "g");
    let broker_side = ("group.protocol", "consumer");
    let refusals = [
        is_refused(&[group, ("max.poll.interval.ms", "1000")]),
        is_refused(&[group, broker_side, ("session.timeout.ms", "9000")]),
        is_refused(&[group, broker_side, COOPERATIVE]),
        is_refused(&[
            group,
            ("partition.assignment.strategy", "range,cooperative-sticky"),
        ]),
        is_refused(&[group, ("partition.assignment.strategy", "unheard-of")]),
        is_refused(&[group, broker_side, ("group.remote.assignor", "range")]),
        is_refused(&[
            group,
            ("linger.ms", "1"),
            ("queued.min.messages", "1"),
            ("queued.max.messages.kbytes", "1"),
        ]),
    ];
    see("C21 settings that are refused", refusals);
    let native = ClientConfig::new().create_native_config().unwrap();
    let keys = [
        "enable.auto.commit",
        "isolation.level",
        "partition.assignment.strategy",
        "session.timeout.ms",
        "max.poll.interval.ms",
    ];
    see("C05 the defaults", keys.map(|key| native.get(key).ok()));
}

pub fn moves() {
    let cluster = MockCluster::new(2).unwrap();
    cluster.create_topic("t", 1, 2).unwrap();
    cluster.partition_leader("t", 0, Some(1)).unwrap();
    cluster
        .coordinator(MockCoordinator::Group("g".into()), 1)
        .unwrap();
    let servers = cluster.bootstrap_servers();
    let mock = ("bootstrap.servers", servers.as_str());
    drop(warmed(&[mock], "t"));
    let member = subscriber("g", "t", &[mock, NO_AUTO_COMMIT]);
    let before = take(&member, 1);
    cluster.partition_leader("t", 0, Some(2)).unwrap();
    cluster
        .coordinator(MockCoordinator::Group("g".into()), 2)
        .unwrap();
    drop(warmed(&[mock], "t"));
    let after = (take(&member, 1), take_for(&member, 500));
    let errors = member.context().errors.lock().unwrap().clone();
    see(
        "C09 a leader and a coordinator move",
        (before, after, errors),
    );

    cluster.create_topic("secret", 1, 1).unwrap();
    cluster
        .topic_error(
            "secret",
            RDKafkaRespErr::RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED,
        )
        .unwrap();
    see(
        "C10 a forbidden topic",
        take(&subscriber("h", "secret", &[mock]), 1),
    );
    let refusal = RDKafkaRespErr::RD_KAFKA_RESP_ERR_GROUP_AUTHORIZATION_FAILED;
    cluster.request_errors(RDKafkaApiKey::JoinGroup, &[refusal]);
    see(
        "C10 a forbidden group",
        take(&subscriber("i", "t", &[mock]), 2),
    );
}
