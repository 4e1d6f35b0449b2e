use std::io::{Read, Seek};

use kurier::{Builder, Topic};

use crate::Fixture;

/// What the producer logs while `work` runs. Its I/O runs on this thread, where the log is kept.
pub fn logged(
    test: &Fixture,
    settings: impl FnOnce(Builder) -> Builder,
    work: impl AsyncFnOnce(&Topic),
) -> String {
    log_of(|| {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .unwrap();
        let (producer, topic) = test.producer(|b| settings(b).runtime(runtime.handle().clone()));
        runtime.block_on(async {
            work(&topic).await;
            producer.close(crate::PATIENCE).await.unwrap();
        });
    })
}

/// What is logged on this thread while `work` runs.
pub fn log_of(work: impl FnOnce()) -> String {
    // With one subscriber alone, `tracing` lets a thread that has none turn an event off for all.
    let _second = tracing::Dispatch::new(tracing::subscriber::NoSubscriber::new());
    let mut file = tempfile::tempfile().unwrap();
    let log = tracing_subscriber::fmt().with_writer(file.try_clone().unwrap());
    let _scope =
        tracing::subscriber::set_default(log.with_max_level(tracing::Level::TRACE).finish());
    work();
    let mut text = String::new();
    file.rewind().unwrap();
    file.read_to_string(&mut text).unwrap();
    text
}
