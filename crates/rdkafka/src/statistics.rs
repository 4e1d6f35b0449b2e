//! Statistics, in the shape of librdkafka's. A field that is marked "Not kept" is 0, -1 or empty.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

/// Structs of public fields. Those after `unkept` are there so that programs compile.
macro_rules! records {
    ($($(#[$doc:meta])* $name:ident {
        $($(#[$attribute:meta])* $about:literal $field:ident: $type:ty,)*
        $(unkept $($blank:ident)+: $blank_type:ty,)*
    })*) => {
        $($(#[$doc])*
        #[derive(Clone, Debug, Default, Deserialize, Serialize)]
        pub struct $name {
            $($(#[$attribute])* #[doc = $about] pub $field: $type,)*
            $($(#[doc = "Not kept."] pub $blank: $blank_type,)+)*
        })*
    };
}

records! {
    /// One client's state, and its counts since it started.
    Statistics {
        "Its `client.id`, and its number in this process." name: String,
        "Its `client.id`." client_id: String,
        #[serde(rename = "type")] "`producer` or `consumer`." client_type: String,
        "A monotonic clock, in microseconds." ts: i64,
        "Seconds since 1970." time: i64,
        "Microseconds since it started." age: i64,
        "Events that wait to be polled." replyq: i64,
        "Records that have not been reported yet." msg_cnt: u64,
        "The bytes of their buffers." msg_size: u64,
        "The limit on their number; 0 is none." msg_max: u64,
        "The limit on those bytes." msg_size_max: u64,
        "Requests sent." tx: i64,
        "Their bytes." tx_bytes: i64,
        "Answers received." rx: i64,
        "Their bytes." rx_bytes: i64,
        "Records sent." txmsgs: i64,
        "Their bytes as encoded, before compression." txmsg_bytes: i64,
        "Topics whose partitions are known." metadata_cache_cnt: i64,
        "By name." brokers: HashMap<String, Broker>,
        "By name." topics: HashMap<String, Topic>,
        "Records fetched." rxmsgs: i64,
        "Their bytes as stored." rxmsg_bytes: i64,
        "A consumer's group, if it has a `group.id`." cgrp: Option<ConsumerGroup>,
        "A producer's identity, if it is idempotent." eos: Option<ExactlyOnceSemantics>,
        unkept simple_cnt: i64,
    }

    /// The connection to one broker. The one for metadata has the id -1, and moves among them.
    Broker {
        "Its address and id." name: String,
        "Its id." nodeid: i32,
        "Its address." nodename: String,
        "`configured` or `learned`." source: String,
        "`UP`, `CONNECT` or `DOWN`." state: String,
        "Requests that have not wholly left." outbuf_cnt: i64,
        "Their records." outbuf_msg_cnt: i64,
        "Requests that await an answer." waitresp_cnt: i64,
        "Their records." waitresp_msg_cnt: i64,
        "Requests sent." tx: u64,
        "Their bytes." txbytes: u64,
        "Requests whose connection ended first." txerrs: u64,
        "Batches sent again." txretries: u64,
        "Requests that got no answer in time." req_timeouts: u64,
        "Answers received." rx: u64,
        "Their bytes." rxbytes: u64,
        "Batches that were refused, or got no answer." rxerrs: u64,
        "Attempts to connect." connects: Option<i64>,
        "Connections that have ended." disconnects: Option<i64>,
        "Microseconds from a batch's first record to its request." int_latency: Option<Window>,
        "Microseconds that a request waited for the socket." outbuf_latency: Option<Window>,
        "Microseconds from a request to its answer." rtt: Option<Window>,
        "Milliseconds of each pause that the broker asked for." throttle: Option<Window>,
        "The partitions that it leads." toppars: HashMap<String, TopicPartition>,
        "Microseconds since its state changed." stateage: i64,
        "Requests sent, by the name of their API." req: HashMap<String, i64>,
        unkept txidle rxidle: i64,
        unkept rxcorriderrs rxpartial zbuf_grow buf_grow: u64,
        unkept wakeups: Option<u64>,
    }

    /// The measurements since the last statistics. All but `avg`, `sum` and `cnt` are within 7%.
    Window {
        "The least." min: i64,
        "The greatest." max: i64,
        "Their mean." avg: i64,
        "Their sum." sum: i64,
        "Their number." cnt: i64,
        "Their standard deviation." stddev: i64,
        "The bytes of the histogram." hdrsize: i64,
        "The median." p50: i64,
        "The 75th percentile." p75: i64,
        "The 90th percentile." p90: i64,
        "The 95th percentile." p95: i64,
        "The 99th percentile." p99: i64,
        "The 99.99th percentile." p99_99: i64,
        "Always 0, as the histogram grows to fit." outofrange: i64,
    }

    /// A partition's name.
    TopicPartition {
        "The topic." topic: String,
        "The number." partition: i32,
    }

    /// A topic that has been sent to, or that has an assigned partition.
    Topic {
        "Its name." topic: String,
        "The bytes of each batch." batchsize: Window,
        "The records of each batch." batchcnt: Window,
        "By number. -1 has the records that wait for metadata." partitions: HashMap<i32, Partition>,
        unkept metadata_age: i64,
    }

    /// One partition's queues.
    Partition {
        "Its number." partition: i32,
        "The broker that its records go to, or -1." broker: i32,
        "The same." leader: i32,
        "Records in batches that are still gathering." msgq_cnt: i64,
        "Their bytes." msgq_bytes: u64,
        "Records in batches that wait to be sent." xmit_msgq_cnt: i64,
        "Their bytes." xmit_msgq_bytes: u64,
        "Records sent." txmsgs: u64,
        "Their bytes." txbytes: u64,
        "Records sent or queued." msgs: u64,
        "Records that await an answer." msgs_inflight: i64,
        "Whether a consumer has it assigned." desired: bool,
        "`active` while it is fetched, `offset-query` while its start is looked up, or `none`." fetch_state: String,
        "Records that have been fetched and not polled." fetchq_cnt: i64,
        "Their bytes." fetchq_size: u64,
        "Where the next Fetch starts. This and the offsets below are -1001 while unknown." next_offset: i64,
        "The offset after the last record that was handed over." app_offset: i64,
        "What the next commit is to store." stored_offset: i64,
        "What the group has stored." committed_offset: i64,
        "The log's oldest offset." lo_offset: i64,
        "Its high watermark." hi_offset: i64,
        "How far it can be read at this isolation level." ls_offset: i64,
        "That end less the committed offset, or -1." consumer_lag: i64,
        "That end less the stored offset, or -1." consumer_lag_stored: i64,
        "Records fetched since it was assigned." rxmsgs: u64,
        "Their bytes as stored." rxbytes: u64,
        unkept unknown: bool,
        unkept query_offset eof_offset next_ack_seq next_err_seq: i64,
        unkept rx_ver_drops acked_msgid: u64,
    }

    /// A consumer's group.
    ConsumerGroup {
        "`up` once the coordinator is found, and otherwise `query-coord`." state: String,
        "Milliseconds since that changed." stateage: i64,
        "`init`, `wait-join`, `wait-assign-call`, `wait-unassign-call` or `steady`." join_state: String,
        "Milliseconds since the last assign or revoke." rebalance_age: i64,
        "How many of those there have been." rebalance_cnt: i64,
        "The partitions that are assigned." assignment_size: i32,
        unkept rebalance_reason: String,
    }

    /// An idempotent producer's identity. Its ages and its count are as the statistics have seen them.
    ExactlyOnceSemantics {
        "`Assigned` once it has a producer id, and otherwise `RequestPID`." idemp_state: String,
        "Milliseconds since the id or the epoch changed." idemp_stateage: i64,
        "The state of its transaction, such as `Ready` or `InTransaction`." txn_state: String,
        "Milliseconds since that changed." txn_stateage: i64,
        "Whether records are taken now." txn_may_enq: bool,
        "The producer id, or -1." producer_id: i64,
        "Its epoch, or -1." producer_epoch: i64,
        "How many ids and epochs it has had." epoch_cnt: i64,
    }
}
