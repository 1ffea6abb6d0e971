//! `ssl.principal.mapping.rules`, which turn a certificate's subject into a user's name.

use crate::regex::{self, Regex};

#[derive(Clone, Debug)]
pub struct UserNames {
    text: String,
    rules: Vec<Rule>,
}

#[derive(Clone, Debug)]
struct Rule {
    pattern: Regex,
    replacement: String,
    case: fn(&str) -> String,
}

impl PartialEq for UserNames {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl UserNames {
    pub fn parse(text: &str) -> Result<Self, String> {
        let malformed =
            || "must be a list of RULE:pattern/replacement/, each with an optional L or U, and DEFAULT";
        let (mut rest, mut rules) = (text.trim(), Vec::new());
        while !rest.is_empty() {
            let (pattern, replacement, after) = match rest.strip_prefix("DEFAULT") {
                Some(after) => ("(?s)(.*)", "$1", after),
                None => {
                    let (pattern, after) =
                        rest.strip_prefix("RULE:").and_then(up_to_slash).ok_or_else(malformed)?;
                    let (replacement, after) = up_to_slash(after).ok_or_else(malformed)?;
                    (pattern, replacement, after)
                }
            };
            let (flag, after) = after.split_once(',').unwrap_or((after, ""));
            let case = match flag.trim() {
                "" => str::to_owned,
                "L" => str::to_lowercase,
                "U" => str::to_uppercase,
                _ => return Err(malformed().into()),
            };
            let pattern = regex::compile(pattern)
                .map_err(|error| format!("has a pattern that is not valid: {error}"))?;
            rules.push(Rule { pattern, replacement: with_braces(replacement), case });
            rest = after.trim_start();
        }
        Ok(Self { text: text.into(), rules })
    }

    /// Maps a subject to a user name, by the first rule that matches the whole subject.
    pub fn of(&self, subject: &str) -> Option<String> {
        let rule = self.rules.iter().find(|it| it.pattern.is_match(subject))?;
        Some((rule.case)(&rule.pattern.replace(subject, &rule.replacement))).filter(|it| !it.is_empty())
    }
}

fn up_to_slash(text: &str) -> Option<(&str, &str)> {
    let mut is_escaped = false;
    text.split_once(|c| {
        let ends = c == '/' && !is_escaped;
        is_escaped = c == '\\' && !is_escaped;
        ends
    })
}

/// Converts a Java replacement string to the regex library's syntax. In Java, `$1a` is group 1 followed by
/// `a`, and a backslash escapes the next character.
fn with_braces(replacement: &str) -> String {
    let (mut chars, mut written) = (replacement.chars().peekable(), String::new());
    while let Some(c) = chars.next() {
        match (c, chars.next_if(|next| c == '\\' || c == '$' && next.is_ascii_digit())) {
            ('$', Some(group)) => written += &format!("${{{group}}}"),
            (_, Some('$')) => written += "$$",
            (_, quoted) => written.push(quoted.unwrap_or(c)),
        }
    }
    written
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_rule_that_matches_the_whole_subject_names_the_user() {
        let rules = r"RULE:^CN=(.*?),OU=Apps.*$/$1_app/L, RULE:CN=([a-z]{1,3}),O=a\/b/$1\/x/U";
        let names = UserNames::parse(rules).unwrap();
        assert_eq!(names.of("CN=Billing,OU=Apps,O=Shop").as_deref(), Some("billing_app"));
        assert_eq!(names.of("CN=bob,O=a/b").as_deref(), Some("BOB/X"));
        assert_eq!(names.of("CN=bob,O=a/b,C=DE"), None);
        let or_subject = UserNames::parse(&format!("{rules},DEFAULT")).unwrap();
        assert_eq!(or_subject.of("CN=$1,C=DE").as_deref(), Some("CN=$1,C=DE"));
        assert!(["RULE:a/b", "RULE:(/b/", "RULE:a/b/X", "a"].iter().all(|it| UserNames::parse(it).is_err()));
    }
}
