//! How a record is printed.

use base64::Engine;
use highwater::wire::batch::Record;
use serde_json::{Value, json};

use super::Arguments;

impl Arguments {
    pub fn render(&self, index: i32, record: Record, text: &mut Vec<u8>) {
        if self.client.json {
            let headers = record
                .headers
                .map(|(key, value)| json!({"key": json_of(Some(key)), "value": json_of(value)}));
            let record = json!({
                "topic": self.topic,
                "partition": index,
                "offset": record.offset,
                "timestamp": record.timestamp,
                "key": json_of(record.key),
                "value": json_of(record.value),
                "headers": Value::from_iter(headers),
            });
            text.extend(record.to_string().as_bytes());
        } else {
            if let Some(separator) = &self.key_separator {
                text.extend(record.key.unwrap_or(b"null"));
                text.extend(separator.as_bytes());
            }
            text.extend(record.value.unwrap_or(b"null"));
        }
        text.push(b'\n');
    }
}

fn json_of(bytes: Option<&[u8]>) -> Value {
    bytes.map_or(Value::Null, |bytes| match str::from_utf8(bytes) {
        Ok(text) => text.into(),
        Err(_) => json!({"base64": base64::engine::general_purpose::STANDARD.encode(bytes)}),
    })
}
