//! The bytes that the members of a classic group exchange through JoinGroup and SyncGroup.
//!
//! Every client must read every other's. So a later version is read as the latest known one, and
//! bytes after the known fields are passed over.

use std::collections::{BTreeMap, BTreeSet};

use bytes::{BufMut, Bytes};

use crate::error::DecodeError;
use crate::reader::Reader;

/// The `protocol_type` of a group of consumers.
pub const PROTOCOL_TYPE: &str = "consumer";
const VERSION: i16 = 3;
const NO_GENERATION: i32 = -1;

/// Partitions by topic. The order matters, as a broker compares a member's bytes with its last.
pub type PartitionsByTopic = BTreeMap<String, BTreeSet<u32>>;

/// What a member tells its group's leader.
#[derive(Clone, Debug, Default, Eq, PartialEq)]
pub struct Subscription {
    /// The topics that the member wants.
    pub topics: BTreeSet<String>,
    /// Bytes whose meaning the assignor decides.
    pub user_data: Option<Bytes>,
    /// The partitions that the member keeps while it joins.
    pub owned: PartitionsByTopic,
    /// The generation in which the member was last given partitions.
    pub generation: Option<i32>,
    /// The member's `client.rack`.
    pub rack: Option<String>,
}

impl Subscription {
    /// The bytes for JoinGroup.
    pub fn encode(&self) -> Bytes {
        let mut out = Vec::new();
        out.put_i16(VERSION);
        out.put_i32(self.topics.len() as i32);
        for topic in &self.topics {
            put_string(&mut out, Some(topic));
        }
        put_bytes(&mut out, self.user_data.as_deref());
        put_partitions(&mut out, &self.owned);
        out.put_i32(self.generation.unwrap_or(NO_GENERATION));
        put_string(&mut out, self.rack.as_deref());
        out.into()
    }

    /// Reads any client's bytes.
    pub fn decode(bytes: &[u8]) -> Result<Self, DecodeError> {
        let mut reader = Reader::new(bytes);
        let version = reader.i16()?;
        let mut subscription = Self::default();
        for _ in 0..reader.i32()? {
            subscription
                .topics
                .insert(read_string(&mut reader)?.unwrap_or_default());
        }
        if let Ok(len) = usize::try_from(reader.i32()?) {
            subscription.user_data = Some(Bytes::copy_from_slice(reader.take(len)?));
        }
        if version >= 1 {
            subscription.owned = read_partitions(&mut reader)?;
        }
        if version >= 2 {
            subscription.generation = read_generation(&mut reader)?;
        }
        if version >= 3 {
            subscription.rack = read_string(&mut reader)?;
        }
        Ok(subscription)
    }
}

/// The bytes for SyncGroup. They carry no user data, which would keep a broker from moving the
/// group to the protocol of KIP-848.
pub fn encode_assignment(partitions: &PartitionsByTopic) -> Bytes {
    let mut out = Vec::new();
    out.put_i16(VERSION);
    put_partitions(&mut out, partitions);
    put_bytes(&mut out, None);
    out.into()
}

/// Reads any client's bytes. A member that its leader left out is sent none.
pub fn decode_assignment(bytes: &[u8]) -> Result<PartitionsByTopic, DecodeError> {
    if bytes.is_empty() {
        return Ok(PartitionsByTopic::new());
    }
    let mut reader = Reader::new(bytes);
    let _version = reader.i16()?;
    read_partitions(&mut reader)
}

/// The user data of the sticky assignors, as librdkafka and franz-go write it.
#[derive(Clone, Debug, Default, Eq, PartialEq)]
pub struct StickyUserData {
    /// The member's last assignment.
    pub partitions: PartitionsByTopic,
    /// The generation of that assignment.
    pub generation: Option<i32>,
}

impl StickyUserData {
    /// The bytes for a [`Subscription`].
    pub fn encode(&self) -> Bytes {
        let mut out = Vec::new();
        put_partitions(&mut out, &self.partitions);
        out.put_i32(self.generation.unwrap_or(NO_GENERATION));
        out.into()
    }

