//! One stream's numbered manifests: they say which files count, and shut out a stale writer.
//!
//! Files are staged and synced, then named in the next manifest, then moved into place. The
//! manifest is the commit: it appears whole, and only if no other has its number.

use std::io::{self, ErrorKind};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

#[cfg(test)]
pub(super) use super::crashes::step;
use super::store::{Staged, Store, unless_missing};
use crate::record::Offset;

const VERSION: u32 = 1;
const MANIFEST: &str = ".manifest-";
const STAGED: &str = ".staged-";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Entry {
    /// Its name in the state folder.
    pub staged: String,
    /// Where it belongs, from the root.
    pub path: PathBuf,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Manifest {
    version: u32,
    /// For whoever reads the folder: group, topic and partition.
    stream: String,
    /// All below it is in this manifest's files or earlier ones, or in dead letters.
    next_offset: Option<Offset>,
    pub files: Vec<Entry>,
}

impl Manifest {
    /// A damaged one must not have files moved from or to anywhere else.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let is_inward =
            |part: Component<'_>| matches!(part, Component::Normal(_) | Component::CurDir);
        let is_sound = |Entry { staged, path }: &Entry| {
            staged.starts_with(STAGED) && !staged.contains('/') && path.components().all(is_inward)
        };
        let manifest: Self = serde_json::from_slice(bytes).ok()?;
        (manifest.version == VERSION && manifest.files.iter().all(is_sound)).then_some(manifest)
    }
}

/// A point at which tests stop the writer.
#[cfg(not(test))]
pub(super) fn step() {}

#[derive(Debug, thiserror::Error)]
pub(super) enum CommitError {
    #[error("another copy has opened the stream")]
    Fenced,
    #[error(transparent)]
    Io(#[from] io::Error),
}

pub(super) struct Manifests {
    store: Arc<dyn Store>,
    root: PathBuf,
    folder: PathBuf,
    stream: String,
    /// The number of this writer's fence, which marks its staged files.
    epoch: u64,
    latest: u64,
}

impl Manifests {
    /// Finishes an interrupted publish, fences earlier writers, and removes what they left.
    /// Returns the next offset that the files need.
    pub fn open(
        store: Arc<dyn Store>,
        root: &Path,
        folder: PathBuf,
        stream: String,
    ) -> Result<(Self, Option<Offset>), CommitError> {
        store.prepare(&folder)?;
        let mut this = Self { store, root: root.to_owned(), folder, stream, epoch: 0, latest: 0 };
        let mut last = Manifest::default();
        if let Some(number) = this.highest()? {
            step();
            last = this.read(number)?;
            this.latest = number;
        }
        this.epoch = this.latest + 1;
        step();
        this.publish(&last.files)?;
        this.commit(last.next_offset, Vec::new())?;
        for name in this.store.list(&this.folder)? {
            let is_old = |prefix| number_in(&name, prefix).is_some_and(|it| it < this.epoch);
            if is_old(STAGED) {
                step();
                unless_missing(this.store.discard(&this.folder.join(&name)))?;
            } else if is_old(MANIFEST) {
                step();
                unless_missing(this.store.remove(&this.folder.join(&name)))?;
            }
        }
        Ok((this, last.next_offset))
    }

    fn new_staged_path(&self) -> PathBuf {
        self.folder.join(format!("{STAGED}{}-{:016x}", self.epoch, fastrand::u64(..)))
    }

    pub fn stage(&self) -> io::Result<Staged> {
        self.store.stage(self.new_staged_path())
    }

    /// Makes the files count, and moves each to its path from the root.
    pub fn commit(
        &mut self,
        next_offset: Option<Offset>,
        mut files: Vec<(Staged, PathBuf)>,
    ) -> Result<(), CommitError> {
        let entries = files.iter().map(|(it, path)| Entry {
            staged: it.path.file_name().unwrap_or_default().to_string_lossy().into_owned(),
            path: path.clone(),
        });
        let manifest = Manifest {
            version: VERSION,
            stream: self.stream.clone(),
            next_offset,
            files: entries.collect(),
        };
        files
            .iter()
            .try_for_each(|(staged, path)| self.store.keep(staged, &self.root.join(path)))?;
        step();
        let mut last_chance = || {
            if !files.is_empty() {
                self.store.sync_folder(&self.folder)?;
            }
            // Even a creation that reports failure may have taken effect.
            files.iter_mut().for_each(|(staged, _)| staged.is_own = false);
            step();
            Ok(())
        };
        let (number, bytes) =
            (self.latest + 1, serde_json::to_vec(&manifest).map_err(io::Error::from)?);
        match self.store.create(
            &self.path_of(number),
            &bytes,
            self.new_staged_path(),
            &mut last_chance,
        ) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                return Err(CommitError::Fenced);
            }
            created => created?,
        }
        step();
        // Old manifests are deleted, so a free number does not prove that it is the next.
        if self.highest()? != Some(number) {
            return Err(CommitError::Fenced);
        }
        step();
        self.store.sync_folder(&self.folder)?;
        self.publish(&manifest.files)?;
        let previous = std::mem::replace(&mut self.latest, number);
        unless_missing(self.store.remove(&self.path_of(previous)))?;
        step();
        Ok(())
    }

    /// A staged file that is gone has been published before.
    fn publish(&self, files: &[Entry]) -> io::Result<()> {
        for Entry { staged, path } in files {
            let (from, to) = (self.folder.join(staged), self.root.join(path));
            let folder = to.parent().unwrap_or(&self.root);
            if self.store.exists(&from)?
                && let Err(error) = self.store.publish(&from, &to)
                && self.store.exists(&from)?
            {
                return Err(error);
            }
            step();
            unless_missing(self.store.sync_folder(folder))?;
        }
        Ok(())
    }

    fn path_of(&self, number: u64) -> PathBuf {
        self.folder.join(format!("{MANIFEST}{number}"))
    }

    fn read(&self, number: u64) -> Result<Manifest, CommitError> {
        let path = self.path_of(number);
        let bytes = match self.store.read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Err(CommitError::Fenced),
            bytes => bytes?,
        };
        let why = || format!("{} is damaged, or was written by a later release", path.display());
        Ok(Manifest::parse(&bytes).ok_or_else(|| io::Error::new(ErrorKind::InvalidData, why()))?)
    }

    fn highest(&self) -> io::Result<Option<u64>> {
        Ok(self.store.list(&self.folder)?.iter().filter_map(|it| number_in(it, MANIFEST)).max())
    }
}

fn number_in(name: &str, prefix: &str) -> Option<u64> {
    name.strip_prefix(prefix)?.split('-').next()?.parse().ok()
}
