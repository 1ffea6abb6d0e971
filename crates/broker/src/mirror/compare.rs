//! Compares a copy with its source, for `mirrors verify`.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;
use wire::batch::{self, Batch, Malformed};
use wire::mirror::VerifyMirrorResponse;
use wire::{ApiError, ErrorCode, Offset, PartitionId, platform};

use super::client::{Edge, STEP_BYTES};
use super::worker::Worker;

/// The steps of one comparison share the source's metadata for this long.
const LAYOUT_AGE: Duration = Duration::from_secs(1);

/// Compares the batches from `from` on, as far as one read of each side reaches.
pub async fn step(worker: &Worker, id: PartitionId, from: Offset) -> Result<VerifyMirrorResponse, ApiError> {
    let not_leader = |code: ErrorCode| code.because("the copy cannot be read on this broker");
    let replica =
        worker.host.replicas.get(id).ok_or(ErrorCode::NOT_LEADER_OR_FOLLOWER).map_err(not_leader)?;
    let topic = worker.host.replicas.image().topics.get(&id.topic).cloned();
    let topic = topic.ok_or(ErrorCode::UNKNOWN_TOPIC_ID).map_err(not_leader)?;
    let source = worker.source()?;
    let layout = source.layout(platform::now() - LAYOUT_AGE).await?;
    let own = replica.snapshot();
    let copied = own.high_watermark;
    let unlike = |start, difference: &str| {
        Ok(VerifyMirrorResponse {
            start,
            end: start,
            copied,
            difference: Some(difference.into()),
            ..Default::default()
        })
    };
    if !layout
        .topics
        .get(&topic.name)
        .is_some_and(|theirs| [theirs.id, wire::TopicId::ZERO].contains(&topic.source.topic))
    {
        return unlike(from, "the source no longer has the topic that was copied");
    }
    let route = layout.route(&topic.name, id.index)?;
    let source_start = source.offsets(&[&route], Edge::Start).await.remove(0)?;
    let source_end = source.offsets(&[&route], Edge::HighWatermark).await.remove(0)?;
    if source_start > own.log.end() && own.log.end() > Offset(0) {
        return unlike(
            from,
            &format!("the source begins at offset {source_start}, and the copy ends at {copied}"),
        );
    }
    if source_end < copied {
        return unlike(from, &format!("the source ends at offset {source_end}, and the copy at {copied}"));
    }
    let (start, uncopied) =
        (source_start.max(own.log.start()).max(from), source_end - copied.max(source_start));
    if start >= copied {
        return Ok(VerifyMirrorResponse { start, end: start, copied, uncopied, ..Default::default() });
    }
    let sides = Sides {
        theirs: source.read(&route, start).await?,
        ours: own.read_batches(start, STEP_BYTES).await.map_err(not_leader)?,
        is_compacted: replica.config().compacted,
        rewritten: own.log.compaction().rewritten,
    };
    let end = end_of(&sides.theirs).min(end_of(&sides.ours)).max(start);
    if end == start {
        return unlike(start, &format!("the source's batch at offset {start} cannot be read"));
    }
    let difference = worker.host.platform.compute(move || sides.difference(start..end)).await;
    Ok(VerifyMirrorResponse { start, end, copied, uncopied, difference, ..Default::default() })
}

fn end_of(bytes: &[u8]) -> Offset {
    batch::batches(bytes).map_while(Result::ok).last().map_or(Offset(0), |last| last.header.end_offset())
}

/// Some batches of a source, and of its copy.
pub struct Sides {
    pub theirs: Bytes,
    pub ours: Bytes,
    /// The source's cleaner may have removed any record.
    pub is_compacted: bool,
    /// The copy's cleaner may have removed records below this offset.
    pub rewritten: Offset,
}

