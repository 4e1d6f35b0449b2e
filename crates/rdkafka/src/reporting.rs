//! The parts of the statistics that producers and consumers share.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Instant;

use kurier::Distribution;
use kurier_cluster::machine::LinkStats;

use crate::config::NativeClientConfig;
use crate::metadata::broker_name;
use crate::statistics::{Broker, Statistics, Window};
use crate::util::current_time_millis;

/// The number in the next client's name.
static NEXT_CLIENT_NUMBER: AtomicU32 = AtomicU32::new(1);

/// What never changes about a client.
pub(crate) struct Heading {
    fixed: Statistics,
    started: Instant,
}

impl Heading {
    pub(crate) fn new(settings: &NativeClientConfig, client_type: &str) -> Self {
        let client_id: String = settings.value("client.id");
        let number = NEXT_CLIENT_NUMBER.fetch_add(1, Relaxed);
        let fixed = Statistics {
            name: format!("{client_id}#{client_type}-{number}"),
            client_id,
            client_type: client_type.to_owned(),
            ..Statistics::default()
        };
        Self {
            fixed,
            started: Instant::now(),
        }
    }

    /// Statistics as of now, with these brokers and their sums.
    pub(crate) fn statistics(&self, brokers: Vec<Broker>) -> Statistics {
        let sum = |count: fn(&Broker) -> u64| brokers.iter().map(count).sum::<u64>() as i64;
        let age = self.started.elapsed().as_micros() as i64;
        Statistics {
            ts: age,
            time: current_time_millis() / 1000,
            age,
            tx: sum(|broker| broker.tx),
            tx_bytes: sum(|broker| broker.txbytes),
            rx: sum(|broker| broker.rx),
            rx_bytes: sum(|broker| broker.rxbytes),
            brokers: brokers
                .into_iter()
                .map(|broker| (broker.name.clone(), broker))
                .collect(),
            ..self.fixed.clone()
        }
    }
}

/// What a broker's connections have carried. `before` is their counts at the last report.
pub(crate) fn broker(id: Option<i32>, now: &LinkStats, before: Option<&LinkStats>) -> Broker {
    // A broker's counts start again if it leaves the cluster and comes back.
    let before = before.filter(|before| before.requests <= now.requests);
    let state = if now.connected {
        "UP"
    } else if now.connecting {
        "CONNECT"
    } else {
        "DOWN"
    };
    let source = if id.is_some() {
        "learned"
    } else {
        "configured"
    };
    let requests = now.requests_by_kind.iter();
    Broker {
        name: broker_name(&now.address, id),
        nodeid: id.unwrap_or(-1),
        nodename: now.address.clone(),
        source: source.to_owned(),
        state: state.to_owned(),
        stateage: now
            .state_changed_at
            .map_or(0, |at| at.elapsed().as_micros() as i64),
        outbuf_cnt: now.unwritten as i64,
        waitresp_cnt: now.in_flight.saturating_sub(now.unwritten) as i64,
        tx: now.requests,
        txbytes: now.bytes_sent,
        txerrs: now.lost,
        req_timeouts: now.timeouts,
        req: requests
            .map(|(&kind, &count)| (kind.to_owned(), count as i64))
            .collect(),
        rx: now.round_trip_micros.count(),
        rxbytes: now.bytes_received,
        connects: Some(now.connects as i64),
        disconnects: Some(now.disconnects as i64),
        int_latency: Some(Window::default()),
        outbuf_latency: Some(window(now, before, |of| &of.write_micros)),
        rtt: Some(window(now, before, |of| &of.round_trip_micros)),
        throttle: Some(window(now, before, |of| &of.throttle_millis)),
        txidle: -1,
        rxidle: -1,
        ..Broker::default()
    }
}

/// What one distribution has gained since the last report.
pub(crate) fn window<T>(now: &T, before: Option<&T>, pick: fn(&T) -> &Distribution) -> Window {
    let recent = before.map_or_else(|| pick(now).clone(), |before| pick(now).since(pick(before)));
    let percentile = |percent| recent.percentile(percent) as i64;
    Window {
        min: percentile(0.0),
        max: percentile(100.0),
        avg: recent.mean() as i64,
        sum: recent.sum() as i64,
        cnt: recent.count() as i64,
        stddev: recent.standard_deviation() as i64,
        hdrsize: recent.footprint() as i64,
        p50: percentile(50.0),
        p75: percentile(75.0),
        p90: percentile(90.0),
        p95: percentile(95.0),
        p99: percentile(99.0),
        p99_99: percentile(99.99),
        outofrange: 0,
    }
}
