//! Opens a log that is on disk, however its process ended.

use std::io::{self, IoSlice};
use std::sync::Arc;

use wire::Offset;
use wire::peer::Compaction;

use super::checkpoint::{self, Checkpoint};
use super::{Log, LogConfig, PendingTruncation};
use crate::directory::envelope::Unreadable;
use crate::directory::folder::Listing;
use crate::directory::log_dir::is_out_of_space;
use crate::directory::sectors::{read_sound_file, read_sound_part};
use crate::directory::{Folder, Kind, Name};
use crate::producers::UNKNOWN_TIME;
use crate::segment::{Gap, LONG_READS, Walk};

impl Log {
    pub(super) async fn recover(folder: Arc<Folder>, config: LogConfig) -> io::Result<Self> {
        let files = folder.list().await?;
        let mut names = files.of(Kind::Batches);
        let path = folder.path.join(checkpoint::FILE);
        let stored =
            read_sound_file(folder.disk(), &path).await?.map(|bytes| checkpoint::ENVELOPE.open(&bytes));
        let mut log = Self::empty(folder, config);
        // Whether what recovery drops might have been synced, and so must be kept for a person.
        let mut is_in_doubt = false;
        match stored {
            Some(Ok(checkpoint)) => {
                log.restore(checkpoint, &files).await?;
                log.remove_retired(&files, &mut names).await?;
            }
            // Only a checkpoint moves the start, so either the checkpoint or the first segment is missing.
            None => is_in_doubt = names.first().is_some_and(|name| name.base != log.start),
            Some(Err(Unreadable::Corrupt)) => {
                tracing::error!("{} is damaged; reading the whole log instead", path.display());
                let start = names.first().map(|name| name.base).unwrap_or_default();
                log.restore(Checkpoint { start, ..Checkpoint::default() }, &files).await?;
                log.lost_synced_data = true;
            }
            Some(Err(Unreadable::Newer(version))) => {
                let path = path.display();
                let message = format!("{path} has version {version}; run the newer Highwater that wrote it");
                return Err(io::Error::new(io::ErrorKind::Unsupported, message));
            }
        }

        for name in files.of(Kind::Draft) {
            log.folder.discard(name).await?;
        }
        for kind in [Kind::IndexDraft, Kind::SummaryDraft] {
            for name in files.of(kind) {
                log.folder.remove(name, kind).await?;
            }
        }
        let was_truncating = log.pending_truncation == PendingTruncation::Requested;
        let is_shortened = log.check_synced_sizes(&names).await?;
        let is_clean = !was_truncating && !is_shortened && log.replay_tail(&names).await?;
        if log.lost_synced_data {
            let rewritten =
                log.segments.iter().rfind(|segment| segment.generation > 0).map(|segment| segment.end.offset);
            log.view.compaction.rewritten = log.compaction.rewritten.max(rewritten.unwrap_or_default());
        }
        if !is_clean && (is_in_doubt || log.lost_synced_data) {
            log.keep_discarded_bytes(&names).await?;
        } else if !is_clean && !was_truncating {
            // A flush need not write a checkpoint, so even these may have been synced.
            log.keep_discarded_bytes(&names).await.or_else(|error| log.tolerate_full_disk(error))?;
        }
        if !is_clean || log.lost_synced_data {
            log.begin_truncation();
            // A full disk must not keep the log from being read.
            log.finish_pending_truncation().await.or_else(|error| log.tolerate_full_disk(error))?;
        }
        // Without a checkpoint, a summary may outlast its segment. A later segment of that name must not inherit it.
        for name in files.of(Kind::Summary).into_iter().filter(|&name| !log.has_segment(name)) {
            log.folder.remove(name, Kind::Summary).await?;
        }
        log.record_findings();
        log.producers.swept_ms = 0;
        log.view.recent = None;
        log.open.close_synced(|_| true);
        for segment in log.view.segments.iter().filter(|segment| segment.end.offset > log.view.synced_end()) {
            log.open.hold_until_synced(&log.view.folder, segment.name()).await?;
        }
        Ok(log)
    }

    async fn restore(&mut self, checkpoint: Checkpoint, files: &Listing) -> io::Result<()> {
        self.view.start = checkpoint.start;
        self.view.next_start = checkpoint.start;
        self.view.epochs = Arc::new(checkpoint.epochs);
        self.view.compaction = checkpoint.compaction;
        self.view.stored_cleaner_checkpoint = checkpoint.compaction.cleaner_checkpoint;
        self.producers = checkpoint.producers;
        if checkpoint.is_truncating {
            self.pending_truncation = PendingTruncation::Requested;
        }
        let loaded = self.load_segments(checkpoint.segments, checkpoint.first_base, files).await?;
        self.view.size = loaded.iter().map(|segment| segment.size()).sum();
        self.view.segments.edit(|segments| *segments = loaded);
        self.folder.raise_synced_end(self.truncations, self.whole_log());
        self.durable.high_watermark = checkpoint.high_watermark.max(checkpoint.start);
        Ok(())
    }

