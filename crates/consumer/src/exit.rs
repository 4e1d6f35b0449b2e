//! Committing and leaving when the process exits.
//!
//! Without that, a program that ends without `close`, as by `?`, would repeat its last seconds of
//! work, and its partitions would have no owner until its session had run out.

use std::sync::{Arc, Mutex, Weak};
use std::task::{Context, Waker};
use std::time::{Duration, Instant};
use std::{process, thread};

use kurier_cluster::{Error, ErrorKind};

use crate::buffer::FetchBuffer;
use crate::memory::lock;

/// How long the exit waits for the consumers to close.
const EXIT_TIMEOUT: Duration = Duration::from_secs(2);
const POLL_INTERVAL: Duration = Duration::from_millis(2);

/// Each consumer, with the process that built it. A forked child has the list and none of the
/// threads. `None` until the hook has been registered.
type Consumers = Option<Vec<(u32, Weak<FetchBuffer>)>>;

static CONSUMERS: Mutex<Consumers> = Mutex::new(None);

/// Makes the process close this consumer before it exits.
pub(crate) fn register(buffer: &Arc<FetchBuffer>) -> Result<(), Error> {
    let mut consumers = lock(&CONSUMERS);
    if consumers.is_none() {
        kurier_exit::at_exit(on_exit).map_err(|error| {
            let message = format!("cannot register the exit hook: {error}");
            Error::new(ErrorKind::System, message)
        })?;
    }
    let consumers = consumers.get_or_insert_default();
    consumers.retain(|(_, buffer)| buffer.strong_count() > 0);
    consumers.push((process::id(), Arc::downgrade(buffer)));
    Ok(())
}

extern "C" fn on_exit() {
    // In a forked child, the lock may be held by a thread that does not exist.
    if CONSUMERS.try_lock().is_ok() {
        kurier_exit::run_on_new_thread(close_all);
    }
}

fn close_all() {
    let listed = lock(&CONSUMERS).replace(Vec::new()).unwrap_or_default();
    let own = listed
        .into_iter()
        .filter(|&(owner, _)| owner == process::id());
    let mut closing: Vec<_> = own.filter_map(|(_, buffer)| buffer.upgrade()).collect();
    for buffer in &closing {
        buffer.start_closing(EXIT_TIMEOUT);
    }
    let started = Instant::now();
    let mut context = Context::from_waker(Waker::noop());
    loop {
        closing.retain(|buffer| buffer.poll_outcome(&mut context).is_pending());
        if closing.is_empty() || started.elapsed() > EXIT_TIMEOUT {
            return;
        }
        thread::sleep(POLL_INTERVAL);
    }
}
