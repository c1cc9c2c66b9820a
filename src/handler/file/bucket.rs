//! The `s3` handler's settings, and its bucket as a store. Files are staged in the system's
//! temporary folder, and uploaded when they are sealed.

use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::{Component, Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey, S3ConditionalPut};
use object_store::path::Path as Key;
use object_store::{
    ClientConfigKey, MultipartUpload, ObjectStore, ObjectStoreExt, PutMode, PutPayload, RetryConfig,
};
use tokio::runtime::Handle;
use tokio::sync::Semaphore;

use super::FileOutput;
use super::store::{Staged, Store};
use crate::config::{Secrets, Table};
use crate::model::{Problem, with_causes};

/// S3 wants at least 5 MiB.
const PART_BYTES: usize = 8 << 20;
/// A file is published by copying it, which S3 does for up to 5 GiB.
const LARGEST_FILE: usize = 4 << 30;
/// Of all uploads together.
static UPLOAD_KIB: Semaphore = Semaphore::const_new((3 * PART_BYTES) >> 10);

/// The settings of [`Handler::s3`](crate::Handler::s3). What is not set here comes from AWS's
/// environment variables. Its `Debug` form shows no secret.
///
/// ```
/// use kollector::{Compression, Handler, S3Output};
///
/// let mut output = S3Output::new("s3://lake/orders/date={date}")?;
/// output.files.compression = Compression::Zstd;
/// let handler = Handler::s3(output);
/// # Ok::<(), kollector::Problem>(())
/// ```
#[derive(Clone)]
pub struct S3Output {
    bucket: String,
    /// What the files hold, and when they are sealed.
    pub files: FileOutput,
    /// The URL of a store other than Amazon's.
    pub endpoint: Option<String>,
    /// The bucket's region.
    pub region: Option<String>,
    /// An access key's id and its secret.
    pub keys: Option<(String, String)>,
}

impl S3Output {
    /// `url` is like `s3://bucket/prefix`, with the placeholders of [`FileOutput::new`].
    ///
    /// # Errors
    /// If it is malformed.
    pub fn new(url: &str) -> Result<Self, Problem> {
        Self::at(url).map_err(|why| Problem::fatal(format!("the URL {why}")))
    }

    fn at(url: &str) -> Result<Self, &'static str> {
        let rest = url.trim().strip_prefix("s3://").ok_or("does not start with s3://")?;
        let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
        if !crate::model::is_valid_name(bucket) {
            return Err("names no bucket");
        }
        Key::parse(prefix).map_err(|_| "holds an empty name, `.`, `..` or a control character")?;
        let files = FileOutput::within(Path::new(""), &format!("./{prefix}"))?;
        Ok(Self { bucket: bucket.into(), files, endpoint: None, region: None, keys: None })
    }

    pub(in crate::handler) fn read(table: &mut Table<'_>) -> Option<Self> {
        let example = "\"s3://lake/{topic}/date={date}\"";
        let url = table.required("url", example);
        let output = url.and_then(|it| {
            Self::at(&it.text()?)
                .map_err(|why| it.mistake(why, format!("write it like {example}")))
                .ok()
        });
        let files =
            FileOutput::read_rest(table, output.as_ref().map(|it| it.files.clone()), LARGEST_FILE);
        let is_plain = |url: &hyper::Uri| {
            matches!(url.scheme_str(), Some("http" | "https"))
                && url.authority().is_some_and(|it| !it.as_str().contains('@'))
        };
        let endpoint = table.value("endpoint").and_then(|it| {
            it.parse("an http or https URL without a login", "\"http://127.0.0.1:8333\"", |url| {
                url.parse().ok().filter(is_plain).map(|_| url.to_owned())
            })
        });
        let region = table.get("region");
        let keys = match [table.value("access_key_id"), table.value("secret_access_key")] {
            [Some(id), Some(secret)] => id.text().zip(secret.text()),
            [Some(half), None] | [None, Some(half)] => half.refuse(
                "is only half of a key",
                "give both `access_key_id` and `secret_access_key`",
            ),
            [None, None] => None,
        };
        Some(Self { files: files?, endpoint, region, keys, ..output? })
    }

    /// A library's caller can set any size.
    pub(in crate::handler) fn files_that_fit(&self) -> FileOutput {
        FileOutput { max_bytes: self.files.max_bytes.min(LARGEST_FILE), ..self.files.clone() }
    }
}

