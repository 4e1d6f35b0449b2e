//! Admin calls under faults, and how a client finds a broker that works.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};

use kurier::{Builder, Client, ErrorCode, NewTopic, Record, Stage};
use kurier_mock::{Fault, MockCluster, RequestKind};
use kurier_tests::{Fixture, Names, assert_mentions, millis};

use super::{await_requests, brisk};
use crate::backend;

fn client(test: &Fixture) -> Client {
    brisk(test.builder()).build_client().unwrap()
}

#[test]
fn a_client_connects_when_it_is_called_and_keeps_its_connection() {
    let cluster = MockCluster::start(1).unwrap();
    let client = Builder::new(cluster.bootstrap()).build_client().unwrap();
    std::thread::sleep(millis(100));
    assert_eq!(cluster.connections(), 0);
    let calls: Vec<_> = (0..50).map(|_| client.brokers()).collect();
    drop(client);
    for call in calls {
        assert_eq!(call.wait().unwrap().len(), 1);
    }
    assert_eq!(cluster.connections(), 1);
}

#[test]
fn a_question_is_asked_again_after_a_lost_connection_or_a_leader_move() {
    let test = backend().topic(1);
    let client = client(&test);
    test.mock()
        .inject(Fault::lose_reply().request(RequestKind::Metadata));
    assert_eq!(
        client
            .describe_topic(&test.name)
            .wait()
            .unwrap()
            .partitions()
            .len(),
        1
    );

    test.mock()
        .inject(Fault::lose_reply().request(RequestKind::ListOffsets));
    assert_eq!(client.offsets(&test.name, 0).wait().unwrap(), 0..0);

    test.mock().move_leader(&test.name, 0, None).unwrap();
    let offsets = client.offsets(&test.name, 0);
    await_requests(&test, RequestKind::Metadata, 1);
    test.mock().move_leader(&test.name, 0, Some(3)).unwrap();
    assert_eq!(offsets.wait().unwrap(), 0..0);
    assert_eq!(test.mock().pending_faults(), 0);
}

#[test]
fn a_change_is_repeated_only_if_it_cannot_have_taken_effect() {
    let test = backend().topic(1);
    let client = client(&test);
    let moved = Fault::error(ErrorCode::NOT_CONTROLLER).request(RequestKind::CreateTopics);
    test.mock().inject(moved.times(2));
    client.create_topic(NewTopic::new("second")).wait().unwrap();

    test.mock()
        .inject(Fault::lose_reply().request(RequestKind::DeleteTopics));
    let error = client.delete_topic("second").wait().unwrap_err();
    assert_eq!(error.stage(), Some(Stage::Admin));
    assert_mentions(error, &["may have taken effect"]);
    assert_eq!(test.mock().requests(RequestKind::DeleteTopics), 1);
}

#[test]
fn a_client_of_a_producer_outlives_the_bootstrap_server() {
    let test = backend().topic(1);
    let port = test.mock().port(3).unwrap();
    let producer = Builder::new(format!("127.0.0.1:{port}")).build().unwrap();
    let topic = producer.topic(&test.name).unwrap();
    topic
        .send_blocking(Record::new("x"))
        .unwrap()
        .wait()
        .unwrap();
    test.mock().stop_broker(3).unwrap();
    let offsets = producer.client().unwrap().offsets(&test.name, 0);
    assert_eq!(offsets.wait().unwrap(), 0..1);
}

/// So long that a client which waits it out fails the test.
const ENDLESS_SETUP: (&str, &str) = ("socket.connection.setup.timeout.ms", "3600000");

#[test]
fn a_silent_bootstrap_server_is_not_waited_for() {
    let cluster = MockCluster::start(1).unwrap();
    let silent = [(); 2].map(|()| TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap());
    let [first, last] = silent.each_ref().map(|each| each.local_addr().unwrap());
    let builder = Builder::new(format!("{first},{},{last}", cluster.bootstrap()));
    let builder = builder
        .set(ENDLESS_SETUP.0, ENDLESS_SETUP.1)
        .delivery_timeout(millis(20_000));
    cluster.create_topic("orders", 1).unwrap();
    for _ in 0..3 {
        let topic = builder.clone().build().unwrap().topic("orders").unwrap();
        topic
            .send_blocking(Record::new("x"))
            .unwrap()
            .wait()
            .unwrap();
    }
}

/// A name whose first IP address is `bad`, and whose second is the broker's.
fn behind(bad: SocketAddr, cluster: &MockCluster) -> Builder {
    let names = Names(move |_: &str, port| Some(vec![bad, (Ipv4Addr::LOCALHOST, port).into()]));
    cluster.create_topic("orders", 1).unwrap();
    let builder = brisk(Builder::new(cluster.bootstrap())).resolver(names);
    builder.delivery_timeout(millis(20_000))
}

fn assert_works(builder: Builder) {
    let client = builder.clone().build_client().unwrap();
    assert_eq!(client.offsets("orders", 0).wait().unwrap(), 0..0);
    let topic = builder.build().unwrap().topic("orders").unwrap();
    topic
        .send_blocking(Record::new("x"))
        .unwrap()
        .wait()
        .unwrap();
}

#[test]
fn an_ip_address_that_accepts_and_then_hangs_does_not_shut_out_the_next() {
    let cluster = MockCluster::start(1).unwrap();
    let silent = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    assert_works(behind(silent.local_addr().unwrap(), &cluster));
}

#[test]
fn an_ip_address_that_closes_during_or_after_the_handshake_does_not_shut_out_the_next() {
    use RequestKind::{ApiVersions, ListOffsets, Metadata, Produce};
    for closed_on in [&[ApiVersions][..], &[Metadata, ListOffsets, Produce]] {
        let cluster = MockCluster::start(1).unwrap();
        let broken = MockCluster::start(1).unwrap();
        for &request in closed_on {
            broken.inject(Fault::lose_request().request(request).forever());
        }
        let bad = (Ipv4Addr::LOCALHOST, broken.port(1).unwrap()).into();
        assert_works(behind(bad, &cluster));
    }
}

#[test]
fn a_silent_broker_is_not_blamed_on_a_request_timeout_that_has_not_run_out() {
    let test = backend().topic(1);
    test.mock()
        .inject(Fault::stall().request(RequestKind::Metadata).forever());
    let (_producer, topic) = test.producer(|b| b.delivery_timeout(millis(5000)));
    let error = kurier_tests::failure(topic.send_blocking(Record::new("x")).unwrap());
    assert_mentions(&error, &["no answer to Metadata"]);
    assert!(!error.to_string().contains("request.timeout.ms"), "{error}");
}
