//! A log as a plain list, which answers every question by looking at all of it.

use std::cmp::Reverse;
use std::rc::Rc;

use bytes::Bytes;
use highwater_log::{FileSlice, Log, Sequence, SequenceError, Timestamped};
use rand::Rng;
use rand::rngs::StdRng;
use wire::batch::{Batch, BatchBuilder, BatchHeader, CheckedBatch, Codec, Inline};
use wire::{LeaderEpoch, Offset, ProducerId};

use super::rig::{NOW, checked};

const PRODUCERS: i64 = 4;

pub struct Stored {
    pub header: BatchHeader,
    pub bytes: Vec<u8>,
    timestamps: Vec<i64>,
}

#[derive(Clone, Default)]
pub struct Model {
    pub start: Offset,
    pub batches: Vec<Rc<Stored>>,
}

/// A batch that only its sequence numbers matter in.
pub fn sequenced(id: ProducerId, epoch: i16, sequence: i32, records: i32) -> CheckedBatch {
    let mut builder = BatchBuilder::new(Codec::None);
    for _ in 0..records {
        builder.push(NOW, None, None, &[]);
    }
    checked(builder.producer(id, epoch, sequence))
}

impl Model {
    pub fn starting_at(start: Offset) -> Self {
        Self { start, batches: Vec::new() }
    }

    pub fn end(&self) -> Offset {
        self.batches.last().map_or(self.start, |batch| batch.header.end_offset())
    }

    pub fn up_to(&self, end: Offset) -> Self {
        let batches = self.batches.iter().filter(|batch| batch.header.end_offset() <= end).cloned().collect();
        Self { start: self.start, batches }
    }

    pub fn bytes_from(&self, offset: Offset) -> Bytes {
        self.batches_from(offset).map(|batch| &batch.bytes[..]).collect::<Vec<_>>().concat().into()
    }

    pub fn batches_from(&self, offset: Offset) -> impl Iterator<Item = &Rc<Stored>> {
        self.batches.iter().filter(move |batch| batch.header.end_offset() > offset)
    }

    pub fn any_offset(&self, random: &mut StdRng) -> Offset {
        Offset(random.random_range(self.start.0..=self.end().0))
    }

    /// Adds a batch, and returns it as its producer sent it.
    pub fn push_random(&mut self, epoch: LeaderEpoch, random: &mut StdRng) -> CheckedBatch {
        let mut builder =
            BatchBuilder::new(if random.random_ratio(1, 20) { Codec::Snappy } else { Codec::None });
        // Time mostly rises, but not always.
        let timestamps: Vec<_> =
            (0..random.random_range(1..4)).map(|_| self.end().0 * 5 + random.random_range(0..100)).collect();
        for &timestamp in &timestamps {
            // Few sizes, so that new batches often end just where old ones did.
            builder.push(
                timestamp,
                None,
                Some(&random.random::<[u8; 32]>()[..random.random_range(1..3) * 16]),
                &[],
            );
        }
        if random.random() {
            let id = ProducerId(random.random_range(0..PRODUCERS).min(random.random_range(0..PRODUCERS)));
            match self.newest_of(id).next() {
                None => builder.producer(id, 0, 0),
                Some(last) if random.random_ratio(1, 20) => builder.producer(id, last.producer_epoch + 1, 0),
                Some(last) => builder.producer(id, last.producer_epoch, last.last_sequence() + 1),
            };
        }
        let batch = checked(&builder);
        let bytes = [&batch.header_at(self.end(), epoch)[..], batch.payload()].concat();
        let header = Batch::first(&bytes).unwrap().unwrap().header;
        self.batches.push(Rc::new(Stored { header, bytes, timestamps }));
        batch
    }

    fn headers(&self) -> impl DoubleEndedIterator<Item = &BatchHeader> {
        self.batches.iter().map(|batch| &batch.header)
    }

    fn newest_of(&self, id: ProducerId) -> impl Iterator<Item = &BatchHeader> {
        self.headers().rev().filter(move |header| header.producer_id == Some(id))
    }

    fn records_below(&self, below: Offset) -> impl Iterator<Item = Timestamped> {
        self.batches.iter().filter(move |batch| batch.header.end_offset() <= below).flat_map(|batch| {
            let BatchHeader { base_offset, leader_epoch, .. } = batch.header;
            (0..).zip(&batch.timestamps).map(move |(delta, &timestamp)| Timestamped {
                offset: base_offset + delta,
                timestamp,
                leader_epoch,
            })
        })
    }

