//! Typed access to a node's settings.

use std::fmt::Debug;
use std::str::FromStr;
use std::time::Duration;

use super::{Settings, catalog};

/// Checked settings, with the catalog's defaults behind them.
#[derive(Clone, Copy)]
pub(super) struct Values<'a>(pub &'a Settings);

impl<'a> Values<'a> {
    /// Empty if the setting has neither a value nor a default.
    pub fn text(self, name: &str) -> &'a str {
        let setting = catalog::node_setting(name).expect("the catalog defines the setting");
        self.0.get(name).map(String::as_str).or(setting.default).unwrap_or_default()
    }

    pub fn is_set(self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    pub fn get<T: FromStr<Err: Debug>>(self, name: &str) -> T {
        self.text(name).parse().expect("the catalog's range fits the field")
    }

    pub fn explicit<T: FromStr<Err: Debug>>(self, name: &str) -> Option<T> {
        self.is_set(name).then(|| self.get(name))
    }

    /// A negative value, which means "for ever", becomes a century, so that adding it to an instant
    /// cannot overflow.
    pub fn duration(self, name: &str) -> Duration {
        const CENTURY: Duration = Duration::from_secs(100 * 365 * 24 * 3600);
        let in_unit = if name.ends_with(".seconds") { Duration::from_secs } else { Duration::from_millis };
        u64::try_from(self.get::<i64>(name)).map_or(CENTURY, in_unit).min(CENTURY)
    }
}
