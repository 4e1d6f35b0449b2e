//! Reading back the JSON lines that `consume -J` prints.

use base64::prelude::{BASE64_STANDARD, Engine};
use kurier::Header;
use serde_json::{Map, Value};

type Bytes = Option<Vec<u8>>;

pub struct PrintedRecord {
    pub key: Bytes,
    pub value: Bytes,
    pub timestamp: Option<i64>,
    pub partition: Option<u32>,
    headers: Vec<(Vec<u8>, Bytes)>,
}

impl PrintedRecord {
    pub fn parse(line: &[u8]) -> Result<Self, String> {
        let parsed = serde_json::from_slice(line).map_err(|error| error.to_string());
        let record = parsed.and_then(Self::of);
        record.map_err(|why| format!("it is not a line of `kurier consume -J`: {why}"))
    }

    fn of(mut fields: Map<String, Value>) -> Result<Self, String> {
        // Other JSON would otherwise be sent as tombstones, which delete their keys.
        if !fields.contains_key("value") && !fields.contains_key("value_base64") {
            return Err("it has no value; to load other JSON, use --field".to_owned());
        }
        let mut headers = Vec::new();
        for mut header in take::<Vec<Map<_, _>>>(&mut fields, "headers")?.unwrap_or_default() {
            let name = take_bytes(&mut header, "name")?.ok_or("a header has no name")?;
            headers.push((name, take_bytes(&mut header, "value")?));
        }
        Ok(Self {
            key: take_bytes(&mut fields, "key")?,
            value: take_bytes(&mut fields, "value")?,
            timestamp: take(&mut fields, "timestamp")?,
            partition: take(&mut fields, "partition")?,
            headers,
        })
    }

    pub fn headers(&self) -> impl Iterator<Item = Header<'_>> {
        let headers = self.headers.iter();
        headers.map(|(name, value)| Header::from_parts(name, value.as_deref()))
    }
}

fn take<T: serde::de::DeserializeOwned>(
    fields: &mut Map<String, Value>,
    name: &str,
) -> Result<Option<T>, String> {
    let value = fields.remove(name).unwrap_or_default();
    serde_json::from_value(value).map_err(|error| format!("{name}: {error}"))
}

fn take_bytes(fields: &mut Map<String, Value>, name: &str) -> Result<Bytes, String> {
    let Some(encoded) = take::<String>(fields, &format!("{name}_base64"))? else {
        return Ok(take::<String>(fields, name)?.map(String::into_bytes));
    };
    let decoded = BASE64_STANDARD.decode(encoded);
    decoded
        .map(Some)
        .map_err(|error| format!("{name}_base64: {error}"))
}
