//! One stream's numbered manifests: they say which files count, and shut out a stale writer.
//!
//! Files are staged and synced, then named in the next manifest, then moved into place. The
//! manifest is the commit: it appears whole, and only if no other has its number.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};

#[cfg(test)]
use super::crashes::step;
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
fn step() {}

#[derive(Debug, thiserror::Error)]
pub(super) enum CommitError {
    #[error("another copy has opened the stream")]
    Fenced,
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// A file in the state folder that is deleted when dropped, unless a manifest may name it.
pub(super) struct Staged {
    pub file: File,
    pub name: String,
    path: Option<PathBuf>,
}

impl Drop for Staged {
    fn drop(&mut self) {
        // Whatever stays is removed when the stream is next opened.
        self.path.take().map(fs::remove_file);
    }
}

pub(super) struct Manifests {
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
        root: &Path,
        folder: PathBuf,
        stream: String,
    ) -> Result<(Self, Option<Offset>), CommitError> {
        create_folder(&folder)?;
        let mut this = Self { root: root.to_owned(), folder, stream, epoch: 0, latest: 0 };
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
        for (name, number) in [this.numbered(MANIFEST)?, this.numbered(STAGED)?].concat() {
            if number < this.epoch {
                step();
                unless_missing(fs::remove_file(this.folder.join(name)))?;
            }
        }
        Ok((this, last.next_offset))
    }

    pub fn stage(&self) -> io::Result<Staged> {
        let name = format!("{STAGED}{}-{:016x}", self.epoch, fastrand::u64(..));
        let path = self.folder.join(&name);
        Ok(Staged { file: File::create_new(&path)?, name, path: Some(path) })
    }

    /// Makes the files count, and moves each to its path from the root.
    pub fn commit(
        &mut self,
        next_offset: Option<Offset>,
        files: Vec<(Staged, PathBuf)>,
    ) -> Result<(), CommitError> {
        let entries =
            files.iter().map(|(it, path)| Entry { staged: it.name.clone(), path: path.clone() });
        let manifest = Manifest {
            version: VERSION,
            stream: self.stream.clone(),
            next_offset,
            files: entries.collect(),
        };
        files.iter().try_for_each(|(staged, _)| staged.file.sync_data())?;
        step();
        let mut draft = self.stage()?;
        step();
        draft.file.write_all(&serde_json::to_vec(&manifest).map_err(io::Error::from)?)?;
        draft.file.sync_data()?;
        if !files.is_empty() {
            sync_folder(&self.folder)?;
        }

        // Even a link that reports failure may exist, on a network file system.
        files.into_iter().for_each(|(mut staged, _)| staged.path = None);
        let number = self.latest + 1;
        step();
        match fs::hard_link(self.folder.join(&draft.name), self.path_of(number)) {
            Err(error)
                if matches!(error.kind(), ErrorKind::AlreadyExists | ErrorKind::NotFound) =>
            {
                return Err(CommitError::Fenced);
            }
            linked => linked?,
        }
        step();
        // Old manifests are deleted, so a free number does not prove that it is the next.
        if self.highest()? != Some(number) {
            return Err(CommitError::Fenced);
        }
        step();
        sync_folder(&self.folder)?;
        self.publish(&manifest.files)?;
        let previous = std::mem::replace(&mut self.latest, number);
        unless_missing(fs::remove_file(self.path_of(previous)))?;
        step();
        Ok(())
    }

    /// A staged file that is gone has been published before.
    fn publish(&self, files: &[Entry]) -> io::Result<()> {
        for Entry { staged, path } in files {
            let (from, to) = (self.folder.join(staged), self.root.join(path));
            let folder = to.parent().unwrap_or(&self.root);
            if fs::exists(&from)? {
                create_folder(folder)?;
                step();
                if let Err(error) = fs::rename(&from, &to)
                    && fs::exists(&from)?
                {
                    return Err(error);
                }
            }
            step();
            unless_missing(sync_folder(folder))?;
        }
        Ok(())
    }

    fn path_of(&self, number: u64) -> PathBuf {
        self.folder.join(format!("{MANIFEST}{number}"))
    }

    fn read(&self, number: u64) -> Result<Manifest, CommitError> {
        let path = self.path_of(number);
        let bytes = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Err(CommitError::Fenced),
            bytes => bytes?,
        };
        let why = || format!("{} is damaged, or was written by a later release", path.display());
        Ok(Manifest::parse(&bytes).ok_or_else(|| io::Error::new(ErrorKind::InvalidData, why()))?)
    }

    fn highest(&self) -> io::Result<Option<u64>> {
        Ok(self.numbered(MANIFEST)?.into_iter().map(|(_, number)| number).max())
    }

    fn numbered(&self, prefix: &str) -> io::Result<Vec<(String, u64)>> {
        let mut found = Vec::new();
        for entry in fs::read_dir(&self.folder)? {
            let name = entry?.file_name().to_string_lossy().into_owned();
            let number =
                name.strip_prefix(prefix).and_then(|rest| rest.split('-').next()?.parse().ok());
            found.extend(number.map(|number| (name, number)));
        }
        Ok(found)
    }
}

fn unless_missing(result: io::Result<()>) -> io::Result<()> {
    result.or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

fn sync_folder(folder: &Path) -> io::Result<()> {
    File::open(folder)?.sync_all()
}

/// Creates a folder and its parents so that they outlast a power cut.
fn create_folder(folder: &Path) -> io::Result<()> {
    let folder = std::path::absolute(folder)?;
    let missing = folder.ancestors().take_while(|it| !it.exists()).count();
    fs::create_dir_all(&folder)?;
    folder.ancestors().skip(1).take(missing).try_for_each(sync_folder)
}
