//! What the suites share.

#![allow(
    missing_docs,
    missing_debug_implementations,
    reason = "only tests use it"
)]

mod backend;
mod group;
mod http;
mod logs;
mod proxy;
mod sample;
mod trial;

use std::net::SocketAddr;
use std::time::{Duration, Instant};

pub use backend::{Backend, Fixture};
pub use group::{Worker, await_notice, await_partitions, offsets, owned_partitions, take};
pub use http::{HttpRequest, Server, read_http_request, splice};
pub use kurier_cluster::io::block_on;
pub use logs::{log_of, logged};
pub use proxy::{Chunk, Proxy, Treatment};
pub use sample::{Sample, varied_keys};
pub use trial::Trial;

/// Longer than anything should take. Reaching it means a hang, never a slow machine.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub fn millis(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(millis(2));
    }
}

#[track_caller]
pub fn assert_mentions(text: impl ToString, phrases: &[&str]) {
    let text = text.to_string();
    phrases
        .iter()
        .for_each(|phrase| assert!(text.contains(phrase), "no {phrase:?} in: {text}"));
}

/// The failure that a receipt must end in.
#[track_caller]
pub fn failure(receipt: kurier::Receipt) -> kurier::DeliveryError {
    wait_until("the record has its outcome", || receipt.outcome().is_some());
    receipt
        .outcome()
        .unwrap()
        .expect_err("the record should have failed")
}

/// A resolver that asks a function, and never answers if that gives `None`.
pub struct Names<F>(pub F);

impl<F: Fn(&str, u16) -> Option<Vec<SocketAddr>> + Send + Sync + 'static> kurier::Resolver
    for Names<F>
{
    fn resolve<'a>(&'a self, host: &'a str, port: u16) -> kurier::Resolving<'a> {
        match (self.0)(host, port) {
            Some(found) => Box::pin(async { Ok(found) }),
            None => Box::pin(std::future::pending()),
        }
    }
}
