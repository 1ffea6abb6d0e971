//! Opening a log that is on disk, however its process ended.

use std::io::{self, IoSlice};
use std::sync::Arc;

use wire::Offset;
use wire::peer::Compaction;

use super::checkpoint::{self, Checkpoint};
use super::dir::is_out_of_space;
use super::envelope::Unreadable;
use super::folder::{Folder, Kind, Name};
use super::producers::UNKNOWN_TIME;
use super::segment::{Gap, Segment};
use super::walk::{LONG_READS, Walk};
use super::{Excess, Log, LogConfig};

impl Log {
    pub(super) async fn recover(folder: Arc<Folder>, config: LogConfig) -> io::Result<Self> {
        let mut names = folder.list(Kind::Batches).await?;
        let path = folder.path.join(checkpoint::FILE);
        let stored = folder.disk().read(&path).await?.map(|bytes| checkpoint::ENVELOPE.open(&bytes));
        let mut log = Self::empty(folder, config);
        // Whether what recovery drops might have been synced, and so must be kept for a person.
        let mut is_in_doubt = false;
        match stored {
            Some(Ok(checkpoint)) => {
                log.restore(checkpoint);
                log.remove_retired(&mut names).await?;
            }
            // Only a checkpoint moves the start, so either it or the first segment is missing.
            None => is_in_doubt = names.first().is_some_and(|name| name.base != log.start),
            Some(Err(Unreadable::Corrupt)) => {
                tracing::error!("{} is damaged; reading the whole log instead", path.display());
                log.restore(Checkpoint {
                    start: names.first().map(|name| name.base).unwrap_or_default(),
                    ..Default::default()
                });
                log.lost_synced_data = true;
            }
            Some(Err(Unreadable::Newer(version))) => {
                let path = path.display();
                let message = format!("{path} has version {version}; run the newer Highwater that wrote it");
                return Err(io::Error::new(io::ErrorKind::Unsupported, message));
            }
        }

        for name in log.folder.list(Kind::Draft).await? {
            log.folder.discard(name).await?;
        }
        if log.segments.iter().any(|segment| segment.index.needs_rebuild) {
            // The checkpoint before this one may count index entries that are about to be overwritten.
            log.folder.disk().sync_dir(&log.folder.path).await?;
        }
        let was_cutting = log.excess == Excess::Cut;
        let is_shortened = log.check_synced_sizes(&names).await?;
        let is_clean = !was_cutting && !is_shortened && log.replay_tail(&names).await?;
        if log.lost_synced_data {
            let rewritten = log.segments.iter().rfind(|it| it.generation > 0).map(|it| it.end.offset);
            log.compaction.rewritten = log.compaction.rewritten.max(rewritten.unwrap_or_default());
        }
        if !is_clean && (is_in_doubt || log.lost_synced_data) {
            log.set_aside_excess(&names).await?;
        } else if !is_clean && !was_cutting {
            // A flush need not write a checkpoint, so even these may have been synced.
            log.set_aside_excess(&names).await.or_else(|error| log.tolerate_full_disk(error))?;
        }
        if !is_clean || log.lost_synced_data {
            log.begin_cut();
            // A full disk must not keep the log from being read.
            log.settle().await.or_else(|error| log.tolerate_full_disk(error))?;
        }
        log.producers.swept_ms = 0;
        log.recent = Default::default();
        log.open.close_synced(|_| true);
        for segment in log.segments.iter().filter(|it| it.end.offset > log.durable.end) {
            log.open.hold_until_synced(&log.folder, segment.name()).await?;
        }
        Ok(log)
    }

    fn restore(&mut self, checkpoint: Checkpoint) {
        let Checkpoint { start, high_watermark, is_cutting, segments, epochs, producers, compaction } =
            checkpoint;
        (self.start, self.segments, self.epochs, self.producers) = (start, segments, epochs, producers);
        self.size = self.segments.iter().map(Segment::size).sum();
        self.excess = if is_cutting { Excess::Cut } else { Excess::None };
        (self.next_start, self.compaction, self.durable.cleaned) = (start, compaction, compaction.cleaned);
        (self.durable.end, self.durable.position) =
            (self.end(), self.segments.last().map_or(0, Segment::size));
        self.durable.high_watermark = high_watermark.max(start);
    }

    /// Removes the files that cleaning left behind, and takes them out of `names`.
    async fn remove_retired(&mut self, names: &mut Vec<Name>) -> io::Result<()> {
        let last = self.segments.last().map(|segment| segment.base);
        let is_retired =
            |name: &Name| !self.has_segment(*name) && (name.generation > 0 || Some(name.base) <= last);
        // A power cut can keep a rewritten segment's index and lose its batches.
        let indexes = self.folder.list(Kind::Index).await?;
        // The leader acts on the start and on the cleaning that a replica says its disk holds.
        let makes_promises = self.start > Offset(0) || self.compaction != Compaction::default();
        if !makes_promises && !names.iter().chain(&indexes).any(is_retired) {
            return Ok(());
        }
        // A killed process may have left a checkpoint that a power cut could still take back.
        self.folder.disk().sync_dir(&self.folder.path).await?;
        for (kind, listed) in [(Kind::Batches, &*names), (Kind::Index, &indexes)] {
            for name in listed.iter().copied().filter(is_retired) {
                self.folder.remove(name, kind).await?;
            }
        }
        names.retain(|name| !is_retired(name));
        Ok(())
    }

