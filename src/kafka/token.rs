//! OAUTHBEARER tokens from `token_command`. What the command prints is never logged.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::Value;

const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, PartialEq, Eq)]
pub(super) struct Token {
    pub text: String,
    /// Milliseconds since the Unix epoch.
    pub expires: i64,
}

/// Shares one token among all clients, for the first half of its life.
#[derive(Default)]
pub(super) struct Tokens(Mutex<Option<(Token, i64)>>);

impl Tokens {
    pub fn get(&self, command: &[String], folder: &Path) -> Result<Token, String> {
        let mut cached = self.0.lock();
        let now = Timestamp::now().as_millisecond();
        if let Some((token, _)) = cached.as_ref().filter(|(_, stale_at)| now < *stale_at) {
            return Ok(token.clone());
        }
        let token = run(command, folder).and_then(|output| parse(&output, now));
        let token = token.map_err(|why| format!("`kafka.token_command` {why}"))?;
        *cached = Some((token.clone(), now.midpoint(token.expires)));
        Ok(token)
    }
}

fn run(command: &[String], folder: &Path) -> Result<Vec<u8>, String> {
    let (program, arguments) =
        command.split_first().ok_or("is not set, and OAUTHBEARER needs it")?;
    let path = if program.contains('/') { folder.join(program) } else { program.into() };
    let mut command = tokio::process::Command::new(path);
    command.args(arguments).current_dir(folder).stdin(Stdio::null()).kill_on_drop(true);
    let output = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .and_then(|runtime| {
            runtime.block_on(async { tokio::time::timeout(TIMEOUT, command.output()).await? })
        })
        .map_err(|error| format!("could not run `{program}`: {error}"))?;
    if output.status.success() {
        Ok(output.stdout)
    } else {
        Err(format!("ended with {}", output.status))
    }
}

fn parse(output: &[u8], now: i64) -> Result<Token, String> {
    let json: Value = serde_json::from_slice(output).unwrap_or_default();
    let text = json["token"].as_str().or(json["access_token"].as_str());
    let expires = match (&json["expires_at"], json["expires_in"].as_f64()) {
        (Value::String(time), _) => time.parse().ok().map(Timestamp::as_millisecond),
        // As seconds, this would be past the year 5000.
        (Value::Number(time), _) => {
            time.as_f64().map(|at| if at > 1e11 { at } else { at * 1e3 } as i64)
        }
        (_, seconds) => seconds.map(|seconds| now.saturating_add((seconds * 1e3) as i64)),
    };
    match text.zip(expires) {
        Some((text, expires)) if expires > now => Ok(Token { text: text.to_owned(), expires }),
        Some(_) => Err("printed a token that has expired".into()),
        None => Err(r#"must print JSON like {"token":"…","expires_in":900}"#.into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_each_form_of_expiry() {
        let now = 1_798_884_000_000;
        for output in [
            r#"{"token":"t","expires_in":60}"#,
            r#"{"access_token":"t","expires_at":"2027-01-02T10:01:00Z"}"#,
            r#"{"token":"t","expires_at":1798884060}"#,
            r#"{"token":"t","expires_at":1798884060000}"#,
        ] {
            assert!(
                parse(output.as_bytes(), now)
                    == Ok(Token { text: "t".into(), expires: now + 60_000 })
            );
        }
    }

    #[test]
    fn a_refusal_never_quotes_the_output() {
        for output in
            ["hunter2", r#"{"token":"hunter2"}"#, r#"{"token":"hunter2","expires_in":-1}"#]
        {
            assert!(!parse(output.as_bytes(), 0).err().unwrap().contains("hunter2"));
        }
    }
}
