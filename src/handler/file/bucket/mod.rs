//! A bucket as a store. A file is staged in the system's temporary folder, and when it is sealed its
//! parts are uploaded to its own key. It stays unseen until that upload is completed, so in place
//! of the staged file the bucket holds a ticket for the upload.

mod clients;

use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::{Component, Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use clients::Clients;
use jiff::Timestamp;
use object_store::aws::AmazonS3;
use object_store::multipart::{MultipartStore, PartId};
use object_store::path::Path as Key;
use object_store::{ObjectStore, ObjectStoreExt, PutMode};
use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;
use tokio::sync::Semaphore;

use super::S3Output;
use super::store::{Staged, Store, unless_missing};
use crate::config::Secrets;
use crate::model::with_causes;

/// S3 wants at least 5 MiB.
const PART_BYTES: usize = 8 << 20;
/// Of all uploads together.
static UPLOAD_KIB: Semaphore = Semaphore::const_new((4 * PART_BYTES) >> 10);

const VERSION: u32 = 1;
/// A bucket's rules wait a day at least before they abort an upload. So a younger one that is gone
/// was completed, even if its file has since been moved.
const SURELY_UNABORTED_SECONDS: i64 = 12 * 3600;

#[derive(Serialize, Deserialize)]
struct Ticket {
    version: u32,
    /// The file's.
    key: String,
    upload: String,
    /// In seconds since 1970.
    started: i64,
    /// What the store has called each part, once all are there.
    parts: Vec<String>,
}

pub(in crate::handler) struct Bucket {
    name: String,
    clients: Result<Clients, String>,
    /// A store's refusal may quote a signed request.
    secrets: Secrets,
    is_trusted: AtomicBool,
}

fn key(path: &Path) -> io::Result<Key> {
    let names = path.components().filter(|it| *it != Component::CurDir);
    Key::parse(PathBuf::from_iter(names).to_string_lossy()).map_err(io::Error::other)
}

impl Bucket {
    pub fn new(output: &S3Output) -> Self {
        let given =
            ["AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"].into_iter().flat_map(std::env::var);
        Self {
            name: output.bucket.clone(),
            clients: Clients::of(output).map_err(|error| error.to_string()),
            secrets: given.chain(output.keys.clone().map(|(_, secret)| secret)).collect(),
            is_trusted: false.into(),
        }
    }

    fn explain(&self, error: &object_store::Error) -> io::Error {
        let kind = match error {
            object_store::Error::NotFound { .. } => ErrorKind::NotFound,
            object_store::Error::AlreadyExists { .. } => ErrorKind::AlreadyExists,
            _ => ErrorKind::Other,
        };
        let text = with_causes(error);
        // What follows the message is for debugging a signature, and holds the request's headers.
        let text =
            Vec::from_iter(text.split("</Message>").next().unwrap_or_default().lines()).join(" ");
        let text = self.secrets.redact(&text);
        io::Error::new(kind, &text[..text.floor_char_boundary(600)])
    }

    fn clients(&self) -> io::Result<&Clients> {
        self.clients.as_ref().map_err(|why| io::Error::other(why.clone()))
    }

    fn ask<T>(
        &self,
        request: impl AsyncFnOnce(&AmazonS3) -> object_store::Result<T>,
    ) -> io::Result<T> {
        self.wait_for(request(&self.clients()?.usual))
    }

    fn wait_for<T>(&self, answer: impl Future<Output = object_store::Result<T>>) -> io::Result<T> {
        Handle::current().block_on(answer).map_err(|error| self.explain(&error))
    }

    fn create_only(&self, key: &Key, bytes: &[u8]) -> io::Result<()> {
        self.ask(async |client| {
            client.put_opts(key, bytes.to_vec().into(), PutMode::Create.into()).await.map(drop)
        })
    }

    /// A store that ignores the condition would let two copies write the same records.
    fn probe(&self, folder: &Path) -> io::Result<()> {
        // Some stores would create a misspelt bucket at its first write.
        self.list(&folder.join(".none"))?;
        let path = folder.join(format!(".probe-{:016x}", fastrand::u64(..)));
        self.create_only(&key(&path)?, b"1")?;
        let second = self.create_only(&key(&path)?, b"2");
        self.remove(&path)?;
        match second {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
            Err(error) => Err(error),
            Ok(()) => Err(io::Error::other(
                "the store ignores conditional writes (`If-None-Match`), on which exactly once rests; use one that honours them",
            )),
        }
    }

    /// The ticket goes ahead of the parts, so that those that a crash leaves can be found.
    fn upload(&self, staged: &Staged, file: &Key, ticket: &mut Ticket) -> io::Result<()> {
        let place = key(&staged.path)?;
        // A late repeat of this request must not replace the whole ticket.
        match self.create_only(&place, &serde_json::to_vec(ticket)?) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            created => created?,
        }
        ticket.parts = self.upload_parts(staged, file, &ticket.upload)?;
        let whole = serde_json::to_vec(ticket)?;
        self.ask(async |client| client.put(&place, whole.into()).await.map(drop))
    }

    fn ticket_at(&self, path: &Path) -> io::Result<Option<Ticket>> {
        Ok(serde_json::from_slice(&self.read(path)?)
            .ok()
            .filter(|it: &Ticket| it.version == VERSION))
    }

    fn abort(&self, Ticket { key, upload, .. }: &Ticket) -> io::Result<()> {
        let key = self::key(Path::new(key))?;
        unless_missing(self.ask(async |client| client.abort_multipart(&key, upload).await))
    }

    /// Reads each part of the file only once there is room for it.
    fn upload_parts(&self, staged: &Staged, key: &Key, upload: &String) -> io::Result<Vec<String>> {
        let (client, file_len) =
            (&self.clients()?.for_parts, staged.file.metadata()?.len() as usize);
        let send = |(index, start): (usize, usize)| {
            let len = (file_len - start).min(PART_BYTES);
            let _room =
                Handle::current().block_on(UPLOAD_KIB.acquire_many(len.div_ceil(1024) as u32));
            let mut part = vec![0; len];
            staged.file.read_exact_at(&mut part, start as u64)?;
            Ok(self.wait_for(client.put_part(key, upload, index, part.into()))?.content_id)
        };
        (0..file_len).step_by(PART_BYTES).enumerate().map(send).collect()
    }
}

