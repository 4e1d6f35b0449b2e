//! What the network needs of the programs that use its clients.

use anyhow::Result;
use bytes::Bytes;
use kurier_cluster::Time;
use kurier_mock::model::{Log, Model, Topic};

use super::{ClientId, Net};

/// An application, with the checks of what its clients tell it.
pub trait Program {
    /// Goes on with whatever has been woken.
    fn poll(&mut self, net: &mut Net) -> Result<()>;

    /// Takes an [`Event::Call`](super::Event::Call). Every program is told of each one.
    fn call(&mut self, client: ClientId, net: &mut Net) -> Result<()>;

    /// Takes note of what happens out of the clients' sight.
    fn observe(&mut self, observation: Observation<'_>);
}

/// What a check may need to know, and no client could.
#[derive(Clone, Copy)]
pub enum Observation<'a> {
    RequestLeft {
        request: &'a Bytes,
    },
    /// A broker is about to handle the request.
    RequestArrives {
        client: ClientId,
        broker: i32,
        request: &'a Bytes,
        arrival: Arrival,
        net: &'a Net,
    },
    /// A request or a fault may have changed the topics or their logs.
    ClusterChanged {
        model: &'a Model,
        now: Time,
    },
    /// The partition is about to forget its producers.
    ForgettingProducers {
        topic: &'a str,
        partition: u32,
        log: &'a Log,
    },
    /// The log is about to lose its records from this offset on.
    Truncating {
        log: &'a Log,
        offset: i64,
    },
    TopicDeleted {
        name: &'a str,
        topic: &'a Topic,
    },
}

/// How a request comes to be before its broker.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Arrival {
    Timely,
    /// Its client has given the connection up, and may have sent a later request on another.
    Late,
    /// It has been read before, and its answer was put off.
    Held,
}

/// Two programs that run side by side.
pub struct Both<'a, P> {
    pub main: &'a mut P,
    pub beside: &'a mut dyn Program,
}

impl<P: Program> Program for Both<'_, P> {
    fn poll(&mut self, net: &mut Net) -> Result<()> {
        self.main.poll(net)?;
        self.beside.poll(net)
    }

    fn call(&mut self, client: ClientId, net: &mut Net) -> Result<()> {
        self.main.call(client, net)?;
        self.beside.call(client, net)
    }

    fn observe(&mut self, observation: Observation<'_>) {
        self.main.observe(observation);
        self.beside.observe(observation);
    }
}
