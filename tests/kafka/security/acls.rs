//! Access rules, as Kafka's own tool sees them and as the broker applies them.

use kurier::admin::{Acl, AclFilter, AclOperation, AclResource};
use kurier::{ErrorCode, Record};
use kurier_tests::{assert_mentions, failure, wait_until};
use serde_json::{Value, json};

use super::Listener::{Plain, Sasl};
use super::{PASSWORD, topic};
use crate::programs::{java, kurier, output};

#[test]
fn rules_are_added_listed_enforced_and_deleted() {
    let test = topic(1);
    let prefix = &test.name[..test.name.len() - 2];
    let run = |arguments: String| -> Value {
        let printed = output(
            &mut kurier(&format!("acl {arguments} --json -b {}", Plain.address())),
            &[],
        );
        serde_json::from_slice(&printed).unwrap()
    };
    let applying = || {
        test.client
            .list_acls(AclFilter::applying_to(AclResource::Topic, &test.name))
            .wait()
            .unwrap()
    };
    run(format!(
        "add --topic {prefix} --prefixed --principal User:alice --operation describe,READ"
    ));
    let denial = Acl::allow(
        "User:alice",
        AclOperation::Write,
        AclResource::Topic,
        &test.name,
    )
    .denied();
    let malformed = Acl::allow("alice", AclOperation::Write, AclResource::Topic, &test.name);
    let created = test
        .client
        .create_acls([denial.clone(), malformed])
        .wait()
        .unwrap();
    assert!(created[0].is_ok() && created[1].is_err(), "{created:?}");
    wait_until("the rules are there", || applying().len() == 3);

    let mut tool = java();
    tool.args([
        "org.apache.kafka.tools.AclCommand",
        "--list",
        "--resource-pattern-type",
        "match",
    ]);
    tool.args([
        "--bootstrap-server",
        &Plain.address(),
        "--topic",
        &test.name,
    ]);
    assert_mentions(
        String::from_utf8(output(&mut tool, &[])).unwrap(),
        &[
            &format!("name={prefix}, patternType=PREFIXED"),
            "principal=User:alice, host=*, operation=READ, permissionType=ALLOW",
            "principal=User:alice, host=*, operation=WRITE, permissionType=DENY",
        ],
    );
    let listed = run(format!("list --topic {} --deny", test.name));
    let expected = json!({
        "resource": "Topic", "name": test.name, "pattern": "Literal", "principal": "User:alice", "host": "*",
        "operation": "Write", "permission": "Deny",
    });
    assert_eq!(listed["acls"], json!([expected]));

    let alice = Sasl.builder(&format!("security.protocol=sasl_plaintext sasl.mechanism=PLAIN sasl.username=alice sasl.password={PASSWORD}"));
    let sent = alice
        .build()
        .unwrap()
        .topic(&test.name)
        .unwrap()
        .send_blocking(Record::new("x"));
    assert_eq!(
        failure(sent.unwrap()).cause().code(),
        Some(ErrorCode::TOPIC_AUTHORIZATION_FAILED)
    );

    // Deleting by the topic's name leaves the prefix, which other topics may depend on.
    assert_eq!(
        run(format!("delete --topic {} --yes", test.name))["acls"]
            .as_array()
            .unwrap()
            .len(),
        1
    );
    wait_until("the denial has gone", || applying().len() == 2);
    let deleted = test
        .client
        .delete_acls([applying().remove(0), denial])
        .wait()
        .unwrap();
    assert_eq!(
        Vec::from_iter(deleted.into_iter().map(Result::unwrap)),
        [true, false]
    );
}
