//! Records or calls that failed together, and must each be tried alone to see which is at fault.

use foldhash::HashSet;
use parking_lot::Mutex;

/// Those of partitions that have moved to another copy are never cleared one by one.
const MOST: usize = 100_000;

#[derive(Default)]
pub(crate) struct Suspects(Mutex<HashSet<String>>);

impl Suspects {
    pub fn add(&self, id: String) {
        let mut ids = self.0.lock();
        if ids.len() >= MOST {
            ids.clear();
        }
        ids.insert(id);
    }

    pub fn clear(&self, id: &str) {
        self.0.lock().remove(id);
    }

    /// The ids are not even made unless there is a suspect.
    pub fn include_any(&self, mut ids: impl Iterator<Item = impl AsRef<str>>) -> bool {
        let suspects = self.0.lock();
        !suspects.is_empty() && ids.any(|id| suspects.contains(id.as_ref()))
    }
}
