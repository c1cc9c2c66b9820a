//! The log and the progress bar, which share stderr.

use std::io::{self, IsTerminal, Write};
use std::sync::LazyLock;

use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};
use tracing::Level;

const BAR: &str = "{prefix} [{wide_bar}] {human_pos}/{human_len} records, {eta} left";

static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// It is drawn only on a terminal, and cleared when it is dropped.
pub(super) fn progress_bar(name: &str) -> ProgressBar {
    let style =
        ProgressStyle::with_template(BAR).expect("the template is valid").progress_chars("=> ");
    let bar = ProgressBar::new(0).with_style(style).with_prefix(name.to_owned());
    BARS.add(bar.with_finish(ProgressFinish::AndClear))
}

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum LogFormat {
    #[default]
    Text,
    Json,
}

struct AboveBars;

impl Write for AboveBars {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        BARS.suspend(|| io::stderr().write_all(line)).map(|()| line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(super) fn start(format: LogFormat, level: Level) {
    let log = tracing_subscriber::fmt()
        .with_max_level(level)
        .with_target(false)
        .log_internal_errors(false);
    let log = log.with_writer(|| AboveBars);
    let has_colour = io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    match format {
        LogFormat::Text => log.with_ansi(has_colour).init(),
        LogFormat::Json => log.json().flatten_event(true).init(),
    }
}
