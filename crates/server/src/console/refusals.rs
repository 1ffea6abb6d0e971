//! Names that a user was denied. Asking again before the ACLs change would only fill the audit log.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;

const MAX_NAMES: usize = 1000;

#[derive(Clone, Default)]
pub struct Refusals(Arc<Mutex<BTreeSet<String>>>);

impl Refusals {
    pub fn contains(&self, name: &str) -> bool {
        self.0.lock().contains(name)
    }

    pub fn add(&self, name: &str) {
        let mut names = self.0.lock();
        if names.len() < MAX_NAMES {
            names.insert(name.into());
        }
    }
}
