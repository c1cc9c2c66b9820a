//! The `s3` handler's settings.

use std::path::Path;

use object_store::path::Path as Key;

use super::FileOutput;
use crate::config::Table;
use crate::model::Problem;

/// S3 takes 10,000 parts, and a file passes its size by a little.
const LARGEST_FILE: usize = 64 << 30;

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
    pub(super) bucket: String,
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
