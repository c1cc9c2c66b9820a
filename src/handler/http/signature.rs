//! Standard Webhooks signatures.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

/// With several secrets, as while one is rotated, there is a signature for each.
#[derive(Clone, Default)]
pub(super) struct Signer(Vec<Hmac<Sha256>>);

impl Signer {
    pub fn add(&mut self, secret: &str) -> Option<()> {
        let key = STANDARD.decode(secret.strip_prefix("whsec_").unwrap_or(secret)).ok();
        self.0.push(Hmac::new_from_slice(&key.filter(|key| !key.is_empty())?).ok()?);
        Some(())
    }

    pub fn is_used(&self) -> bool {
        !self.0.is_empty()
    }

    pub fn sign(&self, id: &str, seconds: i64, body: &[u8]) -> String {
        let sign = |key: &Hmac<Sha256>| {
            let mac = key.clone().chain_update(format!("{id}.{seconds}.")).chain_update(body);
            format!("v1,{}", STANDARD.encode(mac.finalize().into_bytes()))
        };
        self.0.iter().map(sign).collect::<Vec<_>>().join(" ")
    }
}
