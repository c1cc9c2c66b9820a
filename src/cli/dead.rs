//! `kollector dead`.

use indicatif::HumanCount;
use serde_json::Value;

use super::client::path_of;
use super::errands::{Manner, start};
use super::logging::progress_bar;
use super::text::{counted, one_line, print, shortened, table};
use super::{Arguments, Failed};
use crate::admin::dead::{Depth, Letter, Listing, list};
use crate::admin::errands::Selection;

#[derive(clap::Args)]
pub(super) struct Letters {
    /// The job's name
    job: String,
    /// Only those written since: a time like 2027-01-02T10:00, in UTC unless it has an offset, or
    /// an age like 2h
    #[arg(long, value_name = "TIME")]
    from: Option<String>,
    /// Only those written before
    #[arg(long, value_name = "TIME")]
    to: Option<String>,
    /// Only those whose error holds this text, in any letter case
    #[arg(long, value_name = "TEXT")]
    error: Option<String>,
}

#[derive(clap::Subcommand)]
pub(super) enum Dead {
    /// Show the newest dead letters that have not been redriven, and their commonest errors
    List {
        #[command(flatten)]
        letters: Letters,
        /// How many to show
        #[arg(long, value_name = "N", default_value_t = 20)]
        limit: usize,
        /// Include those that have been redriven
        #[arg(long)]
        all: bool,
    },
    /// Hand dead letters to the job's handler again, each of them once
    Redrive {
        #[command(flatten)]
        letters: Letters,
        #[command(flatten)]
        manner: Manner,
    },
}

impl Letters {
    fn selection(&self) -> Selection {
        Selection {
            from: self.from.clone(),
            to: self.to.clone(),
            error: self.error.clone(),
            yes: false,
        }
    }
}

fn letter_lines(letter: &Letter) -> String {
    let record: Value = serde_json::from_str(letter.record.get()).unwrap_or_default();
    let field = |name: &str| match (&record[name], &record[format!("{name}_base64")]) {
        (Value::String(text), _) => one_line(&shortened(text, 200)),
        (_, Value::String(base64)) => format!("base64:{}", shortened(base64, 200)),
        _ => "null".into(),
    };
    let (attempts, redriven) = (
        counted(letter.attempts.into(), "attempt"),
        if letter.redriven { ", redriven" } else { "" },
    );
    let (id, key, value, error) =
        (field("id"), field("key"), field("value"), one_line(&letter.error));
    format!(
        "{id} at {}, after {attempts}{redriven}\n  error  {error}\n  key    {key}\n  value  {value}\n\n",
        letter.died
    )
}

fn described(Listing { count, errors, letters, .. }: &Listing, job: &str) -> String {
    if *count == 0 {
        return format!(
            "`{job}` has no such dead letter. Without --all, those that a redrive has taken are left out."
        );
    }
    let errors =
        errors.iter().map(|it| [HumanCount(it.count).to_string(), shortened(&it.error, 160)]);
    let part = if letters.len() as u64 == *count {
        String::new()
    } else {
        format!(", of which the newest {} are shown", letters.len())
    };
    format!(
        "{}{}\n{}{part}.",
        String::from_iter(letters.iter().rev().map(letter_lines)),
        table(["COUNT", "ERROR"], 0..1, errors),
        counted(*count, "dead letter"),
    )
}

impl Dead {
    pub async fn run(&self, arguments: &Arguments) -> Result<(), Failed> {
        match self {
            Self::Redrive { letters, manner } => {
                let path = path_of(&letters.job, "/redrive");
                arguments
                    .print(start(&arguments.client()?, &path, letters.selection(), manner).await?)
            }
            Self::List { letters, limit, all } => {
                let (config, filter, bar) =
                    (arguments.load()?, letters.selection().filter()?, progress_bar(""));
                let most_bytes = if arguments.json { usize::MAX } else { Depth::GLANCE.most_bytes };
                let depth = Depth {
                    shown: *limit,
                    with_redriven: *all,
                    most_read: (i64::MAX, usize::MAX),
                    most_bytes,
                };
                let progress =
                    move |read, total| bar.update(|it| (it.set_len(total), it.set_pos(read)).1);
                let listing =
                    list(&config, &config.fleet(), &letters.job, filter, depth, progress).await?;
                Ok(print(match arguments.json {
                    true => serde_json::to_string(&listing).expect("it is plain data"),
                    false => described(&listing, &letters.job),
                })?)
            }
        }
    }
}