impl std::fmt::Debug for S3Output {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_struct("S3Output").field("bucket", &self.bucket).finish_non_exhaustive()
    }
}

pub(in crate::handler) struct Bucket {
    name: String,
    client: Result<AmazonS3, String>,
    /// With time enough to copy the largest file.
    copier: Result<AmazonS3, String>,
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
        // The job retries by itself, and says meanwhile what is wrong.
        let retry = RetryConfig {
            max_retries: 3,
            retry_timeout: Duration::from_secs(10),
            ..RetryConfig::default()
        };
        let mut builder =
            AmazonS3Builder::from_env().with_bucket_name(&output.bucket).with_retry(retry);
        builder = builder
            .with_conditional_put(S3ConditionalPut::ETagMatch)
            .with_disable_bulk_delete(true);
        if let Some(endpoint) = &output.endpoint {
            let own = AmazonS3ConfigKey::S3Endpoint;
            builder =
                builder.with_config(own, endpoint).with_allow_http(endpoint.starts_with("http:"));
        }
        builder = output.region.iter().fold(builder, AmazonS3Builder::with_region);
        if let Some((id, secret)) = &output.keys {
            let credential = object_store::aws::AwsCredential {
                key_id: id.clone(),
                secret_key: secret.clone(),
                token: None,
            };
            builder = builder.with_credentials(std::sync::Arc::new(
                object_store::StaticCredentialProvider::new(credential),
            ));
        }
        let given =
            ["AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"].into_iter().flat_map(std::env::var);
        Self {
            name: output.bucket.clone(),
            client: builder.clone().build().map_err(|error| error.to_string()),
            copier: builder
                .with_config(AmazonS3ConfigKey::Client(ClientConfigKey::Timeout), "10m")
                .build()
                .map_err(|error| error.to_string()),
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
        io::Error::new(kind, self.secrets.redact(&text[..text.floor_char_boundary(600)]))
    }

    fn ask<T>(
        &self,
        request: impl AsyncFnOnce(&AmazonS3) -> object_store::Result<T>,
    ) -> io::Result<T> {
        let client = self.client.as_ref().map_err(|why| io::Error::other(why.clone()))?;
        Handle::current()
            .block_on(async { request(client).await.map_err(|error| self.explain(&error)) })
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

    /// Reads a part of the file once there is room for it, and hands it to `send`.
    fn upload(
        &self,
        staged: &Staged,
        (start, len): (usize, usize),
        send: impl AsyncFnOnce(&AmazonS3, PutPayload) -> object_store::Result<()>,
    ) -> io::Result<()> {
        let mut part = Vec::new();
        let len = (len - start).min(PART_BYTES);
        let _room = Handle::current().block_on(UPLOAD_KIB.acquire_many(len.div_ceil(1024) as u32));
        part.resize(len, 0);
        staged.file.read_exact_at(&mut part, start as u64)?;
        self.ask(async |client| send(client, part.into()).await)
    }
}

impl Store for Bucket {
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
        Ok(Staged { file: tempfile::tempfile().map_err(local)?, path, is_own: false })
    }

    fn keep(&self, staged: &Staged) -> io::Result<()> {
        let (key, len) = (key(&staged.path)?, staged.file.metadata()?.len() as usize);
        if len <= PART_BYTES {
            return self.upload(staged, (0, len), async |client, all| {
                client.put(&key, all).await.map(drop)
            });
        }
        let mut parts = self.ask(async |client| client.put_multipart(&key).await)?;
        let mut starts = (0..len).step_by(PART_BYTES);
        let sent = starts.try_for_each(|start| {
            self.upload(staged, (start, len), async |_, part| parts.put_part(part).await)
        });
        sent.and_then(|()| self.ask(async |_| parts.complete().await.map(drop)))
            .inspect_err(|_| _ = self.ask(async |_| parts.abort().await))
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

    /// If it is cut short, it is done again, with the same bytes.
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let (from, to) = (key(from)?, key(to)?);
        self.ask(async |client| self.copier.as_ref().unwrap_or(client).rename(&from, &to).await)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        let key = key(path)?;
        self.ask(async |client| client.delete(&key).await)
    }

    fn sync_folder(&self, _: &Path) -> io::Result<()> {
        Ok(())
    }
}
