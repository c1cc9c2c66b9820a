//! Where a stream's files go, and what they are called.

use std::path::{Path, PathBuf};

use jiff::Timestamp;

use crate::model::Stream;
use crate::record::{Offset, Origin};

const PLACEHOLDERS: [&str; 4] = ["{topic}", "{partition}", "{date}", "{hour}"];
const HOUR: i64 = 3_600_000;

#[derive(Clone, Debug)]
pub(super) struct Layout {
    /// The part of the path before any placeholder. The streams' state is kept in it.
    root: PathBuf,
    template: String,
    /// The milliseconds of records' time that share a folder, if time plays a part.
    period: Option<i64>,
}

impl Layout {
    pub fn parse(folder: &Path, path: &str) -> Result<Self, &'static str> {
        let plain = PLACEHOLDERS.iter().fold(path.to_owned(), |text, it| text.replace(it, "x"));
        let first = path.find('{').unwrap_or(usize::MAX);
        let (root, template) = match path.get(..first) {
            Some(before) => path.split_at(before.rfind('/').map_or(0, |slash| slash + 1)),
            None => (path, ""),
        };
        if path.trim().is_empty() {
            return Err("is empty");
        } else if plain.contains(['{', '}']) {
            return Err("may hold only {topic}, {partition}, {date} and {hour} in braces");
        } else if template.split('/').any(|name| name == "..") {
            return Err("holds `..` after a placeholder");
        } else if path.starts_with(['~', '$']) {
            return Err("starts with `~` or `$`, which only a shell expands; `${HOME}` works here");
        }
        let period =
            [("{hour}", HOUR), ("{date}", 24 * HOUR)].into_iter().find(|(it, _)| path.contains(it));
        let root = Some(folder.join(root)).filter(|root| root != Path::new(""));
        Ok(Self {
            root: root.unwrap_or_else(|| ".".into()),
            template: template.to_owned(),
            period: period.map(|(_, millis)| millis),
        })
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// The start of the period that a record belongs to. Without a time, that is in 1970.
    #[inline]
    pub fn period_of(&self, millis: Option<i64>) -> i64 {
        self.period.zip(millis).map_or(0, |(period, millis)| millis - millis % period)
    }

    /// The folder of the stream's manifests and unsealed files.
    pub fn state_folder(&self, stream: &Stream) -> PathBuf {
        let name = format!(".{:032x}-{}-{:08x}", stream.incarnation, stream.partition, tag(stream));
        self.root.join(".kollector").join(name)
    }

    /// A sealed file's path, from the root. Redriven records go to the folder of their `origin`.
    pub fn sealed_path(
        &self,
        stream: &Stream,
        (period, origin): (i64, Option<&Origin>),
        first: Offset,
        extension: &str,
    ) -> PathBuf {
        let time = Timestamp::from_millisecond(period).unwrap_or_default();
        let values = [
            origin.map_or(&stream.topic, |it| &it.topic).clone(),
            origin.map_or(stream.partition, |it| it.partition).to_string(),
            time.strftime("%Y-%m-%d").to_string(),
            time.strftime("%H").to_string(),
        ];
        let fill = |text: String, (name, value): (&&str, &String)| text.replace(name, value);
        let folder = PLACEHOLDERS.iter().zip(&values).fold(self.template.clone(), fill);
        // A leading dot would hide the file, and a long topic would pass the limit on names.
        let (topic, partition) = (stream.topic.trim_start_matches('.'), stream.partition);
        Path::new(&folder)
            .join(format!("{topic:.160}-{partition}-{first:020}-{:08x}.{extension}", tag(stream)))
    }
}

/// Keeps apart the files of two groups, or of a topic and its successor, in one folder.
fn tag(stream: &Stream) -> u32 {
    let mut crc = flate2::Crc::new();
    crc.update(format!("{}/{}/{:x}", stream.group, stream.topic, stream.incarnation).as_bytes());
    crc.sum()
}
