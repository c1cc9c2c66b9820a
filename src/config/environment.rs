//! `${NAME}` and `${NAME:-default}` in strings.

/// Why a string could not be expanded.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum ExpandError {
    Unset(String),
    Malformed,
}

/// Replaces each reference once: what a variable holds is never expanded again. `$${` is a
/// literal `${`.
pub(super) fn expand(
    mut text: &str,
    lookup: impl Fn(&str) -> Option<String>,
) -> Result<String, ExpandError> {
    let mut expanded = String::new();
    while let Some((before, after)) = text.split_once("${") {
        expanded.push_str(before);
        if before.ends_with('$') {
            expanded.push('{');
            text = after;
            continue;
        }
        let (reference, rest) = after.split_once('}').ok_or(ExpandError::Malformed)?;
        let (name, default) = match reference.split_once(":-") {
            Some((name, default)) => (name, Some(default)),
            None => (reference, None),
        };
        if name.is_empty() || !name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_') {
            return Err(ExpandError::Malformed);
        }
        match (lookup(name), default) {
            (Some(value), Some(default)) if value.is_empty() => expanded.push_str(default),
            (Some(value), _) => expanded.push_str(&value),
            (None, Some(default)) => expanded.push_str(default),
            (None, None) => return Err(ExpandError::Unset(name.to_owned())),
        }
        text = rest;
    }
    expanded.push_str(text);
    Ok(expanded)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(text: &str) -> Result<String, ExpandError> {
        expand(text, |name| match name {
            "HOST" => Some("kafka".into()),
            "TRICKY" => Some("${HOST}".into()),
            "EMPTY" => Some(String::new()),
            _ => None,
        })
    }

    #[test]
    fn fills_in_variables_and_defaults() {
        assert_eq!(run("${HOST}:${PORT:-9092}").unwrap(), "kafka:9092");
        assert_eq!(run("${EMPTY:-x}${EMPTY}").unwrap(), "x");
        assert_eq!(run("${TRICKY} $${HOST} $5").unwrap(), "${HOST} ${HOST} $5");
    }

    #[test]
    fn refuses_unset_and_malformed_references() {
        assert_eq!(run("${PORT}"), Err(ExpandError::Unset("PORT".into())));
        assert_eq!(run("${HOST"), Err(ExpandError::Malformed));
        assert_eq!(run("${a b}"), Err(ExpandError::Malformed));
    }

    #[test]
    fn any_text_survives_being_escaped_or_being_a_value() {
        crate::fuzz::fuzz_text(&["${HOST}:${PORT:-9092}", "$${HOST} $5", "a${EMPTY:-b}"], |text| {
            assert_eq!(expand("${A}", |_| Some(text.into())).unwrap(), text);
            assert_eq!(run(&text.replace("${", "$${")).unwrap(), text);
            run(text).is_ok()
        });
    }
}
