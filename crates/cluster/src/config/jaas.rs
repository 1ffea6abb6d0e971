//! Parses JAAS: a single login module in `sasl.jaas.config`, or a file of named sections of modules.
//!
//! Errors do not quote a module's text, because any word of it may be a password.

use std::collections::BTreeMap;
use std::iter::Peekable;
use std::path::Path;
use std::str::Chars;

use super::{Settings, Surroundings};

pub(super) const FILE_SETTING: &str = "java.security.auth.login.config";
/// The key under which the settings hold the file's text. The catalog lacks this key, so nobody can set
/// or describe it.
const FILE_TEXT: &str = "java.security.auth.login.config text";

/// A login module, and its `name="value"` options.
#[derive(Default)]
pub(super) struct Jaas {
    pub module: String,
    pub options: BTreeMap<String, String>,
}

#[derive(PartialEq)]
enum Token {
    Text(String),
    Sign(char),
}

const END: Token = Token::Sign(';');

impl Jaas {
    pub fn parse(line: &str) -> Result<Self, &'static str> {
        Self::from_tokens(&tokens(line, "=;")?)
    }

    fn from_tokens(tokens: &[Token]) -> Result<Self, &'static str> {
        let is_flag =
            |flag: &str| ["required", "requisite", "sufficient", "optional"].contains(&&*flag.to_lowercase());
        let (module, options) = match tokens {
            [Token::Text(module), Token::Text(flag), options @ .., Token::Sign(';')] if is_flag(flag) => {
                (module, options)
            }
            [.., Token::Sign(';')] => return Err("must begin with a login module and the word required"),
            _ => return Err("must end with a semicolon"),
        };
        let option = |tokens: &[Token]| match tokens {
            [Token::Text(name), Token::Sign('='), Token::Text(value)] => Ok((name.clone(), value.clone())),
            _ => Err("must have one login module, with each option as name=\"value\""),
        };
        Ok(Self { module: module.clone(), options: options.chunks(3).map(option).collect::<Result<_, _>>()? })
    }
}

/// A value for `sasl.jaas.config`.
pub(crate) fn line(user: &str, password: &str) -> String {
    let [user, password] = [user, password].map(|it| it.replace('\\', "\\\\").replace('"', "\\\""));
    format!("PlainLoginModule required username=\"{user}\" password=\"{password}\";")
}

/// Checks the file, and keeps it for [`section`].
pub(super) fn load_file(
    path: &str,
    surroundings: &Surroundings,
    settings: &mut Settings,
) -> Result<(), String> {
    let text = surroundings.text(Path::new(path.strip_prefix("file:").unwrap_or(path)))?;
    let sections = sections(&text).map_err(|why| format!("in the JAAS file {path}, {why}"))?;
    if sections.values().flatten().flat_map(|it| it.options.values()).any(|it| it.contains("${")) {
        return Err(format!(
            "the JAAS file {path} has a ${{...}}, which is filled in only in sasl.jaas.config; write the value"
        ));
    }
    settings.insert(FILE_TEXT.into(), text);
    Ok(())
}

/// The login modules in the JAAS file for `listener`, or for a client if `listener` is `None`.
pub(super) fn section(settings: &Settings, listener: Option<&str>) -> Vec<Jaas> {
    let mut all = settings.get(FILE_TEXT).and_then(|it| sections(it).ok()).unwrap_or_default();
    let found = match listener {
        Some(name) => all.remove(&format!("{name}.KafkaServer")).or_else(|| all.remove("KafkaServer")),
        None => all.remove("KafkaClient"),
    };
    found.unwrap_or_default()
}

fn sections(text: &str) -> Result<BTreeMap<String, Vec<Jaas>>, String> {
    let (tokens, mut sections) =
        (tokens(text, "=;{}").map_err(|why| format!("a line {why}"))?, BTreeMap::new());
    let mut rest = &tokens[..];
    while !rest.is_empty() {
        let end = rest.iter().position(|it| *it == Token::Sign('}')).unwrap_or(rest.len());
        let ([Token::Text(name), Token::Sign('{'), body @ ..], [_, after @ ..]) = rest.split_at(end) else {
            return Err("each section must have the form Name { ... };".into());
        };
        let modules = body.split_inclusive(|it| *it == END).map(Jaas::from_tokens).collect::<Result<_, _>>();
        let modules = modules.map_err(|why| format!("each entry of the section {name} {why}"))?;
        if sections.insert(name.clone(), modules).is_some() {
            return Err(format!("the section {name} comes twice; remove one"));
        }
        rest = after.strip_prefix(&[END]).unwrap_or(after);
    }
    Ok(sections)
}

fn tokens(text: &str, signs: &str) -> Result<Vec<Token>, &'static str> {
    let (mut chars, mut tokens) = (text.chars().peekable(), Vec::new());
    while let Some(first) = chars.next() {
        match first {
            _ if first.is_whitespace() => {}
            '/' if chars.next_if_eq(&'/').is_some() => _ = chars.find(|&c| c == '\n' || c == '\r'),
            '/' if chars.next_if_eq(&'*').is_some() => {
                while chars.next().ok_or("has a comment that is not closed")? != '*'
                    || chars.next_if_eq(&'/').is_none()
                {}
            }
            '"' | '\'' => {
                tokens.push(Token::Text(quoted(&mut chars, first).ok_or("has a quote that is not closed")?))
            }
            _ if signs.contains(first) => tokens.push(Token::Sign(first)),
            _ => {
                let rest =
                    std::iter::from_fn(|| chars.next_if(|&c| !c.is_whitespace() && !signs.contains(c)));
                tokens.push(Token::Text([first].into_iter().chain(rest).collect()));
            }
        }
    }
    Ok(tokens)
}

fn quoted(chars: &mut Peekable<Chars>, quote: char) -> Option<String> {
    let mut text = String::new();
    loop {
        text.push(match chars.next()? {
            c if c == quote => return Some(text),
            '\\' => match chars.next()? {
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                other => other,
            },
            other => other,
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn options_may_be_bare_or_in_either_quote() {
        let jaas =
            Jaas::parse(r#"a.Module REQUIRED x = "a \"b\" ;=\\" y='it"s' user_c@d.e=bare ; "#).unwrap();
        let options = Vec::from_iter(jaas.options.iter().map(|(name, value)| (&**name, &**value)));
        assert_eq!(jaas.module, "a.Module");
        assert_eq!(options, [("user_c@d.e", "bare"), ("x", r#"a "b" ;=\"#), ("y", "it\"s")]);
    }

    #[test]
    fn a_malformed_line_is_refused() {
        for line in [
            "",
            "M required",
            "M;",
            "M x=y;",
            "M required x;",
            "M required x=\"y;",
            "M required; N required;",
        ] {
            assert!(Jaas::parse(line).is_err(), "{line}");
        }
    }
}
