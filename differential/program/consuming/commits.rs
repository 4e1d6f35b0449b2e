use std::thread;

use rdkafka::Offset::{self, Offset as At};
use rdkafka::consumer::{CommitMode, Consumer};
use rdkafka::producer::Producer;

use super::support::*;

pub fn automatic() {
    let (group, topic) = (new_name(), filled(1, 10));
    let quick = subscriber(&group, &topic, &[("auto.commit.interval.ms", "200")]);
    take(&quick, 3);
    see(
        "C05 the timer needs no poll",
        eventually(|| committed(&group, &topic) == At(3)),
    );
    quick.pause(&first_partition(&topic)).unwrap();
    take_for(&quick, 500);
    let commits = quick.context().commits.lock().unwrap().clone();
    see(
        "C07 the callback hears of automatic commits",
        commits.contains(&(Ok(()), vec![(0, At(3))])),
    );
    drop(quick);

    let slow = subscriber(&group, &topic, &[("auto.commit.interval.ms", "600000")]);
    see("C05 the next member", take(&slow, 2));
    see("C05 storing is not committing", committed(&group, &topic));
    slow.unsubscribe();
    poll_until(&[&slow], || count_assigned(&slow) == 0);
    see(
        "C05 a revoke commits",
        eventually(|| committed(&group, &topic) == At(5)),
    );
    drop(slow);

    let careful = subscriber(&group, &topic, &[NO_AUTO_STORE]);
    let first = next(&careful).unwrap();
    take(&careful, 2);
    careful.store_offset_from_message(&first).unwrap();
    drop(first);
    drop(careful);
    see(
        "C05 only what the program stored",
        committed(&group, &topic),
    );
}

pub fn storing() {
    let (group, topic) = (new_name(), filled(1, 10));
    let member = subscriber(&group, &topic, &[NO_AUTO_COMMIT, NO_AUTO_STORE]);
    let message = next(&member).unwrap();
    let commit_state = || {
        (
            member.commit_consumer_state(CommitMode::Sync),
            committed(&group, &topic),
        )
    };
    member.commit_message(&message, CommitMode::Sync).unwrap();
    see("C06 commit_message", committed(&group, &topic));
    member.store_offset(&topic, 0, 7).unwrap();
    member.store_offset(&topic, 0, 2).unwrap();
    see("C06 the last store wins", commit_state());
    member.store_offsets(&list(&topic, &[(0, At(5))])).unwrap();
    see("C06 store_offsets", commit_state());
    member.store_offset(&topic, 0, 1).unwrap();
    see("C07 a store behind the commit", commit_state());
    see(
        "C06 a partition that does not exist",
        member.store_offset(&topic, 9, 1),
    );
    let mixed = list(&topic, &[(0, At(8)), (9, At(1))]);
    see(
        "C06 one of two",
        (member.store_offsets(&mixed), offsets_and_errors(mixed)),
    );

    member.unsubscribe();
    poll_until(&[&member], || count_assigned(&member) == 0);
    see(
        "C06 after a revoke",
        (
            member.store_offset(&topic, 0, 8),
            member.store_offset_from_message(&message),
        ),
    );
    member.subscribe(&[&topic]).unwrap();
    see("C06 a revoke forgets", (take(&member, 1), commit_state()));

    let storing = assigned(&topic, Offset::Beginning, &[]);
    take(&storing, 1);
    let by_hand = (
        storing.store_offsets(&list(&topic, &[(0, At(5))])),
        storing.store_offset(&topic, 0, 5),
    );
    see("C06 while auto-store is on", by_hand);
}

pub fn by_hand() {
    let (group, topic) = (new_name(), filled(1, 10));
    let member = subscriber(&group, &topic, &[NO_AUTO_COMMIT]);
    let modes = [CommitMode::Sync, CommitMode::Async];
    see(
        "C07 nothing stored",
        modes.map(|mode| member.commit_consumer_state(mode)),
    );
    take(&member, 4);
    let twice = [(); 2].map(|()| member.commit_consumer_state(CommitMode::Sync));
    see("C07 the state, twice", (twice, committed(&group, &topic)));
    see(
        "C07 an empty list",
        member.commit(&list(&topic, &[]), CommitMode::Sync),
    );
    see(
        "C07 no offset in the list",
        member.commit(&first_partition(&topic), CommitMode::Sync),
    );
    see(
        "C07 a missing topic",
        member.commit(&list("missing", &[(0, At(1))]), CommitMode::Sync),
    );

    let noted = list(&topic, &[(0, At(2))]);
    noted.elements()[0].set_metadata("a note, é");
    member.commit(&noted, CommitMode::Sync).unwrap();
    let stored = member.committed(PATIENCE).unwrap();
    see(
        "C07 metadata",
        (offsets(&stored), stored.elements()[0].metadata()),
    );

    member
        .commit(&list(&topic, &[(0, At(9))]), CommitMode::Async)
        .unwrap();
    see(
        "C07 async",
        eventually(|| committed(&group, &topic) == At(9)),
    );
    take_for(&member, 300);
    see(
        "C07 the callback and commits by hand",
        member.context().commits.lock().unwrap(),
    );
    let outsider = consumer(&group, &[]).commit(&noted, CommitMode::Sync);
    see("C07 an outsider, while the group has members", outsider);
}

pub fn transactions() {
    let (group, topic) = (new_name(), filled(1, 10));
    let member = subscriber(&group, &topic, &[NO_AUTO_COMMIT]);
    take(&member, 4);
    let (producer, _) = base(&[("transactional.id", &new_name())]);
    producer.init_transactions(PATIENCE).unwrap();
    let old = member.group_metadata().unwrap();
    producer.begin_transaction().unwrap();
    let sent = producer.send_offsets_to_transaction(&member.position().unwrap(), &old, PATIENCE);
    let seen = thread::scope(|scope| {
        let asking = scope.spawn(|| committed(&group, &topic));
        thread::sleep(millis(700));
        producer.commit_transaction(PATIENCE).unwrap();
        asking.join().unwrap()
    });
    see("C26 a look-up waits for the transaction", (sent, seen));

    producer.begin_transaction().unwrap();
    producer
        .send_offsets_to_transaction(&list(&topic, &[(0, At(8))]), &old, PATIENCE)
        .unwrap();
    producer.abort_transaction(PATIENCE).unwrap();
    see("C26 aborted", committed(&group, &topic));

    let other = subscriber(&group, &topic, &[NO_AUTO_COMMIT]);
    poll_until(&[&member, &other], || {
        other.context().count("post assign") > 0
    });
    producer.begin_transaction().unwrap();
    let refusal =
        match producer.send_offsets_to_transaction(&list(&topic, &[(0, At(9))]), &old, PATIENCE) {
            Err(rdkafka::error::KafkaError::Transaction(error)) => {
                Some((error.code(), error.txn_requires_abort()))
            }
            _ => None,
        };
    see(
        "C26 a zombie",
        (refusal, producer.abort_transaction(PATIENCE)),
    );
}
