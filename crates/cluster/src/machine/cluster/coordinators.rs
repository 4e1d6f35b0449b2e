//! Finding the coordinator of a group or of a transactional id.

use kurier_protocol::ErrorCode;
use kurier_protocol::messages::{FindCoordinatorRequest, FindCoordinatorResponse};

use super::Cluster;
use crate::machine::{Event, Peer, Reply, RequestOptions};
use crate::state::CoordinatorKey;
use crate::types::{Address, BrokerId, Error, ErrorKind, Time};

/// After more failed look-ups in a row than this, another broker is asked.
const FAILED_LOOKUPS_TOLERATED: u32 = 2;

impl<T: 'static> Cluster<T> {
    /// The coordinator, if it can take a request now. If it cannot, a look-up or a connection is
    /// on its way, as for [`Cluster::reach`].
    pub fn reach_coordinator(
        &mut self,
        key: &CoordinatorKey,
        max_in_flight: usize,
        now: Time,
    ) -> Option<Peer> {
        if let Some(broker) = self.coordinators.entry(key, now).broker {
            let peer = Peer::Coordinator(broker);
            let has_room = self.reach(peer, max_in_flight, now);
            let is_connected = self.versions(peer).is_some();
            self.coordinators
                .entry(key, now)
                .note_connection(is_connected, now);
            if has_room {
                return Some(peer);
            }
        }
        if self.coordinators.entry(key, now).lookup_due() <= now && self.reach_any_broker(now) {
            self.look_up_coordinator(key.clone(), now);
        }
        None
    }

    /// Makes [`Cluster::reach_coordinator`] look the coordinator up again. Call it when the broker
    /// says that it is not the coordinator, or loses a request.
    pub fn forget_coordinator(&mut self, key: &CoordinatorKey) {
        self.coordinators.forget(key);
    }

    /// Whether the coordinator has been found, and not been forgotten since.
    pub fn knows_coordinator(&self, key: &CoordinatorKey) -> bool {
        self.coordinators
            .get(key)
            .is_some_and(|entry| entry.broker.is_some())
    }

    /// Why the coordinator cannot be reached, if that is known.
    pub fn coordinator_error(&self, key: &CoordinatorKey) -> Option<&Error> {
        let entry = self.coordinators.get(key)?;
        let peer = entry.broker.map_or(Peer::AnyBroker, Peer::Coordinator);
        self.last_error(peer).or(entry.last_error.as_ref())
    }

    fn look_up_coordinator(&mut self, key: CoordinatorKey, now: Time) {
        self.coordinators.entry(&key, now).start_lookup();
        let request = FindCoordinatorRequest::default()
            .with_key(key.id.to_string().into())
            .with_key_type(key.kind as i8);
        let options = RequestOptions::default();
        self.send_then(
            Peer::AnyBroker,
            &request,
            options,
            now,
            |cluster, reply, now| {
                cluster.take_coordinator(key, reply, now);
            },
        );
    }

    fn take_coordinator(
        &mut self,
        key: CoordinatorKey,
        reply: Reply<FindCoordinatorResponse>,
        now: Time,
    ) {
        let found = read_coordinator(reply).map(|(id, address)| {
            self.learn_broker(address);
            id
        });
        let entry = self.coordinators.entry(&key, now);
        entry.finish_lookup(found.clone(), &self.config, now, &mut self.random);
        if entry.failures > FAILED_LOOKUPS_TOLERATED {
            self.try_another_broker(now);
        }
        if let Err(error) = found {
            self.events.push_back(Event::NoCoordinator { key, error });
        }
    }
}

fn read_coordinator(reply: Reply<FindCoordinatorResponse>) -> Result<(BrokerId, Address), Error> {
    let response = reply.map_err(|lost| lost.error)?.response;
    let code = ErrorCode::new(response.error_code);
    if code != ErrorCode::NONE {
        return Err(Error::rejected("no coordinator was found", code, None));
    }
    match Address::advertised(*response.node_id, &response.host, response.port) {
        Some(address) => Ok((BrokerId(*response.node_id), address)),
        None => Err(Error::new(
            ErrorKind::Protocol,
            "the coordinator has no usable address",
        )),
    }
}
