//! Where an archive's files are kept. All calls block.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use rustix::fs::Access;

use super::manifests::step;

/// A local file that is being written. It is deleted when dropped, unless a manifest may name it.
pub(in crate::handler) struct Staged {
    pub file: File,
    /// Its place in the store.
    pub path: PathBuf,
    /// Whether it lies at that path on this machine, and is still this writer's to delete.
    pub is_own: bool,
    /// Whether it is soon uploaded and dropped, and so is best left in the page cache.
    pub is_remote: bool,
}

impl Staged {
    /// Has the disk work meanwhile, so that little is left for the sync. What it has taken leaves
    /// the page cache.
    pub fn start_writing_back(&self) {
        #[cfg(target_os = "linux")]
        if !self.is_remote {
            _ = rustix::fs::fadvise(&self.file, 0, None, rustix::fs::Advice::DontNeed);
        }
    }
}

impl Drop for Staged {
    fn drop(&mut self) {
        // Whatever stays is removed when the stream is next opened.
        if self.is_own {
            _ = fs::remove_file(&self.path);
        }
    }
}

pub(in crate::handler) trait Store: Send + Sync + 'static {
    fn is_remote(&self) -> bool {
        false
    }

    /// For messages.
    fn describe(&self, root: &Path) -> String;

    /// Finds out, leaving nothing behind, whether files could be written under `root`.
    fn check(&self, root: &Path) -> io::Result<()>;

    /// Readies the folder of a stream's manifests.
    fn prepare(&self, folder: &Path) -> io::Result<()>;

    fn list(&self, folder: &Path) -> io::Result<Vec<String>>;

    fn read(&self, path: &Path) -> io::Result<Vec<u8>>;

    fn exists(&self, path: &Path) -> io::Result<bool>;

    fn stage(&self, path: PathBuf) -> io::Result<Staged>;

    /// Makes its contents durable, unseen, and has its path exist.
    fn keep(&self, staged: &Staged, destination: &Path) -> io::Result<()>;

    /// Has a file appear whole, and only if there is none. It may use the path `draft`, and calls
    /// `last_chance` before the file can exist.
    fn create(
        &self,
        path: &Path,
        bytes: &[u8],
        draft: PathBuf,
        last_chance: &mut dyn FnMut() -> io::Result<()>,
    ) -> io::Result<()>;

    /// Has a kept file appear at its destination, and its own path cease to exist.
    fn publish(&self, from: &Path, to: &Path) -> io::Result<()>;

    fn remove(&self, path: &Path) -> io::Result<()>;

    /// Removes a staged file that no manifest names.
    fn discard(&self, path: &Path) -> io::Result<()> {
        self.remove(path)
    }

    /// Makes the names in it durable.
    fn sync_folder(&self, folder: &Path) -> io::Result<()>;
}

pub(super) fn unless_missing(result: io::Result<()>) -> io::Result<()> {
    result
        .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

/// A file system with hard links.
pub(in crate::handler) struct Disk;

impl Store for Disk {
    fn describe(&self, root: &Path) -> String {
        root.display().to_string()
    }

    fn check(&self, root: &Path) -> io::Result<()> {
        let root = std::path::absolute(root)?;
        let nearest = root.ancestors().find(|folder| folder.exists()).unwrap_or(&root);
        // With the dot, a plain file fails as "not a directory".
        Ok(rustix::fs::access(nearest.join("."), Access::WRITE_OK | Access::EXEC_OK)?)
    }

    /// Creates a folder and its parents so that they outlast a power cut.
    fn prepare(&self, folder: &Path) -> io::Result<()> {
        let folder = std::path::absolute(folder)?;
        let missing = folder.ancestors().take_while(|it| !it.exists()).count();
        fs::create_dir_all(&folder)?;
        folder.ancestors().skip(1).take(missing).try_for_each(|parent| self.sync_folder(parent))
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<String>> {
        fs::read_dir(folder)?
            .map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()))
            .collect()
    }

    fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        fs::read(path)
    }

    fn exists(&self, path: &Path) -> io::Result<bool> {
        fs::exists(path)
    }

    fn stage(&self, path: PathBuf) -> io::Result<Staged> {
        Ok(Staged { file: File::create_new(&path)?, path, is_own: true, is_remote: false })
    }

    fn keep(&self, staged: &Staged, _: &Path) -> io::Result<()> {
        staged.file.sync_data()
    }

    fn create(
        &self,
        path: &Path,
        bytes: &[u8],
        draft: PathBuf,
        last_chance: &mut dyn FnMut() -> io::Result<()>,
    ) -> io::Result<()> {
        let mut draft = self.stage(draft)?;
        step();
        draft.file.write_all(bytes)?;
        self.keep(&draft, path)?;
        last_chance()?;
        // A rival that has removed the draft has also taken this name, or a later one.
        fs::hard_link(&draft.path, path).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => io::ErrorKind::AlreadyExists.into(),
            _ => error,
        })
    }

    fn publish(&self, from: &Path, to: &Path) -> io::Result<()> {
        to.parent().map_or(Ok(()), |folder| self.prepare(folder))?;
        step();
        fs::rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }

    fn sync_folder(&self, folder: &Path) -> io::Result<()> {
        File::open(folder)?.sync_all()
    }
}
