//! Turns the batches that a source has sent into what its copy appends. It has no clock and no I/O.

use std::ops::Range;

use bytes::Bytes;
use wire::batch::{self, Batch, HEADER_SIZE, Malformed, PlainMarker, Shape};
use wire::{LeaderEpoch, Offset};

use crate::replication::Piece;

/// Bounds the memory for filling holes at 4 MB.
const MAX_OFFSET: Offset = Offset(1 << 47);

/// Batches of one source epoch, made contiguous.
#[derive(Debug)]
pub struct Run {
    pub(super) pieces: Vec<Piece>,
    pub(super) source_epoch: Option<LeaderEpoch>,
    pub end: Offset,
    /// Compaction has removed some records among these offsets.
    pub(super) has_holes: bool,
    /// The copy's leader epoch.
    epoch: LeaderEpoch,
    /// The batches that are not in a piece yet.
    open: Vec<u8>,
}

impl Run {
    fn new(from: Offset, source_epoch: Option<LeaderEpoch>, epoch: LeaderEpoch) -> Self {
        Self { pieces: Vec::new(), source_epoch, end: from, has_holes: false, epoch, open: Vec::new() }
    }

    /// Brings an empty copy up to the start of a source that is empty too.
    pub(super) fn filler(offsets: Range<Offset>, epoch: LeaderEpoch) -> Result<Self, Malformed> {
        let mut run = Self::new(offsets.start, None, epoch);
        run.fill_to(offsets.end)?;
        run.close_piece();
        Ok(run)
    }

    /// Takes the first run out of `bytes`. `offsets` reach from the copy's end up to the source's. `None` if no whole
    /// batch is left. A bad batch is an error only once it is the first.
    pub fn take(
        bytes: &mut Bytes,
        offsets: Range<Offset>,
        epoch: LeaderEpoch,
    ) -> Result<Option<Self>, Malformed> {
        let (mut run, mut used) = (None::<Self>, 0);
        for batch in batch::batches(bytes) {
            let batch = match batch {
                Ok(batch) => batch,
                Err(_) if run.is_some() => break,
                Err(error) => return Err(error),
            };
            let source_epoch = Some(batch.header.leader_epoch).filter(|epoch| epoch.0 >= 0);
            if run.as_ref().is_some_and(|run| run.source_epoch != source_epoch) {
                break;
            }
            // No checksum covers a base offset. Kafka can send batches beyond the end that it tells, but none after a hole.
            let highest = offsets.end.max(run.as_ref().map_or(offsets.start, |run| run.end)).min(MAX_OFFSET);
            if !(Offset(0)..=highest).contains(&batch.header.base_offset)
                || batch.header.last_offset_delta < 0
            {
                return Err(Malformed::Invalid("offset"));
            }
            if run.is_some() || batch.header.end_offset() > offsets.start {
                let begin = || Self {
                    open: Vec::with_capacity(bytes.len() - used),
                    ..Self::new(offsets.start, source_epoch, epoch)
                };
                run.get_or_insert_with(begin).add(&batch, offsets.start)?;
            }
            used += batch.bytes.len();
        }
        *bytes = bytes.slice(used..);
        run.iter_mut().for_each(Self::close_piece);
        Ok(run)
    }

    /// Whether `take` would have to decompress, because compaction has joined the copy's last offsets with later ones.
    pub(super) fn begins_inside(bytes: &[u8], from: Offset) -> bool {
        let first =
            batch::batches(bytes).map_while(Result::ok).find(|batch| batch.header.end_offset() > from);
        first.is_some_and(|batch| batch.header.base_offset < from)
    }

    fn add(&mut self, batch: &Batch<'_>, from: Offset) -> Result<(), Malformed> {
        let header = &batch.header;
        if header.base_offset < self.end {
            if self.end != from || header.is_control {
                return Err(Malformed::Invalid("offset"));
            }
            // The rest gets a new CRC, which would hide any damage.
            if !batch.has_valid_crc() {
                return Err(Malformed::Invalid("CRC"));
            }
            let rest = batch.clip(self.end..header.end_offset())?;
            return self.add(&Batch::first(&rest)?.ok_or(Malformed::Invalid("length"))?, from);
        }
        self.has_holes |= header.base_offset > self.end || header.record_count <= header.last_offset_delta;
        self.fill_to(header.base_offset)?;
        if header.is_control && header.size > HEADER_SIZE {
            self.close_piece();
            self.pieces
                .push(Piece::Marker(PlainMarker::of(batch).ok_or(Malformed::Invalid("control record"))?));
        } else {
            if let Some(producer) = header.producer_id.filter(|_| header.is_control) {
                self.close_piece();
                self.pieces.push(Piece::EmptiedMarker(producer));
            }
            let start = self.open.len();
            self.open.extend_from_slice(batch.bytes);
            batch::place(&mut self.open[start..], header.base_offset, self.epoch);
        }
        self.end = header.end_offset();

        Ok(())
    }

