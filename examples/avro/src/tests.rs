use serde_json::{Value, json};

use super::*;

const SCHEMA_ID: u32 = 0x0102_0304;

/// A registry on loopback that has room for one schema. It returns its URL.
fn start_registry() -> String {
    let server = tiny_http::Server::http("127.0.0.1:0").unwrap();
    let url = format!("http://{}", server.server_addr());
    std::thread::spawn(move || {
        let mut schema = Value::Null;
        for mut request in server.incoming_requests() {
            let path = request.url().split('?').next().unwrap().to_owned();
            if path.starts_with("/subjects/orders-value") {
                let posted: Value = serde_json::from_reader(request.as_reader()).unwrap();
                schema = posted["schema"].clone();
            } else {
                assert_eq!(path, format!("/schemas/ids/{SCHEMA_ID}"));
            }
            let answer = json!({"id": SCHEMA_ID, "version": 1, "schema": schema});
            request
                .respond(tiny_http::Response::from_string(answer.to_string()))
                .unwrap();
        }
    });
    url
}

#[test]
fn an_order_is_stored_in_confluents_wire_format_and_read_back() {
    let cluster = kurier_mock::MockCluster::start(1).unwrap();
    cluster.create_topic(TOPIC, 1).unwrap();
    let registry = start_registry();
    let order = Order {
        id: "order-1001".to_owned(),
        cents: 1999,
    };
    write(&cluster.bootstrap(), &registry, &order).unwrap();

    // A zero byte, the schema's id in four bytes with the highest first, and then the record. Avro
    // doubles a number, and writes it seven bits at a time from the lowest: 10 is 14, and 1999 is 9e 1f.
    let expected = [&[0][..], &[1, 2, 3, 4], b"\x14order-1001", &[0x9e, 0x1f]].concat();
    assert_eq!(
        cluster.records(TOPIC).unwrap()[0].value(),
        Some(&expected[..])
    );
    assert_eq!(read(&cluster.bootstrap(), &registry).unwrap(), order);
}
