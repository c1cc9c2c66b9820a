//! Windows by weekday and time of day, as people write them.

use std::ops::Range;

use jiff::civil::Date;
use jiff::{SignedDuration, ToSpan};

use super::{BadTime, Millis, Zone, timestamp};

pub(super) const DAYS: [&str; 7] =
    ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];
const ALL_DAYS: u8 = 0x7f;
const DAY_SECONDS: u32 = 24 * 3600;
const EXAMPLE: &str = "write it like \"Mon-Fri 22:00-06:00\", \"Sat,Sun\" or \"9am-5pm\"";

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Weekly {
    /// The days on which it opens, with Monday in the lowest bit.
    days: u8,
    /// From that day's midnight. The end may lie in the next day.
    seconds: Range<u32>,
}

fn day(word: &str) -> Option<usize> {
    let word = word.trim_end_matches('.');
    let find = |word: &str| DAYS.iter().position(|day| word.len() > 1 && day.starts_with(word));
    find(word).or_else(|| find(word.strip_suffix('s')?))
}

fn days(text: &str) -> Option<u8> {
    let item = |item: &str| match item {
        "daily" | "everyday" => Some(ALL_DAYS),
        "weekday" | "weekdays" => Some(0x1f),
        "weekend" | "weekends" => Some(0x60),
        _ => {
            let (first, last) = item.split_once('-').unwrap_or((item, item));
            let (first, last) = (day(first)?, day(last)?);
            let count = (last + 7 - first) % 7 + 1;
            Some((first..first + count).fold(0, |days, day| days | 1 << (day % 7)))
        }
    };
    let items = text.split([',', ' ']).filter(|item| !item.is_empty());
    let days = items.map(item).try_fold(0, |all, days| Some(all | days?))?;
    Some(if days == 0 { ALL_DAYS } else { days })
}

fn time_of_day(text: &str) -> Option<u32> {
    let text = text.replace(' ', "").replace("midnight", "12am").replace("noon", "12pm");
    let half = [("am", 0), ("a.m.", 0), ("pm", 12), ("p.m.", 12)]
        .into_iter()
        .find_map(|(suffix, hours)| Some((text.strip_suffix(suffix)?, hours)));
    let mut fields = half.map_or(&*text, |(clock, _)| clock).split(':');
    let hour = match (fields.next()?.parse::<u8>().ok()?, half) {
        (hour, None) => hour,
        (hour @ 1..=12, Some((_, hours))) => hour % 12 + hours,
        _ => return None,
    };
    let mut sixtieths = || match fields.next() {
        None => Some(0),
        Some(field) => field.parse::<u32>().ok().filter(|it| *it < 60 && field.len() == 2),
    };
    let seconds = u32::from(hour) * 3600 + sixtieths()? * 60 + sixtieths()?;
    (seconds <= DAY_SECONDS && fields.next().is_none()).then_some(seconds)
}

fn hours(text: &str) -> Result<Range<u32>, BadTime> {
    let bad = || BadTime::new("has times that cannot be read", EXAMPLE);
    let (from, to) = text.split_once('-').ok_or_else(bad)?;
    // "9-5pm" could start in the morning or at night.
    let is_bare = |time: &str| time.parse::<u8>().is_ok();
    if (is_bare(from) && to.contains('m')) || (is_bare(to) && from.contains('m')) {
        return Err(BadTime::new("has am or pm on only one of its times", EXAMPLE));
    }
    let is_24_hour = text.contains(['m', 'n']) || to.starts_with('0');
    let (from, to) = time_of_day(from).zip(time_of_day(to)).ok_or_else(bad)?;
    match (from % DAY_SECONDS, to % DAY_SECONDS) {
        (0, 0) if from == 0 => Ok(0..DAY_SECONDS),
        (from, to) if from == to => {
            Err(BadTime::new("closes as it opens", "for whole days, leave the times out"))
        }
        (from, to) if (1..from).contains(&to) && from < 13 * 3600 && !is_24_hour => {
            Err(BadTime::new(
                "could end in the afternoon or the next morning",
                "write it like \"9-17\", or \"09:00-05:00\"",
            ))
        }
        _ => Ok(from..if to > from { to } else { to + DAY_SECONDS }),
    }
}

impl Weekly {
    pub fn parse(text: &str) -> Result<Self, BadTime> {
        let text = text.to_lowercase().split_whitespace().collect::<Vec<_>>().join(" ");
        let text =
            ["–", "—", " to ", " -", "- "].iter().fold(text, |it, dash| it.replace(dash, "-"));
        let text = text.replace("every day", "daily");
        let times_at = text.find(|it: char| it.is_ascii_digit()).into_iter();
        let times_at = times_at.chain(text.find("noon")).chain(text.find("midnight")).min();
        let (weekdays, times) = text.split_at(times_at.unwrap_or(text.len()));
        let days = days(weekdays).filter(|_| !text.is_empty());
        Ok(Self {
            days: days.ok_or(BadTime::new("has weekdays that cannot be read", EXAMPLE))?,
            seconds: if times.is_empty() { 0..DAY_SECONDS } else { hours(times)? },
        })
    }

    fn on(&self, date: Date, zone: &Zone) -> Option<Range<Millis>> {
        let at = |seconds: u32| {
            let since_midnight = SignedDuration::from_secs(seconds.into());
            zone.first(date.at(0, 0, 0, 0).checked_add(since_midnight).ok()?)
        };
        let opens = self.days >> date.weekday().to_monday_zero_offset() & 1 == 1;
        opens.then(|| Some(at(self.seconds.start)?..at(self.seconds.end)?))?
    }

    /// The first opening that ends after `time`.
    pub fn opening(&self, time: Millis, zone: &Zone) -> Option<Range<Millis>> {
        let yesterday = zone.0.to_datetime(timestamp(time)).date().yesterday().ok()?;
        // A change of the clocks can swallow one week's.
        let openings = yesterday.series(1.day()).take(16).filter_map(|date| self.on(date, zone));
        openings.into_iter().find(|opening| !opening.is_empty() && opening.end > time)
    }
}
