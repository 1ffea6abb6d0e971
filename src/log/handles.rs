//! Which segment files stay open. A node may have more logs than it may open files.

use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::folder::{Folder, Kind, Name};
use crate::platform::File;

/// The segment being written, the one before it, and one for a reader that is far behind.
const MAX_OPEN_SEGMENTS: usize = 3;

struct Handle {
    /// `None` once another log has needed its place.
    file: Option<Arc<dyn File>>,
    /// Since the last look for one to close.
    was_used: bool,
}

/// The open segments of all logs, in the order in which they are considered for closing.
pub struct Handles {
    limit: usize,
    queue: Mutex<VecDeque<Weak<Mutex<Handle>>>>,
}

impl Handles {
    /// Connections may take seven eighths of the process's files, and some are opened only for a moment.
    pub fn new(open_file_limit: Option<usize>) -> Arc<Self> {
        Arc::new(Self { limit: (open_file_limit.unwrap_or(usize::MAX) / 10).max(1), queue: Mutex::default() })
    }

    fn admit(&self, file: Arc<dyn File>) -> Arc<Mutex<Handle>> {
        let handle = Arc::new(Mutex::new(Handle { file: Some(file), was_used: false }));
        let mut queue = self.queue.lock();
        if queue.len() == queue.capacity() {
            queue.retain(|it| it.strong_count() > 0);
            let live = queue.len();
            queue.reserve(live);
        }
        while queue.len() >= self.limit {
            let Some(oldest) = queue.pop_front().and_then(|it| it.upgrade()) else { continue };
            let Handle { file, was_used } = &mut *oldest.lock();
            if std::mem::take(was_used) { queue.push_back(Arc::downgrade(&oldest)) } else { *file = None }
        }
        queue.push_back(Arc::downgrade(&handle));
        handle
    }
}

/// The few segment files that one log keeps open, the most recently used last.
#[derive(Default)]
pub struct OpenSegments(Vec<(Name, Arc<Mutex<Handle>>)>);

impl OpenSegments {
    pub async fn get(&mut self, folder: &Folder, name: Name) -> io::Result<Arc<dyn File>> {
        if let Some(place) = self.0.iter().position(|&(open, _)| open == name) {
            self.0[place..].rotate_left(1);
            let handle = &mut *self.0.last().expect("it was found").1.lock();
            handle.was_used = true;
            if let Some(file) = &handle.file {
                return Ok(file.clone());
            }
        }
        folder.check_open()?;
        let file = folder.disk().open(&folder.file(name, Kind::Batches)).await?;
        self.insert(folder, name, file.clone());
        Ok(file)
    }

    pub fn peek(&self, name: Name) -> Option<Arc<dyn File>> {
        self.0.iter().find(|&&(open, _)| open == name)?.1.lock().file.clone()
    }

    pub fn insert(&mut self, folder: &Folder, name: Name, file: Arc<dyn File>) {
        self.retain(|open| open != name);
        self.0.push((name, folder.dir.handles.admit(file)));
        if self.0.len() > MAX_OPEN_SEGMENTS {
            // The newest segment stays, so that reading old ones never costs the writer its file.
            let is_newest = self.0.iter().all(|&(open, _)| open <= self.0[0].0);
            self.0.remove(usize::from(is_newest));
        }
    }

    pub fn retain(&mut self, keep: impl Fn(Name) -> bool) {
        self.0.retain(|&(name, _)| keep(name));
    }
}
