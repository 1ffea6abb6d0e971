//! Reads a certificate's subject and expiry.

use std::borrow::Cow;

use x509_parser::der_parser::asn1_rs::{Tag, ToDer};
use x509_parser::x509::AttributeTypeAndValue;

/// The attributes that RFC 2253 has a name for.
const NAMES: [(&str, &str); 9] = [
    ("2.5.4.3", "CN"),
    ("2.5.4.6", "C"),
    ("2.5.4.7", "L"),
    ("2.5.4.8", "ST"),
    ("2.5.4.9", "STREET"),
    ("2.5.4.10", "O"),
    ("2.5.4.11", "OU"),
    ("0.9.2342.19200300.100.1.1", "UID"),
    ("0.9.2342.19200300.100.1.25", "DC"),
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Certificate {
    /// The subject as Java formats it, so that ACLs written for Kafka name the same users.
    pub subject: String,
    /// Seconds since 1970.
    pub not_after: i64,
}

impl Certificate {
    pub fn parse(der: &[u8]) -> Result<Self, String> {
        let (_, parsed) = x509_parser::parse_x509_certificate(der)
            .map_err(|error| format!("a certificate is malformed: {error}"))?;
        let parts = parsed.subject().iter().map(|part| Vec::from_iter(part.iter().map(attribute)).join("+"));
        let mut parts = Vec::from_iter(parts);
        parts.reverse();
        Ok(Self { subject: parts.join(","), not_after: parsed.validity().not_after.timestamp() })
    }
}

fn attribute(attribute: &AttributeTypeAndValue) -> String {
    let id = attribute.attr_type().to_id_string();
    let name = NAMES.iter().find(|(known, _)| *known == id).map(|(_, name)| *name);
    match (name, text(attribute)) {
        (Some(name), Some(text)) => {
            let escape = |(at, c): (usize, char)| match c {
                ',' | '=' | '+' | '<' | '>' | '#' | ';' | '"' | '\\' => format!("\\{c}"),
                ' ' if at == 0 || at == text.len() - 1 => "\\ ".into(),
                _ => c.into(),
            };
            format!("{name}={}", String::from_iter(text.char_indices().map(escape)))
        }
        _ => {
            let encoded = attribute.attr_value().to_der_vec().unwrap_or_default();
            format!(
                "{}=#{}",
                name.unwrap_or(&id),
                String::from_iter(encoded.iter().map(|it| format!("{it:02x}")))
            )
        }
    }
}

/// An attribute's text. Like Java, this decodes a T61String as Latin-1, which is what issuers mean by it.
fn text<'a>(attribute: &'a AttributeTypeAndValue) -> Option<Cow<'a, str>> {
    let value = attribute.attr_value();
    match value.tag() {
        Tag::T61String => Some(encoding_rs::mem::decode_latin1(value.data)),
        Tag::BmpString => {
            encoding_rs::UTF_16BE.decode_without_bom_handling_and_without_replacement(value.data)
        }
        _ => attribute.as_str().ok().map(Cow::from),
    }
}
