//! Which records a request asks for.

use std::ops::RangeInclusive;
use std::str::FromStr;

use cluster::metadata::Topic;
use wire::Offset;

use crate::http::Request;

const DEFAULT_SIZE: usize = 25;
const MAX_SIZE: usize = 100;
/// The link to the next page holds an offset for each partition.
const MAX_PARTITIONS: i32 = 128;
/// The records of a page share this equally, and are cut to fit.
const SHOWN_BYTES: usize = 1 << 20;

pub struct Search {
    pub partitions: RangeInclusive<i32>,
    pub start: Start,
    pub direction: Direction,
    /// A record matches if its key is one of these. With none, every record matches.
    keys: Vec<Vec<u8>>,
    pub size: usize,
    /// Where an earlier page has left each partition. `None` for a partition that it could not read.
    pub positions: Vec<Option<Offset>>,
}

#[derive(Clone, Copy)]
pub enum Start {
    End,
    Offset(Offset),
    Time(i64),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Forward,
    Backward,
}

impl Search {
    pub fn read(request: &Request, topic: &Topic) -> Result<Self, String> {
        let partitions = partitions(request.query("partition"), topic)?;
        let count = partitions.clone().count();
        let (start, direction) = match (number(request, "offset")?, number(request, "time")?) {
            (Some(_), Some(_)) => return Err("give an offset or a time, and not both".into()),
            (Some(_), None) if count > 1 => return Err("an offset belongs to one partition; name it".into()),
            (Some(offset), None) => (Start::Offset(Offset(offset)), Direction::Forward),
            (None, Some(time_ms)) => (Start::Time(time_ms), Direction::Forward),
            (None, None) => (Start::End, Direction::Backward),
        };
        let positions = match request.query("at") {
            None => vec![None; count],
            Some(text) => read_positions(&text, count).ok_or(
                "this link is incomplete, or the topic has gained partitions; start from the first page",
            )?,
        };
        let keys = request.query("key").into_iter().flat_map(|key| [from_hex(&key), Some(key.into())]);
        let size = number(request, "size")?.unwrap_or(DEFAULT_SIZE).clamp(1, MAX_SIZE);
        Ok(Self { partitions, start, direction, keys: keys.flatten().collect(), size, positions })
    }

    pub fn matches(&self, key: Option<&[u8]>) -> bool {
        self.keys.is_empty() || self.keys.iter().any(|wanted| Some(&wanted[..]) == key)
    }

    pub fn shown_bytes(&self) -> usize {
        SHOWN_BYTES / self.size
    }
}

fn number<T: FromStr + Default + PartialOrd>(request: &Request, name: &str) -> Result<Option<T>, String> {
    let parse = |text: String| {
        let number = text.trim().parse().ok().filter(|number| *number >= T::default());
        number.ok_or_else(|| format!("the {name} must be a whole number, 0 or more"))
    };
    request.query(name).map(parse).transpose()
}

/// `3` or `0-7`. Without a choice, as many as a page can read.
fn partitions(choice: Option<String>, topic: &Topic) -> Result<RangeInclusive<i32>, String> {
    let highest = topic.partitions - 1;
    let Some(choice) = choice else { return Ok(0..=highest.min(MAX_PARTITIONS - 1)) };
    let (first, last) = choice.split_once('-').unwrap_or((&choice, &choice));
    match (first.trim().parse::<i32>(), last.trim().parse::<i32>()) {
        (Ok(first), Ok(last)) if first <= last && last <= highest => match last - first < MAX_PARTITIONS {
            true => Ok(first..=last),
            false => Err(format!("a page reads at most {MAX_PARTITIONS} partitions; choose fewer")),
        },
        _ => Err(format!("choose a partition from 0 to {highest}, or a range such as 0-{highest}")),
    }
}

/// The page shows a binary key as `0x` and its bytes, and so finds it by that.
fn from_hex(text: &str) -> Option<Vec<u8>> {
    let (pairs, []) = text.strip_prefix("0x")?.as_bytes().as_chunks::<2>() else { return None };
    let digit = |byte: u8| char::from(byte).to_digit(16);
    pairs.iter().map(|&[high, low]| Some((digit(high)? << 4 | digit(low)?) as u8)).collect()
}

/// Each position ends in a dot, so that a link which is cut off within the last number is refused.
pub fn write_positions(positions: &[Option<Offset>]) -> String {
    positions.iter().map(|position| position.map_or(".".into(), |offset| format!("{offset}."))).collect()
}

fn read_positions(text: &str, count: usize) -> Option<Vec<Option<Offset>>> {
    let read = |text: &str| if text.is_empty() { Some(None) } else { Some(Some(Offset(text.parse().ok()?))) };
    let positions: Vec<_> = text.strip_suffix('.')?.split('.').map(read).collect::<Option<_>>()?;
    (positions.len() == count).then_some(positions)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn positions_are_read_back_unless_they_are_cut_off() {
        let positions = vec![Some(Offset(120)), None, Some(Offset(37))];
        let text = write_positions(&positions);
        assert_eq!(read_positions(&text, 3), Some(positions));
        assert!((0..text.len()).all(|length| read_positions(&text[..length], 3).is_none()));
    }
}