    /// Also reads Java's form for `cooperative-sticky`, which is a generation alone. User data is
    /// only a hint, so what cannot be read is taken as none.
    pub fn decode(bytes: &[u8]) -> Self {
        let mut reader = Reader::new(bytes);
        let mut data = Self::default();
        if bytes.len() > size_of::<i32>() {
            let Ok(partitions) = read_partitions(&mut reader) else {
                return data;
            };
            data.partitions = partitions;
        }
        data.generation = read_generation(&mut reader).unwrap_or_default();
        data
    }
}

fn put_string(out: &mut Vec<u8>, text: Option<&str>) {
    out.put_i16(text.map_or(-1, |text| text.len() as i16));
    out.put_slice(text.unwrap_or_default().as_bytes());
}

fn put_bytes(out: &mut Vec<u8>, bytes: Option<&[u8]>) {
    out.put_i32(bytes.map_or(-1, |bytes| bytes.len() as i32));
    out.put_slice(bytes.unwrap_or_default());
}

fn put_partitions(out: &mut Vec<u8>, partitions: &PartitionsByTopic) {
    out.put_i32(partitions.len() as i32);
    for (topic, numbers) in partitions {
        put_string(out, Some(topic));
        out.put_i32(numbers.len() as i32);
        for &number in numbers {
            out.put_u32(number);
        }
    }
}

fn read_string(reader: &mut Reader<'_>) -> Result<Option<String>, DecodeError> {
    let Ok(len) = usize::try_from(reader.i16()?) else {
        return Ok(None);
    };
    let text = str::from_utf8(reader.take(len)?);
    let text = text.map_err(|_| DecodeError::Malformed("a name is not UTF-8"))?;
    Ok(Some(text.to_owned()))
}

fn read_generation(reader: &mut Reader<'_>) -> Result<Option<i32>, DecodeError> {
    let generation = reader.i32()?;
    Ok((generation >= 0).then_some(generation))
}

/// Nothing is allocated from a stated count, so a wrong one ends with the bytes.
fn read_partitions(reader: &mut Reader<'_>) -> Result<PartitionsByTopic, DecodeError> {
    let mut partitions = PartitionsByTopic::new();
    for _ in 0..reader.i32()? {
        let topic = read_string(reader)?.unwrap_or_default();
        let numbers = partitions.entry(topic).or_default();
        for _ in 0..reader.i32()? {
            let number = u32::try_from(reader.i32()?);
            numbers.insert(number.map_err(|_| DecodeError::Malformed("a partition is negative"))?);
        }
    }
    Ok(partitions)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn orders() -> PartitionsByTopic {
        [("orders".to_owned(), [0, 2].into())].into()
    }

    #[test]
    fn a_subscription_of_an_earlier_or_a_later_version_is_read() {
        let subscription = Subscription {
            topics: ["orders".to_owned()].into(),
            user_data: Some(Bytes::from_static(b"data")),
            owned: orders(),
            generation: Some(7),
            rack: Some("a".to_owned()),
        };
        let mut bytes = subscription.encode().to_vec();
        bytes.extend_from_slice(b"fields of the future");
        bytes[1] = 9;
        assert_eq!(Subscription::decode(&bytes).unwrap(), subscription);
        bytes[1] = 0;
        let oldest = Subscription::decode(&bytes).unwrap();
        assert_eq!(oldest.topics, subscription.topics);
        assert!(oldest.owned.is_empty() && oldest.generation.is_none());
    }

    #[test]
    fn no_bytes_are_an_empty_assignment_and_cut_bytes_are_an_error() {
        let bytes = encode_assignment(&orders());
        assert_eq!(decode_assignment(&bytes).unwrap(), orders());
        assert!(decode_assignment(&[]).unwrap().is_empty());
        assert!(decode_assignment(&bytes[..bytes.len() - 5]).is_err());
        assert!(decode_assignment(&[0, 0, 0x7f, 0xff, 0xff, 0xff]).is_err());
    }

    #[test]
    fn sticky_user_data_is_read_in_both_layouts_and_never_fails() {
        let data = StickyUserData {
            partitions: orders(),
            generation: Some(7),
        };
        assert_eq!(StickyUserData::decode(&data.encode()), data);
        assert_eq!(StickyUserData::decode(&[0, 0, 0, 7]).generation, Some(7));
        assert_eq!(
            StickyUserData::decode(b"nonsense"),
            StickyUserData::default()
        );
    }
}
