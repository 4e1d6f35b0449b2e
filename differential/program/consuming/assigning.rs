use rdkafka::Message;
use rdkafka::Offset::{self, Offset as At};
use rdkafka::consumer::{CommitMode, Consumer};

use super::support::{self, *};

pub fn offsets() {
    let (group, topic) = (new_name(), filled(2, 10));
    let member = consumer(&group, &[NO_AUTO_COMMIT, EOF]);
    let start_at = |offset| {
        member.assign(&list(&topic, &[(0, offset)])).unwrap();
        (
            support::offsets(&member.assignment().unwrap()),
            take(&member, 1),
        )
    };
    see(
        "C17 nothing committed",
        (committed(&group, &topic), start_at(Offset::Invalid)),
    );
    member
        .commit(&list(&topic, &[(0, At(4))]), CommitMode::Sync)
        .unwrap();
    let starts = [
        Offset::Invalid,
        Offset::Stored,
        Offset::Beginning,
        Offset::End,
        Offset::OffsetTail(3),
        Offset::OffsetTail(99),
        At(99),
    ];
    for offset in starts {
        see(&format!("C17 from {offset:?}"), start_at(offset));
    }
    let latest = assigned(
        &topic,
        Offset::Stored,
        &[EOF, ("auto.offset.reset", "latest")],
    );
    see("C17 latest", take(&latest, 1));

    let times = member.offsets_for_times(list(&topic, &[(1, At(2500)), (0, At(99_000))]), PATIENCE);
    see("C17 by time", times.map(offsets_and_errors));
    see(
        "C17 one time for all",
        member
            .offsets_for_timestamp(5000, PATIENCE)
            .map(offsets_and_errors),
    );
    let twice = list(&topic, &[(0, At(1)), (0, At(2))]);
    see("C17 a partition twice", member.assign(&twice));
}

pub fn seeking() {
    let topic = filled(2, 10);
    let member = assigned(&topic, Offset::Beginning, &[NO_AUTO_COMMIT]);
    take(&member, 3);
    let seek = |partition, offset| member.seek(&topic, partition, offset, PATIENCE);
    seek(0, At(7)).unwrap();
    see("C12 from a seek", position(&member));
    member.commit_consumer_state(CommitMode::Sync).unwrap();
    see(
        "C18 the stored offset stays",
        support::offsets(&member.committed(PATIENCE).unwrap()),
    );
    see("C18 forwards", take(&member, 2));
    seek(0, At(1)).unwrap();
    see("C18 backwards", take(&member, 2));
    seek(0, Offset::OffsetTail(2)).unwrap();
    see("C18 to the tail", take(&member, 2));
    see("C18 to Stored", seek(0, Offset::Stored));
    see("C18 a partition that is not assigned", seek(1, At(1)));
    see("C18 a partition that does not exist", seek(9, At(1)));
    let sought = member.seek_partitions(list(&topic, &[(0, At(4)), (9, At(4))]), PATIENCE);
    see(
        "C18 several",
        (sought.map(offsets_and_errors), take(&member, 1)),
    );
}

pub fn pausing() {
    let topic = filled(1, 10);
    let member = subscriber(&new_name(), &topic, &[]);
    let partition = list(&topic, &[(0, At(8))]);
    take(&member, 2);
    see("C19 resuming what is not paused", member.resume(&partition));
    member.pause(&partition).unwrap();
    see("C19 paused", take_for(&member, 400));
    member.resume(&partition).unwrap();
    see("C19 resumed", take(&member, 2));

    member.pause(&partition).unwrap();
    member.unsubscribe();
    poll_until(&[&member], || count_assigned(&member) == 0);
    member.subscribe(&[&topic]).unwrap();
    poll_until(&[&member], || count_assigned(&member) == 1);
    see("C19 a pause outlives a revoke", take_for(&member, 700));
    member.resume(&partition).unwrap();
    see("C19 resumed after that", take(&member, 1));
}

pub fn subscribing() {
    let (first, second) = (filled(1, 1), filled(2, 1));
    let member = consumer(
        &new_name(),
        &[("topic.metadata.refresh.interval.ms", "300")],
    );
    see(
        "C21 bad lists",
        [&[][..], &["a", "a"], &["^("], &[""]].map(|names| member.subscribe(names)),
    );
    member.subscribe(&[&first]).unwrap();
    see(
        "C21 the first list",
        next(&member).unwrap().topic() == first,
    );
    member.subscribe(&[&second]).unwrap();
    let is_second = [(); 2].map(|()| next(&member).unwrap().topic() == second);
    see(
        "C21 replaced",
        (
            is_second,
            count_assigned(&member),
            support::offsets(&member.subscription().unwrap()),
        ),
    );

    let prefix = format!("{}-pattern", new_name());
    let create = |ending: &str| {
        let name = format!("{prefix}{ending}");
        create_topic(&name, 1, &[]);
        append(&name, 0..1, 1);
    };
    let next_ending = || next(&member).map(|message| message.topic().replace(&prefix, ""));
    create("-early");
    member.subscribe(&[&format!("^{prefix}")]).unwrap();
    see("C21 a pattern", next_ending());
    create("-late");
    see("C21 a later topic", next_ending());
}
