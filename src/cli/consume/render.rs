//! How a record is printed.

use wire::batch::Record;

use super::Arguments;
use crate::cli::record_json;

impl Arguments {
    pub fn render(&self, index: i32, record: Record, text: &mut Vec<u8>) {
        if self.client.json {
            text.extend(record_json::write(&self.topic, index, record).to_string().as_bytes());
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
