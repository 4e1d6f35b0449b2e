//! Process exit under faults, and in its awkward corners.

use std::time::Duration;

use kurier::{ErrorCode, Record};
use kurier_mock::{Fault, RequestKind};
use kurier_tests::{Sample, assert_mentions, millis, wait_until};

use crate::backend;
use crate::scenarios::exit::{EVERY_IO, assert_all_stored, run, stored};

/// Runs the cases side by side, because each of them mostly waits.
fn side_by_side<T: Send>(cases: impl IntoIterator<Item = T>, check: impl Fn(T) + Sync) {
    std::thread::scope(|scope| {
        for case in cases {
            scope.spawn(|| check(case));
        }
    });
}

#[test]
fn with_the_broker_away_the_exit_is_bounded_and_counts_what_was_lost() {
    let cases = [
        ("own-thread", "return", 0),
        ("own-thread", "callback", 0),
        ("own-thread", "logging", 0),
        ("current-thread", "return", 0),
        ("current-thread", "exit-holding-stderr", 3),
        ("multi-thread", "static", 0),
        ("own-thread", "exit-on-io-task", 3),
        ("multi-thread", "exit-on-io-task", 3),
    ];
    side_by_side(cases, |(io, ending, status)| {
        let test = backend().topic(1);
        for broker in 1..=3 {
            test.mock().pause_broker(broker).unwrap();
        }
        let ended = run(&test, 1234, io, ending, &[]);
        assert_eq!(ended.status, Some(status), "{}", ended.stderr);
        assert_mentions(&ended.stderr, &["1234 not written, 0 maybe written"]);
        assert_eq!(ended.stderr.lines().count(), 1, "{}", ended.stderr);
        // The bound is 5 s, and the rest is for a busy machine.
        assert!(ended.took < Duration::from_secs(25), "{:?}", ended.took);
        if ending == "callback" {
            assert_eq!(ended.stdout.lines().count(), 1234);
        }
    });
}

#[test]
fn the_exit_waits_for_as_long_as_there_is_progress() {
    let slow_broker =
        |test: &kurier_tests::Fixture| test.mock().set_latency(1, millis(700)).unwrap();
    let quota = |test: &kurier_tests::Fixture| test.mock().inject(Fault::throttle(millis(6500)));
    side_by_side([slow_broker, quota], |slow_down| {
        let test = backend().topic(1);
        slow_down(&test);
        let settings = ["batch.size=0", "max.in.flight.requests.per.connection=1"];
        let ended = run(&test, 8, "own-thread", "return", &settings);
        test.mock().set_latency(1, Duration::ZERO).unwrap();
        assert_all_stored(&test, 8, &ended);
    });
}

#[test]
fn requests_in_flight_outlive_their_runtime_and_are_not_sent_again() {
    side_by_side(["true", "false"], |idempotence| {
        let test = backend().topic(1);
        test.mock().set_latency(1, millis(200)).unwrap();
        let idempotence = format!("enable.idempotence={idempotence}");
        let ended = run(&test, 2, "current-thread", "in-flight", &[&idempotence]);
        assert_eq!(test.mock().requests(RequestKind::Produce), 2);
        assert_all_stored(&test, 2, &ended);
    });
}

#[test]
fn compression_jobs_outlive_their_runtime() {
    for io in EVERY_IO {
        let test = backend().topic(3);
        let ended = run(&test, 20_000, io, "return", &["compression.type=gzip"]);
        assert_all_stored(&test, 20_000, &ended);
    }
}

#[test]
fn a_sender_that_never_stops_neither_holds_the_exit_up_nor_loses_a_record() {
    let test = backend().topic(1);
    let ended = run(&test, 100, "own-thread", "still-sending", &[]);
    assert_eq!(ended.status, Some(0), "{}", ended.stderr);
    let last_accepted: u32 = ended.stdout.lines().last().unwrap().parse().unwrap();
    let stored = stored(&test);
    assert!(stored.len() > last_accepted as usize);
    assert!(stored.iter().copied().eq(0..stored.len() as u32));
}

#[test]
fn a_failure_callback_can_exit() {
    side_by_side(EVERY_IO, |io| {
        let test = backend().topic(1);
        let ended = run(&test, 500, io, "exit-in-callback", &["linger.ms=50000"]);
        assert_eq!(ended.status, Some(3), "{}", ended.stderr);
        assert!(stored(&test).into_iter().eq(0..500));
        // That callback never returned, so its record counts as unseen.
        assert_mentions(&ended.stderr, &["lost 1 record "]);
    });
}

#[cfg(unix)]
#[test]
fn a_forked_child_leaves_its_parents_records_alone() {
    let test = backend().topic(1);
    let ended = run(&test, 500, "current-thread", "fork", &["linger.ms=50000"]);
    assert_eq!(ended.status, Some(0), "{}", ended.stderr);
    assert_all_stored(&test, 500, &ended);
}

#[test]
fn failures_reach_standard_error_only_if_nobody_saw_them() {
    let test = backend().topic(1);
    let refusal = Fault::error(ErrorCode::TOPIC_AUTHORIZATION_FAILED);
    test.mock().inject(refusal.forever());
    let unseen = run(&test, 7, "own-thread", "failed-unseen", &[]).stderr;
    assert_mentions(&unseen, &["7 not written", "TOPIC_AUTHORIZATION_FAILED"]);
    assert_eq!(unseen.lines().count(), 1, "{unseen}");
    let unheard = run(&test, 7, "own-thread", "stuck-callback", &[]).stderr;
    assert_mentions(&unheard, &["7 not written", "TOPIC_AUTHORIZATION_FAILED"]);
    assert_eq!(run(&test, 7, "own-thread", "failed-seen", &[]).stderr, "");
}

#[tokio::test]
async fn dropping_a_producer_stalls_no_other_task() {
    let test = backend().topic(1);
    test.mock().pause_broker(1).unwrap();
    let on_this_runtime = test.producer(|b| b.runtime(tokio::runtime::Handle::current()));
    let on_its_own_thread = test.producer(|b| b);
    let receipts = [on_this_runtime, on_its_own_thread]
        .map(|(_producer, topic)| topic.try_send(Record::new("x")).unwrap());
    // The runtime has one thread, so the broker is resumed only if neither drop waited for it.
    test.mock().resume_broker(1).unwrap();
    for receipt in receipts {
        receipt.await.unwrap();
    }
}

#[test]
fn a_producer_outlives_its_runtime() {
    let test = backend().topic(1);
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(1)
        .build()
        .unwrap();
    // The pool's only thread is taken, so the job that runs the partitioner is still queued when
    // the runtime ends.
    let (release, released) = std::sync::mpsc::channel::<()>();
    runtime.spawn_blocking(move || released.recv());
    let first = |_: &Record<'_>, _: &kurier::TopicView<'_>| Some(0);
    let (producer, topic) =
        test.producer(|b| b.runtime(runtime.handle().clone()).partitioner(first));
    let before = Sample::value("before").send(&topic);
    wait_until("the producer has connected to learn the partitions", || {
        runtime.block_on(async { tokio::time::sleep(millis(20)).await });
        let metrics = producer.metrics();
        let answers = metrics
            .brokers()
            .iter()
            .map(|b| b.round_trip_micros().count());
        answers.sum::<u64>() >= 2
    });
    runtime.shutdown_background();
    drop(release);
    producer.flush_blocking().unwrap();
    test.assert_holds([before, Sample::value("after").send(&topic)]);
}
