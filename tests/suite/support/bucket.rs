use object_store::aws::{AmazonS3, AmazonS3Builder};

/// A prefix of one test, on the server of `scripts/s3`.
pub struct Bucket {
    pub url: String,
    pub endpoint: String,
}

impl Bucket {
    pub fn new() -> Self {
        let endpoint =
            std::env::var("TEST_S3").expect("this test needs S3: run it with scripts/test");
        Self { url: format!("s3://kollector/test-{:016x}", fastrand::u64(..)), endpoint }
    }

    pub fn address(&self) -> &str {
        self.endpoint.trim_start_matches("http://")
    }

    pub fn client(&self) -> AmazonS3 {
        let client = AmazonS3Builder::new()
            .with_url(&self.url)
            .with_endpoint(&self.endpoint)
            .with_allow_http(true);
        client
            .with_access_key_id("kollector")
            .with_secret_access_key("kollector-secret")
            .build()
            .unwrap()
    }

    pub fn key(&self, path: &str) -> object_store::path::Path {
        format!("{}/{path}", self.url.trim_start_matches("s3://kollector/")).into()
    }

    /// A handler's first keys.
    pub fn handler(&self, folder: &str) -> String {
        let Self { url, endpoint } = self;
        format!(
            "type = 's3', url = '{url}/{folder}', endpoint = '{endpoint}', \
             access_key_id = 'kollector', secret_access_key = 'kollector-secret'"
        )
    }
}
