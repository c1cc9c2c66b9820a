//! Values that a user gives in a file or on stdin.

use std::io::Read;
use std::path::Path;

use serde_json::value::RawValue;

use super::Failed;

const MAX_INPUT_BYTES: u64 = 64 << 20;

/// JSON objects may be laid out in any way, or be one array. Any other file has a value a line.
pub(super) fn read_values(file: &Path) -> Result<Vec<String>, Failed> {
    let unreadable = |why: &dyn std::fmt::Display| {
        Failed::Usage(format!("cannot read {}: {why}", file.display()))
    };
    let source: Box<dyn Read> = match file.to_str() {
        Some("-") => Box::new(std::io::stdin()),
        _ => Box::new(std::fs::File::open(file).map_err(|error| unreadable(&error))?),
    };
    let text = std::io::read_to_string(source.take(MAX_INPUT_BYTES + 1))
        .map_err(|error| unreadable(&error))?;
    if text.len() as u64 > MAX_INPUT_BYTES {
        return Err(unreadable(&"it is larger than 64 MiB"));
    }
    let text = text.trim_start_matches('\u{feff}');
    let documents = serde_json::Deserializer::from_str(text).into_iter::<&RawValue>();
    let documents =
        documents.map(|it| it.ok().map(RawValue::get).filter(|it| it.starts_with(['{', '['])));
    let listed = serde_json::from_str::<Vec<&RawValue>>(text).ok().and_then(|items| {
        items.into_iter().map(|it| Some(it.get()).filter(|it| it.starts_with('{'))).collect()
    });
    let values: Option<Vec<&str>> = listed.or_else(|| documents.collect());
    let values =
        values.unwrap_or_else(|| text.lines().filter(|line| !line.trim().is_empty()).collect());
    Ok(values.into_iter().map(str::to_owned).collect())
}
