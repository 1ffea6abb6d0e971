//! The blocking calls that keep objects as files. Several brokers can share the folder.

#![expect(
    clippy::disallowed_methods,
    clippy::disallowed_types,
    reason = "the simulator replaces the whole bucket, through Host::bucket"
)]

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use wire::platform::LISTED_AT_ONCE;

use super::limits;

/// No object's name has a `~`, so a draft is never listed. All drafts are in the root, where a sweep finds them.
const DRAFT: &str = "~draft-";
const DRAFT_LIFE_SECONDS: i64 = 3600;
const RENAME_ATTEMPTS: usize = 16;

pub struct Files {
    pub root: PathBuf,
}

impl Files {
    pub fn check_root(&self) -> io::Result<()> {
        let why = match fs::metadata(&self.root) {
            Ok(found) if found.is_dir() => return Ok(()),
            Ok(_) => "it is not a folder".into(),
            Err(error) => error.to_string(),
        };
        Err(io::Error::other(format!(
            "{} cannot be the bucket: {why}; create or mount it",
            self.root.display()
        )))
    }

    pub fn put(&self, name: &str, parts: &[Bytes], unique: u128) -> io::Result<()> {
        let draft = self.root.join(format!("{DRAFT}{unique:032x}"));
        let mut file = File::create_new(&draft)?;
        let written = parts.iter().try_for_each(|part| file.write_all(part)).and_then(|()| file.sync_all());
        drop(file);
        if let Err(error) = written.and_then(|()| self.move_into_place(&draft, name)) {
            _ = fs::remove_file(&draft);
            return Err(error);
        }
        // All of them, because another writer may have made a folder and not synced it yet.
        self.folders_above(name).chain([self.root.clone()]).try_for_each(|it| sync_folder(&it))
    }

    fn move_into_place(&self, draft: &Path, name: &str) -> io::Result<()> {
        let create = |folder| match fs::create_dir(folder) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
            other => other,
        };
        let attempt = || {
            // One at a time, because `create_dir_all` would make a missing root too.
            self.folders_above(name).try_for_each(create)?;
            fs::rename(draft, self.root.join(name))
        };
        // A deletion can take an empty folder away between the two steps.
        for _ in 1..RENAME_ATTEMPTS {
            match attempt() {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                outcome => return outcome,
            }
        }
        attempt()
    }

    /// Removes what crashed writers left. What it cannot remove waits for the next sweep.
    pub fn remove_old_drafts(&self, now_ms: i64) {
        for entry in fs::read_dir(&self.root).into_iter().flatten().map_while(Result::ok) {
            if entry.file_name().to_string_lossy().starts_with(DRAFT)
                && entry.metadata().is_ok_and(|it| it.mtime() < now_ms / 1000 - DRAFT_LIFE_SECONDS)
            {
                _ = fs::remove_file(entry.path());
            }
        }
    }

    pub fn get(&self, name: &str, range: Option<Range<u64>>) -> io::Result<Option<Bytes>> {
        let path = self.root.join(name);
        // Look first, because opening a pipe would wait for ever.
        if !if_there(fs::metadata(&path))?.is_some_and(|it| it.is_file()) {
            return Ok(None);
        }
        let Some(mut file) = if_there(File::open(path))? else { return Ok(None) };
        let range = range.unwrap_or(0..file.metadata()?.len());
        let length = limits::length(&range)?;
        let mut bytes = Vec::with_capacity(length);
        file.seek(SeekFrom::Start(range.start))?;
        if file.take(length as u64).read_to_end(&mut bytes)? < length {
            return Err(limits::too_short(name, &range));
        }
        Ok(Some(bytes.into()))
    }

    /// Enters only the subfolders that can hold the next names. `folder` is empty or ends with a slash.
    pub fn list(&self, folder: &str, after: &str, names: &mut Vec<String>) -> io::Result<()> {
        let mut passed = String::new();
        loop {
            let entries = self.first_entries(folder, |entry| {
                *entry > *passed && (entry > after || (entry.ends_with('/') && after.starts_with(entry)))
            })?;
            let is_all = entries.len() < LISTED_AT_ONCE;
            for entry in entries {
                if entry.ends_with('/') {
                    self.list(&entry, after, names)?;
                } else {
                    names.push(entry.clone());
                }
                if names.len() == LISTED_AT_ONCE {
                    return Ok(());
                }
                passed = entry;
            }
            if is_all {
                return Ok(());
            }
        }
    }

    /// A subfolder's name ends with a slash, so that it sorts as the names in it do.
    fn first_entries(&self, folder: &str, is_wanted: impl Fn(&str) -> bool) -> io::Result<BTreeSet<String>> {
        let mut first = BTreeSet::new();
        for entry in if_there(fs::read_dir(self.root.join(folder)))?.into_iter().flatten() {
            let Some(entry) = if_there(entry)? else { break };
            let Some(name) = entry.file_name().into_string().ok().filter(|it| limits::is_name(it)) else {
                continue;
            };
            let name = match if_there(entry.file_type())? {
                Some(kind) if kind.is_dir() => format!("{folder}{name}/"),
                Some(kind) if kind.is_file() => format!("{folder}{name}"),
                _ => continue,
            };
            if is_wanted(&name) && first.insert(name) && first.len() > LISTED_AT_ONCE {
                first.pop_last();
            }
        }
        Ok(first)
    }

    pub fn delete(&self, name: &str) -> io::Result<()> {
        let path = self.root.join(name);
        if if_there(fs::symlink_metadata(&path))?.is_some_and(|it| !it.is_dir()) {
            if_there(fs::remove_file(path))?;
        }
        // Only an empty folder can be removed. A sync of the first that stays makes it all durable.
        for folder in self.folders_above(name).rev() {
            if if_there(fs::remove_dir(&folder)).is_err() && if_there(sync_folder(&folder))?.is_some() {
                return Ok(());
            }
        }
        sync_folder(&self.root)
    }

    /// From the top down, without the root.
    fn folders_above(&self, name: &str) -> impl DoubleEndedIterator<Item = PathBuf> {
        name.match_indices('/').map(|(end, _)| self.root.join(&name[..end]))
    }
}

fn sync_folder(folder: &Path) -> io::Result<()> {
    File::open(folder)?.sync_all()
}

fn if_there<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
        other => other.map(Some),
    }
}
