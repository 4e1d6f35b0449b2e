use futures::executor::block_on;
use rdkafka::Offset::{self, Offset as At};
use rdkafka::admin::{AdminOptions, AlterConfig, ConfigSource, ResourceSpecifier};
use rdkafka::consumer::Consumer;

use super::support::*;

pub fn records() {
    let (topic, admin) = (filled(3, 10), admin(&[]));
    let delete = |offsets: &[_]| {
        block_on(admin.delete_records(&list(&topic, offsets), &AdminOptions::new()))
            .map(offsets_and_errors)
    };
    see(
        "C27 delete_records",
        delete(&[(1, Offset::End), (0, At(4))]),
    );
    see("C27 past the end", delete(&[(2, At(99)), (0, At(5))]));
    see("C27 no partitions", delete(&[]));

    drop(admin.delete_records(&list(&topic, &[(2, At(3))]), &AdminOptions::new()));
    let has_moved = || admin.inner().fetch_watermarks(&topic, 2, PATIENCE) == Ok((3, 10));
    see("C27 a call is sent when it is made", eventually(has_moved));
    let options = AdminOptions::new().request_timeout(Some(millis(200)));
    let lost = crate::support::admin(&[NOWHERE]);
    see(
        "C27 no broker",
        block_on(lost.delete_groups(&["g"], &options)),
    );
}

pub fn configs() {
    let (topic, admin, options) = (
        topic(1, &[("max.message.bytes", "5000")]),
        admin(&[]),
        AdminOptions::new(),
    );
    let describe = |resource| {
        block_on(admin.describe_configs([&resource], &options))
            .unwrap()
            .remove(0)
    };
    let changed = || {
        let mut entries = describe(ResourceSpecifier::Topic(&topic)).unwrap().entries;
        entries.retain(|entry| entry.source == ConfigSource::DynamicTopic);
        entries
    };
    see("C27 describe_configs", changed());
    let of_topic = describe(ResourceSpecifier::Topic(&topic)).unwrap();
    see(
        "C27 a default",
        (of_topic.get("cleanup.policy"), of_topic.entry_map().len()),
    );
    let of_broker = describe(ResourceSpecifier::Broker(1)).unwrap();
    see(
        "C27 a broker",
        (
            &of_broker.specifier,
            of_broker.get("node.id"),
            of_broker.get("ssl.key.password"),
        ),
    );
    let missing = describe(ResourceSpecifier::Topic("missing"));
    see(
        "C27 describing a missing topic",
        missing.map(|resource| resource.entries.len()),
    );

    let alter = |key, value| {
        let change = AlterConfig::new(ResourceSpecifier::Topic(&topic)).set(key, value);
        let result = block_on(admin.alter_configs([&change], &options))
            .unwrap()
            .remove(0);
        result.map(drop).map_err(|(_, code)| code)
    };
    let altered = alter("retention.ms", "123456");
    assert!(eventually(|| changed()
        .iter()
        .any(|entry| entry.name == "retention.ms")));
    see("C27 alter_configs replaces all", (altered, changed()));
    see("C27 altering to a bad value", alter("retention.ms", "soon"));
}

pub fn groups() {
    let (group, topic, admin) = (new_name(), filled(1, 1), admin(&[]));
    let member = subscriber(&group, &topic, &[("client.id", "reader")]);
    take(&member, 1);
    let listed = member.fetch_group_list(Some(&group), PATIENCE).unwrap();
    let info = &listed.groups()[0];
    see(
        "C27 a group",
        (
            listed.groups().len(),
            info.name() == group,
            info.state(),
            info.protocol(),
            info.protocol_type(),
        ),
    );
    let one = &info.members()[0];
    let names_topic =
        |bytes: Option<&[u8]>| String::from_utf8_lossy(bytes.unwrap()).contains(&topic);
    let fields = (
        one.id().starts_with("reader-"),
        one.client_id(),
        one.client_host(),
    );
    see(
        "C27 its member",
        (
            fields,
            names_topic(one.metadata()),
            names_topic(one.assignment()),
        ),
    );
    let all = admin.inner().fetch_group_list(None, PATIENCE).unwrap();
    see(
        "C27 all groups",
        all.groups().iter().any(|each| each.name() == group),
    );
    see(
        "C27 a missing group",
        member
            .fetch_group_list(Some("missing"), PATIENCE)
            .map(|list| list.groups().len()),
    );

    let delete = || {
        let results =
            block_on(admin.delete_groups(&[&group, "missing"], &AdminOptions::new())).unwrap();
        Vec::from_iter(
            results
                .into_iter()
                .map(|result| result.map(|name| name == group).map_err(|(_, code)| code)),
        )
    };
    see("C27 deleting a group with a member", delete());
    drop(member);
    see(
        "C27 deleting an empty group",
        (delete(), committed(&group, &topic)),
    );
}
