//! The JSON Schema of `appdata.toml`, for editors. It describes the forms that the docs show; the
//! file's reader is more lenient about letter case, and alone knows which settings fit together.

use serde_json::{Value, json};

use crate::record::ColumnType;

type Keys = Vec<(&'static str, Value)>;

const FORMATS: [&str; 4] = ["bytes", "json", "avro", "protobuf"];

fn about(text: &str, mut schema: Value) -> Value {
    schema["description"] = text.into();
    schema
}

/// Any single value may also come from the environment.
fn or_variable(text: &str, schema: Value) -> Value {
    about(text, json!({ "anyOf": [schema, { "type": "string", "pattern": "\\$\\{" }] }))
}

fn string(text: &str) -> Value {
    about(text, json!({ "type": "string" }))
}

fn number(text: &str) -> Value {
    or_variable(text, json!({ "type": "integer", "minimum": 0 }))
}

fn flag(text: &str) -> Value {
    or_variable(text, json!({ "type": "boolean" }))
}

fn duration(text: &str) -> Value {
    or_variable(
        text,
        json!({ "type": "string", "pattern": "[0-9] ?[a-zA-Z]", "examples": ["500ms", "20s", "5m", "3d"] }),
    )
}

fn size(text: &str) -> Value {
    about(text, json!({ "type": ["string", "integer"], "examples": ["512KiB", "64MiB"] }))
}

fn choice(text: &str, words: &[&str]) -> Value {
    or_variable(text, json!({ "enum": words }))
}

fn either(text: &str, forms: impl IntoIterator<Item = Value>) -> Value {
    about(text, json!({ "anyOf": Vec::from_iter(forms) }))
}

fn list_of(text: &str, item: Value) -> Value {
    either(text, [json!({ "type": "array", "items": item, "minItems": 1 }), item])
}

fn list(text: &str) -> Value {
    list_of(text, json!({ "type": ["string", "number"] }))
}

/// A table whose keys are the user's.
fn named(text: &str, each: Value) -> Value {
    about(text, json!({ "type": "object", "additionalProperties": each }))
}

fn table(text: &str, required: &[&str], keys: Keys) -> Value {
    let properties = Value::from_iter(keys);
    about(
        text,
        json!({ "type": "object", "required": required, "properties": properties, "additionalProperties": false }),
    )
}

/// One `type` of source or handler.
fn kind(name: &str, text: &str, required: &[&str], mut keys: Keys) -> Value {
    keys.push(("type", about(text, json!({ "const": name }))));
    table(text, &[&["type"], required].concat(), keys)
}

fn encoding() -> Keys {
    vec![("encoding", choice("The whole envelope, or the value alone", &["envelope", "value"]))]
}

#[rustfmt::skip]
fn schema_file() -> Value {
    either("An .avsc or .proto file", [string("Its path"), table("With more settings", &["file"], vec![
        ("file", string("Its path")),
        ("message", string("For Protobuf, the message's full name. Default: the first")),
        ("ids", list("The schema ids that it stands for, where there is no registry. Framed Avro needs them")),
        ("framed", flag("Whether payloads follow a zero and a schema's id. Default: true")),
    ])])
}

#[rustfmt::skip]
fn tls() -> Value {
    table("PEM files", &[], vec![("ca", string("The authorities to trust")), ("cert", string("A client certificate")), ("key", string("Its PKCS #8 key"))])
}

#[rustfmt::skip]
fn archive() -> Keys {
    let kinds = [choice("A type", &ColumnType::NAMES.map(|(name, _)| name)), json!({ "type": "string", "pattern": "^decimal" })];
    vec![
        ("encoding", choice("Default: envelope", &["envelope", "value", "parquet"])),
        ("compression", choice("Of lines. Default: none", &["none", "gzip", "zstd"])),
        ("columns", named("Parquet's. Default: those of the source's schema file", either("Its type", kinds))),
        ("roll", table("When a file is sealed", &[], vec![("max_bytes", size("Default: 128MiB")), ("max_age", duration("Default: 1m"))])),
    ]
}

fn program() -> Keys {
    vec![
        ("command", list("The program and its arguments; no shell reads them")),
        ("env", named("Variables to add to its environment", json!({}))),
    ]
}

fn database() -> Keys {
    vec![
        ("url", string("postgres://user:password@host:port/database")),
        ("table", string("name, or schema.name")),
        ("schema", string("Default: the search_path")),
        ("columns", list("Default: all")),
    ]
}

#[rustfmt::skip]
fn source() -> Value {
    let pull = || vec![
        ("fetch", number("The most records to ask for at once")),
        ("idle_delay", duration("The wait once the source has no more. Default: 1s")),
        ("timeout", duration("Of one fetch. Default: 1m")),
        ("mode", choice("Whether a fetch waits for all of the last page", &["barrier", "stream"])),
        ("once", flag("Whether the job ends once the source is drained")),
        ("shards", number("Parts that spread over the copies. Default: 1")),
    ];
    let start = [json!({ "type": "string", "examples": ["earliest", "latest"] }), table("Another group's commits", &["group"], vec![("group", string("Its name"))])];
    either("Where records come from. Without one, the job takes runs", [
        kind("kafka", "Topics", &["topics"], vec![
            ("topics", list("Names, or patterns that start with ^")),
            ("group", string("Default: <app>.<job>")),
            ("start", either("Where a new group starts: earliest, latest or a time", start)),
            ("on_gap", choice("What follows if unread records are gone", &["stop", "continue"])),
            ("format", choice("What the values are. Default: bytes", &FORMATS)),
            ("key_format", choice("What the keys are. Default: bytes", &FORMATS)),
            ("schema", schema_file()),
            ("key_schema", schema_file()),
            ("commit_interval", duration("Default: 1s")),
        ]),
        kind("postgres", "A table or a view, polled", &["url", "table", "cursor"], [pull(), database(), vec![
            ("cursor", list("The columns to order by")),
            ("key", list("The columns of a record's key. Default: the primary key")),
            ("trust_cursor", flag("Takes a cursor that is not known to rise")),
            ("settle", duration("How early a row may have got its cursor. Default: 1s")),
        ]].concat()),
        kind("command", "A program that prints pages of records", &["command"], [pull(), program()].concat()),
    ])
}

#[rustfmt::skip]
fn handler() -> Value {
    either("Where records go", [
        kind("stdout", "Standard output", &[], encoding()),
        kind("file", "Files, each record exactly once", &["path"], [archive(), vec![
            ("path", string("A folder; it may hold {topic}, {partition}, {date} and {hour}")),
        ]].concat()),
        kind("s3", "Files in a bucket, each record exactly once", &["url"], [archive(), vec![
            ("url", string("s3://bucket/prefix; it may hold {topic}, {partition}, {date} and {hour}")),
            ("endpoint", string("The URL of a store other than Amazon's")),
            ("region", string("Default: AWS_REGION, or us-east-1")),
            ("access_key_id", string("Default: from AWS's environment")),
            ("secret_access_key", string("Its secret")),
        ]].concat()),
        kind("exec", "A process for each call", &["command"], [program(), encoding()].concat()),
        kind("pipe", "Long-lived children, a JSON line each way", &["command"], [program(), vec![
            ("processes", number("The most children. Default: the cores")),
            ("in_flight", number("Unanswered lines for each child. Default: 1")),
        ]].concat()),
        kind("http", "A URL", &["url"], [encoding(), vec![
            ("url", string("http or https")),
            ("method", choice("Default: POST", &["POST", "PUT", "PATCH", "DELETE", "GET"])),
            ("headers", named("Sent with every request", json!({}))),
            ("sign", table("Standard Webhooks signatures", &["secret"], vec![("secret", list("whsec_ and base64"))])),
            ("reject_status", list("Statuses that send a record to dead letters at once")),
            ("version", choice("Of HTTP. Default: auto", &["auto", "1.1", "2"])),
            ("tls", tls()),
        ]].concat()),
        kind("kafka", "Another topic", &["topic"], vec![("topic", string("Its name"))]),
        kind("postgres", "A table, each record exactly once", &["url", "table"], [database(), vec![
            ("upsert_key", list("The columns of a unique index, for upserts")),
            ("delete_when", string("CEL; a record for which it holds deletes its row")),
            ("epoch_unit", choice("What a number counts in a column of times", &["s", "ms", "us", "ns"])),
            ("connections", number("The most transactions at once. Default: 4")),
        ]].concat()),
    ])
}

#[rustfmt::skip]
fn job() -> Value {
    let between = table("From each tick of one cron schedule to the next of the other", &["open", "close"], vec![("open", string("Like 0 2 1 * *")), ("close", string("Like 0 6 1 * *"))]);
    table("A source, a handler, and the rules between them", &["handler"], vec![
        ("enabled", flag("A disabled job is checked, and not run")),
        ("source", source()),
        ("handler", handler()),
        ("filter", string("CEL; only records for which it holds are handled")),
        ("select", about("CEL, or a table of it; the result becomes the value", json!({ "type": ["string", "object"] }))),
        ("output", string("A topic for the handler's answers")),
        ("order", choice("Which records wait for each other. Default: key", &["key", "partition", "none"])),
        ("max_workers", number("The most calls at once. Default: the scheduler's")),
        ("timeout", duration("Of one call. Default: 20s")),
        ("batch", table("The size of a call", &[], vec![
            ("max_records", number("Default: 500")),
            ("max_bytes", size("Default: 1MiB")),
            ("linger", duration("How long a batch waits to fill. Default: 0s")),
        ])),
        ("retry", table("What follows a failed attempt", &[], vec![
            ("attempts", number("In all. Default: 10")),
            ("backoff", duration("The first wait, which doubles. Default: 500ms")),
            ("max_backoff", duration("Default: 1m")),
        ])),
        ("dead_letter", table("Where records go that are given up", &[], vec![
            ("topic", string("Default: <app>.<job>.dead")),
            ("limit", number("The most in a row. Default: 100, or 0 with upsert_key")),
        ])),
        ("windows", list_of("When calls may start. Default: always", either("A window", [string("Like Mon-Fri 22:00-06:00"), between]))),
        ("timezone", string("That of the windows. Default: UTC")),
        ("rate", string("For the whole fleet, like 500/min or 10MiB/s")),
        ("key_rate", string("For each key, like 10/s")),
        ("delay", duration("A record waits until this long after its time")),
        ("max_age", duration("An older record goes to dead letters")),
    ])
}

#[rustfmt::skip]
fn trigger() -> Value {
    table("Runs jobs at set times, once in the fleet", &["run"], vec![
        ("enabled", flag("A disabled trigger is checked, and not run")),
        ("cron", string("Minute, hour, day, month and weekday")),
        ("quartz", string("Second, minute, hour, day, month and weekday")),
        ("every", duration("A period")),
        ("at", string("One time, like 2027-03-01T09:00")),
        ("timezone", string("Default: UTC")),
        ("run", list("The jobs to run")),
        ("wait_for", list("Jobs that must first finish all that there was at the tick")),
        ("max_wait", duration("A tick that has been held this long is dropped")),
        ("missed", choice("Whether the last missed tick runs. Default: once", &["once", "skip"])),
        ("overlap", choice("For a job whose last run is not finished. Default: skip", &["skip", "queue", "allow"])),
        ("late", table("For a tick that is not finished in time", &["after", "run"], vec![("after", duration("From the tick")), ("run", list("The jobs to run"))])),
        ("until", string("When it stops ticking")),
        ("on_expire", list("Jobs to run once at that time")),
    ])
}

#[rustfmt::skip]
pub(super) fn schema() -> Value {
    let mut schema = table("Kollector's appdata.toml", &["app", "jobs"], vec![
        ("app", string("The prefix of the app's groups and own topics")),
        ("kafka", table("How to reach Kafka", &[], vec![
            ("brokers", list("Default: 127.0.0.1:9092")),
            ("properties", named("librdkafka's", json!({}))),
            ("token_command", list("A program that prints an OAUTHBEARER token")),
        ])),
        ("registry", table("A schema registry, for Avro and Protobuf", &["url"], vec![
            ("url", string("http or https")),
            ("username", string("For basic authentication")),
            ("password", string("Its password")),
            ("tls", tls()),
        ])),
        ("queue", table("What may be in memory, over all jobs", &[], vec![("max_records", number("Default: 100000")), ("max_bytes", size("Default: 64MiB"))])),
        ("scheduler", table("The pool of workers, for each copy", &[], vec![
            ("min_workers", number("Default: 10")),
            ("max_workers", number("Default: 100")),
            ("idle_timeout", duration("How often the pool shrinks. Default: 10s")),
            ("drain_timeout", duration("How long a stop waits for calls in flight. Default: 25s")),
        ])),
        ("admin", table("The port for probes, metrics, the API and the console", &[], vec![
            ("listen", string("Default: 127.0.0.1:9464")),
            ("token", string("At least 16 characters. The API needs one off loopback")),
        ])),
        ("jobs", named("The jobs, by name", job())),
        ("triggers", named("The triggers, by name", trigger())),
    ]);
    schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    schema
}

#[cfg(all(
    test,
    feature = "avro",
    feature = "parquet",
    feature = "postgres",
    feature = "protobuf",
    feature = "s3"
))]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::app::Config;

    /// The words that the reader would take in place of a wrong one.
    fn taken(toml: &str, problem: &str) -> BTreeSet<String> {
        let mistakes = Config::parse(toml).unwrap_err().mistakes;
        let mistake = mistakes.iter().find(|it| it.problem.contains(problem));
        let fix = &mistake.unwrap_or_else(|| panic!("{toml} gives {mistakes:?}")).fix;
        fix.split('`').skip(1).step_by(2).map(Into::into).collect()
    }

    /// `around` is a file in which `@` stands for this value.
    fn compare(schema: &Value, path: &str, around: &str) {
        let forms = schema["anyOf"].as_array().map_or(&[][..], Vec::as_slice);
        forms.iter().for_each(|form| compare(form, path, around));
        let word = |it: &Value| it.as_str().map(String::from);
        let kinds = BTreeSet::from_iter(
            forms.iter().filter_map(|it| word(&it["properties"]["type"]["const"])),
        );
        if !kinds.is_empty() {
            assert_eq!(taken(&around.replace('@', "{ type = '~~' }"), "type` is not one"), kinds);
        } else if let Some(words) = schema["enum"].as_array() {
            let taken = taken(&around.replace('@', "'~~'"), &format!("{path}` is not one"));
            assert_eq!(taken, words.iter().filter_map(word).collect(), "{path}");
        } else if let Some(keys) = schema["properties"].as_object() {
            let kind =
                keys.get("type").map_or(String::new(), |it| format!("type = {}, ", it["const"]));
            let needs = |key: &str| {
                if key == "columns" && keys.contains_key("roll") {
                    "encoding = 'parquet', "
                } else {
                    ""
                }
            };
            let with = |key: &str| match around {
                "" => format!("{key} = @"),
                _ => around.replace('@', &format!("{{ {kind}{}{key} = @ }}", needs(key))),
            };
            let taken = taken(&with("'~~'").replace('@', "1"), "~~` is not a setting");
            assert_eq!(taken, keys.keys().cloned().collect(), "{path}");
            keys.iter().for_each(|(key, inner)| compare(inner, key, &with(key)));
        } else if schema["additionalProperties"].is_object() {
            compare(&schema["additionalProperties"], "x", &around.replace('@', "{ x = @ }"));
        }
    }

    #[test]
    fn it_has_the_keys_and_choices_that_the_reader_has() {
        compare(&schema(), "", "");
    }
}
