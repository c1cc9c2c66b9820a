//! What the `s3` jobs write their Parquet to, in the server of `scripts/s3`.

use object_store::aws::{AmazonS3, AmazonS3Builder};
use object_store::{ObjectStore, ObjectStoreExt};
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::RowAccessor;
use tokio::sync::Mutex;

use crate::checker::Millis;
use crate::proxy::Proxy;
use crate::tape::{Mark, now, tape};

pub struct Bucket {
    client: AmazonS3,
    prefix: String,
    pub proxy: Proxy,
    /// Whatever is listed next was published after this.
    listed_at: Mutex<Millis>,
}

impl Bucket {
    pub async fn new(endpoint: &str) -> Self {
        let client = AmazonS3Builder::new()
            .with_endpoint(endpoint)
            .with_allow_http(true)
            .with_bucket_name("kollector");
        let client =
            client.with_access_key_id("kollector").with_secret_access_key("kollector-secret");
        Self {
            client: client.build().unwrap(),
            prefix: format!("faults-{:016x}", fastrand::u64(..)),
            proxy: Proxy::to(endpoint.trim_start_matches("http://")).await,
            listed_at: Mutex::default(),
        }
    }

    /// A handler's keys that lead here.
    pub fn settings(&self) -> String {
        format!(
            "url = 's3://kollector/{}', endpoint = 'http://{}', access_key_id = 'kollector', secret_access_key = 'kollector-secret'",
            self.prefix, self.proxy.address
        )
    }

    /// Reads and removes the published files.
    pub async fn sweep(&self) {
        let mut listed_at = self.listed_at.lock().await;
        let published_after = std::mem::replace(&mut *listed_at, now());
        let listing =
            self.client.list_with_delimiter(Some(&self.prefix.as_str().into())).await.unwrap();
        let mut paths = Vec::from_iter(listing.objects.into_iter().map(|it| it.location));
        paths.retain(|path| path.extension() == Some("parquet"));
        paths.sort();
        for path in paths {
            let bytes = self.client.get(&path).await.unwrap().bytes().await.unwrap();
            self.client.delete(&path).await.unwrap();
            for row in SerializedFileReader::new(bytes).unwrap().get_row_iter(None).unwrap() {
                let [stream, number] =
                    [0, 1].map(|column| row.as_ref().unwrap().get_long(column).unwrap());
                tape().effect(published_after, Mark { stream: stream as usize, number });
            }
        }
    }
}
