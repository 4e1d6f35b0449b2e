//! The behaviours of consumers, and of the admin calls that go with them.

mod admin;
mod assigning;
mod closing;
mod commits;
mod errors;
mod member;
mod mixed;
mod polling;
mod queues;
mod rebalances;
mod support;

/// The slowest come first.
pub const CASES: &[fn()] = &[
    || mixed::rolling_replacement("range"),
    || mixed::rolling_replacement("roundrobin"),
    || mixed::rolling_replacement("cooperative-sticky"),
    closing::stalling,
    closing::parked_stream,
    closing::dropping_with_no_broker,
    || rebalances::order("KIP-848", &[("group.protocol", "consumer")]),
    rebalances::blocking,
    || rebalances::order("eager", &[]),
    || rebalances::order("cooperative", &[support::COOPERATIVE]),
    rebalances::chosen_offsets,
    rebalances::own_rebalance,
    commits::automatic,
    commits::storing,
    commits::by_hand,
    commits::transactions,
    polling::early_returns,
    polling::ends,
    polling::messages,
    polling::streams,
    polling::statistics,
    errors::surfacing,
    errors::no_broker,
    errors::moves,
    errors::fencing,
    errors::no_group,
    errors::creation,
    assigning::offsets,
    assigning::seeking,
    assigning::pausing,
    assigning::subscribing,
    queues::splitting,
    queues::waking,
    queues::starving,
    closing::dropping,
    admin::records,
    admin::configs,
    admin::groups,
];
