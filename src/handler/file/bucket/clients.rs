//! How to reach a bucket.

use std::time::Duration;

use hyper::header::{CONTENT_TYPE, HeaderMap, HeaderValue};
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey, S3ConditionalPut};
use object_store::{ClientOptions, RetryConfig};

use crate::handler::S3Output;

pub(super) struct Clients {
    pub usual: AmazonS3,
    /// It names S3's default content type, without which SeaweedFS spends time to gzip each part.
    pub for_parts: AmazonS3,
}

/// As `AmazonS3Builder::from_env`, which takes no headers.
fn builder(output: &S3Output, headers: HeaderMap) -> AmazonS3Builder {
    let builder = AmazonS3Builder::new()
        .with_client_options(ClientOptions::new().with_default_headers(headers));
    let settings = std::env::vars_os().filter_map(|(name, value)| {
        let name = name.to_str().filter(|it| it.starts_with("AWS_"))?.to_ascii_lowercase();
        Some((name.parse().ok()?, value.into_string().ok()?))
    });
    // The job retries by itself, and says meanwhile what is wrong.
    let retry = RetryConfig {
        max_retries: 3,
        retry_timeout: Duration::from_secs(10),
        ..RetryConfig::default()
    };
    let mut builder = settings
        .fold(builder, |builder, (name, value)| builder.with_config(name, value))
        .with_bucket_name(&output.bucket)
        .with_retry(retry)
        .with_conditional_put(S3ConditionalPut::ETagMatch)
        .with_disable_bulk_delete(true);
    if let Some(endpoint) = &output.endpoint {
        let own = AmazonS3ConfigKey::S3Endpoint;
        builder = builder.with_config(own, endpoint).with_allow_http(endpoint.starts_with("http:"));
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
    builder
}

impl Clients {
    pub fn of(output: &S3Output) -> object_store::Result<Self> {
        let usual = builder(output, HeaderMap::new()).build()?;
        let untyped = [(CONTENT_TYPE, HeaderValue::from_static("binary/octet-stream"))];
        let for_parts = builder(output, HeaderMap::from_iter(untyped));
        Ok(Self {
            for_parts: for_parts.with_credentials(usual.credentials().clone()).build()?,
            usual,
        })
    }
}
