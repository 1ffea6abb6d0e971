use proptest::prelude::*;

use super::pairs;
use crate::config::properties::{ParseError, parse};

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let text = "broker.rack=Zürich\nlog.dirs=/a,/b\n";
    let utf16 = |unit: fn(u16) -> [u8; 2]| format!("\u{feff}{text}").encode_utf16().flat_map(unit).collect();
    let saved: [Vec<u8>; 13] = [
        text.into(),
        format!("\u{feff}{}", text.replace('\n', "\r\n")).into(),
        text.replace('\n', "\r").into(),
        text.trim_end().into(),
        text.replace('=', " : ").replace('\n', " \t\n\n  ").into(),
        text.replace('=', " ").into(),
        text.replace(',', ",\\\r\n    ").into(),
        text.replace(',', ",\\  \n\t").into(),
        text.replace('ü', "\\u00FC").into(),
        format!("# a comment is never continued \\\n{text}  ! note=1").into(),
        [b"# Z\xfcrich, in Latin-1\n", text.as_bytes()].concat(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
    ];
    for bytes in saved {
        let expected = pairs(&[("broker.rack", "Zürich"), ("log.dirs", "/a,/b")]);
        assert_eq!(parse(&bytes), Ok(expected), "{}", bytes.escape_ascii());
    }
}

#[test]
fn escapes_and_separators_mean_what_they_mean_to_java() {
    for (line, name, value) in [
        (r"a\:b\ c=d", "a:b c", "d"),
        (r"a=PLAINTEXT\://host\:1", "a", "PLAINTEXT://host:1"),
        (r"a=C:\\data\\", "a", r"C:\data\"),
        (r"a=x\ty\uD83C\uDF0A", "a", "x\ty🌊"),
        ("a = = b # not a comment", "a", "= b # not a comment"),
        ("alone", "alone", ""),
        (r"a=last\", "a", "last"),
    ] {
        assert_eq!(parse(line.as_bytes()), Ok(pairs(&[(name, value)])), "{line}");
    }
}

#[test]
fn what_cannot_be_read_is_refused() {
    assert_eq!(parse(b"a=1\r\n\r\nlog.dirs=C:\\users\\me"), Err(ParseError::Escape { line: 3 }));
    assert_eq!(parse(b"a=1\nbroker.rack=a,\\\n Z\xfcrich"), Err(ParseError::NotText { line: 3 }));
    assert_eq!(parse(b"a\0=\0b\0"), Err(ParseError::NotText { line: 1 }));
    assert_eq!(parse(b"\xff\xfea\0="), Err(ParseError::NotText { line: 1 }));
}

proptest! {
    #[test]
    fn any_escaped_name_and_value_come_back(name in "\\PC{1,8}", value in "\\PC{0,8}") {
        let escape = |text: &str| text.encode_utf16().map(|unit| format!("\\u{unit:04x}")).collect::<String>();
        let line = format!("{}={}", escape(&name), escape(&value));
        prop_assert_eq!(parse(line.as_bytes()), Ok(vec![(name, value)]));
    }
}
