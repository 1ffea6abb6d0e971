//! Regular expressions as Java programs write them.

pub use regex_lite::Regex;
use regex_lite::{Error, RegexBuilder};

const MAX_COMPILED_BYTES: usize = 256 << 10;

/// Compiles a pattern that must match the whole text, like Java's `matches`.
pub fn compile(pattern: &str) -> Result<Regex, Error> {
    let build = |text: &str| RegexBuilder::new(text).size_limit(MAX_COMPILED_BYTES).build();
    let plain = from_java(pattern);
    // Compile the bare pattern first: `a)(b` is invalid, but would be valid inside the group.
    build(&plain).and_then(|_| build(&format!("^(?:{plain})$")))
}

/// Translates the Java syntax that the library lacks: `\Q...\E`, and a literal hyphen after a class,
/// as in `[\w-.]`.
fn from_java(mut pattern: &str) -> String {
    let mut plain = String::new();
    while let Some((before, after)) = pattern.split_once('\\') {
        plain += before;
        if let Some(quoted) = after.strip_prefix('Q') {
            let (literal, rest) = quoted.split_once("\\E").unwrap_or((quoted, ""));
            (plain, pattern) = (plain + &regex_lite::escape(literal), rest);
        } else {
            let (escaped, rest) = after.split_at(after.ceil_char_boundary(1));
            (plain, pattern) = (plain + "\\" + escaped, rest);
            if matches!(escaped, "w" | "W" | "d" | "D" | "s" | "S") && rest.starts_with('-') {
                plain.push('\\');
            }
        }
    }
    plain + pattern
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn javas_forms_match_what_they_match_in_java() {
        for (pattern, matching, other) in [
            (r"[\w-.]+", "eu-west.orders", "a,b"),
            (r"[\d-]+x\d-y", "1-2x3-y", "1.2x3-y"),
            (r"\Qa.b\E-.*", "a.b-c", "axb-c"),
            (r"[\\w-z]", "y", "-"),
            ("a|b", "b", "ab"),
        ] {
            let regex = compile(pattern).unwrap();
            assert!(regex.is_match(matching) && !regex.is_match(other), "{pattern}");
        }
        assert!(compile("a)(b").is_err());
    }
}
