//! Catching Ctrl-C, SIGTERM and SIGHUP, so that a command can end in good order.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use anyhow::Result;

/// Signals this close together are one request. `timeout` signals its child and then the child's
/// process group, and a wrapper such as `sudo` may pass on a Ctrl-C that the terminal also sent.
const SAME_REQUEST: Duration = Duration::from_secs(1);

/// Tells whether the process has been asked to stop.
#[derive(Clone)]
pub struct Interrupt {
    arrived: Arc<AtomicBool>,
}

impl Interrupt {
    /// Installs the process's signal handlers. For each request to stop, `on_request` is called on
    /// another thread with the request's number, from 1.
    pub fn catch(mut on_request: impl FnMut(u32) + Send + 'static) -> Result<Self> {
        let arrived = Arc::new(AtomicBool::new(false));
        let flag = arrived.clone();
        let mut requests = 0;
        let mut last_request: Option<Instant> = None;
        #[cfg(unix)]
        let runs_under_nohup = ignore_hang_up();
        ctrlc::set_handler(move || {
            flag.store(true, SeqCst);
            if last_request.is_some_and(|last| last.elapsed() < SAME_REQUEST) {
                return;
            }
            last_request = Some(Instant::now());
            requests += 1;
            on_request(requests);
        })?;
        // `ctrlc`'s thread runs some time after the signal. These handlers set the flag at once, so
        // that a pipe which the same Ctrl-C has closed is never seen to end before the flag is set.
        #[cfg(unix)]
        {
            use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
            for signal in [SIGINT, SIGTERM, SIGHUP] {
                signal_hook::flag::register(signal, arrived.clone())?;
            }
            if runs_under_nohup {
                ignore_hang_up();
            }
        }
        Ok(Self { arrived })
    }

    pub fn has_arrived(&self) -> bool {
        self.arrived.load(SeqCst)
    }
}

/// Makes the process ignore SIGHUP, and returns whether it did so already.
#[cfg(unix)]
#[allow(unsafe_code, reason = "no safe call tells whether a signal is ignored")]
fn ignore_hang_up() -> bool {
    // SAFETY: this installs no handler, so no code runs in a signal's context.
    unsafe { libc::signal(libc::SIGHUP, libc::SIG_IGN) == libc::SIG_IGN }
}
