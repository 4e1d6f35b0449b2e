use std::fmt;
use std::net::Ipv6Addr;
use std::sync::Arc;

use super::{BrokerId, Error, ErrorKind, SecurityProtocol, Stage};

const DEFAULT_PORT: u16 = 9092;
const MAX_HOST_LEN: usize = 255;

/// Where a broker listens, and who said so.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct Address {
    /// A name or an IP literal, without brackets.
    pub host: Arc<str>,
    /// The TCP port.
    pub port: u16,
    /// The broker that the cluster advertises here; `None` for a bootstrap address.
    pub broker: Option<BrokerId>,
}

impl Address {
    /// Reads `bootstrap.servers`: entries such as `host`, `host:port` or `[::1]:port`, separated by
    /// commas or white space. It also gives the security that prefixes such as `SSL://` promise.
    pub fn parse_list(list: &str) -> Result<(Vec<Self>, Vec<SecurityProtocol>), String> {
        let entries = list
            .split(|c: char| c == ',' || c.is_whitespace())
            .filter(|e| !e.is_empty());
        let mut promised = Vec::new();
        let addresses: Result<_, _> = entries.map(|e| Self::parse(e, &mut promised)).collect();
        Ok((addresses?, promised))
    }

    fn parse(entry: &str, promised: &mut Vec<SecurityProtocol>) -> Result<Self, String> {
        if entry.contains('@') {
            return Err("an entry holds credentials; give only host:port".to_owned());
        }
        let bare = match entry.split_once("://") {
            None => entry,
            Some((scheme, rest)) => {
                let known = SecurityProtocol::NAMED
                    .iter()
                    .find(|n| n.0.eq_ignore_ascii_case(scheme));
                let unknown = || format!("{entry:?} has an unknown prefix; give only host:port");
                promised.push(known.ok_or_else(unknown)?.1);
                rest
            }
        };
        let (host, port) = match bare.rsplit_once(':') {
            Some((host, port)) if !bare.ends_with(']') => (host, port.parse().ok()),
            _ => (bare, Some(DEFAULT_PORT)),
        };
        let host = match host
            .strip_prefix('[')
            .and_then(|host| host.strip_suffix(']'))
        {
            Some(literal) => literal.parse::<Ipv6Addr>().is_ok().then_some(literal),
            None => (!host.contains(':')).then_some(host),
        };
        let address = host
            .zip(port)
            .and_then(|(host, port)| Self::new(host, port, None));
        address.ok_or_else(|| {
            format!("{entry:?} is not host:port, with a port from 1 to 65535 and IPv6 in brackets")
        })
    }

    /// An address from a broker's answer, or `None` if it cannot be one.
    pub fn advertised(broker: i32, host: &str, port: i32) -> Option<Self> {
        let broker = BrokerId::from_wire(broker)?;
        Self::new(host, u16::try_from(port).ok()?, Some(broker))
    }

    fn new(host: &str, port: u16, broker: Option<BrokerId>) -> Option<Self> {
        let legal = |c: char| c.is_alphanumeric() || matches!(c, '.' | '-' | '_' | ':' | '%');
        let usable = (1..=MAX_HOST_LEN).contains(&host.len()) && host.chars().all(legal);
        (usable && port != 0).then(|| Self {
            host: host.into(),
            port,
            broker,
        })
    }

    /// The host and the port, as `bootstrap.servers` takes them.
    pub fn host_and_port(&self) -> String {
        if self.host.contains(':') {
            format!("[{}]:{}", self.host, self.port)
        } else {
            format!("{}:{}", self.host, self.port)
        }
    }

    /// Says that `error` happened here.
    pub fn blame(&self, error: Error) -> Error {
        error.within(self).on_broker(self.broker)
    }

    /// The error for an address that could not be reached, with where to correct it.
    pub fn unreachable(&self, stage: Stage, reason: impl fmt::Display) -> Error {
        let error = self
            .blame(Error::new(ErrorKind::Connection, reason.to_string()))
            .at(stage);
        error.advising(match self.broker {
            None => "check bootstrap.servers, and that the broker is running",
            Some(_) => {
                "the cluster advertised this address, so check that the broker is running and \
                 that its advertised.listeners can be reached from here"
            }
        })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.broker {
            Some(id) => write!(f, "broker {id} at {}", self.host_and_port()),
            None => write!(f, "bootstrap server {}", self.host_and_port()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_are_read_as_people_write_them() {
        let (list, promised) =
            Address::parse_list(" a, b:1 ,,[::1]:2\t[::1] SSL://c_d:3,").unwrap();
        assert_eq!(promised, [SecurityProtocol::Ssl]);
        let read: Vec<_> = list.iter().map(Address::host_and_port).collect();
        assert_eq!(read, ["a:9092", "b:1", "[::1]:2", "[::1]:9092", "c_d:3"]);
    }

    #[test]
    fn doubtful_entries_are_refused_and_credentials_are_not_repeated() {
        for entry in [
            "a:",
            ":1",
            "a:0",
            "a:65536",
            "::1",
            "a:1;b:2",
            "https://a:1",
            "[a]:1",
            "a/b",
        ] {
            assert!(
                Address::parse_list(entry).unwrap_err().contains(entry),
                "{entry}"
            );
        }
        assert!(
            !Address::parse_list("me:hunter2@a:1")
                .unwrap_err()
                .contains("hunter2")
        );
    }
}
