//! How to reach a PostgreSQL server.

use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use postgres_native_tls::{MakeTlsConnector, set_postgresql_alpn};
use tokio::task::JoinSet;
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres::{Client, Config};

use super::errors::Trouble;
use crate::config::Table;
use crate::handler::TlsFiles;
use crate::model::with_causes;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const KEEPALIVE: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub(crate) struct Server {
    config: Config,
    tls: MakeTlsConnector,
    /// Whether TLS is demanded only because the URL does not say otherwise.
    is_strict_unasked: bool,
}

fn is_local(host: &Host) -> bool {
    let Host::Tcp(name) = host else { return true };
    name == "localhost" || name.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

impl Server {
    pub fn read(table: &mut Table<'_>) -> Option<Self> {
        let example = "\"postgres://shop:${DB_PASSWORD}@db.example.com/shop\"";
        let value = table.required("url", example)?;
        let fix = format!("write it like {example}, with odd characters percent-encoded");
        Self::at(value.text()?.trim(), value.folder()).map_err(|why| value.mistake(why, fix)).ok()
    }

    /// The error follows the URL's name, and quotes nothing of it.
    pub fn at(url: &str, folder: &Path) -> Result<Self, String> {
        let malformed = || "is no valid postgres:// URL".to_owned();
        let (base, query) = url.split_once('?').unwrap_or((url, ""));
        // With a second `@`, the rest of a password would be shown as a host.
        if !matches!(base.split_once("://"), Some(("postgres" | "postgresql", _)))
            || base.matches('@').count() > 1
        {
            return Err(malformed());
        }
        // The client library leaves certificates to its caller.
        let (mut files, mut mode, mut others) = (TlsFiles::default(), None, Vec::new());
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let path = |text| Some(folder.join(&*percent_decode_str(text).decode_utf8_lossy()));
            match pair.split_once('=').ok_or_else(malformed)? {
                ("sslmode", text) => mode = Some(text),
                ("sslrootcert", "system") => mode = mode.or(Some("verify-full")),
                ("sslrootcert", text) => files.ca = path(text),
                ("sslcert", text) => files.cert = path(text),
                ("sslkey", text) => files.key = path(text),
                _ => others.push(pair),
            }
        }
        let mut config: Config =
            format!("{base}?{}", others.join("&").replace('@', "%40")).parse().map_err(|_| {
                if others.is_empty() {
                    malformed()
                } else {
                    "is malformed, or has an unknown parameter".into()
                }
            })?;
        if config.get_hosts().is_empty() {
            return Err("names no host".into());
        }
        let is_trusted = config.get_hosts().iter().all(is_local) && files.ca.is_none();
        let (ssl_mode, checks_issuer, checks_name) = match mode {
            Some("disable") => (SslMode::Disable, false, false),
            None if is_trusted => (SslMode::Prefer, false, false),
            Some("allow" | "prefer") => (SslMode::Prefer, false, false),
            Some("require") => (SslMode::Require, files.ca.is_some(), false),
            Some("verify-ca") => (SslMode::Require, true, false),
            Some("verify-full") | None => (SslMode::Require, true, true),
            Some(_) => {
                return Err(
                    "needs disable, prefer, require, verify-ca or verify-full as `sslmode`".into(),
                );
            }
        };
        let mut tls = files.builder().map_err(|why| format!("cannot be used: {why}"))?;
        set_postgresql_alpn(
            tls.danger_accept_invalid_certs(!checks_issuer)
                .danger_accept_invalid_hostnames(!checks_name),
        );
        let tls =
            MakeTlsConnector::new(tls.build().map_err(|error| format!("cannot be used: {error}"))?);

        let patience = config.get_connect_timeout().copied().unwrap_or(CONNECT_TIMEOUT);
        let name = config.get_application_name().unwrap_or("kollector").to_owned();
        let idle = config.get_keepalives_idle().min(KEEPALIVE);
        config
            .ssl_mode(ssl_mode)
            .connect_timeout(patience)
            .application_name(name)
            .keepalives_idle(idle);
        Ok(Self { config, tls, is_strict_unasked: mode.is_none() && !is_trusted })
    }

    /// The connection closes when the tasks are dropped, even in the middle of a statement.
    pub async fn connect(&self) -> Result<(Client, JoinSet<()>), Trouble> {
        let (client, connection) =
            self.config.connect(self.tls.clone()).await.map_err(|error| {
                let advice = if self.is_strict_unasked && with_causes(&error).contains("TLS") {
                    "; name its authority with `sslrootcert`, or ask for less with `sslmode`"
                } else {
                    ""
                };
                Trouble::from(error)
                    .explained(|why| format!("cannot connect to {}: {why}{advice}", self.address()))
            })?;
        let mut tasks = JoinSet::new();
        // Its error reaches the statement that meets it.
        tasks.spawn(async { _ = connection.await });
        Ok((client, tasks))
    }

    pub fn address(&self) -> String {
        let port = self.config.get_ports().first().unwrap_or(&5432);
        match &self.config.get_hosts()[0] {
            Host::Tcp(name) => format!("{name}:{port}"),
            Host::Unix(folder) => folder.display().to_string(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_this_machine_is_trusted_without_tls_unasked() {
        for (url, mode) in [
            ("postgres://u@localhost/d", SslMode::Prefer),
            ("postgresql://u@[::1]:5/d", SslMode::Prefer),
            ("postgres:///d?host=/run/postgresql", SslMode::Prefer),
            ("postgres://localhost/d?password=a@b", SslMode::Prefer),
            ("postgres://u@db.example.com/d", SslMode::Require),
            ("postgres://u@localhost,db.example.com/d", SslMode::Require),
            ("postgres://u@db.example.com/d?sslmode=disable", SslMode::Disable),
        ] {
            assert_eq!(
                Server::at(url, Path::new("")).unwrap().config.get_ssl_mode(),
                mode,
                "{url}"
            );
        }
    }

    #[test]
    fn a_refusal_quotes_no_password() {
        for url in [
            "u:hunter2@h/d",
            "postgres://u:a@hunter2@h/d",
            "postgres://u:hunter2?@h/d",
            "postgres://u:hunter2@h/d?hunter2=1",
        ] {
            assert!(!Server::at(url, Path::new("")).err().unwrap().contains("hunter2"), "{url}");
        }
    }
}
