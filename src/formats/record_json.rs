//! A record as one line of JSON, which `consume` and `salvage` write and `produce` reads.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Deserialize;
use serde_json::{Value, json};
use wire::batch::Record;

pub fn write(topic: &str, index: i32, record: Record) -> Value {
    let headers =
        record.headers.map(|(key, value)| json!({"key": json_of(Some(key)), "value": json_of(value)}));
    json!({
        "topic": topic,
        "partition": index,
        "offset": record.offset,
        "timestamp": record.timestamp,
        "key": json_of(record.key),
        "value": json_of(record.value),
        "headers": Value::from_iter(headers),
    })
}

fn json_of(bytes: Option<&[u8]>) -> Value {
    bytes.map_or(Value::Null, |bytes| match str::from_utf8(bytes) {
        Ok(text) => text.into(),
        Err(_) => json!({"base64": STANDARD.encode(bytes)}),
    })
}

#[derive(Clone, Default, Deserialize)]
pub struct Line {
    pub partition: Option<i32>,
    pub timestamp: Option<i64>,
    pub key: Option<Data>,
    /// The field is required even if null, so that unrelated JSON is not mistaken for a tombstone.
    #[serde(deserialize_with = "Option::deserialize")]
    pub value: Option<Data>,
    #[serde(default)]
    pub headers: Vec<Header>,
}

#[derive(Clone, Deserialize)]
pub struct Header {
    pub key: Data,
    pub value: Option<Data>,
}

#[derive(Clone, Deserialize)]
#[serde(try_from = "Value")]
pub struct Data(pub Vec<u8>);

impl TryFrom<Value> for Data {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        let bytes = match value {
            Value::String(text) => Some(text.into()),
            other => other["base64"].as_str().and_then(|it| STANDARD.decode(it).ok()),
        };
        bytes.map(Self).ok_or(r#"expected a string, null or {"base64": "..."}"#)
    }
}