    fn has_segment(&self, name: Name) -> bool {
        self.segments.place_named(name).is_some()
    }

    /// Removes the files that retention and compaction left behind, and takes them out of `names`.
    async fn remove_retired(&self, files: &Listing, names: &mut Vec<Name>) -> io::Result<()> {
        let active = self.segments.active().map(|segment| segment.base);
        let is_retired =
            |name: &Name| !self.has_segment(*name) && (name.generation > 0 || Some(name.base) <= active);
        // A power cut can keep one of a segment's files and lose another, so each kind is listed.
        let retired_of = |kind| files.of(kind).into_iter().filter(is_retired).map(move |name| (name, kind));
        let retired =
            Vec::from_iter([Kind::Summary, Kind::Batches, Kind::Index].into_iter().flat_map(retired_of));
        // The leader acts on the start and on the cleaner checkpoint that a replica says its disk holds.
        let makes_promises = self.start > Offset(0) || self.compaction != Compaction::default();
        if makes_promises || !retired.is_empty() {
            // A killed process may have left a checkpoint that a power cut could still take back.
            self.folder.disk().sync_dir(&self.folder.path).await?;
        }
        for (name, kind) in retired {
            self.folder.remove(name, kind).await?;
        }
        names.retain(|name| !is_retired(name));
        Ok(())
    }

    /// Looks for files that are shorter than the checkpoint says. What is missing in the middle
    /// becomes damage. What is missing at the end shortens the log, and then this returns true.
    async fn check_synced_sizes(&mut self, names: &[Name]) -> io::Result<bool> {
        let mut missing_from = None;
        for place in 0..self.segments.len() {
            let name = self.segments[place].name();
            let end = self.segments[place].end;
            if names.binary_search(&name).is_err() {
                self.folder.disk().create(&self.folder.file(name, Kind::Batches)).await?;
                self.durable.note_new_file();
            }
            let reader = self.reader(place).await?;
            let size = reader.file.size().await?;
            if size > 0 {
                missing_from = None;
            }
            if size < end.position {
                let from = reader.search_index(|entry| entry.at.position <= size).await?.floor.at;
                let mut walk = reader.walk(from, LONG_READS);
                while let Some(header) = reader.sound_batch(&mut walk).await? {
                    walk.pass(&header);
                }
                self.add_gap(place, Gap { start: walk.at, end });
                self.lost_synced_data = true;
                missing_from = missing_from.or(Some(walk.at.offset));
            }
        }
        if let Some(offset) = missing_from {
            self.truncate_in_memory(offset).await?;
        }
        Ok(missing_from.is_some())
    }

    /// Takes in the batches above the checkpoint, and says whether that is all the files hold.
    async fn replay_tail(&mut self, names: &[Name]) -> io::Result<bool> {
        loop {
            if self.segments.active().is_some() && !self.replay_active_segment().await? {
                return Ok(false);
            }
            let end = self.end();
            let newest = names[..names.partition_point(|name| name.base <= end)].last();
            let Some(&next) = newest.filter(|name| name.base == end && !self.has_segment(**name)) else {
                return Ok(names.iter().all(|&name| self.has_segment(name)));
            };
            self.store_index().await.or_else(|error| self.tolerate_full_disk(error))?;
            self.add_segment(next);
        }
    }

    async fn replay_active_segment(&mut self) -> io::Result<bool> {
        let last = self.segments.len() - 1;
        let file = self.open.get(&self.view.folder, self.view.segments[last].name()).await?;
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
                // No CRC covers an epoch, so the damaged epoch may be that of the batch before. A log must
                // not win an election with it.
                if let Some(previous) =
                    self.recent.as_ref().and_then(|it| it.seek(|_| true)).map(|(at, _)| at.offset)
                    && self.epoch_at(previous + -1) < self.last_epoch()
                {
                    self.truncate_in_memory(previous).await?;
                }
                return Ok(false);
            }
            self.take_in(&header, walk.marker(&header).await?, UNKNOWN_TIME);
            walk.pass(&header);
            if self.segments[last].index.is_due() && !self.dir().is_full() {
                self.store_index().await.or_else(|error| self.tolerate_full_disk(error))?;
            }
        }
        Ok(true)
    }

    /// Keeps the bytes that are about to be truncated, in files that the log ignores.
    async fn keep_discarded_bytes(&mut self, names: &[Name]) -> io::Result<()> {
        let disk = self.folder.disk();
        for &name in names {
            let path = self.folder.file(name, Kind::Batches);
            let kept =
                self.segments.iter().find(|segment| segment.name() == name).map(|segment| segment.size());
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
                let bytes = read_sound_part(&*file, position, LONG_READS).await?;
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
