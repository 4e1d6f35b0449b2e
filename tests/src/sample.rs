use kurier::{Header, Receipt, Record, Topic};

/// A record that owns its bytes.
#[derive(Clone, Debug, Default, Eq, PartialEq)]
pub struct Sample {
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub headers: Vec<(String, Option<Vec<u8>>)>,
    pub timestamp: Option<i64>,
}

impl Sample {
    pub fn value(value: impl Into<Vec<u8>>) -> Self {
        Self {
            value: Some(value.into()),
            ..Self::default()
        }
    }

    /// The `n`th of a stream of keyed events with headers, some of them binary, empty or null.
    pub fn numbered(n: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(n);
        let mut value = format!(r#"{{"event":{n},"status":"PAID","note":""#).into_bytes();
        value.extend(std::iter::repeat_with(|| random.u8(..)).take(n as usize % 40));
        let step = Some(n.to_be_bytes().to_vec());
        let headers = [("step", step), ("step", Some(Vec::new())), ("größe", None)];
        Self {
            key: Some(format!("order-{}", random.u32(..5000)).into()),
            value: Some(value),
            headers: headers
                .into_iter()
                .take(1 + n as usize % 3)
                .map(|(k, v)| (k.into(), v))
                .collect(),
            timestamp: None,
        }
    }

    /// Every mix of null, empty and neither, in the key, the value and a header's value.
    pub fn null_and_empty_mixes() -> Vec<Self> {
        let kinds = [None, Some(Vec::new()), Some(vec![0, 0xff])];
        let mix = |n: usize| Self {
            key: kinds[n % 3].clone(),
            value: kinds[n / 3 % 3].clone(),
            headers: vec![(String::new(), kinds[n / 9].clone())],
            timestamp: None,
        };
        (0..27).map(mix).collect()
    }

    pub fn of(record: &Record<'_>, with_time: bool) -> Self {
        let owned = |bytes: Option<&[u8]>| bytes.map(<[u8]>::to_vec);
        Self {
            key: owned(record.key_bytes()),
            value: owned(record.value_bytes()),
            headers: record
                .header_iter()
                .map(|h| (h.name().into(), owned(h.value())))
                .collect(),
            timestamp: record.timestamp_millis().filter(|_| with_time),
        }
    }

    pub fn send(self, topic: &Topic) -> (Self, Receipt) {
        self.send_to(topic, None)
    }

    pub fn send_to(self, topic: &Topic, partition: Option<u32>) -> (Self, Receipt) {
        let headers: Vec<_> = (self.headers.iter())
            .map(|(name, value)| {
                value
                    .as_ref()
                    .map_or(Header::null(name), |v| Header::new(name, v))
            })
            .collect();
        let record =
            Record::from_parts(self.key.as_deref(), self.value.as_deref()).headers(&headers);
        let record = self
            .timestamp
            .map_or(record, |millis| record.timestamp(millis));
        let receipt = topic.send_blocking(record.partition(partition)).unwrap();
        (self, receipt)
    }
}

/// 10,000 keys: the empty one, and text, non-ASCII and binary ones of every length modulo 4.
pub fn varied_keys() -> Vec<Vec<u8>> {
    let mut random = fastrand::Rng::with_seed(7);
    let key = |n: usize| match n % 3 {
        0 => std::iter::repeat_with(|| random.u8(..))
            .take(n % 41)
            .collect(),
        1 => format!("order-{}", n * n).into_bytes(),
        _ => std::iter::repeat_with(|| random.char('¡'..='😀'))
            .take(1 + n % 7)
            .collect::<String>()
            .into(),
    };
    (0..10_000).map(key).collect()
}
