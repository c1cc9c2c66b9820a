//! `kollector init`.

use std::fs::File;
use std::io::{ErrorKind, Write, stdout};
use std::path::Path;

use super::Failed;

const STARTER: &str = include_str!("../../appdata.toml");

pub(super) fn init(file: &Path, json: bool) -> Result<(), Failed> {
    let name = file.display().to_string();
    File::create_new(file).and_then(|mut it| it.write_all(STARTER.as_bytes())).map_err(
        |error| match error.kind() {
            ErrorKind::AlreadyExists => {
                Failed::Usage(format!("{name} exists already; name another file with -c"))
            }
            _ => Failed::Running(format!("cannot write {name}: {error}")),
        },
    )?;
    let advice =
        format!("Wrote {name}. Name your brokers and topics in it, then run `kollector check`.");
    Ok(writeln!(
        stdout(),
        "{}",
        if json { serde_json::json!({ "file": name }).to_string() } else { advice }
    )?)
}
