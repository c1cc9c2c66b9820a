//! Whom a client trusts, and how it proves who it is.

use std::path::{Path, PathBuf};

use native_tls::{Certificate, Identity, Protocol, TlsConnector, TlsConnectorBuilder};

use crate::config::{Setting, Value};

/// PEM files for TLS.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TlsFiles {
    /// The authorities to trust, in place of the system's.
    pub ca: Option<PathBuf>,
    /// The client's own certificate, if the server asks for one.
    pub cert: Option<PathBuf>,
    /// Its key, in PKCS #8.
    pub key: Option<PathBuf>,
}

fn read(path: &Path) -> Result<Vec<u8>, String> {
    std::fs::read(path).map_err(|error| format!("cannot read {}: {error}", path.display()))
}

impl TlsFiles {
    /// One that verifies the server's certificate and name.
    pub(super) fn builder(&self) -> Result<TlsConnectorBuilder, String> {
        let mut builder = TlsConnector::builder();
        builder.min_protocol_version(Some(Protocol::Tlsv12));
        if let Some(path) = &self.ca {
            let roots = Certificate::stack_from_pem(&read(path)?).ok().filter(|it| !it.is_empty());
            for root in
                roots.ok_or_else(|| format!("{} holds no PEM certificate", path.display()))?
            {
                builder.add_root_certificate(root).disable_built_in_roots(true);
            }
        }
        match (&self.cert, &self.key) {
            (Some(cert), Some(key)) => {
                let identity = Identity::from_pkcs8(&read(cert)?, &read(key)?).map_err(|_| {
                    format!(
                        "{} and {} must be a PEM certificate and its unencrypted PKCS #8 key",
                        cert.display(),
                        key.display()
                    )
                })?;
                builder.identity(identity);
            }
            (None, None) => {}
            _ => return Err("a client certificate and its key must be given together".into()),
        }
        Ok(builder)
    }
}

impl Setting for TlsFiles {
    fn read(value: &Value<'_>) -> Option<Self> {
        let mut table = value.table()?;
        let files = Self { ca: table.get("ca"), cert: table.get("cert"), key: table.get("key") };
        match files.builder() {
            Ok(_) => Some(files),
            Err(why) => value.refuse(
                format!("cannot be used: {why}"),
                "name PEM files, from this file's folder",
            ),
        }
    }
}
