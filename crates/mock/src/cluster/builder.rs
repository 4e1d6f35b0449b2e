use std::io;

use socket2::Socket;

use super::MockCluster;
use crate::error::Error;
use crate::model::Model;
use crate::server::bind;

const MAX_BROKERS: u16 = 256;

/// Settings for a [`MockCluster`].
#[derive(Clone, Debug)]
#[must_use]
pub struct MockBuilder {
    brokers: u16,
    first_port: u16,
    auto_create_partitions: u32,
    retention_bytes: usize,
    discard: bool,
}

impl Default for MockBuilder {
    fn default() -> Self {
        Self {
            brokers: 1,
            first_port: 0,
            auto_create_partitions: 0,
            retention_bytes: 1 << 30,
            discard: false,
        }
    }
}

impl MockBuilder {
    /// The number of brokers, from 1 (the default) to 256. Their ids start at 1.
    pub fn brokers(self, brokers: u16) -> Self {
        Self { brokers, ..self }
    }

    /// Broker 1's port; the others follow it. The default, 0, takes any that are free.
    pub fn port(self, first_port: u16) -> Self {
        Self { first_port, ..self }
    }

    /// Creates a topic with this many partitions when a client asks for it. The default is never.
    pub fn auto_create_topics(self, partitions: u32) -> Self {
        Self {
            auto_create_partitions: partitions,
            ..self
        }
    }

    /// Past this many bytes in all, a write drops its partition's oldest batches (1 GiB).
    pub fn retention_bytes(self, retention_bytes: usize) -> Self {
        Self {
            retention_bytes,
            ..self
        }
    }

    /// Counts batches and checks their sequences, but neither reads nor keeps their records, so
    /// that a benchmark measures the client.
    pub fn discard_records(self, discard: bool) -> Self {
        Self { discard, ..self }
    }

    /// Starts the cluster on a thread of its own.
    pub fn start(self) -> Result<MockCluster, Error> {
        if !(1..=MAX_BROKERS).contains(&self.brokers) {
            return Err(Error(format!(
                "a cluster has 1 to {MAX_BROKERS} brokers, not {}",
                self.brokers
            )));
        }
        let sockets = (0..self.brokers)
            .map(|n| self.take_port(n))
            .collect::<Result<Vec<_>, _>>()?;
        let mut model = Model::new(
            sockets
                .iter()
                .map(|&(port, _)| ("127.0.0.1".to_owned(), port)),
        );
        model.auto_create_partitions = self.auto_create_partitions;
        model.retention_bytes = self.retention_bytes;
        model.discard = self.discard;
        MockCluster::serve(model, sockets)
    }

    fn take_port(&self, index: u16) -> Result<(u16, Socket), Error> {
        let port = if self.first_port == 0 {
            Some(0)
        } else {
            self.first_port.checked_add(index)
        };
        let port = port.ok_or_else(|| Error("the brokers' ports would pass 65535".to_owned()))?;
        let taken = || -> io::Result<_> {
            let socket = bind(port)?;
            // At once, so that no other socket is given the same free port.
            socket.listen(MockCluster::BACKLOG)?;
            Ok((
                socket
                    .local_addr()?
                    .as_socket()
                    .map_or(port, |bound| bound.port()),
                socket,
            ))
        };
        taken().map_err(|error| Error(format!("cannot listen on 127.0.0.1:{port}: {error}")))
    }
}