    /// Looks for files that are shorter than the checkpoint says. What is missing in the middle
    /// becomes damage. What is missing at the end shortens the log, and then this returns true.
    async fn check_synced_sizes(&mut self, names: &[Name]) -> io::Result<bool> {
        let mut missing_from = None;
        for segment in 0..self.segments.len() {
            let (name, end) = (self.segments[segment].name(), self.segments[segment].end);
            if names.binary_search(&name).is_err() {
                self.folder.disk().create(&self.folder.file(name, Kind::Batches)).await?;
                self.durable.note_new_file();
            }
            let size = self.open.get(&self.folder, name).await?.size().await?;
            if size > 0 {
                missing_from = None;
            }
            if size < end.position {
                let from = self.search(segment, |entry| entry.mark.position <= size).await?.floor.mark;
                let mut walk = self.walk(segment, from, LONG_READS).await?;
                while let Some(header) = self.sound_batch(segment, &mut walk).await? {
                    walk.pass(&header);
                }
                self.add_gap(segment, Gap { start: walk.at, end });
                self.lost_synced_data = true;
                missing_from = missing_from.or(Some(walk.at.offset));
            }
        }
        if let Some(offset) = missing_from {
            self.shorten(offset).await?;
        }
        Ok(missing_from.is_some())
    }

    /// Takes in the batches above the checkpoint, and says whether that is all the files hold.
    async fn replay_tail(&mut self, names: &[Name]) -> io::Result<bool> {
        loop {
            if !self.segments.is_empty() && !self.replay_last_segment().await? {
                return Ok(false);
            }
            let end = self.end();
            let newest = names[..names.partition_point(|name| name.base <= end)].last();
            let Some(&next) = newest.filter(|name| name.base == end && !self.has_segment(**name)) else {
                return Ok(names.iter().all(|&name| self.has_segment(name)));
            };
            if let Some(last) = self.segments.len().checked_sub(1) {
                self.store_index(last).await.or_else(|error| self.tolerate_full_disk(error))?;
            }
            self.add_segment(next);
        }
    }

    async fn replay_last_segment(&mut self) -> io::Result<bool> {
        let last = self.segments.len() - 1;
        let file = self.open.get(&self.folder, self.segments[last].name()).await?;
        let size = file.size().await?;
        if size > self.segments[last].end.position {
            file.distrust_cache(self.segments[last].end.position)?;
        }
        let mut walk = Walk::new(file, self.segments[last].end, size, LONG_READS);
        while walk.at.position < size {
            let Some(header) = walk.header().await? else { return Ok(false) };
            if !walk.has_valid_crc(&header).await? {
                return Ok(false);
            }
            if header.leader_epoch < self.last_epoch().unwrap_or_default() {
                // No CRC covers an epoch, so the damaged one may be the one before, which must not win
                // an election.
                if let Some(previous) = self.recent.back().map(|mark| mark.offset)
                    && self.epoch_at(previous + -1) < self.last_epoch()
                {
                    self.shorten(previous).await?;
                }
                return Ok(false);
            }
            self.take_in(&header, walk.marker(&header).await?, UNKNOWN_TIME);
            walk.pass(&header);
            if self.segments[last].index.is_due() && !self.dir().is_full() {
                self.store_index(last).await.or_else(|error| self.tolerate_full_disk(error))?;
            }
        }
        Ok(true)
    }

    /// Keeps the bytes that are about to be cut, in files that the log ignores.
    async fn set_aside_excess(&mut self, names: &[Name]) -> io::Result<()> {
        let disk = self.folder.disk();
        for &name in names {
            let path = self.folder.file(name, Kind::Batches);
            let kept = self.segments.iter().find(|segment| segment.name() == name).map(Segment::size);
            let file = disk.open(&path).await?;
            let (from, size) = (kept.unwrap_or(0), file.size().await?);
            if size <= from {
                continue;
            }
            let aside = path.with_added_extension(format!("from-{from}.cut"));
            tracing::warn!("keeping bytes that do not continue the log in {}", aside.display());
            if kept.is_none() {
                disk.rename(&path, &aside).await?;
                continue;
            }
            let copy = disk.create(&aside).await?;
            for position in (from..size).step_by(LONG_READS) {
                let bytes = file.read_at(position, LONG_READS).await?;
                copy.write_at(position - from, &[IoSlice::new(&bytes)]).await?;
            }
            self.folder.sync(&*copy).await?;
        }
        disk.sync_dir(&self.folder.path).await
    }

    fn tolerate_full_disk(&self, error: io::Error) -> io::Result<()> {
        self.dir().fail(&error);
        if is_out_of_space(&error) { Ok(()) } else { Err(error) }
    }
}
