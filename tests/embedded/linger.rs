//! Nobody who asks for a record's delivery waits for its linger.

use std::time::Duration;

use kurier::{Builder, Record};
use kurier_tests::{Backend, PATIENCE, wait_until};

fn lingering(builder: Builder) -> Builder {
    builder
        .linger(10 * PATIENCE)
        .delivery_timeout(Duration::MAX)
}

#[test]
fn flush_and_close_end_the_linger_whether_or_not_the_partitions_are_known() {
    for partitions_known in [false, true] {
        for closes in [false, true] {
            let test = Backend::embedded().topic(3);
            let (producer, topic) = if partitions_known {
                test.informed_producer(lingering)
            } else {
                test.producer(lingering)
            };
            topic.send_blocking(Record::new("x")).unwrap();
            let call = std::thread::spawn(move || {
                if closes {
                    producer.close_blocking(Duration::MAX)
                } else {
                    producer.flush_blocking()
                }
            });
            wait_until("the call returns", || call.is_finished());
            call.join().unwrap().unwrap();
            assert_eq!(test.values(), ["x"]);
        }
    }
}
