//! Text that must not reach a log, an error or a dead letter.

use std::cmp::Reverse;

/// For text from others, which may echo what it was given.
#[derive(Clone, Default)]
pub(crate) struct Secrets(Vec<String>);

impl Secrets {
    pub fn redact(&self, text: &str) -> String {
        self.0.iter().fold(text.to_owned(), |text, secret| text.replace(secret, "[redacted]"))
    }
}

impl<T: Into<String>> FromIterator<T> for Secrets {
    fn from_iter<I: IntoIterator<Item = T>>(secrets: I) -> Self {
        let mut secrets: Vec<String> = secrets.into_iter().map(Into::into).collect();
        secrets.retain(|secret| !secret.is_empty());
        // One may hold another.
        secrets.sort_by_key(|secret| Reverse(secret.len()));
        Self(secrets)
    }
}