impl Store for Bucket {
    fn is_remote(&self) -> bool {
        true
    }

    fn describe(&self, root: &Path) -> String {
        format!("s3://{}/{}", self.name, key(root).unwrap_or_default())
    }

    fn check(&self, root: &Path) -> io::Result<()> {
        self.probe(root)
    }

    fn prepare(&self, folder: &Path) -> io::Result<()> {
        if !self.is_trusted.load(Ordering::Relaxed) {
            self.probe(folder)?;
            self.is_trusted.store(true, Ordering::Relaxed);
        }
        Ok(())
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<String>> {
        let folder = key(folder)?;
        let listing = self.ask(async |client| client.list_with_delimiter(Some(&folder)).await)?;
        Ok(listing.objects.iter().filter_map(|it| it.location.filename().map(Into::into)).collect())
    }

    fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        let key = key(path)?;
        self.ask(async |client| Ok(client.get(&key).await?.bytes().await?.into()))
    }

    fn exists(&self, path: &Path) -> io::Result<bool> {
        let key = key(path)?;
        match self.ask(async |client| client.head(&key).await) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
            found => found.map(|_| true),
        }
    }

    fn stage(&self, path: PathBuf) -> io::Result<Staged> {
        let local = |error| {
            io::Error::other(format!(
                "cannot stage a file in {}: {error}",
                std::env::temp_dir().display()
            ))
        };
        Ok(Staged {
            file: tempfile::tempfile().map_err(local)?,
            path,
            is_own: false,
            is_remote: true,
        })
    }

    fn keep(&self, staged: &Staged, destination: &Path) -> io::Result<()> {
        let (key, started) = (key(destination)?, Timestamp::now().as_second());
        let upload = self.ask(async |client| client.create_multipart(&key).await)?;
        let mut ticket =
            Ticket { version: VERSION, key: key.to_string(), upload, started, parts: Vec::new() };
        self.upload(staged, &key, &mut ticket).inspect_err(|_| _ = self.abort(&ticket))
    }

    fn create(
        &self,
        path: &Path,
        bytes: &[u8],
        _: PathBuf,
        last_chance: &mut dyn FnMut() -> io::Result<()>,
    ) -> io::Result<()> {
        last_chance()?;
        self.create_only(&key(path)?, bytes)
    }

    fn publish(&self, from: &Path, to: &Path) -> io::Result<()> {
        let ticket = self.ticket_at(from)?.filter(|it| !it.parts.is_empty());
        let unreadable = || {
            io::Error::other(format!(
                "{} is damaged, or was written by a later release",
                self.describe(from)
            ))
        };
        let (Ticket { upload, started, parts, .. }, key) =
            (ticket.ok_or_else(unreadable)?, key(to)?);
        let parts = parts.into_iter().map(|content_id| PartId { content_id }).collect();
        match self.ask(async |client| client.complete_multipart(&key, &upload, parts).await) {
            Ok(_) => {}
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
            Err(_)
                if Timestamp::now().as_second()
                    < started.saturating_add(SURELY_UNABORTED_SECONDS)
                    || self.exists(to)? => {}
            Err(_) => {
                let (to, from) = (self.describe(to), self.describe(from));
                return Err(io::Error::other(format!(
                    "neither {to} nor its upload is there. If you have moved that file, delete {from}; if the upload was aborted, delete that ticket's whole folder to write its records again"
                )));
            }
        }
        self.remove(from)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        let key = key(path)?;
        self.ask(async |client| client.delete(&key).await)
    }

    fn discard(&self, path: &Path) -> io::Result<()> {
        match self.ticket_at(path)?.iter().try_for_each(|ticket| self.abort(ticket)) {
            Ok(()) => return self.remove(path),
            Err(error) => tracing::warn!("an unused upload is left for the next opening: {error}"),
        }
        Ok(())
    }

    fn sync_folder(&self, _: &Path) -> io::Result<()> {
        Ok(())
    }
}
