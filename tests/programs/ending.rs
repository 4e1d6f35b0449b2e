//! Sends numbered records, and then ends in a chosen way without closing its producer.
//!
//! `ending BOOTSTRAP TOPIC RECORDS IO ENDING [KEY=VALUE…]`. The tests of process exit run it.

use std::cell::RefCell;
use std::error::Error;
use std::io::Write;
use std::sync::{OnceLock, mpsc};
use std::time::Duration;
use std::{process, thread};

use kurier::{Builder, Producer, Record, Topic};
use tokio::runtime::{self, Handle};

type Ended = Result<(), Box<dyn Error>>;

static KEPT: OnceLock<Topic> = OnceLock::new();

thread_local! {
    static LOCAL: RefCell<Option<Topic>> = const { RefCell::new(None) };
}

fn main() -> Ended {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [bootstrap, topic, records, io, ending, settings @ ..] = &arguments[..] else {
        return Err("too few arguments".into());
    };
    let mut builder = Producer::builder(bootstrap);
    for setting in settings {
        let (key, value) = setting.split_once('=').ok_or("a setting needs a value")?;
        builder = builder.set(key, value);
    }
    let mut runtime = match io.as_str() {
        "multi-thread" => runtime::Builder::new_multi_thread(),
        _ => runtime::Builder::new_current_thread(),
    };
    // This is what `#[tokio::main]` expands to.
    runtime.enable_all().build()?.block_on(async {
        if io != "own-thread" {
            builder = builder.runtime(Handle::current());
        }
        run(builder, topic, records.parse()?, ending).await
    })
}

async fn run(mut builder: Builder, name: &str, records: u32, ending: &str) -> Ended {
    match ending {
        "exit-in-callback" => builder = builder.on_failure(|_| process::exit(3)),
        "callback" => builder = builder.on_failure(|_| println!("failed")),
        "stuck-callback" => builder = builder.on_failure(|_| thread::sleep(Duration::MAX)),
        "exit-on-io-task" => {
            // The resolver runs on the I/O task. It exits once every record has been accepted.
            let exit_when_sent = |_: &str, _: u16| {
                KEPT.wait();
                process::exit(3)
            };
            builder = builder.resolver(kurier_tests::Names(exit_when_sent));
        }
        "logging" => {
            let log = tracing_subscriber::fmt().with_max_level(tracing::Level::TRACE);
            log.init();
        }
        _ => {}
    }
    let producer = builder.build()?;
    let topic = producer.topic(name)?;
    if ending.ends_with("open-transaction") {
        producer.init_transactions().await?;
        producer.begin_transaction()?;
    }
    for number in 0..records {
        let receipt = topic.send(Record::new(&number.to_string())).await?;
        if ending == "in-flight" && number == 0 {
            receipt.await?;
        }
    }

    match ending {
        "return" | "callback" => {}
        "error" => Err("the program failed")?,
        "panic" => panic!("the program panicked"),
        "static" => drop(KEPT.set(topic)),
        "thread-local" => LOCAL.set(Some(topic)),
        "task" => drop(tokio::spawn(hold(topic))),
        "thread" => drop(thread::spawn(|| kurier_tests::block_on(hold(topic)))),
        "exit" => process::exit(3),
        "exit-in-task" => tokio::spawn(async { process::exit(3) }).await?,
        "exit-on-io-task" => hold(KEPT.get_or_init(|| topic).clone()).await,
        "exit-holding-stderr" => {
            let _held = std::io::stderr().lock();
            process::exit(3);
        }
        "logging" => {
            // This sets up the subscriber's thread-locals, which the exit then destroys.
            tracing::info!("ending");
            drop(KEPT.set(topic));
        }
        "exit-in-callback" => {
            // The topic has no such partition, so this record fails after it has been accepted.
            topic.send(Record::new("misplaced").partition(9)).await?;
            hold(topic).await;
        }
        "in-flight" => {
            while producer.metrics().total().batch_records().sum() < records.into() {
                tokio::task::yield_now().await;
            }
        }
        "still-sending" => keep_sending(topic, records)?,
        "failed-unseen" | "stuck-callback" => {
            while producer.metrics().total().records_not_written() < records.into() {
                tokio::task::yield_now().await;
            }
        }
        "failed-seen" => drop(producer.flush().await),
        "return-in-open-transaction" => producer.flush().await?,
        "exit-in-open-transaction" => {
            producer.flush().await?;
            process::exit(3);
        }
        #[cfg(unix)]
        "fork" => fork_and_wait(),
        _ => Err("no such ending")?,
    }
    Ok(())
}

async fn hold(_topic: Topic) {
    std::future::pending().await
}

/// Leaves a thread that sends until it is refused, and prints each number that was accepted.
fn keep_sending(topic: Topic, first: u32) -> Ended {
    let (started, starting) = mpsc::channel();
    thread::spawn(move || {
        for number in first.. {
            let text = number.to_string();
            if topic.send_blocking(Record::new(&text)).is_err() {
                break;
            }
            let _ = writeln!(std::io::stdout(), "{number}");
            let _ = started.send(());
        }
    });
    Ok(starting.recv()?)
}

/// The child has a copy of the queued records and none of the threads. It exits at once.
#[cfg(unix)]
#[allow(unsafe_code, reason = "the standard library cannot fork")]
fn fork_and_wait() {
    unsafe extern "C" {
        fn fork() -> i32;
        fn waitpid(pid: i32, status: *mut i32, options: i32) -> i32;
    }
    // SAFETY: the child only exits, and `status` outlives the call that writes it.
    unsafe {
        let child = fork();
        if child == 0 {
            process::exit(0);
        }
        let mut status = -1;
        assert_eq!(waitpid(child, &mut status, 0), child);
        assert_eq!(status, 0);
    }
}
