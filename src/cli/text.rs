//! Text for a terminal.

use std::fmt::{Display, Write as _};
use std::io::{self, Write};

use jiff::{SignedDuration, Timestamp};

/// Escapes what a terminal would act on, in a way that leaves JSON valid.
pub(super) fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for it in text.chars() {
        let reorders = matches!(it, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if reorders || (it.is_control() && it != '\n') {
            _ = write!(shown, "\\u{:04x}", u32::from(it));
        } else {
            shown.push(it);
        }
    }
    shown
}

pub(super) fn print(text: impl Display) -> io::Result<()> {
    match writeln!(io::stdout(), "{}", printable(text.to_string().trim_end())) {
        // As after `| head`.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written,
    }
}

/// So that a record or an error cannot pass for a line of ours.
pub(super) fn one_line(text: &str) -> String {
    printable(text).replace('\n', "\\n")
}

pub(super) fn shortened(text: &str, most: usize) -> String {
    match text.char_indices().nth(most) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

pub(super) fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", indicatif::HumanCount(count), if count == 1 { "" } else { "s" })
}

/// In its two largest units.
pub(super) fn duration(seconds: f64) -> String {
    match seconds.round() as u64 {
        _ if (0.05..9.95).contains(&seconds) => format!("{seconds:.1}s"),
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        seconds @ ..86_400 => format!("{}h{:02}m", seconds / 3600, seconds / 60 % 60),
        seconds => format!("{}d{:02}h", seconds / 86_400, seconds / 3600 % 24),
    }
}

/// A time of the API, to the second, and how far off it is.
pub(super) fn moment(time: &str) -> String {
    let Ok(time) = time.parse::<Timestamp>() else { return time.to_owned() };
    let ahead: SignedDuration = time.duration_since(Timestamp::now());
    let distance = duration(ahead.abs().as_secs_f64());
    if ahead.is_negative() {
        format!("{time:.0}, {distance} ago")
    } else {
        format!("{time:.0}, in {distance}")
    }
}

/// Aligns columns. Those in `numbers` keep to the right.
pub(super) fn table<const N: usize>(
    head: [&str; N],
    numbers: std::ops::Range<usize>,
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let cells = rows.into_iter().map(|row| row.map(|cell| one_line(&cell)));
    let rows = Vec::from_iter([head.map(str::to_owned)].into_iter().chain(cells));
    let widths: [usize; N] =
        std::array::from_fn(|at| rows.iter().map(|row| row[at].chars().count()).max().unwrap_or(0));
    let line = |row: &[String; N]| {
        let cells = row.iter().zip(widths).enumerate().map(|(at, (cell, width))| {
            if numbers.contains(&at) {
                format!("{cell:>width$}  ")
            } else {
                format!("{cell:width$}  ")
            }
        });
        format!("{}\n", String::from_iter(cells).trim_end())
    };
    rows.iter().map(line).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escaping_leaves_json_the_same() {
        let json = serde_json::json!("\u{1b}[2J\u{9b}\u{7f}\u{202e}\né");
        let shown = printable(&json.to_string());
        assert_eq!(shown, r#""\u001b[2J\u009b\u007f\u202e\né""#);
        assert_eq!(serde_json::from_str::<serde_json::Value>(&shown).unwrap(), json);
    }
}
