//! The `command` source: a process for each fetch.

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{Fetch, Fetcher, Page};
use crate::handler::{Exit, Launcher, Program};
use crate::model::{Failure, Problem};
use crate::record::Record;

const MAX_OUTPUT_BYTES: usize = 64 << 20;

pub(super) struct Command(Launcher);

/// Tells a null from a field that is missing.
fn present<'a, D: serde::Deserializer<'a>>(field: D) -> Result<Option<&'a RawValue>, D::Error> {
    Deserialize::deserialize(field).map(Some)
}

/// A record, or the checkpoint that ends the output.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Line<'a> {
    #[serde(default, borrow, deserialize_with = "present")]
    value: Option<&'a RawValue>,
    key: Option<&'a RawValue>,
    #[serde(default, deserialize_with = "present")]
    checkpoint: Option<&'a RawValue>,
    more: Option<bool>,
}

/// A string without its quotes, and anything else as its JSON.
fn plain(json: &str) -> String {
    serde_json::from_str(json).unwrap_or_else(|_| json.to_owned())
}

fn parse(output: &[u8]) -> Result<Page, String> {
    let output = output.strip_prefix("\u{feff}".as_bytes()).unwrap_or(output);
    let lines = output.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii);
    let (mut page, mut has_ended) = (Page::default(), false);
    for (line, number) in lines.zip(1..).filter(|(line, _)| !line.is_empty()) {
        match serde_json::from_slice(line) {
            _ if has_ended => return Err(format!("line {number} comes after the checkpoint")),
            Ok(Line { value: Some(value), key, checkpoint: None, more: None }) => {
                let record = Record::new(value.get());
                page.records.push(match key.map(|key| plain(key.get())) {
                    Some(key) if value.get() == "null" => Record::tombstone(key),
                    Some(key) => record.with_key(key),
                    None => record,
                });
            }
            Ok(Line { value: None, key: None, checkpoint: Some(checkpoint), more }) => {
                (page.checkpoint, has_ended) = (Some(checkpoint.get().to_owned()), true);
                page.has_more = more.unwrap_or(!page.records.is_empty());
            }
            // It goes to dead letters, so that one broken record holds up no others.
            _ if serde_json::from_slice::<&RawValue>(line).is_err() => {
                page.records.push(Record::new(line))
            }
            _ => {
                let forms = r#"{"key":…,"value":…} nor {"checkpoint":…}"#;
                return Err(format!("line {number} is neither {forms}"));
            }
        }
    }
    Ok(page)
}

impl Command {
    pub fn new(job: &str, program: &Program) -> Self {
        Self(Launcher::new(job, program))
    }

    async fn run(
        &self,
        Fetch { checkpoint, shard, shards, size, .. }: Fetch,
    ) -> Result<Vec<u8>, Failure> {
        // One that another type of source has left is passed on as a string.
        let checkpoint = checkpoint.map(|it| {
            RawValue::from_string(it.clone())
                .or_else(|_| serde_json::value::to_raw_value(&Value::from(it)))
        });
        let checkpoint = checkpoint.transpose()?.filter(|it| it.get() != "null");
        let input = format!(
            "{{\"checkpoint\":{},{}\n",
            checkpoint.as_ref().map_or("null", |it| it.get()),
            &json!({ "shard": shard, "shards": shards, "size": size }).to_string()[1..],
        );
        let variables = [
            (
                "KOLLECTOR_CHECKPOINT",
                checkpoint.map(|it| plain(it.get()).replace('\0', "")).unwrap_or_default(),
            ),
            ("KOLLECTOR_SHARD", shard.to_string()),
            ("KOLLECTOR_SHARDS", shards.to_string()),
            ("KOLLECTOR_SIZE", size.to_string()),
        ];
        let ((child, mut stdin, stdout), mut output) = (self.0.start(&variables)?, Vec::new());
        let write = async move {
            // A program need not read its input.
            _ = stdin.write_all(input.as_bytes()).await;
            Ok(())
        };
        let read = async {
            match stdout.take(MAX_OUTPUT_BYTES as u64 + 1).read_to_end(&mut output).await? {
                ..=MAX_OUTPUT_BYTES => Ok(()),
                _ => Err(Failure::retry("it printed over the limit of 64 MiB; keep to `size`")),
            }
        };
        let Exit { status, message } =
            child.supervise(async { tokio::try_join!(write, read).map(drop) }).await?;
        if status.success() { Ok(output) } else { Err(Failure::retry(message)) }
    }
}

impl Fetcher for Command {
    async fn fetch(&mut self, fetch: Fetch) -> Result<Page, Problem> {
        self.0.locate()?;
        let output =
            self.run(fetch).await.map_err(|failure| Problem::passing(failure.message()))?;
        parse(&output)
            .map_err(|why| Problem::lasting(format!("in what the command printed, {why}")))
    }

    async fn check(&mut self) -> Result<(), Problem> {
        self.0.locate().map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const OUTPUT: &str = "\u{feff}{\"key\":7,\"value\":{\"a\":1.10}}\r\n\r\n{\"key\":\"k\",\"value\":null}\n\
                          {\"value\":\n{\"checkpoint\":{\"id\":12345678901234567890123}}";

    #[test]
    fn reads_records_broken_lines_and_the_checkpoint_as_they_were_printed() {
        let page = parse(OUTPUT.as_bytes()).unwrap();
        let text =
            |bytes: Option<&[u8]>| String::from_utf8_lossy(bytes.unwrap_or(b"-")).into_owned();
        let records =
            page.records.iter().map(|it| format!("{} {}", text(it.key()), text(it.value())));
        assert_eq!(Vec::from_iter(records), ["7 {\"a\":1.10}", "k -", "- {\"value\":"]);
        assert_eq!(page.checkpoint.unwrap(), "{\"id\":12345678901234567890123}");
        assert!(
            page.has_more
                && !parse(b"{\"value\":1}\n{\"checkpoint\":1,\"more\":false}").unwrap().has_more
        );
        assert!(parse(b"{\"value\":1}\n{\"id\":1}").unwrap_err().contains("line 2 is neither"));
        assert!(
            parse(b"{\"checkpoint\":1}\n{\"value\":1}")
                .unwrap_err()
                .contains("after the checkpoint")
        );
    }

    #[test]
    fn damaged_output_gives_no_more_records_than_lines() {
        crate::fuzz::fuzz_text(&[OUTPUT], |text| {
            parse(text.as_bytes())
                .inspect(|it| assert!(it.records.len() <= text.split('\n').count()))
                .is_ok()
        });
    }
}
