//! Arrays, of one dimension or several.

use serde_json::value::RawValue;

use super::{Kind, Misfit};

/// PostgreSQL's limit.
const MAX_DIMENSIONS: usize = 6;

pub(super) fn encode(
    json: &str,
    element: &Kind,
    type_id: u32,
    out: &mut Vec<u8>,
) -> Result<(), Misfit> {
    const RAGGED: Misfit = "it is no array with rows of one length";
    // In an array of JSON, an inner array is an element.
    let nests = !matches!(element, Kind::Json | Kind::Jsonb | Kind::Array(..));
    let (mut level, mut lengths) = (vec![json], Vec::new());
    while lengths.is_empty() || (nests && level.iter().any(|item| item.starts_with('['))) {
        if lengths.len() == MAX_DIMENSIONS {
            return Err("it has more than six dimensions");
        }
        let (mut items, mut length) = (Vec::new(), None);
        for row in level {
            let row: Vec<&RawValue> = serde_json::from_str(row).map_err(|_| RAGGED)?;
            if *length.get_or_insert(row.len()) != row.len() {
                return Err(RAGGED);
            }
            items.extend(row.into_iter().map(RawValue::get));
        }
        lengths.extend(length);
        level = items;
    }
    if level.is_empty() {
        lengths.clear();
    }
    let header = [lengths.len() as u32, level.contains(&"null").into(), type_id];
    // Each dimension counts from 1.
    let bounds = lengths.iter().flat_map(|length| [*length as u32, 1]);
    out.extend(header.into_iter().chain(bounds).flat_map(u32::to_be_bytes));
    level.into_iter().try_for_each(|item| element.encode(item, out))
}
