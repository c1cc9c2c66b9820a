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

    /// A handler's first keys.
    pub fn handler(&self, folder: &str) -> String {
        let Self { url, endpoint } = self;
        format!(
            "type = 's3', url = '{url}/{folder}', endpoint = '{endpoint}', \
             access_key_id = 'kollector', secret_access_key = 'kollector-secret'"
        )
    }
}