    pub fn check_summary(&self, log: &Log) {
        let bytes_from =
            |offset| self.batches_from(offset).map(|batch| batch.bytes.len() as u64).sum::<u64>();
        assert_eq!((log.start(), log.end(), log.size()), (self.start, self.end(), bytes_from(self.start)));
        assert_eq!(log.unsynced_bytes(), bytes_from(log.synced_end()));
        assert!((self.start..=self.end()).contains(&log.synced_end()));
        assert!((self.start..=log.synced_end()).contains(&log.stored_high_watermark()));
        assert_eq!(log.last_epoch(), self.headers().next_back().map(|header| header.leader_epoch));
        assert_eq!(log.damage(), None);
    }

    pub async fn check_some_lookups(&self, log: &mut Log, random: &mut StdRng) {
        let (from, below) = (self.any_offset(random), self.any_offset(random).max(self.any_offset(random)));
        self.check_read(
            log,
            from,
            below,
            random.random_range(0..4000) >> random.random_range(0..6),
            random.random(),
        )
        .await;
        self.check_epochs(
            log,
            from,
            LeaderEpoch(random.random_range(0..=log.last_epoch().map_or(0, |e| e.0 + 1))),
        );
        self.check_producer(log, ProducerId(random.random_range(0..PRODUCERS)));

        let timestamp = from.0 * 5 + random.random_range(0..120);
        let first = self.records_below(below).find(|record| record.timestamp >= timestamp);
        assert_eq!(log.offset_for_time(timestamp, below, &Inline).await.unwrap(), first);
        let newest = self.records_below(below).min_by_key(|record| Reverse(record.timestamp));
        assert_eq!(log.offset_of_max_timestamp(below, &Inline).await.unwrap(), newest);
    }

    async fn check_read(
        &self,
        log: &mut Log,
        from: Offset,
        below: Offset,
        max_bytes: usize,
        at_least_one: bool,
    ) {
        let mut allowed = Vec::new();
        for batch in self.batches_from(from).take_while(|batch| batch.header.end_offset() <= below) {
            if allowed.len() + batch.bytes.len() > max_bytes && !(allowed.is_empty() && at_least_one) {
                break;
            }
            allowed.extend(&batch.bytes);
        }
        let Some(FileSlice { range, .. }) = log.read(from, below, max_bytes, at_least_one).await.unwrap()
        else {
            return assert!(allowed.is_empty(), "nothing was read from {from}");
        };
        let bytes = range.read().await.unwrap();
        assert!(!bytes.is_empty() && allowed.starts_with(&bytes), "wrong bytes were read from {from}");
        let is_segment_end = range.position + bytes.len() as u64 == range.file.size().await.unwrap();
        let is_whole = Batch::first(&allowed[bytes.len()..]).is_ok_and(|next| next.is_some());
        assert!(
            bytes.len() == allowed.len() || (is_segment_end && is_whole),
            "too little was read from {from}"
        );
    }

    fn check_epochs(&self, log: &Log, offset: Offset, epoch: LeaderEpoch) {
        assert_eq!(
            log.epoch_at(offset),
            self.batches_from(offset).next().map(|batch| batch.header.leader_epoch)
        );
        let found = self.headers().map(|header| header.leader_epoch).filter(|&found| found <= epoch).max();
        let next = self.headers().find(|header| header.leader_epoch > epoch);
        assert_eq!(log.end_of_epoch(epoch), (found, next.map_or(self.end(), |header| header.base_offset)));
    }

    fn check_producer(&self, log: &Log, id: ProducerId) {
        let check = |epoch, sequence, records| {
            log.admit(&sequenced(id, epoch, sequence, records), None, Offset(0), NOW)
        };
        let Some(last) = self.newest_of(id).next() else {
            return assert_eq!(check(0, 9, 1).is_ok(), self.end() > Offset(0));
        };
        let (epoch, expected) = (last.producer_epoch, last.last_sequence() + 1);
        assert_eq!(check(epoch, expected, 1), Ok(Sequence::New));
        for (age, old) in self.newest_of(id).take(6).enumerate() {
            let (base_offset, last_offset, sent) = (old.base_offset, old.last_offset(), old.base_sequence);
            let answer = if old.producer_epoch < epoch {
                Err(SequenceError::OldEpoch { producer: id, sent: old.producer_epoch, current: epoch })
            } else if age < 5 {
                Ok(Sequence::Repeat { base_offset, last_offset, timestamp: old.max_timestamp })
            } else {
                Err(SequenceError::OutOfOrder { producer: id, sent, expected })
            };
            assert_eq!(check(old.producer_epoch, sent, old.record_count), answer.map_err(Into::into));
        }
    }
}
