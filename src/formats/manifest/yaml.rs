//! YAML as a tree whose nodes know their lines. Every scalar stays text, so that a topic may be called `no` or `007`.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::rc::Rc;

use saphyr_parser::{Event, Parser, ScalarStyle, StrInput};

use super::Mistake;
use crate::text::shown;

const MAX_DEPTH: usize = 16;
/// With every alias expanded. A node counts as the length of its text, and `NODE_BYTES` more.
const MAX_BYTES: usize = 160 << 20;
const NODE_BYTES: usize = 16;
/// What word processors and web pages put in place of quotes and spaces.
const TYPOGRAPHIC: [char; 8] = ['“', '”', '„', '‘', '’', '\u{a0}', '\u{200b}', '\u{feff}'];

#[derive(Clone)]
pub struct Node {
    pub line: usize,
    pub value: Rc<Value>,
}

pub enum Value {
    Null,
    Text(String),
    List(Vec<Node>),
    Map(Vec<Entry>),
}

#[derive(Clone)]
pub struct Entry {
    pub key: String,
    pub line: usize,
    pub value: Node,
}

/// `None` if the text holds nothing but comments.
pub fn parse(text: &str) -> Result<Option<Node>, Mistake> {
    // The parser would take a NUL for the end of the file.
    if let Some(place) = text.find('\0') {
        let line = text[..place].matches('\n').count() + 1;
        return Err(Mistake::at(line, "this line has a NUL byte; save the file as UTF-8"));
    }
    let mut builder = Builder { parser: Parser::new_from_str(text), anchors: BTreeMap::new(), bytes: 0 };
    let mut root = None;
    loop {
        match builder.next()? {
            (Event::StreamEnd, _) => return Ok(root),
            (Event::DocumentStart(_), line) => match builder.node(0)? {
                Some(node) if matches!(*node.value, Value::Null) => {}
                Some(_) if root.is_some() => {
                    return Err(Mistake::at(line, "a second document begins here; keep the cluster in one"));
                }
                node => root = node,
            },
            _ => {}
        }
    }
}

struct Builder<'a> {
    parser: Parser<'a, StrInput<'a>>,
    /// Each anchored node, with its size.
    anchors: BTreeMap<usize, (Node, usize)>,
    bytes: usize,
}

impl<'a> Builder<'a> {
    fn next(&mut self) -> Result<(Event<'a>, usize), Mistake> {
        match self.parser.next_event() {
            Some(Ok((event, span))) => Ok((event, span.start.line())),
            Some(Err(error)) => {
                Err(Mistake::at(error.marker().line(), format!("this is not YAML: {}", error.info())))
            }
            None => Ok((Event::StreamEnd, 0)),
        }
    }

    /// `None` at the end of a list or a map.
    fn node(&mut self, depth: usize) -> Result<Option<Node>, Mistake> {
        let (event, line) = self.next()?;
        let before = self.bytes;
        self.bytes += NODE_BYTES + if let Event::Scalar(text, ..) = &event { text.len() } else { 0 };
        if depth > MAX_DEPTH || self.bytes > MAX_BYTES {
            return Err(Mistake::at(line, "the file is nested too deeply, or its aliases make it too large"));
        }
        let (value, anchor, tag) = match event {
            Event::Scalar(text, style, anchor, tag) => (scalar(&text, style, line)?, anchor, tag),
            Event::SequenceStart(anchor, tag) => {
                let items = std::iter::from_fn(|| self.node(depth + 1).transpose());
                (Value::List(items.collect::<Result<_, _>>()?), anchor, tag)
            }
            Event::MappingStart(anchor, tag) => (Value::Map(self.entries(depth + 1)?), anchor, tag),
            Event::Alias(anchor) => {
                let (node, size) = self
                    .anchors
                    .get(&anchor)
                    .ok_or(Mistake::at(line, "this alias is inside its own anchor"))?;
                self.bytes += size;
                return Ok(Some(Node { line, value: node.value.clone() }));
            }
            _ => return Ok(None),
        };
        if tag.is_some_and(|tag| !tag.is_yaml_core_schema()) {
            return Err(Mistake::at(line, "a value that begins with ! needs quotes"));
        }
        let node = Node { line, value: Rc::new(value) };
        if anchor > 0 {
            self.anchors.insert(anchor, (node.clone(), self.bytes - before));
        }
        Ok(Some(node))
    }

