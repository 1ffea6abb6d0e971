//! Records as the browser gets them: cut to size, and never with bytes passed off as text.

use std::ops::Range;

use serde::Serialize;
use wire::Offset;
use wire::batch::Record;

const MAX_HEADERS: usize = 64;

#[derive(Serialize)]
pub struct Row {
    pub partition: i32,
    pub offset: Offset,
    /// The offset after the row.
    pub end: Offset,
    pub time_ms: i64,
    #[serde(flatten)]
    content: Content,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Content {
    Record {
        key: Option<Data>,
        value: Option<Data>,
        headers: Vec<(Data, Option<Data>)>,
        header_count: usize,
    },
    /// Why a batch's records cannot be shown.
    Skipped {
        skipped: String,
    },
}

#[derive(Debug, PartialEq, Serialize)]
struct Data {
    #[serde(flatten)]
    form: Form,
    /// Of all the data, even if it is cut.
    bytes: usize,
    is_cut: bool,
}

#[derive(Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Form {
    Text(String),
    Hex(String),
}

impl Row {
    /// Shows at most `room` bytes. The key and the headers get up to a quarter each, and the value the rest.
    pub fn of(partition: i32, record: Record<'_>, room: usize) -> Self {
        let (mut key_room, mut header_room) = (room / 4, room / 4);
        let key = record.key.map(|key| Data::of(key, &mut key_room));
        let header_count = record.headers.clone().count();
        let headers = Vec::from_iter(record.headers.take(MAX_HEADERS).map(|(name, value)| {
            (Data::of(name, &mut header_room), value.map(|value| Data::of(value, &mut header_room)))
        }));
        let value = record.value.map(|value| Data::of(value, &mut (room / 2 + key_room + header_room)));
        let content = Content::Record { key, value, headers, header_count };
        Self {
            partition,
            offset: record.offset,
            end: record.offset.next(),
            time_ms: record.timestamp,
            content,
        }
    }

    pub fn skipped(partition: i32, offsets: Range<Offset>, time_ms: i64, why: String) -> Self {
        let content = Content::Skipped { skipped: why };
        Self { partition, offset: offsets.start, end: offsets.end, time_ms, content }
    }
}

impl Data {
    fn of(all: &[u8], room: &mut usize) -> Self {
        let shown = &all[..all.len().min(*room)];
        *room -= shown.len();
        let is_cut = shown.len() < all.len();
        let text = match str::from_utf8(shown) {
            // The cut has split a character.
            Err(error) if is_cut && error.error_len().is_none() => {
                str::from_utf8(&shown[..error.valid_up_to()])
            }
            whole => whole,
        };
        // Avro and Protobuf are often valid UTF-8, and a browser would hide their control codes.
        let is_hidden = |c: char| c.is_control() && !matches!(c, '\n' | '\r' | '\t');
        let form = match text {
            Ok(text) if !text.contains(is_hidden) => Form::Text(text.into()),
            _ => Form::Hex(shown.iter().flat_map(|byte| [byte >> 4, byte & 15]).map(hex_digit).collect()),
        };
        Self { form, bytes: all.len(), is_cut }
    }
}

fn hex_digit(value: u8) -> char {
    b"0123456789abcdef"[usize::from(value)].into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_printable_utf8_is_text_and_a_cut_splits_no_character() {
        let form = |bytes: &[u8], mut room| Data::of(bytes, &mut room).form;
        assert_eq!(form("a\tü\n".as_bytes(), 9), Form::Text("a\tü\n".into()));
        assert_eq!(form("aü".as_bytes(), 2), Form::Text("a".into()));
        assert_eq!(form(b"a\xc3", 9), Form::Hex("61c3".into()));
        assert_eq!(form(b"\0\0\0\0\x01a", 9), Form::Hex("000000000161".into()));
    }
}
