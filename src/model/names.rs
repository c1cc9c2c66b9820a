//! Names that end up in topics, groups, paths and JSON.

pub(crate) const NAME_RULE: &str = "use 1 to 249 letters, digits, `.`, `_` or `-`";

/// Kafka's rule for topic names, which apps and jobs follow too.
pub(crate) fn is_valid_name(name: &str) -> bool {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    (1..=249).contains(&name.len()) && name.bytes().all(allowed) && !matches!(name, "." | "..")
}
