//! A service that works at least once. `witness` builds this file too, always against rdkafka.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{ClientConfig, Message};

/// The partition and the offset of each record that any member has handled.
pub type Handled = Arc<Mutex<Vec<(i32, i64)>>>;

/// Dropping it closes the consumer.
pub struct Service {
    count: Arc<AtomicUsize>,
    is_stopping: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Service {
    pub fn start(settings: &[(&str, &str)], topic: &str, handled: Handled) -> Self {
        let mut config = ClientConfig::new();
        for &(key, value) in settings {
            config.set(key, value);
        }
        let consumer: BaseConsumer = config
            .set("enable.auto.offset.store", "false")
            .create()
            .unwrap();
        consumer.subscribe(&[topic]).unwrap();
        let count = Arc::new(AtomicUsize::new(0));
        let is_stopping = Arc::new(AtomicBool::new(false));
        let (counter, stop) = (count.clone(), is_stopping.clone());
        let thread = thread::spawn(move || {
            while !stop.load(SeqCst) {
                if let Some(message) = consumer
                    .poll(Duration::from_millis(20))
                    .transpose()
                    .unwrap()
                {
                    handled
                        .lock()
                        .unwrap()
                        .push((message.partition(), message.offset()));
                    consumer.store_offset_from_message(&message).unwrap();
                    counter.fetch_add(1, SeqCst);
                }
            }
        });
        Self {
            count,
            is_stopping,
            thread: Some(thread),
        }
    }

    /// How many records it has handled.
    pub fn count(&self) -> usize {
        self.count.load(SeqCst)
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        self.is_stopping.store(true, SeqCst);
        self.thread.take().unwrap().join().unwrap();
    }
}
