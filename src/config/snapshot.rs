//! A file's settings as they were written, to compare and to show.

use std::fmt;

use serde_json::{Value, json};
use toml::de::{DeTable, DeValue};

const REDACTED: &str = "[redacted]";

/// Variables of the environment are not filled in.
#[derive(Clone, Default)]
pub(crate) struct Snapshot(Value);

fn table(entries: &DeTable<'_>) -> Value {
    entries.iter().map(|(key, node)| (key.get_ref().to_string(), value(node.get_ref()))).collect()
}

fn value(node: &DeValue<'_>) -> Value {
    let number = |text: String| serde_json::from_str(&text).unwrap_or(Value::String(text));
    match node {
        DeValue::String(text) => json!(text),
        DeValue::Integer(it) => number(it.to_string()),
        DeValue::Float(it) => number(it.to_string()),
        DeValue::Boolean(flag) => json!(flag),
        DeValue::Datetime(time) => json!(time.to_string()),
        DeValue::Array(items) => items.iter().map(|item| value(item.get_ref())).collect(),
        DeValue::Table(entries) => table(entries),
    }
}

/// A path or a query may be a secret too, as in most chat services' webhooks.
fn server_of(url: &str) -> Option<String> {
    let (scheme, rest) = url.split_once("://")?;
    let (authority, path) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
    let host = authority.rsplit('@').next()?;
    let is_plain =
        |it: &str| it.bytes().all(|b| b.is_ascii_alphanumeric() || b".-_:[],".contains(&b));
    let (user, more) =
        (if host == authority { "" } else { "…@" }, if path.len() > 1 { "/…" } else { "" });
    (is_plain(scheme) && is_plain(host) && !path.contains('@'))
        .then(|| format!("{scheme}://{user}{host}{more}"))
}

fn redacted(key: &str, value: &Value) -> Value {
    match (key, value) {
        ("access_key_id" | "secret_access_key", _) => json!(REDACTED),
        ("url", _) => json!(value.as_str().and_then(server_of).as_deref().unwrap_or(REDACTED)),
        ("headers" | "env" | "sign", Value::Object(entries)) => {
            entries.keys().map(|name| (name.clone(), REDACTED)).collect()
        }
        ("command", Value::Array(words)) => {
            words.iter().take(1).cloned().chain(words.get(1).map(|_| json!(REDACTED))).collect()
        }
        (_, Value::Object(entries)) => {
            entries.iter().map(|(key, value)| (key.clone(), redacted(key, value))).collect()
        }
        _ => value.clone(),
    }
}

impl Snapshot {
    pub(super) fn of(entries: &DeTable<'_>) -> Self {
        Self(table(entries))
    }

    fn at(&self, path: &[&str]) -> &Value {
        path.iter().fold(&self.0, |value, key| &value[key])
    }

    pub fn differs_at(&self, other: &Self, path: &[&str]) -> bool {
        self.at(path) != other.at(path)
    }

    /// Without whatever may be a secret.
    pub fn job(&self, id: &str) -> Value {
        redacted("", self.at(&["jobs", id]))
    }
}

impl fmt::Debug for Snapshot {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(REDACTED)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_server_of_a_url_is_shown() {
        for (url, shown) in [
            ("http://hooks.example:81/", Some("http://hooks.example:81")),
            ("https://chat.example/T0/secret?key=secret", Some("https://chat.example/…")),
            ("postgres://shop:se@cret@db/shop", Some("postgres://…@db/…")),
            ("postgres://shop:sec/ret@db/shop", None),
            ("${URL:-http://shop:secret@db}", None),
            ("host=db password=secret", None),
        ] {
            assert_eq!(server_of(url).as_deref(), shown);
        }
    }
}
