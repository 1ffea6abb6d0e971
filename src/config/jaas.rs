//! The value of `sasl.jaas.config`: a login module, a flag, `name="value"` options and a semicolon.

use std::collections::BTreeMap;
use std::iter::Peekable;
use std::str::Chars;

#[derive(Default)]
pub(super) struct Jaas {
    pub module: String,
    pub options: BTreeMap<String, String>,
}

enum Token {
    Text(String),
    Equals,
    End,
}

impl Jaas {
    /// An error quotes nothing, since any word may be a password.
    pub fn parse(line: &str) -> Result<Self, &'static str> {
        let (mut chars, mut tokens) = (line.chars().peekable(), Vec::new());
        while let Some(first) = chars.next() {
            tokens.push(match first {
                _ if first.is_whitespace() => continue,
                '=' => Token::Equals,
                ';' => Token::End,
                '"' | '\'' => Token::Text(quoted(&mut chars, first).ok_or("has a quote that is not closed")?),
                _ => {
                    let rest =
                        std::iter::from_fn(|| chars.next_if(|&c| !c.is_whitespace() && !"=;".contains(c)));
                    Token::Text([first].into_iter().chain(rest).collect())
                }
            });
        }
        let is_flag =
            |flag: &str| ["required", "requisite", "sufficient", "optional"].contains(&&*flag.to_lowercase());
        let options = match &tokens[..] {
            [Token::Text(module), Token::Text(flag), options @ .., Token::End] if is_flag(flag) => {
                (module, options)
            }
            [.., Token::End] => return Err("must begin with a login module and the word required"),
            _ => return Err("must end with a semicolon"),
        };
        let option = |tokens: &[Token]| match tokens {
            [Token::Text(name), Token::Equals, Token::Text(value)] => Ok((name.clone(), value.clone())),
            _ => Err("must have one login module, with each option as name=\"value\""),
        };
        Ok(Self {
            module: options.0.clone(),
            options: options.1.chunks(3).map(option).collect::<Result<_, _>>()?,
        })
    }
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
