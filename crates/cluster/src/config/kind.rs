//! The types of settings, and which values each allows.

use std::fmt;

use super::share::OffsetReset;

const MAX_SHOWN_BYTES: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    Bool,
    /// Inclusive bounds.
    Int(i32, i32),
    /// The least value.
    Long(i64),
    GzipLevel,
    Ratio,
    /// A number above 0, which may have a fraction.
    Rate,
    Text,
    /// Text that is never shown.
    Password,
    OneOf(&'static [&'static str]),
    List,
    ListOf(&'static [&'static str]),
    /// `partition:broker` pairs, or `*`.
    Replicas,
    OffsetReset,
}

impl Kind {
    pub const fn int_from(least: i32) -> Self {
        Self::Int(least, i32::MAX)
    }

    /// Validates a value, and returns it in the canonical form that tools expect to read back.
    pub fn check(self, name: &str, value: &str) -> Result<String, String> {
        let value = value.trim();
        let shown = &value[..value.floor_char_boundary(MAX_SHOWN_BYTES)];
        self.canonical(value)
            .ok_or_else(|| format!("{name} cannot be '{}'; use {self}", shown.escape_debug()))
    }

    pub fn canonical(self, value: &str) -> Option<String> {
        let number = |allowed: &dyn Fn(i64) -> bool| {
            value.parse().ok().filter(|&number| allowed(number)).map(|number| number.to_string())
        };
        let list = |allowed: &dyn Fn(&str) -> bool| {
            items(value).all(allowed).then(|| items(value).collect::<Vec<_>>().join(","))
        };
        match self {
            Self::Bool => {
                Some(value.to_ascii_lowercase()).filter(|value| value == "true" || value == "false")
            }
            Self::Int(least, most) => number(&|number| (least.into()..=most.into()).contains(&number)),
            Self::Long(least) => number(&|number| number >= least),
            Self::GzipLevel => number(&|level| matches!(level, -1 | 1..=9)),
            Self::Ratio => {
                value.parse().is_ok_and(|ratio| (0.0..=1.0).contains(&ratio)).then(|| value.into())
            }
            Self::Rate => value.parse().is_ok_and(|rate: f64| rate > 0.0).then(|| value.into()),
            Self::Text | Self::Password => Some(value.into()),
            Self::OneOf(choices) => choices.contains(&value).then(|| value.into()),
            Self::List => list(&|_| true),
            Self::ListOf(choices) => list(&|item| choices.contains(&item)),
            Self::Replicas => list(&|item| value == "*" || is_replica(item)),
            Self::OffsetReset => OffsetReset::parse(value).map(|_| value.into()),
        }
    }

    pub fn is_list(self) -> bool {
        matches!(self, Self::List | Self::ListOf(_) | Self::Replicas)
    }

    /// The type's number in DescribeConfigs.
    pub fn code(self) -> i8 {
        match self {
            Self::Bool => 1,
            Self::Text | Self::OneOf(_) | Self::OffsetReset => 2,
            Self::Int(..) | Self::GzipLevel => 3,
            Self::Long(_) => 5,
            Self::Ratio | Self::Rate => 6,
            Self::List | Self::ListOf(_) | Self::Replicas => 7,
            Self::Password => 9,
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bool => write!(f, "true or false"),
            Self::Int(least, most) => write!(f, "an integer from {least} to {most}"),
            Self::Long(i64::MIN) => write!(f, "an integer"),
            Self::Long(least) => write!(f, "an integer from {least} up"),
            Self::GzipLevel => write!(f, "an integer from 1 to 9, or -1"),
            Self::Ratio => write!(f, "a number from 0 to 1"),
            Self::Rate => write!(f, "a number above 0"),
            Self::Text => write!(f, "text"),
            Self::Password => write!(f, "secret text"),
            Self::OneOf(choices) => write!(f, "one of {}", choices.join(", ")),
            Self::List => write!(f, "a list"),
            Self::ListOf(choices) => write!(f, "a list of {}", choices.join(", ")),
            Self::Replicas => write!(f, "a list of partition:broker pairs, or *"),
            Self::OffsetReset => {
                write!(f, "latest, earliest, or by_duration: and an ISO 8601 duration such as PT1H")
            }
        }
    }
}

/// The members of a comma-separated list.
pub(super) fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty())
}

fn is_replica(item: &str) -> bool {
    item.split_once(':').is_some_and(|(partition, broker)| {
        [partition, broker].iter().all(|number| number.parse::<u32>().is_ok())
    })
}
