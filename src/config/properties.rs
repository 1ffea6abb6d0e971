//! Java's `.properties` format, in whatever encoding an editor saved it.

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ParseError {
    #[error("it is not text in UTF-8, Latin-1 or UTF-16 with a byte order mark; save it as UTF-8")]
    NotText,
    #[error("line {line} has a \\u that starts no valid escape; write a backslash as \\\\")]
    Escape { line: usize },
}

/// Returns names and values in the file's order, without the spaces around them.
pub fn parse(bytes: &[u8]) -> Result<Vec<(String, String)>, ParseError> {
    let text = decode(bytes)?.replace("\r\n", "\n");
    // Files joined with `cat` have byte order marks in the middle too.
    let mut lines = text.split(['\n', '\r']).map(|line| line.trim_start_matches('\u{feff}').trim()).zip(1..);
    let mut entries = Vec::new();
    while let Some((first, line)) = lines.next() {
        if first.starts_with(['#', '!']) {
            continue;
        }
        let mut entry = first.to_owned();
        while is_continued(&entry) {
            entry.pop();
            entry.push_str(lines.next().map_or("", |(next, _)| next));
        }
        if !entry.is_empty() {
            let (name, value) = split(&entry);
            entries.push(unescape(name).zip(unescape(value)).ok_or(ParseError::Escape { line })?);
        }
    }
    Ok(entries)
}

fn decode(bytes: &[u8]) -> Result<String, ParseError> {
    let text = match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => Some(match str::from_utf8(rest) {
            Ok(text) => text.to_owned(),
            Err(_) => rest.iter().copied().map(char::from).collect(),
        }),
    };
    text.filter(|text| !text.contains('\0')).ok_or(ParseError::NotText)
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Option<String> {
    let (pairs, []) = bytes.as_chunks() else { return None };
    char::decode_utf16(pairs.iter().copied().map(unit)).collect::<Result<_, _>>().ok()
}

fn is_continued(line: &str) -> bool {
    line.bytes().rev().take_while(|&byte| byte == b'\\').count() % 2 == 1
}

/// The name ends at the first `=`, `:` or space that is not escaped.
fn split(entry: &str) -> (&str, &str) {
    let mut escaped = false;
    let end = entry.find(|c: char| {
        let ends = !escaped && (c == '=' || c == ':' || c.is_whitespace());
        escaped = !escaped && c == '\\';
        ends
    });
    let (name, rest) = entry.split_at(end.unwrap_or(entry.len()));
    let rest = rest.trim_start();
    (name, rest.strip_prefix(['=', ':']).unwrap_or(rest).trim())
}

fn unescape(text: &str) -> Option<String> {
    // In UTF-16, because a character beyond it is written as two escapes.
    let mut units = Vec::new();
    let mut chars = text.chars();
    while let Some(c) = chars.next() {
        let plain = match c {
            '\\' => match chars.next()? {
                'u' => {
                    let unit = (0..4).try_fold(0, |unit, _| Some(unit * 16 + chars.next()?.to_digit(16)?));
                    units.push(unit? as u16);
                    continue;
                }
                't' => '\t',
                'n' => '\n',
                'r' => '\r',
                'f' => '\x0c',
                other => other,
            },
            _ => c,
        };
        units.extend_from_slice(plain.encode_utf16(&mut [0; 2]));
    }
    String::from_utf16(&units).ok()
}
