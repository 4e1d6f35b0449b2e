use super::{Message, OwnedHeaders, Timestamp};

/// A record that owns its bytes.
#[derive(Clone, Debug)]
pub struct OwnedMessage {
    payload: Option<Vec<u8>>,
    key: Option<Vec<u8>>,
    topic: String,
    timestamp: Timestamp,
    partition: i32,
    offset: i64,
    headers: Option<OwnedHeaders>,
}

macro_rules! setters {
    ($($name:ident($field:ident: $type:ty))*) => {
        $(#[doc = concat!("The same message with this ", stringify!($field), ".")]
        pub fn $name(self, $field: $type) -> Self {
            Self { $field, ..self }
        })*
    };
}

impl OwnedMessage {
    /// A message from its parts.
    pub fn new(
        payload: Option<Vec<u8>>,
        key: Option<Vec<u8>>,
        topic: String,
        timestamp: Timestamp,
        partition: i32,
        offset: i64,
        headers: Option<OwnedHeaders>,
    ) -> Self {
        Self {
            payload,
            key,
            topic,
            timestamp,
            partition,
            offset,
            headers,
        }
    }

    /// Takes the headers out.
    pub fn detach_headers(&mut self) -> Option<OwnedHeaders> {
        self.headers.take()
    }

    setters! {
        set_payload(payload: Option<Vec<u8>>)
        set_key(key: Option<Vec<u8>>)
        set_topic(topic: String)
        set_timestamp(timestamp: Timestamp)
        set_partition(partition: i32)
        set_offset(offset: i64)
        replace_headers(headers: Option<OwnedHeaders>)
    }
}

impl Message for OwnedMessage {
    type Headers = OwnedHeaders;

    fn key(&self) -> Option<&[u8]> {
        self.key.as_deref()
    }

    fn payload(&self) -> Option<&[u8]> {
        self.payload.as_deref()
    }

    #[allow(unsafe_code)]
    unsafe fn payload_mut(&mut self) -> Option<&mut [u8]> {
        self.payload.as_deref_mut()
    }

    fn topic(&self) -> &str {
        &self.topic
    }

    fn partition(&self) -> i32 {
        self.partition
    }

    fn offset(&self) -> i64 {
        self.offset
    }

    fn timestamp(&self) -> Timestamp {
        self.timestamp
    }

    fn headers(&self) -> Option<&OwnedHeaders> {
        self.headers.as_ref()
    }
}