    fn entries(&mut self, depth: usize) -> Result<Vec<Entry>, Mistake> {
        let (mut entries, mut merged, mut lines) = (Vec::new(), Vec::new(), BTreeMap::new());
        while let Some(Node { line, value: key }) = self.node(depth)? {
            let Value::Text(key) = &*key else {
                return Err(Mistake::at(line, "a name is missing here, or needs quotes"));
            };
            if let Some(first) = lines.insert(key.clone(), line) {
                return Err(Mistake::at(
                    line,
                    format!("{} is given twice; the first is on line {first}", shown(key)),
                ));
            }
            let value = self.node(depth)?.ok_or(Mistake::at(line, "a value is missing"))?;
            match (key.as_str(), &*value.value) {
                ("<<", Value::List(maps)) => merged.extend(maps.iter().cloned()),
                ("<<", _) => merged.push(value),
                _ => entries.push(Entry { key: key.clone(), line, value }),
            }
        }
        for map in merged {
            let Value::Map(inherited) = &*map.value else {
                return Err(Mistake::at(map.line, "<< takes the alias of a map"));
            };
            entries.extend(
                inherited
                    .iter()
                    .filter(|entry| lines.insert(entry.key.clone(), entry.line).is_none())
                    .cloned(),
            );
        }
        Ok(entries)
    }
}

fn scalar(text: &str, style: ScalarStyle, line: usize) -> Result<Value, Mistake> {
    match (style, text.chars().find(|c| TYPOGRAPHIC.contains(c))) {
        (ScalarStyle::Plain, _) if ["", "~", "null"].contains(&text) => Ok(Value::Null),
        (ScalarStyle::Plain, Some(odd)) => Err(Mistake::at(
            line,
            format!(
                "this line has the typographic quote or space U+{:04X}; type a plain one, or quote the text",
                odd as u32
            ),
        )),
        _ => Ok(Value::Text(text.into())),
    }
}

/// Quotes text unless every YAML reader would give it back as it is, or as the same number or boolean.
pub fn quoted(text: &str) -> String {
    const WORDS: [&str; 9] = ["null", "y", "n", "yes", "no", "on", "off", "true", "false"];
    let is_number = text.parse::<i64>().is_ok_and(|number| number.to_string() == text)
        || text.contains('.') && text.parse::<f64>().is_ok_and(|number| number.to_string() == text);
    let is_word = text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-:,=/@".contains(c))
        && !text.ends_with(':')
        && !WORDS.iter().any(|word| word.eq_ignore_ascii_case(text));
    if is_number || is_word || text == "true" || text == "false" {
        return text.into();
    }
    let mut quoted = String::from('"');
    for c in text.chars() {
        _ = match c {
            '"' | '\\' => write!(quoted, "\\{c}"),
            _ if c.is_control() || "\u{2028}\u{2029}\u{feff}".contains(c) => {
                write!(quoted, "\\u{:04x}", c as u32)
            }
            _ => write!(quoted, "{c}"),
        };
    }
    quoted + "\""
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entries(text: &str) -> Vec<Entry> {
        let Value::Map(entries) = &*parse(text).unwrap().unwrap().value else { panic!("no map: {text}") };
        entries.clone()
    }

    #[test]
    fn any_text_is_read_back_as_it_was_written() {
        let texts =
            ["orders", "null", "~", "", "007", "-1", "*", "a: b", "a #b", "User:CN=a, O=b", "x:", "-", "[a]"];
        for text in
            texts.into_iter().chain(["“é”", "\u{1b}[0m\n\0\u{85}", " a\\\"", "!a", "<default>", "..."])
        {
            let entry = entries(&format!("{0}: {0}\n", quoted(text))).remove(0);
            assert_eq!(entry.key, text);
            assert!(matches!(&*entry.value.value, Value::Text(value) if value == text), "{text}");
        }
    }

    #[test]
    fn aliases_and_nesting_are_bounded() {
        let doubling = (1..40).map(|level| format!("a{level}: &a{level} [*a{0}, *a{0}]\n", level - 1));
        let long = format!("a: &a {}\nb: [{}]", "x".repeat(100_000), "*a, ".repeat(2000));
        for text in [long, format!("a0: &a0 x\n{}", String::from_iter(doubling)), "- ".repeat(100) + "x"] {
            assert!(parse(&text).err().unwrap().text.contains("too deeply"));
        }
    }
}