    /// Covers a hole with empty batches, because a log here is contiguous.
    fn fill_to(&mut self, end: Offset) -> Result<(), Malformed> {
        if end > MAX_OFFSET {
            return Err(Malformed::Invalid("offset"));
        }
        while self.end < end {
            let next = end.min(self.end + Shape::MAX_SPAN);
            self.open.extend(Shape::filler(self.end..next, self.epoch));
            self.end = next;
        }
        Ok(())
    }

    fn close_piece(&mut self) {
        if !self.open.is_empty() {
            self.pieces.push(Piece::Batches(std::mem::take(&mut self.open).into()));
        }
    }
}

#[cfg(test)]
mod tests {
    use wire::ProducerId;
    use wire::batch::{BatchBuilder, Codec};

    use super::*;

    const OWN: LeaderEpoch = LeaderEpoch(100_000);

    fn batch_at(offset: i64, epoch: i32, records: usize) -> Vec<u8> {
        let mut builder = BatchBuilder::new(Codec::Lz4);
        (0..records).for_each(|_| _ = builder.push(5, None, Some(b"paid"), &[]));
        let mut bytes = builder.build().to_vec();
        batch::place(&mut bytes, Offset(offset), LeaderEpoch(epoch));
        bytes
    }

    /// Each batch's base offset and number of records.
    fn shapes(run: &Run) -> Vec<(i64, i32)> {
        let [Piece::Batches(bytes)] = &run.pieces[..] else { panic!("{run:?}") };
        let all = Vec::from_iter(batch::batches(bytes).map(Result::unwrap));
        assert!(all.iter().all(|batch| batch.has_valid_crc() && batch.header.leader_epoch == OWN));
        assert!(all.windows(2).all(|pair| pair[0].header.end_offset() == pair[1].header.base_offset));
        all.iter().map(|batch| (batch.header.base_offset.0, batch.header.record_count)).collect()
    }

    fn take(bytes: &mut Bytes, from: i64) -> Result<Option<Run>, Malformed> {
        Run::take(bytes, Offset(from)..Offset(1 << 60), OWN)
    }

    #[test]
    fn a_hole_wider_than_a_batch_can_be_is_filled_and_each_source_epoch_is_a_run() {
        let far = 3 + Shape::MAX_SPAN + 10;
        let mut bytes =
            [batch_at(0, 4, 3), batch_at(far, 4, 1), batch_at(far + 1, 6, 2), vec![0; 9]].concat().into();
        let first = take(&mut bytes, 0).unwrap().unwrap();
        assert_eq!(shapes(&first), [(0, 3), (3, 0), (3 + Shape::MAX_SPAN, 0), (far, 1)]);
        assert_eq!((first.source_epoch, first.has_holes), (Some(LeaderEpoch(4)), true));
        let second = take(&mut bytes, far + 1).unwrap().unwrap();
        assert_eq!((shapes(&second), second.has_holes), (vec![(far + 1, 2)], false));
        assert!(take(&mut bytes, far + 3).unwrap().is_none());
    }

    #[test]
    fn a_batch_that_begins_below_the_copys_end_is_clipped() {
        let mut bytes = Bytes::from([batch_at(0, 1, 2), batch_at(2, 1, 5)].concat());
        assert!(Run::begins_inside(&bytes, Offset(4)) && !Run::begins_inside(&bytes, Offset(2)));
        assert_eq!(shapes(&take(&mut bytes, 4).unwrap().unwrap()), [(4, 3)]);
    }

    #[test]
    fn offsets_that_go_back_or_too_far_and_old_messages_are_refused() {
        let mut old_message = vec![0; 30];
        old_message[16] = 1;
        for bad in [[batch_at(0, 1, 2), batch_at(1, 1, 2)].concat(), batch_at(1 << 55, 1, 1), old_message] {
            assert!(take(&mut bad.into(), 0).is_err());
        }
        let take_below_7 = |bytes: Vec<u8>| Run::take(&mut bytes.into(), Offset(0)..Offset(7), OWN);
        assert!(take_below_7(batch_at(8, 1, 1)).is_err());
        assert_eq!(
            take_below_7([batch_at(7, 1, 2), batch_at(9, 1, 1)].concat()).unwrap().unwrap().end,
            Offset(10)
        );
    }

    #[test]
    fn kafkas_abort_marker_is_understood_without_our_header() {
        let mut builder = BatchBuilder::new(Codec::None);
        builder.producer(ProducerId(9), 2, -1).transactional().push(
            77,
            Some(&[0, 0, 0, 0]),
            Some(&[0, 0, 0, 0, 0, 5]),
            &[],
        );
        let mut bytes = builder.build().to_vec();
        bytes[22] |= 1 << 5;
        let crc = crc32c::crc32c(&bytes[21..]);
        bytes[17..21].copy_from_slice(&crc.to_be_bytes());
        let run = take(&mut bytes.into(), 0).unwrap().unwrap();
        let [Piece::Marker(marker)] = &run.pieces[..] else { panic!("{run:?}") };
        assert_eq!((marker.producer.id, marker.is_commit), (ProducerId(9), false));
        assert_eq!((marker.coordinator_epoch, marker.timestamp), (LeaderEpoch(5), 77));
    }
}
