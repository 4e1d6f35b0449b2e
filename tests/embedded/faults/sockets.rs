//! What happens to bytes on their way, which the simulator does not see.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use kurier::{Fate, Record};
use kurier_mock::RequestKind;
use kurier_tests::{Chunk, Names, Proxy, Treatment, millis};

use super::trial;
use crate::backend;

const PRODUCE: Option<i16> = Some(0);

/// Treats the next Produce request, or its reply, once.
fn strike(
    proxy: &Proxy,
    to_broker: bool,
    treat: impl FnOnce(&mut Chunk) -> Treatment + Send + 'static,
) {
    let (mut treat, mut marked) = (Some(treat), None);
    proxy.tamper(move |chunk| {
        marked = marked.or((chunk.request_key() == PRODUCE).then_some(chunk.connection));
        let due = marked == Some(chunk.connection) && chunk.to_broker == to_broker;
        treat
            .take_if(|_| due)
            .map_or(Treatment::Pass, |treat| treat(chunk))
    });
}

#[test]
fn a_connection_cut_at_any_byte_of_a_request_or_a_reply_doubles_nothing() {
    let (test, proxy) = (backend().topic(1), Proxy::start());
    let mut run = trial(&test, |b| b.resolver(proxy.resolver()));
    for (to_broker, frame_len) in [(true, 160), (false, 70)] {
        for len in 0..frame_len {
            strike(&proxy, to_broker, move |_| Treatment::CutAfter(len));
            run.send(0, 2);
            run.settle().unwrap();
        }
    }
    assert!(proxy.connections() > 200);
    assert_eq!(run.judge(&test), [460, 0, 0]);
}

#[test]
fn a_reply_that_is_not_the_answer_costs_only_the_connection() {
    let spoilers: [fn(&mut Vec<u8>); 7] = [
        |reply| reply[7] ^= 1,         // another correlation id
        |reply| reply[..4].fill(0xff), // a negative length
        |reply| reply[..4].fill(0),    // an empty frame
        |reply| reply[1] = 0x7f,       // a frame that never ends
        |reply| reply[9..14].copy_from_slice(b"\xff\xff\xff\xff\x07"), // two billion topics
        |reply| *reply = reply.repeat(2), // the same answer twice
        |reply| *reply = b"HTTP/1.1 502 Bad Gateway\r\n\r\n".to_vec(),
    ];
    let (test, proxy) = (backend().topic(1), Proxy::start());
    let mut run = trial(&test, |b| {
        b.resolver(proxy.resolver()).request_timeout(millis(500))
    });
    for spoil in spoilers {
        strike(&proxy, false, move |chunk| {
            spoil(&mut chunk.bytes);
            Treatment::Pass
        });
        run.send(0, 3);
        run.settle().unwrap();
    }
    assert_eq!(run.judge(&test), [21, 0, 0]);
}

#[test]
fn frames_that_arrive_a_byte_at_a_time_are_read_whole() {
    let (test, proxy) = (backend().topic(3), Proxy::start());
    proxy.tamper(|_| Treatment::Dribble);
    let mut run = trial(&test, |b| b.resolver(proxy.resolver()));
    run.send(None, 20);
    assert_eq!(run.judge(&test), [20, 0, 0]);
}

#[test]
fn requests_much_larger_than_the_sockets_buffer_arrive_whole() {
    let test = backend().topic(6);
    let mut run = trial(&test, |b| b.set("send.buffer.bytes", "65536"));
    run.padding = 300_000;
    run.send(None, 30);
    assert_eq!(run.judge(&test), [30, 0, 0]);
}

#[test]
fn an_expired_batchs_buffer_is_not_reused_while_the_socket_still_holds_it() {
    let test = backend().topic(1);
    test.mock().create_topic("other", 2).unwrap();
    let mut run = trial(&test, |b| {
        b.delivery_timeout(millis(1500))
            .set("send.buffer.bytes", "65536")
    });
    run.round_trip(0).unwrap();
    // Before the pause, which can hold up metadata for longer than the delivery timeout.
    let other = run.producer.topic("other").unwrap();
    kurier_tests::wait_until("its partitions are known", || {
        other.partition_count().is_some()
    });
    test.mock().pause_broker(1).unwrap();
    run.padding = 900_000;
    run.send(0, 5);
    run.settle().unwrap_err();
    assert!(
        run.failures
            .iter()
            .all(|failure| failure.fate() == Fate::MaybeWritten)
    );
    let value = vec![0xee; 900_004];
    for _ in 0..5 {
        other
            .send_blocking(Record::new(&value).key("k").partition(1))
            .unwrap()
            .wait()
            .unwrap();
    }
    test.mock().resume_broker(1).unwrap();
    kurier_tests::wait_until("the old requests are read", || {
        test.mock().stats(&test.name).unwrap()[0].records() == 6
    });
    assert_eq!(run.judge(&test), [1, 0, 5]);
}

#[test]
fn a_connection_that_a_load_balancer_forgot_is_retired_first_or_replaced_after_one_timeout() {
    for (max_idle, request_timeout) in [("100", 600_000), ("0", 500)] {
        let (test, proxy) = (backend().topic(1), Proxy::start());
        proxy.tamper(|chunk| match chunk.to_broker && chunk.idle > millis(1000) {
            true => Treatment::Swallow,
            false => Treatment::Pass,
        });
        let mut run = trial(&test, |b| {
            let b = b
                .resolver(proxy.resolver())
                .request_timeout(millis(request_timeout));
            b.set("connections.max.idle.ms", max_idle)
        });
        run.round_trip(0).unwrap();
        std::thread::sleep(millis(1200));
        run.round_trip(0).unwrap();
        assert_eq!(run.judge(&test), [2, 0, 0]);
    }
}

#[test]
fn every_address_of_a_name_is_tried() {
    let test = backend().topic(1);
    let names = Names(|_: &str, port| {
        Some(vec![
            SocketAddr::from((Ipv6Addr::LOCALHOST, port)),
            (Ipv4Addr::LOCALHOST, port).into(),
        ])
    });
    trial(&test, |b| b.resolver(names)).round_trip(0).unwrap();
}

#[test]
fn a_broker_that_accepts_and_says_nothing_is_passed_over() {
    let test = backend().topic(3);
    let stall = kurier_mock::Fault::stall().request(RequestKind::ApiVersions);
    test.mock().inject(stall.times(2));
    let mut run = trial(&test, |b| {
        b.set("socket.connection.setup.timeout.ms", "200")
    });
    run.send(None, 10);
    assert_eq!(run.judge(&test), [10, 0, 0]);
}
