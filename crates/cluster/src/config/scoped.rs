//! Looks up a listener's settings, which can be set under several prefixes.

use super::{Mechanism, Settings, catalog};

/// The settings as one listener sees them. A look-up tries the mechanism's prefix, the listener's prefix, no
/// prefix, and then the default.
pub(super) struct Scoped<'a> {
    pub all: &'a Settings,
    /// In lower case.
    pub listener: Option<String>,
    prefixes: Vec<String>,
}

impl<'a> Scoped<'a> {
    pub fn new(all: &'a Settings, listener: Option<&str>) -> Self {
        let listener = listener.map(str::to_lowercase);
        let own = listener.as_ref().map(|name| format!("listener.name.{name}."));
        Self { all, listener, prefixes: own.into_iter().chain([String::new()]).collect() }
    }

    pub(super) fn for_mechanism(&self, mechanism: Mechanism) -> Self {
        let own = format!("{}{}.", self.prefixes[0], mechanism.name().to_lowercase());
        Self {
            all: self.all,
            listener: self.listener.clone(),
            prefixes: [&[own], &self.prefixes[..]].concat(),
        }
    }

    pub(super) fn find(&self, name: &str) -> Option<(&'a String, &'a String)> {
        self.prefixes.iter().find_map(|prefix| self.all.get_key_value(&format!("{prefix}{name}")))
    }

    /// The setting's value or default, or `None` if that is empty.
    pub fn get(&self, name: &str) -> Option<&'a str> {
        let default = || catalog::PER_LISTENER.iter().find(|it| it.name == name)?.default;
        self.find(name).map(|(_, value)| value.as_str()).or_else(default).filter(|it| !it.is_empty())
    }

    /// The full name under which the setting is set, or should be set.
    pub fn name_of(&self, name: &str) -> String {
        self.find(name).map_or_else(|| format!("{}{name}", self.prefixes[0]), |(name, _)| name.clone())
    }

    pub fn url(&self, name: &str) -> Result<String, String> {
        let is_known = |url: &&str| ["file:", "https://", "http://"].iter().any(|it| url.starts_with(it));
        let url = self.get(name).filter(is_known).map(String::from);
        url.ok_or(format!(
            "OAUTHBEARER needs {name} as a file:, https: or http: URL; unsigned tokens are not accepted"
        ))
    }

    /// A span of time in the setting's own unit, at most `CENTURY_MS`. 0 if the setting is missing or invalid.
    pub(super) fn number(&self, name: &str) -> u64 {
        const CENTURY_MS: u64 = 100 * 365 * 24 * 3_600_000;
        self.get(name).and_then(|it| it.parse().ok()).map_or(0, |it: u64| it.min(CENTURY_MS))
    }
}