impl Sides {
    /// The first difference among `offsets`. Batches that are not the same bytes are compared record by record, because
    /// each side compacts by itself, and because a copy's markers have one more header.
    pub fn difference(&self, offsets: Range<Offset>) -> Option<String> {
        let [theirs, ours] = [&self.theirs, &self.ours].map(|bytes| {
            let whole = batch::batches(bytes).map_while(Result::ok);
            BTreeMap::from_iter(whole.map(|batch| (batch.header.base_offset, batch)))
        });
        let checksums = |side: &BTreeMap<Offset, Batch<'_>>,
                         other: &BTreeMap<Offset, Batch<'_>>,
                         name: &str| {
            let mut found = BTreeMap::new();
            for (base, batch) in side.range(..offsets.end) {
                let is_shared = other.get(base).is_some_and(|twin| twin.header.crc == batch.header.crc);
                if !batch.has_valid_crc() || !is_shared && add_checksums(batch, &offsets, &mut found).is_err()
                {
                    return Err(format!("the {name}'s batch at offset {base} is damaged"));
                }
            }
            Ok(found)
        };
        let (theirs, ours) = match (checksums(&theirs, &ours, "source"), checksums(&ours, &theirs, "copy")) {
            (Ok(theirs), Ok(ours)) => (theirs, ours),
            (Err(damage), _) | (_, Err(damage)) => return Some(damage),
        };
        let differs = |offset: &Offset| match (theirs.get(offset), ours.get(offset)) {
            (Some(_), None) if *offset >= self.rewritten => Some((*offset, "is missing in the copy")),
            (None, Some(_)) if !self.is_compacted => Some((*offset, "is missing on the source")),
            (Some(theirs), Some(ours)) if theirs != ours => Some((*offset, "differs")),
            _ => None,
        };
        let (offset, how) = theirs.keys().chain(ours.keys()).filter_map(differs).min()?;
        Some(format!("the record at offset {offset} {how}"))
    }
}

fn add_checksums(
    batch: &Batch<'_>,
    offsets: &Range<Offset>,
    found: &mut BTreeMap<Offset, u32>,
) -> Result<(), Malformed> {
    for record in batch.records()?.iter() {
        let record = record?;
        let headers =
            record.headers.filter(|_| !batch.header.is_control).flat_map(|(name, value)| [Some(name), value]);
        let add = |crc, part: Option<&[u8]>| {
            let length = part.map_or(-1, |part| part.len() as i64);
            crc32c::crc32c_append(crc32c::crc32c_append(crc, &length.to_be_bytes()), part.unwrap_or_default())
        };
        let first = crc32c::crc32c(&record.timestamp.to_be_bytes());
        if offsets.contains(&record.offset) {
            found.insert(
                record.offset,
                [record.key, record.value].into_iter().chain(headers).fold(first, add),
            );
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use wire::LeaderEpoch;
    use wire::batch::{BatchBuilder, Codec};

    use super::*;

    fn log(codec: Codec, batches: &[(i64, &[&str])]) -> Bytes {
        let build = |&(base, values): &(i64, &[&str])| {
            let mut builder = BatchBuilder::new(codec);
            values.iter().for_each(|value| _ = builder.push(1, None, Some(value.as_bytes()), &[]));
            let mut bytes = builder.build().to_vec();
            batch::place(&mut bytes, Offset(base), LeaderEpoch(0));
            bytes
        };
        batches.iter().flat_map(build).collect()
    }

    #[test]
    fn only_compaction_excuses_a_missing_record_and_nothing_excuses_another() {
        let whole = log(Codec::None, &[(0, &["a", "b"]), (2, &["c"])]);
        let compare = |theirs: &Bytes, ours: &Bytes, is_compacted, rewritten| {
            Sides { theirs: theirs.clone(), ours: ours.clone(), is_compacted, rewritten: Offset(rewritten) }
                .difference(Offset(0)..Offset(3))
        };
        assert_eq!(compare(&whole, &log(Codec::Lz4, &[(0, &["a"]), (1, &["b", "c"])]), false, 0), None);

        let holed = log(Codec::None, &[(0, &["a"]), (2, &["c"])]);
        assert_eq!(
            compare(&whole, &holed, true, 1).unwrap(),
            "the record at offset 1 is missing in the copy"
        );
        assert_eq!(
            compare(&holed, &whole, false, 0).unwrap(),
            "the record at offset 1 is missing on the source"
        );
        assert_eq!((compare(&whole, &holed, true, 2), compare(&holed, &whole, true, 0)), (None, None));

        let other = log(Codec::None, &[(0, &["a", "b"]), (2, &["x"])]);
        assert_eq!(compare(&whole, &other, true, 3).unwrap(), "the record at offset 2 differs");
    }
}
