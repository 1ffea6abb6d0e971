//! Reads a bucket as docs/storage.md describes it, with none of the broker's code for that.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use log::Envelope;
use wire::batch::batches;
use wire::tiering::{Entry, Manifest, PointEnd, RestorePoint};
use wire::{Offset, PartitionId, ProducerId, from_bytes};

use super::copies::Contents;
use super::records;
use crate::world::bucket::Objects;

/// A bucket at one moment.
pub struct Archives(pub Objects);

fn folder(partition: PartitionId, since: u64) -> String {
    format!("{:032x}-{since}-{}", partition.topic.0.0, partition.index)
}

impl Archives {
    fn within<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = (&'a String, &'a Bytes)> {
        self.0.range(prefix.to_owned()..).take_while(move |(name, _)| name.starts_with(prefix))
    }

    /// The oldest first.
    pub fn points(&self) -> Vec<(String, RestorePoint)> {
        let open = |bytes| Envelope { magic: *b"HWRP", version: 1 }.open(bytes).unwrap();
        self.within("points/").map(|(name, bytes)| (name.clone(), open(bytes))).collect()
    }

    /// The newest manifest of each branch.
    pub fn manifests(&self, partition: PartitionId, since: u64) -> BTreeMap<u32, Manifest> {
        let prefix = format!("manifests/{}/", folder(partition, since));
        let open = |bytes| Envelope { magic: *b"HWMF", version: 1 }.open::<Manifest>(bytes).unwrap();
        self.within(&prefix)
            .map(|(_, bytes)| open(bytes))
            .map(|manifest| (manifest.branch, manifest))
            .collect()
    }

    pub fn object_names(&self, partition: PartitionId, since: u64) -> BTreeSet<String> {
        self.within(&format!("objects/{}/", folder(partition, since))).map(|(name, _)| name.clone()).collect()
    }

    /// The objects that a manifest lists, and its batches by their offsets. Fails if an object is missing.
    pub fn listed(
        &self,
        (partition, since): (PartitionId, u64),
        manifest: &Manifest,
    ) -> Result<(BTreeSet<String>, BTreeMap<Offset, Bytes>), String> {
        let (mut names, mut found) = (BTreeSet::new(), BTreeMap::new());
        let mut ahead = Vec::from_iter(manifest.sealed.iter().chain(&manifest.tail).rev().cloned());
        while let Some(Entry { level, object, extent, end, .. }) = ahead.pop() {
            if end <= manifest.start {
                continue;
            }
            let name = format!(
                "objects/{}/{:020}-{}-{}",
                folder(partition, since),
                object.start.0,
                object.base,
                object.salt
            );
            let whole = self.0.get(&name).ok_or_else(|| format!("{name} is needed, and has been deleted"))?;
            let bytes = whole.slice(extent.position as usize..).slice(..extent.length as usize);
            names.insert(name);
            if level > 0 {
                let children =
                    from_bytes::<Vec<Entry>>(bytes, 0).unwrap().into_iter().filter(|it| it.start < end);
                ahead.extend(children.map(|child| Entry { end: child.end.min(end), ..child }).rev());
            } else {
                for batch in batches(&bytes).map(Result::unwrap).filter(|it| it.header.end_offset() <= end) {
                    found.entry(batch.header.last_offset()).or_insert_with(|| bytes.slice_ref(batch.bytes));
                }
            }
        }
        Ok((names, found))
    }

    /// What a restore of one partition must show, once the promotion has aborted the open transactions.
    pub fn restored(&self, since: u64, point: &PointEnd) -> Result<Contents, String> {
        let manifest = self.manifests(point.partition, since).remove(&point.branch);
        let manifest = manifest.ok_or_else(|| format!("the branch of {point:?} has been deleted"))?;
        if manifest.end() < point.end {
            return Err(format!("{point:?} lies beyond {manifest:?}"));
        }
        let start = manifest.start.min(point.end);
        let mut contents =
            Contents { offsets: start..point.end, stable_end: point.end, ..Contents::default() };
        let mut open = BTreeMap::<ProducerId, Vec<_>>::new();
        for bytes in
            self.listed((point.partition, since), &manifest)?.1.range(start..point.end).map(|(_, it)| it)
        {
            let batch = batches(bytes).next().unwrap().unwrap();
            let producer = batch.header.producer_id.filter(|_| batch.header.is_transactional);
            if batch.header.is_control {
                let ended = open.remove(&producer.unwrap()).unwrap_or_default();
                contents.committed.extend(
                    ended.into_iter().filter(|_| batch.marker().is_some_and(|it| it.result.is_commit)),
                );
                continue;
            }
            let found = Vec::from_iter(records(&batch).into_iter().filter(|&(offset, _)| offset >= start));
            contents.all.extend(found.clone());
            match producer {
                Some(producer) => open.entry(producer).or_default().extend(found),
                None => contents.committed.extend(found),
            }
        }
        Ok(contents)
    }
}
