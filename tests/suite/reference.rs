//! Holds the docs' tables of settings and of modules against the code.

use std::collections::BTreeSet;
use std::fs;

use kollector::Config;
use serde_json::Value;

use crate::support::*;

const DOCS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs");

fn quoted(text: &str) -> impl Iterator<Item = &str> {
    text.split('`').skip(1).step_by(2)
}

/// The cells of each row, in the tables that list keys.
fn rows_of(page: &str) -> Vec<Vec<&str>> {
    let tables = page.split("\n\n").filter(|block| block.starts_with("| Key |"));
    let rows = tables.flat_map(|table| table.lines().skip(2));
    rows.map(|row| row.split('|').skip(1).map(str::trim).collect()).collect()
}

fn keys_in(schema: &Value) -> BTreeSet<String> {
    let own = schema["properties"].as_object().into_iter().flatten();
    let forms = schema["anyOf"].as_array().into_iter().flatten();
    let inner = own.clone().map(|(_, inner)| inner).chain(forms);
    let inner =
        inner.chain(["items", "additionalProperties"].iter().filter_map(|it| schema.get(it)));
    own.map(|(key, _)| key.clone()).chain(inner.flat_map(keys_in)).collect()
}

/// Another test compares the schema with what the file's reader takes.
#[tokio::test(flavor = "multi_thread")]
async fn the_docs_name_each_key_of_the_schema_and_list_no_other() {
    let printed = Site::new("").run("schema").await;
    let keys = keys_in(&serde_json::from_str(&printed.assert(0, "").stdout).unwrap());
    let pages =
        fs::read_dir(DOCS).unwrap().filter_map(|it| fs::read_to_string(it.unwrap().path()).ok());
    let (mut named, mut listed) = (BTreeSet::new(), BTreeSet::new());
    for page in pages {
        let words = |text: &str| {
            let words =
                quoted(text).flat_map(|it| it.split(|it: char| !it.is_alphanumeric() && it != '_'));
            Vec::from_iter(words.map(str::to_owned))
        };
        named.extend(page.lines().flat_map(words));
        listed.extend(rows_of(&page).iter().flat_map(|row| words(row[0])));
    }
    let none: [&String; 0] = [];
    assert_eq!(Vec::from_iter(keys.difference(&named)), none, "the docs lack these");
    assert_eq!(Vec::from_iter(listed.difference(&keys)), none, "these are no settings");
}

#[test]
fn writing_out_the_defaults_of_the_docs_changes_nothing() {
    let page = fs::read_to_string(format!("{DOCS}/configuration.md")).unwrap();
    // Naming `batch` at all sets a job's batches, and the admin port falls back only unnamed.
    let bare = "app = 'a'\nadmin.listen = '127.0.0.1:9464'\n\
        jobs.j.source.type = 'kafka'\njobs.j.source.topics = 'b'\njobs.j.batch = {}\n";
    let mut whole = bare.replace("jobs.j.batch = {}\n", "").replace("admin.", "#");
    let (mut count, sections) = (0, page.split("\n#").skip(1));
    for (section, prefix) in sections.zip(["", "jobs.j.", "jobs.j.source."]) {
        for row in rows_of(section) {
            let default =
                quoted(row[1]).next().filter(|it| !it.contains('<') && !row[1].contains(';'));
            for (key, value) in quoted(row[0]).zip(default.into_iter().cycle()) {
                (whole, count) = (format!("{whole}{prefix}{key} = {value}\n"), count + 1);
            }
        }
    }
    let shown = |text: &str| format!("{:#?}", Config::parse(text).unwrap());
    assert_eq!((shown(&whole), count > 20), (shown(bare), true));
}

#[test]
fn imports_point_down_the_list_of_modules() {
    let page = fs::read_to_string(format!("{DOCS}/architecture.md")).unwrap();
    let table = page.split("\n\n").find(|block| block.starts_with("| Module |")).unwrap();
    let modules =
        Vec::from_iter(table.lines().flat_map(|row| quoted(row.split('|').nth(1).unwrap())));
    assert!(modules.len() > 10);
    for (index, module) in modules.iter().enumerate() {
        let files = visible_files(format!("{DOCS}/../src/{module}").as_ref());
        assert!(!files.is_empty(), "{module}");
        for file in files.iter().filter(|it| !it.to_string_lossy().contains("simulation")) {
            let text = fs::read_to_string(file).unwrap();
            let above = modules[..index].iter().find(|it| text.contains(&format!("crate::{it}::")));
            assert_eq!(above, None, "{}", file.display());
        }
    }
}
