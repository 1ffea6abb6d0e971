//! Durations and sizes with units, as people write them. Requests and the metadata hold only plain numbers.

use std::time::Duration;

const SIZES: [(&str, u64); 10] = [
    ("", 1),
    ("B", 1),
    ("kB", 1_000),
    ("MB", 1_000_000),
    ("GB", 1_000_000_000),
    ("TB", 1_000_000_000_000),
    ("KiB", 1 << 10),
    ("MiB", 1 << 20),
    ("GiB", 1 << 30),
    ("TiB", 1 << 40),
];

/// What a setting's number counts. Kafka's names say so, and so do those of settings that only Kafka has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    Time(Duration),
    Bytes,
    BytesPerSecond,
}

impl Unit {
    pub fn of(name: &str) -> Option<Self> {
        let ends_with = |endings: &[&str]| endings.iter().any(|ending| name.ends_with(ending));
        match name.rsplit('.').next()? {
            "ms" => Some(Self::Time(Duration::from_millis(1))),
            "seconds" => Some(Self::Time(Duration::from_secs(1))),
            "minutes" => Some(Self::Time(Duration::from_secs(60))),
            "hours" => Some(Self::Time(Duration::from_secs(3600))),
            "bytes" => Some(Self::Bytes),
            _ if ends_with(&[".buffer.size", ".receive.size"]) => Some(Self::Bytes),
            _ if ends_with(&[".bytes.per.second", ".throttled.rate", "_byte_rate"]) => {
                Some(Self::BytesPerSecond)
            }
            _ => None,
        }
    }
}

/// Turns a value such as `90d` or `10GiB` into the number that the setting takes. Any other value is returned as it is.
pub fn without_unit(name: &str, value: &str) -> Result<String, String> {
    let text = value.trim();
    let has_unit = text.starts_with(|c: char| c.is_ascii_digit()) && text.ends_with(char::is_alphabetic);
    let number = match Unit::of(name).filter(|_| has_unit) {
        None => return Ok(value.into()),
        Some(Unit::Time(step)) => count_steps(text, step),
        Some(Unit::Bytes) => parse_size(text),
        Some(Unit::BytesPerSecond) => parse_size(text.trim_end_matches("/s")),
    };
    let shown = text[..text.floor_char_boundary(100)].escape_debug();
    number.map(|number| number.to_string()).map_err(|remedy| format!("{name} cannot be '{shown}'; {remedy}"))
}

fn count_steps(text: &str, step: Duration) -> Result<u64, String> {
    // The library would read `M` as months, which a writer may not mean.
    let duration = parse_duration(text).ok().filter(|_| !text.contains('M'));
    let nanos = duration.ok_or("use a number, or a duration in ms, s, m, h, d or w, such as 90d")?.as_nanos();
    if nanos % step.as_nanos() != 0 {
        return Err(format!("use a multiple of {}", humantime::format_duration(step)));
    }
    u64::try_from(nanos / step.as_nanos()).map_err(|_| "use a shorter time".into())
}

/// A duration with its units, such as `1h 30m`.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    // The library panics if the parts add up to exactly 2^64 seconds, which takes more digits than this.
    const MAX_DIGITS: usize = 16;
    if text.bytes().filter(u8::is_ascii_digit).count() > MAX_DIGITS {
        return Err(format!("use at most {MAX_DIGITS} digits"));
    }
    humantime::parse_duration(text).map_err(|error| error.to_string())
}

/// A number of bytes, with or without a unit. `10G` is refused, because tools disagree on what it means.
pub fn parse_size(text: &str) -> Result<u64, String> {
    let parse = || {
        let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
        let (_, factor) = SIZES.into_iter().find(|(name, _)| name.eq_ignore_ascii_case(unit))?;
        let (whole, fraction) = number.trim().split_once('.').unwrap_or((number.trim(), ""));
        let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
        let scale = 10u128.checked_pow(fraction.len() as u32).filter(|&scale| scale == 1 || factor > 1)?;
        u64::try_from(digits.checked_mul(factor.into())? / scale).ok()
    };
    parse().ok_or(
        "use a number of bytes, or a size in KiB, MiB, GiB, TiB, kB, MB, GB or TB, such as 10GiB".into(),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_unit_becomes_the_settings_own_number() {
        for (name, value, number) in [
            ("retention.ms", "90d", "7776000000"),
            ("retention.ms", " 1h 30m ", "5400000"),
            ("log.retention.hours", "2w", "336"),
            ("retention.bytes", "10GiB", "10737418240"),
            ("retention.bytes", "1.5 gb", "1500000000"),
            ("leader.replication.throttled.rate", "50MiB/s", "52428800"),
            ("producer_byte_rate", "1MB", "1000000"),
            ("retention.ms", "-1", "-1"),
            ("retention.ms", "7776", "7776"),
            ("broker.rack", "1d", "1d"),
        ] {
            assert_eq!(without_unit(name, value).as_deref(), Ok(number), "{name}={value}");
        }
    }

    #[test]
    fn a_unit_that_is_ambiguous_or_of_the_wrong_kind_is_refused() {
        for (name, value, remedy) in [
            ("retention.ms", "18446744073709551615s 1000000000ns", "such as 90d"),
            ("retention.ms", "584542046090y 19767615s 1000ms", "such as 90d"),
            ("retention.ms", "3M", "such as 90d"),
            ("retention.ms", "10GiB", "such as 90d"),
            ("log.retention.hours", "90m", "a multiple of 1h"),
            ("retention.bytes", "10G", "such as 10GiB"),
            ("retention.bytes", "1,5GiB", "such as 10GiB"),
            ("retention.bytes", "1.000B", "such as 10GiB"),
            ("retention.bytes", "99999999TiB", "such as 10GiB"),
        ] {
            assert!(without_unit(name, value).unwrap_err().contains(remedy), "{name}={value}");
        }
    }
}
