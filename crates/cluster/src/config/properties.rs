//! Java's `.properties` format, as UTF-8, or as UTF-16 after a byte order mark.

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ParseError {
    #[error("line {line} has a byte that is not UTF-8 text; save the file as UTF-8")]
    NotText { line: usize },
    #[error("line {line} has a \\u that starts no valid escape; write a backslash as \\\\")]
    Escape { line: usize },
}

/// Returns names and values in the file's order, without the spaces around them.
pub fn parse(bytes: &[u8]) -> Result<Vec<(String, String)>, ParseError> {
    let mut lines = lines(bytes).into_iter();
    let mut entries = Vec::new();
    while let Some((first, line)) = lines.next() {
        if first.starts_with(['#', '!']) {
            continue;
        }
        let mut entry = readable(&first, line)?.to_owned();
        while is_continued(&entry) {
            entry.pop();
            if let Some((next, line)) = lines.next() {
                entry += readable(&next, line)?;
            }
        }
        if !entry.is_empty() {
            let (name, value) = split(&entry);
            entries.push(unescape(name).zip(unescape(value)).ok_or(ParseError::Escape { line })?);
        }
    }
    Ok(entries)
}

/// For `name=value` lines that have no escapes and are never continued.
pub fn parse_literally(bytes: &[u8]) -> Result<Vec<(String, String)>, ParseError> {
    let mut entries = Vec::new();
    for (text, line) in
        lines(bytes).iter().filter(|(text, _)| !text.is_empty() && !text.starts_with(['#', '!']))
    {
        let (name, value) = split(readable(text, *line)?);
        entries.push((name.into(), value.into()));
    }
    Ok(entries)
}

/// The trimmed lines, each with its line number.
fn lines(bytes: &[u8]) -> Vec<(String, usize)> {
    let text = encoding_rs::UTF_8.decode(bytes).0.replace("\r\n", "\n");
    // Files joined with `cat` have byte order marks in the middle too.
    text.split(['\n', '\r']).map(|line| line.trim_start_matches('\u{feff}').trim().into()).zip(1..).collect()
}

fn readable(text: &str, line: usize) -> Result<&str, ParseError> {
    if text.contains([char::REPLACEMENT_CHARACTER, '\0']) {
        Err(ParseError::NotText { line })
    } else {
        Ok(text)
    }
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
    // Collect UTF-16 code units, because a surrogate pair is written as two escapes.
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
